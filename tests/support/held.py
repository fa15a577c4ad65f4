"""A long-lived connection of each kind, which a test can probe for life."""

import queue
from contextlib import suppress

from tests.support.origins import echo
from tests.support.websocket import WebSocket, echo_messages
from tests.support.wire import Reply

KINDS = ("download", "http2", "websocket", "tcp", "passthrough")


class Held:
    """Put `rule` in the policy, then open(). receive() waits, and is false once it has ended."""

    def __init__(self, kind, origins, name="api.test"):
        self.kind = kind
        self._feed = queue.SimpleQueue()
        if kind == "tcp":
            self.origin = origins.tcp(name=name)
        else:
            script = {"websocket": echo_messages, "passthrough": echo}.get(kind)
            make = origins.h2 if kind == "http2" else origins.https
            self.origin = make(
                lambda _: Reply(iter(self._feed.get, None)), script=script, name=name
            )
        self.rule = self.origin.rule(**({"tls": "passthrough"} if kind == "passthrough" else {}))

    def open(self, gate, pki):
        if self.kind == "http2":
            client = gate.open_h2(self.origin)
            stream = client.start(end=True)
            self._follow(client.read_head(stream), client.stream_body(stream))
            return self
        wire = gate.open(self.origin, trust=pki.file if self.kind == "passthrough" else None)
        if self.kind == "download":
            reply = wire.send_request().read_head()
            self._follow(reply, wire.stream_body(reply))
        elif self.kind == "websocket":
            socket = WebSocket.open(wire)
            self._send, self.receive = socket.send, lambda: socket.receive() == b"\n"
        else:
            self._send, self.receive = wire.send, wire.recv
        return self

    def _follow(self, reply, body):
        def receive():
            piece = next(body, None)
            assert not reply.complete, "a cut response passed for a whole one"
            return piece

        self._send, self.receive = self._feed.put, receive

    def carries(self):
        self._send(b"\n")
        return bool(self.receive())

    def assert_ends(self):
        with suppress(ConnectionError):
            assert not self.carries()
