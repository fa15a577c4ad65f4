"""The work that SSH causes counts in its sandbox's account."""

import asyncio
from unittest.mock import Mock

import asyncssh

from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.net.shares import Scheduler
from gatekeeper.proxy.ssh.client import import_key
from gatekeeper.proxy.ssh.transport import StreamTransport

IGNORE = (12).to_bytes(4) + b"\x06\x02" + bytes(10)


def test_many_small_packets_are_parsed_only_in_the_accounts_turns():
    async def scenario():
        account = Scheduler().account(object())
        reader, turns = BufferedReader(1, Mock(wraps=account, has_neighbours=False)), []
        reader.stream.account.run = turns.append
        reader.stream.connection_made(Mock(**{"is_closing.return_value": False}))
        transport, server = StreamTransport(reader, Mock()), Mock(spec=asyncssh.SSHServer)
        key = asyncssh.generate_private_key("ssh-ed25519")
        serving = asyncio.ensure_future(
            asyncssh.connect_reverse(
                "git.test",
                tunnel=transport,
                server_factory=lambda: server,
                server_host_keys=[key],
                config=None,
                gss_host=None,
            )
        )
        async with asyncio.timeout(30):
            while not server.connection_made.called:
                await asyncio.sleep(0.001)
        [connection] = server.connection_made.call_args.args
        transport.received(b"SSH-2.0-test\r\n" + IGNORE * 1000)
        for _ in range(50):
            await asyncio.sleep(0)
        assert connection._recv_seq < 100
        while turns:
            turns.pop()()
            await asyncio.sleep(0)
        assert connection._recv_seq == 1000
        serving.cancel()
        connection.abort()

    asyncio.run(scenario())


def test_a_key_is_validated_once(monkeypatch):
    value = asyncssh.generate_private_key("ssh-ed25519").export_private_key()
    monkeypatch.setattr(asyncssh, "import_private_key", spy := Mock(asyncssh.import_private_key))
    import_key(value)
    import_key(value)
    skipped = [call.kwargs["unsafe_skip_rsa_key_validation"] for call in spy.call_args_list]
    assert skipped == [False, True]
