"""Adds to a comparison the changes in what a person could approve.

The first comparison takes every question as denied, and the second as approved. Between them, they
show each move between allow, ask and deny.
"""

from collections.abc import Hashable
from dataclasses import replace

from gatekeeper.policy.policy import Policy
from gatekeeper.review.changes import PolicyChange
from gatekeeper.review.compare import ComparisonResult, by_kind

_IF_ASKED = {"allowed": "asked", "refused": "no_longer_asked"}


def with_asked_changes(
    denied: ComparisonResult, approved: ComparisonResult, old: Policy, new: Policy
) -> ComparisonResult:
    lost = {_place(change) for change in approved.changes if change.kind == "refused"}
    changes = [
        replace(change, kind="now_asked")
        if change.kind == "refused" and _place(change) not in lost
        else change
        for change in denied.changes
    ]
    known = {(change.kind, _place(change)) for change in denied.changes}
    for change in approved.changes:
        if (change.kind, _place(change)) not in known:
            asks = (new if change.widens else old).ask
            by_ask = any(rule.where == change.rule.where for rule in asks)
            kind = _IF_ASKED.get(change.kind, change.kind) if by_ask else change.kind
            changes.append(replace(change, kind=kind))
    undecided = dict.fromkeys((*denied.undecided, *approved.undecided))
    return ComparisonResult(by_kind(changes), list(undecided))


def _place(change: PolicyChange) -> Hashable:
    """One line of a file can hold several rules, so the rule itself counts too."""
    return change.rule, change.rule.where, change.secret, change.detail
