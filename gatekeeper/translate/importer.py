"""Turns a vendor's file into a policy that allows no more than the file does."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path

from gatekeeper.policy.addresses import classify
from gatekeeper.policy.model import Request
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.targets import ALL_PORTS, ANY_HOST, DEFAULT_PORT, Target
from gatekeeper.reasons import Reason
from gatekeeper.review.samples import address_samples
from gatekeeper.translate.allowlist import as_allowlist
from gatekeeper.translate.compare import newly_allowed, simplest_example
from gatekeeper.translate.convert import Conversion, acl_to_policy, allow_rules, opened_ports
from gatekeeper.translate.model import (
    AclEntry,
    Dialect,
    Loss,
    SchemePorts,
    Translation,
)
from gatekeeper.translate.policy_text import write_policy
from gatekeeper.translate.ranges import WEB_PORTS, sample_host, sample_path, without_ports
from gatekeeper.translate.settings import fail
from gatekeeper.translate.vendor_policy import VendorPolicy


def import_policy(
    dialect: Dialect,
    text: str,
    file: Path,
    *,
    widen: bool = False,
    role: str | None = None,
    subdomains: bool = False,
) -> Translation:
    """With `widen`, a rule that may allow less than it seems to is taken at its widest."""
    if role and not dialect.role:
        fail("--role", f"there is nothing to choose in {dialect.title}")
    if subdomains and not dialect.takes_subdomains:
        fail("--subdomains", f"{dialect.title} defines what a name covers", "Leave the option out.")
    vendor = VendorPolicy(dialect, text, file, role, subdomains)
    entries = [entry for entry in vendor.entries if not _ungrantable(entry)]
    losses = vendor.losses + [
        Loss("refused", entry.where, "no rule can allow this address", str(_example(entry)))
        for entry in vendor.entries
        if _ungrantable(entry)
    ]
    opens = partial(_imported_ports, dialect)
    result = narrow = acl_to_policy([e for e in entries if not (e.allow and e.uncertainty)], opens)
    if any(entry.uncertainty for entry in entries):
        wide = acl_to_policy(
            [entry for entry in entries if entry.allow or not entry.uncertainty], opens
        )
        if widen:
            result = acl_to_policy(entries, opens)
            losses += _uncertainty_losses(narrow.policy, result.policy, entries, widened=True)
        losses += _uncertainty_losses(result.policy, wide.policy, entries, widened=False)
    losses += _overruled(result)
    losses += _unsupported_access(
        dialect, [e for e in entries if widen or not e.uncertainty], result.policy
    )

    policy = as_allowlist(result.policy)
    if vendor.open_because and any(rule.target.host == ANY_HOST for rule in policy.allow):
        vendor.notes.append(f'{vendor.open_because}, so the policy allows "*". Narrow it.')
    text, kept, failed = write_policy(dialect, policy, vendor.credentials)
    notes = [
        *dict.fromkeys(vendor.notes),
        *dict.fromkeys(
            f"Set {each.name} where the gate runs: no value was copied." for each in kept
        ),
    ]
    if result.policy.allow:
        notes.append("A name that resolves to a private address needs private: on its rule.")
    return Translation(text, list(dict.fromkeys(losses + failed)), notes)


def _ungrantable(entry: AclEntry) -> bool:
    single = entry.allow and entry.host.kind == "network" and entry.host.is_single
    return single and classify(entry.host.name).forbidden


def _imported_ports(dialect: Dialect, entry: AclEntry) -> SchemePorts:
    """Returns the ports to open. A name gets HTTP and HTTPS, which the gate can inspect."""
    opens = dict(opened_ports(entry, dialect.opens))
    if entry.scheme is None:
        for scheme, ports in opens.items():
            if scheme != "tcp" and ports != ALL_PORTS:
                other = 80 if scheme == "https" else 443
                opens[scheme] = without_ports(ports, ((other, other),))
    if entry.host.kind != "network":
        tcp = opens.pop("tcp", ())
        # Ports that somebody listed are there for a reason, such as a database.
        if entry.host.kind == "name" and tcp != ALL_PORTS:
            opens["tcp"] = tcp if entry.scheme else without_ports(tcp, WEB_PORTS)
    return opens


def _example(entry: AclEntry) -> Request:
    target = Target(None, entry.host, entry.ports or ALL_PORTS)
    port = next(filter(target.has_port, (443, 80)), target.ports[0][0])
    scheme = entry.scheme or ("http" if port == 80 else "https")
    if entry.ports in (None, ALL_PORTS):
        port = DEFAULT_PORT.get(scheme, port)
    method = None if scheme == "tcp" else min(entry.methods or {"GET"})
    path = sample_path(entry.paths)
    return Request(scheme, entry.sample or sample_host(entry.host).strip("[]"), port, method, path)


def _uncertainty_losses(
    less: Policy, more: Policy, entries: Sequence[AclEntry], widened: bool
) -> Iterator[Loss]:
    """Reports each uncertain entry that makes two readings of the file differ."""
    uncertain = {entry.where: entry for entry in entries if entry.uncertainty}
    for change in newly_allowed(less, more):
        causes = (rule.where for rule in (change.deny, change.rule) if rule)
        for entry in filter(None, (uncertain.pop(where, None) for where in causes)):
            example = simplest_example(change.examples[0], less, more)
            meant = example._replace(host=entry.sample)
            if entry.sample and entry.allow and not widened and not less.decide(meant).allowed:
                example = meant
            if widened:
                yield Loss("widened", entry.where, entry.uncertainty, str(example))
            else:
                outcome = "left out (--widen takes it)" if entry.allow else "denied at its widest"
                yield Loss("refused", entry.where, f"{outcome}: {entry.uncertainty}", str(example))


def _overruled(result: Conversion) -> Iterator[Loss]:
    """Reports each allow that came before a deny, and that `except:` cannot exempt from it."""
    example, decide = cache(_example), cache(result.policy.decide)

    @cache
    def alone(allow: AclEntry) -> Policy:
        return Policy(allow_rules(allow, opened_ports(allow, {example(allow).scheme: ALL_PORTS})))

    for allow, deny in result.overruled:
        ours, theirs = example(allow), example(deny)
        if deny.host.kind == "network" != allow.host.kind:
            ours = ours._replace(address=theirs.host)
        elif not deny.host.contains(allow.host) and deny.host != ANY_HOST:
            ours = ours._replace(host=theirs.host)
        both = (
            ours._replace(scheme=site.scheme, port=site.port, method=call.method, path=place.path)
            for site, call, place in product((ours, theirs), repeat=3)
        )
        for request in (each for each in both if decide(each).rule == deny.where):
            if alone(allow).decide(request._replace(address=None)).allowed:
                message = f"in a policy, the deny from {deny.where} wins over this"
                yield Loss("refused", allow.where, message, str(request))
                break


def _unsupported_access(
    dialect: Dialect, entries: Sequence[AclEntry], policy: Policy
) -> list[Loss]:
    """Reports each kind of access that the file allows and the import leaves out, once."""
    found: dict[str, Loss] = {}
    hosts = (entry.host for entry in entries)
    is_open = any(entry.allow and entry.host == ANY_HOST for entry in entries)
    samples = address_samples(h for h in hosts if h.kind == "network") if is_open else []
    # Public addresses come first. The others count only if the platform does not block them.
    addresses = [each for each in samples if not classify(each).non_public]
    addresses += samples if dialect.addresses == "ranges" and not dialect.blocked else []
    for entry in (entry for entry in entries if entry.allow):
        for message, request in _other_requests(dialect, entry, addresses):
            reason = "" if message in found else policy.decide(request).reason
            # A denied name is a loss too if the vendor allows it by the address that it has.
            if reason.endswith("_not_allowed") or (request.address and reason == Reason.DENIED):
                found[message] = Loss("refused", entry.where, message, str(request))
    return list(found.values())


def _other_requests(
    dialect: Dialect, entry: AclEntry, addresses: list[str]
) -> Iterator[tuple[str, Request]]:
    usual = _example(entry)
    plain = usual._replace(scheme="http", port=80)
    on_80 = entry.scheme is None and Target(None, entry.host, entry.ports or ALL_PORTS).has_port(80)
    for request in (usual, plain) if on_80 else (usual,):
        if entry.host.kind == "network" and dialect.addresses in ("ipv4", "ranges"):
            named = request._replace(host="any.example", address=request.host)
            yield "a range allows addresses, not the names that lead there", named
        if entry.host == ANY_HOST and dialect.addresses != "typed" and entry.ports:
            for address in ("203.0.113.1", *addresses):
                yield '"*" allows names, not bare addresses', request._replace(host=address)
    tcp = without_ports(opened_ports(entry, dialect.opens).get("tcp", ()), WEB_PORTS)
    if tcp and entry.scheme in (None, "tcp") and not (entry.limited or entry.web_only):
        port = 22 if Target(None, entry.host, tcp).has_port(22) else tcp[0][0]
        message = "names are open for HTTP and HTTPS only: add a tcp:// rule where you need one"
        yield message, Request("tcp", usual.host, port)
