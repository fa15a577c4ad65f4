"""Finds the URLs and the hosted tools in the JSON of a prompt."""

import re
from collections.abc import Iterable

import msgspec

from gatekeeper.exchange.protocols.llm import vocabulary as keys
from gatekeeper.exchange.protocols.llm.document import (
    Document,
    Value,
    is_array,
    is_null,
    is_object,
    is_string,
    string,
    without_surrogates,
)
from gatekeeper.exchange.protocols.llm.urls import domain_action, url_action
from gatekeeper.exchange.protocols.llm.vocabulary import VOCABULARIES, name_of
from gatekeeper.exchange.protocols.strict import Unreadable
from gatekeeper.policy.actions import Actions
from gatekeeper.policy.llm import HOSTED

MAX_ACTIONS = 10_000
BATCH_FILE = "batch_file"  # its requests are in an uploaded file, which the gate has not read

_TOOL = re.compile(r"([a-z0-9_]{1,64}?)(?:_\d{8}|_\d{4}_\d\d_\d\d)?").fullmatch
_CAPITAL = re.compile("(?<=[a-z])[A-Z]")
_NETWORK_BY_KEY = frozenset({"urlcontext", "retrieval"})

type _Object = dict[str, Value]  # by the keys as they are written, without those that are null


def read_prompt(api: str, text: bytes, credential_keys: frozenset[bytes]) -> Actions:
    """`credential_keys` are those that hold a credential in the query of a URL."""
    for attempt in (bytes, without_surrogates):
        try:
            return _Prompt(api, attempt(text), credential_keys).actions
        except (msgspec.DecodeError, UnicodeDecodeError):
            continue
        except RecursionError:
            raise Unreadable("its JSON is nested too deeply") from None
    raise Unreadable("it is not a JSON object in UTF-8")


class _Prompt:
    def __init__(self, api: str, text: bytes, credential_keys: frozenset[bytes]) -> None:
        self._vocabulary = VOCABULARIES[api]
        self._document = Document(api, text)
        self._credential_keys = credential_keys
        self._found: dict[str, None] = {}
        request = self._open(self._document.root)
        self._request(request)
        self._members(request, "", "get")

    @property
    def actions(self) -> Actions:
        return tuple(self._found)

    def _add(self, action: str | None) -> None:
        if action:
            self._found[action] = None
        if len(self._found) > MAX_ACTIONS:
            raise Unreadable(f"it has more than {MAX_ACTIONS:,} URLs and hosted tools")

    def _open(self, value: Value) -> _Object:
        members = self._document.members(value)
        if len({name_of(key) for key, _ in members}) < len(members):
            raise Unreadable("its JSON repeats a key")
        return {key: member for key, member in members if not is_null(member)}

    def _child(self, parent: _Object, key: str) -> _Object:
        """Empty unless that key holds an object."""
        return self._open(parent[key]) if key in parent and is_object(parent[key]) else {}

    def _request(self, request: _Object) -> None:
        names = set(map(name_of, request))
        for name in sorted(names & self._vocabulary.hosted_keys):
            self._add(f"{HOSTED}:{name}")
        if "inputfileid" in names and _text(request, "endpoint") not in keys.TEXT_BATCHES:
            self._add(f"{HOSTED}:{BATCH_FILE}")

    def _value(self, value: Value, name: str, method: str, login: bool = False) -> None:
        """`name` is that of the key that it stands under, directly or in arrays."""
        if is_string(value):
            if keys.is_url_key(name):
                self._add(url_action(method, string(value, "URL"), login, self._credential_keys))
            elif name in keys.FILE_KEYS and "://" in (text := string(value, "file")):
                self._add(url_action(method, text, login, self._credential_keys))
        elif not (is_array(value) or is_object(value)):
            return
        elif name in keys.MAPS and is_object(value):
            for _, member in self._document.members(value):
                self._value(member, "", method)
        elif is_array(value):
            for item in self._items_to_open(value, name):
                self._value(item, name, method, login)
        else:
            members = self._open(value)
            if name in keys.TOOL_KEYS and self._tool(members) in keys.MCP_TOOLS:
                method = "post"
            self._members(members, name, method)

    def _items_to_open(self, array: Value, name: str) -> Iterable[Value]:
        items = self._document.items(array)
        if name in keys.TOOL_KEYS and not self._vocabulary.tools_by_key:
            return self._document.not_client_tools(items)
        has_meaning = name in keys.TOOL_KEYS or name in keys.MAPS
        return items if has_meaning else self._document.not_inert(items)

    def _members(self, members: _Object, parent: str, method: str) -> None:
        named = {name_of(key): value for key, value in members.items()}
        login = not keys.LOGIN_KEYS.isdisjoint(named)
        skipped = self._vocabulary.inert_names | keys.LOGIN_KEYS
        if parent in keys.TYPED_ITEMS:
            kind = _text(members, "type")
            skipped |= self._vocabulary.recorded(kind)
            # Content comes as a list. An object is whatever the client's function returned.
            if kind == "function_result" and "result" in named and is_object(named["result"]):
                skipped |= {"result"}
                self._wrapped_media(named["result"], method)
        if parent == "inputconfig" and "filename" in named:
            self._add(f"{HOSTED}:{BATCH_FILE}")
        for name, value in named.items():
            if name not in skipped:
                own = "post" if name in keys.POSTED_TO else "put" if name in keys.WRITTEN_TO else ""
                self._value(value, name, own or method, login)

    def _wrapped_media(self, result: Value, method: str) -> None:
        """Gemini's earlier SDKs send a function's content as an object with `items`."""
        for key, items in self._document.members(result):
            if name_of(key) == "items" and is_array(items):
                for item in filter(is_object, self._document.items(items)):
                    if any(map(_is_media_type, self._document.members(item))):
                        self._value(item, "items", method)

    def _tool(self, tool: _Object) -> str | None:
        """Notes what the tool can reach, apart from the URLs that it names. Returns its kind."""
        stated = next((value for key, value in tool.items() if name_of(key) == "type"), None)
        if self._vocabulary.tools_by_key:
            for key in tool:
                if stated is None or name_of(key) in _NETWORK_BY_KEY:
                    self._unless_safe(_kind(_CAPITAL.sub(r"_\g<0>", key).lower()))
        if stated is None:
            return None
        match kind := _kind(string(stated, "tool's type")):
            case "web_fetch":
                self._limited(kind, tool)
            case "code_interpreter":
                self._container(kind, self._child(tool, "container"), tool, "container")
            case "shell":
                self._container(kind, self._child(tool, "environment"), tool, "environment")
            case "mcp" | "mcp_server":
                self._connectors(tool)
            case _:
                self._unless_safe(kind)
        return kind

    def _unless_safe(self, kind: str) -> None:
        if not self._vocabulary.is_safe(kind):
            self._add(f"{HOSTED}:{kind}")

    def _limited(self, kind: str, settings: _Object) -> None:
        """An empty list may mean no limit, so it counts as none."""
        listed = settings.get("allowed_domains")
        domains = self._document.items(listed) if listed and is_array(listed) else []
        for domain in domains:
            self._add(domain_action(kind, string(domain, "domain")))
        if not domains:
            self._add(f"{HOSTED}:{kind}")

    def _container(self, kind: str, container: _Object, tool: _Object, key: str) -> None:
        """A new container has no network unless it asks. The gate cannot tell about an old one."""
        if key not in map(name_of, tool):
            return
        if _text(container, "type") not in ("auto", "container_auto", "local"):
            self._add(f"{HOSTED}:{kind}")
        elif "networkpolicy" in map(name_of, container):
            policy = self._child(container, "network_policy")
            if (mode := _text(policy, "type")) != "disabled":
                self._limited(kind, policy if mode == "allowlist" else {})

    def _connectors(self, tool: _Object) -> None:
        """These lead to a server that the request does not name by URL."""
        for key, value in tool.items():
            if name_of(key) == "connectorid":
                self._add(f"{HOSTED}:{_kind(string(value, 'connector'))}")
            elif name_of(key) == "tunnelid":
                self._add(f"{HOSTED}:mcp_tunnel")


def _text(members: _Object, key: str) -> str | None:
    value = members.get(key)
    return string(value, key) if value and is_string(value) else None


def _is_media_type(member: tuple[str, Value]) -> bool:
    key, value = member
    return name_of(key) == "type" and is_string(value) and string(value, key) in keys.MEDIA


def _kind(text: str) -> str:
    """A tool's type without the date of its version."""
    if not (found := _TOOL(text)):
        raise Unreadable("it has a tool whose type is not a plain name")
    return found[1]
