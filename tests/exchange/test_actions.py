"""What a request does in git, GraphQL or MCP. Each odd request stands beside an allowed twin."""

import gzip
import json
from hashlib import sha256
from urllib.parse import urlencode

import pytest

from gatekeeper.exchange.protocols.push import Push
from tests.exchange.driver import rule
from tests.protocols.samples import (
    CERTIFICATE,
    END,
    GOOD,
    JSON,
    MAIN,
    NOT_ALLOWED,
    PUSH,
    PUSHING,
    UNREADABLE,
    command,
    packet,
    rules,
)


@pytest.fixture
def judge(drive):
    driver = drive(allow=rules(rule))

    def judge(reason, target, body=None, headers=JSON, method="POST"):
        if not isinstance(body, bytes | None):
            body = json.dumps(body).encode()
        result = driver.send(method, target, headers, body)
        assert result.reply.reason == reason, (target, body and body[:200], result.reply)
        sent = result.upstream and (result.upstream.target, result.upstream.body)
        assert sent == (None if reason else (target, body or b""))
        return result.reply

    return judge


def test_pushes(judge):
    for reason, body in [
        (None, GOOD + b"0000PACK"),
        (None, b"0000"),
        (None, CERTIFICATE + END),
        (NOT_ALLOWED, GOOD + MAIN + b"0000"),
        (NOT_ALLOWED, command(b"refs/heads/agent-x") + b"0000"),
        (NOT_ALLOWED, command(b"refs/heads/agent/x", new=b"0") + b"0000"),
        (NOT_ALLOWED, CERTIFICATE + packet(b"-----BEGIN SSH SIGNATURE-----\n") + MAIN + END),
        (NOT_ALLOWED, CERTIFICATE + packet(b"push-option merge=1\n") + END),
        (UNREADABLE, CERTIFICATE + packet(b"\n" + MAIN[4:]) + END),
        (UNREADABLE, CERTIFICATE + END[:-4] + MAIN + b"0000"),
        (UNREADABLE, b"0000" + MAIN + b"0000"),
        (UNREADABLE, GOOD + b"0001" + MAIN + b"0000"),
        (UNREADABLE, GOOD + command(b"refs/heads/agent/y", b"\0push-options") + b"0000"),
        (UNREADABLE, command(b"refs/heads/agent/../main") + b"0000"),
        (UNREADABLE, command(b"refs/heads/agent/x\n" + MAIN[4:]) + b"0000"),
        (UNREADABLE, GOOD + command(b"refs/heads/agent/y") * 10_000 + b"0000"),
        (UNREADABLE, GOOD),
        (UNREADABLE, b""),
    ]:
        judge(reason, PUSHING, body, PUSH)
    zipped = PUSH | {"Content-Encoding": "gzip"}
    judge(None, PUSHING, gzip.compress(GOOD + b"0000PACK"), zipped)
    judge(NOT_ALLOWED, PUSHING, gzip.compress(GOOD + MAIN + b"0000"), zipped)
    judge(UNREADABLE, PUSHING, gzip.compress(b"0000") + gzip.compress(MAIN + b"0000"), zipped)
    judge(UNREADABLE, PUSHING, GOOD + b"0000", zipped)
    long = command(b"refs/heads/agent" + b"/a" * 450) * 3000
    judge(UNREADABLE, PUSHING, gzip.compress(GOOD + long + b"0000"), zipped)
    judge(UNREADABLE, PUSHING + "?service=x", GOOD + b"0000", PUSH)
    fetch = {"Content-Type": "application/x-git-upload-pack-request"}
    judge(UNREADABLE, "/acme/app/git-receive-pack;/git-upload-pack", MAIN + b"0000", fetch)
    lfs = {"Content-Type": "application/vnd.git-lfs+json"}
    batch = "/acme/app.git/info/lfs/objects/batch"
    judge(None, batch, {"operation": "download"}, lfs)
    judge(UNREADABLE, batch, {"operation": "download", "Operation": "upload"}, lfs)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_push_reads_the_same_byte_by_byte(zipped):
    body = command(b"refs/heads/a", b"\0push-options") + MAIN + b"0000" + packet(b"o=1") + b"0000"
    push = Push(zipped, 2**20)
    sent = gzip.compress(body) if zipped else body
    found = next(filter(None, (push.feed(bytes([byte]), False) for byte in sent)))
    assert found == ("push:refs/heads/a", "push:refs/heads/main", "option:o")


def test_graphql(judge):
    def hashed(text):
        return {"persistedQuery": {"version": 1, "sha256Hash": sha256(text).hexdigest()}}

    for reason, text in [
        (None, "{ viewer { updateRef } }"),
        (None, 'mutation { updateRef: createPullRequest(title: "updateRef") { id } }'),
        (None, "mutation { ...A } fragment A on Mutation { createPullRequest ...A }"),
        (None, "subscription { news }"),
        (NOT_ALLOWED, "subscription { secrets }"),
        (NOT_ALLOWED, "mutation { createPullRequest: updateRef { id } }"),
        (NOT_ALLOWED, "mutation { createPullRequest ... { updateRef @skip(if: true) } }"),
        (NOT_ALLOWED, "{ ...A } mutation { ...A } fragment A on M { ...B } fragment B on M { x }"),
        (NOT_ALLOWED, "query Read { viewer } mutation Write { updateRef }"),
        (NOT_ALLOWED, "mutation { createPullRequest addComment }"),  # no one rule has both
        (UNREADABLE, "mutation { ...A } fragment A on M { x } fragment A on M { addComment }"),
        (UNREADABLE, "mutation { ...Elsewhere }"),
        (UNREADABLE, "{ a } # \u2028 mutation { updateRef }"),
        (None, '{ a(b: """say "x" here""", c: "") }'),
        # To a parser that ends a block string at the last quote of a run, updateRef is a field.
        (UNREADABLE, 'mutation { addComment(a: ["""a"""""" " ]) updateRef x(a: [ " """]) }'),
        (UNREADABLE, r'mutation { addComment(a: """\\""") updateRef x(a: """) }'),
        (UNREADABLE, "type A { a: Int }"),
        (UNREADABLE, "{ a"),
        (UNREADABLE, "{a" * 5000 + "}" * 5000),
        (UNREADABLE, "{" + "a " * 20_000 + "}"),
        (UNREADABLE, '{ a(b: "' + "x" * 200_000 + '") }'),
    ]:
        judge(reason, "/graphql", {"query": text, "operationName": "Read"})
    read, write = {"query": "{ a }"}, {"query": "mutation { updateRef }"}
    judge(None, "/graphql", [read, read])
    reply = judge(NOT_ALLOWED, "/graphql", [read, write])
    assert "mutation:updateRef" in json.loads(reply.body)["errors"][0]["message"]
    assert reply["content-type"] == "application/json"
    own_type = "application/graphql-response+json"
    accept = {"Accept": f"{own_type}, application/json;q=0.9"}
    assert judge(NOT_ALLOWED, "/graphql", write, JSON | accept)["content-type"] == own_type
    judge(None, "/graphql", read | dict.fromkeys(["operationName", "variables", "extensions"]))
    judge(None, "/graphql", read | {"extensions": hashed(b"{ a }")})
    judge(None, "/graphql", read | {"extensions": []})  # PHP's empty map
    for body in [
        {"extensions": hashed(b"{ a }")},
        read | {"extensions": hashed(b"mutation { updateRef }")},
        read | {"documentId": "1"},
        read | {"Query": write["query"]},
        b'{"query": "mutation { updateRef }", "qu\\u0065ry": "{ a }"}',
        json.dumps(read).encode("utf-16"),
        b"[" * 100_000,
        [],
    ]:
        judge(UNREADABLE, "/graphql", body)
    judge(UNREADABLE, "/graphql?" + urlencode(write), read)
    judge(UNREADABLE, "/graphql", read, {"Content-Type": "application/json; charset=utf-7"})
    judge(UNREADABLE, "/graphql", read, {"Content-Type": "application/x-www-form-urlencoded"})
    judge(UNREADABLE, "/graphql", read, JSON | {"Content-Encoding": "gzip"})
    judge(UNREADABLE, "/graphql", read, JSON | {"X-HTTP-Method-Override": "GET"})
    judge("path_not_allowed", "/repos/acme/app/forks", read)
    judge(None, "/graphql?" + urlencode(read), method="GET")
    long = {"query": "{" + " a" * 2001 + "}"}
    judge(UNREADABLE, "/graphql?" + urlencode(long), method="GET")
    judge(None, "/graphql", long)
    for reason, extensions in [(None, hashed(b"{ a }")), (UNREADABLE, hashed(b"{ b }"))]:
        query = urlencode(read | {"extensions": json.dumps(extensions), "variables": ""})
        judge(reason, f"/graphql?{query}", method="GET")
    judge(NOT_ALLOWED, "/graphql?" + urlencode(write), method="GET")
    judge(UNREADABLE, f"/graphql?{urlencode(write)}&{urlencode(read)}", method="GET")
    judge(UNREADABLE, "/graphql?" + urlencode(read), write, method="GET")


def test_mcp(judge):
    def call(method="tools/call", **params):
        return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}

    good, bad = call(name="get_issue"), call(name="delete_repo")
    for reason, body in [
        (None, good),
        (None, [call("tools/list"), good, call("prompts/get", name="p")]),
        (None, {"jsonrpc": "2.0", "id": 1, "result": {}}),
        (None, call("tasks/update", taskId="1", inputResponses={})),
        (None, call(name="get_issue", arguments={"cut": "\ud83d", "name": [[0] * 300_000]})),
        (NOT_ALLOWED, [good, bad]),
        (NOT_ALLOWED, {key: value for key, value in bad.items() if key != "id"}),
        (NOT_ALLOWED, call("resources/read", uri="file:///a")),
        (NOT_ALLOWED, call("Tools/Call", name="get_issue")),
        (UNREADABLE, call(name="get_issue", Name="delete_repo")),
        (UNREADABLE, call(name="get_issue", **{"name\ud800": "delete_repo"})),
        (UNREADABLE, call(name="get_issue", na_me="delete_repo")),
        (UNREADABLE, call(name="get_issue", **{"name\0a": "delete_repo"})),
        (UNREADABLE, call(name="get_issue", **dict.fromkeys(map(str, range(10_000))))),
        (UNREADABLE, call(name=["get_issue"])),
        (UNREADABLE, call(name="get_" + "x" * 2000)),
        (UNREADABLE, call("ping") | {"Method": "tools/call"}),
        (UNREADABLE, json.dumps(bad).encode().replace(b"}}", b', "name": "get_issue"}}')),
        (UNREADABLE, json.dumps(good).encode() + json.dumps(bad).encode()),
    ]:
        judge(reason, "/mcp", body)
    assert judge(NOT_ALLOWED, "/mcp", bad).status == 403
    streamable = JSON | {"Accept": "application/json, text/event-stream"}
    reply = judge(NOT_ALLOWED, "/mcp", bad, streamable)
    answer = json.loads(reply.body)
    assert reply.status == 200
    many = [call(name=f"{number}" + "x" * 1000) for number in range(100)]
    assert len(judge(NOT_ALLOWED, "/mcp", many).body) < len(json.dumps(many))
    assert answer["id"] == 7 and "tool:delete_repo" in answer["error"]["message"]
    assert answer["error"]["code"] not in range(-32768, -31999)  # JSON-RPC's and MCP's own
    prompt = call("prompts/get", name="é")
    judge(None, "/mcp", prompt, JSON | {"Mcp-Name": "=?base64?w6k=?="})
    judge(UNREADABLE, "/mcp", prompt, JSON | {"Mcp-Name": "other"})
    disguised = "=?base64?w6k=?="
    judge(UNREADABLE, "/mcp", call("prompts/get", name=disguised), JSON | {"Mcp-Name": disguised})
    judge(
        None, "/mcp?session=1", good, JSON | {"Mcp-Method": "tools/call", "Mcp-Name": "get_issue"}
    )
    judge(UNREADABLE, "/mcp", good, JSON | {"Mcp-Name": "delete_repo"})
    judge(UNREADABLE, "/mcp?params[name]=delete_repo", good)
    judge(None, "/mcp", method="GET")
    judge(UNREADABLE, "/mcp", bad, method="DELETE")
