"""HTTP/1 exchanges come through unchanged, and as they happen."""

import random
import socket
import threading

import pytest

from tests.support.checks import assert_hung_up, assert_refused, whole_requests
from tests.support.waiting import DEADLINE, wait_for
from tests.support.wire import Reply, chunk, head

DATA = random.Random(1).randbytes(2**21)


@pytest.fixture(params=["http", "https", "https with a secret"])
def origin(request, gate, origins):
    origin = origins.http() if request.param == "http" else origins.https()
    secrets = {"API_KEY": origin.secret()} if "secret" in request.param else {}
    gate.load(allow=[origin.rule(methods=["GET", "HEAD", "POST", "PUT"])], secrets=secrets)
    return origin


def test_headers_keep_their_case_order_and_repeats(gate, origin):
    fields = [("x-lower", "a"), ("X-UPPER", "b,  c"), ("x-lower", "caf\xe9"), ("X-Empty", "")]
    origin.respond = lambda _: Reply(b"ok", [*fields, ("Set-Cookie", "a="), ("Set-Cookie", "b=")])
    reply = gate.open(origin).request("POST", "/", fields, b"hi")
    assert origin.requests[0].headers == [
        ("Host", origin.authority),
        *fields,
        ("Content-Length", "2"),
    ]
    assert reply.headers == [
        *fields,
        ("Set-Cookie", "a="),  # A value would be sealed at a secret's host.
        ("Set-Cookie", "b="),
        ("Content-Length", "2"),
    ]


def test_hop_by_hop_headers_stop_at_the_gate(gate, origin):
    origin.respond = lambda _: Reply(
        b"ok", {"Alt-Svc": 'h3=":443"', "Connection": "x-hop", "X-Hop": "1"}
    )
    private = {"Proxy-Authorization": "Basic eDp5", "Proxy-Connection": "keep-alive", "X-Hop": "1"}
    offer = {"Upgrade": "h2c", "HTTP2-Settings": "", "Keep-Alive": "timeout=5"}
    headers = {"Connection": "X-Hop, Upgrade, HTTP2-Settings", **private, **offer}
    reply = gate.open(origin).request(headers=headers)
    assert (reply.status, reply["alt-svc"], reply["x-hop"]) == (200, None, None)
    assert origin.requests[0].headers == [("Host", origin.authority)]


def test_connection_cannot_strip_framing_or_routing(gate, origin):
    smuggled = head("DELETE /smuggled HTTP/1.1", {"Host": origin.authority})
    reply = gate.open(origin).request("POST", "/", {"Connection": "Content-Length, Host"}, smuggled)
    seen = [(request["host"], request.body) for request in origin.requests]
    assert (reply.status, seen) in [(200, [(origin.authority, smuggled)]), (400, [])]


@pytest.mark.parametrize("chunked", [False, True], ids=["length", "chunked"])
def test_bodies_keep_their_bytes_and_framing(gate, origin, chunked):
    body = [DATA[:1], DATA[1:70000], DATA[70000:]] if chunked else DATA
    origin.respond = lambda _: Reply(body)
    reply = gate.open(origin).request("PUT", "/", body=body)
    for message in (origin.requests[0], reply):
        assert message.complete and message.body == DATA
        assert message["content-length"] == (None if chunked else str(len(DATA)))


def test_responses_without_a_body_leave_the_connection_in_step(gate, origin):
    answers = {
        "/head": head("HTTP/1.1 200 OK", {"Content-Length": 5}),
        "/head-chunked": head("HTTP/1.1 200 OK", {"Transfer-Encoding": "chunked"}),
        "/204": head("HTTP/1.1 204 No Content"),
        "/304": head("HTTP/1.1 304 Not Modified", {"Content-Length": 5}),
    }
    origin.respond = lambda request: answers.get(request.target, Reply(b"last"))
    wire = gate.open(origin)
    assert wire.request("HEAD", "/head")["content-length"] == "5"
    assert wire.request("HEAD", "/head-chunked").status == 200
    assert wire.request("GET", "/204").status == 204
    assert wire.request("GET", "/304").status == 304
    assert wire.request().body == b"last"


def test_a_refused_head_request_gets_no_body(gate, origins):
    origin = origins.https()
    gate.load(allow=[origin.rule(methods=["GET"], paths=["/ok"])])
    wire = gate.open(origin)
    assert wire.request("HEAD", "/no").status == 403
    assert wire.request("GET", "/ok").body == b"ok"


@pytest.mark.parametrize(("method", "target"), [("OPTIONS", "*"), ("PROPFIND", "/"), ("FROB", "/")])
def test_uncommon_methods_pass(gate, site, method, target):
    wire = gate.open(site)
    assert [wire.request().status, wire.request(method, target).status] == [200, 200]
    assert (site.requests[1].method, site.requests[1].target) == (method, target)
    assert len(gate.events(2, port=site.port)) == 2


def test_an_http_1_0_client_gets_no_chunks(gate, origin):
    origin.respond = lambda _: Reply([b"one ", b"two"])
    wire = gate.open(origin)
    wire.send(head(f"GET {wire.prefix}/ HTTP/1.0", {"Host": origin.authority}))
    reply = wire.read_response()
    assert (reply.body, reply.complete, reply["transfer-encoding"]) == (b"one two", True, None)
    assert wire.read_to_end() == b""


def test_an_http_1_0_request_needs_no_host(gate, origin):
    wire = gate.open(origin)
    assert wire.send(head(f"GET {wire.prefix}/ HTTP/1.0")).read_response().status == 200
    assert origin.requests[0]["host"] in (None, origin.authority)


def test_a_body_may_end_when_the_origin_closes(gate, origin):
    origin.script = lambda wire: wire.read_request() and wire.send(head("HTTP/1.0 200 OK") + DATA)
    reply = gate.open(origin).request()
    assert reply.complete and reply.body == DATA


def test_connection_close_is_honoured(gate, origin):
    wire = gate.open(origin)
    assert wire.request(headers={"Connection": "close"}).body == b"ok"
    assert wire.read_to_end() == b""


@pytest.mark.parametrize(
    "headers", [{"Content-Type": "text/event-stream"}, {}], ids=["sse", "untyped"]
)
def test_each_event_is_passed_on_before_the_next_exists(gate, origin, headers):
    confirmed = threading.Semaphore(0)

    def events():
        assert confirmed.acquire(timeout=DEADLINE)
        for number in range(3):
            yield b"data: token%d\n\n" % number
            assert confirmed.acquire(timeout=DEADLINE)

    origin.respond = lambda _: Reply(events(), headers)
    wire = gate.open(origin).send_request()
    reply = wire.read_head()
    confirmed.release()
    seen = b""
    for piece in wire.stream_body(reply):
        seen += piece
        if seen.endswith(b"\n\n"):
            confirmed.release()
    assert reply.complete and seen == b"data: token0\n\ndata: token1\n\ndata: token2\n\n"


def test_an_upload_is_passed_on_as_it_comes(gate, origin):
    def pieces():
        yield b"first piece"
        wait_for(lambda: b"first piece" in origin.received, "the first piece")
        yield b", second"

    assert (
        gate.open(origin).request("POST", "/", {"Content-Type": "text/plain"}, pieces()).status
        == 200
    )
    assert origin.requests[0].body == b"first piece, second"


def test_100_continue_comes_before_the_final_response(gate, origin):
    def script(wire):
        request = wire.read_head()
        if request["expect"]:
            wire.send(head("HTTP/1.1 100 Continue"))
        wire.read_body(request)
        wire.send_reply(Reply())

    origin.script = script
    wire = gate.open(origin)
    wire.send_request("PUT", "/", {"Expect": "100-continue", "Content-Length": len(DATA)})
    assert wire.read_head().status == 100
    reply = wire.send(DATA).read_response()
    assert (reply.status, reply.interim) == (200, [])
    assert origin.requests[0].body == DATA


def test_a_refused_upload_is_answered_without_its_body(gate, origin):
    for expect in ({"Expect": "100-continue"}, {}):
        wire = gate.open(origin).send_request("PATCH", "/", {"Content-Length": 2**30, **expect})
        reply = wire.read_response()
        assert_refused(gate, reply, "method_not_allowed")
        assert reply.interim == []
    assert origin.untouched


def test_early_hints_do_not_replace_the_response(gate, origin):
    hints = head("HTTP/1.1 103 Early Hints", {"Link": "</a.css>; rel=preload"})
    origin.respond = lambda _: hints + head("HTTP/1.1 200 OK", {"Content-Length": 4}) + b"page"
    wire = gate.open(origin)
    for _ in range(2):
        reply = wire.request()
        assert (reply.status, reply.body) == (200, b"page")
        assert [hint["link"] for hint in reply.interim] == ["</a.css>; rel=preload"]


def test_an_early_response_reaches_a_client_that_is_still_sending(gate, origin):
    def script(wire):
        wire.read_head()
        wire.send_reply(Reply(b"too large", {"Connection": "close"}, 413))

    origin.script = script
    wire = gate.open(origin).send_request("PUT", "/", {"Content-Length": 2**30}).send(b"start")
    reply = wire.read_response()
    assert (reply.status, reply.body) == (413, b"too large")
    wire.close()
    gate.event(port=origin.port, status=413)


def test_the_rest_of_a_body_is_no_request_after_an_early_response(gate, origin):
    def script(wire):
        while request := wire.read_head():
            wire.send_reply(Reply())
            wire.read_body(request)

    origin.script = script
    wire = gate.open(origin)
    rest = head(f"GET {wire.prefix}/smuggled HTTP/1.1", {"Host": origin.authority})
    wire.send_request("PUT", "/", {"Content-Length": 1 + len(rest)}).send(b"x")
    assert wire.read_response().status == 200
    wire.send(rest).half_close()
    assert wire.read_to_end() == b""
    assert [request.target for request in origin.requests] == ["/"]


@pytest.mark.parametrize("politely", [True, False], ids=["close_notify", "bare fin"])
def test_a_client_that_half_closes_gets_its_response(gate, origin, politely):
    origin.respond = lambda _: Reply(DATA)
    wire = gate.open(origin).send_request("POST", body=b"all of it")
    if politely:
        wire.half_close()
    else:
        wire.sock.shutdown(socket.SHUT_WR)
    reply = wire.read_response()
    assert reply.complete and reply.body == DATA


def test_pipelined_requests_are_each_judged_and_answered_in_order(gate, origin):
    origin.respond = lambda request: Reply(request.target.encode() + request.body)
    wire = gate.open(origin)
    host = {"Host": origin.authority}
    wire.send(
        head(f"GET {wire.prefix}/1 HTTP/1.1", host)
        + head(f"POST {wire.prefix}/2 HTTP/1.1", host | {"Content-Length": 1})
        + b"a"
        + head(f"DELETE {wire.prefix}/3 HTTP/1.1", host)
        + head(f"POST {wire.prefix}/4 HTTP/1.1", host | {"Transfer-Encoding": "chunked"})
        + chunk(b"b")
        + chunk(b"")
    )
    replies = [wire.read_response() for _ in range(4)]
    assert [r.reason or r.body for r in replies] == [b"/1", b"/2a", "method_not_allowed", b"/4b"]
    assert whole_requests(origin) == ["/1", "/2", "/4"]
    assert [event["path"] for event in gate.events(4, port=origin.port)] == ["/1", "/2", "/3", "/4"]


def test_response_trailers_arrive(gate, origin):
    origin.respond = lambda _: Reply([b"data"], {"Trailer": "X-Sum"}, trailers={"X-Sum": "7"})
    wire = gate.open(origin)
    for _ in range(2):
        reply = wire.request()
        assert (reply.body, reply.trailers) == (b"data", [("X-Sum", "7")])


def test_chunk_extensions_and_a_credential_in_the_trailers_are_dropped(gate, origin):
    wire = gate.open(origin).send_request("POST", "/", {"Transfer-Encoding": "chunked"})
    wire.send(b"4;marker=1\r\ndata\r\n0\r\nAuthorization: marker\r\n\r\n")
    assert wire.read_response().status == 200
    assert origin.requests[0].body == b"data" and b"marker" not in origin.received


@pytest.mark.parametrize(
    "kind", ["text/plain", "application/x-www-form-urlencoded"], ids=["streamed", "held"]
)
def test_a_checksum_in_the_trailers_arrives(gate, origin, kind):
    wire = gate.open(origin)
    for trailers in b"X-Sum: 7\r\nX_Api_Key: theirs\r\nX-HTTP-Method: DELETE\r\n", b"":
        wire.send_request("POST", "/", {"Transfer-Encoding": "chunked", "Content-Type": kind})
        assert wire.send(chunk(b"data") + b"0\r\n%b\r\n" % trailers).read_response().status == 200
    assert [request.trailers for request in origin.requests] == [[("X-Sum", "7")], []]


def test_a_client_that_leaves_mid_upload_completes_nothing(gate, origin):
    wire = gate.open(origin).send_request("PUT", "/", {"Transfer-Encoding": "chunked"})
    wire.send(chunk(b"partial"))
    wait_for(lambda: b"partial" in origin.received)
    wire.close()
    assert_hung_up(origin)
    assert whole_requests(origin) == []
    gate.event(reason="client_closed", port=origin.port)


def test_a_client_that_leaves_mid_download_frees_the_origin(gate, origin):
    stopped = threading.Event()

    def script(wire):
        wire.read_request()
        with pytest.raises(ConnectionError):
            wire.send_reply(Reply([DATA] * 512))
        stopped.set()

    origin.script = script
    wire = gate.open(origin).send_request()
    assert wire.read_head().status == 200
    wire.close()
    assert stopped.wait(DEADLINE)
    gate.event(reason="client_closed", port=origin.port)
