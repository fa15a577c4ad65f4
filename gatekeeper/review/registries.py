"""The registries that this machine installs from, as URLs that a policy can hold."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import unquote

from gatekeeper.policy.errors import Invalid, PolicyError
from gatekeeper.policy.loading.loader import loads
from gatekeeper.policy.targets import DEFAULT_PORT, Target, parse_target
from gatekeeper.policy.tokens import looks_like_token
from gatekeeper.review import registry_settings as settings
from gatekeeper.review.registry_settings import Machine, RegistryUrls


class Manager(NamedTuple):
    preset: str
    title: str
    find: Callable[[Machine], RegistryUrls]
    remaining: str  # This describes the other hosts that it may need.


MANAGERS = (
    Manager("python-index", "pip and uv", settings.python_indexes, "the host of the wheels"),
    Manager("npm", "npm", settings.npm_registries, "hosts that install scripts download from"),
    Manager("cargo", "Cargo", settings.cargo_registries, 'the "dl" host in its config.json'),
    Manager("go", "Go", settings.go_proxies, "the checksum database, and storage for large zips"),
    Manager("maven", "Maven", settings.maven_repositories, "repositories that a POM adds"),
    Manager("apt", "apt", settings.apt_archives, "mirrors that an archive redirects to"),
)

_URL = re.compile(r"(https?)://(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(.*)", re.IGNORECASE)
_SEGMENT = re.compile(r"[\w .+~@-]*", re.ASCII)


class TokenInPath(Exception):
    """A URL's path seems to hold a token. The exception's text is the URL before the token."""


class Registry(NamedTuple):
    preset: str
    url: str
    origin: str  # This says where it is set.

    @property
    def host(self) -> str:
        return parse_target(self.url).host.name

    @property
    def include(self) -> dict[str, object]:
        """Returns its entry under `include:`."""
        private = {"private": ["127.0.0.0/8", "::1"]} if self.host == "localhost" else {}
        return {"preset": self.preset, "url": self.url, **private}


class FoundRegistries(NamedTuple):
    registries: list[Registry]
    left_out: set[str]  # These presets have a setting that could not be copied.
    notes: list[str]


def find_registries(machine: Machine) -> FoundRegistries:
    # The readers run in parallel, because asking a tool for its default takes a while.
    with ThreadPoolExecutor(len(MANAGERS)) as pool:
        found = list(pool.map(lambda manager: list(manager.find(machine)), MANAGERS))
    registries: dict[tuple[str, str], Registry] = {}
    left_out, notes = set(), []
    for manager, urls in zip(MANAGERS, found, strict=True):
        for written, origin in urls:
            try:
                url, note = without_credentials(written)
            except TokenInPath as start:
                # A rule for the part before the token could cover every tenant of that host.
                notes.append(
                    f"A URL in {origin} may have a token after {start}/: left out. Include "
                    f"{{preset: {manager.preset}, url: URL}} yourself, with a param for any token."
                )
                left_out.add(manager.preset)
            except Invalid:
                notes.append(f"{origin} has a source that is not a plain HTTP(S) URL: left out.")
                left_out.add(manager.preset)
            else:
                notes += [f"A URL in {origin} {note}."] if note else []
                registries.setdefault((manager.preset, url), Registry(manager.preset, url, origin))
    notes += [f"Could not use {what}." for what in sorted(machine.unread)]
    return FoundRegistries(list(registries.values()), left_out, list(dict.fromkeys(notes)))


def without_credentials(written: str) -> tuple[str, str]:
    """Returns the URL that a rule can hold, and a note on what was dropped from it."""
    match = _URL.fullmatch(written)
    if match is None:
        raise Invalid("not a URL")
    scheme, user, authority, path, rest = match.groups()
    # With a "/" in a password, what looks like the host is the user's name.
    if "@" in rest or ("@" in path and (user or ":" in authority or "." not in authority)):
        raise Invalid("not a URL")
    _, host, ports, _ = parse_target(authority)
    port = DEFAULT_PORT[scheme.lower()]
    url = str(Target("https" if port == 443 else "http", host, ports or ((port, port),)))
    note = "holds credentials, which were not copied: declare a secret" if user or rest else ""
    for segment in filter(None, path.split("/")):
        if not _SEGMENT.fullmatch(plain := unquote(segment)) or looks_like_token(plain):
            raise TokenInPath(url)
        url += f"/{segment}"
    try:
        loads("params: [url]\nallow: [{host: '${url}'}]", params={"url": url})
    except PolicyError:
        raise Invalid("not a URL that a rule can hold") from None
    return url, note
