"""The fuzz targets hold on their seeds, and each notices a fault that is planted for it."""

import re
from pkgutil import resolve_name

import pytest

from fuzz.targets import TARGETS
from gatekeeper.exchange.websocket import Message
from gatekeeper.policy import paths
from tests.support.hellos import client_hello

# The target, an input, and what is replaced.
PLANTED = [
    (
        "framing",
        b"PUT / HTTP/1.1\r\n\r\n1\na\r\n0\r\n\r\nPUT / HTTP/1.1\r\nA : b\r\n\r\n",
        "proxy.http1.express:_SIZE_LINE",
        re.compile(rb"(\d+)\r?\n").match,
    ),
    ("hellos", client_hello("a.test"), "proxy.client_hello:normalise_host", lambda name: "b.test"),
    (
        "accept",
        b"CONNECT a.test:1 HTTP/1.1\r\n\r\n",
        "proxy.http_proxy:authority",
        lambda *_: 1 / 0,
    ),
    ("socks", b"\x01\x00", "proxy.connection:ClientConnection._unregister", lambda self: None),
    (
        "heads",
        b"GET /open/ HTTP/1.1\r\nHost: $H\r\nProxy-Authorization: a\r\n\r\n",
        "exchange.headers:Edits.apply",
        lambda self, fields: fields,
    ),
    ("scrubbers", b"$S", "exchange.scrub:SecretMatcher.undecided", lambda *_: 0),
    (
        "pkt-lines",
        TARGETS["pkt-lines"].seeds[0],
        "exchange.protocols.push:Push._command",
        lambda self, line: self.refs.update(a="a"),
    ),
    ("dns", TARGETS["dns"].seeds[3], "dns.wire:_CLASSIC_UDP_BYTES", 1232),
    (
        "http2",
        b":method=GET\0:scheme=https\0:authority=$H\0:path=/open/\0a:b=c",
        "proxy.http2.fields:_NAME",
        bool,
    ),
    ("forms", b"a=%41", "exchange.credentials:unescape", bytes),
    ("json", b'["\\ud800"]', "exchange.shallow:_without_surrogates", bytes),
    (
        "graphql",
        b"{ a ... { b } }",
        "exchange.protocols.graphql:_root_fields",
        lambda _: ["query:a"],
    ),
    (
        "mcp",
        b'{"jsonrpc":"2.0","method":"tools/call","params":{"name":"a","Name":"b"}}',
        "exchange.protocols.strict:fold",
        str,
    ),
    (
        "prompts",
        b'{"input":[{"content":[{"url":"https://a.test"}]}]}',
        "exchange.protocols.llm.document:Document.not_inert",
        lambda *_: (),
    ),
    ("sigv4", TARGETS["sigv4"].seeds[3], "exchange.sigv4:Signing.check", lambda *_: None),
    ("sigv4", TARGETS["sigv4"].seeds[0], "exchange.sigv4:_query", lambda query: b""),
    (
        "websocket",
        b"\x82$A$B",
        "exchange.websocket:Message",
        lambda content, is_text: Message(content, True),
    ),
    ("sealed", b"a=b", "exchange.cookies:_SET_COOKIE", re.compile(rb"(x)(x)(x)(x)")),
    ("tokens", TARGETS["tokens"].seeds[0], "exchange.token_responses:splice", lambda text, _: text),
    (
        "ssh-commands",
        b"git-upload-pack 'a/../b'",
        "exchange.protocols.ssh:_COMMAND",
        re.compile("git-(.*) '(.*)'").match,
    ),
    (
        "postgres-openings",
        b"\0\3\0\0user\0" + b"a" * 64 + b"\0\0",
        "exchange.protocols.postgres:MAX_NAME_BYTES",
        64,
    ),
    ("names", b"0x7f.0x1", "policy.names:_NUMBER", re.compile(r"\d+")),
    ("paths", b"open/%2e%2e/a", "policy.paths:_STEPS", ()),
    ("policies", b"allow: []", "policy:Site.address_denial", lambda *_: None),
]


def test_every_target_has_a_planted_fault():
    assert {name for name, *_ in PLANTED} == TARGETS.keys()


@pytest.mark.parametrize(("name", "data", "place", "fault"), PLANTED, ids=[p[0] for p in PLANTED])
def test_a_target_holds_until_a_fault_is_planted(monkeypatch, name, data, place, fault):
    check, seeds, _ = TARGETS[name]
    # A remembered path would hide the fault.
    monkeypatch.setattr("gatekeeper.policy.rules._RECENT_PATH_CHARS", 0)
    monkeypatch.setattr(paths, "_unusual_readings", paths._unusual_readings.__wrapped__)
    for sound in (*seeds, data):
        check(sound)
    owner, attribute = f"gatekeeper.{place}".replace(":", ".").rsplit(".", 1)
    monkeypatch.setattr(resolve_name(owner), attribute, fault)
    with pytest.raises(AssertionError):
        check(data)
