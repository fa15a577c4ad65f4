"""Vercel Sandbox: lists of names and ranges, and for each name a list of request rules."""

from typing import Any

from gatekeeper.policy.loading.conflicts import overlaps
from gatekeeper.translate.dialects.fields import by_specificity, path_pattern, read_methods
from gatekeeper.translate.model import Draft, Entry
from gatekeeper.translate.source import Source
from gatekeeper.translate.syntax import Value, from_json, to_json


def read(source: Source) -> None:
    policy = source.document(from_json).inside("networkPolicy")
    mode = policy if isinstance(policy.data, str) else policy["mode"]
    match mode.word("allow-all", "deny-all", "custom", default="custom"):
        case "allow-all":
            source.allow_rest(mode, "The mode is allow-all")
        case "custom":
            _read_lists(source, policy)


def _read_lists(source: Source, policy: Value) -> None:
    lists = "allow subnets allowedDomains allowedCIDRs deniedCIDRs"
    if any(policy[f"{kind}Rules"].items() for kind in ("injection", "forward", "response")):
        policy.fail(
            "Vercel redacts the rules of a policy that is read back", "Use the one you set."
        )
    policy.needs(lists).only(f"{lists} mode injectionRules forwardRules responseRules")
    subnets = policy["subnets"].only("allow deny")
    source.hosts(subnets["deny"].items() + policy["deniedCIDRs"].items(), False)
    source.hosts(subnets["allow"].items() + policy["allowedCIDRs"].items(), True)
    if not isinstance(policy["allow"].data, dict):
        source.hosts(policy["allow"].items() + policy["allowedDomains"].items(), True)
        return
    domains = [
        _read_rules(source, host, entry, rules.items())
        for host, rules in policy["allow"].by_host()
        for entry in source.read_host(host, True)
    ]
    # How the rules of overlapping domains combine is unconfirmed, so what either refuses is closed.
    doubt = "how Vercel combines the rules of overlapping domains is unconfirmed"
    every = [(entries[0].host, entries[0].host) for entries in domains]
    refusals = [(entry.host, entry) for entries in domains for entry in entries if not entry.allow]
    shared = set()
    for narrower, host, refusal in overlaps(every, refusals):
        if host != refusal.host:
            shared.add(refusal)
            source.add(refusal._replace(host=narrower, doubt=refusal.doubt or doubt))
    for entries in sorted(domains, key=lambda entries: by_specificity(entries[0])):
        source.add(*(e._replace(doubt=e.doubt or doubt) if e in shared else e for e in entries))


def _read_rules(source: Source, host: Value, domain: Entry, rules: list[Value]) -> list[Entry]:
    entries = []
    for number, rule in enumerate(rules):
        rule.only("match transform forwardURL response")
        limits, exact = _read_match(rule["match"])
        passes = not (rule["response"] or rule["forwardURL"])
        for transform in rule["transform"].items():
            if exact and number == 0:
                source.headers(host, transform["headers"], **limits)
            elif transform["headers"].pairs():
                source.lose_secret(
                    rule, domain.host, "gatekeeper cannot match these requests alone"
                )
        entry = domain._replace(allow=passes, where=rule.where, **limits)
        if not exact:
            entry = entry._replace(doubt="gatekeeper cannot match these requests alone")
        if rule["forwardURL"]:
            entry = entry._replace(doubt="gatekeeper does not forward requests to another proxy")
        entries.append(entry)
        if exact and not entry.limited:
            break
    else:
        entries.append(domain)  # unmatched requests pass
    # Unless something is refused, the rules only add headers.
    return [domain] if all(entry.allow for entry in entries) else entries


def _read_match(match: Value) -> tuple[dict[str, Any], bool]:
    """The limits that gatekeeper can state, and whether they are all that there are."""
    path = match.only("method path queryString headers")["path"].only("exact startsWith regex")
    pattern = None
    if path["exact"] or path["startsWith"]:
        rest = "" if path["exact"] else "*/**"
        pattern = path_pattern((path["exact"] or path["startsWith"]).text(), rest)
    methods = read_methods(match["method"])
    others = match["queryString"].items() or match["headers"].items() or len(path.pairs()) > 1
    exact = not others and bool(pattern or not path) and methods != frozenset()
    return {"methods": methods or None, "paths": (pattern,) if pattern else None}, exact


def write(draft: Draft) -> str:
    if not draft.select(True):
        return to_json({"mode": "deny-all"})
    names = draft.select(True, addresses=False)
    whole = {entry.host for entry in names if not entry.limited}
    allow: dict[str, list[Any]] = {draft.spell(entry.host): [] for entry in names}
    for entry in names:
        if entry.host not in whole:
            rules = allow[draft.spell(entry.host)]
            rules[-1:] = [*_write_rules(entry), {"response": {"statusCode": 403}}]
    subnets = {"allow": draft.hosts(True, True), "deny": draft.hosts(False, True)}
    policy = {"allow": allow if any(allow.values()) else list(allow)}
    return to_json(policy | ({"subnets": subnets} if any(subnets.values()) else {}))


def _write_rules(entry: Entry) -> list[dict[str, Any]]:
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
