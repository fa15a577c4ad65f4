"""What a git command over SSH and a PostgreSQL session share: verdict, secrets, dial and log."""

import asyncio
from dataclasses import replace
from enum import Enum, auto
from time import monotonic

from gatekeeper.audit.event import Event
from gatekeeper.broker.sources import Pending, Unavailable
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.events import connection_event
from gatekeeper.exchange.login import LoginVerdict, judge_login
from gatekeeper.exchange.questions import login_question
from gatekeeper.exchange.refusal import Approval, Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.policy import Request, Secret
from gatekeeper.proxy.activities import NEVER, OPEN_LINE_SECONDS, RESTART, AuditedActivity
from gatekeeper.proxy.errors import refusal_for
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.pool import dial
from gatekeeper.reasons import Reason


class LoginState(Enum):
    """JUDGING ──> CONNECTING ──> OPEN ──> CLOSED      Any state can go straight to CLOSED.

    JUDGING includes the waits for a person and for a secret, which have time limits of their own.
    CONNECTING lasts until the origin has accepted the login.
    """

    JUDGING = auto()
    CONNECTING = auto()
    OPEN = auto()
    CLOSED = auto()


class Login(AuditedActivity):
    """One login at an origin, which the gate makes for a sandbox. It ends in one audit event."""

    sandbox: SandboxIdentity
    verdict: LoginVerdict  # It is set by `authorise`.

    def __init__(self, gate: Gate, client_info: ClientInfo) -> None:
        assert client_info.sandbox is not None
        self.gate, self.client_info = gate, replace(client_info)
        self.sandbox = client_info.sandbox
        self.account = gate.account(self.sandbox)
        self.state, self.deadline = LoginState.JUDGING, NEVER
        self.request: Request | None = None  # This is the latest that was put to the judge.
        self.secrets: tuple[str, ...] = ()  # These are used, or an attempt was made to use them.
        self.bytes_sent = self.bytes_received = 0
        self._secrets_sent: tuple[str, ...] = ()
        self._allowed: Request | None = None  # This is the latest that passed.
        self._is_approved = False
        self._address: str | None = None
        self.approval: Approval | None = None
        self._started = monotonic()
        self.open_line_at, self.event_id = self._started + OPEN_LINE_SECONDS, None

    # Each protocol supplies these.

    async def run(self) -> None:
        raise NotImplementedError

    def close_legs(self, refusal: Refusal | None) -> None:
        """Closes both connections, and tells the client of a refusal if its protocol can."""
        raise NotImplementedError

    def describe(self, event: Event) -> None:
        """Adds the protocol's own fields."""
        raise NotImplementedError

    # The steps of `run`.

    def start(self) -> None:
        self.gate.activities.add(self)
        self._task = self.gate.spawn(self._run_guarded(), self)

    async def _run_guarded(self) -> None:
        try:
            self.gate.admission.require_ready()
            if self.sandbox.meter:
                self.sandbox.meter.request()
            await self.run()
        except (EOFError, ConnectionError):
            self.stop(Refusal(Reason.UPSTREAM_CLOSED))
        except Exception as error:
            self.stop(refusal_for(error))

    async def authorise(self, request: Request, approval: Approval | None = None) -> None:
        """Returns once the request is allowed, by a rule or by a person."""
        verdict = self.verdict = judge_login(self.sandbox, request)
        self.request = request
        verdict.require(self.secrets, self._address)
        if verdict.uncovered and not approval:
            self.deadline = NEVER
            secrets = self.secrets or tuple(secret.name for secret in verdict.secrets)
            question = login_question(self.client_info, request, verdict, secrets)
            approval = await self.gate.approvals.ask(
                question, lambda: bool(judge_login(self.sandbox, request).uncovered)
            )
            self.gate.admission.require_ready()
        self._allowed, self._is_approved = request, approval is not None
        self.approval = approval or self.approval
        self.review()  # The policy may have changed during the wait.

    async def value_of(self, secret: Secret) -> bytes:
        while True:
            try:
                return self.gate.secret_store.value(self.sandbox, secret)
            except Pending as pending:
                await asyncio.wait([pending.done])
            except Unavailable as error:
                raise unavailable(secret, str(error)) from None

    async def dial(self) -> BufferedReader:
        gate, (site, decision, *_) = self.gate, self.verdict
        self.state = LoginState.CONNECTING
        self.deadline = monotonic() + gate.limits.connect_timeout
        sock, self._address = await dial(gate, self.account, site, decision)
        reader = BufferedReader(gate.limits.connect_timeout, self.account)
        try:
            self.review()  # The policy may have changed during the dial.
            await asyncio.get_running_loop().create_connection(lambda: reader.stream, sock=sock)
        except BaseException:
            sock.close()
            raise
        return reader

    def sending_secrets(self) -> None:
        """Is called once the origin has proved who it is."""
        self._secrets_sent = self.secrets
        if self.event_id:
            self.log_open()

    def opened(self) -> None:
        self.state, self.deadline = LoginState.OPEN, RESTART

    def count_upload(self, size: int) -> None:
        if meter := self.sandbox.meter:
            meter.send(size)
        self.bytes_sent += size
        self.deadline = RESTART

    # As an activity.

    def timeout(self) -> float:
        return self.gate.limits.idle_timeout

    def expire(self) -> None:
        connecting = self.state is LoginState.CONNECTING
        self.stop(Refusal(Reason.CONNECT_TIMEOUT if connecting else Reason.IDLE_TIMEOUT))

    def review(self) -> None:
        if self._allowed:
            verdict = self.verdict = judge_login(self.sandbox, self._allowed)
            if verdict.uncovered and not self._is_approved:
                raise Refusal.of(verdict.uncovered)
            if verdict.uncovered and self.approval:
                self.approval.require_in_force()
            verdict.require(self.secrets, self._address)

    def log_open(self) -> None:
        event = self.open_line(self._event(None))
        if self.state is not LoginState.OPEN and not self._secrets_sent:
            event.verdict = "pending"
        self.gate.recorder.record(event)

    def stop(self, refusal: Refusal | None) -> None:
        if self not in self.gate.activities:
            return
        self.gate.activities.discard(self)
        self._task.cancel()
        try:
            self.close_legs(refusal)
        finally:
            self.state = LoginState.CLOSED
            self.gate.recorder.record(self._event(refusal))

    def _event(self, refusal: Refusal | None) -> Event:
        rule = self.verdict.decision.rule if self.request else None
        event = connection_event(self.client_info, refusal, rule)
        event.id = self.event_id
        event.bytes_sent, event.bytes_received = self.bytes_sent, self.bytes_received
        event.duration_ms = round((monotonic() - self._started) * 1000, 2)
        if self.secrets:
            event.secrets, event.secrets_sent = self.secrets, self._secrets_sent
        if self.approval and not event.approval:
            event.approval, event.answered_by = self.approval.entry, self.approval.by
        self.describe(event)
        return event


def unavailable(secret: Secret, cause: str) -> Refusal:
    refusal = Refusal(Reason.SECRET_UNAVAILABLE, secret.name, rule=secret.where)
    # The cause names the operator's files, so only the log gets it.
    refusal.detail = f"{secret.name}: {cause}"
    return refusal
