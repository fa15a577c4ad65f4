"""`diff` and the matcher against brute force, for rules with a protocol or a mirror."""

import json
from collections import Counter
from copy import deepcopy
from functools import cache
from itertools import combinations, product
from pathlib import Path
from random import Random

import pytest

from gatekeeper.policy import PolicyError, Request, load
from gatekeeper.review.diff import diff
from tests.policy.naive_policy import path_matches

EDITS = 120
REFS = ["refs/a", "refs/b", "refs/a/**", "refs/*", "refs/a*", "refs/*/b"]
NAMES = ["a", "b", "a*", "*b", "*"]
LIMITS = {
    "git": {"push": REFS, "delete": REFS, "options": NAMES, "lfs": ["download", "upload"]},
    "graphql": {"queries": NAMES, "mutations": NAMES},
    "mcp": {"tools": NAMES},
}
KEYS = {"option": "options", "query": "queries", "mutation": "mutations", "tool": "tools"}
ENDPOINTS = ["/info/refs", "/git-upload-pack", "/git-receive-pack", "/info/lfs/objects/batch"]
MIRRORS = ["https://m.test", "https://m.test/a", "https://m.test/b", "https://n.test/a"]
PATTERNS = ["/a/**", "/a/a", "/*/b", "/**/a", "/b", "/A/*"]


def some(random, values):
    return random.sample(values, random.randint(1, 2))


def with_protocol(random, name):
    if random.random() < 0.1:
        path = random.choice(["/graphql", "/mcp", "/a/*", "/*/git-receive-pack"])
        return {"host": "a.test", "methods": ["POST"], "paths": [path]}
    limits = {k: some(random, v) for k, v in LIMITS[name].items() if random.random() < 0.7}
    if name == "git":
        limits |= {"repos": some(random, ["a", "b", "*"]), "fetch": random.random() < 0.7}
    return {"host": "a.test", name: limits}


def with_mirror(random, name):
    options = {"forward": random.choice(MIRRORS), "paths": some(random, PATTERNS)}
    options |= {"private": ["10.0.0.0/8"]}
    return {"host": "a.test", **{k: v for k, v in options.items() if random.random() < 0.6}}


def surroundings(random):
    hosts = ["a.test", "m.test", "m.test"]
    deny = {"host": random.choice(hosts), "paths": some(random, PATTERNS)}
    secret = {"from": "env:KEY", "hosts": random.choice(hosts), "paths": some(random, PATTERNS)}
    return {"deny": random.choice([[], [deny]]), "secrets": {"KEY": secret}}


def pair(random, name):
    make = with_mirror if name == "forward" else with_protocol
    old = {"allow": [make(random, name) for _ in range(random.randint(1, 3))]}
    old |= surroundings(random)
    new = deepcopy(old)
    first, last, fresh = new["allow"][0], new["allow"][-1], make(random, name)
    match random.randrange(4):
        case 0:
            new["allow"].append(fresh)
        case 1 if name != "forward" and name in first and name in last:
            for key in LIMITS[name].keys() & last[name].keys():
                first[name][key] = sorted({*first[name].get(key, ()), *last[name][key]})
        case 2:
            key = random.choice(["deny", "secrets"])
            new[key] = surroundings(random)[key]
        case _:
            new["allow"][0] = fresh
    return random.sample([old, new], 2)


def calls(*actions):
    return [each for size in (1, 2) for each in combinations(actions, size)]


@cache
def requests(name):
    def at(path, *asked, method="POST", address=None):
        return [
            Request("https", "a.test", 443, method, path, address=address, actions=actions)
            for actions in asked
        ]

    def named(*kinds):
        return [f"{kind}:{each}" for kind in kinds for each in ("a", "b", "ab", "aq", "qb", "q")]

    if name == "forward":
        paths = ["/", *("/" + "/".join(p) for n in (1, 2, 3) for p in product("abq", repeat=n))]
        return [r for p, to in product(paths, (None, "10.0.0.1")) for r in at(p, (), address=to)]
    if name != "git":
        kinds = ("tool",) if name == "mcp" else ("query", "mutation")
        return at(f"/{name}", ("other",), *calls(*named(*kinds)))
    refs = [f"{k}:refs/{r}" for k in ("push", "delete") for r in ("a", "b", "aq", "a/b", "q/b")]
    pushes = [*calls(*refs), *product(refs[:3], named("option")), ("git:handshake",), ("other",)]
    found = []
    for repo in ("/a", "/a.git", "/b", "/q"):
        found += at(repo + ENDPOINTS[0], ("fetch",), ("git:handshake",), method="GET")
        found += at(repo + ENDPOINTS[1], ("fetch",)) + at(repo + ENDPOINTS[2], *pushes)
        found += at(repo + ENDPOINTS[3], ("lfs:download",), ("lfs:upload",))
    return found


def on_path(limits, path, loose=False):
    return any(path_matches(each, path, loose) for each in limits.get("paths", ["/**"]))


def permits(rule, request):
    """The rule read straight from the manual."""
    name = next((key for key in LIMITS if key in rule), None)
    if name is None:
        return request.method in rule.get("methods", [request.method]) and on_path(
            rule, request.path
        )
    limits = rule[name]
    fetches = limits.get("fetch", True)
    defaults = {"queries": ["*"], "lfs": ["download"] * fetches}

    def granted(action):
        kind, _, text = action.partition(":")
        if action in ("fetch", f"{name}:handshake"):
            return name == "git" and fetches if action == "fetch" else True
        key = KEYS.get(kind, kind)
        patterns = limits.get(key, defaults.get(key, [])) if key in LIMITS[name] else []
        return any(each == "*" or path_matches(f"/{each}", f"/{text}") for each in patterns)

    paths = [f"/{name}"]
    if name == "git":
        ends = [*ENDPOINTS, "/info/lfs/locks/verify"]
        paths = ["/" + "".join(each) for each in product(limits["repos"], ("", ".git"), ends)]
    reached = on_path({"paths": paths}, request.path)
    return reached and bool(request.actions) and all(map(granted, request.actions))


def naive(document, request):
    """None if it is refused; otherwise where it goes, and whether the secret may go too."""
    rules = [rule for rule in document["allow"] if "forward" in rule] or document["allow"]
    url = rules[0].get("forward", "https://a.test")
    host, slash, base = url.removeprefix("https://").partition("/")
    paths = {"a.test": request.path, host: slash + base + request.path}
    denied = any(
        r["host"] in paths and on_path(r, paths[r["host"]], True) for r in document["deny"]
    )
    rules = [r for r in rules if permits(r, request) and ("private" in r or not request.address)]
    secret = document["secrets"]["KEY"]
    if request.foreign and secret["hosts"] == host == "a.test":
        return None
    carried = secret["hosts"] == host and on_path(secret, paths[host])
    return (url, carried) if rules and not denied else None


def real(policy, request):
    url = str(policy.site(*request[:3]).forward or "https://a.test")
    return (url, bool(policy.secrets_for(request))) if policy.decide(request).allowed else None


def flips(was, now):
    kinds = {"allowed": now and not was, "refused": was and not now}
    kinds["destination_changed"] = was and now and was[0] != now[0]
    kinds["secret_added"] = now and now[1] and not (was and was[1])
    kinds["secret_removed"] = was and was[1] and not (now and now[1])
    return {kind for kind, holds in kinds.items() if holds}


def build(document):
    return load(Path("p.yaml"), {}, lambda path: json.dumps(document).encode())


@pytest.mark.parametrize("name", ["git", "graphql", "mcp", "forward"])
def test_diff_is_sound_and_complete(name):
    tally = Counter()
    for seed in range(EDITS * (4 if name == "forward" else 1)):
        random = Random(seed)
        documents = pair(random, name)
        try:
            old, new = map(build, documents)
        except PolicyError:  # two mirrors
            continue
        changes = diff(old, new)
        for change, example in ((c, each) for c in changes for each in c.examples):
            assert change.kind in flips(real(old, example), real(new, example)), documents
            assert change.kind in flips(*(naive(each, example) for each in documents)), documents
        for request in random.sample(requests(name), 20):
            assert real(new, request) == naive(documents[1], request), (request, documents)
        for request in requests(name):
            for kind in flips(*(naive(each, request) for each in documents)):
                listed = [change.rule for change in changes if change.kind == kind]
                assert listed, (kind, request, documents)
                if kind in ("allowed", "refused") and not request.address:
                    rules = (new if kind == "allowed" else old).decide(request).rules
                    assert {*listed} & {*rules}, (kind, request, documents)
        tally.update({change.kind for change in changes})
    assert min(tally["allowed"], tally["refused"]) > EDITS / 10, "the edits change too little"
