"""Memory must not outlast its use."""

import gc
import subprocess
import sys
import weakref

from fuzz.content import LIMITS
from fuzz.pieces import POLICY
from gatekeeper.exchange import caches
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.message import RequestHead
from gatekeeper.identity import SandboxIdentity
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
