"""Methods and paths are judged as the origin might read them.

The tables are in tests/exchange/test_methods_and_paths.py.
"""

import pytest

from tests.support.checks import assert_refused
from tests.support.wire import Reply

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture
def limited(gate, origins):
    origin = origins.h2()
    gate.load(
        allow=[origin.rule(methods=["GET", "POST"], paths=["/public/**"])],
        deny=[{"host": origin.name, "paths": ["/public/payroll/**"], "reason": "Not for agents."}],
    )
    return origin


def test_a_method_outside_the_rule_is_refused(gate, limited, connect):
    client = connect(limited)
    reply = client.request("DELETE", "/public/a")
    assert_refused(gate, reply, "method_not_allowed", method="DELETE", path="/public/a")
    assert limited.untouched
    assert client.request("GET", "/public/a").status == 200


def test_a_deny_beats_an_allow_and_gives_its_reason(gate, limited, connect):
    reply = connect(limited).request("GET", "/public/PayRoll/2020")
    assert_refused(gate, reply, "denied")
    assert b"Not for agents." in reply.body
    assert limited.untouched
    assert connect(limited).request("GET", "/public/payrolls").status == 200


ESCAPES = ["/private", "/public/../private", "/public/%2e%2e/private", "/public/payroll%2fa"]


def test_a_path_passes_only_if_every_reading_does(gate, limited, connect):
    statuses = {path: connect(limited).request("GET", path).status for path in ESCAPES}
    assert statuses == dict.fromkeys(ESCAPES, 403)
    gate.events(len(ESCAPES), verdict="deny", port=limited.port)
    assert limited.untouched
    assert connect(limited).request("GET", "/public/a").status == 200


def test_an_allowed_target_arrives_as_it_was_sent(limited, connect):
    targets = [
        "/public/@team%2fpkg",
        "/public/a/../b",
        "/public//a;v=1",
        "/public/%7Ea%C3%a9",
        "/public/a?",
        "/public/a?sig=a%2Fb+c%3d&x=&x=../..&y",
    ]
    client = connect(limited)
    assert [client.request("GET", target).status for target in targets] == [200] * len(targets)
    assert [request.target for request in limited.requests] == targets


def test_a_method_override_must_pass_too(gate, limited, connect):
    def post(method):
        return connect(limited).request("POST", "/public/a", {"X-HTTP-Method-Override": method})

    assert_refused(gate, post("delete"), "method_not_allowed")
    assert limited.untouched
    assert post("GET").status == 200


def test_an_override_at_the_end_of_a_chunked_form_is_seen(gate, limited, connect):
    pieces = [b"a=" + b"x" * 200_000, b"&_met", b"hod=DELETE"]
    reply = connect(limited).request("POST", "/public/a", FORM, pieces)
    assert_refused(gate, reply, "method_not_allowed")
    assert limited.untouched
    assert connect(limited).request("POST", "/public/a", FORM, pieces[:1]).status == 200
    assert limited.requests[0].body == pieces[0]


@pytest.mark.parametrize("chunked", [False, True], ids=["length", "chunked"])
def test_a_large_refused_upload_gets_its_answer(gate, limited, connect, chunked):
    body = [bytes(2**16)] * 32 if chunked else bytes(2**21)
    assert_refused(
        gate, connect(limited).request("PUT", "/public/a", body=body), "method_not_allowed"
    )
    assert limited.untouched
    assert connect(limited).request("POST", "/public/a", body=body).status == 200


def test_a_redirect_goes_back_to_the_client(gate, site, resolver):
    location = f"https://cdn.test:{site.port}/blob?sig=a%2Fb"
    site.respond = lambda _: Reply(b"", {"Location": location}, 302)
    reply = gate.open(site).request()
    assert (reply.status, reply["location"]) == (302, location)
    _, refusal = gate.connect(f"cdn.test:{site.port}")
    assert refusal.status == 403 and b"cdn.test" in refusal.body
    assert len(site.requests) == 1 and "cdn.test" not in resolver.names


def test_a_form_too_large_to_read_is_refused_with_a_remedy_that_works(gate, origins):
    origin = origins.https()
    gate.load(allow=[origin.rule(methods=["POST"]), origin.rule(paths=["/uploads"])])
    form, large = {"Content-Type": "multipart/form-data; boundary=b"}, bytes(9 * 2**20)
    wire = gate.open(origin).send_request("POST", "/", form | {"Content-Length": len(large)})
    reply = wire.read_response("POST")
    assert_refused(gate, reply, "body_too_large")
    assert b"a rule without `methods`" in reply.body and b"Rule: " in reply.body
    assert origin.untouched
    assert gate.open(origin).request("POST", "/uploads", form, large).status == 200


def test_a_held_body_that_cannot_be_judged_does_not_arrive(gate, limited):
    reply = gate.open(limited).request("POST", "/public/a", FORM, b"a=&" * 10_001)
    assert_refused(gate, reply, "body_unreadable")
    assert limited.untouched
    assert gate.open(limited).request("POST", "/public/a", FORM, b"a=&" * 10_000).status == 200
    assert limited.requests[0].body == b"a=&" * 10_000
