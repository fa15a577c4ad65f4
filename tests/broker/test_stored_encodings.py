"""An object store sends back the Content-Encoding that an uploader gave, whatever was offered."""

import gzip
import io
import os
import re

import pytest

from tests.broker import aws
from tests.broker.test_sigv4 import cloud  # noqa: F401
from tests.exchange.driver import Driver, secret
from tests.support.canary import SECRETS
from tests.support.wire import Reply

REAL = SECRETS["API_KEY"].encode()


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


@pytest.mark.parametrize(("tag", "status"), [('"1"', 200), ('W/"1"', 502), ("", 502)])
def test_only_a_stored_object_passes_without_being_decoded(get, tag, status):
    assert get(b"\x0b\x80", {"Content-Encoding": "br", "ETag": tag}).reply.status == status
    later = {"Content-Encoding": "gzip", "Content-Range": "bytes 5-6/7", "ETag": tag}
    assert get(b"\x0b\x80", later, 206).reply.status == (206 if status == 200 else 502)


def test_boto3_downloads_a_gzipped_object_in_ranges(cloud):  # noqa: F811
    stored = gzip.compress(os.urandom(9 * 2**20), 0)

    def respond(request):
        headers = {"Content-Encoding": "gzip", "ETag": '"1"'}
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
