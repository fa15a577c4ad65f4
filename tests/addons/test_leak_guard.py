import base64
import gzip
import json
import random
import string
from contextlib import suppress
from urllib.parse import urlencode

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.checks import assert_refused, whole_requests
from tests.support.waiting import wait_for
from tests.support.websocket import WebSocket, echo_messages

GRPC = {"content-type": "application/grpc"}


def made_up(prefix, count, alphabet=string.ascii_letters + string.digits):
    return prefix + "".join(random.Random(prefix).choices(alphabet, k=count))


def private_key(form):
    key = ec.generate_private_key(ec.SECP256R1())
    kind = getattr(serialization.PrivateFormat, form)
    pem = key.private_bytes(serialization.Encoding.PEM, kind, serialization.NoEncryption())
    return pem.decode()


TOKEN = made_up("ghp_", 36)
LEAKS = [
    *map(private_key, ("PKCS8", "TraditionalOpenSSL", "OpenSSH")),
    TOKEN,
    *(made_up(prefix, 82) for prefix in ("github_pat_", "sk-ant-", "sk-proj-", "pypi-AgE")),
    *(made_up(prefix, 36) for prefix in ("glpat-", "sk_live_", "hf_", "npm_", "xoxb-1")),
    ".".join([made_up("ghs_123456_eyJ", 30), made_up("eyJ", 60), made_up("", 60)]),
    made_up("AIza", 35),
    made_up("AKIA", 16, string.ascii_uppercase),
]


@pytest.fixture
def api(gate, origins):
    origin = origins.h2(name="guarded.test")
    gate.load(allow=[origin.rule()])
    return origin


def framed(message, flag=b"\0"):
    return flag + len(message).to_bytes(4) + message


def test_keys_and_tokens_do_not_leave_in_any_usual_wrapping(gate, api, connect):
    client = connect(api)
    for leak in LEAKS:
        text = f"see:\n{leak}\nthanks"
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        for headers, body in (
            ({}, [text[:12].encode(), text[12:].encode()]),
            ({"Content-Type": "application/json"}, json.dumps({"prompt": text}).encode()),
            ({"Content-Encoding": "gzip"}, gzip.compress(text.encode())),
            (form, urlencode({"prompt": text}).encode()),
        ):
            reply = client.request("POST", "/", headers, body)
            assert (reply.status, reply.reason) == (403, "addon_refused"), (leak, headers)
    assert api.untouched
    assert b"holds an AWS access key" in reply.body
    assert_refused(gate, reply, "addon_refused", detail="leak-guard")
    assert TOKEN not in gate.stderr + gate.audit_file.read_text()


def test_placeholders_and_ordinary_data_pass(gate, api, connect):
    shapes = {"A": {"prefix": "ghp_"}, "B": {"prefix": "sk-ant-", "length": 108}}
    shapes["C"] = {"prefix": "AIza", "length": 39}
    gate.load(allow=[api.rule()], secrets={n: api.secret(**shape) for n, shape in shapes.items()})
    noise = random.Random(1).randbytes(2**21)
    bodies = [
        json.dumps({name: gate.placeholder(name) for name in shapes}).encode(),
        f"if line == {LEAKS[0].splitlines()[0]!r}: return read_key(lines)".encode(),
        b"task-" + b"long-name-" * 9,
        noise,
        base64.b64encode(noise),
    ]
    client = connect(api)
    assert [client.request("POST", body=body).status for body in bodies] == [200] * len(bodies)
    assert [request.body for request in api.requests] == bodies
    assert client.request("POST", body=bodies[0] + TOKEN.encode()).status == 403


@pytest.mark.parametrize(
    "last",
    [
        framed(TOKEN.encode()),
        framed(gzip.compress(TOKEN.encode()), b"\1"),
        b"\0\0\0\1\0" + TOKEN.encode(),
    ],
    ids=["plain", "compressed", "cut short"],
)
def test_grpc_is_read_message_by_message(gate, api, last):
    client = gate.open_h2(api)
    stream = client.start("POST", "/Chat", GRPC)
    client.send_data(stream, framed(b"harmless"))
    wait_for(lambda: b"harmless" in api.received, "the first message")
    client.send_body(stream, [last[:20], last[20:]])
    assert client.read(stream)["grpc-status"] == "7"
    assert last[:20] not in api.received and not whole_requests(api)


def test_unfinished_grpc_messages_are_bounded_together_and_give_their_room_back(gate, api):
    message = framed(bytes(4 * 2**20))
    clients = [gate.open_h2(api) for _ in range(9)]
    for client in clients:
        with suppress(ConnectionError):
            client.send_data(client.start("POST", "/Chat", GRPC), message[:-1])
    gate.events(1, reason="addon_refused")
    gate.says("would wait beside too many others")
    gate.hang_up()
    gate.events(len(clients), path="/Chat")
    assert gate.open_h2(api).request("POST", "/Whole", GRPC, message).status == 200
    assert whole_requests(api) == ["/Whole"] and api.requests[-1].body == message


def test_the_place_in_a_long_body_makes_no_difference(gate, api):
    gate.load(allow=[api.rule()], secrets={"A": api.secret(prefix="ghp_", length=60)})
    client = gate.open(api)
    for border in (128 * 1024, 132 * 1024):
        for before in (0, 2, 20, 45):
            for text, status in ((TOKEN, 403), (gate.placeholder("A"), 200)):
                body = " " * (border - before) + text + " " * 9000
                assert client.request("POST", body=body.encode()).status == status


def test_a_content_type_does_not_get_a_body_past(gate, api, connect):
    for kind in ("application/grpc", "application/grpc-web", "text/event-stream"):
        reply = connect(api).request("POST", "/", {"Content-Type": kind}, TOKEN.encode())
        assert reply.reason == "addon_refused"
    assert TOKEN.encode() not in api.received


def test_a_websocket_ends_at_a_token(gate, origins):
    chat = origins.https(script=echo_messages, name="guarded.test")
    gate.load(allow=[chat.rule()])
    socket = WebSocket.open(gate.open(chat))
    assert socket.send("hello").receive() == "hello"
    wait_for(lambda: chat.received, "the first message")
    before = len(chat.received)
    assert socket.send(TOKEN).receive() is None
    gate.event(reason="addon_refused", websocket=True)
    assert len(chat.received) == before
