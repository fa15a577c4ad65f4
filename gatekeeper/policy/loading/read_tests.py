"""Reads the entries under `tests:`, and requests as people write them."""

import re
from string import punctuation
from urllib.parse import quote, unquote

from gatekeeper.policy.actions import (
    FETCH,
    FETCHING,
    PUSHING,
    git_route,
    parse_actions,
    protocol_of,
)
from gatekeeper.policy.contacts import contacted, limited_tool
from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.loading.document import Node
from gatekeeper.policy.loading.read_rules import parse_method
from gatekeeper.policy.loading.reader import Reader, boolean, one_of
from gatekeeper.policy.logins import METHOD_OF, login_path
from gatekeeper.policy.model import Expectation, Request
from gatekeeper.policy.names import is_address, normalise_host, parse_authority
from gatekeeper.policy.targets import DEFAULT_PORT, LOGIN_SCHEMES, parse_scheme
from gatekeeper.reasons import POLICY_REASONS, Reason

_OUTCOMES = ("allow", "ask", "deny")
TEST_KEYS = (*_OUTCOMES, "secret", "reason", "address", "foreign_credential")

_URL = re.compile(r"(?:([A-Za-z][A-Za-z0-9+.-]*+)://)?([^/?#]*)([^?#]*)\??([^#]*).*", re.DOTALL)
_LOGIN_URL = re.compile(r"(?i)(?:ssh|postgres(?:ql)?)://").match
_WEBSOCKET = {"ws": "http", "wss": "https"}


def parse_request(text: str) -> Request:
    """Parses `[METHOD] URL [ACTION...]`. https is the default, and wss:// is a WebSocket."""
    words = text.split()
    if any(map(_LOGIN_URL, words[:2])):
        return _parse_login(words)
    # A host such as localhost looks like a method, but no action looks like a URL.
    bare = len(words) > 1 and not {*words[0]} & {*"./:"} and not _is_action(words[1])
    request = _parse_head(words[: 2 if bare else 1])
    if not (actions := parse_actions(words[2 if bare else 1 :])):
        return request
    for action in actions:
        contacted(action) or limited_tool(action)  # They raise for a bad URL or domain.
    if request.websocket and protocol_of(actions[0]) == "llm":
        return request._replace(actions=actions)
    if request.method is None or request.websocket:
        raise Invalid("only an HTTP request has actions", "Remove them.")
    method, path = request.method if bare else "POST", request.path
    if protocol_of(actions[0]) == "git":
        method, path = git_route(actions, method if bare else None, path)
    return request._replace(method=method, path=path, actions=actions)


def _parse_login(words: list[str]) -> Request:
    """Parses `ssh://HOST/REPOSITORY [ACTION...]` or `postgres://USER@HOST/DATABASE`."""
    match = _URL.fullmatch(words[0])
    if match is None or not _LOGIN_URL(words[0]):
        raise Invalid("only an HTTP request has a method", "Remove it.")
    scheme, path = parse_scheme(match[1]), match[3].strip("/")
    assert scheme in LOGIN_SCHEMES
    user, _, authority = match[2].rpartition("@")
    if ":" in user or match[4]:
        raise Invalid("this URL cannot hold a password or a query", "Remove it.")
    place = Request(scheme, *parse_authority(authority, DEFAULT_PORT[scheme]))
    login, actions = place._replace(method=METHOD_OF[scheme]), parse_actions(words[1:])
    if scheme == "postgres":
        if actions or (path and not user):
            raise Invalid("this is not a login", "Write postgres://USER@HOST/DATABASE.")
        path = login_path(unquote(path or user), unquote(user))
        return login._replace(path=path) if user else place
    if not (path or actions):
        return place
    if path and actions in ((), (FETCH,)):
        return login._replace(path=f"/{path}{FETCHING}", actions=(FETCH,))
    if not path or not all(a.startswith(("push:", "delete:", "option:", "git:")) for a in actions):
        raise Invalid("this is no fetch or push", "Write ssh://HOST/REPOSITORY push:refs/heads/x.")
    return login._replace(path=f"/{path}{PUSHING}", actions=actions)


def _is_action(word: str) -> bool:
    return protocol_of(word) is not None and not word.partition(":")[2].isdigit()


def _parse_head(words: list[str]) -> Request:
    match = _URL.fullmatch(words[-1]) if len(words) in (1, 2) else None
    if match is None:
        raise Invalid("this is not a request", "Write it as GET https://example.com/path.")
    written, authority, path = (match[1] or "https").lower(), match[2], match[3]
    if "@" in authority:
        raise Invalid("a request's URL cannot hold a user name or password", "Remove it.")
    scheme = parse_scheme(_WEBSOCKET.get(written, written))
    host, port = parse_authority(authority, DEFAULT_PORT.get(scheme))
    if scheme == "tcp":
        if len(words) == 2 or path.strip("/"):
            raise Invalid("tcp:// has no methods or paths", f"Write tcp://{authority}.")
        return Request(scheme, host, port)
    method = parse_method(words[0]) if len(words) == 2 else "GET"
    query = quote(match[4], punctuation, errors="replace").encode()  # A client would encode it.
    return Request(scheme, host, port, method, path or "/", written in _WEBSOCKET, query=query)


def parse_address(text: str) -> str:
    address = normalise_host(text)
    if not is_address(address):
        raise Invalid(f"{text!r} is not an IP address")
    return address


def read_test(reader: Reader, node: Node) -> Expectation | None:
    before = reader.failures
    fields = reader.mapping(node, "a test", TEST_KEYS)
    outcomes = [key for key in _OUTCOMES if key in fields]
    if reader.failures == before and len(outcomes) != 1:
        cause = "a test has either allow:, ask: or deny:"
        reader.problem(node, cause, "Start each test with '- '.")
    request = reader.value(fields[outcomes[0]] if outcomes else None, parse_request)
    secret = reader.value(fields.get("secret"), str)
    reason = reader.value(fields.get("reason"), one_of(*POLICY_REASONS))
    address = reader.value(fields.get("address"), parse_address)
    foreign = reader.value(fields.get("foreign_credential"), boolean)
    if outcomes == ["ask"]:
        if reason:
            reader.problem(fields["reason"], "reason: does not go with ask:", "Remove it.")
        reason = Reason.APPROVAL_NEEDED
    if reader.failures > before or request is None:
        return None
    request = request._replace(address=address, foreign=bool(foreign))
    return Expectation(
        "allow" in fields, request, secret, Reason(reason) if reason else None, reader.where(node)
    )
