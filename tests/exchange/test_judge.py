"""A second verdict after an addon, the offline judge, and what the caches may keep."""

import gc
from itertools import product

import pytest

from gatekeeper.exchange import caches
from gatekeeper.exchange.described import OfflineJudge
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy import loads, parse_request
from tests.exchange.driver import rule, secret
from tests.support.canary import SECRETS
from tests.support.wire import Reply


def replaced(driver, first, second):
    exchange = driver.exchange(driver.head("GET", first))
    exchange.judge()
    exchange.judge_replacement(driver.head("GET", second))
    return exchange


def test_a_replaced_request_must_pass_too(drive):
    driver = drive(allow=[rule(paths=["/a", "/b"])])
    assert replaced(driver, "/a", "/b").event(None).path == "/b"
    with pytest.raises(Refusal, match="path_not_allowed"):
        replaced(driver, "/a", "/c")


@pytest.mark.parametrize("kept", ["/a", "/b"])
def test_a_new_policy_must_allow_both_the_request_and_its_replacement(drive, kept):
    driver = drive(allow=[rule(paths=["/a", "/b"])])
    exchange = replaced(driver, "/a", "/b")
    exchange.review(None)
    driver.sandbox.adopt(loads(f"allow: [{{host: api.test, paths: [{kept}]}}]"))
    with pytest.raises(Refusal, match="path_not_allowed"):
        exchange.review(None)


@pytest.mark.parametrize("paths", [("/a", "/c"), ("/c", "/a")])
def test_observing_logs_a_refusal_of_either(drive, paths):
    driver = drive(observe=True, allow=[rule(paths=["/a"])])
    assert replaced(driver, *paths).event(None).verdict == "would_deny"


def test_the_rules_alone_and_both_uses_of_the_judge_agree(drive):
    """`policy diff` and the imports ask the rules alone, for speed."""
    driver = drive(
        allow=[
            rule(methods=["GET"]),
            rule(paths=["/open/**"], foreign_credentials="allow"),
            rule("second.test", paths=["/é"]),
        ],
        deny=[rule(paths=["/open/no"], methods=["POST"])],
        secrets={"API_KEY": secret(methods=["GET"])},
    )
    policy = driver.sandbox.policy
    judge, reasons = OfflineJudge(policy), set()
    hosts = "api.test", "second.test", "third.test"
    paths = "/", "/open/a", "/open/no", "/open/%2e%2e/a", "/%C3%A9"
    for method, host, path, foreign in product(("GET", "POST"), hosts, paths, (False, True)):
        request = parse_request(f"{method} {host}{path}")._replace(foreign=foreign)
        sent = driver.send(
            method, path, {"X-Api-Key": "a"} if foreign else {}, url=f"https://{host}"
        )
        _, decision, secrets = judge.judge(request)
        assert decision == policy.decide(request) and decision.reason == sent.event["reason"]
        assert secrets == tuple(each.name for each in policy.secrets_for(request))
        reasons.add(decision.reason)
    assert len(reasons) == 6


def reachable_bytes(*roots):
    """Follows data alone, since a class or a function leads to every module."""
    seen, pending = {}, [each for root in roots for each in gc.get_referents(root)]
    while pending:
        item = pending.pop()
        if id(item) not in seen and not callable(item):
            seen[id(item)] = item
            pending += gc.get_referents(item)
    return b"\n".join(item for item in seen.values() if isinstance(item, bytes))


def test_no_cache_keeps_a_secret_beyond_its_policy(api):
    real = SECRETS["API_KEY"]
    echo = Reply(b"", {"Content-Type": real})
    assert (
        api.send(headers={"X-Api-Key": api.placeholder()}, reply=echo).upstream["x-api-key"] == real
    )
    shared = [each for each in vars(caches).values() if hasattr(each, "cache_info")]
    cached = reachable_bytes(*shared)
    assert api.placeholder().encode() in cached and real.encode() not in cached
    assert real.encode() in reachable_bytes(api.sandbox)
    api.sandbox.adopt(loads("allow: [api.test]"))
    assert real.encode() not in reachable_bytes(api.sandbox)
