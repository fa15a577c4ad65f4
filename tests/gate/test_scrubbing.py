"""What a secret's host sends back. The harness also sweeps every byte that a client receives.

The tables are in tests/exchange/test_responses.py.
"""

import base64
import gzip
import json
import random
import threading
import zlib
from contextlib import suppress

import pytest

from tests.support.canary import SECRETS, assert_clean
from tests.support.checks import assert_failed
from tests.support.waiting import DEADLINE
from tests.support.wire import Closed, Reply, chunk, head

REAL = SECRETS["API_KEY"].encode()
MASK = b"*" * len(REAL)
TEXT = base64.encodebytes(random.Random(5).randbytes(200_000))


def test_the_head_body_and_trailers_are_masked(gate, api, connect):
    key = REAL.decode()
    api.respond = lambda _: Reply([b"<", REAL, b">"], {"X-Seen": key}, trailers={"X-Last": key})
    reply = connect(api).request(headers={"X-Api-Key": gate.placeholder()})
    assert reply.complete and reply.body == b"<" + MASK + b">"
    assert reply["x-seen"] == reply.trailers[0][1] == MASK.decode()
    gate.event(verdict="allow", scrubbed=True, port=api.port)


@pytest.mark.parametrize(
    "raw",
    [
        "HTTP/1.1 401 Bad key {}\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.1 200 OK\r\n{}: in-a-name\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.1 103 Hints\r\nLink: </{}>\r\n\r\nHTTP/1.1 204 None\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;{}\r\na\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{}\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Encoding: {}\r\nContent-Length: 1\r\n\r\na",
        "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n{}",
        "HTTP/1.0 200 OK\r\n\r\n{}",
        "nonsense {}\r\n\r\n",
    ],
    ids=[
        "reason",
        "name",
        "hint",
        "extension",
        "size",
        "length",
        "coding",
        "surplus",
        "1.0",
        "junk",
    ],
)
def test_no_corner_of_a_response_or_error_page_shows_it(gate, origins, connect, raw):
    api = origins.https(script=lambda w: w.send(raw.format(w.read_request()["x-api-key"])))
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret()})
    try:
        seen = repr(connect(api).request(headers={"X-Api-Key": gate.placeholder()}))
    except Closed as cut:
        seen = str(cut)
    assert api.requests[0]["x-api-key"] == REAL.decode()
    seen += json.dumps(gate.event(port=api.port))
    assert REAL.decode().lower() not in seen.lower()


def test_the_start_of_a_secret_is_held_until_the_rest_shows(gate, api, connect):
    first_part_seen = threading.Event()

    def pieces():
        yield b"before " + REAL[:20]
        assert first_part_seen.wait(DEADLINE)
        yield REAL[20:] + b" after"

    api.respond = lambda _: Reply(pieces())
    client = connect(api)
    if hasattr(client, "h2"):
        body = client.stream_body(client.start(end=True))
    else:
        body = client.stream_body(client.send_request().read_head())
    seen = next(body)
    first_part_seen.set()
    assert seen + b"".join(body) == b"before " + MASK + b" after"


def test_a_clean_compressed_body_keeps_its_bytes(api, connect):
    packed = gzip.compress(TEXT)
    api.respond = lambda _: Reply(packed, {"Content-Encoding": "gzip"})
    reply = connect(api).request(headers={"Accept-Encoding": "br, gzip"})
    assert api.requests[0]["accept-encoding"] == "gzip"
    assert (reply["content-encoding"], reply["content-length"]) == ("gzip", str(len(packed)))
    assert reply.body == packed


def test_a_compressed_secret_is_cut_off(gate, api, connect):
    packed = gzip.compress(TEXT[:500] + b" " + REAL + b" tail")
    pieces = [packed[at : at + 7] for at in range(0, len(packed), 7)]
    api.respond = lambda _: Reply(pieces, {"Content-Encoding": "gzip"})
    with suppress(Closed):
        reply = connect(api).request(headers={"Accept-Encoding": "gzip"})
        if reply.status == 200:
            assert not reply.complete
            assert REAL[:8] not in zlib.decompressobj(31).decompress(reply.body)
    gate.event(reason="secret_in_response", port=api.port)


@pytest.mark.parametrize("header", ["Content-Encoding", "Transfer-Encoding"])
def test_a_response_that_is_cut_off_does_not_look_whole(gate, origins, header):
    body = gzip.compress(b"clean") + gzip.compress(REAL)
    api = origins.https(lambda _: Reply([body], {header: "gzip"}))
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret()})
    seen = gate.open(api).send_request(headers={"Connection": "close"}).read_to_end()
    assert body[-20:] not in seen and not seen.endswith(b"\r\n" + chunk(b""))
    assert_clean(seen, "the response")
    gate.event(verdict="error", port=api.port)


def test_an_encoding_that_was_not_offered_is_refused(gate, api, connect):
    api.respond = lambda _: Reply(b"opaque", {"Content-Encoding": "br"})
    assert_failed(gate, connect(api).request(), "unreadable_response", port=api.port)


def test_a_compressed_event_stream_is_not_delayed(gate, origins):
    confirmed = threading.Semaphore(0)

    def script(wire):
        wire.read_request()
        fields = {"Content-Encoding": "gzip", "Transfer-Encoding": "chunked"}
        wire.send(head("HTTP/1.1 200 OK", fields))
        packer = zlib.compressobj(wbits=31)
        for _ in range(3):
            wire.send(chunk(packer.compress(b"data: x\n\n") + packer.flush(zlib.Z_SYNC_FLUSH)))
            assert confirmed.acquire(timeout=DEADLINE)
        wire.send(chunk(packer.flush()) + chunk(b""))

    api = origins.https(script=script)
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret()})
    wire = gate.open(api).send_request(headers={"Accept-Encoding": "gzip"})
    unpacker, seen = zlib.decompressobj(31), b""
    for piece in wire.stream_body(wire.read_head()):
        seen += (text := unpacker.decompress(piece))
        if text.endswith(b"\n\n"):
            confirmed.release()
    assert unpacker.eof and seen == b"data: x\n\n" * 3


def test_a_response_cut_within_a_secret_gives_none_of_it(gate, origins):
    start = head("HTTP/1.1 200 OK", {"Content-Length": 1000}) + b"key " + REAL[:-1]
    api = origins.https(script=lambda wire: wire.read_request() and wire.send(start))
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret()})
    assert REAL[:8] not in gate.open(api).send_request().read_to_end()
    gate.event(reason="upstream_closed", port=api.port)
