"""`diff` and the matcher against brute force over a naive reading of random small policies."""

from collections import Counter
from itertools import product
from random import Random

import pytest
from hypothesis import given

from gatekeeper.policy import Request
from gatekeeper.review.diff import diff
from tests.policy import naive_policy as naive

EDITS = 200
SHORT_PATHS = ["/", "/a", "/b", "/a/", "/A/b", "/q/q"]
PATHS = ["/"] + [
    "/" + "/".join(segments) + slash
    for depth, alphabet in ((1, naive.SEGMENTS), (2, ["a", "A", "b", "ab", "q"]), (3, "abq"))
    for segments in product(alphabet, repeat=depth)
    for slash in ("", "/")
]
KINDS = {
    "request": ("allowed", "refused"),
    "KEY": ("secret_added", "secret_removed"),
    "passthrough": ("uninspected", "inspected"),
}


def requests_to(places, paths, addresses, foreign=(False, True)):
    for (scheme, host, port), address in product(places, addresses):
        if scheme == "tcp":
            yield Request(scheme, host, port, address=address)
            continue
        for method, path, theirs in product(naive.METHODS, paths, foreign):
            for websocket in (False, True) if method == "GET" else (False,):
                yield Request(scheme, host, port, method, path, websocket, theirs, address)


def open_places(*policies):
    everywhere = product(("https", "http", "tcp"), naive.HOSTS + naive.ADDRESSES, naive.PORTS)
    return [place for place in everywhere if any(p.rules_at(*place).allow for p in policies)]


def real_grants(policy, request):
    if not policy.decide(request).allowed:
        return set()
    opaque = ["passthrough"] if policy.site(*request[:3]).passthrough else []
    return {"request", *opaque, *(secret.name for secret in policy.secrets_for(request))}


def flips(was, now):
    changed = was ^ now if was and now else (was ^ now) - {"passthrough"}
    return {KINDS[fact][fact in was] for fact in changed}


def assert_exact(seed, hosts, requests):
    """Checks one random edit, and returns the kinds of change that it gave."""
    random = Random(seed)
    first = naive.document(random, hosts)
    documents = random.sample([first, naive.edited(random, first, hosts)], 2)
    old, new = map(naive.build, documents)
    changes = diff(old, new)

    for change in changes:
        assert change.examples
        for example in change.examples:
            assert change.kind in flips(real_grants(old, example), real_grants(new, example))
            assert change.kind in flips(*(naive.grants(each, example) for each in documents))

    for request in requests(old, new):
        for kind in flips(naive.grants(documents[0], request), naive.grants(documents[1], request)):
            listed = [change for change in changes if change.kind == kind]
            assert listed, (kind, request, documents)
            # Unless an address rule is the cause, a rule that permits this very request is named.
            if kind in ("allowed", "refused") and not request.address:
                permits = (new if kind == "allowed" else old).decide(request).rules
                assert any(change.rule in permits for change in listed), (kind, request, documents)
    return {change.kind for change in changes}


def anywhere(*policies):
    return requests_to(open_places(*policies), SHORT_PATHS, [None])


def on_any_path(*policies):
    return requests_to(open_places(*policies)[:1], PATHS, [None], [False])


def at_any_address(*policies):
    named = [place for place in open_places(*policies) if place[1] == "a.test"]
    return requests_to(named, SHORT_PATHS[:3], naive.ADDRESSES)


@pytest.mark.parametrize(
    ("hosts", "requests"),
    [
        (["a.test", "b.a.test", *naive.WILDCARDS, *naive.RANGES[:2]], anywhere),
        (["a.test"], on_any_path),
        (["a.test"] * 3 + naive.RANGES, at_any_address),
    ],
)
def test_diff_is_sound_and_complete(hosts, requests):
    kinds = Counter(kind for seed in range(EDITS) for kind in assert_exact(seed, hosts, requests))
    assert min(kinds["allowed"], kinds["refused"]) > EDITS / 10, "the edits change too little"


@given(naive.documents, naive.seeds)
def test_reordering_and_splitting_rules_is_no_difference(document, random):
    def split(rule):
        for key in ("methods", "paths", "ports"):
            if len(rule.get(key, ())) > 1 and not rule.get("websocket"):
                return [part for item in rule[key] for part in split({**rule, key: [item]})]
        return [rule]

    parts = {side: [p for r in document[side] for p in split(r)] for side in ("allow", "deny")}
    for rules in parts.values():
        random.shuffle(rules)
    assert diff(naive.build(document), naive.build({**document, **parts})) == []


@given(naive.documents, naive.seeds)
def test_the_matcher_agrees_with_a_naive_twin(document, random):
    policy = naive.build(document)
    places = list(product(("https", "http", "tcp"), naive.HOSTS + naive.ADDRESSES, naive.PORTS))
    for place in open_places(policy)[:12] + random.sample(places, 12):
        address = random.choice([None, *naive.ADDRESSES])
        for request in requests_to([place], random.sample(PATHS[:60], 4), [address]):
            assert real_grants(policy, request) == naive.grants(document, request), request


@given(naive.documents)
def test_a_name_resolves_exactly_when_some_port_is_open(document):
    policy = naive.build(document)
    for host in naive.HOSTS:
        places = product(("https", "http", "tcp"), [host], naive.PORTS)
        is_open = any(policy.site(*place).decision.allowed for place in places)
        assert policy.lookup(host).allowed == is_open
