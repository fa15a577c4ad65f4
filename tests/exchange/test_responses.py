"""No response from a secret's host shows the secret, and a clean one is not changed."""

import base64
import gzip
import json
import random
import zlib
from urllib.parse import quote

import pytest

from tests.exchange.driver import secret
from tests.support.canary import SECRETS
from tests.support.wire import Reply

REAL = SECRETS["API_KEY"].encode()
MASK = b"*" * len(REAL)
TEXT = base64.encodebytes(random.Random(5).randbytes(200_000))
CODINGS = {
    "gzip": ("gzip", gzip.compress, 31),
    "deflate": ("deflate", zlib.compress, 15),
}


def test_a_request_that_used_no_secret_is_scrubbed_too(api):
    reply = api.send(reply=Reply(b"stored: " + REAL)).reply
    assert reply.complete and reply.body == b"stored: " + MASK


def test_every_chunk_border_is_bridged(api):
    text = b"key=" + REAL + b"\n"
    for cut in range(1, len(text)):
        assert api.send(reply=Reply([text[:cut], text[cut:]])).reply.body == b"key=" + MASK + b"\n"


@pytest.mark.parametrize(
    "spell",
    [
        lambda key: quote(key, safe=""),
        quote,
        lambda key: (
            quote(key, safe="").replace("%2F", "%2f").replace("%2B", "%2b").replace("%3D", "%3d")
        ),
        json.dumps,
        lambda key: json.dumps(key).replace("/", "\\/"),
        lambda key: base64.b64encode(key.encode()).decode(),
        lambda key: base64.b64encode(f"u:{key}".encode()).decode(),
        lambda key: base64.urlsafe_b64encode(f"abc:{key}!".encode()).decode(),
    ],
    ids=["percent", "path", "lower percent", "json", "json slash", "base64", "basic", "base64url"],
)
def test_other_spellings_are_masked(drive, spell):
    text = f"seen {spell(SECRETS['ODD_KEY'])} here".encode()
    driver = drive(allow=["api.test"], secrets={"ODD_KEY": secret("ODD_KEY")})
    body = driver.send(reply=Reply(text)).reply.body
    assert len(body) == len(text) and body.count(b"*") >= len(SECRETS["ODD_KEY"])
    assert body.startswith(b"seen ") and body.endswith(b" here")


def test_near_misses_arrive_byte_for_byte(api):
    text = TEXT + REAL[:-1] + b" " + REAL[1:] + b" " + REAL[:-1]
    result = api.send(reply=Reply(text))
    assert result.reply.body == text and "scrubbed" not in result.event


@pytest.mark.parametrize(("coding", "compress", "wbits"), CODINGS.values(), ids=CODINGS)
def test_a_clean_compressed_body_keeps_its_bytes(api, coding, compress, wbits):
    packed = compress(TEXT)
    reply = api.send(reply=Reply(packed, {"Content-Encoding": coding})).reply
    assert (reply["content-encoding"], reply["content-length"]) == (coding, str(len(packed)))
    assert reply.body == packed and zlib.decompress(reply.body, wbits) == TEXT


@pytest.mark.parametrize("size", [7, 2**20], ids=["dribbled", "whole"])
@pytest.mark.parametrize(("coding", "compress", "wbits"), CODINGS.values(), ids=CODINGS)
def test_a_compressed_secret_is_cut_off(api, coding, compress, wbits, size):
    packed = compress(TEXT[:500] + b" " + REAL + b" tail")
    pieces = [packed[at : at + size] for at in range(0, len(packed), size)]
    result = api.send(reply=Reply(pieces, {"Content-Encoding": coding}))
    assert not result.reply.complete and result.event["reason"] == "secret_in_response"
    assert REAL[:8] not in zlib.decompressobj(wbits).decompress(result.reply.body)


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"Content-Encoding": "gzip"}, gzip.compress(b"clean") + gzip.compress(REAL)),
        ({"Content-Encoding": "GZIP"}, gzip.compress(REAL)),
        ({"Content-Encoding": "x-gzip"}, gzip.compress(REAL)),
        ({"Content-Encoding": "gzip, gzip"}, gzip.compress(gzip.compress(REAL))),
        ([("Content-Encoding", "gzip")] * 2, gzip.compress(gzip.compress(REAL))),
        ({"Content-Encoding": "deflate"}, zlib.compress(REAL, wbits=-15)),
        ({"Content-Encoding": "gzip"}, b"not gzip " + REAL),
        ({"Content-Encoding": "gzip"}, gzip.compress(b"clean") + REAL),
        ({"Transfer-Encoding": "gzip"}, gzip.compress(REAL)),
    ],
    ids=[
        "second member",
        "capitals",
        "alias",
        "twice",
        "two headers",
        "raw",
        "false",
        "after",
        "te",
    ],
)
def test_unusual_compression_hides_nothing(api, headers, body):
    result = api.send(reply=Reply([body], headers))
    assert body[-20:] not in result.reply.body and not result.reply.complete
    assert result.event["verdict"] == "error"


@pytest.mark.parametrize(
    ("host", "asked", "offered"),
    [
        ("api.test", "br, gzip, zstd", "gzip"),
        ("api.test", "br", "identity"),
        ("second.test", "br, gzip, zstd", "br, gzip, zstd"),
    ],
)
def test_only_readable_encodings_are_offered(api, host, asked, offered):
    sent = api.send(headers={"Accept-Encoding": asked}, url=f"https://{host}").assert_allowed()
    assert sent["accept-encoding"] == offered
