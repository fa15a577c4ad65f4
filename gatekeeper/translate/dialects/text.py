"""Reads lists as people type them: a plain list of hosts, and the Copilot agent's allowlist."""

import re

from gatekeeper.policy.targets import (
    DEFAULT_PORT,
    LOGIN_SCHEMES,
    Ports,
    Scheme,
    Target,
    parse_scheme,
)
from gatekeeper.translate.dialects.fields import path_pattern, split_port
from gatekeeper.translate.model import AclEntry, ExportedAcl, PrefixMeaning
from gatekeeper.translate.settings import Setting, fail
from gatekeeper.translate.vendor_policy import VendorPolicy

_COMMENT = re.compile(r"(?:^|(?<=\s))(?://|;\s).*|#.*")
_BULLET = re.compile(r"^\s*[-*•]\s+(?=\S)")
_URL = re.compile(r"([A-Za-z]+)://([^/?]*)([^?]*)(\?.*)?")


_HEADING = re.compile(r"""\s*["']?([A-Za-z][\w -]*)["']?:(?:\s+|$)(.*)""")
_ALLOW_HEADING = re.compile(r"(?:allow(?:ed)?)?[ _-]?(?:domains|hosts|urls|sites|list)?", re.I)
_WEB_SCHEMES: dict[int, Scheme] = {80: "http", 443: "https", 8443: "https"}
# These are the ports of SSH, mail, LDAP, git, message queues and databases.
_TCP_PORTS = frozenset(
    (22, 25, 389, 465, 587, 636, 993, 995, 1433, 1521, 3306, 5432, 5671, 5672, 6379, 9418, 27017)
)


def _without_heading(line: str, where: str) -> str:
    """Removes a key such as `domains:`, under which a YAML file keeps its list."""
    heading = _HEADING.fullmatch(line)
    if heading is None:
        return "" if line.strip() == "---" else line
    if not _ALLOW_HEADING.fullmatch(heading[1]):
        fail(where, "the hosts under this key may not be allowed ones", "List only hosts to allow.")
    listed = heading[2].strip()
    return listed[1:-1] if listed.startswith("[") and listed.endswith("]") else listed


def _words(vendor: VendorPolicy) -> list[Setting]:
    found = []
    for number, line in enumerate(vendor.text.splitlines(), 1):
        where = f"{vendor.file}:{number}"
        line = _BULLET.sub("", _without_heading(_COMMENT.sub("", line), where))
        words = [word.strip("\"'") for word in re.findall(r"[^\s,;]+", line)]
        values = [Setting(word, where) for word in words if word]
        if len(words) > 1 and words[0] in ("0.0.0.0", "127.0.0.1", "::", "::1"):
            values[0].fail("this is a line of a hosts file, which blocks", "List hosts to allow.")
        # Without this check, the words of a title or a remark would be allowed as hosts.
        for value in values:
            if not re.search(r"[.:].", value.data) and value.data.lower() not in ("*", "localhost"):
                value.fail("a word here is not a host", "Start a remark with #.")
        found += values
    # Among other hosts, a * is more likely an empty bullet, a ruled line or a footnote's mark.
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
    if scheme in LOGIN_SCHEMES:
        value.fail("this is not an https, http or tcp URL", "Add its rule to the policy by hand.")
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
    prefixes = dict(vendor.dialect.prefixes)
    if vendor.subdomains:
        prefixes[""] = PrefixMeaning("domain", "domain")
    bare_names = []
    for value in _words(vendor):
        if url := _URL.fullmatch(value.data):
            _read_url(vendor, value, url)
            continue
        if re.search(r"/[^\d]", value.data):
            value.fail("this host has a path but no scheme", "Start it with https://.")
        host, ports = split_port(value.replaced(value.data.removesuffix("/")))
        ports = ports or ((443, 443),)
        scheme = _scheme_for(value, ports)
        # A tcp:// rule takes one name, never its subdomains.
        meanings = None if scheme == "tcp" else prefixes
        entries = vendor.read_host(host, True, meanings, scheme=scheme, ports=ports)
        vendor.add(*entries)
        bare_names += [e.host.name for e in entries if e.host.kind == "name" and scheme != "tcp"]
    if bare_names:
        vendor.notes.append(
            f"A bare name such as {bare_names[0]} allows none of its subdomains."
            " If the list means them too, pass --subdomains."
        )


def _scheme_for(value: Setting, ports: Ports) -> Scheme:
    ((low, high),) = ports
    if low != high or not (low in _WEB_SCHEMES or low in _TCP_PORTS):
        fix = "Start the host with https://, http:// or tcp://."
        value.fail("this port does not tell the protocol", fix)
    return _WEB_SCHEMES.get(low, "tcp")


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
