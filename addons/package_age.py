"""Hides npm and Python package versions that are younger than `package_age_days`.

    gatekeeper serve --addon package-age@registry.example,files.example

Young versions are taken out of the listings, so an installer picks an older one. A file is served
only if a listing, or else its Last-Modified, shows that it is old enough.
"""

import re
import time
from collections import OrderedDict
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from html import escape
from html.parser import HTMLParser
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import msgspec
from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError

needs_hosts = True  # At any other host it would refuse ordinary downloads.

_SIMPLE_JSON = "application/vnd.pypi.simple.v1+json"
_ARCHIVE = re.compile(r"(?i)\.(tgz|whl|zip|egg|tar|tar\.[a-z0-9]+|tbz|txz|tlz)$")
_DIST_TAGS = re.compile(r"(.*)/-/package/([^?]+)/dist-tags/?(\?.*)?").fullmatch
_RELEASE = re.compile(r"(\d{1,18})\.(\d{1,18})\.(\d{1,18})(?=\+|$)").match
_PARTIAL_OR_CACHED = ("range", "if-range", "if-none-match", "if-modified-since")
_REMEMBERED_FILES = 200_000

Object = dict[str, msgspec.Raw]  # Most of a listing need not be parsed.
Link = dict[str, str | None]  # These are an anchor's attributes.

# This holds the publication time of each file that a listing has named.
_published: OrderedDict[str, float] = OrderedDict()


class _AgesUnknown(Exception):
    """The listing does not say when its files were published."""


class _NpmDist(msgspec.Struct):
    tarball: str = ""


class _NpmVersion(msgspec.Struct):
    dist: _NpmDist = msgspec.field(default_factory=_NpmDist)


def load(loader: Loader) -> None:
    loader.add_option("package_age_days", int, 7, "Hide versions younger than this many days.")


def configure(updated: set[str]) -> None:
    if ctx.options.package_age_days < 1:
        raise OptionsError("package_age_days must be at least 1")  # type: ignore[no-untyped-call]


def requestheaders(flow: http.HTTPFlow) -> None:
    request = flow.request
    known = _published.get(_file_key(request.url))
    if known is not None:
        _require_old(flow, known)
    elif request.method == "GET":
        _ask_for_times(flow)


def _ask_for_times(flow: http.HTTPFlow) -> None:
    """Asks for npm's full document or the JSON index, which always have publication times."""
    request = flow.request
    accept = request.headers.get("accept", "")
    if not _is_archive(request.url):  # A download keeps its Range header.
        for name in _PARTIAL_OR_CACHED:
            request.headers.pop(name, None)
    if tags := _DIST_TAGS(request.path):
        request.path, flow.metadata["package_age"] = f"{tags[1]}/{tags[2]}", "tags"
    if tags or "vnd.npm.install" in accept:
        request.headers["accept"] = "application/json"
    elif request.path.partition("?")[0].endswith("/") or "vnd.pypi.simple" in accept:
        request.headers["accept"] = f"{_SIMPLE_JSON}, text/html;q=0.1, */*;q=0.01"
        if _SIMPLE_JSON not in accept:
            flow.metadata["package_age"] = "html"


def responseheaders(flow: http.HTTPFlow) -> None:
    request, response = flow.request, flow.response
    assert response is not None
    response.stream = True
    url, kind = request.url, response.headers.get("content-type", "").lower()
    known = _published.get(_file_key(url))
    if 300 <= response.status_code < 400 and "location" in response.headers:
        target = urljoin(url, response.headers["location"])
        if known is not None:
            _remember(target, known, redirected=True)
        elif urlsplit(target).hostname != request.host and any(map(_is_archive, (url, target))):
            _require_old(flow, None)  # The redirected request may not pass through this addon.
    elif response.status_code >= 300 or not (request.method in ("GET", "HEAD") or _is_archive(url)):
        return
    elif known is None and ("json" in kind or ("html" in kind and not _is_archive(url))):
        response.stream, flow.metadata["package_age_listing"] = False, request.method != "HEAD"
    else:
        _require_old(flow, _last_modified(response) if known is None else known)


def response(flow: http.HTTPFlow) -> None:
    response = flow.response
    if not (flow.metadata.get("package_age_listing") and response and response.status_code < 300):
        return
    try:
        if "json" in response.headers.get("content-type", "").lower():
            content = _filter_json(flow, response)
        else:
            content = _filter_html(flow.request.url, response.get_content() or b"")
    except (_AgesUnknown, msgspec.DecodeError, UnicodeDecodeError):
        _refuse(flow, "The registry's listing does not say when its versions were published.")
        return
    if content is not None:
        # A hidden version ages while the registry's document stays the same, so none is cached.
        for name in ("etag", "last-modified", "expires", "content-encoding"):
            response.headers.pop(name, None)
        response.headers["cache-control"] = "no-cache"
        response.content = content


def _file_key(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.lower().removesuffix(":443")
    return host + unquote(parts.path).removesuffix(".metadata")


def _is_archive(url: str) -> bool:
    return bool(_ARCHIVE.search(_file_key(url)))


def _remember(url: str, published: float | None, redirected: bool = False) -> None:
    if published is not None and (redirected or _is_archive(url)):
        key = _file_key(url)
        _published[key] = max(published, _published.pop(key, published))
        if len(_published) > _REMEMBERED_FILES:
            _published.popitem(last=False)


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _time(text: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return _seconds(datetime.fromisoformat(text))
    return None


def _last_modified(response: http.Response) -> float | None:
    with suppress(ValueError):
        # Servers that fake it, for reproducible builds, give 1970 or the 1980s.
        if (moment := parsedate_to_datetime(response.headers.get("last-modified", ""))).year > 2000:
            return _seconds(moment)
    return None


def _is_old(published: float | None) -> bool:
    days: int = ctx.options.package_age_days
    return published is not None and time.time() - published >= days * 86400


def _require_old(flow: http.HTTPFlow, published: float | None) -> None:
    if published is None:
        _refuse(flow, "The age of this file is unknown. Fetch its package's listing first.")
    elif not _is_old(published):
        _refuse(flow, f"This file is younger than {ctx.options.package_age_days} days.")


def _refuse(flow: http.HTTPFlow, why: str) -> None:
    text = f"gatekeeper: addon_refused\n{why}\n"
    flow.response = http.Response.make(403, text, {"Content-Type": "text/plain"})


# Each of the filters below returns None for a document that is not a listing.


def _filter_json(flow: http.HTTPFlow, response: http.Response) -> bytes | None:
    document = msgspec.json.decode(response.get_content() or b"{}", type=Object | list[msgspec.Raw])
    if not isinstance(document, dict):
        return None
    url, wanted = flow.request.url, flow.metadata.get("package_age")
    if "meta" in document and document.keys() & {"files", "projects"}:
        index = {key: msgspec.json.decode(value) for key, value in document.items()}
        if "files" in index:
            _filter_index(url, index)
        if wanted != "html":
            return msgspec.json.encode(index)
        response.headers["content-type"] = "text/html; charset=utf-8"
        links = [(_link(file), file["filename"]) for file in index.get("files", ())]
        links += [({"href": f"{p['name']}/"}, p["name"]) for p in index.get("projects", ())]
        return _page(links)
    if "versions" in document:
        filtered = _filter_npm(url, document)
        return msgspec.json.encode(filtered["dist-tags"] if wanted == "tags" else filtered)
    return None


def _filter_npm(url: str, document: Object) -> dict[str, Any]:
    def field(name: str, kind: Any, absent: bytes = b"{}") -> Any:
        return msgspec.json.decode(document.get(name, absent), type=kind)

    versions, times = field("versions", Object), field("time", dict)
    # An abbreviated document has only this time, and no version is younger than it.
    modified = _time(field("modified", Any))
    published = {name: _time(times.get(name)) or modified for name in versions}
    if versions and not any(published.values()):
        raise _AgesUnknown
    for name, raw in versions.items():
        with suppress(msgspec.ValidationError):
            tarball = msgspec.json.decode(raw, type=_NpmVersion).dist.tarball
            _remember(urljoin(url, tarball), published[name])
    kept = {name: raw for name, raw in versions.items() if _is_old(published[name])}
    all_tags = field("dist-tags", dict[str, str])
    tags = {tag: name for tag, name in all_tags.items() if name in kept}
    if "latest" not in tags and (older := _release_before(all_tags.get("latest", ""), kept)):
        tags["latest"] = older
    filtered: dict[str, Any] = {**document, "versions": kept, "dist-tags": tags}
    if times:
        filtered["time"] = {k: v for k, v in times.items() if k in kept or k not in versions}
    return filtered


def _release_before(latest: str, names: Object) -> str | None:
    def order(name: str) -> tuple[int, ...]:
        return tuple(map(int, match.groups())) if (match := _RELEASE(name)) else ()

    ceiling = order(latest.partition("-")[0])
    return max((name for name in names if () < order(name) <= ceiling), key=order, default=None)


def _old_files(url: str, files: list[tuple[str, Any]]) -> list[bool]:
    """Takes each file's link and upload time, and says which files are old enough."""
    times = [_time(text) for _, text in files]
    if files and not any(times):
        raise _AgesUnknown
    for (link, _), published in zip(files, times, strict=True):
        _remember(urljoin(url, link), published)
    return list(map(_is_old, times))


def _filter_index(url: str, index: dict[str, Any]) -> None:
    files = index["files"]
    old = _old_files(url, [(file["url"], file.get("upload-time")) for file in files])
    index["files"] = [file for file, keep in zip(files, old, strict=True) if keep]
    if "versions" in index:
        gone = _name_parts(files) - _name_parts(index["files"])
        index["versions"] = [version for version in index["versions"] if version not in gone]


def _name_parts(files: list[dict[str, Any]]) -> set[str]:
    """Splits the files' names at dashes, so the result includes their versions."""
    return {part for file in files for part in _ARCHIVE.sub("", file["filename"]).split("-")}


def _link(file: dict[str, Any]) -> Link:
    """Converts a file of the JSON index to an anchor of the HTML index."""

    def digest(hashes: Any) -> str:
        return (
            f"sha256={hashes['sha256']}" if isinstance(hashes, dict) and "sha256" in hashes else ""
        )

    link: Link = {"href": f"{file['url']}#{digest(file.get('hashes'))}".removesuffix("#")}
    for name in ("requires-python", "upload-time", "yanked"):
        if value := file.get(name):
            link[f"data-{name}"] = "" if value is True else value
    if metadata := file.get("core-metadata"):
        link["data-core-metadata"] = digest(metadata) or "true"
    return link


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[Link] = []
        self.base = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.links.append(dict(attrs))
        elif tag == "base":
            self.base = self.base or dict(attrs).get("href") or ""


def _filter_html(url: str, content: bytes) -> bytes | None:
    anchors = _Anchors()
    anchors.feed(content.decode(errors="replace"))
    base = urljoin(url, anchors.base)
    links = [(urljoin(base, link.get("href") or ""), link) for link in anchors.links]
    links = [(href, link) for href, link in links if _is_archive(href)]
    if not links:
        return None
    old = _old_files(url, [(href, link.get("data-upload-time")) for href, link in links])
    kept = (each for each, keep in zip(links, old, strict=True) if keep)
    return _page(
        [(link | {"href": href}, _file_key(href).rpartition("/")[2]) for href, link in kept]
    )


def _page(links: list[tuple[Link, str]]) -> bytes:
    lines = ["<!DOCTYPE html>", "<html><body>"]
    for link, text in links:
        attributes = " ".join(
            f'{escape(key)}="{escape(value or "")}"' for key, value in link.items()
        )
        lines.append(f"<a {attributes}>{escape(text)}</a><br>")
    return "\n".join([*lines, "</body></html>\n"]).encode()
