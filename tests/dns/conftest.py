import asyncio
import socket
import threading
from contextlib import ExitStack, suppress
from ipaddress import ip_network

import dns.message
import dns.query
import pytest
import uvloop

from gatekeeper.dns.server import DnsServer
from gatekeeper.identity import LOCAL, OneSandbox, SandboxIdentity
from gatekeeper.net.resolver import Resolver
from gatekeeper.net.shares import Scheduler
from gatekeeper.policy import loads
from tests.support.waiting import DEADLINE

POLICY = """\
version: 1
allow:
  - api.test
  - "*.wild.test"
  - tcp://db.test:5432
  - {host: _db._tcp.cluster.test, dns: [SRV, TXT]}
  - tcp://192.0.2.1:22
deny:
  - bad.wild.test
"""


class Events(list):
    healthy = True
    record = list.append


class Served:
    """A DnsServer on a loop of its own, which knows the client 127.0.0.1 and no other."""

    def __init__(self, resolver, observe=False, host="127.0.0.1", directory=None):
        self.events = Events()
        self.faults = []
        self.sandbox = SandboxIdentity(LOCAL, loads(POLICY), bytes(32), {"job": "7"})
        directory = directory or OneSandbox(self.sandbox, [ip_network("127.0.0.1")])
        self._server = DnsServer(directory, self.events, resolver, observe, Scheduler())
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        udp, tcp = socket.socket(family, socket.SOCK_DGRAM), socket.socket(family)
        udp.bind((host, 0))
        tcp.bind((host, 0))
        tcp.listen(1024)
        self.udp_port, self.tcp_port = udp.getsockname()[1], tcp.getsockname()[1]
        self._started, self._stop = threading.Event(), asyncio.Event()
        self._thread = threading.Thread(target=lambda: uvloop.run(self._run(udp, tcp)))
        self._thread.start()
        assert self._started.wait(DEADLINE)

    async def _run(self, udp, tcp):
        self._loop = asyncio.get_running_loop()
        self._loop.set_exception_handler(lambda _, context: self.faults.append(context))
        await self._server.start(udp, tcp)
        self._started.set()
        await self._stop.wait()
        self._server.close()

    def close(self):
        with suppress(RuntimeError):  # closed already
            self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        assert not self.faults

    def send(self, query, over="udp", at="127.0.0.1", **options):
        port = self.udp_port if over == "udp" else self.tcp_port
        return getattr(dns.query, over)(query, at, DEADLINE, port, **options)

    def ask(self, name, rdtype="A", over="udp", **options):
        return self.send(dns.message.make_query(name, rdtype), over, **options)

    def connect(self, over):
        sock = socket.socket(type=socket.SOCK_DGRAM if over == "udp" else socket.SOCK_STREAM)
        sock.settimeout(DEADLINE)
        sock.connect(("127.0.0.1", self.udp_port if over == "udp" else self.tcp_port))
        return sock

    @property
    def outcomes(self):
        return [(event.verdict, event.reason) for event in self.events]


@pytest.fixture
def serve(resolver):
    with ExitStack() as stack:

        def serve(upstream=None, **options):
            served = Served(upstream or Resolver(("127.0.0.1", resolver.port)), **options)
            stack.callback(served.close)
            return served

        yield serve


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture(params=["udp", "tcp"])
def over(request):
    return request.param
