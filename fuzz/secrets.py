"""Where a secret goes out other than in a header: AWS signatures and WebSocket messages."""

import json
import re
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import unquote_to_bytes

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from fuzz.content import upstream_of_bytes
from fuzz.pieces import PLACEHOLDER, SECRET, Target, pieces
from gatekeeper.exchange.message import unpack
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.websocket import Message, Swapper
from gatekeeper.identity import LOCAL, SandboxIdentity
from gatekeeper.limits import MIB
from gatekeeper.policy import loads

AWS_POLICY = """
allow: [api.test, other.test]
secrets:
  AWS_SECRET_ACCESS_KEY:
    from: env:FUZZ_KEY
    hosts: [api.test]
    paths: [/open/**]
    aws: {services: [s3], regions: [eu-west-1]}
"""
SIGNER = SandboxIdentity(LOCAL, loads(AWS_POLICY), b"k" * 64)
(KEY_ID,) = SIGNER.keyring.signers
LOGIN = {"key_id": "MADEUPID", "secret_key": SECRET.decode(), "session_token": "made-up-token"}
SECRET_STORE = SimpleNamespace(
    value=lambda *_: json.dumps(LOGIN).encode(), known=lambda *_, **__: ()
)
SIGNED = re.compile(
    rb"AWS4-HMAC-SHA256 Credential=MADEUPID/\d{8}/eu-west-1/s3/aws4_request, "
    rb"SignedHeaders=(\S+), Signature=(\w{64})"
).fullmatch
# Other targets have several spellings, and botocore signs the one that it is given.
CANONICAL = re.compile(rb"[\w/.-]+(\?\w+=\w*)?").fullmatch


def signatures(data):
    if b"MADEUP" in data or b"made-up" in data:
        return
    for host in ("api.test", "other.test"):
        if not (
            found := upstream_of_bytes(data.replace(b"$K", KEY_ID), host, SIGNER, SECRET_STORE)
        ):
            continue
        request, body = found
        sent = request.target + request.fields + (body or b"")
        assert SECRET not in sent
        if b"MADEUP" not in sent and b"made-up" not in sent:
            continue
        assert host == "api.test" and request.target.startswith(b"/open")
        fields = [(name.lower(), value) for name, value in unpack(request.fields)]
        [login] = (SIGNED(value) for name, value in fields if name == b"authorization")
        assert login and KEY_ID in data.replace(b"$K", KEY_ID)
        names = {name for name, _ in fields}
        assert {name for name in names if name.startswith(b"x-amz-")} < {*login[1].split(b";")}
        query = request.target.partition(b"?")[2].split(b"&")
        names |= {unquote_to_bytes(pair.split(b"=")[0]).lower() for pair in query if b"=" in pair}
        assert b"x-amz-copy-source" not in names
        assert not dict(fields).get(b"x-amz-content-sha256", b"").startswith(b"STREAMING-AWS4")
        if CANONICAL(request.target) and request.fields.isascii():
            assert login[2].decode() == by_botocore(request, body, fields, login[1].split(b";"))


def by_botocore(request, body, fields, names):
    class Signer(S3SigV4Auth):
        def headers_to_sign(self, request):
            return request.headers

    copy = AWSRequest(request.method.decode(), f"https://api.test{request.target.decode()}")
    copy.data = body or b""
    for name, value in fields:
        if name in names:
            copy.headers[name.decode()] = value.decode()
    copy.context["timestamp"] = copy.headers["x-amz-date"]
    signer = Signer(Credentials("MADEUPID", SECRET.decode()), "s3", "eu-west-1")
    _, rest = signer.canonical_request(copy).split("\n", 1)  # it would capitalise the method
    return signer.signature(signer.string_to_sign(copy, f"{copy.method}\n{rest}"), copy)


AWKWARD = SECRET + b'"\\'
TEXT = 1
MASKED = bytes(byte ^ 1 for byte in range(256))


def frame(first, payload):
    size = (
        bytes([0x80 | len(payload)]) if len(payload) < 126 else b"\xfe" + len(payload).to_bytes(2)
    )
    return bytes([first]) + size + b"\1\1\1\1" + payload.translate(MASKED)


def read_frames(data):
    """Whole messages and control frames, as (opcode, payload). RFC 6455, 5.2."""
    found, opcode, message = [], None, b""
    while data:
        assert data[1] & 0x80, "a client's frame must be masked"
        at = {0xFE: 4, 0xFF: 10}.get(data[1], 2)
        size = int.from_bytes(data[2:at]) if at > 2 else data[1] & 0x7F
        mask = int.from_bytes((data[at : at + 4] * (size // 4 + 1))[:size])
        payload = (int.from_bytes(data[at + 4 : at + 4 + size]) ^ mask).to_bytes(size)
        first, data = data[0], data[at + 4 + size :]
        if first & 0x0F == 8:
            break  # nothing counts after a close
        if first & 8:
            found.append((first & 0x0F, payload))
            continue
        opcode, message = first & 0x0F or opcode, message + payload
        if first & 0x80:
            found.append((opcode, message))
            message = b""
    return found


def as_json(text):
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(text.decode(), object_pairs_hook=tuple))
    return None


def swapped(data):
    """Each line of the bytes is a frame: its first byte, then its payload."""
    lines = data.replace(b"$A", PLACEHOLDER[:9]).replace(b"$B", PLACEHOLDER[9:]).split(b"\n")
    frames = b"".join(frame(line[0], line[1:60_000]) for line in lines if line)
    swapper = Swapper({"KEY": (PLACEHOLDER, AWKWARD)}, MIB)
    out, named = b"", []
    try:
        for item in (item for piece in pieces(frames) for item in swapper.messages.feed(piece)):
            if isinstance(item, Message):
                message, names = swapper.swap(item)
                out += b"".join(swapper.messages.write_in_frames(message))
                named += names
            else:
                out += item
    except Refusal:
        return
    used = False
    for (opcode, before), after in zip(read_frames(frames), read_frames(out), strict=True):
        if opcode != TEXT or PLACEHOLDER not in before:
            assert after == (opcode, before)
            continue
        used, escaped = True, json.dumps(AWKWARD.decode())[1:-1]
        assert after in [
            (TEXT, before.replace(PLACEHOLDER, v)) for v in (AWKWARD, escaped.encode())
        ]
        if document := as_json(before):
            assert as_json(after[1]) == document.replace(PLACEHOLDER.decode(), escaped)
    assert named or not used


HEAD = (
    b"%b HTTP/1.1\r\nHost: $H\r\nAuthorization: AWS4-HMAC-SHA256 Credential=$K/20260101/eu-west-1"
    b"/s3/aws4_request, SignedHeaders=host;range, Signature=" + b"0" * 64 + b"\r\n%b\r\n"
)
TARGETS = {
    "sigv4": Target(
        signatures,
        [
            HEAD % (b"GET /open/a?b=c", b"Range: a  b\r\nX-Amz-Date: 1\r\nRange: c\r\n"),
            HEAD % (b"PUT /open/a", b"Content-Length: 1\r\nX-Amz-Security-Token: a\r\n") + b"a",
            HEAD % (b"PUT /open/%41", b"X-Amz-Content-Sha256: UNSIGNED-PAYLOAD\r\n"),
            HEAD % (b"PUT /open/a?x-amz-copy-source=a", b"X-Amz-Copy-Source: a\r\n"),
            b"GET /open/?X-Amz-Credential=$K/a HTTP/1.1\r\nHost: $H\r\n\r\n",
        ],
    ),
    "websocket": Target(
        swapped,
        [b'\x01{"a": "$A\n\x89$A$B\n\x80$B"}', b"\x82$A$B\n\x81auth $A$B\n\x88\x03\xe8a"],
    ),
}
