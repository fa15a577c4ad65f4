"""What a person may approve: a second policy, in which the `ask:` rules count as allows.

A request is first judged by the policy itself. Only if that refuses it for want of an allow rule is
it judged by this one, and if it passes here, a person is asked. Both have the same denies and
secrets, so no answer overrides a deny or widens a secret's scope.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

from gatekeeper.policy.addresses import classify
from gatekeeper.policy.ceiling import CappedPolicy
from gatekeeper.policy.model import Decision, Request, Rule
from gatekeeper.policy.names import is_address
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.protected_paths import PolicyWithProtectedPaths
from gatekeeper.policy.render import exact_target
from gatekeeper.policy.rules import Rules
from gatekeeper.policy.targets import LOGIN_SCHEMES, Scheme
from gatekeeper.reasons import Reason

ASK_OPTION = "--ask"  # This stands where an `ask:` rule's file and line would.

# These refusals say only that no allow rule covers the request.
UNCOVERED = frozenset(
    {
        Reason.HOST_NOT_ALLOWED,
        Reason.SCHEME_NOT_ALLOWED,
        Reason.PORT_NOT_ALLOWED,
        Reason.METHOD_NOT_ALLOWED,
        Reason.PATH_NOT_ALLOWED,
        Reason.WEBSOCKET_NOT_ALLOWED,
        Reason.ACTION_NOT_ALLOWED,
        Reason.FOREIGN_CREDENTIAL,
    }
)

_made = {asks_all: WeakKeyDictionary[Policy, Policy]() for asks_all in (False, True)}


def approvable(policy: Policy, asks_all: bool = False) -> Policy | None:
    """Returns None if there is nothing to ask about. `asks_all` stands for `--ask`."""
    if not (policy.ask or asks_all or (isinstance(policy, CappedPolicy) and policy.ceiling.ask)):
        return None
    if (made := _made[asks_all].get(policy)) is None:
        if isinstance(policy, CappedPolicy):  # No approval lifts the ceiling.
            own = approvable(policy.own, asks_all) or policy.own
            made = CappedPolicy(own, if_approved(policy.ceiling))
        elif isinstance(policy, PolicyWithProtectedPaths):
            own = approvable(policy.own, asks_all) or policy.own
            made = PolicyWithProtectedPaths(own, policy.by_host, narrowed=policy.allow)
        else:
            kind = _AskingAll if asks_all else Policy
            made = kind(policy.allow + policy.ask, policy.deny, policy.secrets.values())
        _made[asks_all][policy] = made
    return made


def if_approved(policy: Policy) -> Policy:
    """Returns the most that the policy lets through, if a person agrees to everything."""
    return approvable(policy) or policy


def needing_approval(approved: Decision, refused: Decision) -> Decision:
    """Joins the two policies' decisions on a request that a person would be asked about."""
    message = "No allow rule covers it, so a person is asked."
    asked = replace(approved, allowed=False, reason=Reason.APPROVAL_NEEDED, message=message)
    return replace(asked, write_fix=refused.write_fix)


class _AskingAll(Policy):
    """Has one more rule at each site, which covers every request and grants no private address."""

    def rules_at(self, scheme: Scheme, host: str, port: int) -> Rules:
        rules = super().rules_at(scheme, host, port)
        if scheme in LOGIN_SCHEMES and not rules.allow:
            return rules  # Only a rule can say that a port speaks this protocol.
        if _is_private(host) or (scheme == "tcp" and self._inspects(host, port)):
            return rules
        rest = Rule(
            exact_target(Request(scheme, host, port)),
            foreign_credentials=False if rules.denies_foreign else None,
            where=ASK_OPTION,
        )
        return Rules([*rules.allow, rest], rules.deny, rules.nearest)

    def _inspects(self, host: str, port: int) -> bool:
        """Says whether an unread connection could get round a rule or a secret of this host."""
        allow, deny = self.rules_for(host)
        targets = [rule.target for rule in allow] + [each for each, _ in self.secrets_at(host)]
        return bool(deny) or any(target.has_port(port) for target in targets)


def _is_private(host: str) -> bool:
    if is_address(host):
        return bool(classify(host).non_public)
    return host.rpartition(".")[2] == "localhost"
