"""Codex's hooks limit the requests to a host, and add headers to them."""

from gatekeeper.policy.index import HostIndex
from gatekeeper.policy.targets import HostPattern
from gatekeeper.translate.dialects.fields import path_pattern, read_methods
from gatekeeper.translate.model import AclEntry
from gatekeeper.translate.settings import Setting
from gatekeeper.translate.vendor_policy import VendorPolicy

_INJECTED = "inject_request_headers"


def read_hooks(vendor: VendorPolicy, mitm: Setting, allowed: list[AclEntry]) -> list[AclEntry]:
    """Adds an allow for what each hook matches, and returns the hosts that have hooks."""
    mitm.ignore("version", because="it only permits further keys")
    index = HostIndex[AclEntry]()
    for entry in allowed:
        index.at(entry.host).append(entry)
    actions = mitm["actions"]
    unused = {action for _, action in actions.pairs()}
    earlier: dict[HostPattern, list[AclEntry]] = {}
    hosts = []
    for _, hook in mitm["hooks"].pairs():
        host = vendor.read_host(hook["host"], True)[0]
        chosen = [actions.needs(name.text())[name.text()] for name in hook["action"].items()]
        match = _read_match(hook, host, chosen)
        for entry in (e for wider in index.containing(host.host) for e in index.values[wider]):
            limits = [each for each in (match.methods, entry.methods) if each]
            methods = frozenset.intersection(*limits) if limits else None
            if entry.host.contains(host.host) and methods != frozenset():
                uncertainty = match.uncertainty or entry.uncertainty
                vendor.add(match._replace(methods=methods, uncertainty=uncertainty))
        # Only the first hook that matches a request acts on it.
        shadowed = any(_may_overlap(match, other) for other in earlier.get(host.host, ()))
        for action in chosen:
            unused.discard(action)
            _read_secrets(vendor, action, match, importable=not (shadowed or match.uncertainty))
        earlier.setdefault(host.host, []).append(match)
        hosts.append(host)
    for action in unused:
        action.ignore(because="no hook names it")
    return hosts


def _read_match(hook: Setting, host: AclEntry, actions: list[Setting]) -> AclEntry:
    written = (item.text().removeprefix("literal:") for item in hook["path_prefixes"].items())
    prefixes = [path_pattern(text, "*/**") for text in written]
    paths = tuple(filter(None, prefixes)) or None
    methods = read_methods(hook["methods"]) or None
    conditions = "query headers body schemes ports"
    hook.ignore(conditions, because="they make the hook's allow uncertain")
    uncertainty = host.uncertainty
    if not (all(prefixes) and paths and methods) or any(hook[k].data for k in conditions.split()):
        uncertainty = "gatekeeper cannot match these requests alone"
    if host.host.kind == "network":
        uncertainty = "gatekeeper does not import hooks on an address"
    if _header_names(actions, "strip_request_headers") - _header_names(actions, _INJECTED):
        uncertainty = "gatekeeper does not strip the headers that this hook does"
    return host._replace(methods=methods, paths=paths, uncertainty=uncertainty)


def _header_names(actions: list[Setting], key: str) -> set[str]:
    items = (item for action in actions for item in action[key].items())
    return {(item["name"] if key == _INJECTED else item).text().lower() for item in items}


def _may_overlap(one: AclEntry, other: AclEntry) -> bool:
    if one.methods and other.methods and one.methods.isdisjoint(other.methods):
        return False
    ours, theirs = ([p.removesuffix("*/**") for p in e.paths or ("",)] for e in (one, other))
    return any(a.startswith(b) or b.startswith(a) for a in ours for b in theirs)


def _read_secrets(vendor: VendorPolicy, action: Setting, match: AclEntry, importable: bool) -> None:
    by_hand = "declare this secret by hand"
    if action["aws_sigv4"].ignore(because="it is reported as lost"):
        vendor.report_lost_secret(action, match.host, by_hand)
    for header in action[_INJECTED].items():
        if not importable or not header.has("secret_env_var") or header.has("placeholder"):
            header.ignore(because="it is reported as lost")
            vendor.report_lost_secret(header, match.host, by_hand)
            continue
        prefix = header["prefix"].data if isinstance(header["prefix"].data, str) else ""
        variable, field = header["secret_env_var"].text(), header["name"].text()
        limits = {"methods": match.methods, "paths": match.paths}
        vendor.credential(header, variable, [match], field, prefix, **limits)
