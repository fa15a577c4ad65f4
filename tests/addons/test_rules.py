"""What addons may see and do, between the two verdicts."""

import threading

import pytest

from tests.support.canary import SECRETS
from tests.support.checks import assert_failed, assert_refused
from tests.support.waiting import wait_for
from tests.support.wire import Reply, in_two_pieces

REAL = SECRETS["API_KEY"]
HOOKS = ("requestheaders", "request", "responseheaders", "response")
TRACE = {name: f"seen({name!r})" for name in HOOKS} | {"error": "seen(flow.error.msg)"}


def test_hooks_change_both_messages_and_one_event_is_written(gate, held, connect, script):
    held.respond = lambda request: Reply(b"pong")
    script(
        requestheaders="flow.request.headers['X-Who'] = flow.metadata['sandbox']",
        request="await asyncio.sleep(0); flow.request.text += ' and more'",
        responseheaders="flow.response.headers['X-Seen'] = flow.request.url",
        response="flow.response.status_code = 201; flow.response.raw_content += b'!'",
    )
    client = connect(held)
    for _ in range(2):
        reply = client.request("POST", "/a?b=1", body=b"ping")
        assert (reply.status, reply.body, reply["x-seen"]) == (201, b"pong!", f"{held.url}/a?b=1")
    assert [(r["x-who"], r.body) for r in held.requests] == [("local", b"ping and more")] * 2
    client.request("GET", "/last")
    gate.event(path="/last")
    events = gate.events(port=held.port, path="/a")
    assert [(e["verdict"], e["status"], e["bytes_sent"]) for e in events] == [("allow", 201, 4)] * 2


def test_idle_hooks_change_nothing_on_the_wire(gate, origins, connect, script):
    def respond(request):
        return Reply(b"same", {"X-Odd-CASE": "1"})

    covered, plain = (origins.h2(respond, name=name) for name in ("body.test", "plain.test"))
    gate.load(allow=[covered.rule(), plain.rule()])
    script(**TRACE)
    for method, body in (("GET", None), ("HEAD", None), ("POST", b""), ("PUT", b"data")):
        if method == "HEAD" and connect == gate.open_h2:
            continue  # the test origin would send a body
        one, other = (
            connect(origin).request(method, "/%2f?a", {"X-One": "1"}, body)
            for origin in (covered, plain)
        )
        assert one == other
        sent = [
            [each for each in origin.requests[-1].headers if origin.authority not in each]
            for origin in (covered, plain)
        ]
        assert sent[0] == sent[1]
    assert script.seen == [*HOOKS] * len(covered.requests)


def test_plain_http_is_covered_by_the_host_that_it_names(gate, origins, script):
    covered, plain = origins.http(), origins.http(name="plain.test")
    gate.load(allow=[covered.rule(), plain.rule()])
    script(requestheaders="flow.request.headers['X-Saw'] = ' '.join(flow.request.headers)")
    for origin in (covered, plain):
        assert (
            gate.open(origin).request(headers={"Proxy-Authorization": "Basic eDp5"}).status == 200
        )
    assert (covered.requests[0]["x-saw"], plain.requests[0]["x-saw"]) == ("Host", None)


def test_addons_see_only_what_the_policy_allows(gate, held, connect, script):
    gate.load(allow=[held.rule(methods=["POST"])])
    script(**TRACE)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert_refused(gate, connect(held).request("DELETE"), "method_not_allowed")
    assert connect(held).request("POST", "/", form, b"_method=DELETE").status == 403
    assert held.untouched
    assert connect(held).request("POST", "/", form, b"a=1").status == 200
    assert (script.seen, held.requests[0].body) == ([*HOOKS], b"a=1")


def test_no_flow_holds_the_secret(gate, held, connect, script):
    held.respond = lambda request: Reply(request["x-api-key"].encode(), {"X-Echo": REAL})
    script(**dict.fromkeys(HOOKS, "seen(repr(flow.get_state()))"))
    reply = connect(held).request(headers={"X-Api-Key": gate.placeholder()})
    assert (held.requests[0]["x-api-key"], reply.body) == (REAL, b"*" * len(REAL))
    assert [gate.placeholder() in state and REAL not in state for state in script.seen] == [
        True
    ] * 4
    assert gate.event(port=held.port, scrubbed=True)["secrets"] == ["API_KEY"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("flow.request.path = '/hook-text'", "path_not_allowed"),
        ("flow.request.method = 'DELETE'", "method_not_allowed"),
        ("flow.request.headers['X-HTTP-Method-Override'] = 'DELETE'", "method_not_allowed"),
        ("flow.request.host = 'hook-text.test'", "host_not_allowed"),
        ("flow.request.host_header = 'other.test'", "host_mismatch"),
        ("flow.request.headers['Authorization'] = 'Bearer hook-text'", "foreign_credential"),
        ("flow.request.path = '/open HTTP/1.1'", "bad_request"),
    ],
)
def test_what_addons_change_is_judged_afresh(gate, api, connect, script, resolver, change, reason):
    rule = api.rule(methods=["GET"], paths=["/open"])
    gate.load(allow=[rule], secrets={"API_KEY": api.secret()})
    script(requestheaders=change, responseheaders="seen('response')")
    reply = connect(api).request("GET", "/open")
    assert_refused(gate, reply, reason, 400 if reason == "bad_request" else 403)
    assert b"hook-text" not in reply.body
    assert api.untouched and not resolver.names and not script.seen


def test_a_request_can_move_to_another_allowed_host_but_its_secret_cannot(
    gate, api, origins, connect, script
):
    mirror = origins.https(lambda request: Reply(b"mirrored"), name="mirror.test")
    gate.load(allow=[api.rule(), mirror.rule()], secrets={"API_KEY": api.secret()})
    script(requestheaders=f"flow.request.url = '{mirror.url}/moved'")
    client = connect(api)
    assert client.request().body == b"mirrored"
    assert "api.test" in gate.event(host="mirror.test", path="/moved", verdict="allow")["detail"]
    reply = client.request(headers={"X-Api-Key": gate.placeholder()})
    assert_refused(gate, reply, "secret_out_of_scope")
    assert [request["host"] for request in mirror.requests] == [mirror.authority]
    assert api.untouched


@pytest.mark.parametrize("hook", ["requestheaders", "request"])
@pytest.mark.parametrize("status", [200, 451])
def test_an_early_response_answers_locally(gate, held, connect, script, hook, status):
    script(**{hook: f"flow.response = http.Response.make({status}, 'from here')"})
    client = connect(held)
    reply = client.request("POST", body=b"data")
    assert (reply.status, reply.body) == (status, b"from here")
    head = client.request("HEAD")
    assert (head.status, head.body, head.complete) == (status, b"", True)
    assert held.untouched
    reason = "allowed" if status == 200 else "addon_refused"
    assert gate.event(method="POST", status=status)["reason"] == reason


def test_a_connection_goes_on_after_an_addon_has_answered_a_large_upload(gate, api, script):
    script(requestheaders="await asyncio.sleep(0.1); flow.response = http.Response.make(200)")
    wire = gate.open(api)
    assert wire.request("POST", "/", {"Content-Type": "text/plain"}, bytes(2**20)).status == 200
    assert wire.request().status == 200 and api.untouched


def test_a_response_can_be_replaced_before_its_body_comes(gate, api, connect, script):
    api.respond = lambda request: Reply(b"x" * 2**21)
    script(responseheaders="flow.response = http.Response.make(200, 'instead')")
    assert connect(api).request().body == b"instead"
    gate.event(port=api.port, verdict="allow", status=200, detail="answered by scripted")


def test_the_gates_own_refusals_reach_only_the_error_hook(gate, origins, connect, script):
    broken = origins.https(lambda request: b"nonsense\r\n\r\n", name="body.test")
    gate.load(allow=[broken.rule()])
    script(**TRACE)
    assert_failed(gate, connect(broken).request(), "bad_response")
    wait_for(lambda: script.seen == ["requestheaders", "request", "bad_response"], "the error hook")


def test_a_reload_ends_an_exchange_that_waits_in_a_hook(gate, held, script):
    script(request="seen(1); await asyncio.Event().wait()")
    wire = gate.open(held).send_request()
    wait_for(lambda: script.seen, "the hook")
    gate.load(allow=[])
    assert_refused(gate, wire.read_response(), "revoked")
    assert held.untouched


def test_a_change_of_secrets_spares_a_response_that_is_under_way(gate, origins, script):
    reloaded = threading.Event()
    api = origins.https(lambda request: Reply(in_two_pieces(b"first\n", reloaded, b"second\n")))
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret()})
    wire = gate.open(api).send_request()
    body = wire.stream_body(wire.read_head())
    assert next(body) == b"first\n"
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret(methods=["POST"])})
    reloaded.set()
    assert gate.event(port=api.port)["reason"] == "allowed"
    assert b"".join(body) == b"second\n"


@pytest.mark.parametrize("name", ["API.Test", "api.test."])
def test_an_addon_sees_one_spelling_of_a_host(gate, api, script, name):
    script(requestheaders="seen([flow.request.pretty_host, flow.request.pretty_url])")
    wire = gate.open(api)
    wire.authority = f"{name}:{api.port}"
    assert wire.request().status == 200
    assert script.seen == [["api.test", f"{api.url}/"]]


@pytest.mark.parametrize("kept", ["asked", "reached"])
def test_both_verdicts_stay_in_force(gate, api, origins, script, kept):
    reloaded = threading.Event()
    pieces = in_two_pieces(b"first\n", reloaded, b"second\n")
    mirror = origins.https(lambda request: Reply(pieces), name="mirror.test")
    gate.load(allow=[api.rule(paths=["/asked", "/other"]), mirror.rule()])
    script(requestheaders=f"flow.request.url = '{mirror.url}/reached'")
    wire = gate.open(api).send_request("GET", "/asked")
    body = wire.stream_body(wire.read_head())
    assert next(body) == b"first\n"
    opened = gate.event(count=0, host="mirror.test", verdict="allow")
    gate.load(allow=[api.rule()] if kept == "asked" else [api.rule(paths=["/x"]), mirror.rule()])
    reloaded.set()
    assert b"".join(body) == b""
    assert [(e["reason"], e["id"]) for e in gate.events(1)] == [("revoked", opened["id"])]
