"""A message that two parsers could read differently goes no further."""

import pytest

from tests.support.checks import assert_failed, assert_refused, whole_requests
from tests.support.gate import both_engines
from tests.support.wire import Closed, Reply, chunk, head

pytestmark = both_engines

START = "POST /odd HTTP/1.1\r\nHost: {host}\r\n"
EMPTY_CHUNKS = "\r\n0\r\n\r\n"
BAD_REQUESTS = {
    "length and chunks": START
    + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n"
    + EMPTY_CHUNKS,
    "two lengths": START + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    "list of lengths": START + "Content-Length: 1, 2\r\n\r\nab",
    "signed length": START + "Content-Length: +2\r\n\r\nab",
    "hex length": START + "Content-Length: 0x2\r\n\r\nab",
    "endless length": START + "Content-Length: " + "9" * 30 + "\r\n\r\n",
    "unknown coding": START + "Transfer-Encoding: xchunked\r\n" + EMPTY_CHUNKS,
    "chunked not last": START + "Transfer-Encoding: chunked, gzip\r\n" + EMPTY_CHUNKS,
    "chunked twice": START + "Transfer-Encoding: chunked\r\n" * 2 + EMPTY_CHUNKS,
    "chunks in 1.0": START.replace("1.1", "1.0") + "Transfer-Encoding: chunked\r\n" + EMPTY_CHUNKS,
    "space before colon": START + "Content-Length : 2\r\n\r\nab",
    "folded line": START + "X-A: 1\r\n Content-Length: 2\r\n\r\n",
    "bare cr": START + "X-A: 1\rContent-Length: 2\r\n\r\n",
    "bare lf": START + "X-A: 1\nContent-Length: 2\r\n\r\nab",
    "only lf": "GET /odd HTTP/1.1\nHost: {host}\n\n",
    "nul": START + "X-A: 1\0\r\n\r\n",
    "no colon": START + "X-A\r\n\r\n",
    "two hosts": START + "Host: {host}\r\n\r\n",
    "no host": "GET /odd HTTP/1.1\r\n\r\n",
    "version 2": "GET /odd HTTP/2.0\r\nHost: {host}\r\n\r\n",
    "no version": "GET /odd\r\nHost: {host}\r\n\r\n",
    "space in target": "GET /odd /x HTTP/1.1\r\nHost: {host}\r\n\r\n",
    "fragment": "GET /odd#/x HTTP/1.1\r\nHost: {host}\r\n\r\n",
    "relative target": "GET odd HTTP/1.1\r\nHost: {host}\r\n\r\n",
    "http2 preface": "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
}


@pytest.mark.parametrize("text", BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_an_ambiguous_request_is_refused(gate, site, text):
    wire = gate.open(site)
    assert wire.request().status == 200
    before = site.received
    reply = wire.send(text.format(host=site.authority)).read_response()
    assert_refused(gate, reply, "bad_request", 400)
    assert wire.read_to_end() == b""
    assert site.received == before


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_ambiguous_first_request_dials_nothing(gate, origins, scheme):
    origin = getattr(origins, scheme)()
    gate.load(allow=[origin.rule()])
    for name, text in BAD_REQUESTS.items():
        wire = gate.open(origin)
        wire.send(text.format(host=origin.authority).replace("/odd", wire.prefix + "/odd"))
        assert wire.read_to_end()[:12] in (b"HTTP/1.1 400", b""), name
    gate.events(len(BAD_REQUESTS), verdict="deny")
    assert origin.untouched
    assert gate.open(origin).request().status == 200


BAD_CHUNKS = {
    "not hex": b"zz\r\nab\r\n",
    "prefixed": b"0x2\r\nab\r\n",
    "negative": b"-2\r\nab\r\n",
    "overlong data": b"2\r\nabcd\r\n",
    "bare lf": b"2\nab\n",
    "lf in extension": b"2;a\nb\r\nab\r\n",
    "overflow": b"10000000000000002\r\nab\r\n",
}


@pytest.mark.parametrize("bad", BAD_CHUNKS.values(), ids=BAD_CHUNKS)
def test_a_bad_chunk_never_completes_a_request(gate, site, bad):
    wire = gate.open(site).send_request("POST", "/", {"Transfer-Encoding": "chunked"})
    wire.send(chunk(b"good") + bad + chunk(b""))
    assert wire.read_to_end()[:12] in (b"HTTP/1.1 400", b"")
    gate.event(reason="bad_request", port=site.port)
    assert whole_requests(site) == []


def test_the_body_of_a_refused_request_is_no_request(gate, origins):
    origin = origins.https()
    gate.load(allow=[origin.rule(methods=["GET"])])
    inner = head("GET /smuggled HTTP/1.1", {"Host": origin.authority})
    wire = gate.open(origin).send_request("POST", body=inner)
    wire.half_close()
    assert wire.read_to_end().count(b"HTTP/1.1 ") == 1
    assert origin.untouched


@pytest.mark.parametrize(
    "upgrade", [{}, {"Connection": "Upgrade", "Upgrade": "h2c"}], ids=["get", "h2c"]
)
def test_an_unexpected_body_stays_a_body(gate, site, upgrade):
    inner = head("GET /smuggled HTTP/1.1", {"Host": site.authority})
    wire = gate.open(site)
    assert wire.request("GET", "/", upgrade, inner).status == 200
    assert wire.request("GET", "/next").status == 200
    assert [(r.target, r.body) for r in site.requests] == [("/", inner), ("/next", b"")]


OK = "HTTP/1.1 200 OK\r\n"
BAD_RESPONSES = {
    "not http": "SSH-2.0-server\r\n\r\n",
    "bad status": "HTTP/1.1 2000 OK\r\nContent-Length: 0\r\n\r\n",
    "two lengths": OK + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    "length and chunks": OK + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n" + EMPTY_CHUNKS,
    "signed length": OK + "Content-Length: -1\r\n\r\n",
    "bare cr": OK + "X-A: 1\rX-B: 2\r\nContent-Length: 0\r\n\r\n",
    "folded line": OK + "X-A: 1\r\n 2\r\nContent-Length: 0\r\n\r\n",
    "space before colon": OK + "X-A : 1\r\nContent-Length: 0\r\n\r\n",
    "stacked codings": OK + "Transfer-Encoding: gzip, chunked\r\n" + EMPTY_CHUNKS,
    "huge head": OK + "X-A: " + "a" * 200_000 + "\r\nContent-Length: 0\r\n\r\n",
    "unasked upgrade": "HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
}


@pytest.mark.parametrize("text", BAD_RESPONSES.values(), ids=BAD_RESPONSES)
def test_an_ambiguous_response_becomes_a_502(gate, site, text):
    site.respond = lambda request: text.encode() if request.target == "/odd" else Reply()
    assert_failed(gate, gate.open(site).request("GET", "/odd"), "bad_response", port=site.port)
    assert gate.open(site).request().body == b"ok"


def test_surplus_bytes_from_an_origin_answer_no_later_request(gate, site):
    def answer(body):
        return head("HTTP/1.1 200 OK", {"Content-Length": len(body)}) + body

    site.respond = lambda r: (
        answer(b"one") + answer(b"forged") if r.target == "/1" else Reply(b"two")
    )
    wire = gate.open(site)
    assert wire.request("GET", "/1").body == b"one"
    try:
        second = wire.request("GET", "/2")
    except Closed:
        second = gate.open(site).request("GET", "/2")
    assert second.body == b"two"
