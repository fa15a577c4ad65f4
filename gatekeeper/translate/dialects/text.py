"""Lists as people type them: a plain list of hosts, and the Copilot agent's allowlist."""

import re

from gatekeeper.policy.targets import DEFAULT_PORT, Target, parse_scheme
from gatekeeper.translate.dialects.fields import path_pattern, split_port
from gatekeeper.translate.model import AclEntry, ExportedAcl, PrefixMeaning
from gatekeeper.translate.syntax import Setting
from gatekeeper.translate.vendor_policy import VendorPolicy

_COMMENT = re.compile(r"(?:^|(?<=\s))(?://|;\s).*|#.*")
_BULLET = re.compile(r"^\s*[-*•]\s+(?=\S)")
_URL = re.compile(r"([A-Za-z]+)://([^/?]*)([^?]*)(\?.*)?")


def _words(vendor: VendorPolicy) -> list[Setting]:
    found = []
    for number, line in enumerate(vendor.text.splitlines(), 1):
        line = _BULLET.sub("", _COMMENT.sub("", line))
        words = [word.strip("\"'") for word in re.findall(r"[^\s,;]+", line)]
        values = [Setting(word, f"{vendor.file}:{number}") for word in words if word]
        if len(words) > 1 and words[0] in ("0.0.0.0", "127.0.0.1", "::", "::1"):
            values[0].fail("this is a line of a hosts file, which blocks", "List hosts to allow.")
        # Or the words of a title or a remark would be allowed as hosts.
        for value in values:
            if not re.search(r"[.:].", value.data) and value.data.lower() not in ("*", "localhost"):
                value.fail("a word here is not a host", "Start a remark with #.")
        found += values
    # Among other hosts, it is more likely an empty bullet, a ruled line or a footnote's mark.
    for value in found if len(found) > 1 else ():
        if value.data == "*":
            value.fail("a lone * would allow every name", "Remove it, or all the other hosts.")
    return found


def _read_url(vendor: VendorPolicy, value: Setting, url: re.Match[str]) -> None:
    """A URL stands for its scheme, its host and everything under its path."""
    written, authority, path, query = url.groups()
    # A password can hold a slash, so only a scope, as in /@team, is taken for part of the path.
    if re.search("[^/]@", value.data) or "@" in authority or query:
        value.fail("this URL has a query or a user name", "Remove it: it may be a secret.")
    scheme = Setting(written, value.file).parse(parse_scheme, "an https, http or tcp URL")
    host, ports = split_port(Setting(authority, value.file))
    if scheme == "tcp" and (not ports or path.strip("/")):
        value.fail("tcp:// takes a host and a port")
    pattern = path_pattern(path, "*/**" if path.endswith("/") else "/**") if path[1:] else None
    vendor.hosts(
        [host],
        True,
        prefixes={**vendor.dialect.prefixes, "": PrefixMeaning("name", "name")},
        scheme=scheme,
        ports=ports or ((DEFAULT_PORT[scheme],) * 2,),
        paths=(pattern,) if pattern else None,
        uncertainty="origins read this path in several ways" if path[1:] and not pattern else "",
    )


def read_hosts(vendor: VendorPolicy) -> None:
    for value in _words(vendor):
        if url := _URL.fullmatch(value.data):
            _read_url(vendor, value, url)
            continue
        if re.search(r"/[^\d]", value.data):
            value.fail("this host has a path but no scheme", "Start it with https://.")
        host, ports = split_port(Setting(value.data.removesuffix("/"), value.file))
        ports = ports or ((443, 443),)
        vendor.hosts([host], True, scheme="http" if ports == ((80, 80),) else "https", ports=ports)


def read_copilot(vendor: VendorPolicy) -> None:
    for value in _words(vendor):
        if url := _URL.fullmatch(value.data):
            _read_url(vendor, value, url)
        else:
            vendor.hosts([value], True)
    vendor.notes.append(
        "Copilot also allows GitHub and its recommended list: add presets for them."
    )


def write_copilot(acl: ExportedAcl) -> str:
    def lines(entry: AclEntry) -> list[str]:
        if entry.scheme is None:
            return [acl.format_host(entry.host)]
        return [
            f"{Target(entry.scheme, entry.host, ((port, port),))}{path.removesuffix('**')}"
            for low, high in entry.ports or ()
            for port in range(low, high + 1)
            for path in entry.paths or ("/",)
        ]

    return "".join(dict.fromkeys(f"{line}\n" for entry in acl.entries for line in lines(entry)))
