"""Reads the `git:`, `graphql:`, `mcp:` and `llm:` of an allow rule."""

from functools import partial
from typing import NamedTuple

from gatekeeper.policy.actions import (
    DOWNLOAD,
    FETCH,
    KEYS,
    METHODS,
    UPLOAD,
    Protocol,
    parse_grant,
    parse_repo,
)
from gatekeeper.policy.llm import APIS, HOSTED
from gatekeeper.policy.loading.document import Node
from gatekeeper.policy.loading.reader import Reader, boolean, one_of
from gatekeeper.policy.paths import parse_pattern

_FLAGS = ("true", "false", "yes", "no", "on", "off")
_lfs = one_of("download", "upload")


class ProtocolLimits(NamedTuple):
    protocol: Protocol
    methods: frozenset[str] | None
    paths: tuple[str, ...] | None


def read_protocol(
    reader: Reader,
    fields: dict[str, Node],
    base: str,
    methods: frozenset[str] | None,
    paths: tuple[str, ...] | None,
) -> ProtocolLimits | None:
    """`base` is the path of the rule's URL. `methods` and `paths` come from its other keys."""
    name, *others = (key for key in fields if key in KEYS)
    node = fields[name]
    for other in others:
        reader.problem(fields[other], f"a rule has {name}: or {other}:", "Write two rules.")
    if name == "llm":
        model_api = _llm(reader, node)
        return model_api and ProtocolLimits(model_api, methods, paths)
    for key in ("websocket", *(("methods", "paths") if name == "git" else ())):
        if key in fields:
            reader.problem(fields[key], f"{key}: does not go with {name}:", "Remove it.")
    own = ("repos", "fetch") if name == "git" else ()
    before = reader.failures
    given = reader.mapping(node, f"{name}:", (*own, *KEYS[name]))
    if reader.failures > before:
        return None
    if name == "git":
        protocol = _git(reader, node, given, base)
        return ProtocolLimits(protocol, METHODS[name], protocol.paths)
    if "paths" not in fields:
        # The rule needs a path, since another endpoint may read the same body differently.
        paths = (reader.value(Node(base or f"/{name}", node.line), parse_pattern) or "/",)
    if paths is None:
        reader.problem(fields["paths"], f"{name}: needs its endpoint's path", "Name it in paths:.")
        return None
    if methods and not methods <= METHODS[name]:
        fix = f"Keep to {', '.join(sorted(METHODS[name]))}."
        reader.problem(fields["methods"], f"{name}: has no use for some of these methods", fix)
    grants = {
        grant
        for key, kind in KEYS[name].items()
        for grant in _grants(reader, given.get(key), kind, [f"{kind}:**"], kind == "query")
    }
    return ProtocolLimits(Protocol(name, tuple(sorted(grants))), methods or METHODS[name], paths)


def _llm(reader: Reader, node: Node) -> Protocol | None:
    """The name of an API alone stands for `{api: NAME}`."""
    is_mapping = isinstance(node.value, dict)
    given = reader.mapping(node, "llm:", ("api", "tools")) if is_mapping else {"api": node}
    if "api" not in given:
        reader.problem(node, "llm: needs api:", f"Write one of {', '.join(APIS)}.")
    api = reader.value(given.get("api"), one_of(*APIS))
    tools = _grants(reader, given.get("tools"), HOSTED, [f"{HOSTED}:**"])
    return Protocol("llm", tuple(sorted({f"llm:{api}", *tools}))) if api else None


def _git(reader: Reader, node: Node, given: dict[str, Node], base: str) -> Protocol:
    if "repos" not in given:
        reader.problem(node, "git: needs repos:", "Write repos: [owner/name].")
    repos = reader.limit(given, "repos", lambda text: parse_repo(f"{base}/{text.lstrip('/')}"))
    fetches = reader.value(given.get("fetch"), boolean) is not False
    pushes = _grants(reader, given.get("push"), "push", ["push:refs/**"])
    deletions = ["delete" + each.removeprefix("push") for each in pushes]
    grants = [FETCH] * fetches + pushes
    grants += _grants(reader, given.get("delete"), "delete", deletions)
    grants += _grants(reader, given.get("options"), "option", ["option:**"])
    if "lfs" in given:
        grants += _grants(
            reader, given["lfs"], "lfs", [DOWNLOAD] * fetches + [UPLOAD] * bool(pushes)
        )
    elif fetches:
        grants.append(DOWNLOAD)
    for key, kind, needed in (("delete", "delete:", "push:"), ("lfs", "lfs:", "fetch: or push:")):
        if key in given and _is_true(given[key]) and not any(g.startswith(kind) for g in grants):
            cause = f"{key}: true follows {needed}, and so allows nothing here"
            reader.no_effect(given[key], cause, "List what it should allow.")
    return Protocol("git", tuple(sorted(set(grants))), tuple(sorted(set(repos or ()))))


def _is_true(node: Node) -> bool:
    return isinstance(node.value, str) and node.value.strip().lower() in ("true", "yes", "on")


def _grants(
    reader: Reader, node: Node | None, kind: str, if_true: list[str], default: bool = False
) -> list[str]:
    """Reads a list of patterns, or true or false."""
    if node is None:
        return if_true if default else []
    if isinstance(node.value, str) and node.value.strip().lower() in _FLAGS:
        return if_true if reader.value(node, boolean) else []
    if kind == "lfs":
        return [f"lfs:{way}" for way in reader.values(node, _lfs)]
    return reader.values(node, partial(parse_grant, kind))
