"""A gateway whose worker, store, clock, disk or standard error fails."""

import os
import select
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from gatekeeper.client import ControlError, NotFound, Unreachable
from gatekeeper.control import fleet
from gatekeeper.control.records import StateDelta
from tests.audit.events import metric
from tests.faults.test_clock import Clock
from tests.fleet.test_memory import fleet_of
from tests.support.held import Held
from tests.support.programs import require, unavailable
from tests.support.waiting import wait_for


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def gauge(gateway, name):
    return metric(gateway.status("/metrics")[1].partition("\n\n")[2], name)


@pytest.mark.slow
@pytest.mark.parametrize("called", ["itself", "another replica"])
def test_a_revocation_waits_until_a_hung_worker_is_killed(
    make_gateway, postgres, origins, pki, api, called
):
    store = None if called == "itself" else postgres.new_database()
    held, gateway = Held("tcp", origins), make_gateway(store=store)
    gateway.write_named("p", allow=[api.rule(), held.rule])
    revoked, kept = gateway.start().create("p"), gateway.create("p")
    held.open(gateway.inside(revoked), pki)
    client = (make_gateway(store=store, beside=gateway).start() if store else gateway).client
    _, worker = gateway.children()
    with stopped(worker):
        try:
            client.revoke(revoked.name)
        except Unreachable as error:  # A busy machine takes longer to kill it than a call waits.
            assert "not yet in force" in str(error)
            with pytest.raises(NotFound):
                client.revoke(revoked.name)
        assert not Path(f"/proc/{worker}").exists()
    assert f"worker {worker} does not answer" in gateway.stderr
    assert not held.receive()
    assert [gateway.inside(each).get(api).status for each in (revoked, kept)] == [407, 200]
    assert gauge(gateway, "restarts_total") == 1


@pytest.mark.slow
def test_a_revocation_that_cannot_be_confirmed_says_so_and_its_repeat_waits(make_gateway, api):
    gateway = make_gateway()
    gateway.write_named("p", allow=[api.rule()])
    grant = gateway.start().create("p")
    with ThreadPoolExecutor(1) as pool, stopped(gateway.process.pid):
        with pytest.raises(Unreachable, match="stored, but not yet in force"):
            gateway.client.revoke(grant.name)
        repeat = pool.submit(gateway.client.revoke, grant.name)
        status, text = gateway.status("/healthz")
        assert status == 503 and "the supervisor does not answer" in text
        assert not repeat.done()
        os.kill(gateway.process.pid, signal.SIGCONT)
    assert isinstance(repeat.exception(), NotFound)
    assert gateway.inside(grant).get(api).status == 407
    assert "killing it" not in gateway.stderr


def test_a_stall_longer_than_the_grace_is_no_lost_store(monkeypatch):
    gate, made, _ = fleet_of(1, lambda n: "r")
    ended, now = [], time.monotonic()
    gate.activities.end = lambda sandboxes, reason: ended.append(reason)
    made.tick()
    with monkeypatch.context() as patch:
        patch.setattr(fleet.time, "monotonic", lambda: now + 700)
        made.apply(StateDelta(clock_offset=-now))  # Nothing expires.
        made.tick()
        for read_at in (now + 1, now + 699):  # These waited on the channel.
            made.apply(StateDelta(read_at=read_at))
        made.tick()
        assert not ended
        patch.setattr(fleet.time, "monotonic", lambda: now + 1400)
        made.tick()
        made.tick()
    assert ended == ["store_unavailable"]


class Forwarder:
    """A TCP proxy whose open sessions can fall silent, while new ones work."""

    def __init__(self, port):
        self._listener, self._target = socket.create_server(("127.0.0.1", 0)), port
        self.port = self._listener.getsockname()[1]
        self._live, self._all, self._closed = {}, [self._listener], False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def silence(self):
        self._live = {}

    def _run(self):
        while not self._closed:
            live = self._live
            for sock in select.select([self._listener, *live], [], [], 0.05)[0]:
                if sock is self._listener:
                    near = sock.accept()[0]
                    far = socket.create_connection(("127.0.0.1", self._target))
                    self._live |= {near: far, far: near}
                    self._all += [near, far]
                    continue
                with suppress(OSError, KeyError):
                    if data := sock.recv(65536):
                        live[sock].sendall(data)
                        continue
                live.pop(live.pop(sock, None), None)

    def close(self):
        self._closed = True
        self._thread.join()
        for sock in self._all:
            sock.close()


@pytest.mark.slow
def test_a_silent_session_is_given_up_and_replaced(postgres, make_gateway, api):
    with closing(Forwarder(postgres.port)) as proxy:
        store = postgres.new_database().replace(f":{postgres.port}/", f":{proxy.port}/")
        gateway = make_gateway(store=store)
        gateway.write_named("p", allow=[api.rule()])
        grant = gateway.start().create("p")
        proxy.silence()
        gateway.says("store lost: cannot use the store: no answer for 3 s")
        assert gauge(gateway, "store_age_seconds") > 0
        gateway.says("store found again")
        assert gateway.inside(grant).get(api).status == 200
        gateway.client.revoke(grant.name)
        assert gateway.inside(grant).get(api).status == 407
        assert gateway.stop() == 0


def test_a_wrong_clock_does_not_join_and_expires_nothing(postgres, make_gateway, tmp_path, api):
    store, clock = postgres.new_database(), Clock(tmp_path)
    gateway = make_gateway(store=store, env=clock.env)
    gateway.write_named("p", allow=["tcp://127.0.0.1:1"])
    grant = gateway.start().create("p", ttl=3600)
    clock.jump(2 / 24)
    late = make_gateway(store=store, beside=gateway, env=clock.env)
    assert late.spawn().process.wait(60) == 2
    assert "s ahead of the store's, so this replica does not join" in late.stderr

    # The running replica's clock has jumped too. A sandbox with a source sweeps expired ones.
    newer = gateway.create("p", ttl=3600, sources=["127.0.0.9"])
    assert abs(newer.expires.timestamp() - time.time() - 3600) < 60
    assert {each.name for each in gateway.client.sandboxes()} == {grant.name, newer.name}
    assert gateway.inside(grant).get(api).reason == "host_not_allowed"


def test_revocations_are_stored_on_a_full_disk(make_gateway, api, tmp_path):
    unshare = [require("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        unavailable("this user cannot make a mount namespace")
    (disk := tmp_path / "disk").mkdir()
    gateway = make_gateway(store=f"sqlite:///{disk}/store.db")
    script = f'mount -t tmpfs -o size=16m small {disk} && exec "$@"'
    gateway.command = [*unshare, "sh", "-c", script, "sh", *gateway.command]
    gateway.write_named("p", allow=[api.rule()])
    disk = Path(f"/proc/{gateway.start().process.pid}/root{disk}")
    grants = [gateway.create("p") for _ in range(3)]
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(2**24))
    labels = {f"label{n}": "x" * 200 for n in range(32)}
    with pytest.raises(ControlError, match="disk is full"):
        for _ in range(500):
            grants.append(gateway.create("p", labels=labels))
    for grant in grants[1:]:
        gateway.client.revoke(grant.name)
    assert [gateway.inside(grant).get(api).status for grant in grants[:2]] == [200, 407]
    for file in disk.glob("store.db*"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    with closing(sqlite3.connect(tmp_path / "store.db")) as copy:
        assert copy.execute("SELECT name FROM sandboxes").fetchall() == [(grants[0].name,)]


def test_nothing_waits_for_a_standard_error_that_nobody_reads(make_gateway, api, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    gateway = make_gateway()
    gateway.write_named("p", allow=[api.rule()])
    gateway.command = ["sh", "-c", f'exec "$@" 2>{fifo}', "sh", *gateway.command]
    with open(os.open(fifo, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as pipe:

        def heard(text):
            with open(gateway.folder / "stderr", "ab") as copy:
                copy.write(pipe.read() or b"")
            return text in gateway.stderr

        gateway.spawn()
        wait_for(lambda: heard("gatekeeper: ready"))
        gateway.host, gateway.port = gateway.listener("proxy")
        while pipe.write(b"\n" * 4096):
            pass
        revoked, kept = gateway.create("p"), gateway.create("p")
        gateway.client.revoke(revoked.name)
        assert [gateway.inside(each).get(api).status for each in (revoked, kept)] == [407, 200]
        for _ in range(2):  # The supervisor has a message for each of these.
            gateway.write_named("p", allow=[])
            wait_for(lambda: gateway.inside(kept).connect(api.authority)[1].status == 403)
            gateway.write_named("p", allow=[api.rule()])
            wait_for(lambda: gateway.inside(kept).connect(api.authority)[1].status == 200)
        wait_for(lambda: heard(f"sandbox {revoked.name} revoked"))
