"""What the user is told after a run: what was refused, the rules that would allow it, and risks."""

import json
from dataclasses import asdict, dataclass
from ipaddress import ip_address
from pathlib import Path

from gatekeeper.audit.event import Event
from gatekeeper.net.synthetic import NETWORKS
from gatekeeper.policy import Decision, Policy, is_address
from gatekeeper.policy.asking import ASK_OPTION
from gatekeeper.policy.errors import printable
from gatekeeper.reasons import POLICY_REASONS, Reason
from gatekeeper.review.traffic import logged_event
from gatekeeper.sandbox.job_control import Interrupt

_KEPT, _SHOWN, _WIDEST = 200, 8, 160
# For the other reasons, the policy or the event's detail says more than the reason's sentence.
_SELF_EXPLANATORY = {*Reason} - {*POLICY_REASONS, Reason.BAD_QUERY, Reason.BAD_NAME} | {
    Reason.FORBIDDEN_ADDRESS,
    Reason.SECRET_OUT_OF_SCOPE,
}
# These errors mean only that one side ended the connection.
_ROUTINE = (Reason.CLIENT_CLOSED, Reason.SHUTDOWN, Reason.IDLE_TIMEOUT)
_UNANSWERED = (Reason.APPROVAL_NEEDED, Reason.APPROVAL_TIMEOUT)
_VERBS = {"deny": "refused", "would_deny": "would refuse", "error": "failed"}


@dataclass
class SummaryEntry:
    verdict: str
    what: str
    reason: str
    message: str
    fix: str | None
    count: int = 0


class Summary:
    def __init__(self, policy: Policy, log: Path) -> None:
        self.policy, self._log = policy, log
        self._entries: dict[tuple[str, str], SummaryEntry] = {}
        self._unlisted = 0
        self.warnings: list[str] = []
        self.interrupt: Interrupt | None = None  # It is set if Ctrl-C ended the command.

    def add(self, event: Event) -> None:
        if event.verdict == "allow" or event.reason in _ROUTINE or not event.count:
            return
        if _needs_no_mention(event):
            return
        what = _describe(event)
        if event.verdict == "deny" and event.secrets_that_left:
            what += f" after {', '.join(event.secrets_that_left)} had been sent"
        key = what, event.reason
        if key not in self._entries:
            if len(self._entries) == _KEPT:
                self._unlisted += event.count
                return
            self._entries[key] = SummaryEntry(event.verdict, *key, *self._explain(event))
        self._entries[key].count += event.count

    def _explain(self, event: Event) -> tuple[str, str | None]:
        """Returns a message, and a rule where one would help."""
        if event.protocol == "tcp" and _is_synthetic(event.host):
            # All names that lack a tcp:// rule share this address, so the gate cannot tell which.
            rule = f"tcp://NAME:{event.port}"
            return f"That address stands for a name. If this is not HTTP, allow {rule}.", None
        if event.reason == Reason.ECH_NOT_ALLOWED:
            return f"{Reason.ECH_NOT_ALLOWED.sentence}: {event.detail}.", None
        if event.rule == ASK_OPTION and event.reason in _UNANSWERED:
            decision = self._decide(event)
            return Reason(event.reason).sentence + ".", decision.fix if decision else None
        if event.reason in _SELF_EXPLANATORY:
            return Reason(event.reason).sentence + ".", None
        decision = self._decide(event)
        if decision and decision.reason == event.reason:
            # No rule is offered that would let someone else's credential through.
            return decision.message, None if event.flagged else decision.fix
        if event.reason == Reason.PRIVATE_ADDRESS and event.host and event.port:
            message = "It resolves to an address that is not public."
            return f"{message} Put that range in `private:` on its rule.", None
        return event.detail or "", None

    def _decide(self, event: Event) -> Decision | None:
        """The log holds no fix, so the policy is asked again."""
        what = logged_event(event)
        if request := what.request:
            return self.policy.decide(request)
        return self.policy.lookup(what.name) if what.name else None

    def as_text(self) -> str:
        """The text is empty when there is nothing to tell."""
        entries, lines = list(self._entries.values()), []
        for entry in entries[:_SHOWN]:
            what = entry.what if len(entry.what) <= _WIDEST else entry.what[:_WIDEST] + "..."
            times = f", {entry.count} times" if entry.count > 1 else ""
            lines.append(f"gatekeeper: {_VERBS[entry.verdict]} {what} ({entry.reason}{times})")
            if entry.fix:
                lines.append(f"  to allow it, add under `allow:`  - {entry.fix}")
            elif entry.message:
                lines.append(f"  {entry.message}")
        if more := self._unlisted + sum(entry.count for entry in entries[_SHOWN:]):
            lines.append(f"gatekeeper: and {more} more")
        if lines:
            lines.append(f"gatekeeper: the audit log is {self._log}")
        lines += [f"gatekeeper: {warning}" for warning in self.warnings]
        return "".join(printable(line) + "\n" for line in lines)

    def as_json(self) -> str:
        entries = [asdict(entry) for entry in self._entries.values()]
        report = {"audit_log": str(self._log), "refused": entries, "unlisted": self._unlisted}
        return json.dumps({**report, "warnings": self.warnings}) + "\n"


def _needs_no_mention(event: Event) -> bool:
    """The user has already decided what a deny rule refuses, unless a credential was involved."""
    if event.verdict == "deny" and event.reason in (Reason.DENIED, Reason.DENIED_ADDRESS):
        return not (event.flagged or event.secrets_that_left)
    return logged_event(event).is_service_binding_query


def _is_synthetic(host: str | None) -> bool:
    return bool(host and is_address(host) and ip_address(host) in NETWORKS[4])


def _describe(event: Event) -> str:
    if request := logged_event(event).request:
        return str(request)
    if event.protocol == "dns":
        return f"a look-up of {event.host or 'no valid name'}"
    return "a connection"
