import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatekeeper.audit.event import Event
from gatekeeper.audit.lines import LINE_BYTES, json_line, terminal_line
from gatekeeper.reasons import Reason
from tests.audit.events import event, refusal
from tests.support.programs import CHECKOUT

AWKWARD = [
    "\x1b[2J",
    "\x9b31m",
    "\x7f",
    "a\r\nb",
    "\u202egnp",
    "\u2028",
    '"},{"',
    "\\n",
    "é😀",
    "\0",
]
any_text = st.builds(
    lambda text, times: text * times,
    st.text(st.characters(exclude_categories=()), max_size=12),
    st.sampled_from([1, 5000]),
)


def is_plain(line):
    return line.endswith(b"\n") and all(32 <= byte < 127 for byte in line[:-1])


def test_an_event_keeps_its_stored_form():
    assert json_line(event(method="GET", path="/x", status=200, secrets=("KEY",))) == (
        b'{"time":"2030-01-02T03:04:05Z","sandbox":"local","client":"127.0.0.1",'
        b'"protocol":"https","verdict":"allow","reason":"allowed","rule":"policy.yaml:3",'
        b'"policy":"abc123","host":"api.test","port":443,"method":"GET","path":"/x",'
        b'"status":200,"secrets":["KEY"]}\n'
    )


@pytest.mark.parametrize("text", AWKWARD)
def test_awkward_text_is_escaped_in_json_and_reads_back_the_same(text):
    original = event(host=text, path=text, detail=text, labels={text: text}, secrets=("KEY",))
    line = json_line(original)
    assert is_plain(line)
    assert msgspec.json.decode(line, type=Event) == original


def test_bytes_that_are_not_utf8_are_spelt_out():
    path = b"/caf\xe9".decode(errors="surrogateescape")
    assert json.loads(json_line(event(path=path)))["path"] == "/caf\\udce9"


def test_a_long_field_is_cut_and_the_others_are_not():
    line = json.loads(json_line(event(path="/" + "a" * 60_000, detail="why")))
    assert line["path"] == "/" + "a" * 1020 + "..."
    assert (line["host"], line["detail"]) == ("api.test", "why")


@given(any_text, any_text, any_text, any_text)
def test_any_text_gives_one_short_plain_line(host, method, path, detail):
    hostile = refusal(host=host, method=method, path=path, detail=detail)
    line = json_line(hostile)
    assert is_plain(line) and len(line) <= LINE_BYTES
    assert msgspec.json.decode(line, type=Event).reason == "host_not_allowed"
    shown = terminal_line(hostile, colour=False)
    assert is_plain(shown) and len(shown) < 800


@pytest.mark.parametrize(
    ("given_event", "text"),
    [
        (
            event(method="GET", path="/v1", status=200, secrets=("KEY",)),
            "allow GET https://api.test/v1  200  [KEY]",
        ),
        (refusal(protocol="dns", method="A", port=None), "deny  dns A api.test  host_not_allowed"),
        (
            refusal(protocol="connect", host="::1", port=22, count=7, sandbox="ci"),
            "deny  connect [::1]:22  host_not_allowed  x7  from ci",
        ),
        (event(method="GET", path="/\x1b[2J\u202e"), r"allow GET https://api.test/\x1b[2J\u202e"),
    ],
)
def test_terminal_lines(given_event, text):
    assert terminal_line(given_event, colour=False).decode()[9:] == text + "\n"


def test_the_manual_explains_every_reason_of_the_gate():
    manual = (CHECKOUT / "docs/reference/events.md").read_text()
    assert [reason for reason in Reason if f"`{reason}`" not in manual] == []
