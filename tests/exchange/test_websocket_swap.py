"""`in: [websocket]`, with a real client and server."""

import json
import queue
import threading

import pytest
import websockets.sync.client
import websockets.sync.server

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.websocket import FRAME_BYTES, Message, Swapper
from tests.support.canary import SECRETS
from tests.support.origins import LOOPBACK


@pytest.fixture
def echo(pki):
    """Its port, and the messages that have reached it."""
    arrived = queue.Queue()

    def handle(socket):
        for message in socket:
            arrived.put(message)
            socket.send(message)

    with websockets.sync.server.serve(
        handle, "127.0.0.1", 0, ssl=pki.server_context("api.test")
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1], arrived


@pytest.mark.parametrize("declared", [True, False])
def test_a_placeholder_is_swapped_in_text_messages_only_where_declared(gate, echo, declared):
    port, arrived = echo
    host, real = f"api.test:{port}", SECRETS["API_KEY"]
    secret = {"from": "env:API_KEY", "hosts": [host], **({"in": "websocket"} if declared else {})}
    gate.load(allow=[{"host": host, "private": LOOPBACK}], secrets={"API_KEY": secret})
    login = json.dumps({"token": gate.placeholder()})

    with websockets.sync.client.connect(
        f"wss://{host}/", proxy=gate.url, ssl=gate.tls_context()
    ) as socket:
        socket.send([login[:20], login[20:]])
        assert json.loads(arrived.get(timeout=30))["token"] == (
            real if declared else gate.placeholder()
        )
        assert json.loads(socket.recv(30))["token"] == (
            "*" * len(real) if declared else gate.placeholder()
        )
        socket.send(login.encode())
        assert arrived.get(timeout=30) == socket.recv(30) == login.encode()
        assert socket.ping().wait(30)
    assert socket.close_code == 1000
    assert gate.event(port=port).get("secrets") == (["API_KEY"] if declared else None)


@pytest.mark.parametrize("wrap", [str, lambda text: [text]], ids=["string", "array"])
def test_a_secret_is_escaped_in_any_json_message(wrap):
    swapper = Swapper({"KEY": (b"placeholder", b'a"b\\')}, 1000)
    message = Message(json.dumps(wrap("placeholder")).encode(), is_text=True)
    assert json.loads(swapper.swap(message)[0].content) == wrap('a"b\\')


def test_a_placeholder_is_found_across_the_slices_of_a_search():
    swapper = Swapper({"KEY": (b"a/b", b"value")}, 1000)
    for before in range(FRAME_BYTES - 10, FRAME_BYTES + 30):
        text = b"x" * before + b"a\\u002fb a/b"
        swapped = Message(b"x" * before + b"value value", True)
        assert swapper.swap(Message(text, True)) == (swapped, ["KEY"])


def test_repeating_a_placeholder_cannot_multiply_a_message():
    swapper = Swapper({"KEY": (b"placeholder", b"v" * 2000)}, 1000)
    assert len(swapper.swap(Message(b"placeholder" * 100, True))[0].content) == 200_000
    with pytest.raises(Refusal, match="body_too_large"):
        swapper.swap(Message(b"placeholder" * 1000, True))
