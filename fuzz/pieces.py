"""What the targets share."""

import asyncio
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from gatekeeper.identity import LOCAL, SandboxIdentity
from gatekeeper.policy import loads

SECRET = b"made-up-7Qw3Zr9Lk2Xv8Bn4"
POLICY = """
allow:
  - {host: api.test, methods: [GET, POST], paths: [/open/**], websocket: true}
  - other.test
  - http://plain.test
  - {host: pinned.test, tls: passthrough}
  - tcp://db.test:5432
deny:
  - {host: api.test, paths: [/open/private/**]}
secrets:
  KEY:
    from: env:FUZZ_KEY
    hosts: [api.test]
    in: [header:Authorization, header:X-Api-Key, query:key, form:key, json:auth.key]
"""
SANDBOX = SandboxIdentity(LOCAL, loads(POLICY), b"k" * 64)
(PLACEHOLDER,) = SANDBOX.keyring.secrets


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]
    longest: int = 4096  # input; less where more bytes cost time and bring nothing new


@cache
def _loop():
    return asyncio.new_event_loop()


def run(coroutine):
    return _loop().run_until_complete(coroutine)


def pieces(data):
    """The bytes as reads would bring them. Their size comes from the bytes themselves."""
    size = max(sum(data[:64]) % 23 + 1, len(data) // 64)
    return [data[start : start + size] for start in range(0, len(data), size)]
