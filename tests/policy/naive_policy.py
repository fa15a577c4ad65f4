"""The language read straight from its description, with no index and no cleverness.

It works on a policy's plain data, so it shares no code with the loader or the matcher.
"""

import json
from fnmatch import fnmatchcase
from functools import cache
from ipaddress import ip_address, ip_network
from itertools import product
from random import Random

from hypothesis import strategies as st

from gatekeeper.policy import PolicyError, loads


def build(document):
    """The real policy, or None if it does not load."""
    try:
        return loads(json.dumps(document))
    except PolicyError:
        return None


def is_literal(host):
    return host[0].isdigit()


@cache
def host_matches(pattern, host):
    if is_literal(pattern) or is_literal(host):
        return is_literal(pattern) and is_literal(host) and ip_address(host) in ip_network(pattern)
    return host == pattern.lstrip(".") or fnmatchcase(host, "*" * (pattern[0] == ".") + pattern)


def segments_match(pattern, segments):
    if not pattern:
        return not segments
    if pattern[0] == "**":
        return any(segments_match(pattern[1:], segments[n:]) for n in range(len(segments) + 1))
    return (
        bool(segments)
        and fnmatchcase(segments[0], pattern[0])
        and segments_match(pattern[1:], segments[1:])
    )


@cache
def path_matches(pattern, path, loose=False):
    paths = [path]
    if loose:
        pattern = pattern.lower().removesuffix("/") or "/"
        paths = [path.lower(), path.lower().removesuffix("/") or "/"]
    return any(segments_match(pattern[1:].split("/"), each[1:].split("/")) for each in paths)


def _at(rule, request, host, deny):
    scheme, _, pattern = rule["host"].rpartition("://")
    if (scheme or (request.scheme if deny else "https")) != request.scheme:
        return False
    default = ["1-65535"] if deny else [80 if scheme == "http" else 443]
    ranges = [str(each).split("-") for each in rule.get("ports", default)]
    return (
        any(int(ends[0]) <= request.port <= int(ends[-1]) for ends in ranges)
        and (host_matches(pattern, host) or (deny and pattern == "*"))
        and not any(host_matches(each, host) for each in rule.get("except", ()))
    )


def _within_limits(limits, request, loose=False):
    return request.method in limits.get("methods", [request.method]) and any(
        path_matches(pattern, request.path, loose) for pattern in limits.get("paths", ["/**"])
    )


def _is_limited(rule):
    return "methods" in rule or "paths" in rule or rule.get("websocket") is False


def grants(document, request):
    """All that a request gets: "request", "passthrough" and secrets' names. Empty if refused."""
    allow, deny = document.get("allow", []), document.get("deny", [])
    bound = {
        name: secret
        for name, secret in document.get("secrets", {}).items()
        if any(_at({"host": host}, request, request.host, False) for host in secret["hosts"])
    }
    readings = [request, request._replace(method="POST")] if request.websocket else [request]
    for rule, reading in product(deny, readings):
        if _at(rule, request, request.host, True) and _within_limits(rule, reading, loose=True):
            return set()
    here = [rule for rule in allow if _at(rule, request, request.host, False)]
    opaque = [rule for rule in here if "tls" in rule]
    unstated = "deny" if bound else "allow"
    permits = [
        rule
        for rule in opaque or here
        if _within_limits(rule, request)
        and (not request.websocket or rule.get("websocket", "methods" not in rule))
        and not (request.foreign and rule.get("foreign_credentials", unstated) == "deny")
    ]
    if permits and request.address and not is_literal(request.host):
        address = request.address
        if any(_at(r, request, address, True) and not r["host"].endswith("*") for r in deny):
            return set()
        if address.startswith("10.") and not (
            any(_at(rule, request, address, False) and not _is_limited(rule) for rule in allow)
            or any(host_matches(each, address) for r in permits for each in r.get("private", ()))
        ):
            return set()
    if not permits:
        return set()
    secrets = {name for name, secret in bound.items() if _within_limits(secret, request)}
    return {"request", *secrets, *(["passthrough"] if opaque else [])}


NAMES = ["a.test", "b.a.test", "c.b.a.test", "d.test"]
WILDCARDS = ["*.a.test", ".a.test", "*.b.a.test", ".b.a.test", "*"]
RANGES = ["10.0.0.0/8", "10.1.0.0/16", "10.1.0.1", "8.8.8.0/24"]
HOSTS = [*NAMES, "q.a.test", "q.b.a.test", "xa.test", "other.example"]
ADDRESSES = ["10.9.9.9", "10.1.0.2", "10.1.0.1", "8.8.8.8", "9.9.9.9"]
PORTS = [80, 443, 8000, 8001, 8002, 9]
METHODS = ["GET", "POST", "PUT", "DELETE"]
SEGMENTS = ["a", "A", "b", "ab", "aq", "qb", "q"]


def _some(random, values):
    return random.sample(values, random.randint(1, min(2, len(values))))


def pattern(random):
    segments = random.choices(["a", "b", "A", "*", "**", "a*", "*b"], k=random.randint(1, 3))
    return "/" + "/".join(segments) + random.choice(["", "", "/"])


_VALUES = {
    "methods": lambda random: _some(random, METHODS[:3]),
    "paths": lambda random: [pattern(random) for _ in range(random.randint(1, 2))],
    "ports": lambda random: _some(random, [443, 443, 80, 8000, 8001, "8000-8002"]),
    "private": lambda random: _some(random, RANGES[:3]),
    "websocket": lambda random: random.random() < 0.5,
    "foreign_credentials": lambda random: random.choice(["allow", "deny"]),
}
_INSIDE = {"*": NAMES + RANGES, ".a.test": ["a.test", "*.b.a.test"], "10.0.0.0/8": RANGES[1:3]}


def _options(random, *keys):
    return {key: _VALUES[key](random) for key in keys if random.random() < 0.4}


def _allow(random, hosts):
    host = random.choice(hosts)
    kind = random.choice(["https"] * 9 + ["http", "passthrough", "tcp"])
    if kind == "tcp" and host not in WILDCARDS:
        return {"host": f"tcp://{host}", "ports": _VALUES["ports"](random)}
    if kind == "passthrough":
        return {"host": host, "tls": kind, **_options(random, "ports", "private")}
    return {"host": f"http://{host}" if kind == "http" else host, **_options(random, *_VALUES)}


def _deny(random, hosts):
    host = random.choice(hosts)
    rule = _options(random, "ports", "methods", "paths", "paths")
    if host in _INSIDE and random.random() < 0.5:
        rule["except"] = _some(random, _INSIDE[host])
    return {"host": random.choice(["", "", "", "https://", "http://"]) + host, **rule}


def _secrets(random):
    hosts = _some(random, ["a.test", "b.a.test", "*.a.test"])
    secret = {"from": "env:KEY", "hosts": hosts, **_options(random, "methods", "paths")}
    return random.choice([{}, {"KEY": secret}])


def document(random, hosts=NAMES + WILDCARDS + RANGES):
    while True:
        made = {
            "allow": [_allow(random, hosts) for _ in range(random.randint(1, 3))],
            "deny": [_deny(random, hosts) for _ in range(random.randint(0, 2))],
            "secrets": _secrets(random),
        }
        if build(made):
            return made


def edited(random, old, hosts):
    """One small edit, since a large one would hide a missed change behind a found one."""
    while True:
        new = json.loads(json.dumps(old))
        rule = random.choice([*new["allow"], *new["deny"], *new["secrets"].values()])
        key = random.choice([*rule, *_VALUES])
        match random.randrange(8):
            case 0:
                new["allow"].append(_allow(random, hosts))
            case 1 | 2:
                new["deny"].append(_deny(random, hosts))
            case 3:
                new["secrets"] = _secrets(random)
            case 4:
                rule.pop(key, None)
            case 5 if "paths" in rule:
                path = rule["paths"].pop().removesuffix("/")
                rule["paths"].append(path + random.choice(["/", "/*", "/**", "*", "b"]))
            case _ if key in _VALUES:
                rule[key] = _VALUES[key](random)
            case _:
                rule[key] = random.choice(hosts) if key == "host" else _some(random, hosts)
        if new != old and build(new):
            return new


seeds = st.integers(0, 2**32).map(Random)
documents = seeds.map(document)
patterns = seeds.map(pattern)
