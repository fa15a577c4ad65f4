"""Recognises the names that a client's search list makes up on the way to a `tcp://` name.

The gate answers for every name that a wildcard covers, without asking whether it exists. A client
would stop at the first such guess, whose address cannot lead to the `tcp://` name that it wants.
"""

from collections.abc import Callable, Sequence

from gatekeeper.policy import Policy


def intended_tcp_name(
    policy: Policy, name: str, search_list: Callable[[], Sequence[str]]
) -> str | None:
    """Returns the `tcp://` name that the client will try later, if this name is only a guess."""
    if not policy.tcp_names:
        return None
    if any(rule.target.host.kind == "name" for rule in policy.rules_for(name)[0]):
        return None
    labels, domains = name.split("."), search_list()
    for length in range(1, len(labels)):
        short, suffix = ".".join(labels[:length]), ".".join(labels[length:])
        later = []
        if suffix in domains:
            later = [f"{short}.{domain}" for domain in domains[domains.index(suffix) + 1 :]]
        # The client's list may differ from the gate's. A lone label is no evidence then, as
        # tcp://redis must not hide redis.io.
        if suffix in domains or (length > 1 and "." in suffix) or suffix.endswith("cluster.local"):
            later.append(short)
        if found := next(filter(policy.tcp_names.__contains__, later), None):
            return found
    return None
