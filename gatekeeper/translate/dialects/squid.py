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
from gatekeeper.translate.model import Entry
from gatekeeper.translate.ranges import LINK_LOCAL, LOOPBACK, without_ports
from gatekeeper.translate.source import Source
from gatekeeper.translate.syntax import Value, fail, read_text

MAX_FILES = 256
_WORD = re.compile(r'"[^"]*"|\S+')


class _Acl(NamedTuple):
    kind: str
    values: list[Value]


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


def _values(where: str, words: list[str], folder: Path) -> Iterator[Value]:
    for word in words:
        if word.startswith('"'):
            path = folder / word.strip('"')
            for line, listed in _lines(read_text(path), path):
                yield from (Value(item, line) for item in listed)
        elif not word.startswith("-"):
            yield Value(word, where)


def read(source: Source) -> None:
    def built_in(kind: str, *words: str) -> _Acl:
        return _Acl(kind, [Value(word, str(source.file)) for word in words])

    acls = {
        "all": built_in("all"),
        "manager": built_in("manager"),
        "localhost": built_in("src"),
        "connect": built_in("method", "CONNECT"),
        "to_localhost": built_in("dst", *LOOPBACK),
        "to_linklocal": built_in("dst", *LINK_LOCAL),
    }
    access = []
    for where, (directive, *words) in _directives(source.text, source.file, []):
        if directive.lower() in ("acl", "http_access") and len(words) < 2:
            fail(where, "this line is not complete")
        if directive.lower() == "acl":
            acl = acls.setdefault(words[0].lower(), _Acl(words[1].lower(), []))
            if acl.kind in ("dstdomain", "dst", "port", "method"):
                acl.values.extend(_values(where, words[2:], source.file.parent))
        elif directive.lower() == "http_access":
            access.append((Value(words[0], where), [word.lower() for word in words[1:]]))
        elif directive.lower() in ("ssl_bump", "adapted_http_access", "url_rewrite_program"):
            source.notes.append(f"{directive.lower()} is not read, and may refuse more.")
    if not access:
        fail(str(source.file), "there is no http_access line", "For a bare list, use --from hosts.")
    for name in (source.role or "").lower().replace(",", " ").split():
        if name not in acls or acls[name].kind != "src":
            fail("--role", f"there is no src ACL {name!r}")
    for action, names in access:
        source.add(*_entries(source, action, names, acls))
    last, names = access[-1]
    if last.word("allow", "deny") == "deny" and names != ["all"]:
        source.allow_rest(last, "Squid allows the rest when its last line is a deny")


def _entries(source: Source, action: Value, names: list[str], acls: dict[str, _Acl]) -> list[Entry]:
    allow = action.word("allow", "deny") == "allow"
    hosts = everywhere = [Entry(allow, ANY_HOST, where=action.where)]
    ports: Ports = ALL_PORTS
    schemes: tuple[Scheme | None, ...] = (None,)
    doubt = ""
    for word in names:
        name, negated = word.removeprefix("!"), word.startswith("!")
        if name not in acls:
            action.fail("this line names an ACL that is not defined")
        kind, values = acls[name]
        if kind in ("all", "manager") or (kind == "src" and source.role):
            holds = kind == "all" or name in (source.role or "").lower().replace(",", " ").split()
            if holds == negated:
                return []
        elif kind == "port":
            listed = merge_ports(value.parse(parse_range, "a port") for value in values)
            ports = without_ports(ports, listed) if negated else shared_ports(ports, listed)
        elif kind == "method" and {v.text().upper() for v in values} == {"CONNECT"}:
            schemes = ("http",) if negated else ("https", "tcp")
        elif kind in ("dstdomain", "dst") and hosts is everywhere and not (negated and allow):
            hosts = [entry for value in values for entry in source.read_host(value, allow)]
            if negated:
                spared = frozenset(entry.host for entry in hosts if not entry.doubt)
                hosts = [everywhere[0]._replace(exceptions=spared)]
                if kind == "dst":
                    doubt = f"gatekeeper cannot spare the names that resolve into {name}"
        elif kind == "src":
            doubt = f"this depends on the client: if the sandbox is in {name}, pass --role {name}"
        else:
            doubt = f"gatekeeper cannot state the ACL {name} here"
    return [
        host._replace(ports=ports, scheme=scheme, doubt=host.doubt or doubt)
        for host in hosts
        for scheme in schemes
        if ports
    ]
