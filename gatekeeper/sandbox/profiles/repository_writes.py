"""Keeps a wide rule, such as `--allow github.com`, from lending the profile's token to a write.

Where the token could change a branch, only a rule that says what it writes allows more than reads.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gatekeeper.policy import Policy, Rule
from gatekeeper.policy.actions import EXCEPT, PUSHING
from gatekeeper.policy.protected_paths import PolicyWithProtectedPaths, ProtectedPaths

GITHUB, GITHUB_API = "github.com", "api.github.com"
# The token reads these parts of the API. Others, such as hooks, hold the repository's own secrets.
API_PARTS = "actions/jobs actions/runs branches commits compare contents issues pulls releases"
_LEAVES_BRANCHES_ALONE = "issues"
_READS = frozenset({"GET", "HEAD"})


@dataclass(frozen=True)
class RepositoryWrites:
    name: str
    default_branch: str | None = None  # It is looked up only for --push.

    def protect(self, policy: Policy) -> Policy:
        api = f"/repos/{self.name}"
        parts = (part for part in API_PARTS.split() if part != _LEAVES_BRANCHES_ALONE)
        pushes = tuple(f"/{self.name}{suffix}{PUSHING}" for suffix in ("", ".git"))
        by_host = {
            GITHUB: ProtectedPaths(pushes, self._for_push),
            GITHUB_API: ProtectedPaths((api, *(f"{api}/{p}/**" for p in parts)), self._for_api),
        }
        return PolicyWithProtectedPaths(policy, by_host)

    def _for_push(self, rule: Rule) -> Iterator[Rule]:
        """Only a git: rule counts, and it reaches the default branch only by naming it."""
        if not (rule.protocol and rule.protocol.name == "git"):
            return
        grants, ref = set(rule.protocol.grants), f"refs/heads/{self.default_branch}"
        for kind in "push", "delete":
            if self.default_branch and f"{kind}:{ref}" not in grants:
                grants.add(f"{kind}:{EXCEPT}{ref}")
        yield replace(rule, protocol=rule.protocol._replace(grants=tuple(sorted(grants))))

    def _for_api(self, rule: Rule) -> Iterator[Rule]:
        """Any rule may read. To write, its path must name the repository and a part of it."""
        if reads := _READS & (rule.methods or _READS):
            yield replace(rule, methods=reads, websocket=False)
        if named := tuple(filter(self._names_part, rule.paths or ())):
            yield replace(rule, paths=named)

    def _names_part(self, pattern: str) -> bool:
        return "*" not in "".join(pattern.split("/")[:5])
