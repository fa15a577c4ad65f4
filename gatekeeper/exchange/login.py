"""The one judge of a git command over SSH and of a PostgreSQL login.

`policy.logins` says how each is written as a request. The gate, `policy test` and `policy explain`
all call `judge_login`. It does no I/O, and sees no secret's value.
"""

from typing import NamedTuple

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import Decision, Policy, Request, Secret, Site
from gatekeeper.policy.asking import UNCOVERED
from gatekeeper.reasons import Reason


class LoginVerdict(NamedTuple):
    site: Site
    decision: Decision
    secrets: tuple[Secret, ...]  # The gate may log in with these.
    uncovered: Decision | None = None  # This is the allow rules' refusal, if a person decides.

    def require(self, secrets: tuple[str, ...], address: str | None) -> None:
        """Raises a Refusal unless the login is allowed, with these secrets and at this address."""
        in_scope = {secret.name for secret in self.secrets}
        if not self.decision.allowed:
            raise Refusal.of(self.decision)
        if stray := [name for name in secrets if name not in in_scope]:
            raise Refusal(Reason.SECRET_OUT_OF_SCOPE, stray[0])
        if address and (denial := self.site.address_denial(address, self.decision)):
            raise Refusal.of(denial)


def judge_login(sandbox: SandboxIdentity, request: Request) -> LoginVerdict:
    verdict = _under(sandbox.policy, request)
    if verdict.decision.reason in UNCOVERED and sandbox.approvable:
        asked = _under(sandbox.approvable, request)
        if asked.decision.allowed:
            return asked._replace(uncovered=verdict.decision)
    return verdict


def _under(policy: Policy, request: Request) -> LoginVerdict:
    site = policy.site(request.scheme, request.host, request.port)
    if request.method is None:
        return LoginVerdict(site, site.decision, ())
    foreign = request.foreign and site.refuses_foreign
    decision = site.decide_actions(request.methods, request.path, False, foreign, request.actions)
    names = site.secrets_for(request.methods, request.path)
    return LoginVerdict(site, decision, tuple(s for s in site.secrets if s.name in names))
