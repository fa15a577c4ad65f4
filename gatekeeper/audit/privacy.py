"""Keeps paths out of the log. They can hold tokens that the gate knows nothing about."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from gatekeeper.audit.event import Event
from gatekeeper.policy.contacts import contacted
from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.targets import ANY_HOST, parse_target


class PathFilter:
    def __init__(self, hosts: Iterable[str]) -> None:
        """`hosts` are written as in a policy. Raises ValueError."""
        self._patterns = []
        for text in " ".join(hosts).replace(",", " ").split():
            written = parse_target(text)
            if written.scheme or written.ports or written.path:
                raise ValueError(f"{text!r} is more than a host. Write {written.host} alone.")
            self._patterns.append(written.host)
        self.hides = lru_cache(1024)(self._matches)

    def _matches(self, host: str | None) -> bool:
        # Unlike in a rule, "*" covers addresses. A summary that names no host may be of any.
        return any(
            host is None or pattern == ANY_HOST or pattern.matches(host)
            for pattern in self._patterns
        )

    def apply(self, event: Event) -> Event:
        if event.actions:
            event = replace(event, actions=tuple(map(self.action, event.actions)))
        return replace(event, path=None) if event.path and self.hides(event.host) else event

    def action(self, action: str) -> str:
        """A URL that a prompt names loses its path too."""
        try:
            request = contacted(action)
        except Invalid:
            return action
        return "/".join(action.split("/")[:3]) if request and self.hides(request.host) else action
