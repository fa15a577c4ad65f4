"""A response that curl takes either passes, or is refused with its cause."""

import pytest

from gatekeeper.proxy.http1.parser import MessageParser
from gatekeeper.proxy.http1.syntax import Malformed, fault_in_response

BODY = b"a\nb\r\n\r\nc"


@pytest.mark.parametrize("express", [True, False])
@pytest.mark.parametrize("size", [1, 2, 3, 999])
@pytest.mark.parametrize("ends", ["nnnn", "rnnn", "nrrr", "rrrn", "rrnr", "rnrr"])
def test_lf_line_ends_become_crlf_in_the_head_alone(express, size, ends):
    lines = [b"HTTP/1.1 200 OK", b"A: b", b"Content-Length: 8", b""]
    eols = [b"\n" if end == "n" else b"\r\n" for end in ends]
    data = b"".join(map(bytes.__add__, lines, eols)) + BODY
    parser, head = MessageParser(express, 999), None
    for at in range(0, len(data), size):
        parser.buffer += data[at : at + size]
        head = head or parser.response()
    assert (head.fields, parser.buffer) == (b"\r\nA: b\r\nContent-Length: 8\r\n", BODY)


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (b"SSH-2.0-OpenSSH\r\n", "status line"),
        (b"HTTP/1.1 200 OK\nA: b\n c\n\n", "folded"),
        (b"HTTP/1.1 200 OK\r\nA : b\r\n\r\n", "name"),
        (b"HTTP/1.1 200 OK\r\nno colon\r\n\r\n", "name"),
        (b"HTTP/1.1 200 OK\r\nA: b\0\r\n\r\n", "control"),
        (b"HTTP/1.1 200 OK\r\nA: " + b"b" * 999, "head_bytes"),
    ],
)
def test_a_malformed_head_has_a_cause(head, cause):
    parser = MessageParser(True, 999)
    parser.buffer = head
    with pytest.raises(Malformed) as error:
        parser.response()
    assert cause in fault_in_response(error.value, parser.buffer)


def test_a_head_with_lf_line_ends_reaches_the_client(gate, origins):
    api = origins.https(lambda request: b"HTTP/1.1 200 OK\nA: b\nContent-Length: 8\n\n" + BODY)
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret()})
    wire = gate.open(api)
    assert [wire.request().body, wire.request().body] == [BODY] * 2
    assert b"\r\nA: b\r\n" in wire.received
