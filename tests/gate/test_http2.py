"""HTTP/2 clients, to origins of either version."""

import random
import threading

import pytest
from h2.settings import SettingCodes

from tests.support.canary import SECRETS
from tests.support.checks import assert_refused, whole_requests
from tests.support.http2 import Http2
from tests.support.waiting import DEADLINE, wait_for
from tests.support.wire import Reply, head

DATA = random.Random(2).randbytes(300_000)
GRPC = {"content-type": "application/grpc", "te": "trailers"}


@pytest.fixture(params=["h2", "https"], ids=["to http2", "to http1"])
def origin(request, gate, origins):
    origin = getattr(origins, request.param)()
    gate.load(allow=[origin.rule(methods=["GET", "POST"])], secrets={"API_KEY": origin.secret()})
    return origin


def framed(message):
    return b"\0" + len(message).to_bytes(4) + message


@pytest.mark.parametrize(
    ("offered", "options", "chosen"),
    [
        (("h2", "http/1.1"), {}, "http/1.1"),
        (("h2",), {}, "h2"),
        (("h2", "http/1.1"), {"http2": True}, "h2"),
        (("http/1.1",), {"http2": True}, "http/1.1"),
        ((), {}, None),
    ],
)
def test_http2_is_chosen_when_needed_or_asked_for(gate, origins, offered, options, chosen):
    origin = origins.h2()
    gate.load(allow=[origin.rule(**options)])
    wire = gate.open(origin, alpn=offered)
    assert wire.tls.selected_alpn_protocol() == chosen
    assert (Http2(wire) if chosen == "h2" else wire).request().status == 200


@pytest.mark.parametrize("body", [DATA, [DATA[:9], DATA[9:]]], ids=["length", "no length"])
def test_bodies_pass_both_ways(gate, origin, body):
    origin.respond = lambda _: Reply(body, {"X-Answer": "1"})
    reply = gate.open_h2(origin).request("POST", "/a?b", {"x-api-key": gate.placeholder()}, body)
    assert (reply.status, reply["x-answer"], reply.complete) == (200, "1", True)
    [request] = origin.requests
    assert reply.body == request.body == DATA
    assert (request.target, request["x-api-key"]) == ("/a?b", SECRETS["API_KEY"])
    gate.event(verdict="allow", protocol="https", port=origin.port, path="/a", status=200)


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_body_without_a_length_is_no_second_request(gate, origin, method):
    inner = head("DELETE /smuggled HTTP/1.1", {"Host": origin.authority})
    assert gate.open_h2(origin).request(method, body=[inner]).status == 200
    assert [(request.method, request.body) for request in origin.requests] == [(method, inner)]


@pytest.mark.parametrize("declared", [0, 3, 1000])
def test_a_false_length_completes_no_request(gate, origin, declared):
    inner = b"abc" + head("DELETE /smuggled HTTP/1.1", {"Host": origin.authority})
    reply = gate.open_h2(origin).request("POST", "/", {"content-length": declared}, [inner])
    assert reply.status in (None, 400, 200 if declared < len(inner) else None)
    gate.event(port=origin.port)
    assert "/smuggled" not in [request.target for request in origin.requests]


BAD_HEADS = {
    "space in method": {":method": "GET /smuggled HTTP/1.1\t"},
    "space in path": {":path": "/a HTTP/1.1"},
    "line break in path": {":path": "/a\r\nX-Injected: 1"},
    "line break in value": {"x-a": "1\r\nX-Injected: 1"},
    "colon in name": {"x-a: 1": "2"},
    "absolute path": {":path": "https://other.test/"},
    "fragment": {":path": "/a#b"},
    "transfer-encoding": {"transfer-encoding": "chunked"},
    "cleartext scheme": {":scheme": "http"},
}


@pytest.mark.parametrize("headers", BAD_HEADS.values(), ids=BAD_HEADS)
def test_a_head_that_http1_would_misread_is_refused(gate, site, headers):
    assert gate.open_h2(site).request(headers=headers).status in (None, 400, 403)
    gate.event(verdict="deny", port=site.port)
    assert site.untouched
    assert gate.open_h2(site).request().status == 200


def test_a_refused_stream_leaves_the_others_alone(gate, origin):
    client = gate.open_h2(origin)
    upload = client.start("POST", "/upload")
    client.send_data(upload, b"one ")
    assert_refused(gate, client.request("DELETE"), "method_not_allowed")
    client.send_data(upload, b"two", end=True)
    assert client.read(upload).status == 200
    assert [(request.method, request.body) for request in origin.requests] == [("POST", b"one two")]


def test_many_streams_are_in_flight_at_once(gate, site):
    everyone = threading.Barrier(20, timeout=DEADLINE)
    site.respond = lambda request: (everyone.wait(), Reply(request.target.encode()))[1]
    client = gate.open_h2(site)
    streams = [client.start("GET", f"/{number}", end=True) for number in range(20)]
    assert [client.read(stream).body for stream in streams] == [b"/%d" % n for n in range(20)]


def test_response_trailers_arrive(gate, origin):
    origin.respond = lambda _: Reply([b"data"], trailers={"x-sum": "7"})
    reply = gate.open_h2(origin).request()
    assert (reply.body, reply.trailers) == (b"data", [("x-sum", "7")])


def test_request_trailers_arrive_without_a_credential(gate, origin):
    client = gate.open_h2(origin)
    stream = client.start("POST")
    client.send_body(stream, b"data", trailers={"authorization": "Bearer theirs", "x-sum": "7"})
    assert client.read(stream).status == 200
    assert (origin.requests[0].body, origin.requests[0].trailers) == (b"data", [("x-sum", "7")])


def test_a_cancelled_upload_completes_nothing(gate, origin):
    client = gate.open_h2(origin)
    stream = client.start("POST", "/cancelled", {"content-type": "text/plain"})
    client.send_data(stream, b"partial")
    wait_for(lambda: b"partial" in origin.received)
    client.h2.reset_stream(stream)
    assert client.request("GET", "/next").status == 200
    assert whole_requests(origin) == ["/next"]
    gate.event(reason="client_closed", path="/cancelled")


def test_a_two_way_stream_flows_and_ends_with_its_status(gate, api):
    def script(wire):
        peer = Http2(wire, client=False)
        stream = peer.accept()
        peer.send_headers(stream, {":status": 200, "content-type": "application/grpc"})
        peer.send_body(stream, peer.stream_body(stream), trailers={"grpc-status": "9"})

    api.script = script
    client = gate.open_h2(api)
    stream = client.start("POST", "/chat.Chat/Talk", GRPC | {"grpc-accept-encoding": "gzip"})
    answers = client.stream_body(stream)
    for message in (framed(b"first"), framed(b"ends-in-token-characters")):
        client.send_data(stream, message)
        seen = b""
        while len(seen) < len(message):
            seen += next(answers)
        assert seen == message
    client.send_data(stream, b"", end=True)
    assert client.read(stream).trailers == [("grpc-status", "9")]
    assert api.requests[0]["te"] == "trailers"
    assert api.requests[0]["grpc-accept-encoding"] in (None, "identity")


def test_a_status_with_no_message_stays_a_single_frame(gate, api):
    def script(wire):
        peer = Http2(wire, client=False)
        peer.read(stream := peer.accept())
        peer.send_headers(stream, {":status": 200, "grpc-status": "5"}, end=True)

    api.script = script
    client = gate.open_h2(api)
    reply = client.request("POST", "/a.B/C", GRPC, [framed(b"")])
    assert (reply["grpc-status"], reply.complete) == ("5", True)
    assert client.data_frames == 0


def test_a_refused_grpc_call_gets_a_grpc_status(gate, origins):
    origin = origins.h2()
    gate.load(allow=[origin.rule(paths=["/a.B/Read"])])
    reply = gate.open_h2(origin).request("POST", "/a.B/Write", GRPC, [framed(b"")])
    assert reply.reason == "path_not_allowed"
    assert dict(reply.headers + reply.trailers)["grpc-status"] == "7"
    assert origin.untouched


def test_responses_that_are_not_read_do_not_starve_another(gate, origins):
    taken = threading.Event()

    def script(wire):
        peer = Http2(wire, client=False)
        for stream in [peer.accept() for _ in range(20)]:
            peer.send_headers(stream, [(":status", 200)])
            peer.send_data(stream, bytes(2**20))
        taken.set()
        peer.send_reply(peer.accept(), Reply(b"small"))

    origin = origins.h2(script=script)
    client = gate.load(allow=[origin.rule()]).open_h2(origin)
    client.h2.increment_flow_control_window(2**30)
    for _ in range(20):
        client.start(end=True)
    assert taken.wait(DEADLINE)
    assert client.request().body == b"small"


def test_a_client_cannot_enlarge_the_gates_table_of_headers(gate, origin):
    origin.respond = lambda request: Reply(b"", {"Location": request.target})
    client = gate.open_h2(origin)
    client.h2.update_settings({SettingCodes.HEADER_TABLE_SIZE: 2**32 - 1})
    assert [client.request("GET", f"/{n}")["location"] for n in range(3)] == ["/0", "/1", "/2"]
    assert client.h2.decoder.header_table_size == 4096


def test_a_lone_worker_loads_mitmproxy_only_when_it_is_needed(make_gate, origins):
    origin = origins.h2()
    gate = make_gate({"allow": [origin.rule()]}, env={"PYTHONPROFILEIMPORTTIME": "1"}).start()
    assert gate.open(origin).request().status == 200 and " mitmproxy." not in gate.stderr
    assert gate.open_h2(origin).request().status == 200 and " mitmproxy." in gate.stderr
