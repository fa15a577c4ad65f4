"""Vercel Sandbox has lists of names and ranges, and a list of request rules for each name."""

from typing import Any

from gatekeeper.policy.loading.conflicts import overlaps
from gatekeeper.translate.dialects.fields import by_specificity, path_pattern, read_methods
from gatekeeper.translate.model import AclEntry, ExportedAcl
from gatekeeper.translate.parsers import from_json, to_json
from gatekeeper.translate.settings import Setting
from gatekeeper.translate.vendor_policy import VendorPolicy

_LISTS = "allow subnets allowedDomains allowedCIDRs deniedCIDRs"


def read(vendor: VendorPolicy) -> None:
    root = vendor.parse(from_json, "subnets allowedDomains deniedCIDRs networkPolicy")
    policy = root.inside("networkPolicy", beside="they set up the rest of the sandbox")
    mode = policy if isinstance(policy.data, str) else policy["mode"]
    match mode.word("allow-all", "deny-all", "custom", default="custom"):
        case "deny-all":
            vendor.nothing_is_allowed("The mode is deny-all")
        case "allow-all":
            if mode is not policy and any(policy[key].data for key in _LISTS.split()):
                mode.fail("allow-all contradicts the lists beside it", "Remove one of the two.")
            vendor.allow_everything_else(mode, "The mode is allow-all")
        case "custom":
            _read_lists(vendor, policy)


def _read_lists(vendor: VendorPolicy, policy: Setting) -> None:
    if any(policy[f"{kind}Rules"].items() for kind in ("injection", "forward", "response")):
        policy.fail(
            "Vercel redacts the rules of a policy that is read back", "Use the one you set."
        )
    subnets = policy.needs(_LISTS)["subnets"]
    vendor.hosts(subnets["deny"].items() + policy["deniedCIDRs"].items(), False)
    vendor.hosts(subnets["allow"].items() + policy["allowedCIDRs"].items(), True)
    if not isinstance(policy["allow"].data, dict):
        vendor.hosts(policy["allow"].items() + policy["allowedDomains"].items(), True)
        return
    domains = [
        _read_rules(vendor, host, entry, rules.items())
        for host, rules in policy["allow"].by_host()
        for entry in vendor.read_host(host, True)
    ]
    # How the rules of overlapping domains combine is unconfirmed, so what either refuses is closed.
    uncertainty = "how Vercel combines the rules of overlapping domains is unconfirmed"
    every = [(entries[0].host, entries[0].host) for entries in domains]
    refusals = [(entry.host, entry) for entries in domains for entry in entries if not entry.allow]
    shared = set()
    for narrower, host, refusal in overlaps(every, refusals):
        if host != refusal.host:
            shared.add(refusal)
            vendor.add(
                refusal._replace(host=narrower, uncertainty=refusal.uncertainty or uncertainty)
            )
    for entries in sorted(domains, key=lambda entries: by_specificity(entries[0])):
        vendor.add(
            *(
                e._replace(uncertainty=e.uncertainty or uncertainty) if e in shared else e
                for e in entries
            )
        )


def _read_rules(
    vendor: VendorPolicy, host: Setting, domain: AclEntry, rules: list[Setting]
) -> list[AclEntry]:
    entries = []
    for number, rule in enumerate(rules):
        rule.ignore("response", because="any response means that the request is refused")
        limits, exact = _read_match(rule["match"])
        passes = not rule.has("response forwardURL")
        for transform in rule["transform"].items():
            if exact and number == 0:
                vendor.headers(host, transform["headers"], **limits)
            elif transform["headers"].ignore(because="they are reported as lost").data:
                vendor.report_lost_secret(
                    rule, domain.host, "gatekeeper cannot match these requests alone"
                )
        entry = domain._replace(allow=passes, where=rule.where, **limits)
        if not exact:
            entry = entry._replace(uncertainty="gatekeeper cannot match these requests alone")
        if rule["forwardURL"]:
            entry = entry._replace(
                uncertainty="gatekeeper does not forward requests to another proxy"
            )
        entries.append(entry)
        if exact and not entry.limited:
            for unreached in rules[number + 1 :]:
                unreached.ignore(because="an earlier rule matches every request")
            break
    else:
        entries.append(domain)  # A request that matches no rule passes.
    # Unless something is refused, the rules only add headers.
    return [domain] if all(entry.allow for entry in entries) else entries


def _read_match(match: Setting) -> tuple[dict[str, Any], bool]:
    """Returns the limits that a policy can state, and whether the match has no others."""
    match.ignore("queryString headers", because="they make the rule uncertain")
    path = match["path"].ignore("regex", because="it makes the rule uncertain")
    pattern = None
    if path["exact"] or path["startsWith"]:
        rest = "" if path["exact"] else "*/**"
        pattern = path_pattern((path["exact"] or path["startsWith"]).text(), rest)
    methods = read_methods(match["method"])
    forms = sum(bool(path[form]) for form in ("exact", "startsWith", "regex"))
    others = match["queryString"].items() or match["headers"].items() or forms > 1
    exact = not others and bool(pattern or not path) and methods != frozenset()
    return {"methods": methods or None, "paths": (pattern,) if pattern else None}, exact


def write(acl: ExportedAcl) -> str:
    if not acl.select(True):
        return to_json({"mode": "deny-all"})
    names = acl.select(True, addresses=False)
    whole = {entry.host for entry in names if not entry.limited}
    allow: dict[str, list[Any]] = {acl.format_host(entry.host): [] for entry in names}
    for entry in names:
        if entry.host not in whole:
            rules = allow[acl.format_host(entry.host)]
            rules[-1:] = [*_write_rules(entry), {"response": {"statusCode": 403}}]
    subnets = {"allow": acl.hosts(True, True), "deny": acl.hosts(False, True)}
    policy = {"allow": allow if any(allow.values()) else list(allow)}
    return to_json(policy | ({"subnets": subnets} if any(subnets.values()) else {}))


def _write_rules(entry: AclEntry) -> list[dict[str, Any]]:
    method = {"method": sorted(entry.methods)} if entry.methods else {}
    paths: list[dict[str, Any]] = [] if entry.paths else [{}]
    for pattern in entry.paths or ():
        start = pattern.removesuffix("/**")
        if start.endswith("*"):
            paths.append({"path": {"startsWith": start[:-1]}})
        else:
            paths.append({"path": {"exact": start}})
            paths += [{"path": {"startsWith": start + "/"}}] if start != pattern else []
    # A rule has to do something, so one that only lets a request pass sets no headers.
    return [{"match": method | path, "transform": [{"headers": {}}]} for path in paths]
