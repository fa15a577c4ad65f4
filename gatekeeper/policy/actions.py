"""What a request does inside its protocol, and the rules that limit it.

An action is a word such as `push:refs/heads/main` or `tool:search`. No two protocols share a kind
of action, so a rule's limit is just a list of patterns over such words.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from gatekeeper.policy.errors import Invalid, did_you_mean
from gatekeeper.policy.llm import CONTACT_KINDS, HOSTED, READ_AS, api_of, is_contact
from gatekeeper.policy.paths import PathIndex, parse_pattern, readings

type Actions = tuple[str, ...]

# This gives each protocol's keys in a rule, and the kind of action that each key grants.
KEYS = {
    "git": {"push": "push", "delete": "delete", "options": "option", "lfs": "lfs"},
    "graphql": {"queries": "query", "mutations": "mutation", "subscriptions": "subscription"},
    "mcp": {"tools": "tool", "methods": "method"},
    "llm": {"tools": HOSTED},
}
METHODS = {
    "git": frozenset({"GET", "POST"}),
    "graphql": frozenset({"GET", "POST"}),
    "mcp": frozenset({"GET", "POST", "DELETE"}),
}
FETCH, DOWNLOAD, UPLOAD = "fetch", "lfs:download", "lfs:upload"
# A handshake only sets up other requests, so every rule of its protocol grants it.
GIT_HANDSHAKE, MCP_HANDSHAKE = "git:handshake", "mcp:handshake"
OTHER = "other"  # The request is of none of the protocols, or cannot be read.
EXCEPT = "!"  # Before a pattern of refs, it takes them out of what the rule's other patterns grant.

REFS, FETCHING, PUSHING = "/info/refs", "/git-upload-pack", "/git-receive-pack"
LFS_BATCH, LFS_LOCKS = "/info/lfs/objects/batch", "/info/lfs/locks/verify"
# A request to one of a repository's endpoints does one of these, or at PUSHING several.
GIT_ENDPOINTS = {
    ("POST", FETCHING): (FETCH,),
    ("GET", REFS): (FETCH, GIT_HANDSHAKE),
    ("POST", PUSHING): (GIT_HANDSHAKE, "push", "delete", "option"),
    ("POST", LFS_BATCH): (DOWNLOAD, UPLOAD),
    ("POST", LFS_LOCKS): (UPLOAD,),
}

_PROTOCOLS = {kind: name for name, keys in KEYS.items() for kind in keys.values()}
_PROTOCOLS |= dict.fromkeys(CONTACT_KINDS, "llm")
_WHOLE = {FETCH: "git", DOWNLOAD: "git", UPLOAD: "git", GIT_HANDSHAKE: "git", MCP_HANDSHAKE: "mcp"}
_WHOLE |= dict.fromkeys(READ_AS, "llm")
_TOOL = re.compile(r"[a-z0-9_*]+")
_DATED = re.compile(r"(.+?)_(?:\d{8}|\d{4}_\d\d_\d\d)")
_FIELD = re.compile(r"[\w*]+", re.ASCII)
_SEGMENT = r"(?:\*\*|(?:[^\s/*%;#?\\]|\*(?!\*))+)"
_NAME = re.compile(f"{_SEGMENT}(?:/{_SEGMENT}){{0,31}}")


class Protocol(NamedTuple):
    """A rule's `git:`, `graphql:`, `mcp:` or `llm:`."""

    name: str
    grants: Actions  # These are patterns, in sorted order.
    repos: tuple[str, ...] = ()

    def lacks(self, actions: Iterable[str]) -> Actions:
        granted, excepted = _indexes(self.name, self.grants)

        def is_granted(action: str) -> bool:
            path = _as_path(action).split("/")
            return bool(granted.match(path)) and not (excepted and excepted.match(path))

        if self.name == "llm":
            actions = (each for each in actions if not is_contact(each))
        return tuple(each for each in actions if not is_granted(each))

    def names(self, kind: str) -> list[str]:
        return [each.partition(":")[2] for each in self.grants if each.startswith(kind + ":")]

    @property
    def paths(self) -> tuple[str, ...]:
        """Returns the paths of its repositories' endpoints."""
        return tuple(
            sorted(
                parse_pattern(f"/{repo}{suffix}{endpoint}")
                for repo in self.repos
                for suffix in ("", ".git")
                for _, endpoint in GIT_ENDPOINTS
            )
        )


def _as_path(action: str) -> str:
    return action.replace(":", "/", 1)


@lru_cache(1024)
def _indexes(name: str, grants: Actions) -> tuple[PathIndex, PathIndex | None]:
    """Returns the index of what is granted, and that of the refs that are taken out again."""
    marks = (f"push:{EXCEPT}", f"delete:{EXCEPT}")
    granted = [each for each in (*grants, f"{name}:handshake") if not each.startswith(marks)]
    excepted = [each.replace(EXCEPT, "", 1) for each in grants if each.startswith(marks)]
    return _index(granted), _index(excepted) if excepted else None


def _index(patterns: Iterable[str]) -> PathIndex:
    return PathIndex([(0, ["/" + _as_path(each) for each in patterns])])


def protocol_of(action: str) -> str | None:
    kind, _, name = action.partition(":")
    return _WHOLE.get(action) or (_PROTOCOLS.get(kind) if name and kind != "lfs" else None)


def parse_grant(kind: str, text: str) -> str:
    """Returns the pattern for actions of one kind."""
    if _PROTOCOLS[kind] == "graphql" and not _FIELD.fullmatch(text):
        raise Invalid(f"{text!r} is not the name of a root field", "List each one by itself.")
    if kind == HOSTED and not _TOOL.fullmatch(text):
        raise Invalid(f"{text!r} is not a kind of hosted tool", "Write it as in web_fetch.")
    if kind == HOSTED and (dated := _DATED.fullmatch(text)):
        raise Invalid(f"{text!r} has the date of a version", f"Write {dated[1]}.")
    if not (_NAME.fullmatch(text) and text.isprintable()) or {".", ".."} & {*text.split("/")}:
        fix = "* stays within a segment, and ** is any number of whole ones."
        raise Invalid(f"{text!r} is not a name or a pattern of names", fix)
    if kind in ("push", "delete") and not text.removeprefix(EXCEPT).startswith("refs/"):
        raise Invalid(f"{text!r} is not a full ref", f"For a branch, write refs/heads/{text}.")
    return f"{kind}:{'**' if text == '*' else text}"


def parse_repo(text: str) -> str:
    repo = text.strip("/").removesuffix(".git")
    if "**" in repo:
        # It would also match the pages below a repository.
        raise Invalid(f"{text!r} has '**'", "Write one * for each level: group/*, group/*/*.")
    if not repo or ":" in repo or " " in repo:
        raise Invalid(f"{text!r} is not a repository's path", "Write it as owner/name.")
    parse_pattern(f"/{repo}{LFS_BATCH}")
    return parse_pattern(f"/{repo}")[1:]


def parse_actions(words: Iterable[str]) -> Actions:
    """Parses the actions of one request, as a test or `policy explain` gives them."""
    actions = tuple(dict.fromkeys(words))
    for action in actions:
        if action != OTHER and not protocol_of(action):
            known = [*_WHOLE, *(f"{kind}:NAME" for kind in _PROTOCOLS if kind != "lfs")]
            raise Invalid(f"{action!r} is not an action", did_you_mean(action, known))
        if action.startswith(("push:", "delete:")) and ":refs/" not in action:
            raise Invalid(f"{action!r} has no full ref", "For a branch, start with refs/heads/.")
    if len(set(map(protocol_of, actions))) > 1:
        raise Invalid("these actions belong to different protocols", "Ask about each by itself.")
    return actions


def git_endpoint(method: str, path: str) -> str | None:
    """Returns the git endpoint that a request is for, or None if there is none or origins could
    differ."""
    for wanted, endpoint in GIT_ENDPOINTS:
        if method == wanted and path.endswith(endpoint):
            found = readings(path) or ()
            return endpoint if len(set(map(tuple, found))) == 1 else None
    return None


def git_route(actions: Actions, method: str | None, path: str) -> tuple[str, str]:
    """Returns the method and path for git actions, given a repository's path or an endpoint's."""
    kinds = {each if each in _WHOLE else each.partition(":")[0] for each in actions}
    able = [place for place, can in GIT_ENDPOINTS.items() if kinds <= {*can}]
    able = [place for place in able if method in (None, place[0])]
    if any(path.endswith(endpoint) for _, endpoint in GIT_ENDPOINTS):
        able = [(wanted, "") for wanted, endpoint in able if path.endswith(endpoint)]
    if not able:
        raise Invalid("no such git request does that", "Give the repository's URL and no method.")
    return able[0][0], path.rstrip("/") + able[0][1]


def implied(method: str, path: str) -> Actions:
    """Returns what a request does that is known only by its method and path."""
    endpoint = git_endpoint(method, path)
    if endpoint in (REFS, FETCHING, LFS_LOCKS):
        return GIT_ENDPOINTS[method, endpoint][:1]
    return (MCP_HANDSHAKE,) if method in ("GET", "DELETE") else ()


def likely_protocol(method: str, path: str) -> str | None:
    """Names the protocol of a usual endpoint at which only the body says what a request does."""
    for reading in readings(path) or ():
        text = "/" + "/".join(reading).rstrip("/").lower()
        if method in METHODS["graphql"] and text.endswith(("/graphql", "/graphql.json", "/gql")):
            return "graphql"
        if method == "POST" and text.endswith("/mcp"):
            return "mcp"
        if method == "POST" and text.endswith((PUSHING, LFS_BATCH)):
            return "git"
    return None


def granting(actions: Actions, path: str) -> Protocol | None:
    """Returns the narrowest limit that permits the actions, if one can name them."""
    actions = tuple(each for each in actions if not is_contact(each))
    name = protocol_of(actions[0]) if actions else None
    if name == "llm" and not api_of(actions):
        return None
    if name is None or any(protocol_of(each) != name or "*" in each for each in actions):
        return None
    try:
        grants = {
            each if each in _WHOLE else parse_grant(*each.split(":", 1))
            for each in actions
            if each not in (GIT_HANDSHAKE, MCP_HANDSHAKE)
        }
        repos = [
            parse_repo(path.removesuffix(endpoint))
            for _, endpoint in GIT_ENDPOINTS
            if name == "git" and path.endswith(endpoint) and "*" not in path
        ]
    except Invalid:
        return None
    return None if name == "git" and not repos else Protocol(name, (*sorted(grants),), (*repos,))
