"""Read access to the project's git host, and on GitHub a token for this one repository."""

import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gatekeeper.policy import Policy, Request
from gatekeeper.policy.actions import EXCEPT, PUSHING, REFS
from gatekeeper.sandbox.git.trusted_remotes import trusted_remotes
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.profiles.finding import PRIVATE_RANGES, ProfileFinding, Search, Sections
from gatekeeper.sandbox.profiles.questions import fetch_all
from gatekeeper.sandbox.profiles.repository_writes import (
    API_PARTS,
    GITHUB,
    GITHUB_API,
    RepositoryWrites,
)
from gatekeeper.server.settings import Settings

_PRESETS = {GITHUB: "github-read", "gitlab.com": "gitlab-read"}
_TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")  # This is the order in which gh reads them.
_GH_TOKEN = ("auth", "token", "--hostname", GITHUB)
_WAIT_SECONDS = 10
_HOST, _PATH = r"(?P<host>[a-z\d-]+(?:\.[a-z\d-]+)+)", r"(?P<path>[\w.~-]+(?:/[\w.~-]+)*)/?"
_REMOTES = [
    re.compile(pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        rf"https://(?:[^/@]*@)?{_HOST}(?P<port>:\d+)?/{_PATH}",
        rf"ssh://(?:[^/@]*@)?{_HOST}(?::\d+)?/{_PATH}",
        rf"(?:[^/@:]*@)?{_HOST}:/?{_PATH}",
    )
]


class Repository(NamedTuple):
    host: str  # It has a port only if HTTPS is served on another than 443.
    name: str


def parse_remote(url: str) -> Repository | None:
    match = next(filter(None, (pattern.fullmatch(url) for pattern in _REMOTES)), None)
    if match is None or {".", ".."} & {*match["path"].removesuffix(".git").split("/")}:
        return None
    authority = match["host"].lower() + (match.groupdict().get("port") or "")
    return Repository(authority.removesuffix(":443"), match["path"].removesuffix(".git"))


def discover_git_host(search: Search, base: Policy) -> ProfileFinding:
    settings, push = search.settings, search.push
    remotes = dict(sorted(trusted_remotes(search.folder, settings.state)))
    url = remotes.get("origin") or next(iter(remotes.values()), "")
    repository = parse_remote(url)
    if push and (repository is None or repository.host != GITHUB):
        raise SetupError(
            "--push needs a remote on github.com that you set up outside any sandbox."
            " For another host, write a git: rule and a secret in a policy"
        )
    if push and settings.observe:
        raise SetupError("--observe would let --push reach the default branch; give one of them")
    if repository is None:
        return ProfileFinding()
    host, name = repository
    read_only = f"reading from {host}"
    if host not in _PRESETS:
        rule = {"host": host, "git": {"repos": [name, "*/*"]}, "private": PRIVATE_RANGES}
        return ProfileFinding({"allow": [rule]}, read_only)
    sections: Sections = {"include": [_PRESETS[host]]}
    if host != GITHUB:
        return ProfileFinding(sections, read_only)
    if (
        base.secrets_at(GITHUB)
        or base.secrets_at(GITHUB_API)
        or base.secrets.keys() & {*_TOKEN_VARIABLES}
    ):
        if push:
            raise SetupError("--push: the policy has its own secret for GitHub. Add a git: rule")
        return ProfileFinding(sections, read_only)
    token = _find_token(search)
    if token is None:
        if push:
            raise SetupError("--push needs a GitHub token. Export GH_TOKEN, or run `gh auth login`")
        return ProfileFinding(sections, read_only)
    # The token goes with a push that a person approves. But if a wide rule lets any push through
    # unasked, only --push puts the token there.
    limited = all(rule.methods and "POST" not in rule.methods for rule in base.rules_for(GITHUB)[0])
    may_push = push or (limited and not settings.observe)
    sections["secrets"] = {"GITHUB_TOKEN": _secret(name, token.source, may_push)}
    if not push:
        reads = f"{read_only}, and from {name} with your token"
        return ProfileFinding(sections, reads, narrow=RepositoryWrites(name).protect)
    default = _default_branch(settings, name, token.value)
    sections |= _pushing(name, default, base)
    protect = RepositoryWrites(name, default).protect
    extent = f"not to {default}"
    if _opens_branch(protect(base), name, default):
        extent = f"also to {default}, by a rule of yours"
    pushes = f"pushing to {name} ({extent}) and opening a pull request there"
    return ProfileFinding(sections, f"{read_only}; {pushes}", narrow=protect)


def _opens_branch(policy: Policy, name: str, branch: str) -> bool:
    path, actions = f"/{name}{PUSHING}", (f"push:refs/heads/{branch}",)
    return policy.decide(Request("https", GITHUB, 443, "POST", path, actions=actions)).allowed


class _Token(NamedTuple):
    value: str
    source: object  # This is the secret's `from:`.


def _find_token(search: Search) -> _Token | None:
    writable = search.writable
    for name in _TOKEN_VARIABLES:
        if value := os.environ.get(name, "").strip():
            return _Token(value, f"env:{name}")
    program = shutil.which("gh", path=writable.search_path())
    if program and writable.trusts(Path(program)):
        command = [program, *_GH_TOKEN]
        env = {**os.environ, "PATH": writable.search_path()}
        with suppress(OSError, subprocess.SubprocessError):
            printed = subprocess.run(
                command,
                cwd="/",
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_WAIT_SECONDS,
                check=True,
            ).stdout.strip()
            if printed and search.for_file:
                return _Token(printed, {"command": command})
            if printed:  # A source that ran gh again would slow down every start.
                os.environ["GH_TOKEN"] = printed
                return _Token(printed, "env:GH_TOKEN")
    return None


def _secret(name: str, source: object, push: bool) -> Sections:
    endpoints = [REFS, "/git-upload-pack", "/info/lfs/**", *[PUSHING] * push]
    paths = [f"/{name}{suffix}{endpoint}" for suffix in ("", ".git") for endpoint in endpoints]
    paths += [f"/repos/{name}", *(f"/repos/{name}/{part}/**" for part in API_PARTS.split())]
    hosts = [GITHUB, GITHUB_API]
    return {
        "from": source,
        "optional": True,
        "hosts": hosts,
        "paths": paths,
        "aliases": ["GH_TOKEN"],
    }


def _default_branch(settings: Settings, name: str, token: str) -> str:
    """GitHub is asked, because a sandbox can change what the clone takes for the default."""
    url = f"https://{GITHUB_API}/repos/{name}"
    (answer,) = fetch_all(settings, [url], {"Authorization": f"Bearer {token}"}, _WAIT_SECONDS)
    with suppress(ValueError, LookupError, TypeError):
        if answer and answer[0] == 200:
            return str(json.loads(answer[1])["default_branch"])
    cause = f"status {answer[0]}" if answer else "no answer, or a redirect"
    raise SetupError(
        f"--push: {GITHUB_API} did not name the default branch of {name} ({cause})."
        " Check the token, and that the remote has the repository's present name"
    )


def _pushing(name: str, default: str, base: Policy) -> Sections:
    refs = ["refs/heads/**", f"{EXCEPT}refs/heads/{default}"]
    pulls = f"/repos/{name}/pulls"
    sections: Sections = {
        "allow": [
            {"host": GITHUB, "git": {"repos": [name], "push": refs, "lfs": True}},
            {"host": GITHUB_API, "methods": ["POST"], "paths": [pulls]},
        ]
    }
    query = Request("https", GITHUB_API, 443, "POST", "/graphql", actions=("query:repository",))
    if not base.decide(query).allowed:
        # GraphQL names a repository in the body, so a rule cannot keep the token to this one.
        how = f"gh api {pulls[1:]} -f head=BRANCH -f base={default} -f title=TITLE -f body=TEXT"
        reason = f"The token is for this repository alone. To open a pull request, run: {how}"
        sections["deny"] = [{"host": GITHUB_API, "paths": ["/graphql"], "reason": reason}]
    return sections
