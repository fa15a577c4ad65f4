"""What a request does inside its protocol: git's pkt-lines, GraphQL and MCP."""

import gzip
import json
from contextlib import suppress
from urllib.parse import urlencode

import graphql

from fuzz.pieces import Target, pieces
from gatekeeper.exchange.message import NO_FIELDS
from gatekeeper.exchange.protocols import graphql as graphql_reader
from gatekeeper.exchange.protocols import mcp
from gatekeeper.exchange.protocols.push import Push
from gatekeeper.exchange.protocols.strict import Head, Unreadable
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import MIB
from gatekeeper.reasons import Reason

POST = Head("POST", "/", b"", NO_FIELDS, b"application/json", [], True)
SCHEMA = graphql.build_schema(
    "".join(f"type {kind} {{ a(x: String): Int, b: Int }}" for kind in ("Query", "Mutation"))
)


def pushed(reads, gzipped=False):
    push = Push(gzipped, MIB)
    with suppress(Unreadable):
        for data in reads:
            if actions := push.feed(data, False):
                return actions
        return push.feed(b"", True)
    return None


def pkt_lines(data):
    actions = pushed([data])
    assert actions == pushed(pieces(data)) == pushed(pieces(gzip.compress(data, 1)), True)
    pushed(pieces(data), True)
    # Each command up to the first flush, as a lenient server would read it, has been judged.
    while actions and (size := int(data[:4], 16)):
        words, data = data[4:size].partition(b"\0")[0].split(), data[size:]
        if len(words) == 3 and len(words[0]) == len(words[1]) in (40, 64):
            with suppress(ValueError):
                int(words[0] + words[1], 16)
                assert {f"{kind}:{words[2].decode()}" for kind in ("push", "delete")} & {*actions}


def found_by(read, *arguments):
    with suppress(Unreadable):
        return read(*arguments)
    return None


def readings(body):
    """As origins read JSON: the last of two keys counts, or the first, or any letter case."""
    for order in (iter, reversed):
        for spell in (str, str.lower):
            document = json.loads(
                body,
                object_pairs_hook=lambda pairs, order=order, spell=spell: {
                    spell(key): value for key, value in order(pairs)
                },
                parse_int=lambda digits: int(digits[:200]),
            )
            yield from document if isinstance(document, list) else [document]


def executed(text):
    """The root fields that graphql-core resolves, whichever operation is chosen."""
    document, done = graphql.parse(text), set()

    def resolve(_, info, **__):
        done.add(f"{info.operation.operation.value}:{info.field_name}")

    for node in document.definitions:
        if isinstance(node, graphql.OperationDefinitionNode):
            name = node.name and node.name.value
            with suppress(graphql.GraphQLError):
                graphql.execute_sync(SCHEMA, document, operation_name=name, field_resolver=resolve)
    return done


def graphql_requests(data):
    """The bytes are a body if they begin as JSON does, and else a document."""
    if not data.startswith((b'{"', b"[")):
        request = {"query": data.decode(errors="replace")}
        data, query = json.dumps(request).encode(), urlencode(request).encode()
        get = POST._replace(method="GET", query=query, has_body=False)
        if found := found_by(graphql_reader.read_head, get):
            assert found.actions == graphql_reader.read_body(POST, data).actions
    if found := found_by(graphql_reader.read_body, POST, data):
        for text in {request["query"] for request in readings(data)}:
            assert executed(text) <= {*found.actions}


def mcp_requests(data):
    if not (found := found_by(mcp.read_body, POST, data)):
        return
    for message in readings(data):
        method = message.get("method", "")
        if method == "tools/call":
            assert f"tool:{message['params']['name']}" in found.actions
        elif method.startswith(("resources/read", "prompts/get", "tools/call")):
            assert f"method:{method}" in found.actions
    found.explain(refusal := Refusal(Reason.DENIED))
    response, body = refusal.answer()
    if b"application/json" in response.fields:
        calls = [message.get("id") for message in readings(data) if "method" in message]
        assert all(answer["id"] in calls and answer["error"] for answer in readings(body))


def packets(*lines):
    return b"".join(b"%04x%b" % (len(line) + 4, line) if line else b"0000" for line in lines)


COMMAND = b"0" * 40 + b" " + b"a" * 40 + b" refs/heads/a"
CALL = b'{"jsonrpc":"2.0","id":%b,"method":"tools/call","params":{"name":"a",%b}}'
TARGETS = {
    "pkt-lines": Target(
        pkt_lines,
        [
            packets(
                b"shallow " + b"b" * 40, COMMAND + b"\0push-options", COMMAND, b"", b"a=b", b""
            ),
            packets(b"push-cert\0a", b"nonce a\n", b"\n", COMMAND + b"\n", b"push-cert-end\n", b""),
        ],
    ),
    "graphql": Target(
        graphql_requests,
        [
            b'query A($v: Int = 1) { b: a(x: """b""") ...F } # b\nfragment F on Query { ...F }',
            b"mutation M { ... on Mutation { a @skip(if: false) ... { b } } } query Q { a }",
            b'[{"query":"{a}","variables":{"query":[1]}},{"qu\\u0065ry":"mutation{b}"}]',
            b'{"query":"{a}","operationName":null,"extensions":{"clientLibrary":{}}}',
        ],
    ),
    "mcp": Target(
        mcp_requests,
        [
            CALL % (b"1", b'"arguments":{"name":["b\\ud83d",1.5e3]}'),
            b'[%b, {"jsonrpc":"2.0","id":2,"result":{}}]' % (CALL % (b'"a"', b'"Nam":"b"')),
            b'{"jsonrpc":"2.0","m\\u0065thod":"resources/read","params":{"uri":"a"}}',
        ],
    ),
}
