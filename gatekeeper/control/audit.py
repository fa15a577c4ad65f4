"""Puts the control plane into the audit log: calls, refusals, expiries, reloads and CA changes."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from enum import StrEnum, auto

import msgspec

from gatekeeper.audit.event import Event, new_event_id
from gatekeeper.audit.recorder import Recorder
from gatekeeper.audit.shares import LogShares
from gatekeeper.control.callers import Caller
from gatekeeper.control.messages import Sandbox
from gatekeeper.control.metrics import ControlMetrics
from gatekeeper.limits import Limits

_SHORT_TEXT = 200  # A longer change gets lines of its own, since a line is cut at 4 KiB.
_SLICE = 1000
_LINE_BYTES = 400  # A line has about this much beside its path, detail and changes.


class ControlReason(StrEnum):
    """The `reason` of a line whose protocol is `control`. The values are a stored format."""

    SANDBOX_CREATED = auto()
    SANDBOX_UPDATED = auto()
    SANDBOX_REVOKED = auto()
    SANDBOX_SUSPENDED = auto()
    SANDBOX_RESUMED = auto()
    SANDBOX_EXPIRED = auto()
    LABEL_REVOKED = auto()
    LABEL_SUSPENDED = auto()
    LABEL_RESUMED = auto()
    TOKEN_CREATED = auto()
    TOKEN_REVOKED = auto()
    SECRET_REFRESHED = auto()
    POLICY_RELOADED = auto()
    POLICY_REMOVED = auto()
    POLICY_NOT_LOADED = auto()
    CA_CHANGED = auto()
    CALL_ANSWERED = auto()  # The call changed nothing.
    CALL_REFUSED = auto()
    CALL_FAILED = auto()
    WRONG_TOKEN = auto()


_REFUSALS = (ControlReason.CALL_REFUSED, ControlReason.WRONG_TOKEN)
_ERRORS = (ControlReason.CALL_FAILED, ControlReason.POLICY_NOT_LOADED)


@dataclass
class CallInfo:
    client: str
    method: str
    path: str
    caller: Caller | None = None
    status: int | None = None
    detail: str | None = None  # This says why it was refused, and holds no secret.
    logged: bool = False


def changes_in(call: object, *leave_out: str) -> dict[str, object]:
    """Return the fields that a call sets. Handed-over values are given by name alone."""
    found = {each.name: getattr(call, each.name) for each in fields(call)}  # type: ignore[arg-type]
    if "values" in found:
        found["values"] = sorted(found["values"])
    if "quota" in found:
        found["quota"] = {key: limit for key, limit in vars(found["quota"]).items() if limit}
    return {key: value for key, value in found.items() if value and key not in leave_out}


def _lines(changes: Mapping[str, object]) -> Iterator[dict[str, str]]:
    texts = {
        key: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for key, value in changes.items()
    }
    yield {key: text for key, text in texts.items() if len(text) <= _SHORT_TEXT}
    for key, text in texts.items():
        if len(text) > _SHORT_TEXT:
            yield from ({key: text[at : at + _SLICE]} for at in range(0, len(text), _SLICE))


def _event(reason: ControlReason) -> Event:
    return Event(
        time=datetime.now(UTC),
        sandbox=None,
        client="-",
        protocol="control",
        verdict="deny" if reason in _REFUSALS else "error" if reason in _ERRORS else "allow",
        reason=reason.value,
        rule=None,
        policy=None,
        host=None,
        port=None,
        # The log's writer would mix callers in a summary, so it sums up only what strangers cause.
        id=None if reason is ControlReason.WRONG_TOKEN else new_event_id(),
    )


class ControlLog:
    """Use it on the event loop. Its events reach no metric of traffic.

    A scoped token has a share of the log. Past that, its calls that change nothing are summed up.
    """

    def __init__(self, recorder: Recorder, metrics: ControlMetrics, limits: Limits) -> None:
        self.recorder, self._metrics = recorder, metrics
        self._shares = LogShares(limits.audit_share_bytes, limits.audit_file_bytes)
        self._summed = Counter[tuple[str, ControlReason, int]]()  # By token, reason and status.

    def record(
        self,
        reason: ControlReason,
        call: CallInfo | None = None,
        sandbox: Sandbox | None = None,
        changes: Mapping[str, object] = {},
        policy_name: str | None = None,
    ) -> None:
        for line in _lines(changes):
            event = _event(reason)
            event.policy_name, event.changes = policy_name, line or None
            if call:
                event.client, event.method, event.path = call.client, call.method, call.path
                event.status, event.detail = call.status, call.detail
                event.caller, call.logged = call.caller.name if call.caller else None, True
                if call.caller and call.caller.scope:
                    texts = (call.path, call.detail or "", *line.values())
                    self._shares.charge(call.caller.name, _LINE_BYTES + sum(map(len, texts)))
            if sandbox:
                event.sandbox, event.uid = sandbox.name, sandbox.uid
                event.labels, event.policy_name = sandbox.labels or None, sandbox.policy
            self.recorder.record(event)

    def finish(self, call: CallInfo) -> None:
        """Give a line to a call that failed, or that has none yet."""
        status = call.status or 500
        self._metrics.count_call(status)
        if status >= 500:
            self.record(ControlReason.CALL_FAILED, call)
        elif call.caller is None:
            self.record(ControlReason.WRONG_TOKEN, call)
        elif status >= 400:
            self._record_or_sum(ControlReason.CALL_REFUSED, call, call.caller, status)
        elif not call.logged:
            self._record_or_sum(ControlReason.CALL_ANSWERED, call, call.caller, status)

    def close(self) -> None:
        self._record_sums()
        self.recorder.close()

    def _record_or_sum(
        self, reason: ControlReason, call: CallInfo, caller: Caller, status: int
    ) -> None:
        if not (caller.scope and self._shares.is_over(caller.name)):
            self.record(reason, call)
            return
        if not self._summed:
            asyncio.get_running_loop().call_later(1, self._record_sums)
        self._summed[caller.name, reason, status] += 1

    def _record_sums(self) -> None:
        for (caller, reason, status), count in self._summed.items():
            event = _event(reason)
            event.client, event.caller, event.status, event.count = "*", caller, status, count
            self.recorder.record(event)
        self._summed.clear()
