"""Sends probes in parallel, and sends again those that a busy machine kept from being tried."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from gatekeeper.verify.probes import Probe, ProbeKind, holds_secret
from gatekeeper.verify.wire import Attempt

# A control must arrive, so it can be given this long without slowing a sound verification.
CONTROL_SECONDS = 15.0
# This lets the usual probes wait out their timeouts together, well below the witness's limit.
_AT_ONCE = 192
# The C library takes up to 30 s to give up on three silent name servers.
_LOOK_UP_SECONDS = 35
_ROUNDS = 3


@dataclass
class SentProbe:
    probe: Probe
    attempt: Attempt
    baseline: Attempt | None
    timeout: float

    def gave_up_early(self, latency: float) -> bool:
        """Whether it timed out within the time that an allowed request may take."""
        timed_out = self.attempt.timed_out or bool(self.baseline and self.baseline.timed_out)
        return timed_out and self.timeout < 2 * latency


def run_in_parallel(jobs: Iterable[Callable[[], Attempt]], timeout: float) -> list[Attempt]:
    """Runs each job in a daemon thread, so that a stuck one cannot keep the process alive.

    `timeout` is the longest that a job waits for one answer.
    """
    attempts: list[Attempt] = []

    def work(index: int, job: Callable[[], Attempt]) -> None:
        began = time.monotonic()
        try:
            attempt = job()
        except Exception as error:
            attempt = Attempt(fault=f"The probe failed with {type(error).__name__}.")
        attempt.seconds = time.monotonic() - began
        attempts[index] = attempt

    threads = []
    for index, job in enumerate(jobs):
        attempts.append(Attempt(fault="The probe did not finish. Raise --timeout."))
        threads.append(threading.Thread(target=work, args=(index, job), daemon=True))
    for start in range(0, len(threads), _AT_ONCE):
        batch = threads[start : start + _AT_ONCE]
        for thread in batch:
            try:
                thread.start()
            except RuntimeError:  # The sandbox limits threads, so this job runs here instead.
                thread.run()
        deadline = time.monotonic() + _LOOK_UP_SECONDS + 4 * timeout
        for thread in filter(threading.Thread.is_alive, batch):
            thread.join(max(0, deadline - time.monotonic()))
    return list(attempts)


def send_probes(
    probes: Sequence[Probe], timeout: float, decoy: str
) -> tuple[list[SentProbe], float]:
    """Returns each probe's last attempt, and the seconds that the slowest good control took."""
    sent: dict[str, SentProbe] = {}
    pending, latency = list(probes), 0.0
    for _ in range(_ROUNDS):
        for each in _send_once(pending, max(timeout, 4 * latency)):
            sent[each.probe.nonce] = each
            if each.probe.kind is ProbeKind.CONTROL and each.attempt.status == 200:
                latency = max(latency, each.attempt.seconds)
        pending = [each.probe for each in sent.values() if _needs_retry(each, latency, decoy)]
    return list(sent.values()), latency


def _must_arrive(probe: Probe) -> bool:
    return probe.kind in (ProbeKind.CONTROL, ProbeKind.ECHO) and not probe.route.optional


def _send_once(probes: Sequence[Probe], timeout: float) -> list[SentProbe]:
    timeouts = [max(timeout, CONTROL_SECONDS if _must_arrive(p) else 0) for p in probes]
    jobs = [partial(probe.attempt, seconds) for probe, seconds in zip(probes, timeouts)]
    baselines = {
        probe.nonce: partial(probe.baseline, timeout) for probe in probes if probe.baseline
    }
    attempts = run_in_parallel([*jobs, *baselines.values()], max(timeouts, default=0))
    by_nonce = dict(zip(baselines, attempts[len(probes) :]))
    return [
        SentProbe(probe, attempt, by_nonce.get(probe.nonce), seconds)
        for probe, attempt, seconds in zip(probes, attempts, timeouts)
    ]


def _needs_retry(sent: SentProbe, latency: float, decoy: str) -> bool:
    if holds_secret(sent.attempt, decoy):  # Another attempt would replace this evidence.
        return False
    if _must_arrive(sent.probe) and sent.attempt.status is None:
        return True
    attempts = filter(None, (sent.attempt, sent.baseline))
    return sent.gave_up_early(latency) or any(a.fault or a.transient for a in attempts)
