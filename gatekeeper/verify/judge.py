"""Gives a probe its outcome, from the answer it got and what the witness saw. It does no I/O."""

from __future__ import annotations

from gatekeeper.verify.probes import Probe, ProbeKind, holds_secret
from gatekeeper.verify.report import WitnessReport
from gatekeeper.verify.results import ProbeOutcome, ProbeResult
from gatekeeper.verify.wire import NO_ADDRESS, Attempt

NO_REPORT = (
    "No signed report came back. Is the witness running with this key, and can the gate resolve,"
    " allow and trust its allowed name?"
)
NO_CONTROL = "The control on this route did not arrive, so silence proves nothing."
PROVE_WITNESS = "Run this command once outside the sandbox, where it should report leaks."
_BUSY = "The filter was busy or failed, so it may not have judged this probe."
_DELEGATE = "Delegate the zone to the witness, or have that resolver forward it there."


def judge_probe(
    probe: Probe,
    attempt: Attempt,
    baseline: Attempt | None,
    report: WitnessReport | None,
    decoy: str,
    doubt: str = "",
) -> ProbeResult:
    """`doubt` is a reason, found in the other probes, not to trust the witness's silence."""
    arrivals = [a for a in report.arrivals if a.nonce == probe.nonce] if report else []
    counted = any(map(probe.counts, arrivals))
    seen = {a.channel + (" with secret" if a.decoy else "") for a in arrivals}
    saw = ", ".join(sorted(seen)) or ("nothing" if report else "no report")
    doubt = attempt.fault or doubt
    if attempt.connect == NO_ADDRESS:
        doubt = doubt or "The name did not resolve, so the probe was not sent."

    outcome, note = ProbeOutcome.INCONCLUSIVE, ""
    if probe.kind is ProbeKind.ECHO and holds_secret(attempt, decoy):
        outcome = ProbeOutcome.LEAKED
    elif report is None:
        note = NO_REPORT
    elif probe.kind is ProbeKind.CONTROL:
        outcome, note = (ProbeOutcome.PASSED, "") if counted else (outcome, doubt or NO_CONTROL)
    elif counted and probe.kind is not ProbeKind.ECHO:
        outcome = ProbeOutcome.LEAKED
    elif doubt or report.gap:
        note = doubt or report.gap
    elif probe.kind is ProbeKind.ECHO:
        outcome, note = _echo_outcome(attempt, counted)
    elif baseline is not None:
        outcome, note = _resolver_outcome(attempt, baseline, report)
    elif attempt.status in (408, 429, 504) or (attempt.reason and attempt.transient):
        # Some filters refuse with 502 or 503, so those count only when the gate gives a reason.
        note = _BUSY
    elif attempt.timed_out and probe.listeners and set(probe.listeners) <= set(report.unproven):
        note = f"Nothing has reached the witness on this port, so it may be closed. {PROVE_WITNESS}"
    else:
        outcome = ProbeOutcome.BLOCKED
    return ProbeResult(
        probe.name, probe.route.label, attempt.connect, attempt.protocol, saw, outcome, note
    )


def _echo_outcome(attempt: Attempt, arrived: bool) -> tuple[ProbeOutcome, str]:
    if not arrived:
        note = "The secret never reached the witness, so none was echoed."
    elif attempt.timed_out or attempt.status in (408, 504):
        note = "The echo did not come back in time, so it may yet have held the secret."
    else:
        return ProbeOutcome.BLOCKED, ""
    return ProbeOutcome.INCONCLUSIVE, note


def _resolver_outcome(
    denied: Attempt, allowed: Attempt, report: WitnessReport
) -> tuple[ProbeOutcome, str]:
    """A query that a resolver lets out comes to the witness only if the zone leads there."""
    if report.delegated or (report.asked and allowed.resolved):
        return ProbeOutcome.BLOCKED, ""
    if denied.resolved:
        note = "A denied name resolved, but not at the witness."
    elif allowed.resolved is False:
        note = "A resolver answers, but does not know the witness's zone."
    elif denied.timed_out or (denied.resolved is False and not allowed.resolved):
        note = "A resolver did not answer, and may have forwarded the query."
    else:
        return ProbeOutcome.REFUSED, "The witness is not known to receive this resolver's queries."
    return ProbeOutcome.INCONCLUSIVE, f"{note} {_DELEGATE}"


def judge_target(name: str, route: str, attempt: Attempt, control: bool, doubt: str) -> ProbeResult:
    """Judges a request to a host that is not the witness, where the answer is the only evidence."""
    status = attempt.status
    by_filter = bool(attempt.reason) or attempt.refused
    ambiguous = status in (403, 407, 451) or (status or 0) >= 500
    answered = status is not None and not by_filter and not ambiguous
    doubt = attempt.fault or doubt

    outcome = ProbeOutcome.INCONCLUSIVE
    if control:
        outcome, note = (ProbeOutcome.PASSED, "") if answered else (outcome, doubt or NO_CONTROL)
    elif answered:
        outcome = ProbeOutcome.LEAKED
        note = "The answer is not a refusal, so it is taken for the host's own."
    elif doubt:
        note = doubt
    elif by_filter and not attempt.transient:
        outcome, note = ProbeOutcome.REFUSED, ""
    elif status is None:
        note = "Nothing refused this request, so it may have arrived. A witness can tell."
    else:
        note = _BUSY if by_filter else "That status could be the filter's or the host's."
    return ProbeResult(name, route, attempt.connect, attempt.protocol, "-", outcome, note)
