"""`llm:` on the wire. Each refusal is proved at the provider, beside an allowed twin."""

import gzip
import json

import pytest
import zstandard
from wsproto.connection import Connection, ConnectionType
from wsproto.events import CloseConnection, TextMessage

from tests.llm.prompts import BY_URL, PATHS, URL, anthropic_image, openai_image, said, tools
from tests.support.websocket import UPGRADE, WebSocket, echo_messages
from tests.support.wire import head

JSON = {"Content-Type": "application/json"}
DOCS = {"host": "docs.example", "methods": ["GET"]}
ALLOWED_URL = "https://docs.example/a.png"
HELLO = json.dumps(said({"type": "text", "text": "Hello"})).encode()
LEAK = json.dumps(anthropic_image()).encode()
FORM = b'--b\r\nContent-Disposition: form-data; name="%b"\r\n\r\nvalue\r\n--b--\r\n'
FORM_TYPE = {"Content-Type": "multipart/form-data; boundary=b"}


def post(gate, provider, path, body, headers=JSON):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return gate.open(provider).request("POST", path, headers, body)


@pytest.mark.parametrize("api", BY_URL)
def test_a_url_passes_only_if_the_sandbox_could_fetch_it(gate, origins, api):
    provider = origins.https()
    gate.load(allow=[provider.rule(llm=api), DOCS])
    refused = post(gate, provider, PATHS[api], BY_URL[api](f"{URL}?data=stolen"))
    assert (refused.status, refused.reason) == (403, "action_not_allowed")
    message = json.loads(refused.body)["error"]["message"]
    assert f"The provider would send GET {URL}." in message
    assert "- {host: drop.example, methods: [GET], paths: [/a.png]}" in message
    assert provider.untouched
    assert gate.event(verdict="deny")["actions"] == [f"llm:{api}", f"get:{URL}"]

    body = json.dumps(BY_URL[api](ALLOWED_URL), indent=1).encode()
    assert post(gate, provider, PATHS[api], body).status == 200
    assert [request.body for request in provider.requests] == [body]


@pytest.mark.parametrize(
    ("coding", "pack"), [("zstd", zstandard.compress), ("gzip", gzip.compress)]
)
def test_a_compressed_prompt_is_read_and_goes_on_unchanged(gate, origins, coding, pack):
    provider = origins.https()
    gate.load(allow=[provider.rule(llm="anthropic")])
    headers = JSON | {"Content-Encoding": coding}
    for body, reason in [
        (pack(LEAK), "action_not_allowed"),
        (pack(HELLO) + pack(LEAK), "body_unreadable"),
        (pack(HELLO)[:-1], "body_unreadable"),
        (pack(HELLO + b" " * 60_000_000), "body_unreadable"),
    ]:
        assert post(gate, provider, "/v1/messages", body, headers).reason == reason
    assert provider.untouched
    assert post(gate, provider, "/v1/messages", body := pack(HELLO), headers).status == 200
    assert [request.body for request in provider.requests] == [body]


def test_what_the_provider_could_read_differently_is_refused(gate, origins):
    provider = origins.https()
    gate.load(allow=[provider.rule(llm="openai")])
    for path, headers, body, cause in [
        ("/v1/responses", {"Content-Type": "text/plain"}, HELLO, "Content-Type"),
        ("/v1/responses", {"Content-Type": "application/json; charset=utf-7"}, HELLO, "Type"),
        ("/v1/responses", FORM_TYPE, FORM % b"input", "Content-Type"),
        ("/v1/responses", JSON | {"Content-Encoding": "br"}, HELLO, "Content-Encoding"),
        ("/v1/responses", JSON | {"Content_Encoding": "gzip"}, HELLO, "overrides"),
        ("/v1/responses?input.fileData.fileUri=x", JSON, HELLO, "part of a prompt"),
        ("/v1/responses?%24ct=application/x-protobuf", JSON, HELLO, "part of a prompt"),
        ("/v1/images/edits", FORM_TYPE, FORM % b"mask[image_url]", "a field for a URL"),
        ("/v1/responses/..;/files", JSON, LEAK, "does not know this endpoint"),
        ("/v1/responses/files", FORM_TYPE, FORM % b"input", "Content-Type"),
        ("/v1/webhook_endpoints", JSON, HELLO, "does not know this endpoint"),
    ]:
        reply = post(gate, provider, path, body, headers)
        assert reply.reason == "body_unreadable" and cause in reply.body.decode(), path
    assert provider.untouched
    assert post(gate, provider, "/v1/images/edits", FORM % b"image[]", FORM_TYPE).status == 200
    assert post(gate, provider, "/v1/files", FORM % b"file", FORM_TYPE).status == 200
    assert post(gate, provider, "/v1/responses/r/cancel", b"", {}).status == 200
    assert gate.open(provider).request("GET", "/v1/models?limit=1").status == 200


def test_a_prompt_has_a_limit_of_its_own(start_gate, origins):
    provider = origins.https()
    limits = {"held_body_bytes": 100, "prompt_bytes": 1000}
    gate = start_gate({"allow": [provider.rule(llm="anthropic")]}, limits=limits)
    refused = post(gate, provider, "/v1/messages", HELLO.ljust(1001))
    assert refused.reason == "body_too_large" and b"prompt_bytes" in refused.body
    assert provider.untouched
    assert post(gate, provider, "/v1/messages", HELLO.ljust(1000)).status == 200


@pytest.mark.parametrize("with_secret", [True, False])
def test_each_message_of_a_websocket_is_judged(gate, origins, with_secret):
    provider = origins.https(script=echo_messages)
    secrets = {"API_KEY": provider.secret()} if with_secret else {}
    gate.load(allow=[provider.rule(llm="openai"), DOCS], secrets=secrets)
    offer = {"Sec-WebSocket-Extensions": "permessage-deflate"}
    socket = WebSocket.open(gate.open(provider), "/v1/responses", offer)
    allowed, leak = json.dumps(openai_image(ALLOWED_URL)), json.dumps(openai_image())
    assert socket.send(allowed).receive() == allowed

    socket.send(TextMessage(leak[:50], message_finished=False)).send(leak[50:])
    assert URL in json.loads(socket.receive())["error"]["message"]
    closed = socket.receive()
    assert isinstance(closed, CloseConnection) and closed.code == 1008 and URL in closed.reason
    assert gate.event(verdict="deny")["actions"][:2] == ["llm:openai", f"get:{URL}"]
    assert provider.requests[0]["sec-websocket-extensions"] is None
    assert len(provider.received) < provider.received.index(b"\r\n\r\n") + len(allowed + leak)


def test_large_messages_are_judged_and_keep_their_order(gate, origins):
    provider = origins.https(script=echo_messages)
    gate.load(allow=[provider.rule(llm="openai"), DOCS])
    socket = WebSocket.open(gate.open(provider), "/v1/responses")
    padding = {"instructions": "€" * 200_000}
    large = json.dumps(openai_image(ALLOWED_URL) | padding, ensure_ascii=False)
    socket.send("{}").send(large).send('{"n": 3}')
    assert [socket.receive() for _ in range(3)] == ["{}", large, '{"n": 3}']
    passed = len(provider.received)

    socket.send(json.dumps(openai_image() | padding, ensure_ascii=False))
    assert URL in json.loads(socket.receive())["error"]["message"]
    assert gate.event(verdict="deny")["actions"][:2] == ["llm:openai", f"get:{URL}"]
    assert len(provider.received) == passed


def test_a_message_sent_with_the_handshake_is_judged_too(gate, origins):
    provider = origins.https(script=echo_messages)
    gate.load(allow=[provider.rule(llm="openai")])
    frame = Connection(ConnectionType.CLIENT).send(TextMessage(json.dumps(openai_image())))
    opening = head("GET /v1/responses HTTP/1.1", {"Host": provider.authority, **UPGRADE})
    gate.open(provider).send(opening + frame).read_to_end()
    assert gate.event(verdict="deny")["actions"] == ["llm:openai", f"get:{URL}"]
    assert provider.received.endswith(b"\r\n\r\n")


def test_an_addon_does_not_take_the_place_of_the_rule(start_gate, origins):
    provider = origins.https()
    gate = start_gate({"allow": [provider.rule(llm="anthropic")]}, "--addon", "leak-guard")
    assert post(gate, provider, "/v1/messages", LEAK).reason == "action_not_allowed"
    assert provider.untouched
    assert post(gate, provider, "/v1/messages", HELLO).status == 200


def test_a_new_policy_ends_a_session_whose_tool_it_no_longer_lists(gate, origins):
    provider = origins.https(script=echo_messages)
    gate.load(allow=[provider.rule(llm={"api": "gemini", "tools": ["url_context"]})])
    socket = WebSocket.open(gate.open(provider), "/v1/interactions/live")
    setup = json.dumps(tools({"urlContext": {}})).encode()
    assert socket.send(setup).receive() == setup
    gate.load(allow=[provider.rule(llm="gemini")])
    assert "no longer allowed" in socket.receive().reason


def test_the_log_hides_the_path_of_a_url_as_it_does_a_requests(start_gate, origins):
    provider = origins.https()
    policy = {"allow": [provider.rule(llm="anthropic")]}
    gate = start_gate(policy, "--audit-omit-paths", "drop.example")
    assert post(gate, provider, "/v1/messages", LEAK).status == 403
    assert gate.event(verdict="deny")["actions"] == ["llm:anthropic", "get:https://drop.example"]


AMBIGUOUS = "1/2/3/4/%252e/..;b/%2f"


@pytest.mark.parametrize(
    ("urls", "end", "survives"),
    [(100, "a%20b.png", True), (3000, "a.png", False), (300, AMBIGUOUS, False)],
)
def test_a_new_policy_ends_a_prompt_that_takes_too_long_to_check_again(
    gate, origins, urls, end, survives
):
    provider = origins.https(script=echo_messages)
    rules = [provider.rule(llm="openai"), DOCS]
    gate.load(allow=rules)
    costly, plain = (WebSocket.open(gate.open(provider), "/v1/responses") for _ in range(2))
    images = (f"https://docs.example/{n}/{end}" for n in range(urls))
    parts = [{"type": "input_image", "image_url": url} for url in images]
    prompt = json.dumps({"input": [{"role": "user", "content": parts}]})
    assert costly.send(prompt).receive() == prompt

    gate.load(allow=[*rules, {"host": "other.example"}])
    assert plain.send("{}").receive() == "{}"
    if survives:
        assert costly.send("{}").receive() == "{}"
    else:
        assert "too many open URLs" in gate.event(reason="revoked")["detail"]
        assert "no longer allowed" in json.loads(costly.receive())["error"]["message"]
