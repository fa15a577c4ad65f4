"""An object store sends back the Content-Encoding that an uploader gave, whatever was offered."""

import gzip
import io
import os
import re

import brotli
import pytest
import zstandard

from tests.broker import aws
from tests.broker.test_sigv4 import cloud  # noqa: F401
from tests.exchange.driver import Driver, secret
from tests.support.canary import SECRETS
from tests.support.wire import Reply

REAL = SECRETS["API_KEY"].encode()
STORED = {"ETag": '"1"', "x-amz-request-id": "1"}


@pytest.fixture
def get(monkeypatch):
    monkeypatch.setenv("API_KEY", REAL.decode())
    driver = Driver("1.1", allow=["api.test"], secrets={"API_KEY": secret()})
    return lambda *reply: driver.send(reply=Reply(*reply))


@pytest.mark.parametrize(
    "label", ["utf-8", "UTF8", "none", "aws-chunked", "binary", "ISO-8859-1", "text/plain"]
)
def test_a_label_that_compresses_nothing_is_scrubbed_as_plain(get, label):
    reply = get(b"a " + REAL, {"Content-Encoding": label}).reply
    assert (reply.body, reply["content-encoding"]) == (b"a " + b"*" * len(REAL), label)
    both = {"Content-Encoding": f"gzip, {label}", "ETag": '"1"'}
    assert get(gzip.compress(REAL), both).event["reason"] == "secret_in_response"


@pytest.mark.parametrize(
    ("marks", "passes"),
    [(STORED, True), (STORED | {"ETag": 'W/"1"'}, False), ({"ETag": '"1"'}, False), ({}, False)],
)
def test_only_a_stored_object_passes_without_being_decoded(get, marks, passes):
    assert get(b"\x0b\x80", {"Content-Encoding": "xz"} | marks).reply.status == (502, 200)[passes]
    later = {"Content-Encoding": "gzip", "Content-Range": "bytes 5-6/7"} | marks
    assert get(b"\x0b\x80", later, 206).reply.status == (502, 206)[passes]


@pytest.mark.parametrize(
    ("coding", "compress"),
    [("br", lambda data: brotli.compress(data, quality=1)), ("zstd", zstandard.compress)],
)
def test_a_file_in_another_coding_is_searched(get, coding, compress):
    headers, clean = {"Content-Encoding": coding, "ETag": '"1"'}, compress(b"a line\n" * 99_999)
    assert get([clean[:9], clean[9:]], headers).reply.body == clean
    echo = compress(b"a line\n" * 99_999 + REAL)
    assert get([echo[:9], echo[9:]], headers).event["reason"] == "secret_in_response"
    assert get(b"\xff" * 99, headers).event["reason"] == "unreadable_response"


def test_boto3_downloads_a_gzipped_object_in_ranges(cloud):  # noqa: F811
    stored = gzip.compress(os.urandom(9 * 2**20), 0)

    def respond(request):
        headers = {"Content-Encoding": "gzip"} | STORED
        if request.method == "HEAD":
            return Reply(None, {**headers, "Content-Length": str(len(stored))})
        first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", request["range"]).groups()
        last = int(last or len(stored) - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(stored)}"
        return Reply(stored[int(first) : last + 1], headers, 206)

    cloud.server.respond, file = aws.checking(respond), io.BytesIO()
    cloud.client().download_fileobj("mine", "k", file)
    assert file.getvalue() == stored
    assert sum(bool(request["range"]) for request in cloud.server.requests) == 2
