"""Makes `gh pr create` work where the policy allows a pull request only through the REST API.

gh itself uses GraphQL, where no rule can keep a token to one repository.
"""

from pathlib import Path

from gatekeeper.policy import Policy, Request
from gatekeeper.sandbox.run_folder import RunFolder
from gatekeeper.sandbox.wrappers import with_wrapper

_API = "api.github.com"
_BY_GRAPHQL = Request(
    "https", _API, 443, "POST", "/graphql", actions=("mutation:createPullRequest",)
)


def with_gh_wrapper(variables: dict[str, str], policy: Policy, folder: RunFolder) -> dict[str, str]:
    """Returns the command's variables, with the wrapper first on PATH if it is needed."""
    posts = (rule for rule in policy.rules_for(_API)[0] if "POST" in (rule.methods or ()))
    by_rest = any(path.endswith("/pulls") for rule in posts for path in rule.paths or ())
    if not by_rest or policy.decide(_BY_GRAPHQL).allowed:
        return variables
    case = 'case "$1 $2" in "pr create" | "pr new") shift 2;'
    return with_wrapper(variables, folder, "gh", case, Path(__file__).with_name("gh_pr_create.py"))
