"""Chooses who gives way when all the slots of one kind are taken."""

from collections import Counter
from collections.abc import Mapping

from gatekeeper.net.shares import Account


def slot_to_evict[Slot](owners: Mapping[Slot, Account], newcomer: Account) -> Slot | None:
    """Returns the oldest slot of the account that has most, if that would still have no fewer."""
    counts = Counter(owners.values())
    [(largest, most)] = counts.most_common(1)
    if most <= counts[newcomer] + 1:
        return None
    return next(slot for slot, owner in owners.items() if owner is largest)
