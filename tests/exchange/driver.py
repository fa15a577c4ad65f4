"""Takes one request and its response through an Exchange, in this process and without a socket.

    driver = drive(allow=["api.test"], secrets={"API_KEY": secret()})
    result = driver.send("GET", "/", {"X-Api-Key": driver.placeholder()})
    assert result.upstream["x-api-key"] == SECRETS["API_KEY"]

Every result is searched for secrets, as the wire tests' harness does.
"""

from dataclasses import dataclass
from urllib.parse import urlsplit

import msgspec

from gatekeeper.broker.store import SecretStore
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.message import RequestHead, ResponseHead, pack, unpack
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.limits import Limits
from gatekeeper.policy import loads
from gatekeeper.proxy.secrets import fetch_secrets
from tests.support.canary import assert_clean
from tests.support.gate import policy_text
from tests.support.wire import Message, Reply, as_bytes, as_pairs


def secret(variable="API_KEY", host="api.test", **options):
    return {"from": f"env:{variable}", "hosts": [host], **options}


def rule(host="api.test", **options):
    return {"host": host, **options}


@dataclass
class Result:
    upstream: Message | None = None  # This is what the origin got. None means that nothing left.
    reply: Message | None = None  # This is what the client got.
    event: dict | None = None

    def assert_refused(self, reason, **fields):
        """Nothing left, and both the client and the log were told why."""
        assert (self.reply.status, self.reply.reason) == (403, reason), self.reply
        assert self.upstream is None
        expected = {"verdict": "deny", "reason": reason, **fields}
        assert {key: self.event.get(key) for key in expected} == expected

    def assert_allowed(self):
        assert (self.reply.status, self.event["verdict"]) == (200, "allow"), self.reply
        return self.upstream


class Driver:
    def __init__(self, version, observe=False, **sections):
        self.version, self._observe = version, observe
        self.sandbox = SandboxIdentity("job", loads(policy_text(**sections)), b"key")
        self.store = SecretStore()

    def placeholder(self, name="API_KEY"):
        return next(p.decode() for p, s in self.sandbox.keyring.secrets.items() if s.name == name)

    def head(self, method, target, headers=(), body=None, url="https://api.test"):
        """A body of bytes has a length, and a list of pieces has none."""
        fields = [("Host", urlsplit(url).netloc), *as_pairs(headers)]
        if isinstance(body, bytes):
            fields.append(("Content-Length", len(body)))
        elif body is not None and self.version == "1.1":
            fields.append(("Transfer-Encoding", "chunked"))
        length = None if body and self.version == "2" else 0
        return RequestHead(
            method.encode(), as_bytes(target), self.version, self._pack(fields), length
        )

    def exchange(self, head, url="https://api.test"):
        place = urlsplit(url)
        port = place.port or {"http": 80, "https": 443}[place.scheme]
        client_info = ClientInfo("127.0.0.1", self.sandbox, place.scheme, place.hostname, port)
        return Exchange(client_info, self.sandbox, head, Limits(), self._observe)

    def send(
        self, method="GET", target="/", headers=(), body=None, url="https://api.test", reply=None
    ):
        exchange = self.exchange(self.head(method, target, headers, body, url), url)
        result, refusal = Result(), None
        try:
            result.upstream = self._send_request(exchange, _pieces(body))
            self._receive(exchange, reply or Reply(), result)
        except Refusal as error:
            refusal = error
            if result.reply is None:
                head, text = refusal.answer(asked=exchange.request.fields)
                result.reply = Message(status=head.status, headers=_texts(head.fields), body=text)
        result.event = msgspec.to_builtins(exchange.event(refusal))
        assert_clean(result.reply.body, "the response's body")
        assert_clean(repr((result.reply.headers, result.reply.trailers)).encode(), "its fields")
        assert_clean(msgspec.json.encode(result.event), "the event")
        return result

    def _send_request(self, exchange, pieces):
        exchange.judge()
        verdict, body = exchange.verdict, b"".join(pieces)
        held = self._hold(verdict, pieces) if verdict.body_uses else None
        if held is not None:
            exchange.read_body(held)
        head, held = exchange.build_upstream_request(fetch_secrets(self.store, verdict), held)
        exchange.mark_sent()
        target, body = head.target.decode("latin-1"), body if held is None else held
        assert head.length in (None, len(body))
        return Message(head.method.decode(), target, headers=_texts(head.fields), body=body)

    def _hold(self, verdict, pieces):
        """Returns the whole body, or None if its start was enough."""
        held = b""
        for number, piece in enumerate(pieces, 1):
            if verdict.judge_body_start(piece, number == len(pieces)):
                return None
            held += piece
            verdict.check_body_size(len(held))
        return held

    def _receive(self, exchange, reply, result):
        fields = as_pairs(reply.headers)
        if isinstance(reply.body, bytes):
            fields.append(("Content-Length", len(reply.body)))
        head = ResponseHead(reply.status, b"", self.version, self._pack(fields))
        exchange.read_response(head, [result.upstream.body])
        seen, pieces = Message(status=head.status, headers=_texts(head.fields)), _pieces(reply.body)
        if not (exchange.token_response and exchange.token_response.holds_head):
            result.reply = seen
        for number, piece in enumerate(pieces, 1):
            last = number == len(pieces)
            if exchange.token_response and (piece := exchange.seal_tokens(piece, last)) is None:
                continue
            seen.body += exchange.scrubber.feed(piece, last) if exchange.scrubber else piece
            seen.headers, result.reply = _texts(head.fields), seen
        seen.trailers = _texts(exchange.read_trailers(self._pack(as_pairs(reply.trailers))))
        seen.complete = True

    def _pack(self, fields):
        case = bytes.lower if self.version == "2" else bytes
        return pack((case(as_bytes(name)), as_bytes(str(value))) for name, value in fields)


def _pieces(body):
    return [body] if isinstance(body, bytes) else list(body or ())


def _texts(fields):
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in unpack(fields)]
