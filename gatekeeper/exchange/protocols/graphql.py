"""GraphQL over HTTP: the root fields of every operation that a request holds."""

import json
import re
from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from gatekeeper.exchange.protocols.strict import Found, Head, Unreadable, load_json, messages
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy.actions import Actions
from gatekeeper.policy.positions import CREDENTIAL_KEYS

if TYPE_CHECKING:
    from graphql import DocumentNode

# These bound all the documents of a request together, because parsing holds up the worker.
MAX_CHARS = 128 * 1024
MAX_TOKENS = 15_000
MAX_TOKENS_IN_URL = 2_000  # A head is judged on the event loop, and a large body in a thread.

_KEYS = frozenset({"query", "operationName", "variables", "extensions"})
_EXTENSIONS = frozenset({"persistedQuery", "clientLibrary"})
# Parsers differ on whether these end a comment or the text.
_UNCLEAR = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029\ud800-\udfff]|\r(?!\n)").search
# They also differ on block strings: Ruby's and Go's end one at the last three quotes of a run.
_UNCLEAR_QUOTES = ('""""', '\\"""')
_RESPONSE = "application/graphql-response+json"
_TOO_LONG = f"its GraphQL is longer than {MAX_CHARS:,} characters"
_PERSISTED = "it may name a persisted query, whose text the gate cannot see"


def read_head(head: Head) -> Found | None:
    """Returns the request's actions, or None when only its body can tell."""
    try:
        pairs = parse_qsl(head.query.decode("ascii"), keep_blank_values=True, errors="strict")
    except ValueError:
        raise Unreadable("its URL is not valid UTF-8") from None
    given = {key: value for key, value in pairs if key.encode() not in CREDENTIAL_KEYS}
    if len(dict(pairs)) < len(pairs) or b";" in head.query:
        raise Unreadable("its URL repeats a key, or has a ';'")
    if head.method == "POST":
        if given.keys() - {"operationName"}:  # Some servers prefer the URL to the body.
            raise Unreadable("it is a POST with parameters in its URL")
        head.require_json()
        return None
    if head.method != "GET":
        raise Unreadable("it is neither a GET nor a POST")
    head.require_no_body()
    extensions = load_json(given.get("extensions", "").encode() or b"null", "persistedQuery")
    actions = _read([{**given, "extensions": extensions}], MAX_TOKENS_IN_URL)
    return Found(actions, partial(_explain, head))


def read_body(head: Head, body: bytes) -> Found:
    requests = messages(load_json(body, "extensions", "persistedQuery"))
    return Found(_read(requests, MAX_TOKENS), partial(_explain, head))


def _read(requests: list[dict[str, Any]], max_tokens: int) -> Actions:
    texts: dict[str, None] = {}
    for request in requests:
        texts[_text(request)] = None
        if sum(map(len, texts)) > MAX_CHARS:
            raise Unreadable(_TOO_LONG)
    found: list[str] = []
    tokens = max_tokens
    for text in texts:
        if (document := _parse(text, max(tokens, 1))) is None:
            cause = f"its GraphQL is malformed, too deep, or has over {max_tokens:,} tokens"
            raise Unreadable(cause)
        tokens -= document.token_count
        if not (fields := [*_root_fields(document)]):
            raise Unreadable("its GraphQL asks for nothing")
        found += fields
    return tuple(dict.fromkeys(found))


def _parse(text: str, max_tokens: int) -> "DocumentNode | None":
    # The import is slow, and few policies need it.
    from graphql import GraphQLError, Lexer, Source, Token
    from graphql.language.parser import Parser

    lexer = Lexer(source := Source(text))
    token: Token | None = lexer.token
    try:
        return Parser(source, no_location=True, max_tokens=max_tokens, lexer=lexer).parse_document()
    except (GraphQLError, RecursionError):
        return None
    finally:
        # Tokens refer to both neighbours, and collecting such cycles would stall every sandbox.
        while token:
            token.prev, token = None, token.next


def _text(request: dict[str, Any]) -> str:
    text, extensions = request.get("query"), request.get("extensions") or {}
    if not (text and isinstance(text, str)):
        raise Unreadable("it has no query text, as with a persisted query")
    if len(text) > MAX_CHARS:
        raise Unreadable(_TOO_LONG)
    if _UNCLEAR(text):
        raise Unreadable("its GraphQL has a control character or an unusual line break")
    if any(quotes in text for quotes in _UNCLEAR_QUOTES):
        raise Unreadable("its GraphQL has four quotes in a row, or three escaped: use a variable")
    if (
        request.keys() - _KEYS
        or not isinstance(extensions, dict)
        or extensions.keys() - _EXTENSIONS
    ):
        raise Unreadable(f"it has an unknown key: {_PERSISTED}")
    own = {"version": 1, "sha256Hash": sha256(text.encode()).hexdigest()}
    if extensions.get("persistedQuery", own) != own:
        raise Unreadable(f"its hash is not that of its text: {_PERSISTED}")
    return text


def _root_fields(document: "DocumentNode") -> Iterator[str]:
    """Yields the root fields of every operation, whatever @skip and @include say."""
    from graphql import language as ast

    operations, fragments = [], {}
    for node in document.definitions:
        if isinstance(node, ast.OperationDefinitionNode):
            operations.append(node)
        elif isinstance(node, ast.FragmentDefinitionNode) and node.name.value not in fragments:
            fragments[node.name.value] = node
        else:
            raise Unreadable("its GraphQL repeats a fragment, or defines a schema")
    seen = set()
    for operation in operations:
        kind = operation.operation.value
        pending = [*operation.selection_set.selections]
        for selection in pending:
            if isinstance(selection, ast.FieldNode):
                yield f"{kind}:{selection.name.value}"
            elif isinstance(selection, ast.InlineFragmentNode):
                pending += selection.selection_set.selections
            elif not isinstance(selection, ast.FragmentSpreadNode) or (
                (name := selection.name.value) not in fragments
            ):
                raise Unreadable("its GraphQL uses a fragment that it does not define")
            elif (kind, name) not in seen:
                seen.add((kind, name))
                pending += fragments[name].selection_set.selections


def _explain(head: Head, refusal: Refusal) -> None:
    """Answers in GraphQL's own type if the client knows it, or it would blame a broken gateway."""
    kind = _RESPONSE if head.accepts(_RESPONSE) else "application/json"
    error = {"message": refusal.text, "extensions": {"code": refusal.reason}}
    refusal.reply(403, kind, json.dumps({"errors": [error]}).encode())
