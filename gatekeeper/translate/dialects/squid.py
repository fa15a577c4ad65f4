"""Squid: http_access lines, each of which holds when all the ACLs that it names do."""

import re
from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import NamedTuple

from gatekeeper.policy.targets import (
    ALL_PORTS,
    ANY_HOST,
    Ports,
    Scheme,
    merge_ports,
    parse_range,
    shared_ports,
)
from gatekeeper.translate.model import AclEntry
from gatekeeper.translate.ranges import LINK_LOCAL, LOOPBACK, without_ports
from gatekeeper.translate.syntax import Setting, fail, read_text
from gatekeeper.translate.vendor_policy import VendorPolicy

MAX_FILES = 256
_WORD = re.compile(r'"[^"]*"|\S+')


class _Acl(NamedTuple):
    kind: str
    values: list[Setting]


def _lines(text: str, file: Path) -> Iterator[tuple[str, list[str]]]:
    held = ""
    for number, line in enumerate(text.splitlines(), 1):
        line = held + re.sub(r"(?:^|\s)#.*", "", line).strip()
        held = line[:-1] + " " if line.endswith("\\") else ""
        if line and not held:
            yield f"{file}:{number}", _WORD.findall(line)


def _directives(text: str, file: Path, seen: list[Path]) -> Iterator[tuple[str, list[str]]]:
    for where, words in _lines(text, file):
        if words[0].lower() in ("if", "else"):
            fail(where, "this depends on a condition", "Keep the branch that applies.")
        if words[0].lower() != "include":
            yield where, words
            continue
        for word in words[1:]:
            pattern = str(file.parent / word.strip('"'))
            for path in map(Path, sorted(glob(pattern)) if "*" in word else [pattern]):
                seen.append(path)
                if len(seen) > MAX_FILES:
                    fail(where, f"the includes form a cycle, or are more than {MAX_FILES}")
                yield from _directives(read_text(path), path, seen)


def _values(where: str, words: list[str], folder: Path) -> Iterator[Setting]:
    for word in words:
        if word.startswith('"'):
            path = folder / word.strip('"')
            for line, listed in _lines(read_text(path), path):
                yield from (Setting(item, line) for item in listed)
        elif not word.startswith("-"):
            yield Setting(word, where)


def read(vendor: VendorPolicy) -> None:
    def built_in(kind: str, *words: str) -> _Acl:
        return _Acl(kind, [Setting(word, str(vendor.file)) for word in words])

    acls = {
        "all": built_in("all"),
        "manager": built_in("manager"),
        "localhost": built_in("src"),
        "connect": built_in("method", "CONNECT"),
        "to_localhost": built_in("dst", *LOOPBACK),
        "to_linklocal": built_in("dst", *LINK_LOCAL),
    }
    access = []
    for where, (directive, *words) in _directives(vendor.text, vendor.file, []):
        if directive.lower() in ("acl", "http_access") and len(words) < 2:
            fail(where, "this line is not complete")
        if directive.lower() == "acl":
            acl = acls.setdefault(words[0].lower(), _Acl(words[1].lower(), []))
            if acl.kind in ("dstdomain", "dst", "port", "method"):
                acl.values.extend(_values(where, words[2:], vendor.file.parent))
        elif directive.lower() == "http_access":
            access.append((Setting(words[0], where), [word.lower() for word in words[1:]]))
        elif directive.lower() in ("ssl_bump", "adapted_http_access", "url_rewrite_program"):
            vendor.notes.append(f"{directive.lower()} is not read, and may refuse more.")
    if not access:
        fail(str(vendor.file), "there is no http_access line", "For a bare list, use --from hosts.")
    for name in (vendor.role or "").lower().replace(",", " ").split():
        if name not in acls or acls[name].kind != "src":
            fail("--role", f"there is no src ACL {name!r}")
    for action, names in access:
        vendor.add(*_entries(vendor, action, names, acls))
    last, names = access[-1]
    if last.word("allow", "deny") == "deny" and names != ["all"]:
        vendor.allow_everything_else(last, "Squid allows the rest when its last line is a deny")


def _entries(
    vendor: VendorPolicy, action: Setting, names: list[str], acls: dict[str, _Acl]
) -> list[AclEntry]:
    allow = action.word("allow", "deny") == "allow"
    hosts = everywhere = [AclEntry(allow, ANY_HOST, where=action.where)]
    ports: Ports = ALL_PORTS
    schemes: tuple[Scheme | None, ...] = (None,)
    uncertainty = ""
    for word in names:
        name, negated = word.removeprefix("!"), word.startswith("!")
        if name not in acls:
            action.fail("this line names an ACL that is not defined")
        kind, values = acls[name]
        if kind in ("all", "manager") or (kind == "src" and vendor.role):
            holds = kind == "all" or name in (vendor.role or "").lower().replace(",", " ").split()
            if holds == negated:
                return []
        elif kind == "port":
            listed = merge_ports(value.parse(parse_range, "a port") for value in values)
            ports = without_ports(ports, listed) if negated else shared_ports(ports, listed)
        elif kind == "method" and {v.text().upper() for v in values} == {"CONNECT"}:
            schemes = ("http",) if negated else ("https", "tcp")
        elif kind in ("dstdomain", "dst") and hosts is everywhere and not (negated and allow):
            hosts = [entry for value in values for entry in vendor.read_host(value, allow)]
            if negated:
                exceptions = frozenset(entry.host for entry in hosts if not entry.uncertainty)
                hosts = [everywhere[0]._replace(exceptions=exceptions)]
                if kind == "dst":
                    uncertainty = f"gatekeeper cannot spare the names that resolve into {name}"
        elif kind == "src":
            uncertainty = (
                f"this depends on the client: if the sandbox is in {name}, pass --role {name}"
            )
        else:
            uncertainty = f"gatekeeper cannot state the ACL {name} here"
    return [
        host._replace(ports=ports, scheme=scheme, uncertainty=host.uncertainty or uncertainty)
        for host in hosts
        for scheme in schemes
        if ports
    ]
