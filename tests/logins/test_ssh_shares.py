"""The work that SSH causes counts in its sandbox's account."""

import asyncio
import socket
from unittest.mock import Mock

import asyncssh
from asyncssh.kex_dh import _KexDHBase

from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.net.shares import Account, Scheduler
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


def test_a_key_exchange_is_a_step_of_the_account(monkeypatch):
    """A step ends in `spend`, so the time of one must cover what the clock gained in it."""
    clock, charged = [0.0], []
    for module in ("shares", "stream_turns"):
        monkeypatch.setattr(f"gatekeeper.net.{module}.perf_counter", lambda: clock[0])
    monkeypatch.setattr(Account, "spend", lambda account, seconds: charged.append(seconds))

    def takes_a_second(owner, name):
        work = getattr(owner, name)

        def timed(*arguments, **options):
            clock[0] += 1
            return work(*arguments, **options)

        monkeypatch.setattr(owner, name, timed)

    takes_a_second(asyncssh.SSHServerConnection, "choose_server_host_key")
    takes_a_second(_KexDHBase, "_perform_reply")

    async def scenario():
        near, far = socket.socketpair()
        reader = BufferedReader(1, Scheduler().account(object()))
        await asyncio.get_running_loop().create_connection(lambda: reader.stream, sock=near)
        server = asyncssh.SSHServer()
        server.begin_auth = lambda user: False
        options = {"config": None, "gss_host": None}
        connections = await asyncio.gather(
            asyncssh.connect_reverse(
                "git.test",
                tunnel=StreamTransport(reader, Mock()),
                server_factory=lambda: server,
                server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
                **options,
            ),
            asyncssh.connect(
                "git.test", sock=far, known_hosts=None, client_keys=None, agent_path=None, **options
            ),
        )
        for each in connections:
            each.abort()
            await each.wait_closed()

    asyncio.run(scenario())
    assert clock[0] == 2 == round(sum(charged))
