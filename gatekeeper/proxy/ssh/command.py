"""One fetch or push, from its verdict to its exit status."""

import asyncio
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import asyncssh

from gatekeeper.audit.event import Event
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.protocols.git import rejection
from gatekeeper.exchange.protocols.push import MAX_BYTES, Push
from gatekeeper.exchange.protocols.reading import for_the_log
from gatekeeper.exchange.protocols.ssh import parse_command
from gatekeeper.exchange.protocols.strict import Unreadable
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net.shares import create_task
from gatekeeper.net.stream import Stream
from gatekeeper.policy import Request
from gatekeeper.policy.actions import FETCH
from gatekeeper.policy.logins import FIRST_ACTION, METHOD_OF, repository_at
from gatekeeper.proxy.activities import RESTART
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.login import Login
from gatekeeper.proxy.ssh.client import keys_in, log_in
from gatekeeper.proxy.ssh.transport import WINDOW, StreamTransport
from gatekeeper.reasons import Reason

_PIECE = 64 * 1024
_REFUSED = 1
_NO_SUCH_COMMAND = 127  # Git LFS takes this to mean that it should use HTTPS.


@dataclass(frozen=True)
class SshChannel:
    """One side of a command, with flow control in both directions."""

    reader: asyncssh.SSHReader[bytes]
    writer: asyncssh.SSHWriter[bytes]
    transport: StreamTransport

    def __post_init__(self) -> None:
        # Without this private switch, asyncssh reopens its whole window at each of our reads,
        # however much is still queued, and a fast peer would run far ahead of a slow one.
        self.reader.channel._recv_limited = True

    async def read(self) -> bytes:
        data = await self.reader.read(_PIECE)
        self.transport.consumed(len(data))
        return data

    async def write(self, data: bytes) -> None:
        self.writer.write(data)
        self.transport.acknowledged(len(data))
        await self.writer.drain()
        await self.transport.writable.wait()


class SshCommand(Login):
    def __init__(
        self,
        gate: Gate,
        client_info: ClientInfo,
        place: Request,
        client: SshChannel,
        errors: asyncssh.SSHWriter[bytes],
    ) -> None:
        super().__init__(gate, client_info)
        self._place, self._client, self._errors = place, client, errors
        channel = client.writer.channel
        assert isinstance(channel, asyncssh.SSHServerChannel)
        self._channel, self._user = channel, str(channel.get_extra_info("username"))
        self._push: Push | None = None  # It is set while the client waits for a push's report.
        self._origin_side = ExitStack()
        self.exit_status = _REFUSED

    async def run(self) -> None:
        command = parse_command(self._channel.get_command(), self._user)
        action = FIRST_ACTION[f"/git-{command.service}"]
        request = self._place._replace(
            method=METHOD_OF["ssh"], path=command.path, actions=(action,)
        )
        await self.authorise(request)
        # Version 2 is only for fetches. A push in another format could not be read.
        wanted = self._channel.get_environment().get("GIT_PROTOCOL") == "version=2"
        variables = {"GIT_PROTOCOL": "version=2"} if wanted and action == FETCH else {}
        try:
            connection, transport = await self._connect()
            stdin, stdout, stderr = await connection.open_session(
                str(command), env=variables, encoding=None, window=WINDOW
            )
            self.opened()
            origin = SshChannel(stdout, stdin, transport)
            upload = create_task(self._upload(origin, request))
            errors = replace(self._client, writer=self._errors)
            messages = create_task(self._download(replace(origin, reader=stderr), errors))
            for task in (upload, messages):
                task.add_done_callback(self._stop_if_failed)
                self._origin_side.callback(task.cancel)
            await self._download(origin, self._client)
            await asyncio.wait([messages])
            await stdin.channel.wait_closed()
        except asyncssh.Error:
            raise Refusal(Reason.UPSTREAM_CLOSED) from None
        assert isinstance(stdin.channel, asyncssh.SSHClientChannel)
        if (status := stdin.channel.get_exit_status()) is None:
            raise Refusal(Reason.UPSTREAM_CLOSED)
        self.exit_status = status & 0xFF
        self.stop(None)

    async def _connect(self) -> tuple[asyncssh.SSHClientConnection, StreamTransport]:
        site, secrets = self.verdict.site, self.verdict.secrets
        if not secrets:
            cause = f"the policy binds no key to {site.url}, or none to this repository"
            raise Refusal(Reason.SECRET_UNAVAILABLE, cause)
        self.secrets = tuple(secret.name for secret in secrets)
        with ExitStack() as agents:
            keys = []
            for secret in secrets:
                keys += await keys_in(self.sandbox, secret, await self.value_of(secret), agents)
            reader = await self.dial()
            transport = StreamTransport(reader, self.crashed)
            self._origin_side.callback(transport.close)
            self._origin_side.callback(_drop_unread, reader.stream)
            connection = await log_in(
                self.sandbox, transport, site, self._user, keys, self.sending_secrets
            )
        self._origin_side.callback(connection.close)
        return connection, transport

    async def _upload(self, origin: SshChannel, request: Request) -> None:
        data = b"" if request.actions == (FETCH,) else await self._judge_push(request)
        with suppress(BrokenPipeError):  # The origin has stopped reading, and will say why.
            while data := data or await self._client.read():
                self.count_upload(len(data))
                await origin.write(data)
                data = b""
            origin.writer.write_eof()

    async def _judge_push(self, request: Request) -> bytes:
        """Returns what it has read of a push, none of which has left, once it is allowed."""
        push, held, actions = Push(False, MAX_BYTES), bytearray(), None
        while actions is None:
            held += (data := await self._client.read())
            if not held:
                return b""
            try:
                actions = push.feed(data, last=not data)
            except Unreadable as error:
                raise Refusal(Reason.BODY_UNREADABLE, str(error)) from None
        if push.refs:
            self._push = push
            await self.authorise(request._replace(actions=actions))
            self._push = None
        return bytes(held)

    async def _download(self, origin: SshChannel, client: SshChannel) -> None:
        while data := await origin.read():
            self.bytes_received += len(data)
            self.deadline = RESTART
            await client.write(data)

    def _stop_if_failed(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if isinstance(error, asyncssh.Error | ConnectionError):
            self.stop(Refusal(Reason.UPSTREAM_CLOSED))
        elif isinstance(error, Exception):
            self.crashed(error)

    def close_legs(self, refusal: Refusal | None) -> None:
        self._origin_side.close()
        if self._channel.is_closing():
            return
        if refusal and self._push:
            report = rejection(refusal, self._push, self.verdict.decision.lacking)
            if report is not None:
                self.gate.spawn(self._reject(report), self)
                return
        if refusal:
            self._errors.write(refusal.text.encode())
        unknown = refusal and refusal.reason == Reason.NOT_GIT
        self._channel.exit(_NO_SUCH_COMMAND if unknown else self.exit_status)

    async def _reject(self, report: bytes) -> None:
        """git reads the report only once it has sent its objects, so those are discarded."""
        with suppress(asyncssh.Error, ConnectionError):
            await self._client.write(report)
            while await self._client.read():
                pass
            self._channel.exit(0)

    def describe(self, event: Event) -> None:
        event.user = self._user
        if request := self.request:
            event.path, event.actions = repository_at(request.path), for_the_log(request.actions)


def _drop_unread(origin: Stream) -> None:
    """What the origin has not read when the command ends must not leave after a revocation."""
    origin.flush()
    if not origin.closed and origin.undelivered():
        origin.reset()
