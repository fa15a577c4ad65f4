"""Picks sample actions that cover all that a request can do at one URL. See `samples`."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from urllib.parse import unquote

from gatekeeper.policy.actions import (
    EXCEPT,
    FETCH,
    FETCHING,
    GIT_ENDPOINTS,
    KEYS,
    MCP_HANDSHAKE,
    METHODS,
    OTHER,
    Actions,
    Protocol,
    git_endpoint,
    implied,
    protocol_of,
)
from gatekeeper.policy.llm import HOSTED, READ_AS
from gatekeeper.review.samples import path_samples

_USUAL_PUSHES = (("push:refs/heads/main",), ("delete:refs/heads/main",))


def action_samples(limits: Sequence[Protocol], method: str, path: str) -> list[Actions]:
    """Returns a request that no limit permits, then single actions, then several at once."""
    prompts = [limit for limit in dict.fromkeys(limits) if limit.name == "llm"]
    found: list[Actions] = [(OTHER,) if prompts or implied(method, path) else ()]
    found += _prompts(tuple(prompts))
    for name in METHODS:
        if own := [each for each in dict.fromkeys(limits) if each.name == name]:
            kinds = _possible(name, method, path)
            singles = [each for kind in kinds for each in _names(kind, tuple(own))]
            lacking = [frozenset(limit.lacks(singles)) for limit in own]
            singles = [each for each in singles if not all(each in lacks for lacks in lacking)]
            # A push option is sent only with a ref, so it is not tried alone.
            found += ((each,) for each in singles if not each.startswith("option:"))
            if name != "git" or "push" in kinds:
                found += _together(singles, lacking)
    return list(dict.fromkeys(found))


def ssh_samples(limits: Sequence[Protocol], path: str) -> list[Actions]:
    """Only git passes over SSH, so a real push stands for what no limit permits, if one can."""
    if path.endswith(FETCHING):
        return [(FETCH,)]
    _, *permitted = action_samples(limits, "POST", path)
    unnamed = (each for each in _USUAL_PUSHES if all(limit.lacks(each) for limit in limits))
    return [next(unnamed, (OTHER,)), *permitted]


def _prompts(limits: tuple[Protocol, ...]) -> Iterator[Actions]:
    """URLs need no samples: one passes exactly when the same request from the sandbox does."""
    for read_as in READ_AS:
        if own := tuple(limit for limit in limits if read_as in limit.grants):
            tools = _names(HOSTED, own)
            lacking = [frozenset(limit.lacks(tools)) for limit in own]
            yield (read_as,)
            yield from ((read_as, tool) for tool in tools)
            yield from ((read_as, *several) for several in _together(tools, lacking))


def _possible(name: str, method: str, path: str) -> Sequence[str]:
    if name == "git":
        return GIT_ENDPOINTS.get((method, git_endpoint(method, path) or ""), ())
    if name == "graphql":
        return [*KEYS[name].values()] if method in ("GET", "POST") else ()
    if method == "POST":
        return [MCP_HANDSHAKE, *KEYS[name].values()]
    return [each for each in implied(method, path) if each == MCP_HANDSHAKE]


@lru_cache(256)
def _names(kind: str, limits: tuple[Protocol, ...]) -> list[str]:
    if protocol_of(kind):
        return [kind]
    names = [name for limit in limits for name in limit.names(kind)]
    if kind in ("push", "delete"):
        names = [name.removeprefix(EXCEPT) for name in names]
    patterns = [*dict.fromkeys(f"/{name}" for name in names)]
    paths = path_samples(patterns, (), ["/**"], final_slashes=False) if patterns else []
    return [f"{kind}:{unquote(path[1:])}" for path in paths]


def _together(singles: list[str], lacking: list[frozenset[str]]) -> Iterator[Actions]:
    """Yields a request for each limit, chosen so that the fewest other limits permit it.

    More actions never pass more rules. So if some request passes one limit and none of certain
    others, this one does too.
    """
    for own in lacking:
        permitted = [each for each in singles if each not in own]
        refs = [each for each in permitted if each.startswith(("push:", "delete:"))]
        permitted = [each for each in permitted if refs or not each.startswith("option:")]
        chosen: list[str] = []
        for other in lacking:
            if other.isdisjoint(chosen):
                chosen += [each for each in permitted if each in other][:1]
        if chosen and all(each.startswith("option:") for each in chosen):
            chosen.insert(0, refs[0])
        if len(chosen) > 1:
            yield tuple(chosen)
