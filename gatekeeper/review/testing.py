"""Runs the entries under a policy's `tests:`."""

from collections.abc import Callable
from typing import NamedTuple

from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.model import Expectation, Request
from gatekeeper.policy.policy import Policy
from gatekeeper.reasons import Reason


class ExpectationResult(NamedTuple):
    test: Expectation
    passed: bool
    detail: str  # what the policy says


type QueryReader = Callable[[Policy, Request, str | None], Request]


def run_tests(policy: Policy, read_query: QueryReader | None = None) -> list[ExpectationResult]:
    """The gate's readers lie outside this package. Without one, a test with a query fails."""
    return [_run(policy, test, read_query) for test in policy.tests]


def _run(policy: Policy, test: Expectation, read_query: QueryReader | None) -> ExpectationResult:
    if test.request.query:
        if read_query is None:
            return ExpectationResult(test, False, "its query was not read")
        try:
            test = test._replace(request=read_query(policy, test.request, test.secret))
        except Invalid as error:
            return ExpectationResult(test, False, str(error))
    decision = policy.decide(test.request)
    reason, message, where = decision.reason, decision.message, decision.rule
    if decision.allowed and test.secret:
        secret = policy.secrets[test.secret]
        if secret not in policy.secrets_for(test.request):
            reason, where = Reason.SECRET_OUT_OF_SCOPE, secret.where
            message = f"The request is allowed, but {secret.name} may not go with it."
    passed = (reason == Reason.ALLOWED) == test.allowed and test.reason in (None, reason)
    return ExpectationResult(
        test, passed, f"{reason}: {message}" + (f" ({where})" if where else "")
    )
