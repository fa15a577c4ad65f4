"""What fuzzing has found."""

import pytest

from gatekeeper.exchange.codings import WebSocketFrames
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.scrub import SecretMatcher
from gatekeeper.proxy.http1.parser import MessageParser
from gatekeeper.proxy.http1.syntax import Malformed


@pytest.mark.parametrize("express", [True, False])
@pytest.mark.parametrize("stray", [b"\r", b"\n"])
def test_only_whole_empty_lines_may_come_before_a_request(express, stray):
    reader = MessageParser(express, 1000)
    reader.buffer = b"\r\n\r\nGET / HTTP/1.1\r\n\r\n\r\n%bGET / HTTP/1.1\r\n\r\n" % stray
    assert reader.request().method == b"GET"
    with pytest.raises(Malformed):
        reader.request()


@pytest.mark.parametrize("ping", [b"\x09\x01a", b"\x89\x7e\x00\x7e"], ids=["split", "long"])
def test_a_control_frame_can_neither_lend_bytes_to_the_next_nor_pile_up(ping):
    frames, longest = WebSocketFrames(SecretMatcher((b"made-up-secret",))), b"\x89\x7d" + b"a" * 125
    assert frames.feed(longest, False) == longest
    with pytest.raises(Refusal, match="unreadable_response"):
        frames.feed(ping, False)


@pytest.mark.parametrize("express", [True, False])
def test_no_byte_of_a_chunk_whose_size_overflows_is_passed_on(express):
    reader = MessageParser(express, 1000)
    reader.expect_body(None)
    reader.buffer = b"4\r\ngood\r\n%x\r\nbad" % 2**64
    assert (reader.body(), reader.broken) == (b"good", True)
