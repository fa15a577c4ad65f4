"""Memory must not outlast its use."""

import asyncio
import gc
import socket
import ssl
import subprocess
import sys
import weakref
from contextlib import contextmanager

import pytest
import uvloop

from fuzz.content import LIMITS
from fuzz.pieces import POLICY
from gatekeeper.exchange import caches
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.message import RequestHead
from gatekeeper.exchange.protocols import graphql
from gatekeeper.identity import SandboxIdentity
from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.net.shares import Scheduler
from gatekeeper.policy import loads


def test_a_sandbox_that_is_gone_leaves_neither_its_policy_nor_its_placeholders():
    sandbox = SandboxIdentity("gone", loads(POLICY), b"k" * 64)
    (placeholder,) = sandbox.keyring.secrets
    request = RequestHead(b"GET", b"/open/?key=" + placeholder, "1.1", b"\r\nHost: api.test\r\n")
    client_info = ClientInfo("127.0.0.1", sandbox, "https", "api.test", 443)
    Exchange(client_info, sandbox, request, LIMITS, False).judge()
    left = [weakref.ref(each) for each in (sandbox.policy, sandbox.keyring)]
    del sandbox, client_info
    caches.clear()
    gc.collect()
    assert [each() for each in left] == [None, None]


HOLE = """
import psutil
from gatekeeper.server.tuning import release_memory, tune
tune()
blocks = [b"x" * 3 * 2**20 for _ in range(4)]
before = psutil.Process().memory_info().rss
del blocks[:-1]
release_memory()
print((before - psutil.Process().memory_info().rss) // 2**20)
"""


def test_memory_that_is_freed_in_the_midst_of_the_heap_goes_back():
    assert int(subprocess.check_output([sys.executable, "-c", HOLE])) >= 6


@contextmanager
def cycles():
    """Gives a list, and fills it with the types of what only the collector could free."""
    gc.collect()
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield (found := [])
        gc.collect()
        found += (type(each).__name__ for each in gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()


@pytest.mark.parametrize(("end", "is_valid"), [("}", True), ("", False)])
def test_a_graphql_query_leaves_no_tokens_to_collect(end, is_valid):
    with cycles() as found:
        assert (graphql._parse("{" + "a{b}" * 100 + end, 1000) is not None) == is_valid
    assert "Token" not in found


def test_a_failed_handshake_leaves_no_connection_to_collect():
    async def fail():
        near, far = socket.socketpair()
        with far:
            reader = BufferedReader(1, Scheduler().account(object()))
            await asyncio.get_running_loop().create_connection(lambda: reader.stream, sock=near)
            far.sendall(b"this is not TLS")
            try:
                await reader.stream.start_tls(
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), server_name="api.test"
                )
            except ssl.SSLError:
                reader.stream.abort()
                await asyncio.sleep(0)
                return True

    with cycles() as found:
        assert uvloop.run(fail())
    assert "TlsSession" not in found
