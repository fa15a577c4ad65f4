"""The verdicts on a connection, before any request."""

import pytest

from gatekeeper.exchange.connection import (
    Action,
    ClientHello,
    judge_hello,
    judge_opaque,
    judge_target,
    review_relay,
)
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy import loads

POLICY = loads("""
allow:
  - api.test
  - 93.184.216.34
  - {host: pinned.test, tls: passthrough}
  - {host: browsed.test, tls: passthrough, ech: true}
  - tcp://db.test:443
""")
ADDRESS, LISTED_ADDRESS = "198.18.0.1", "93.184.216.34"
REFUSE, SNIFF, INTERCEPT, RELAY = Action.REFUSE, Action.SNIFF, Action.INTERCEPT, Action.RELAY


def outcome(verdict):
    return verdict.action, verdict.refusal and verdict.refusal.reason


@pytest.mark.parametrize(
    ("host", "port", "enforced", "observed", "reason"),
    [
        ("api.test", 443, SNIFF, SNIFF, None),
        ("db.test", 443, RELAY, RELAY, None),
        ("other.test", 443, REFUSE, SNIFF, "host_not_allowed"),
        (ADDRESS, 443, SNIFF, SNIFF, "host_not_allowed"),
    ],
)
def test_targets(host, port, enforced, observed, reason):
    assert outcome(judge_target(POLICY, host, port, False)) == (enforced, reason)
    assert outcome(judge_target(POLICY, host, port, True)) == (observed, reason)


@pytest.mark.parametrize(
    ("host", "name", "encrypted", "action", "reason", "judged"),
    [
        ("api.test", "api.test", False, INTERCEPT, None, "api.test"),
        ("api.test", "api.test", True, INTERCEPT, None, "api.test"),
        ("api.test", "pinned.test", False, REFUSE, "host_mismatch", "api.test"),
        ("api.test", None, False, REFUSE, "sni_missing", "api.test"),
        ("pinned.test", "pinned.test", False, RELAY, None, "pinned.test"),
        ("pinned.test", "pinned.test", True, REFUSE, "ech_not_allowed", "pinned.test"),
        ("browsed.test", "browsed.test", True, RELAY, None, "browsed.test"),
        ("browsed.test", "other.test", True, REFUSE, "host_mismatch", "browsed.test"),
        ("pinned.test", "other.test", False, REFUSE, "host_mismatch", "pinned.test"),
        (ADDRESS, "api.test", False, INTERCEPT, None, "api.test"),
        (ADDRESS, "db.test", False, RELAY, None, "db.test"),
        (ADDRESS, "other.test", False, REFUSE, "host_not_allowed", "other.test"),
        (ADDRESS, None, False, REFUSE, "sni_missing", ADDRESS),
        (LISTED_ADDRESS, None, False, INTERCEPT, None, LISTED_ADDRESS),
        (LISTED_ADDRESS, "other.test", False, REFUSE, "host_not_allowed", "other.test"),
    ],
)
def test_client_hellos(host, name, encrypted, action, reason, judged):
    hello = ClientHello(name, encrypted)
    verdict = judge_hello(POLICY, host, 443, hello, False)
    assert (*outcome(verdict), verdict.site.host) == (action, reason, judged)
    observed = RELAY if action is REFUSE else action
    assert outcome(judge_hello(POLICY, host, 443, hello, True)) == (observed, reason)


@pytest.mark.parametrize(
    ("host", "reason"), [("api.test", "unknown_protocol"), (ADDRESS, "host_not_allowed")]
)
def test_bytes_that_are_neither_tls_nor_http(host, reason):
    assert outcome(judge_opaque(POLICY, host, 443, False)) == (REFUSE, reason)
    assert outcome(judge_opaque(POLICY, host, 443, True)) == (RELAY, reason)


@pytest.mark.parametrize(
    ("host", "address", "reason"),
    [
        ("api.test", LISTED_ADDRESS, "unknown_protocol"),
        ("other.test", LISTED_ADDRESS, "host_not_allowed"),
        ("pinned.test", "10.0.0.1", "private_address"),
    ],
)
def test_a_relay_under_a_new_policy(host, address, reason):
    review_relay(POLICY.site("https", "pinned.test", 443), LISTED_ADDRESS, False)
    with pytest.raises(Refusal, match=reason):
        review_relay(POLICY.site("https", host, 443), address, False)
