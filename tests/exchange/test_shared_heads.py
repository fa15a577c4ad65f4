"""Heads that differ only in their length share what was parsed, and nothing else."""

import pytest

from gatekeeper.exchange import caches, heads
from gatekeeper.exchange.message import RequestHead
from gatekeeper.exchange.refusal import Refusal


def post(lines):
    return RequestHead(b"POST", b"/", "1.1", b"\r\nHost: api.test\r\n%b\r\n" % lines)


def length(lines):
    request = post(lines)
    try:
        heads.read_request(request, None)
    except Refusal as refusal:
        return refusal.reason
    return request.length


@pytest.mark.parametrize("name", [b"Content-Length", b"content-length"])
def test_each_request_has_its_own_length(name):
    caches.clear()
    assert [length(b"%b: %d" % (name, size)) for size in (5, 4321, 0)] == [5, 4321, 0]
    assert caches.request_headers.cache_info().currsize == 1


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (b"Content-Length: ", "bad_request"),
        (b"Content-Length: 5x", "bad_request"),
        (b"Content-Length: 5, 5", "bad_request"),
        (b"Content-Length: " + b"5" * 19, "bad_request"),
        (b"Content-Length: 5\r\nContent-Length: 5", "bad_request"),
        (b"Content-Length: 5\r\nTransfer-Encoding: chunked", "bad_request"),
        (b"CONTENT-LENGTH:7", 7),
        (b"X-Content-Length: 7", 0),
        (b"Content-Length: 7\r\nX-Content-Length: 9", 7),
        (b"X-Note: Content-Length: 9\r\nContent-Length: 7", 7),
    ],
)
def test_a_plain_length_before_it_does_not_vouch_for_a_head(lines, expected):
    assert length(b"Content-Length: 5") == 5
    assert length(lines) == expected


def test_digits_in_a_content_type_are_kept():
    for number in (1, 2):
        kind = b"multipart/form-data; boundary=Content-Length: %d" % number
        assert heads.content_type(post(b"Content-Length: 5\r\nContent-Type: " + kind)) == kind
