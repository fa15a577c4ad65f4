"""Runs the entries under a policy's `tests:`."""

from typing import NamedTuple

from gatekeeper.exchange.described import OfflineJudge
from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.model import Expectation
from gatekeeper.policy.policy import Policy


class ExpectationResult(NamedTuple):
    test: Expectation
    passed: bool
    detail: str  # This gives the reason for the verdict.


def run_tests(policy: Policy) -> list[ExpectationResult]:
    judge = OfflineJudge(policy)
    return [_run(judge, test) for test in policy.tests]


def _run(judge: OfflineJudge, test: Expectation) -> ExpectationResult:
    try:
        request, decision, _ = judge.judge(test.request, test.secret)
    except Invalid as error:
        return ExpectationResult(test, False, str(error))
    passed = decision.outcome == test.outcome and test.reason in (None, decision.reason)
    where = f" ({decision.rule})" if decision.rule else ""
    detail = f"{decision.reason}: {decision.message}{where}"
    return ExpectationResult(test._replace(request=request), passed, detail)
