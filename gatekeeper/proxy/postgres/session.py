"""A session from its verdict to its end, and a request to cancel one's query."""

import asyncio
from contextlib import suppress

from gatekeeper.audit.event import Event
from gatekeeper.exchange.attempts import secrets_in
from gatekeeper.exchange.login import LoginVerdict
from gatekeeper.exchange.protocols.postgres import (
    Authentication,
    Cancel,
    Startup,
    error_response,
    message,
)
from gatekeeper.exchange.refusal import Approval, Refusal
from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.net.shares import Account
from gatekeeper.net.stream import Stream
from gatekeeper.policy import Request, Site
from gatekeeper.policy.logins import LOGIN, login_path
from gatekeeper.proxy.activities import RESTART
from gatekeeper.proxy.connection import ClientConnection
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.login import Login, LoginState
from gatekeeper.proxy.pool import dial
from gatekeeper.proxy.postgres.client import LoginRejected, authenticate, read_message, start_tls
from gatekeeper.proxy.upload_tail import ClosingUploadTail
from gatekeeper.reasons import Reason

_MAX_GREETING_MESSAGES = 256


class _PostgresLogin(Login):
    def __init__(self, connection: ClientConnection, site: Site) -> None:
        super().__init__(connection.gate, connection.client_info)
        self.place = Request(site.scheme, site.host, site.port)
        self.client = connection.reader
        self.origin: BufferedReader | None = None

    async def connect(self) -> BufferedReader:
        origin = self.origin = await self.dial()
        await start_tls(origin, self.gate.origin_tls.postgres, self.place.host)
        return origin


class PostgresSession(_PostgresLogin):
    def __init__(
        self, connection: ClientConnection, site: Site, startup: Startup, password: bytes
    ) -> None:
        super().__init__(connection, site)
        self._startup, self._password = startup, password
        self.secrets = secrets_in(self.sandbox.keyring, password)
        self.cancel_key = b""

    def begin(self) -> None:
        self.start()
        # After this message, libpq takes an error as final. Before it, it tries again without TLS.
        self.client.stream.write(Authentication.OK.message())
        self.client.hand_over(_WaitingClient(self))

    async def run(self) -> None:
        startup, secret = self._startup, self.sandbox.keyring.secrets.get(self._password)
        path = login_path(startup.database, startup.user)
        await self.authorise(self.place._replace(method=LOGIN, path=path, foreign=secret is None))
        if secret:  # A reload during the wait for a person may have changed its source.
            secret = self.sandbox.policy.secrets[secret.name]
        password = await self.value_of(secret) if secret else self._password
        origin = await self.connect()
        self._dialled_under = self.verdict
        if secret:
            self.sending_secrets()
        origin.stream.write(startup.encode())
        try:
            await authenticate(origin, password, self.sandbox)
            greeting = await self._read_greeting(origin)
        except LoginRejected as rejected:
            if secret and password in rejected.response:
                rejected.response = error_response(rejected)
            raise
        self.client.stream.write(greeting)
        self.opened()
        origin.hand_over(_Download(self, self.client.stream))
        self.client.hand_over(_Upload(self, origin.stream))
        # The greeting may have filled the client's buffer before there was a receiver to tell.
        if self.client.stream.full:
            origin.stream.pause(True)

    async def _read_greeting(self, origin: BufferedReader) -> bytes:
        """Reads up to ReadyForQuery, since the origin may yet reject the database."""
        messages = []
        for _ in range(_MAX_GREETING_MESSAGES):
            kind, body = await read_message(origin, Reason.BAD_RESPONSE)
            if kind == b"E":
                raise LoginRejected(body)
            if kind == b"K":
                self.cancel_key = body
            messages.append(message(kind, body))
            if kind == b"Z":
                return b"".join(messages)
        raise Refusal(Reason.BAD_RESPONSE, "the login does not end")

    def close_legs(self, refusal: Refusal | None) -> None:
        client = self.client.stream
        if refusal and self.state is LoginState.OPEN:
            client.abort()  # An error could land in the middle of one of the origin's messages.
        elif isinstance(refusal, LoginRejected):
            client.write(refusal.response)
        elif refusal:
            client.write(error_response(refusal))
        client.close(linger=refusal is not None)
        if self.origin is None:
            return
        origin = self.origin.stream
        if refusal:
            origin.abort()
            if self.cancel_key:
                gate, verdict = self.gate, self._dialled_under
                gate.spawn(_cancel_query(gate, self.account, verdict, self.cancel_key), self)
        elif not origin.closed and origin.undelivered():
            ClosingUploadTail(self.gate, origin, _EndedSession(self), None)
        else:
            origin.close()

    def describe(self, event: Event) -> None:
        event.user, event.database = self._startup.user, self._startup.database


async def _cancel_query(gate: Gate, account: Account, verdict: LoginVerdict, key: bytes) -> None:
    """A server notices a closed connection only when it next writes, so a query would run on.

    The sandbox may be gone, so this goes under the session's old verdict. Its account still pays.
    """
    with suppress(Refusal, OSError, EOFError):
        async with asyncio.timeout(gate.limits.connect_timeout):
            sock, _ = await dial(gate, account, verdict.site, verdict.decision)
            origin = BufferedReader(gate.limits.connect_timeout, account)
            await asyncio.get_running_loop().create_connection(lambda: origin.stream, sock=sock)
            try:
                await start_tls(origin, gate.origin_tls.postgres, verdict.site.host)
                origin.stream.write(Cancel(key).encode())
                await origin.read(1)
            finally:
                origin.stream.abort()


class _EndedSession:
    """It is still judged for as long as the origin has not read all that the client sent."""

    def __init__(self, session: PostgresSession) -> None:
        self._session, self.client_info = session, session.client_info

    def review(self, address: str | None) -> None:
        self._session.review()


class Cancellation(_PostgresLogin):
    """It comes on a connection of its own, and the origin checks its key."""

    def __init__(self, connection: ClientConnection, site: Site, cancel: Cancel) -> None:
        super().__init__(connection, site)
        self._cancel = cancel

    async def run(self) -> None:
        await self.authorise(self.place, self._approval_of_session())
        origin = await self.connect()
        origin.stream.write(self._cancel.encode())
        with suppress(EOFError):  # The client takes the close to mean that the origin has acted.
            await origin.read(1)
        self.stop(None)

    def _approval_of_session(self) -> Approval | None:
        """Whoever approved a session has approved the cancelling of its queries."""
        wanted = (self.sandbox, self.place, self._cancel.key)
        sessions = (each for each in self.gate.activities if isinstance(each, PostgresSession))
        own = (each for each in sessions if (each.sandbox, each.place, each.cancel_key) == wanted)
        return next((each.approval for each in own), None)

    def close_legs(self, refusal: Refusal | None) -> None:
        self.client.stream.close()
        if self.origin:
            self.origin.stream.close()

    def describe(self, event: Event) -> None:
        event.method = "CANCEL"


class _Leg:
    """Receives from one side of a session. The end of either side ends both."""

    def __init__(self, session: PostgresSession, sink: Stream) -> None:
        self._session, self._sink = session, sink

    def ended(self, clean: bool) -> None:
        self._session.stop(None)

    def lost(self) -> None:
        self._session.stop(None)

    def congested(self, full: bool) -> None:
        self._sink.pause(full)

    def crashed(self, error: Exception) -> None:
        self._session.crashed(error)

    def buffered(self) -> int:
        return 0


class _Upload(_Leg):
    def received(self, data: bytes) -> None:
        self._session.count_upload(len(data))
        self._sink.write(data)
        self._sink.flush()


class _Download(_Leg):
    def received(self, data: bytes) -> None:
        session = self._session
        session.bytes_received += len(data)
        session.deadline = RESTART
        self._sink.write(data)
        self._sink.flush()


class _WaitingClient(_Leg):
    """Notices if the client leaves during the login, and keeps a query that it sends early."""

    def __init__(self, session: PostgresSession) -> None:
        super().__init__(session, session.client.stream)

    def received(self, data: bytes) -> None:
        self._session.client.received(data)

    def ended(self, clean: bool) -> None:
        self.lost()

    def lost(self) -> None:
        self._session.stop(Refusal(Reason.CLIENT_CLOSED))
