"""What a sandbox holds on a gateway stays its own, until it is gone."""

import socket
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.http2 import Http2
from tests.support.waiting import DEADLINE, wait_for
from tests.support.wire import Reply

# The origin's kernel takes less than the small size. The gate's takes all of that, but not more.
SIZES = {"in the kernel": 1_000_000, "in the gate": 7_000_000}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class SlowReader:
    """An origin's script that answers early, and reads only when it is told to."""

    def __init__(self, answer):
        self._answer, self._reads, self._done = answer, threading.Event(), threading.Event()
        self._size = 0

    def __call__(self, wire):
        # The kernel would otherwise grow this buffer, and what is in it has already arrived.
        wire.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * 1024)
        self._answer(wire)
        assert self._reads.wait(DEADLINE)
        with suppress(OSError):
            while data := wire.sock.recv(1 << 20):
                self._size += len(data)
        self._done.set()

    def read_all(self):
        self._reads.set()
        assert self._done.wait(DEADLINE)
        return self._size


def answer_http1(wire):
    wire.read_head()
    wire.send_reply(Reply())


def answer_and_close(wire):
    answer_http1(wire)
    wire.half_close()


def answer_http2(wire):
    peer = Http2(wire, client=False, window=2**30)
    peer.send_reply(peer.accept(), Reply())


@pytest.mark.parametrize("size", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize("answer", [answer_http1, answer_and_close, answer_http2])
def test_an_upload_that_was_answered_early_stops_at_a_revocation(gateway, origins, answer, size):
    make = origins.h2 if answer is answer_http2 else origins.https
    origin = make(script=(reader := SlowReader(answer)))
    grant = gateway.create(gateway.named(allow=[origin.rule(methods=["POST"])]))
    inside = gateway.inside(grant)
    client = inside.open_h2(origin) if answer is answer_http2 else inside.open(origin)
    assert client.request("POST", "/", FORM, b"a=" + b"x" * size).status == 200
    inside.hang_up()
    gateway.client.revoke(grant.name)
    assert reader.read_all() < 500_000


@pytest.mark.parametrize("revoked", [True, False])
def test_so_does_a_relay_that_both_ends_have_closed(gateway, origins, revoked):
    origin = origins.tcp(reader := SlowReader(lambda wire: wire.half_close()))
    grant = gateway.create(gateway.named(allow=[origin.rule()]))
    wire, size = gateway.inside(grant).open(origin), SIZES["in the kernel"]
    wire.send(bytes(size)).half_close()
    wire.read_to_end()
    gateway.event(port=origin.port, count=0)  # It is still open, a second later.
    if revoked:
        gateway.client.revoke(grant.name)
    assert reader.read_all() < 500_000 if revoked else reader.read_all() == size
    assert gateway.event(port=origin.port)["reason"] == ("revoked" if revoked else "allowed")


@pytest.mark.slow
def test_unread_downloads_are_ended_and_the_neighbours_are_not(make_gateway, origins):
    gateway = make_gateway("--limit=memory_bytes=4MiB", "--limit=held_total_bytes=1MiB").start()
    large = origins.https(lambda request: Reply(bytes(2_000_000)))
    policy = gateway.named(allow=[large.rule()])
    noisy, quiet = (gateway.inside(gateway.create(policy, name)) for name in ("noisy", "quiet"))
    kept, greedy = quiet.open(large), noisy.open_h2(large)
    for _ in range(60):
        greedy.start(end=True)
    assert gateway.event(reason="overloaded")["sandbox"] == "noisy"
    assert len(kept.request().body) == 2_000_000
    assert not gateway.events(reason="overloaded", sandbox="quiet")


@pytest.mark.parametrize("scheme", ["https", "tcp"])
def test_both_legs_have_a_keep_alive_timer(gateway, origins, scheme):
    origin = getattr(origins, scheme)()
    wire = gateway.inside(gateway.create(gateway.named(allow=[origin.rule()]))).open(origin)
    assert wire.request().status == 200 if scheme == "https" else wire.send(b"x").read(1)
    peers = {wire.sock.getsockname()[1], origin.port}

    def kept_alive():
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        timers = {int(row[2][-4:], 16): row[5].split(":") for row in rows if row[3] == "01"}
        # Timer 2 is keep-alive, and it counts in hundredths of a second.
        return all(timers[port][0] == "02" and int(timers[port][1], 16) <= 6000 for port in peers)

    wait_for(kept_alive)
