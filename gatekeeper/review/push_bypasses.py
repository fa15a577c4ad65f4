"""Finds API calls that can move a branch to which git may not push."""

from collections.abc import Iterator
from typing import NamedTuple

from gatekeeper.policy.actions import FETCHING, PUSHING
from gatekeeper.policy.errors import Problem
from gatekeeper.policy.model import Request
from gatekeeper.policy.policy import Policy

_TO_MAIN = "push:refs/heads/main"


class _GitService(NamedTuple):
    git_host: str
    api_host: str
    api_root: str  # In the API's paths, a repository's name follows this.
    writes: tuple[tuple[str, str], ...]
    graphql: str
    mutations: str


_SERVICES = (
    _GitService(
        "github.com",
        "api.github.com",
        "/repos",
        (
            ("PATCH", "/repos/{owner}/{name}/git/refs/heads/main"),
            ("PUT", "/repos/{owner}/{name}/contents/file"),
            ("POST", "/repos/{owner}/{name}/merges"),
            ("PUT", "/repos/{owner}/{name}/pulls/1/merge"),
        ),
        "/graphql",
        "updateRef updateRefs createRef deleteRef createCommitOnBranch mergeBranch "
        "mergePullRequest enablePullRequestAutoMerge enqueuePullRequest",
    ),
    _GitService(
        "gitlab.com",
        "gitlab.com",
        "/api/v4/projects",
        (
            ("POST", "/api/v4/projects/{owner}%2F{name}/repository/commits"),
            ("PUT", "/api/v4/projects/{owner}%2F{name}/repository/files/file"),
            ("PUT", "/api/v4/projects/{owner}%2F{name}/merge_requests/1/merge"),
        ),
        "/api/graphql",
        "commitCreate createBranch mergeRequestAccept",
    ),
)


def push_bypasses(policy: Policy) -> Iterator[Problem]:
    """Finds rules that allow an API write where git may fetch, but may not push to main."""
    for service in _SERVICES:
        reported: set[str] = set()
        for owner, name in _repositories(policy, service):
            fetch = Request(
                "https", service.git_host, 443, "POST", f"/{owner}/{name}.git{FETCHING}"
            )
            push = fetch._replace(path=f"/{owner}/{name}.git{PUSHING}", actions=(_TO_MAIN,))
            fetches, pushes = (_passes_somehow(policy, each) for each in (fetch, push))
            limited = fetches and not pushes
            for write in _writes(service, owner, name) if limited else ():
                decision = policy.decide(write)
                if decision.allowed and decision.rule and decision.rule not in reported:
                    reported.add(decision.rule)
                    cause = f"git may not push to {owner}/{name}'s main, but {write} can change it"
                    yield Problem(
                        decision.rule, cause, "Allow only the API writes that are needed."
                    )


def _passes_somehow(policy: Policy, request: Request) -> bool:
    over_ssh = request._replace(scheme="ssh", port=22)
    return policy.decide(request).allowed or policy.decide(over_ssh).allowed


def _writes(service: _GitService, owner: str, name: str) -> Iterator[Request]:
    for method, path in service.writes:
        yield Request("https", service.api_host, 443, method, path.format(owner=owner, name=name))
    post = Request("https", service.api_host, 443, "POST", service.graphql)
    yield post
    yield from (post._replace(actions=(f"mutation:{each}",)) for each in service.mutations.split())


def _repositories(policy: Policy, service: _GitService) -> list[tuple[str, str]]:
    """Returns the repositories that the rules name, and one that stands for all others."""
    found: dict[tuple[str, str], None] = {}
    for host in (service.git_host, service.api_host):
        allow, deny = policy.rules_for(host)
        for path in (path for rule in allow + deny for path in rule.paths or ()):
            bare = path.removeprefix(service.api_root).replace("%2F", "/").replace("**", "*")
            owner, name, *_ = (*bare[1:].split("/"), "*")
            found[owner.replace("*", "owner"), name.removesuffix(".git").replace("*", "repo")] = (
                None
            )
    return [*found, ("owner", "repo")]
