"""Rules written back as policy text."""

import json
import re
from dataclasses import replace
from typing import Any

from gatekeeper.policy.actions import (
    FETCH,
    GIT_HANDSHAKE,
    KEYS,
    METHODS,
    OTHER,
    Protocol,
    granting,
    likely_protocol,
    protocol_of,
)
from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.llm import HOSTED, api_of, likely_api
from gatekeeper.policy.logins import login_at, login_patterns, names_in, parse_name
from gatekeeper.policy.model import Request, Rule
from gatekeeper.policy.names import is_address
from gatekeeper.policy.paths import narrowest_patterns
from gatekeeper.policy.targets import ALL_PORTS, DEFAULT_PORT, HostPattern, Target, format_range

METHOD = re.compile(r"(?!ANY$|ALL$)[A-Z][A-Z0-9_-]{0,31}")

_PLAIN = re.compile(r"[A-Za-z/][\w./*@%-]*|(?:\d+\.){3}[\d/]+", re.ASCII)
_FOREIGN = {None: None, True: "allow", False: "deny"}
_YAML_WORDS = frozenset(("null", "true", "false", "yes", "no", "on", "off", "y", "n"))


def entry(rule: Rule, deny: bool = False) -> str | dict[str, Any]:
    """Returns the shortest entry that loads as this rule, as plain data."""
    scheme, pattern, ports = rule.target
    default = ALL_PORTS if deny else ((DEFAULT_PORT.get(scheme, 0),) * 2,)
    host = f"[{pattern}]" if ":" in pattern.name else str(pattern)
    if scheme and (deny or scheme != "https"):
        host = f"{scheme}://{host}"
    if ports != default and len(ports) == 1:
        host += f":{format_range(ports[0])}"
    options = {
        "ports": len(ports) > 1 and [a if a == b else f"{a}-{b}" for a, b in ports],
        "except": rule.exceptions and sorted(map(str, rule.exceptions)),
        "methods": sorted(rule.methods or ()),
        **(
            names_in(rule.paths or ()) if scheme == "postgres" else {"paths": [*(rule.paths or ())]}
        ),
        "forward": rule.forward and str(rule.forward),
        "tls": rule.passthrough and "passthrough",
        "ech": rule.ech,
        "http2": rule.http2,
        "foreign_credentials": _FOREIGN[rule.foreign_credentials],
        "private": rule.private and list(map(str, rule.private)),
        "dns": rule.dns and sorted(rule.dns),
        "reason": rule.reason,
    }
    given: dict[str, Any] = {key: value for key, value in options.items() if value}
    if protocol := rule.protocol:
        given[protocol.name] = _limits(protocol)
        if protocol.name != "llm" and rule.methods == METHODS[protocol.name]:
            del given["methods"]
        if protocol.name == "git":
            del given["paths"]
    if rule.websocket != (deny or rule.methods is None):
        given["websocket"] = rule.websocket
    return {"host": host, **given} if given else host


def _limits(protocol: Protocol) -> str | dict[str, Any]:
    if api := api_of(protocol.grants):
        tools = protocol.names(HOSTED)
        return {"api": api, "tools": True if tools == ["**"] else tools} if tools else api
    given: dict[str, Any] = {"repos": list(protocol.repos)} if protocol.repos else {}
    fetches = FETCH in protocol.grants
    if protocol.name == "git" and not fetches:
        given["fetch"] = False
    defaults = {"query": ["**"], "lfs": ["download"] * fetches}
    for key, kind in KEYS[protocol.name].items():
        if (names := protocol.names(kind)) != defaults.get(kind, []):
            given[key] = True if names == ["**"] else names or False
    return given


def flow(value: object) -> str:
    """Writes plain data as one line of YAML, in which text stays text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _YAML_WORDS:
        return value
    return json.dumps(value)


def exact_host(host: str) -> HostPattern:
    return HostPattern("network" if is_address(host) else "name", host)


def exact_target(request: Request) -> Target:
    return Target(request.scheme, exact_host(request.host), ((request.port, request.port),))


def smallest_rule(request: Request) -> Rule | None:
    """Returns the narrowest allow rule for a request, or None if any would allow far more.

    At a git, GraphQL or MCP endpoint, a rule for the method and path would allow every action. So
    if the request's actions are not known, the rule grants none: it only makes the gate read them.
    """
    private = (exact_host(request.address),) if request.address else ()
    rule = Rule(exact_target(request), private=private)
    if request.method is None:
        return rule
    if request.scheme == "postgres":
        return _login_rule(rule, *login_at(request.path))
    methods = frozenset((*request.methods, *(["GET"] if request.websocket else [])))
    paths = narrowest_patterns(request.path)
    if not paths or not all(map(METHOD.fullmatch, methods)):
        return None
    rule = replace(rule, foreign_credentials=request.foreign or None, websocket=request.websocket)
    api = likely_api(request.host, request.method, request.path, request.websocket)
    if api or any(protocol_of(action) == "llm" for action in request.actions):
        actions = request.actions if api_of(request.actions) else (f"llm:{api}", *request.actions)
        protocol = None if request.overrides else granting(actions, request.path)
        return protocol and replace(rule, methods=methods, paths=paths, protocol=protocol)
    likely = None if request.websocket else likely_protocol(request.method, request.path)
    if not likely and request.actions in ((), (OTHER,)):
        return replace(rule, methods=methods, paths=paths)
    if request.actions or likely == "git":
        protocol = granting(request.actions or (GIT_HANDSHAKE,), request.path)
    else:
        protocol = Protocol(likely or "", ())
    if not protocol or request.overrides or request.websocket or "*" in "".join(paths):
        return None
    if not methods <= METHODS[protocol.name]:
        return None
    paths = protocol.paths or paths
    return replace(rule, methods=METHODS[protocol.name], paths=paths, protocol=protocol)


def _login_rule(rule: Rule, database: str, user: str) -> Rule | None:
    try:
        paths = login_patterns([parse_name(database)], [parse_name(user)])
    except Invalid:
        return None
    return None if "*" in database + user else replace(rule, paths=paths)
