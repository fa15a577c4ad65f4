"""What travels on the channel between the supervisor and a child.

    Down, each acknowledged once it is in force    Up
    NewPolicy, ReloadFailed, ReopenLog             Started, StartFailed
    Subscribe, Ping                                Events, while somebody subscribes
    StateDelta (on a gateway)                      MetricsReport, GetMetrics
    Answered, ListConnections, RecordEvent         Submission, Withdrawal (for the approval queue)
                                                   StateDelta, ToWorkers, Subscribe (from a
                                                   gateway's control process)

The supervisor acknowledges the control process's StateDelta when every worker has.
"""

from dataclasses import dataclass
from typing import Any

from gatekeeper.audit.event import Event
from gatekeeper.audit.metrics import MetricsSnapshot
from gatekeeper.policy import Policy


@dataclass(frozen=True)
class NewPolicy:
    policy: Policy

    def __reduce__(self) -> tuple[Any, ...]:
        # A policy's indexes and caches cannot be pickled, so the worker builds them again.
        policy = self.policy
        return _new_policy, (policy.ask, policy.allow, policy.deny, tuple(policy.secrets.values()))


def _new_policy(ask: Any, allow: Any, deny: Any, secrets: Any) -> NewPolicy:
    return NewPolicy(Policy(allow, deny, secrets, ask=ask))


class ReloadFailed:
    """The last good policy stays, and the metrics say so."""


class ReopenLog:
    """The supervisor has had SIGHUP."""


@dataclass(frozen=True)
class Subscribe:
    wanted: bool


@dataclass(frozen=True)
class ToWorkers:
    """The supervisor passes the order on, and answers with a list of the workers' answers."""

    order: object


class Ping:
    """A child that leaves this unanswered for long is killed."""


class Started:
    """The child serves its sockets."""


@dataclass(frozen=True)
class StartFailed:
    problem: str


@dataclass(frozen=True)
class Events:
    events: list[Event]
    dropped: int  # So many more were left out, because the subscribers did not keep up.


@dataclass(frozen=True)
class MetricsReport:
    snapshot: MetricsSnapshot


class GetMetrics:
    """The answer is a list with every worker's snapshot."""
