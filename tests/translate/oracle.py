"""Each platform's verdict on a request, worked out naively and without the translator's code.

With `wide`, whatever is unconfirmed counts for the request; without, against it.
"""

import json
import re
import tomllib
from fnmatch import fnmatchcase
from functools import cache
from ipaddress import ip_address, ip_network

import yaml

INTERNAL = ["10.0.0.0/8", "127.0.0.0/8"]

from_json, from_toml, from_yaml = map(cache, (json.loads, tomllib.loads, yaml.safe_load))
address_of, network_of = cache(ip_address), cache(ip_network)


@cache
def numeric(host):
    return bool(re.fullmatch(r"[\d./]+", host))


def within(request, ranges):
    address = address_of(request.host if numeric(request.host) else request.address)
    return any(address in network_of(each) for each in ranges if numeric(each))


def named(request, patterns, apex=False, deep=True):
    for pattern in patterns:
        if pattern == "*" and not numeric(request.host):
            return True
        if pattern.startswith("*."):
            labels = request.host.removesuffix(pattern[1:])
            if labels != request.host and (deep or "." not in labels):
                return True
        if request.host == (pattern.removeprefix("*.") if apex else pattern):
            return True
    return False


def web(request):
    return (request.scheme, request.port) in (("https", 443), ("http", 80))


def https(request):
    return (request.scheme, request.port) == ("https", 443)


def e2b(text, request, wide):
    network = from_json(text)["network"]
    if within(request, INTERNAL):
        return False
    on_port = web(request) or (request.scheme == "tcp" and request.port in (80, 443))
    star = wide and "*" in network["allowOut"]
    if within(request, network["allowOut"]):
        return True
    if on_port and (star or named(request, network["allowOut"])):
        return True
    return not within(request, network["denyOut"])


def vercel(text, request, wide):
    policy = from_json(text)
    subnets, allow = policy.get("subnets", {}), policy.get("allow", [])
    if within(request, subnets.get("deny", [])):
        return False
    if within(request, subnets.get("allow", [])):
        return True

    def matches(match):
        path = match.get("path", {})
        return (
            request.method in match.get("method", [request.method])
            and request.path == path.get("exact", request.path)
            and request.path.startswith(path.get("startsWith", ""))
        )

    def passes(rules):
        if request.scheme == "tcp":
            return not rules
        return "response" not in next((r for r in rules if matches(r.get("match", {}))), {})

    verdicts = [
        passes(allow[domain] if isinstance(allow, dict) else [])
        for domain in allow
        if named(request, [domain]) or (wide and domain == "*")
    ]
    if wide:
        return request.scheme != "http" and any(verdicts)
    return https(request) and bool(verdicts) and all(verdicts)


def daytona(text, request, wide):
    policy = from_json(text)
    if within(request, INTERNAL):
        return False
    if "domainAllowList" in policy:
        listed = policy["domainAllowList"].split(",")
        return web(request) and named(request, listed, apex=True, deep=False)
    names = policy.get("allow_domains")
    if names is None and not policy.get("block_all"):
        return True
    if named(request, names or []) and (wide or web(request)):
        return True
    needs_name = names is not None and request.port in (80, 443)
    return not needs_name and within(request, policy.get("allow_cidrs", []))


def modal(text, request, wide):
    lists = dict(re.findall(r"(domains|cidrs|domain_allowlist)=(\[.*?\])", text))
    names = from_json(lists.get("domains") or lists.get("domain_allowlist") or "[]")
    tls = request.port == 443 and request.scheme != "http"
    if tls and (named(request, names, apex="domain_allowlist" in lists) or (wide and "*" in names)):
        return True
    return within(request, from_json(lists.get("cidrs", "[]"))) or "any()," in text


def cloudflare(text, request, wide):
    fields = {k: from_json(v) for k, v in re.findall(r"(\w+) = ([^;]*);", text)}
    if request.port == 80 or (request.port == 443 and fields.get("interceptHttps")):
        if any(fnmatchcase(request.host, each) for each in fields.get("deniedHosts", [])):
            return False
        if "allowedHosts" in fields:
            listed = any(fnmatchcase(request.host, each) for each in fields["allowedHosts"])
            return listed and (web(request) or not wide)
    return fields.get("enableInternet", True)


def sprites(text, request, wide):
    rules = from_json(text)["rules"]
    if not rules:
        return True
    hits = [
        (rule["domain"][0] != "*", len(rule["domain"]), (rule["action"] == "allow") == wide, rule)
        for rule in rules
        for generous in [(rule["action"] == "allow") == wide]
        if named(request, [rule["domain"]], apex=generous, deep=generous)
    ]
    best = max(hits, key=lambda hit: hit[:3], default=None)
    return bool(best) and best[3]["action"] == "allow" and (wide or https(request))


def microsandbox(text, request, wide):
    policy = from_json(text)
    for rule in policy["rules"]:
        to = {"any": True} if rule["destination"] == "any" else rule["destination"]
        ports = rule.get("ports")
        if (not ports or any(p["start"] <= request.port <= p["end"] for p in ports)) and (
            "any" in to
            or (to.get("group") == "public" and not within(request, INTERNAL))
            or to.get("domain") == request.host
            or ("domain_suffix" in to and named(request, ["*." + to["domain_suffix"]], apex=True))
            or ("cidr" in to and within(request, [to["cidr"]]))
        ):
            return rule["action"] == "allow"
    return policy["default_egress"] == "allow"


def on_ports(request, ports, last):
    return not ports or any(p["port"] <= request.port <= p.get(last, p["port"]) for p in ports)


def runloop(text, request, wide):
    policy = from_json(text)
    by_name = named(request, policy["allowed_hostnames"], apex=wide, deep=wide)
    return (
        policy["allow_all"]
        or (by_name and (wide or https(request)))
        or any(
            within(request, [each["cidr"]]) and on_ports(request, each.get("ports"), "end_port")
            for each in policy["allowed_cidrs"]
        )
    )


def northflank(text, request, wide):
    egress = from_json(text)["spec"]["egress"]
    domains = [f"*.{each}" for each in egress["allowTo"] if not numeric(each)]
    listed = within(request, egress["allowTo"]) or named(request, domains, apex=True)
    return wide and (listed or not egress["denyAll"])


def sandbox_runtime(text, request, wide):
    network = from_json(text)["network"]

    def on_port(key):
        pairs = (each.partition(":") for each in network[key])
        return [host for host, _, port in pairs if port in ("", str(request.port))]

    denied = on_port("deniedDomains")
    if "*" in denied or named(request, denied) or within(request, denied):
        return False
    guarded = request.address and request.address not in on_port("allowedDomains")
    if guarded and within(request, network.get("deniedResolvedAddresses", [])):
        return False
    return named(request, on_port("allowedDomains"))


def codex(text, request, wide):
    config = from_toml(text)
    network = config["permissions"][config["default_permissions"]]["network"]
    if not network["enabled"]:
        return False
    if wide and not config.get("features", {}).get("network_proxy"):
        return True
    if network.get("mode") == "limited" and request.method not in ("GET", "HEAD", "OPTIONS"):
        return False
    actions = {
        action
        for key, action in network["domains"].items()
        for pattern in [key.partition(":")[0]]
        if fnmatchcase(request.host, pattern) or "**." + request.host == pattern
    }
    return actions == {"allow"}


def copilot(text, request, wide):
    return any(
        request.url.startswith(line)
        if "://" in line
        else named(request, [f"*.{line}"], apex=True) and (wide or web(request))
        for line in text.split()
    )


def kubernetes(text, request, wide):
    return any(
        on_ports(request, rule.get("ports"), "endPort")
        and (
            not rule.get("to")
            or any(
                within(request, [block["cidr"]]) and not within(request, block.get("except", []))
                for block in (peer["ipBlock"] for peer in rule["to"])
            )
        )
        for rule in from_yaml(text)["spec"]["networkPolicy"]["egress"]
    )


def smokescreen(text, request, wide):
    acl = from_json(text)
    if within(request, INTERNAL):
        return False
    if named(request, acl["default"]["allowed_domains"]):
        return True
    if named(request, acl["global_deny_list"]):
        return False
    return named(request, acl["global_allow_list"]) or acl["default"]["action"] != "enforce"


def squid(text, request, wide):
    lines = [line.split() for line in text.splitlines()]
    holds = {"all": True, "CONNECT": request.scheme != "http"}
    for name, kind, *values in (rest for first, *rest in lines if first == "acl"):
        holds[name] = {
            "dstdomain": any(named(request, [re.sub(r"^\.", "*.", v)], True) for v in values),
            "dstdom_regex": kind == "dstdom_regex" and bool(re.search(values[0], request.host)),
            "dst": kind == "dst" and within(request, values),
            "port": str(request.port) in values,
        }.get(kind, False)

    def matching(directive, **facts):
        for first, action, *names in lines:
            if first == directive and all(
                (holds | facts)[name.lstrip("!")] != name.startswith("!") for name in names
            ):
                yield action

    def passes(directive, **facts):
        last = ["deny", *(action for first, action, *_ in lines if first == directive)][-1]
        return next(matching(directive, **facts), "deny" if last == "allow" else "allow") == "allow"

    if not (passes("http_access") and passes("miss_access")):
        return False
    action = ""
    for step in () if request.scheme == "http" else (1, 2, 3):
        impossible = ("peek", "stare", "bump" if action == "peek" else "splice") * (step == 3)
        actions = matching("ssl_bump", step1=step == 1, step2=step == 2)
        default = "bump" if action == "stare" else "splice"
        action = next((each for each in actions if each not in impossible), default)
        if action == "splice":
            return True
        if action == "terminate" or request.scheme == "tcp":
            return False
        if action == "bump":
            return passes("http_access", CONNECT=False)
    return True


def hosts(text, request, wide):
    listed = [re.sub(r"^\.(.*)", r"*.\1 \1", word) for word in text.split()]
    return https(request) and named(request, " ".join(listed).split())


def verdict(dialect, text, request, wide):
    return bool(globals()[dialect.replace("-", "_")](text, request, wide))
