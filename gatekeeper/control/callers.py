"""Who calls the control API, and what they may see and do."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from gatekeeper.control.messages import TokenScope
from gatekeeper.control.records import Forbidden, Role


def _matches(pattern: str, value: str) -> bool:
    """A `*` cannot add a segment to a path, or climb out of one."""
    if pattern == value:
        return True
    expression = "[A-Za-z0-9._-]*".join(map(re.escape, pattern.split("*")))
    return (
        ".." not in value and "." not in value.split("/") and bool(re.fullmatch(expression, value))
    )


@dataclass(frozen=True)
class Caller:
    """Each `require_` method raises Forbidden."""

    name: str
    scope: TokenScope | None = None  # The operator has no scope, and may do everything.

    @property
    def role(self) -> Role:
        return Role.OPERATOR if self.scope is None else Role.TOKEN

    @property
    def adds_rules(self) -> bool:
        return self.scope is None or self.scope.add_rules

    def sees(self, labels: Mapping[str, str]) -> bool:
        """To a caller, a sandbox that it does not see must look like one that does not exist."""
        return self.scope is None or self.scope.labels.items() <= labels.items()

    def uses(self, policy: str) -> bool:
        return self.scope is None or policy in self.scope.policies

    def with_forced(self, labels: Mapping[str, str]) -> dict[str, str]:
        """Add the labels that the token always sets, and refuse other values for them."""
        forced = self.scope.labels if self.scope else {}
        for key, value in forced.items():
            self._require(labels.get(key, value) == value, f"is only for the label {key}={value}")
        return {**labels, **forced}

    def unforced(self, labels: Mapping[str, str]) -> set[str]:
        """Name the labels whose values the caller chose freely, so that they prove nothing."""
        return set() if self.scope is None else labels.keys() - self.scope.labels.keys()

    def require_operator(self) -> None:
        self._require(self.scope is None, "cannot do this; it needs the operator's token")

    def require_write(self) -> None:
        self._require(not (self.scope and self.scope.read_only), "is read-only")

    def require_approve(self) -> None:
        self._require(self.scope is None or self.scope.approve, "needs --approve for this")

    def require_policy(self, policy: str) -> None:
        self._require(self.uses(policy), f"cannot use the policy {policy[:128]!r}")

    def require_add_rules(self, action: str) -> None:
        self._require(self.adds_rules, f"needs --add-rules to {action}")

    def require_param(self, name: str, value: str) -> None:
        """Even a path decides whose data a sandbox reaches, and with the operator's secrets."""
        if self.scope is not None and not self.scope.add_rules:
            covered = any(_matches(each, value) for each in self.scope.params.get(name, ()))
            self._require(covered, f"needs --add-rules, or a --param that covers this {name[:128]}")

    def require_source(self, address: str) -> None:
        """Whoever claims an address gets the traffic of the machine that has it."""
        if self.scope is not None:
            inside = any(ip_address(address) in ip_network(each) for each in self.scope.sources)
            self._require(inside, f"has no --source range that covers {address}")

    def _require(self, condition: bool, otherwise: str) -> None:
        if not condition:
            raise Forbidden(f"the token {self.name} {otherwise}")


OPERATOR = Caller("operator")
# It has its own name, so that the log shows who has yet to switch to the new token.
PREVIOUS_OPERATOR = Caller("operator-previous")
