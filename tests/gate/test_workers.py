"""--workers: several processes that behave as one gate."""

import os
import signal
import socket
from contextlib import closing
from pathlib import Path
from select import select

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.canary import SECRETS
from tests.support.waiting import DEADLINE, wait_for
from tests.support.wire import Wire

# The kernel spreads connections by hash: with this many, each worker gets some.
MANY = 30
TWO = ("--workers", "2", "--metrics", "127.0.0.1:0")


def allowed_so_far(gate):
    host, port = gate.listener("metrics")
    with closing(Wire(socket.create_connection((host, port)))) as wire:
        text = wire.request("GET", "/metrics", {"Host": host}).body.decode()
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == "gatekeeper_decisions_total" and sample.labels.get("verdict") == "allow"
    )


def sockets(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def listens(gate):
    with socket.socket() as sock:
        return sock.connect_ex((gate.host, gate.port)) == 0


def gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_workers_share_a_ca_placeholders_a_log_and_metrics(start_gate, origins):
    api = origins.https()
    gate = start_gate({"allow": [api.rule()], "secrets": {"API_KEY": api.secret()}}, *TWO)
    before = {pid: sockets(pid) for pid in gate.children()}
    for number in range(MANY):
        reply = gate.open(api).request("GET", f"/{number}", {"X-Api-Key": gate.placeholder()})
        assert reply.status == 200
    assert len([pid for pid, count in before.items() if sockets(pid) > count]) == 2
    assert {request["x-api-key"] for request in api.requests} == {SECRETS["API_KEY"]}
    paths = [event["path"] for event in gate.events(MANY, port=api.port)]
    assert sorted(paths) == sorted(f"/{number}" for number in range(MANY))
    wait_for(lambda: allowed_so_far(gate) == MANY, "the metrics to add up")


def test_a_reload_is_announced_when_every_worker_has_it(start_gate, origins):
    database = origins.tcp()
    gate = start_gate({"allow": [database.rule()]}, *TWO)
    tunnels = [gate.open(database) for _ in range(MANY)]
    gate.load()
    assert {gate.connect(database.authority)[1].status for _ in range(MANY)} == {403}
    assert [wire.read_to_end() for wire in tunnels] == [b""] * MANY


def test_a_killed_worker_is_replaced_under_the_last_good_policy(start_gate, origins):
    old, new = origins.https(), origins.https()
    gate = start_gate({"allow": [old.rule()]}, *TWO)
    gate.load(allow=[new.rule()])
    gate.write_policy("allow: [half-writ")
    gate.says("policy not reloaded")
    assert [gate.open(new).request().status for _ in range(MANY)] == [200] * MANY
    wait_for(lambda: all(allowed_so_far(gate) == MANY for _ in range(MANY)), "both to have it")

    workers = gate.children()
    os.kill(workers[0], signal.SIGKILL)
    wait_for(lambda: set(gate.children()) - set(workers), "a new worker")
    assert len(gate.children()) == len(workers)
    assert [gate.open(new).request().status for _ in range(MANY)] == [200] * MANY
    assert {gate.connect(old.authority)[1].status for _ in range(MANY)} == {403}
    wait_for(lambda: allowed_so_far(gate) == 2 * MANY, "the dead worker's counts to stay")

    workers = gate.children()
    assert gate.stop() == 0
    assert all(map(gone, workers))


def test_workers_do_not_outlive_a_killed_parent(make_gate):
    gate = make_gate(None, "--workers", "2").start()
    workers = gate.children()
    gate.process.kill()
    try:
        wait_for(lambda: all(map(gone, workers)), "the workers to exit")
    finally:
        for pid in workers:
            if not gone(pid):
                os.kill(pid, signal.SIGKILL)


def test_a_worker_that_hangs_keeps_no_reload_from_the_other(make_gate, origins):
    database, many = origins.tcp(), [f"host{n}.test" for n in range(4000)]  # more than a pipe holds
    gate = make_gate({"allow": [database.rule(), *many]}, *TWO).start()
    first, _ = gate.children()
    wires = [gate.open(database) for _ in range(MANY)]
    os.kill(first, signal.SIGSTOP)
    try:
        gate.write_policy(allow=many)
        assert select([wire.sock for wire in wires], [], [], DEADLINE / 2)[0], "none was ended"
    finally:
        os.kill(first, signal.SIGCONT)
    assert [wire.read_to_end() for wire in wires] == [b""] * MANY


def test_a_reload_holds_while_the_workers_drain(make_gate, origins):
    kept, dropped = origins.tcp(), origins.tcp()
    gate = make_gate({"allow": [kept.rule(), dropped.rule()]}, *TWO).start()
    staying, going = gate.open(kept), gate.open(dropped)
    gate.process.terminate()
    wait_for(lambda: not listens(gate), "the drain to begin")
    gate.load(allow=[kept.rule()])
    assert going.read_to_end() == b"" and staying.send(b"!").recv() == b"!"


@pytest.mark.parametrize("workers", [1, 2])
def test_a_gate_that_lost_audit_lines_does_not_exit_with_0(make_gate, workers):
    gate = make_gate(None, f"--workers={workers}", "--audit-log=/dev/full").start()
    gate.connect("refused.test:443")
    assert gate.stop() == 3
    assert "1 lines were never written" in gate.stderr
