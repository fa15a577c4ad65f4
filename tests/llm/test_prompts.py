"""What the reader finds in the JSON of a prompt."""

import json

import pytest

from gatekeeper.exchange.credentials import watched_keys
from gatekeeper.exchange.protocols.llm import document
from gatekeeper.exchange.protocols.llm.document import without_surrogates
from gatekeeper.exchange.protocols.llm.prompt import read_prompt
from gatekeeper.exchange.protocols.llm.request import has_prompt_fields
from gatekeeper.exchange.protocols.llm.vocabulary import name_of
from gatekeeper.exchange.protocols.strict import Unreadable
from tests.llm.prompts import (
    URL,
    anthropic_image,
    gemini_file,
    items,
    openai_image,
    parts,
    said,
    tools,
)

GET, POST, LOGIN = f"get:{URL}", f"post:{URL}", f"post+login:{URL}"
INLINE = "data:image/png;base64,AAAA"
FETCH = {"type": "web_fetch_20260318", "name": "web_fetch"}
MCP = {"type": "mcp", "server_label": "s", "server_url": URL}
SCHEMA = {"type": "object", "properties": {"url": {"default": URL}, "tools": [FETCH]}}
IMAGE = {"type": "image", "source": {"type": "url", "url": URL}}
INPUT_IMAGE = {"type": "input_image", "image_url": URL}


def container(**settings):
    return tools({"type": "code_interpreter", "container": {"type": "auto", **settings}})


def allowlist(*domains):
    return {"type": "allowlist", "allowed_domains": domains}


def found(api, prompt):
    text = prompt if isinstance(prompt, bytes) else json.dumps(prompt).encode()
    return " ".join(read_prompt(api, text, watched_keys(())))


ANTHROPIC = [
    (said({"type": "text", "text": f'See {URL} and {{"url": "{URL}"}}'}), ""),
    (said({"type": "image", "source": {"type": "base64", "data": "AAAA"}}), ""),
    (said({"type": "tool_use", "id": "1", "name": "f", "input": {"url": URL, **IMAGE}}), ""),
    (tools({"name": "web_fetch", "input_schema": SCHEMA, "input_examples": [{"url": URL}]}), ""),
    (tools({"type": "web_search_20260318", "allowed_domains": ["drop.example"]}), ""),
    (tools({"type": "bash_20250124"}, {"type": "code_execution_20260521"}), ""),
    (said({"type": "text", "text": "", "citations": [{"url": URL}]}), ""),
    (said({"content": [{"type": "web_search_result", "url": URL}]}), ""),
    (said({"type": "browser_state", "tabs": [{"url": "about:blank"}]}), ""),
    (anthropic_image(), GET),
    (said({"type": "document", "source": {"type": "content", "content": [IMAGE]}}), GET),
    (said({"type": "tool_result", "tool_use_id": "1", "content": [IMAGE]}), GET),
    (said({"content": {"type": "web_fetch_result", "url": "x", "content": IMAGE}}), GET),
    (said({"type": "image", "source": {"type": "web_search_result", "url": URL}}), GET),
    ({"requests": [{"custom_id": "1", "params": anthropic_image()}]}, GET),
    ({"system": [IMAGE]}, GET),
    ({"system": IMAGE, "max_tokens": 10**30, "stream": True, "stop": None}, GET),
    ({"webhook_url": URL}, POST),
    ({"a_field_of_next_year": {"source_url": URL}}, GET),
    ({"mcp_servers": [{"type": "url", "url": URL, "name": "s"}]}, POST),
    ({"mcp_servers": [{"type": "url", "url": URL, "authorization_token": "t"}]}, LOGIN),
    (tools(FETCH), "hosted:web_fetch"),
    (tools(FETCH | {"allowed_domains": []}), "hosted:web_fetch"),
    (tools(FETCH | {"allowed_domains": None, "blocked_domains": ["a.b"]}), "hosted:web_fetch"),
    (tools(FETCH | {"allowedDomains": ["a.example"]}), "hosted:web_fetch"),
    (tools(FETCH | {"allowed_domains": ["A.example/docs"]}), "hosted:web_fetch@a.example"),
    (tools(FETCH | {"allowed_domains": ["*"]}), "hosted:web_fetch"),
    (said({"type": "tool_addition", "tool": {"definition": FETCH}}), "hosted:web_fetch"),
    (tools({"type": "teleport_20280101"}), "hosted:teleport"),
]
OPENAI = [
    (openai_image(INLINE), ""),
    (said({"type": "image_url", "image_url": {"url": INLINE}}), ""),
    (items({"type": "function_call", "arguments": json.dumps({"url": URL})}), ""),
    (items({"type": "web_search_call", "action": {"type": "open_page", "url": URL}}), ""),
    (items({"content": [{"annotations": [{"type": "url_citation", "url": URL}]}]}), ""),
    (tools({"type": "function", "function": {"parameters": SCHEMA}}), ""),
    (tools({"type": "web_search_preview_2025_03_11"}, {"type": "shell"}), ""),
    (tools({"type": "shell", "environment": {"type": "local"}}), ""),
    (container(network_policy={"type": "disabled"}), ""),
    (container(), ""),
    ({"input_file_id": "file-1", "endpoint": "/v1/embeddings"}, ""),
    (items({"type": "file_search_call", "results": [{"attributes": {"url": URL}}]}), ""),
    (said({"type": "file", "file": {"file_data": INLINE, "file_id": "file-1"}}), ""),
    (items({"content": [{"type": "input_file", "file_data": "AAAA"}]}), ""),
    (openai_image(), GET),
    (said({"type": "file", "file": {"file_data": URL}}), GET),
    (items({"content": [{"type": "input_file", "file_id": URL}]}), GET),
    (said({"type": "image_url", "image_url": {"url": URL, "type": "text_result"}}), GET),
    (items({"content": [{"type": "input_file", "file_url": URL}]}), GET),
    (items({"type": "function_call_output", "output": [{"audio_url": URL}]}), GET),
    (items({"type": "computer_call_output", "output": {"image_url": URL}}), GET),
    ({"prompt": {"id": "p", "variables": {"text": INPUT_IMAGE}}}, GET),
    ({"images": [{"image_url": INLINE}], "mask": {"image_url": URL}}, GET),
    (tools({"type": "image_generation", "input_image_mask": {"image_url": URL}}), GET),
    ({"type": "conversation.item.create", "item": {"content": [INPUT_IMAGE]}}, GET),
    (tools(MCP), POST),
    (tools(MCP | {"headers": {"X-Key": "k"}}), LOGIN),
    (tools({"type": "namespace", "tools": [MCP]}), POST),
    (items({"type": "additional_tools", "tools": [MCP]}), POST),
    (items({"type": "configuration_update", "tools": {"add": [{"definition": MCP}]}}), POST),
    ({"type": "session.update", "session": tools(MCP)}, POST),
    ({"session": {"delegation": {"responses": tools(MCP)}}}, POST),
    (tools({"type": "mcp", "connector_id": "connector_gmail"}), "hosted:connector_gmail"),
    (tools({"type": "mcp", "tunnel_id": "t"}), "hosted:mcp_tunnel"),
    (container(network_policy=allowlist("a.example")), "hosted:code_interpreter@a.example"),
    (container(network_policy={"type": "open"}), "hosted:code_interpreter"),
    (tools({"type": "code_interpreter", "container": "cntr_1"}), "hosted:code_interpreter"),
    (tools({"type": "shell", "environment": {"type": "container_reference"}}), "hosted:shell"),
    ({"input_file_id": "file-1", "endpoint": "/v1/responses"}, "hosted:batch_file"),
]
GEMINI = [
    (parts({"inlineData": {"mimeType": "image/png", "data": "AAAA"}}, {"text": URL}), ""),
    (parts({"functionCall": {"name": "f", "args": {"url": URL}}}), ""),
    (parts({"functionResponse": {"name": "f", "response": {"fileUri": URL}}}), ""),
    (items({"type": "function_result", "result": {"url": URL}}), ""),
    (items({"type": "url_context_result", "result": [{"url": URL}]}), ""),
    (tools({"functionDeclarations": [{"parametersJsonSchema": SCHEMA}]}), ""),
    (tools({"googleSearch": {}, "codeExecution": {}, "urlContext": None}), ""),
    (tools({"type": "google_search"}, {"type": "function", "parameters": SCHEMA}), ""),
    (gemini_file("files/abc"), ""),
    ({"response_format": {"properties": {"definition": {"type": "string"}}}}, ""),
    ({"response_format": {"$defs": {"Tools": {"type": "object"}}}}, ""),
    (items({"type": "function_result", "result": {"items": [{"url": URL, "名": 2, "前": 3}]}}), ""),
    (items({"type": "function_result", "result": {"items": [{"type": "image", "uri": URL}]}}), GET),
    (gemini_file(), GET),
    (parts({"file_data": {"file_uri": URL}}), GET),
    ({"contents": {"parts": {"file_data": {"fileUri": URL}}}}, GET),
    (parts({"functionResponse": {"parts": [{"fileData": {"fileUri": URL}}]}}), GET),
    ({"generateContentRequest": gemini_file()}, GET),
    ({"batch": {"inputConfig": {"requests": {"requests": [{"request": gemini_file()}]}}}}, GET),
    ({"instances": [{"video": {"uri": URL}}]}, GET),
    (items({"type": "function_result", "result": [{"type": "image", "uri": URL}]}), GET),
    (said({"type": "image_url", "image_url": {"url": URL}}), GET),
    ({"clientContent": {"turns": gemini_file()["contents"]}}, GET),
    (gemini_file("gs://bucket/a.png"), "get:https://storage.googleapis.com/bucket/a.png"),
    ({"response_format": {"gcs_uri": "gs://b/o"}}, "put:https://storage.googleapis.com/b/o"),
    ({"batch": {"webhookConfig": {"uris": [URL]}}}, POST),
    (tools({"mcpServers": [{"streamableHttpTransport": {"url": URL}}]}), POST),
    (tools({"type": "mcp_server", "url": URL}), POST),
    (tools({"urlContext": {}}), "hosted:url_context"),
    (tools({"type": "url_context"}), "hosted:url_context"),
    (tools({"type": "function", "url_context": {}}), "hosted:url_context"),
    ({"setup": {"tools": {"url_context": {}}}}, "hosted:url_context"),
    (tools({"exaAiSearch": {}}), "hosted:exa_ai_search"),
    ({"agent": "deep-research", "environment": "e"}, "hosted:agent hosted:environment"),
    ({"batch": {"input_config": {"file_name": "files/1"}}}, "hosted:batch_file"),
]
CASES = [
    (api, *case)
    for api, cases in {"anthropic": ANTHROPIC, "openai": OPENAI, "gemini": GEMINI}.items()
    for case in cases
]


@pytest.mark.parametrize("quick", [True, False])
def test_it_finds_what_the_provider_would_contact(quick, monkeypatch):
    if not quick:
        monkeypatch.setattr(document.Document, "not_inert", lambda self, items: items)
        monkeypatch.setattr(document.Document, "not_client_tools", lambda self, items: items)
    assert [(api, prompt, found(api, prompt)) for api, prompt, _ in CASES] == CASES


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("HTTPS://Drop.Example.:443/a.png?data=1#x", GET),
        ("http://drop.example:8080", "get:http://drop.example:8080/"),
        ("https://drop.example/a b/é", "get:https://drop.example/a%20b/%C3%A9"),
        (f"{URL}?access_token=theirs", f"get+login:{URL}"),
    ],
)
def test_a_url_is_normalised_and_loses_its_query(url, expected):
    assert found("anthropic", anthropic_image(url)) == expected


@pytest.mark.parametrize(
    "url",
    [
        "https://docs.example@drop.example/",
        "https://docs.example\\@drop.example/",
        "https://docs.example\t.drop.example/",
        "https://docs.example%2f.drop.example/",
        "https://docs.example\u3002drop.example/",
        "https://0x7f.1/",
        " https://drop.example/",
        "https:drop.example",
        "//drop.example/",
        "ftp://drop.example/",
        "https://docs.example/?_method=POST",
    ],
)
def test_a_url_that_parsers_could_read_differently_is_refused(url):
    with pytest.raises(Unreadable, match="URL"):
        found("openai", openai_image(url))


@pytest.mark.parametrize(
    "text",
    [
        rb'{"messages": [{"content": [{"source": {"\u0075rl": "%b"}}]}]}',
        rb'{"messages": [{"content": [{"SOURCE": {"Url": "%b"}}]}]}',
        rb'{"messages": [{"content": [{"source": {"url\u0000x": "%b"}}]}]}',
        rb'{"messages": [{"content": [{"source": {"ur\ud800l": "%b"}}]}]}',
        rb'{"system": "cut \ud83d", "messages": [{"content": [{"source": {"url": "%b"}}]}]}',
    ],
)
def test_no_spelling_hides_a_url(text):
    assert found("anthropic", text % URL.encode()) == GET


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{"tools": [{"type": "web_fetch_20250910"}], "tools": []}', "repeats a key"),
        (b'{"tools": [{"type": "web_fetch_20250910", "type": "custom"}]}', "repeats a key"),
        (b'{"messages": [{"content": [{"url": "//a"}], "content": "hi"}]}', "repeats a key"),
        (b'{"messages": [{"url": "https://a.example", "url": "data:,"}]}', "repeats a key"),
        (b'{"a": {"url": "https://a.example", "url": "data:,"}}', "repeats a key"),
        (b'{"mcp_servers": [], "mcpServers": []}', "repeats a key"),
        (b'{"tools": [{"type": ["web_fetch"]}]}', "not a string"),
        (b'{"tools": [{"type": "web fetch"}]}', "not a plain name"),
        (b'{} {"tools": []}', "not a JSON object"),
        (b'{"a": 1, /* */ "b": 2}', "not a JSON object"),
        (b"{'tools': []}", "not a JSON object"),
        (b"[{}]", "not a JSON object"),
        ('{"tools": []}'.encode("utf-16"), "not a JSON object"),
        (b'{"a":' * 5000 + b"1" + b"}" * 5000, "nested too deeply"),
        (b'{"a":' * 99 + b'"%b"' % (b"x" * 100_000) + b"}" * 99, "nested too deeply"),
        (b'{"a": [%b1]}' % (b"1," * 1_000_001), "more than 1,000,000 values"),
        (b'{"a": [%b1]}' % (b"1," * 5_000_000), "more than 1,000,000 values"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_json_that_parsers_could_read_differently_or_that_is_too_costly_is_refused(text, cause):
    with pytest.raises(Unreadable, match=cause):
        found("anthropic", text)


def test_commas_and_braces_in_text_count_toward_no_limit():
    table = {"type": "text", "text": "{1,2}" * 2_500_000}
    assert found("anthropic", said(table, IMAGE)) == GET


def test_a_surrogate_is_replaced_wherever_the_slices_meet(monkeypatch):
    monkeypatch.setattr("gatekeeper.exchange.protocols.llm.document._SLICE", 8)
    for before in (b"x" * size for size in range(20)):
        assert without_surrogates(before + rb"\ud83d" * 3) == before + rb"\uf83d" * 3


def test_a_very_long_key_of_a_query_is_refused_and_not_cached():
    assert not has_prompt_fields(b"alt=sse")
    before = name_of.cache_info().misses
    assert has_prompt_fields(b"a" * 60_000 + b"=1")
    assert name_of.cache_info().misses == before
