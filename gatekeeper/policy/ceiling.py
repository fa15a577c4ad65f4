"""A policy under a ceiling: a second policy that everything has to pass as well.

Each of the two judges by itself, and the results are combined. So no rule of one can lend its
options to a rule of the other. If both refuse, the ceiling's refusal is the one that is given,
since no added rule or approval could change it.
"""

import re
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, fields, replace

from gatekeeper.policy.actions import Actions
from gatekeeper.policy.contacts import judge_contacts
from gatekeeper.policy.labels import LABEL_REFERENCE
from gatekeeper.policy.model import Decision
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.secret import Secret
from gatekeeper.policy.site import Site
from gatekeeper.policy.sources import HANDED_OVER, walk
from gatekeeper.policy.targets import Scheme
from gatekeeper.reasons import Reason

_NO_GRANTS = Decision(False, Reason.HOST_NOT_ALLOWED)


@dataclass(frozen=True)
class _JointDecision(Decision):
    """An allow by both. The ceiling's own rules say which addresses it grants."""

    of_ceiling: Decision = _NO_GRANTS


def _refusal(of_ceiling: Decision) -> Decision:
    message = f"{of_ceiling.message} That is the gateway's ceiling, which no policy can lift."
    return replace(of_ceiling, message=message, write_fix=None)


def _joint(own: Decision, of_ceiling: Decision) -> Decision:
    if not of_ceiling.allowed:
        return _refusal(of_ceiling)
    if not own.allowed:
        return own
    values = {each.name: getattr(own, each.name) for each in fields(Decision)}
    values["foreign_ok"] = own.foreign_ok and of_ceiling.foreign_ok
    values["method_bound"] = own.method_bound or of_ceiling.method_bound
    return _JointDecision(**values, of_ceiling=of_ceiling)


def _limits_on(secret: Secret, ceiling: Policy) -> list[Secret]:
    """Returns the ceiling's secrets that have this one's name, or a source that it reads."""
    read = set(map(str, walk(secret.origin))) - {HANDED_OVER}
    limits = ceiling.secrets.values()
    return [
        s for s in limits if s.name == secret.name or any(map(_for_any_label(s).fullmatch, read))
    ]


def _for_any_label(limit: Secret) -> re.Pattern[str]:
    """A sandbox's source has its labels filled in, and the ceiling's does not."""
    return re.compile("[^/]+".join(map(re.escape, LABEL_REFERENCE.split(limit.source)[::2])))


class _CappedSite(Site):
    __slots__ = ("_cap", "_ceiling", "_last", "_limits", "_own")

    def __init__(self, own: Site, ceiling: Policy) -> None:
        for name in Site.__slots__:
            setattr(self, name, getattr(own, name))
        # The ceiling judges where a request really goes, which may be a mirror.
        to = own.mirror or own
        self._own, self._ceiling = own, ceiling
        self._cap = cap = ceiling.site(to.scheme, to.host, to.port)
        self._last: tuple[Decision, Decision, Decision] | None = None
        self.mirror = _CappedSite(own.mirror, ceiling) if own.mirror else None
        self.decision = _joint(own.decision, cap.decision)
        # Unless both say passthrough, the connection is inspected, and each request is judged.
        self.passthrough = own.passthrough and cap.passthrough
        self.guarded = own.guarded or cap.guarded
        self.rules = rules = copy(own.rules)
        rules.protocols = own.rules.protocols | cap.rules.protocols
        rules.denies_foreign = own.rules.denies_foreign or cap.guarded
        rules.ech = own.rules.ech and cap.rules.ech
        self._limits = {secret.name: _limits_on(secret, ceiling) for secret in own.secrets}
        # A header that overrides the path is refused wherever either of the two goes by paths.
        rules.by_path |= cap.rules.by_path or any(each.paths for each in cap.secrets)
        self.secrets = tuple(s for s in own.secrets if self._fits(s.name, cap.secrets.__contains__))

    def _fits(self, secret: str, admits: Callable[[Secret], bool]) -> bool:
        return all(map(admits, self._limits[secret]))

    def secrets_for(self, methods: tuple[str, ...], path: str) -> tuple[str, ...]:
        def admits(limit: Secret) -> bool:
            return limit in self._cap.secrets and limit.covers(methods, self.base + path)

        return tuple(n for n in self._own.secrets_for(methods, path) if self._fits(n, admits))

    def expects_foreign(self, methods: tuple[str, ...], path: str) -> bool:
        cap = self._cap
        return self._own.expects_foreign(methods, path) and (
            not cap.guarded or cap.expects_foreign(methods, self.base + path)
        )

    def decide(
        self, methods: tuple[str, ...], path: str, websocket: bool = False, foreign: bool = False
    ) -> Decision:
        own = self._own.decide(methods, path, websocket, foreign)
        cap = self._cap.decide(methods, self.base + path, websocket, foreign)
        # Both sites cache their allows, so most requests get the pair of the one before.
        if not (self._last and self._last[0] is own and self._last[1] is cap):
            self._last = own, cap, _joint(own, cap)
        return self._last[2]

    def decide_actions(
        self, methods: tuple[str, ...], path: str, websocket: bool, foreign: bool, actions: Actions
    ) -> Decision:
        own = self._own.decide_actions(methods, path, websocket, foreign, actions)
        cap = self._cap.decide_actions(methods, self.base + path, websocket, foreign, actions)
        # Whichever of the two reads a prompt, the ceiling has to allow what the provider contacts.
        for reader in (cap, own):
            if reader.allowed:
                contacts = judge_contacts(self._ceiling, reader, actions)
                if not contacts.allowed:
                    return _refusal(contacts)
        return _joint(own, cap)

    def api_at(self, path: str) -> str | None:
        return self._cap.api_at(self.base + path) or self._own.api_at(path)

    def protocols_for(
        self, methods: tuple[str, ...], path: str, foreign: bool, websocket: bool = False
    ) -> list[str]:
        own = self._own.protocols_for(methods, path, foreign, websocket)
        cap = self._cap.protocols_for(methods, self.base + path, foreign, websocket)
        return sorted({*own, *cap})

    def address_denial(self, address: str, decision: Decision) -> Decision | None:
        of_ceiling = decision.of_ceiling if isinstance(decision, _JointDecision) else _NO_GRANTS
        if denial := self._cap.address_denial(address, of_ceiling):
            return _refusal(denial)
        return self._own.address_denial(address, decision)


class CappedPolicy(Policy):
    """Its rules and secrets are those of `own`. Its decisions need the consent of `ceiling` too."""

    def __init__(self, own: Policy, ceiling: Policy) -> None:
        super().__init__(own.allow, own.deny, own.secrets.values(), like=own, ask=own.ask)
        self.own, self.ceiling, self.digest = own, ceiling, own.digest

    def _site(self, scheme: Scheme, host: str, port: int) -> Site:
        return _CappedSite(self.own.site(scheme, host, port), self.ceiling)

    def _lookup(self, name: str) -> Decision:
        # The ceiling may leave open only a port in the middle of a range, which is not tried.
        if self.ceiling.lookup(name).allowed:
            return self.own.lookup(name)
        return super()._lookup(name)

    def forwarded_types(self, name: str) -> frozenset[str]:
        return self.own.forwarded_types(name) & self.ceiling.forwarded_types(name)
