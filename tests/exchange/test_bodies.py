"""Forms and JSON are read as slower and plainer readers read them, up to the stated limits."""

import json
import tracemalloc
from urllib.parse import unquote_to_bytes

import pytest

from gatekeeper.exchange.bodies import form_fields, json_fields
from gatekeeper.exchange.credentials import pairs, unescape
from gatekeeper.exchange.protocols.strict import load_json
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import loads

POLICY = "allow: [api.test]\nsecrets: {KEY: {from: env:KEY, hosts: [api.test]}}"
KEYRING = SandboxIdentity("job", loads(POLICY), b"key").keyring
(OURS,) = KEYRING.secrets
FORM, MULTIPART = b"application/x-www-form-urlencoded", b"multipart/form-data; boundary=b"
PART = b'--b\r\nContent-Disposition: form-data; name="a"%b\r\n\r\n%b\r\n'


def in_json(body):
    return list(json_fields(body, b"application/json", KEYRING, {"auth.key"}))


def in_form(body):
    return list(form_fields(body, FORM))


def in_parts(body):
    return [field[:2] for field in form_fields(body + b"--b--", MULTIPART)]


@pytest.mark.parametrize("text", [rb"\x41\%41\\", b"%ff\xfe+%2B", b"%4", b"%%41%zz", rb"%5cn\N"])
def test_escapes_read_as_urllib_reads_them(text):
    assert unescape(text) == unquote_to_bytes(text.replace(b"+", b" "))


def test_a_pair_beside_a_semicolon_is_read_but_has_no_place_to_swap():
    assert list(pairs(b"/;p?a=1=2&&=b=3&c&d=;e=5&f=", 4)) == [
        (b"a", b"1=2", (6, 9)),
        (b"d", b"", None),
        (b"e", b"5", None),
        (b"f", b"", (27, 27)),
    ]


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf \n"])
def test_a_placeholder_is_found_in_its_place_whatever_surrounds_it(start):
    text = '[{"é\\ud83d:": ["}", "\\"d"], "AUTH" : [1, {"k\\u0065y":\t["OURS", null, 7]}]}]'
    body = start + text.encode().replace(b"OURS", OURS)
    at = body.index(OURS)
    assert in_json(body) == [("auth.key", OURS, (at, at + len(OURS))), ("auth.key", b"7", None)]


def test_json_in_utf_16_is_judged_but_not_swapped():
    body = json.dumps({"auth": {"key": OURS.decode()}}).encode("utf-16")
    assert in_json(body) == [("auth.key", OURS, None)]


@pytest.mark.parametrize("body", [b'{"a", 1}', b"[1:2]", b'{"a": d}', b'{"a": "\xff"}', b"{} {}"])
def test_what_is_skipped_must_be_json_too(body):
    with pytest.raises(Refusal, match="not valid JSON"):
        in_json(b'{"other": %b}' % body)


@pytest.mark.parametrize("read", [in_json, lambda body: load_json(body, "params")])
@pytest.mark.parametrize("item", [b"1.5,", b"[],", b'{"a":0},'])
def test_what_is_not_judged_is_neither_built_nor_counted(read, item):
    body = b'{"params": {"arguments": [%b0]}, "auth": {"key": "theirs"}}' % (item * 300_000)
    assert read(body)
    tracemalloc.start()
    read(body)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(body)


def keys(count):
    return json.dumps(dict.fromkeys(map(str, range(count)), "a" * 20)).encode()


@pytest.mark.parametrize(
    ("read", "make", "most", "said"),
    [
        (in_form, lambda n: b"a=&" * n, 10_000, "10,000 fields"),
        (in_form, lambda n: b"a=" + b"%" * n, 100_000, "100,000 percent signs"),
        (in_parts, lambda n: PART % (b"", b"") * n, 10_000, "10,000 parts"),
        (in_parts, lambda n: PART % (b";" + b"x" * n, b""), 8192 - 47, "8,192 bytes"),
        (in_json, keys, 10_000, "10,000 keys and items"),
        (in_json, lambda n: b"[%b]" % b",".join([keys(9999)] * n), 10, "100,000 keys and items"),
        (in_json, lambda n: b"[" * n + b"{}" + b"]" * n, 4, "4 arrays"),
    ],
)
def test_a_limit_is_exact_and_is_named(read, make, most, said):
    read(make(most))
    with pytest.raises(Refusal, match=f"more than {said}"):
        read(make(most + 1))
