"""Multipart passes as real clients write it, and not where origins would read it differently."""

import subprocess
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

import pytest
from urllib3 import encode_multipart_formdata

from gatekeeper.exchange import multipart
from gatekeeper.exchange.refusal import Refusal
from tests.support.programs import require

TYPE = b"multipart/form-data; boundary=b"
FORM = b"Content-Disposition: form-data; "


def fields(data, kind):
    return (field[:2] for field in multipart.fields(data, kind))


def body(head, value=b"DELETE", boundary=b"b"):
    return b"--%b\r\n%b\r\n\r\n%b\r\n--%b--\r\n" % (boundary, head, value, boundary)


@pytest.mark.parametrize(
    "boundary", ["----WebKitFormBoundary7MA4", "axios-1.7-boundary-Ab", "Boundary-12", "=_a b"]
)
def test_a_boundary_may_say_boundary(boundary):
    sent = [("a[b]", "1\r\n--"), ("file", ('x"; é.txt', b"\r\n\r\n\0")), ("empty", "")]
    data, _ = encode_multipart_formdata(sent, boundary)
    kind = f'multipart/form-data; charset=utf-8; boundary="{boundary}"'.encode()
    expected = [(b"a[b]", b"1\r\n--"), (b"file", b"\r\n\r\n\0"), (b"empty", b"")]
    assert list(fields(data, kind)) == expected


@pytest.mark.parametrize(
    "head",
    [
        b"content-disposition: form-data; name=_method; filename=a; filename*=utf-8''a",
        b'Content-Type: text/plain\r\nCONTENT-DISPOSITION:form-data;filename="\\"";NAME="_method"',
        FORM + b'name="_method"\r\nContent-Transfer-Encoding: 8bit',
        b"Content-ID: _method",
    ],
)
def test_a_name_is_found_in_any_plain_head(head):
    assert list(fields(b"A preamble.\r\n" + body(head), TYPE)) == [(b"_method", b"DELETE")]


@pytest.mark.parametrize("name", ["hostname=a.log", "out/username=b/0", "content-disposition.js"])
def test_a_file_may_be_named_like_a_part_of_the_head(name):
    data, kind = encode_multipart_formdata([("file", (name, b"x"))])
    assert list(fields(data, kind.encode())) == [(b"file", b"x")]


def test_related_parts_need_no_names_and_no_carriage_returns():
    message = MIMEMultipart("related", _subparts=[MIMEText("{}"), MIMEText("file")])
    data = message.as_bytes().partition(b"\n\n")[2]
    assert b"\r" not in data
    assert list(fields(data, message["Content-Type"].encode())) == []


@pytest.mark.parametrize(
    "data",
    [
        body(FORM + b'name= "_method"'),
        body(FORM + b"name='_method'"),
        body(FORM + b'name="_m\\ethod"'),
        body(FORM + b'name="_me"thod'),
        body(FORM + b'name="=?utf-8?q?=5Fmethod?="'),
        body(FORM + b'name*0="_me"; name*1="thod"'),
        body(FORM + b"name*=utf-8''_method; name=\"a\""),
        body(FORM + b'name="a"; name = "_method"'),
        body(FORM + b'name="a"; filename="; name=_method"'),
        body(FORM + b'filename="a/name=_method"; name="a"'),
        body(b"X: content-disposition\r\n" + FORM + b'name="a"; name="_method"'),
        body(FORM + b"name=_method/x"),
        body(FORM + b"name=_method=x; xname=a"),
        body(FORM + "name\u2028=_method".encode()),
        body(FORM + b"name=_me\r\nthod"),
        body(FORM + b"x=y\r\n ;name=_method"),
        body(FORM + b"name=a\nX: y"),
        body(FORM + b"name=a\r\n" + FORM + b"name=_method"),
        body(b'Content-Disposition: name="_method"'),
        body(b"X: a\r" + FORM + b"name=a\r\rb\r\n" + FORM + b"name=_method"),
        body(b"X-" + FORM + b"name=_method"),
        body(FORM + b"name=_method\r\nContent-Transfer-Encoding: base64", b"REVMRVRF"),
        body(FORM + b"name=_method", b"DELETE\r\n--bc"),
        body(FORM + b"name=a", b"x--b\r\n" + FORM + b"name=_method\r\n\r\nDELETE"),
        body(FORM + b"name=a").replace(b"\r", b""),
        body(FORM + b"name=a") + body(FORM + b"name=_method"),
        FORM + b"name=_method\r\n\r\nDELETE\r\n" + body(FORM + b"name=a"),
        b"--b\r\n\r\n" + FORM + b"name=_method\r\n\r\nDELETE\r\n--b--",
        body(FORM + b"name=a")[:-5],
    ],
)
def test_a_body_with_several_readings_is_refused(data):
    with pytest.raises(Refusal, match="not plain multipart"):
        list(fields(data, TYPE))


@pytest.mark.parametrize(
    "parameters",
    [
        b"",
        b"; boundary=b; boundary=c",
        b"; boundary=b; boundary*=utf-8''c",
        b"; xboundary=c; boundary=b",
        b'; x="boundary"; y=c; boundary=b',
        b"; Boundary=b; x=boundary; y=c",
        b"; boundary=b,c",
    ],
)
def test_a_type_with_several_readings_is_refused(parameters):
    with pytest.raises(Refusal, match="one plain boundary"):
        list(fields(body(FORM + b"name=a"), b"multipart/form-data" + parameters))


def test_curl_s_upload_passes_a_rule_for_post_and_its_override_does_not(gate, origins, tmp_path):
    require("curl")
    origin = origins.http()
    gate.load(allow=[origin.rule(methods=["POST"])])
    (file := tmp_path / "a b.bin").write_bytes(bytes(range(256)))

    def post(field):
        command = ["curl", "-qs", "-o/dev/null", "-w%{http_code}", "-x", gate.url, "--noproxy", ""]
        return subprocess.check_output([*command, "-F", f"f=@{file}", "-F", field, origin.url])

    assert post("_method=DELETE") == b"403" and origin.untouched
    assert post("note=fine") == b"200" and bytes(range(256)) in origin.requests[0].body
