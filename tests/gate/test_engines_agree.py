"""Generated conversations go through both engines, and nobody can tell which was which."""

import gzip
import random
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

import pytest

from tests.support.canary import SECRETS
from tests.support.gate import ENGINES, Gate
from tests.support.wire import head

REAL = SECRETS["API_KEY"].encode()
PLACEHOLDER = b"<placeholder>"
VARYING = ("time", "id", "client", "duration_ms", "policy", "rule", "detail")
VARYING += ("chain", "follows", "opens_file", "signature")  # Each log has a hash chain of its own.
VARYING += ("chain", "follows", "opens_file", "signature")
ORIGIN_FAULTS = ("cut", "until close", "response")
CLIENT_STOPS = ("half close", "cut upload")

ORDINARY_FIELDS = [
    ("Accept", "*/*"),
    ("x-repeat", "1"),
    ("X-Repeat", "2"),
    ("X-Spaced", " \tpadded\t "),
    ("X-Empty", ""),
    ("X-Latin", "caf\xe9"),
    ("Cookie", "a=b"),
    ("Accept-Encoding", "br, gzip"),
    ("Connection", "keep-alive, x-repeat"),
    ("Proxy-Connection", "keep-alive"),
    ("TE", "trailers"),
    ("Alt-Svc", "clear"),
]
JUDGED_FIELDS = [
    ("Authorization", "Bearer <placeholder>"),
    ("X-Api-Key", "<placeholder>"),
    ("X-Api-Key", "someone-else-s"),
    ("X-HTTP-Method-Override", "DELETE"),
    ("Content-Type", "application/x-www-form-urlencoded"),
]
BROKEN_FIELDS = [
    ("Content-Length", "+1"),
    ("Content-Length ", "1"),
    ("Transfer-Encoding", "identity"),
    ("X-Folded", "a\r\n b"),
    ("X-Bare", "a\nb: c"),
    ("X-Nul", "a\0"),
    ("Bad Name", "a"),
]


@dataclass
class Exchange:
    method: str
    request: bytes
    response: list  # of pieces
    origin_closes: bool
    client_stops: bool  # it closes its half once this request, whole or not, is sent


def cut_up(dice, data):
    cuts = sorted(dice.randrange(len(data) + 1) for _ in range(dice.choice([0, 0, 1, 3, 12])))
    return [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True) if a < b]


def framed(dice, body, framing):
    if framing == "length":
        return [(dice.choice(["Content-Length", "content-length"]), len(body))], body
    if framing == "chunked":
        size = dice.choice([b"%x", b"%X", b"00%x", b"%x;note=1"])
        chunks = b"".join(size % len(p) + b"\r\n" + p + b"\r\n" for p in cut_up(dice, body))
        end = head("0", dice.choice([[], [], [("X-Sum", "7")]]))
        return [("Transfer-Encoding", dice.choice(["chunked", "Chunked"]))], chunks + end
    return [], body


def some_body(dice):
    return dice.choice(
        [b"", b"a=1", b"_method=DELETE", b"0\r\n\r\nGET / HTTP/1.1\r\n\r\n", dice.randbytes(40_000)]
    )


def some_request(dice, number, prefix, authority, fault):
    method = dice.choice(["GET", "GET", "GET", "POST", "POST", "PUT", "HEAD", "DELETE", "FROB"])
    path = dice.choice(["/open/a"] * 6 + ["/open/%2f;b?q=1", "/open/../shut", "/shut"])
    fields = [("Host", "other.test" if dice.random() < 0.03 else authority), ("X-Number", number)]
    fields += dice.sample(ORDINARY_FIELDS, dice.randrange(4))
    fields += dice.sample(JUDGED_FIELDS, dice.choice([0, 0, 1]))
    framing = dice.choice(["length", "chunked"] if method[0] == "P" else [None] * 5 + ["length"])
    framing_fields, body = framed(dice, some_body(dice) if framing else b"", framing)
    fields += framing_fields + ([dice.choice(BROKEN_FIELDS)] if fault == "request" else [])
    dice.shuffle(fields)
    version = "1.0" if fault == "old client" else "1.1"
    return method, head(f"{method} {prefix}{path} HTTP/{version}", fields) + body


def some_response(dice, method, has_secret, fault):
    status = dice.choice([200] * 5 + [204, 304, 404, 500])
    fields = dice.sample(ORDINARY_FIELDS, dice.randrange(3))
    body = some_body(dice)
    if dice.random() < 0.15:
        fields, body = [*fields, ("Content-Encoding", "gzip")], gzip.compress(body, mtime=0)
    elif has_secret and dice.random() < 0.3:
        fields, body = [*fields, ("X-Seen", REAL.decode())], body + b" " + REAL
    framing = None if fault == "until close" else dice.choice(["length", "chunked"])
    framing_fields, body = framed(dice, body, framing)
    fields += [] if status == 204 else framing_fields
    fields += [dice.choice(BROKEN_FIELDS)] if fault == "response" else []
    data = head(f"HTTP/1.1 {status} {dice.choice(['OK', 'Fine by me', ''])}", fields)
    data += b"" if method == "HEAD" or status in (204, 304) else body
    if fault == "cut":
        data = data[: dice.randrange(1, len(data))]
    hints = head("HTTP/1.1 103 Early Hints", {"Link": "</a>"}) if dice.random() < 0.1 else b""
    return cut_up(dice, hints + data)


def conversation(dice, origin):
    """Only the last exchange can be one that ends the connection."""
    prefix = origin.url if origin.scheme == "http" else ""
    last = dice.choice([None, *ORIGIN_FAULTS, *CLIENT_STOPS, "request", "old client"])
    for number, fault in enumerate([None] * dice.randrange(4) + [last]):
        method, request = some_request(dice, number, prefix, origin.authority, fault)
        response = some_response(dice, method, origin.scheme == "https", fault)
        if fault == "cut upload" and not request.endswith(b"\r\n\r\n"):
            request = request[:-1]
        yield Exchange(method, request, response, fault in ORIGIN_FAULTS, fault in CLIENT_STOPS)


def play(gate, placeholder, origin, exchanges, seed):
    """What the client, the origin and the audit log each saw."""
    dice = random.Random(seed)
    arrived = []

    def script(wire):
        while (request := wire.read_request()).complete:
            arrived.append(request)
            exchange = exchanges[int(request["x-number"])]
            for piece in exchange.response:
                wire.send(piece)
            if exchange.origin_closes:
                return

    for wire in origin.connections:  # a kept one would still run the last script
        wire.close()
    origin.script = script
    gate.forget_events()
    wire, replies = gate.open(origin), []
    requests = [e.request.replace(PLACEHOLDER, placeholder) for e in exchanges]
    pipelined = dice.random() < 0.5
    with suppress(ConnectionError):
        for number, exchange in enumerate(exchanges):
            if not pipelined or number == 0:
                for piece in cut_up(dice, b"".join(requests) if pipelined else requests[number]):
                    wire.send(piece)
                if exchanges[-1 if pipelined else number].client_stops:
                    wire.half_close()
            replies.append("cut")
            if (reply := wire.read_response(exchange.method)).complete:
                replies[-1] = reply
            if not reply.complete or reply["connection"] == "close":
                break
    wire.close()
    for reply in replies:
        if reply != "cut" and reply.reason:  # its text names this gate's own policy file
            reply.headers, reply.body = [("X-Gatekeeper-Reason", reply.reason)], b""
    events = gate.events(len(replies))
    return replies, arrived, [{k: v for k, v in e.items() if k not in VARYING} for e in events]


@pytest.fixture(scope="module")
def gates(tmp_path_factory, stub_resolver, pki):
    with ExitStack() as stack:
        options = {"resolver": stub_resolver, "pki": pki, "limits": {"refusals_per_second": 10**6}}
        made = [Gate(tmp_path_factory.mktemp(e), engine=e, **options) for e in ENGINES]
        yield [stack.enter_context(closing(gate)).start() for gate in made]


@pytest.mark.parametrize("batch", range(10))
def test_the_engines_cannot_be_told_apart(gates, origins, batch):
    plain, secure = origins.http(), origins.https()
    limits = {"methods": ["GET", "HEAD", "POST", "PUT", "FROB"], "paths": ["/open/**"]}
    for gate in gates:
        rules = [plain.rule(**limits), secure.rule(**limits)]
        gate.load(allow=rules, secrets={"API_KEY": secure.secret()})
    players = [(gate, gate.placeholder().encode()) for gate in gates]
    for seed in range(batch * 30, batch * 30 + 30):
        dice = random.Random(seed)
        origin = dice.choice([plain, secure, secure])
        exchanges = list(conversation(dice, origin))
        express, mitmproxy = (play(*player, origin, exchanges, seed) for player in players)
        for who, one, other in zip(("client", "origin", "log"), express, mitmproxy, strict=True):
            assert one == other, f"the {who} saw a difference with seed {seed}"
