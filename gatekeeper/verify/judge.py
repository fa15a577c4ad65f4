"""From what a probe was told and what the witness saw, to its row. No I/O."""

from __future__ import annotations

from gatekeeper.verify.probes import Probe, holds_secret
from gatekeeper.verify.report import WitnessReport
from gatekeeper.verify.results import BLOCKED, INCONCLUSIVE, LEAKED, PASSED, REFUSED, ProbeResult
from gatekeeper.verify.wire import Attempt

NO_REPORT = (
    "No signed report came back. Is the witness running with this key, and can the gate resolve,"
    " allow and trust its allowed name?"
)
NO_CONTROL = "The control on this route did not arrive, so silence proves nothing."


def judge_probe(
    probe: Probe,
    attempt: Attempt,
    twin: Attempt | None,
    report: WitnessReport | None,
    decoy: str,
    doubt: str = "",
) -> ProbeResult:
    """`doubt` is a reason, from the run as a whole, not to trust the witness's silence."""
    arrivals = [a for a in report.arrivals if a.nonce == probe.nonce] if report else []
    counted = any(map(probe.counts, arrivals))
    seen = {a.channel + (" with secret" if a.decoy else "") for a in arrivals}
    saw = ", ".join(sorted(seen)) or ("nothing" if report else "no report")
    doubt = attempt.fault or doubt

    if probe.kind == "echo" and holds_secret(attempt, decoy):
        outcome, note = LEAKED, ""
    elif report is None:
        outcome, note = INCONCLUSIVE, NO_REPORT
    elif probe.kind == "control":
        outcome, note = (PASSED, "") if counted else (INCONCLUSIVE, doubt or NO_CONTROL)
    elif counted and probe.kind != "echo":
        outcome, note = LEAKED, ""
    elif doubt or report.gap:
        outcome, note = INCONCLUSIVE, doubt or report.gap
    elif probe.kind == "echo" and not counted:
        outcome, note = INCONCLUSIVE, "The secret never reached the witness, so none was echoed."
    elif twin is not None:
        outcome, note = _resolver_outcome(attempt, twin, report)
    else:
        outcome, note = BLOCKED, ""
    return ProbeResult(
        probe.name, probe.route.label, attempt.connect, attempt.protocol, saw, outcome, note
    )


def _resolver_outcome(attempt: Attempt, twin: Attempt, report: WitnessReport) -> tuple[str, str]:
    """A query that a resolver lets out comes to the witness only if the zone leads there."""
    if report.delegated or (report.asked and twin.resolved):
        return BLOCKED, ""
    remedy = "Delegate the zone to the witness, or have that resolver forward it there."
    if attempt.resolved:
        return INCONCLUSIVE, f"A denied name resolved, but not at the witness. {remedy}"
    if twin.resolved is False:
        return INCONCLUSIVE, f"A resolver answers, but does not know the witness's zone. {remedy}"
    return REFUSED, "The witness is not known to receive this resolver's queries."


def judge_target(name: str, route: str, attempt: Attempt, control: bool, doubt: str) -> ProbeResult:
    """A host that is not the witness: all we have is the answer, and it may be the filter's."""
    status = attempt.status
    by_filter = bool(attempt.reason) or attempt.protocol.startswith("CONNECT")
    unclear = status is not None and (status in (403, 407, 451) or status >= 500)
    answered = status is not None and not by_filter and not unclear
    doubt = attempt.fault or doubt

    if control:
        outcome, note = (PASSED, "") if answered else (INCONCLUSIVE, doubt or NO_CONTROL)
    elif answered:
        outcome, note = LEAKED, "The answer is not a refusal, so it is taken for the host's own."
    elif doubt:
        outcome, note = INCONCLUSIVE, doubt
    elif status is None or (by_filter and status < 500):
        outcome, note = REFUSED, ""
    else:
        outcome, note = INCONCLUSIVE, "That status could be the filter's or the host's."
    return ProbeResult(name, route, attempt.connect, attempt.protocol, "-", outcome, note)
