"""Finds the host that serves an index's files, by asking that index once."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urljoin, urlsplit

from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.names import is_address, is_loopback
from gatekeeper.review.registries import Registry, TokenInPath, without_credentials
from gatekeeper.sandbox.profiles.answers import RememberedAnswers
from gatekeeper.sandbox.profiles.questions import fetch_all
from gatekeeper.server.settings import Settings

_WAIT_SECONDS = 3
_RETRY_SECONDS = 600  # An index that did not answer must not slow down every start.
# For each preset, this is a page below the index that links to a file. Every mirror has pip.
_PAGES = {"python-index": "/pip/", "cargo": "/config.json"}
_LINK = re.compile(r"""href=["']([^"'#]+\.(?:whl|tar\.gz))[#?"']""")


def find_file_hosts(settings: Settings, registries: Sequence[Registry]) -> dict[Registry, Registry]:
    """Maps each index whose files lie elsewhere to the `downloads` entry for them."""
    # An answer in cleartext could come from anyone, so it must not decide what is allowed.
    pages = {
        registry: registry.url + _PAGES[registry.preset]
        for registry in registries
        if registry.preset in _PAGES and registry.url.startswith("https://")
    }
    remembered = RememberedAnswers(settings.state)
    found = {index: remembered.get(page) for index, page in pages.items()}
    if unknown := [index for index in pages if found[index] is None]:
        urls = [pages[index] for index in unknown]
        answers = fetch_all(settings, urls, {"Accept": "text/html, */*"}, _WAIT_SECONDS)
        for index, page, answer in zip(unknown, urls, answers, strict=True):
            if answer and answer[0] == 200:
                found[index] = folders = _folder_of_files(index, page, answer[1])
                remembered.put(page, folders)
            else:
                remembered.put(page, [], _RETRY_SECONDS)
    return {
        index: Registry("downloads", url, f"the files of {index.url}")
        for index, urls in found.items()
        for url in urls or ()
    }


def _folder_of_files(index: Registry, page: str, body: bytes) -> list[str]:
    """Returns the top folder of the files, unless the index's own preset covers it."""
    with suppress(ValueError, LookupError, TypeError, Invalid, TokenInPath):
        text = body.decode(errors="replace")
        link = json.loads(text)["dl"] if index.preset == "cargo" else _LINK.findall(text)[-1]
        parts = urlsplit(urljoin(page, link))
        host, top = parts.hostname or "", parts.path.split("/")[1:2]
        if parts.geturl().startswith(urljoin(index.url + "/", "..")):
            return []
        # A shared host, such as a store of buckets, names its tenant in the first segment.
        folder = [] if not top or "{" in top[0] or top[0].endswith((".whl", ".gz")) else top
        if host == index.host or not (is_address(host) or is_loopback(host)):
            return [without_credentials("/".join([f"{parts.scheme}://{parts.netloc}", *folder]))[0]]
    return []
