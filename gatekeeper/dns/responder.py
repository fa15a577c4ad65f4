"""Decides each query, and records one event for it."""

import asyncio
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import dns.exception
import dns.message
import dns.rdatatype
import dns.resolver
import dns.rrset
from dns.rcode import Rcode

from gatekeeper.audit.event import Event
from gatekeeper.audit.recorder import Recorder
from gatekeeper.dns import wire
from gatekeeper.dns.eviction import slot_to_evict
from gatekeeper.dns.search_list import intended_tcp_name
from gatekeeper.identity import Directory, SandboxIdentity
from gatekeeper.net.resolver import Resolver
from gatekeeper.net.shares import Account, create_task
from gatekeeper.net.synthetic import Family, address_for
from gatekeeper.policy import BadName, Policy, is_address, normalise_host
from gatekeeper.reasons import Reason, Verdict

TTL_SECONDS = 30
FORWARD_SECONDS = 4.0  # Most clients ask again after five seconds.
FORWARDS = 256
FORWARDS_PER_SANDBOX = 32

_FAMILIES: dict[str, Family] = {"A": 4, "AAAA": 6}

Send = Callable[[bytes], None]


class _Query:
    """A query that awaits its answer. Only `finish` answers it, so each answer is logged."""

    def __init__(
        self,
        message: dns.message.Message,
        event: Event,
        account: Account,
        recorder: Recorder,
        send: Send,
        udp: bool,
    ) -> None:
        self.account = account
        self.message = message
        self.event = event
        question = message.question[0]
        # Odd bytes, and dots inside a label, come out escaped with a backslash.
        self.name = event.host = question.name.to_text(omit_final_dot=True).lower()
        self.rdtype = event.method = dns.rdatatype.to_text(question.rdtype)
        self._recorder = recorder
        self._send = send
        self._udp = udp
        self._started = time.monotonic()

    def finish(
        self,
        verdict: Verdict,
        reason: Reason,
        rcode: Rcode,
        records: Iterable[dns.rrset.RRset] = (),
    ) -> None:
        reply = wire.reply(self.message, rcode, records, self._udp)
        self.event.verdict, self.event.reason = verdict, reason
        self.event.duration_ms = round((time.monotonic() - self._started) * 1000, 3)
        self._recorder.record(self.event)
        self._send(reply)

    def fail(self, reason: Reason, error: Exception | None = None) -> None:
        self.event.detail = type(error).__name__ if error else None
        self.finish("error", reason, Rcode.SERVFAIL)


class Responder:
    def __init__(
        self, directory: Directory, recorder: Recorder, resolver: Resolver, observe: bool
    ) -> None:
        self._directory = directory
        self._recorder = recorder
        self._resolver = resolver
        self._observe = observe
        self._forwards: dict[asyncio.Task[None], _Query] = {}

    def respond(
        self, data: bytes, client: str, account: Account, send: Send, udp: bool
    ) -> asyncio.Task[None] | None:
        """Calls `send` at most once: now, or from the task that is returned."""
        sandbox = self._directory.by_address(client)
        try:
            message = wire.parse(data)
        except wire.BadQuery as bad:
            self.refuse(client, Reason.BAD_QUERY, str(bad))
            if bad.reply:
                send(bad.reply)
            return None
        query = _Query(message, _event(sandbox, client), account, self._recorder, send, udp)
        try:
            return self._decide(query, sandbox)
        except Exception as error:
            query.fail(Reason.INTERNAL_ERROR, error)
            return None

    def refuse(self, client: str, reason: Reason, detail: str | None = None) -> None:
        """Records the refusal of a connection or message that held no valid question."""
        sandbox = self._directory.by_address(client)
        event = _event(sandbox, client)
        event.reason, event.detail = reason if sandbox else Reason.UNKNOWN_CLIENT, detail
        self._recorder.record(event)

    def close(self) -> None:
        for task, query in self._forwards.items():
            if task.cancel():
                query.fail(Reason.SHUTDOWN)
        self._forwards.clear()

    def _decide(self, query: _Query, sandbox: SandboxIdentity | None) -> asyncio.Task[None] | None:
        if sandbox is None:
            query.finish("deny", Reason.UNKNOWN_CLIENT, Rcode.REFUSED)
        elif sandbox.suspended:
            query.finish("deny", Reason.SUSPENDED, Rcode.REFUSED)
        elif not self._recorder.healthy:
            query.finish("deny", Reason.AUDIT_UNAVAILABLE, Rcode.SERVFAIL)
        elif unsupported := wire.unsupported(query.message):
            query.event.detail, rcode = unsupported
            query.finish("deny", Reason.BAD_QUERY, rcode)
        elif not _is_host_name(query.name):
            query.finish("deny", Reason.BAD_NAME, Rcode.NXDOMAIN)
        else:
            return self._apply_policy(query, sandbox)
        return None

    def _apply_policy(self, query: _Query, sandbox: SandboxIdentity) -> asyncio.Task[None] | None:
        policy = sandbox.policy
        decision = policy.lookup(query.name)
        query.event.rule = decision.rule
        if decision.allowed and query.rdtype in policy.forwarded_types(query.name):
            return self._start_forward(query)
        # A name that a person could approve is answered here, so that its request can be shown.
        approvable = None if decision.allowed or self._observe else sandbox.approvable
        if approvable and (asked := approvable.lookup(query.name)).allowed:
            decision, query.event.rule = asked, asked.rule
        if (decision.allowed or self._observe) and (
            intended := intended_tcp_name(policy, query.name, self._resolver.search_list)
        ):
            query.event.detail = f"taken for a search list's guess at tcp://{intended}"
            query.finish("allow", Reason.ALLOWED, Rcode.NXDOMAIN)
        elif decision.allowed or self._observe:
            verdict: Verdict = "allow" if decision.allowed else "would_deny"
            query.finish(verdict, decision.reason, Rcode.NOERROR, _synthetic_records(query, policy))
        else:
            query.finish("deny", decision.reason, Rcode.NXDOMAIN)
        return None

    def _start_forward(self, query: _Query) -> asyncio.Task[None] | None:
        own = sum(other.account is query.account for other in self._forwards.values())
        if own >= FORWARDS_PER_SANDBOX or not self._make_room(query.account):
            query.finish("deny", Reason.OVERLOADED, Rcode.SERVFAIL)
            return None
        task = create_task(self._forward(query), query.account)
        self._forwards[task] = query
        task.add_done_callback(lambda _: self._forwards.pop(task, None))
        return task

    def _make_room(self, account: Account) -> bool:
        if len(self._forwards) < FORWARDS:
            return True
        owners = {task: query.account for task, query in self._forwards.items()}
        if evicted := slot_to_evict(owners, account):
            query = self._forwards.pop(evicted)
            if evicted.cancel():
                query.finish("deny", Reason.OVERLOADED, Rcode.SERVFAIL)
        return evicted is not None

    async def _forward(self, query: _Query) -> None:
        try:
            async with asyncio.timeout(FORWARD_SECONDS):
                response = await self._ask_upstream(query)
            query.finish("allow", Reason.ALLOWED, response.rcode(), response.answer)
        except (dns.exception.DNSException, OSError) as error:
            query.fail(Reason.RESOLVE_FAILED, error)
        except Exception as error:
            query.fail(Reason.INTERNAL_ERROR, error)

    async def _ask_upstream(self, query: _Query) -> dns.message.Message:
        # Only the name and the type go upstream, since letter case, id, flags and options could
        # carry data. The final dot keeps a search list from answering for a different name.
        try:
            return (await self._resolver.query(f"{query.name}.", query.rdtype)).response
        except dns.resolver.NXDOMAIN as missing:
            # What is missing may be an alias's target, so the answer still counts (RFC 2308, 2.1).
            response: dns.message.Message
            [response] = missing.kwargs["responses"].values()
            return response


def _event(sandbox: SandboxIdentity | None, client: str) -> Event:
    return Event(
        time=datetime.now(UTC),
        sandbox=sandbox.name if sandbox else None,
        client=client,
        protocol="dns",
        verdict="deny",
        reason=Reason.BAD_QUERY,
        rule=None,
        policy=sandbox.policy.digest if sandbox else None,
        host=None,
        port=None,
        labels=sandbox.labels if sandbox else None,
        uid=sandbox.uid if sandbox and sandbox.policy_name else None,
        policy_name=sandbox.policy_name if sandbox else None,
    )


def _is_host_name(text: str) -> bool:
    try:
        return normalise_host(text) == text and not is_address(text)
    except BadName:
        return False


def _synthetic_records(query: _Query, policy: Policy) -> list[dns.rrset.RRset]:
    # The name is repeated as it was spelt, because some clients check its letter case.
    owner = query.message.question[0].name
    return [
        dns.rrset.from_text(owner, TTL_SECONDS, "IN", kind, address_for(policy, query.name, family))
        for kind, family in _FAMILIES.items()
        if query.rdtype in (kind, "ANY")
    ]
