"""Squid has several access lists. A request has to pass them all, and in each the first match wins.

http_access gives the allows. Each other list, ssl_bump included, becomes denies ahead of those.
"""

from collections import defaultdict
from collections.abc import Iterator

from gatekeeper.policy.targets import ALL_PORTS, ANY_HOST, SCHEMES, Scheme
from gatekeeper.translate.convert import acl_to_policy
from gatekeeper.translate.dialects.squid_acls import SquidAcls, unless_address
from gatekeeper.translate.dialects.squid_config import (
    CHANGES_HEADERS,
    FURTHER_ACCESS_LISTS,
    HARMLESS_PREFIXES,
    MAY_REFUSE,
    Directive,
    read_directives,
)
from gatekeeper.translate.model import AclEntry
from gatekeeper.translate.settings import Setting, fail
from gatekeeper.translate.vendor_policy import VendorPolicy

_LISTS = ("http_access", "ssl_bump", *FURTHER_ACCESS_LISTS)
_OLDER_ACTIONS = {"none": "splice", "client-first": "bump", "server-first": "bump"}
_BUMP_ACTIONS = ("splice", "bump", "peek", "stare", "terminate", *_OLDER_ACTIONS)
_EVERYTHING = AclEntry(True, ANY_HOST, ALL_PORTS)


def read(vendor: VendorPolicy) -> None:
    acls = SquidAcls(vendor)
    lists, may_refuse = _read_config(vendor, acls)
    lines = lists["http_access"]
    if not lines:
        fail(str(vendor.file), "there is no http_access line", "For a bare list, use --from hosts.")
    acls.check_role()
    entries = _access_list(acls, lines)
    _check_usable(entries)
    for name in FURTHER_ACCESS_LISTS:
        if lists[name]:
            further = _access_list(acls, lists[name])
            _check_usable(further)
            vendor.add(*_denies_of(further, SCHEMES))
    if lists["ssl_bump"]:
        decrypted = _denies_of(_access_list(acls, lines, decrypted=True), ("https",))
        denies = _bump_denies(acls, lists["ssl_bump"], decrypted, step=1, previous="")
        vendor.add(*denies)
        if any(e.scheme == "https" and e.host == ANY_HOST and not e.uncertainty for e in denies):
            entries = list(_without_open_http(entries))
    for entry in entries:
        uncertain = may_refuse and entry.allow and not entry.uncertainty
        vendor.add(entry._replace(uncertainty=may_refuse) if uncertain else entry)
    if not _allows(lines[-1]) and entries[-1].allow and entries[-1].where == lines[-1].where:
        vendor.open_because = "Squid allows the rest when its last line is a deny"


def _read_config(vendor: VendorPolicy, acls: SquidAcls) -> tuple[dict[str, list[Directive]], str]:
    """Returns the access lists, and why Squid may refuse what they allow, if it may."""
    lists: dict[str, list[Directive]] = defaultdict(list)
    may_refuse = ""
    for directive in read_directives(vendor.text, vendor.file, []):
        name, words, where = directive
        lowered = [word.lower() for word in words]
        if name in ("acl", *_LISTS) and len(words) < 2:
            fail(where, "this line is not complete")
        if name == "acl":
            acls.define(directive)
        elif name in _LISTS:
            lists[name].append(directive)
        elif name in MAY_REFUSE:
            if lowered[:1] not in (["0"], ["none"], ["deny"]) or name == "never_direct":
                may_refuse = MAY_REFUSE[name]
        elif name in ("http_port", "https_port"):
            if "accel" in lowered:
                fail(where, "this is a reverse proxy, not an egress policy")
        elif CHANGES_HEADERS.fullmatch(name):
            vendor.notes.append("Squid changes some headers. The gate passes them as they are.")
        elif not name.startswith(HARMLESS_PREFIXES):
            fix = "If it refuses no request, remove it from a copy of the file."
            fail(where, "this directive is not known", fix)
    return lists, may_refuse


def _allows(line: Directive) -> bool:
    return Setting(line.words[0], line.where).word("allow", "deny") == "allow"


def _access_list(
    acls: SquidAcls, lines: list[Directive], decrypted: bool = False
) -> list[AclEntry]:
    """Returns a list's entries. If no line matches, Squid does the opposite of the last line."""
    entries: list[AclEntry] = []
    addresses_denied = False
    for line in lines:
        matched, denies_addresses = acls.match(line, _allows(line), decrypted=decrypted)
        # "*" allows no bare address, so such a deny matters only to the allows of addresses.
        addresses_denied |= denies_addresses
        if denies_addresses and line.name != "http_access":
            fail(line.where, "gatekeeper cannot state this ACL here", "Move it to http_access.")
        entries += map(unless_address, matched) if addresses_denied else matched
        if any(_matches_everything(entry) for entry in matched):
            return entries
    rest = _EVERYTHING._replace(allow=not _allows(lines[-1]), where=lines[-1].where)
    return [*entries, rest]


def _matches_everything(entry: AclEntry) -> bool:
    return entry._replace(allow=True, where="") == _EVERYTHING


def _check_usable(entries: list[AclEntry]) -> None:
    """Stops at a deny that could only be imported as a deny of everything."""
    for entry in entries:
        if entry.allow:
            return
        whole = entry.host == ANY_HOST and entry.ports == ALL_PORTS and not entry.exceptions
        if whole and entry.uncertainty and entry.scheme in (None, "https"):
            fix = "Otherwise list its hosts with dstdomain, or remove it from a copy of the file."
            fail(entry.where, f"this deny would close every host: {entry.uncertainty}", fix)


def _denies_of(entries: list[AclEntry], schemes: tuple[Scheme, ...]) -> list[AclEntry]:
    """Returns denies, with exceptions, for all that an access list refuses on these schemes."""

    def convert(chosen: list[AclEntry]) -> Iterator[AclEntry]:
        for scheme in schemes:
            own = [e._replace(scheme=scheme) for e in chosen if e.scheme in (None, scheme)]
            for rule in acl_to_policy([*own, _EVERYTHING], lambda _: {}).policy.deny:
                _, host, ports = rule.target
                yield AclEntry(
                    False, host, ports, scheme, exceptions=rule.exceptions, where=rule.where
                )

    certain = dict.fromkeys(convert([e for e in entries if e.allow or not e.uncertainty]))
    why = next((entry.uncertainty for entry in entries if entry.uncertainty), "")
    possible = convert([e for e in entries if not (e.allow and e.uncertainty)]) if why else ()
    return [*certain, *(e._replace(uncertainty=why) for e in possible if e not in certain)]


def _bump_denies(
    acls: SquidAcls, lines: list[Directive], decrypted: list[AclEntry], step: int, previous: str
) -> list[AclEntry]:
    """Returns denies for the tunnels that ssl_bump ends, at this step or a later one.

    `decrypted` holds what http_access refuses inside a tunnel that Squid decrypts.
    """
    # Squid skips an action that is no longer possible. Only the last step rules any out.
    impossible = ("peek", "stare", "bump" if previous == "peek" else "splice") if step == 3 else ()
    later: dict[str, list[AclEntry]] = {"bump": decrypted}
    entries: list[AclEntry] = []
    for line in lines:
        written = Setting(line.words[0], line.where).word(*_BUMP_ACTIONS)
        action = _OLDER_ACTIONS.get(written, written)
        if action in impossible:
            continue
        matched, denies_addresses = acls.match(line, action != "terminate", step)
        if denies_addresses:
            fail(line.where, "gatekeeper cannot state this ACL here", "Move it to http_access.")
        if matched and action in ("peek", "stare") and action not in later:
            later[action] = _bump_denies(acls, lines, decrypted, step + 1, action)
        whole = any(map(_matches_everything, matched))
        if matched and action in later:
            # Reading the handshake needs TLS, so it ends every other protocol.
            entries += (e._replace(allow=False, scheme="tcp") for e in matched)
            # A policy cannot confine the later denies to this line's hosts, so they apply to all.
            why = "" if whole else "gatekeeper cannot confine this to the hosts that Squid inspects"
            entries += (e._replace(uncertainty=e.uncertainty or why) for e in later.pop(action))
            later[action] = []
        entries += matched
        if whole:
            break
    else:
        entries += decrypted if previous == "stare" else []
    return _denies_of(entries, ("https", "tcp"))


def _without_open_http(entries: list[AclEntry]) -> Iterator[AclEntry]:
    """Whoever lists the hosts for TLS hardly means to leave plain HTTP open to all others."""
    why = "Squid filters TLS by name, but lets plain HTTP reach any host"
    for entry in entries:
        if entry.allow and entry.host == ANY_HOST and entry.scheme in (None, "http"):
            yield from (entry._replace(scheme=s) for s in ("https", "tcp") if not entry.scheme)
            yield entry._replace(scheme="http", uncertainty=entry.uncertainty or why)
        else:
            yield entry
