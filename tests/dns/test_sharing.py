"""One sandbox cannot take the name server from another."""

import asyncio
import socket
import sys
from contextlib import ExitStack

import dns.message
import pytest

from gatekeeper.dns import flood, responder
from gatekeeper.dns import server as server_module
from gatekeeper.dns.backlog import WAITING_QUERIES
from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import loads
from tests.dns.conftest import POLICY
from tests.dns.test_answers import SERVICE, Silent
from tests.support.waiting import DEADLINE, wait_for

NOISY, QUIET = "127.0.0.1", "127.0.0.2"
QUERY = dns.message.make_query("api.test", "A").to_wire()


class Neighbours(dict):
    by_address = dict.get

    def __init__(self):
        for name, address in {"noisy": NOISY, "quiet": QUIET}.items():
            self[address] = SandboxIdentity(name, loads(POLICY), bytes(32))
            self[address].meter = object()


def refused(server):
    return [(event.sandbox, event.reason) for event in server.events if event.verdict == "deny"]


def test_the_sandbox_with_most_forwards_gives_one_up(serve, monkeypatch):
    monkeypatch.setattr(responder, "FORWARD_SECONDS", 3600)
    monkeypatch.setattr(responder, "FORWARDS", 4)
    server = serve(Silent(), directory=Neighbours())
    for count, (source, queries) in enumerate([(NOISY, 5), (QUIET, 1)], 1):
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.bind((source, 0))
            for _ in range(queries):
                query = dns.message.make_query(SERVICE, "SRV").to_wire()
                sock.sendto(query, ("127.0.0.1", server.udp_port))
        wait_for(lambda count=count: len(server.events) == count)
    assert refused(server) == [("noisy", "overloaded")] * 2
    server.close()
    assert [event.sandbox for event in server.events[2:]] == ["noisy"] * 3 + ["quiet"]


def test_the_sandbox_with_most_connections_gives_one_up(serve, monkeypatch):
    monkeypatch.setattr(server_module, "CONNECTIONS", 3)
    server = serve(directory=Neighbours())
    with ExitStack() as stack:
        oldest, *_, extra = (stack.enter_context(server.connect("tcp")) for _ in range(4))
        assert extra.recv(1) == b""
        assert server.ask("api.test", over="tcp", source=QUIET).answer
        assert oldest.recv(1) == b""
    assert refused(server) == [("noisy", "too_many_connections")] * 2


def test_a_flood_is_logged_and_the_neighbour_is_answered(serve):
    server = serve(directory=Neighbours())
    with server.connect("udp") as sock:

        def is_blocked():
            for _ in range(WAITING_QUERIES):
                sock.send(QUERY)
            return refused(server)

        assert wait_for(is_blocked)[0] == ("noisy", "overloaded")
    assert server.ask("api.test", over="tcp", source=QUIET).answer


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has socket filters")
@pytest.mark.parametrize("host", ["127.0.0.1", "::"])
def test_the_kernel_drops_only_the_blocked_address_and_only_for_a_time(monkeypatch, host):
    monkeypatch.setattr(flood, "BLOCK_SECONDS", 0)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET

    def first_to_arrive(udp):
        for source in (NOISY, QUIET):
            with socket.socket(type=socket.SOCK_DGRAM) as sock:
                sock.bind((source, 0))
                sock.sendto(source.encode(), ("127.0.0.1", udp.getsockname()[1]))
        return udp.recv(99).decode()

    async def scenario():
        with socket.socket(family, socket.SOCK_DGRAM) as udp:
            udp.settimeout(DEADLINE)
            udp.bind((host, 0))
            floods = flood.FloodFilter(udp)
            assert floods.block("2001:db8::1") and floods.block(NOISY)
            assert first_to_arrive(udp) == QUIET
            await asyncio.sleep(0.01)
            assert first_to_arrive(udp) == NOISY

    asyncio.run(scenario())
