"""Random policies and vendor files, judged by brute force against oracle.py."""

import json
import os
import re
from itertools import product
from pathlib import Path
from random import Random

import pytest

from gatekeeper.policy import Policy, PolicyError, Request, loads
from gatekeeper.review.diff import diff
from gatekeeper.translate.compare import newly_allowed
from gatekeeper.translate.exporter import export_policy
from gatekeeper.translate.importer import import_policy
from gatekeeper.translate.table import DIALECTS
from tests.translate.oracle import numeric, verdict

SEEDS = range(int(os.environ.get("DIALECT_SEEDS", "20")))
NAMES = ["a.com", "x.a.com", "y.x.a.com", "b.com"]
WILDCARDS = ["*.a.com", "*.x.a.com", "*.b.com"]
RANGES = ["93.184.0.0/16", "93.184.1.0/24", "93.184.1.1", "10.0.0.0/8"]
HOSTS = [
    (name, at)
    for name in (*NAMES, "z.a.com", "z.y.b.com", "c.org")
    for at in ("93.184.1.1", "8.1.1.1")
]
HOSTS += [(address, None) for address in ("93.184.1.1", "93.184.2.2", "8.1.1.1", "10.0.0.1")]
CALLS = [("GET", "/"), ("GET", "/v1/x"), ("POST", "/v1/x"), ("DELETE", "/v2")]
REQUESTS = [
    Request(scheme, host, port, method, path, address=address)
    for (host, address), scheme, port in product(HOSTS, ("https", "http", "tcp"), (443, 80, 22))
    for method, path in ([(None, "/")] if scheme == "tcp" else CALLS)
]
HAS_PORTS = {"microsandbox", "sandbox-runtime"}


def random_policy(random):
    def rule(allow):
        host = random.choice([*NAMES, *NAMES, *WILDCARDS, ".a.com", ".b.com", "*", *RANGES])
        scheme = random.choice(["", "", "", "", "http://", "tcp://"])
        if numeric(host) and random.random() < 0.6:
            return {"host": f"tcp://{host}" if allow else host, "ports": ["1-65535"]}
        fields = {"host": scheme + host}
        if scheme == "tcp://" or random.random() < 0.2:
            fields["ports"] = random.choice([[22], [80, 443], ["1-65535"]])
        if random.random() < 0.2:
            fields["methods"] = random.choice([["GET"], ["GET", "HEAD", "OPTIONS"], ["POST"]])
        if random.random() < 0.2:
            fields["paths"] = random.choice([["/v1/**"], ["/v2", "/*/x"]])
        if not allow and host in ("*", "*.a.com", ".a.com") and random.random() < 0.5:
            fields["except"] = [random.choice(["x.a.com", "*.x.a.com"])]
        return fields

    while True:
        allow = [rule(True) for _ in range(random.randint(1, 5))]
        deny = [rule(False) for _ in range(random.randint(0, 2))]
        try:
            return loads(json.dumps({"allow": allow, "deny": deny}, indent=1))
        except PolicyError:
            continue


def is_stated_open(dialect, policy, request):
    """Another protocol on an allowed port, or another port of a name where names have no ports."""
    twins = []
    for host in filter(None, (request.host, request.address)):  # an address goes by any name
        twin = request._replace(
            host=host, address=request.address if host == request.host else None
        )
        if policy.decide(twin).reason in ("denied", "denied_address"):
            continue
        if numeric(host) or dialect in HAS_PORTS:
            twins += [twin._replace(scheme=scheme) for scheme in ("https", "http", "tcp")]
        if dialect not in HAS_PORTS and (not numeric(host) or dialect == "codex"):
            twins.append(twin._replace(scheme="https", port=443))
    # Opaque bytes can hold any request, so their twin has to be open to any.
    calls = CALLS if request.method is None else [(request.method, request.path)]
    return any(
        all(
            decision.allowed or decision.reason in ("denied", "denied_address")
            for method, path in calls
            for decision in [policy.decide(twin._replace(method=method, path=path))]
        )
        and any(rule.target.scheme == twin.scheme for rule in policy.rules_for(twin.host)[0])
        for twin in twins
        if twin != request
    )


@pytest.mark.parametrize("dialect", [name for name in DIALECTS if DIALECTS[name].write])
def test_an_export_allows_nothing_that_the_policy_refuses_and_reports_what_it_loses(dialect):
    carried = 0
    for seed in SEEDS:
        policy = random_policy(Random(f"{dialect}{seed}"))
        result = export_policy(DIALECTS[dialect], policy)
        assert all(loss.kind == "refused" for loss in result.losses)
        for request in REQUESTS:
            ours, theirs = (
                policy.decide(request).allowed,
                verdict(dialect, result.text, request, True),
            )
            carried += ours and theirs
            if theirs and not ours:
                assert is_stated_open(dialect, policy, request), (seed, str(request), result.text)
            if ours and not theirs:
                assert result.losses, (seed, str(request), result.text)
    assert carried


def test_leaving_shared_rules_out_of_a_comparison_hides_no_widening():
    for seed in range(len(SEEDS) * 10):
        random = Random(seed)
        less, other = random_policy(random), random_policy(random)
        more = Policy(
            random.sample(less.allow + other.allow, len(less.allow)),
            random.choice([less.deny, less.deny[1:], other.deny]),
        )
        found = newly_allowed(less, more)
        assert bool(found) == any(change.kind == "allowed" for change in diff(less, more)), seed
        for example in (example for change in found for example in change.examples):
            assert more.decide(example).allowed, seed
            assert not less.decide(example).allowed, seed


def test_comparing_one_of_several_alike_names_finds_the_widenings_of_them_all():
    paths = ["/v1", "/v1/**", "/v1/*/**", "/v1*/**", "/v1/x", "/*/x", "/**", "/v1/**/x"]

    def manner(random):
        limits = {"methods": ["GET", "POST"], "paths": paths, "ports": [443, 444]}
        found = {key: random.sample(pool, random.randint(1, 2)) for key, pool in limits.items()}
        found |= {"websocket": True} if "GET" in found["methods"] else {}
        found |= {"private": ["10.1.0.0/16"]}
        return {key: value for key, value in found.items() if random.random() < 0.6}

    def policy(random):
        manners = [[manner(random), manner(random)], [manner(random)]]
        start = random.choice(["", "", ".", "*."])
        names = (f"h{number}.{domain}" for number in range(3) for domain in ("a.com", "c.org"))
        allow = [
            {"host": start + name, **each} for name in names for each in random.choice(manners)
        ]
        allow += random.sample(
            ["*.a.com", "x.h1.a.com", "10.0.0.0/8", "93.184.1.0/24"], random.randint(0, 1)
        )
        deny = {"host": random.choice(["*.c.org", "h1.c.org", "b.com"]), "paths": ["/v1/secret"]}
        return loads(json.dumps({"allow": allow, "deny": [deny]}))

    def names_widened(changes):
        examples = (each for c in changes if c.kind == "allowed" for each in c.examples)
        # Through a range, one name is given as the example for all.
        hosts = (each.host for each in examples if not each.address)
        return {name for host in hosts for name in re.findall(r"h\d\..*", host)}

    for seed in range(len(SEEDS) * 2):
        random = Random(seed)
        less, more = policy(random), policy(random)
        found = newly_allowed(less, more)
        assert names_widened(found) >= names_widened(diff(less, more)), seed
        for change in found:
            for example in change.examples:
                assert more.decide(example).allowed and not less.decide(example).allowed, seed
                assert example.address or change.rule.target.host.matches(example.host), seed


def random_file(dialect, random):
    def some(*pools, most=3):
        pool = [item for pool in pools for item in pool]
        return random.sample(pool, random.randint(0, min(most, len(pool))))

    def flip():
        return random.random() < 0.5

    def action():
        return random.choice(["allow", "deny"])

    def ports(first, last):
        return some([{first: 443, last: 443}, {first: 1, last: 100}], most=1)

    names, globs = NAMES + WILDCARDS, ["*a.com", "?.a.com", "y.*.com"]
    domains = [*NAMES, ".a.com", ".x.a.com", ".b.com"]
    match dialect:
        case "e2b":
            allow = some(names, RANGES)
            closed = ["0.0.0.0/0"] if flip() or not all(map(numeric, allow)) else []
            data = {"network": {"allowOut": allow, "denyOut": closed + some(RANGES)}}
        case "vercel":
            matches = [{"method": ["GET"]}, {"path": {"startsWith": "/v1"}}, {}]
            rules = [{"match": m, "transform": [{}]} for m in matches]
            rules += [{"match": m, "response": {"statusCode": 403}} for m in matches]
            data = {
                "allow": {name: some(rules) for name in some(names, ["*"])},
                "subnets": {"allow": some(RANGES, most=1), "deny": some(RANGES, most=1)},
            }
        case "daytona" if random.random() < 0.3:
            data = {"domainAllowList": ",".join(some(names))}
        case "daytona":
            data = {"block_all": True, "allow_cidrs": some(RANGES)}
            data |= {"allow_domains": some(names)} if flip() else {}
        case "modal" if flip():
            return f"create(outbound_domain_allowlist={json.dumps(some(names))})"
        case "modal":
            return (
                f"P(routes=[R.tls(domains={json.dumps(some(names))}), "
                f"R.ip(cidrs={json.dumps(some(RANGES))}), R.any(){'.block()' * flip()},])"
            )
        case "cloudflare":
            fields = {"enableInternet": flip(), "interceptHttps": flip()}
            fields |= {"allowedHosts": some(names, globs), "deniedHosts": some(names, globs)}
            kept = random.sample(sorted(fields), random.randint(1, 4))
            return "".join(f"{key} = {json.dumps(fields[key])};\n" for key in kept)
        case "sprites":
            data = {"rules": [{"domain": d, "action": action()} for d in some(names, names, ["*"])]}
        case "microsandbox":
            to = [{"domain": name} for name in NAMES] + [{"domain_suffix": n} for n in NAMES]
            to += [*({"cidr": cidr} for cidr in RANGES), {"group": "public"}, "any"]
            rules = [
                {"action": action(), "destination": each, "ports": ports("start", "end")}
                for each in some(to, to, most=6)
            ]
            data = {"default_egress": action(), "rules": rules}
        case "runloop":
            cidrs = [{"cidr": cidr, "ports": ports("port", "end_port")} for cidr in some(RANGES)]
            data = {"allow_all": flip(), "allowed_hostnames": some(names), "allowed_cidrs": cidrs}
        case "northflank":
            data = {"spec": {"egress": {"denyAll": flip(), "allowTo": some(NAMES, RANGES)}}}
        case "sandbox-runtime":
            pool = [host + port for host in (*names, "93.184.1.1") for port in ("", ":443", ":22")]
            network = {"allowedDomains": some(pool), "deniedDomains": some(pool, ["*:22"])}
            data = {"network": network | {"deniedResolvedAddresses": some(RANGES, most=1)}}
        case "codex":
            keys = some(names, globs, ["**.a.com", "b.com:22", "93.184.1.1"], most=5)
            return (
                'default_permissions = "p"\n[permissions.p.network]\nenabled = true\n'
                f'mode = "{random.choice(["full", "limited"])}"\n'
                "domains = {" + ", ".join(f'"{key}" = "{action()}"' for key in keys) + "}"
            )
        case "copilot":
            return "\n".join(some(NAMES, ["https://a.com/v1/", "http://b.com/"]))
        case "kubernetes":
            blocks = [{"cidr": cidr} for cidr in RANGES]
            blocks += [{"cidr": "0.0.0.0/0", "except": some(RANGES)}]
            egress = [
                {"to": [{"ipBlock": b} for b in some(blocks)], "ports": ports("port", "endPort")}
                for _ in range(random.randint(0, 2))
            ]
            data = {"spec": {"networkPolicy": {"egress": egress}}}
        case "smokescreen":
            rule = {"action": random.choice(["enforce", "open"]), "allowed_domains": some(names)}
            data = {"default": rule, "global_deny_list": some(names)}
            data["global_allow_list"] = some(names)
        case "squid":
            lines = [f"acl d{n} dstdomain -n {' '.join(some(domains))}" for n in (1, 2)]
            lines += [
                f"acl net dst {random.choice(RANGES)}",
                "acl p port 443",
                "acl lan src 10.0.0.1",
                r"acl ip dstdom_regex ^[0-9.]+$",
                "acl step1 at_step SslBump1",
                "acl step2 at_step SslBump2",
            ]

            def line(directive, action, *others):
                acls = some(["d1", "d2", "d1", "d2", "net", "p", *others], most=2)
                tests = ["!" * (random.random() < 0.25) + name for name in acls] or ["all"]
                return f"{directive} {action} {' '.join(tests)}"

            for _ in range(random.randint(1, 4)):
                lines.append(line("http_access", action(), "CONNECT", "lan", "ip"))
            for _ in range(random.choice([0, 0, 2])):
                lines.append(line("miss_access", action(), "CONNECT"))
            for _ in range(random.choice([0, 2, 4])):
                bump = random.choice(["splice", "bump", "peek", "stare", "terminate"])
                lines.append(line("ssl_bump", bump, "step1", "step2"))
            return "\n".join(lines)
        case "hosts":
            return "\n".join(some(domains, WILDCARDS))
    return json.dumps(data)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_import_allows_nothing_that_the_source_refused_and_reports_what_it_loses(dialect):
    carried = 0
    for seed in SEEDS:
        text = random_file(dialect, Random(f"{dialect}{seed}"))
        try:
            result = import_policy(DIALECTS[dialect], text, Path("vendor"))
        except PolicyError as error:
            assert "this deny would close every host" in str(error), (seed, text)
            continue
        policy = loads(result.text)
        for request in REQUESTS:
            ours, theirs = policy.decide(request).allowed, verdict(dialect, text, request, False)
            carried += ours
            assert theirs or not ours, (seed, str(request), text, result.text)
            if theirs and not ours and request.scheme != "tcp" and request.port != 22:
                usual = (request.scheme, request.port) in (("https", 443), ("http", 80))
                assert result.losses or not usual, (seed, str(request), text, result.text)
    # Nothing is confirmed of how Northflank allows, so a narrow import carries nothing.
    assert bool(carried) == (dialect != "northflank")
