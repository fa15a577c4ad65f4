"""Clients that stall by the thousand, and clients that use up the gate's descriptors."""

import resource
import socket
from contextlib import ExitStack, suppress
from itertools import cycle, islice

import psutil
import pytest

from tests.support import hellos
from tests.support.origins import LOOPBACK
from tests.support.programs import require, unavailable
from tests.support.resolver import fresh_name
from tests.support.waiting import DEADLINE, wait_for
from tests.support.wire import head

CROWD = 2000
INSIDE_TLS = 25  # of each version; their handshakes cost the test far more
FEW_FILES = 200
HALF_A_HEAD = b"GET / HTTP/1.1\r\nHost: api"
HALF_A_HEADERS_FRAME = b"\0\0\x09\x01\x04\0\0\0\x01\x82\x87"


@pytest.fixture
def stall(api):
    """stall(gate, count, *more) opens connections that stop short, each at an early step."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < 2 * CROWD:
        unavailable(f"this user may open only {hard} files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * CROWD), hard))
    connect, hello = head(f"CONNECT {api.authority} HTTP/1.1"), hellos.client_hello(api.name)
    starts = [b"\x05\x01", connect[:-2], connect, connect + hello[:50], connect + hello]

    with ExitStack() as stack:

        def open_many(gate, count, *more):
            made = []
            for start in islice(cycle([*starts, *more]), count):
                made.append(socket.create_connection((gate.host, gate.port), DEADLINE))
                with suppress(ConnectionError):
                    stack.enter_context(made[-1]).sendall(start)
            return made

        yield open_many


def descriptors(gate):
    return psutil.Process(gate.process.pid).num_fds()


def with_few_files(gate):
    gate.command = [require("prlimit"), f"--nofile={FEW_FILES}", *gate.command]
    return gate.start()


@pytest.mark.no_fork
def test_thousands_of_stalled_clients_cost_little_and_are_all_dropped_and_logged(
    start_gate, origins, api, policy, stall, assert_served
):
    plain = origins.http()
    gate = start_gate(policy(plain), limits={"handshake_timeout": 5, "head_timeout": 5})
    assert_served(gate)
    idle, peak = descriptors(gate), gate.watch_memory()
    in_tunnel = head(f"CONNECT {plain.authority} HTTP/1.1") + HALF_A_HEAD
    crowd = stall(gate, CROWD - 2 * INSIDE_TLS, in_tunnel)
    for _ in range(INSIDE_TLS):
        crowd.append(gate.open(api).send(HALF_A_HEAD).sock)
        crowd.append(gate.open_h2(api).wire.send(HALF_A_HEADERS_FRAME).sock)
    assert_served(gate)
    for sock in crowd:
        while sock.recv(65536):
            pass
    wait_for(lambda: descriptors(gate) <= idle + 2, "the descriptors to come back")
    wait_for(lambda: sum(e.get("count", 1) for e in gate.events(verdict="deny")) == CROWD)
    assert len(api.requests) == 2 and plain.untouched
    assert peak() < CROWD * 50 * 1024


def test_stalled_clients_give_way_when_they_hold_every_place(
    make_gate, engine, api, policy, stall, assert_served
):
    limits = {"handshake_timeout": 600, "head_timeout": 600}
    gate = with_few_files(make_gate(policy(), engine=engine, limits=limits))
    early = gate.open(api)
    stall(gate, 3 * FEW_FILES)
    assert_served(gate, early)

    def admitted():
        with suppress(ConnectionError):
            wire, answer = gate.connect(api.authority)
            return answer.status == 200 and wire.start_tls(gate.tls_context(), api.name)
        return None

    assert_served(gate, wait_for(admitted, "a place", timeout=DEADLINE / 3))
    assert "internal error" not in gate.stderr


@pytest.mark.parametrize("waiting_for", ["origin", "resolver"])
def test_a_sandbox_that_uses_up_the_descriptors_cannot_fend_off_a_reload(
    make_gate, engine, origins, resolver, api, policy, assert_served, waiting_for
):
    mute, database = origins.https(script=lambda wire: wire.read_to_end()), origins.tcp()
    wide = policy(mute, database)
    wide["allow"].append({"host": f"*.mute.test:{mute.port}", "private": LOOPBACK})
    gate = with_few_files(make_gate(wide, engine=engine))
    bystander, hopeful = gate.open(api), gate.dial()
    assert_served(gate, bystander)
    names = [fresh_name("mute.test") for _ in range(60)]
    if waiting_for == "resolver":
        resolver.delays.update(dict.fromkeys(names))
        for name, wire in [(name, gate.open(mute, name)) for name in names]:
            wire.send_request()
            wait_for(lambda name=name: name in resolver.names or gate.events(status=502))
    else:  # each stream takes a connection of its own
        for client in [gate.open_h2(mute) for _ in range(3)]:
            for _ in range(FEW_FILES // 2):
                client.start(end=True)
    assert "Too many open files" in gate.event(verdict="error", status=502)["detail"]

    assert_served(gate, bystander)
    hopeful.send(head(f"CONNECT {database.authority} HTTP/1.1"))
    # Look-ups give up by themselves, which may have freed some by now.
    assert hopeful.read_response("CONNECT").status == 502 or waiting_for == "resolver"
    gate.load(policy())
    wait_for(lambda: descriptors(gate) < FEW_FILES / 2, "the descriptors to come back")
    assert_served(gate)
    assert "internal error" not in gate.stderr
