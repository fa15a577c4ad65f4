"""An approval of one request covers the headers that the person saw."""

import json

import pytest

from gatekeeper.cli.live_options import describe_entry
from gatekeeper.exchange.asked_headers import MAX_PER_ATTEMPT_BYTES, hash_headers
from tests.support.approver import Approver
from tests.support.waiting import wait_for
from tests.support.wire import Reply


@pytest.fixture
def api(origins):
    return origins.https()


@pytest.fixture
def asking(start_gate, api):
    """Nobody watches, so each request is refused at once and an answer applies to its retry."""
    return start_gate({"allow": [f"https://127.0.0.1:{api.port}"]}, "--ask")


def test_a_retry_passes_only_with_the_headers_that_were_shown(asking, api):
    def status(headers):
        return asking.open(api).request("PUT", "/file", headers, b"{}").status

    asked = {"X-Amz-Acl": "private", "If-None-Match": "*", "Authorization": "Bearer made-up-1"}
    assert status(asked | {"X-Request-Id": "1"}) == 403
    entry = (person := Approver.of(asking)).entry()
    assert entry["headers"] == [
        "authorization: (hidden)",
        "if-none-match: *",
        "x-amz-acl: private",
        "x-request-id: 1",
    ]
    assert "x-amz-acl: private" in describe_entry(entry) and "made-up" not in json.dumps(entry)
    person.answer(entry)

    for change in (
        {"X-Amz-Acl": "public-read"},
        {"X-Amz-Copy-Source": "/other/file"},
        {"Authorization": "Bearer made-up-2"},
        {"Connection": "If-None-Match"},
        {"X-Request-Id": "x" * MAX_PER_ATTEMPT_BYTES},
    ):
        assert status(asked | change) == 403, change
    assert api.untouched
    retry = dict(reversed(asked.items())) | {"X-Request-Id": "2", "Connection": "keep-alive"}
    assert [status(retry), status(retry)] == [200, 403]


def test_of_two_waiting_requests_the_one_that_was_allowed_passes(start_gate, api):
    gate = start_gate({"ask": [api.rule()]})
    person, wires = Approver.of(gate), {}
    for acl in ("public-read", "private"):
        wires[acl] = gate.open(api)
        wires[acl].send_request("PUT", "/file", {"X-Amz-Acl": acl}, b"{}")
        wait_for(lambda: len(person.call("GET", "/v1/connections")) == len(wires))
    person.answer(person.entry(headers=["x-amz-acl: private"]))
    assert wires["private"].read_response().status == 200
    person.answer(person.entry(headers=["x-amz-acl: public-read"]), "deny")
    assert wires["public-read"].read_response().status == 403
    assert [request["x-amz-acl"] for request in api.requests] == ["private"]


def test_a_retry_may_bring_a_renewed_login(start_gate, api):
    issued = iter(("made-up-session-number-one-0123", "made-up-session-number-two-0123"))
    api.respond = lambda request: Reply(
        headers={"Set-Cookie": f"session={next(issued)}"} if request.method == "GET" else {}
    )
    policy = {"allow": [api.rule(methods=["GET"])], "ask": [api.rule()]}
    gate = start_gate(policy | {"secrets": {"API_KEY": api.secret()}}, limits={"ask_timeout": 0.2})

    def log_in_and_delete():
        reply = gate.open(api).request("GET", "/login", {"X-Api-Key": gate.placeholder()})
        return gate.open(api).request("DELETE", "/x", {"Cookie": reply["set-cookie"]}).status

    assert log_in_and_delete() == 403
    (person := Approver.of(gate)).answer(person.entry(headers=["cookie: (hidden)"]))
    assert log_in_and_delete() == 200
    assert api.requests[-1]["cookie"] == "session=made-up-session-number-two-0123"


def test_nobody_is_asked_about_headers_that_are_too_long_to_show(asking, api):
    reply = asking.open(api).request("GET", "/", {"X-Note": "x" * 5000})
    assert b"characters to show" in reply.body and not Approver.of(asking).entries()


@pytest.mark.parametrize(
    ("name", "may_differ"),
    [
        *((name, True) for name in ("date", "x-amz-date", "traceparent", "x-b3-traceid")),
        *((name, True) for name in ("x-stainless-retry-count", "idempotency-key", "npm-session")),
        *((name, True) for name in ("amz-sdk-invocation-id", "x-ms-client-request-id")),
        *((name, False) for name in ("x-amz-object-lock-retain-until-date", "x-tenant-id")),
        *((name, False) for name in ("content-type", "range", "cookie", "mcp-session-id")),
    ],
)
def test_what_may_differ_between_attempts(name, may_differ):
    first, second = (hash_headers([(name.encode(), value)]) for value in (b"1", b"2"))
    assert (first == second) == may_differ


def test_an_aws_signature_may_differ_but_not_its_key():
    def signed(key, digit):
        login = b"AWS4-HMAC-SHA256 Credential=%b/20300102/x/s3/aws4_request, Signature=" % key
        return hash_headers([(b"authorization", login + digit * 64)])

    assert signed(b"ONE", b"1") == signed(b"ONE", b"2") != signed(b"TWO", b"2")
