"""The express parsers and mitmproxy's agree on every input."""

from functools import lru_cache
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.proxy import mitm
from gatekeeper.proxy.client_hello import _read_express, read_hello
from gatekeeper.proxy.http1 import express
from gatekeeper.proxy.http1.parser import MessageParser
from gatekeeper.proxy.http1.syntax import Malformed
from tests.support.hellos import client_hello

names = st.sampled_from(
    [b"Host", b"Content-Length", b"Transfer-Encoding", b"Connection", b"Upgrade", b"X_y", b""]
)
values = st.sampled_from([b"0", b"5", b"chunked", b"close", b"upgrade", b"a b", b"\xff", b""])
noise = st.one_of(
    st.sampled_from([b"", b"", b"", b"", b" ", b"\t", b"\r", b"\n", b"\r\n ", b"\0", b":"]),
    st.binary(max_size=1),
)
fields = st.tuples(names, noise, st.just(b":"), noise, values, noise, st.just(b"\r\n")).map(
    b"".join
)
first_lines = st.sampled_from(
    [b"GET / HTTP/1.1", b"PURGEX /\xff HTTP/1.0", b"HTTP/1.1 200 OK", b"HTTP/1.0 101"]
)


def head(use_express, data):
    reader = MessageParser(use_express, 1000)
    reader.buffer = data
    try:
        return reader.response() if data.startswith(b"HTTP") else reader.request(), reader.buffer
    except Malformed:
        return "malformed"


@settings(max_examples=700)
@given(first_lines, st.lists(fields, max_size=3))
def test_heads(line, fields):
    data = line + b"\r\n" + b"".join(fields) + b"\r\nrest"
    assert head(True, data) == head(False, data)


def test_every_byte_in_every_place_of_a_field():
    for line in (b"GET / HTTP/1.1", b"HTTP/1.1 200 OK"):
        for shape in (b"%ca: b", b"a%c: b", b"a:%cb", b"a: b%cc", b"a: b%c", b"a:%c"):
            for byte in range(256):
                data = line + b"\r\nx: y\r\n" + shape % byte + b"\r\n\r\n"
                assert head(True, data) == head(False, data), data


def test_heads_of_one_shape_are_checked_once_and_their_values_are_not_kept(monkeypatch):
    checked, check = [], express._is_valid_shape
    cached = lru_cache(lambda shape: checked.append(shape) or check(shape))
    monkeypatch.setattr(express, "_is_valid_cached", cached)
    assert express.are_valid_fields(b"\r\nX-Key: sk-1234\r\n")
    assert express.are_valid_fields(b"\r\nX-Key: sk-5678\r\n")
    assert not express.are_valid_fields(b"\r\nX Key: sk-5678\r\n")
    assert checked == [b"\r\naaaaa: aaaaaaa\r\n", b"\r\na aaa: aaaaaaa\r\n"]
    assert express.are_valid_fields("\r\nX-Key: é密(k)=@\r\n".encode())
    assert checked[-1] == b"\r\naaaaa: //////a///\r\n"


@pytest.mark.parametrize("line", [b"%cX: y", b"X%cX: y", b"X:%cy", b"X: y%cy", b"X: y%c"])
def test_a_shape_is_as_valid_as_its_fields_for_every_byte(line):
    for byte in range(256):
        fields = b"\r\nA: b\r\n%b\r\n" % (line % byte)
        assert express.are_valid_fields(fields) == mitm.http1.are_valid_fields(fields), fields


chunk_parts = st.sampled_from(
    [
        *(b"3\r\nabc\r\n", b"A\r\n0123456789\r\n", b"00000000001\r\nx\r\n", b"1;a=b\r\nx\r\n"),
        *(b"1 \r\nx\r\n", b"0\r\n\r\n", b"0\r\nX: y\r\n\r\n", b"0\r\n", b"\r\n", b"\n", b"2\r\n"),
        *(b"1\nx\n", b"-1\r\n", b"0x1\r\nx\r\n", b"1\r\nxy\r\n", b"GET"),
    ]
)


def chunks(use_express, pieces):
    reader, body = MessageParser(use_express, 1000), b""
    reader.expect_body(None)
    for piece in pieces:
        reader.buffer += piece
        if reader.in_body and not reader.broken:
            body += reader.body()
    if reader.broken:
        return body, "broken"
    return body, reader.in_body, reader.trailers, reader.buffer


@settings(max_examples=1000)
@example([b"3\r\nabc\r\n", b"0\r\n\r\n", b"GET"], list(range(20)))
@given(st.lists(chunk_parts, max_size=5), st.lists(st.integers(0, 50)))
def test_chunked_bodies(parts, cuts):
    data = b"".join(parts)
    pieces = [data[start:end] for start, end in pairwise([0, *sorted(cuts), 999])]
    assert chunks(True, pieces) == chunks(False, pieces) == chunks(False, [data])


def server_name(use_express, data):
    try:
        return read_hello(data, use_express)
    except Refusal as refusal:
        return refusal.reason


def test_a_client_hello_cut_short_or_with_any_byte_changed():
    whole = client_hello("api.test")
    assert _read_express(whole)[0] == "api.test"
    # mitmproxy also looks inside the ALPN list, which names no destination.
    for at, byte in enumerate(whole[:400]):
        assert server_name(True, whole[:at]) is None
        for other in {0, 1, 255, (byte + 1) % 256, (byte - 1) % 256, byte ^ 32}:
            data = whole[:at] + bytes([other]) + whole[at + 1 :]
            fast, complete = server_name(True, data), server_name(False, data)
            turned_into_alpn = (
                complete == "bad_hello" and 16 in (_read_express(data) or ((), ()))[1]
            )
            assert fast == complete or (turned_into_alpn and fast.name == "api.test"), (at, other)
