"""Placeholders in the shapes that clients check, and in the spellings that they send."""

import json
import re
import subprocess
import uuid
from base64 import b64encode
from urllib.parse import quote, quote_plus

import pytest

from gatekeeper.environment.git import git_variables
from gatekeeper.exchange.websocket import Message, Swapper
from gatekeeper.policy import PolicyError
from gatekeeper.verify.tokens import is_placeholder
from tests.exchange.driver import Driver, secret
from tests.support.canary import SECRETS
from tests.support.programs import require

REAL, PREFIX = SECRETS["ODD_KEY"], "1|a:b/c+d=e~f@$!*"
PLACES = ["header:Authorization", "query:key", "path", "json:key"]


@pytest.fixture(autouse=True)
def real_value(monkeypatch):
    monkeypatch.setenv("ODD_KEY", REAL)


def shaped(**options):
    secrets = {"API_KEY": secret("ODD_KEY", **{"in": PLACES, **options})}
    return Driver("1.1", allow=["api.test"], secrets=secrets)


@pytest.mark.parametrize(
    ("shape", "check"),
    [
        ("{digits:9}:{letters:35}", r"\d{9}:[A-Za-z0-9]{35}"),
        ("{hex:32}-us6", r"[0-9a-f]{32}-us6"),
        ("AK{upper:30}", r"AK[A-Z0-9]{30}"),
        ("{lower:43}=", r"[a-z0-9]{43}="),
        ("{uuid}:fx", r"[0-9a-f-]{36}:fx"),
    ],
)
def test_a_shape_is_kept_and_swapped(shape, check):
    driver = shaped(shape=shape)
    held = driver.placeholder()
    assert re.fullmatch(check, held)
    sent = driver.send(headers={"Authorization": f"Bearer {held}"}).assert_allowed()
    assert sent["authorization"] == f"Bearer {REAL}"


def test_a_uuid_is_valid_and_verify_knows_it():
    held = shaped(shape="{uuid}").placeholder()
    assert uuid.UUID(held).version == 4 and is_placeholder(held)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": "{hex:16}"}, "guessed"),
        ({"shape": "{octal:99}"}, "{hex:N}"),
        ({"shape": "a b{hex:40}"}, "{hex:N}"),
        ({"shape": "{hex:999}{hex:999}"}, "1024"),
        ({"shape": "{hex:40}", "prefix": "a"}, "does not go with"),
        ({"prefix": 'a"b'}, "a prefix is"),
    ],
)
def test_a_bad_shape_is_explained(options, cause):
    with pytest.raises(PolicyError, match=re.escape(cause)):
        shaped(**options)


@pytest.mark.parametrize("spell", [str, quote, quote_plus])
def test_each_spelling_in_a_url_is_swapped(spell):
    driver = shaped(prefix=PREFIX)
    held = spell(driver.placeholder())
    assert driver.send("GET", f"/?key={held}").upstream.target == f"/?key={quote(REAL, '')}"
    safe = "/" if "/" in held else ""
    assert driver.send("GET", f"/bot{held}/me").upstream.target == f"/bot{quote(REAL, safe)}/me"


def test_an_escaped_login_gets_an_escaped_value():
    def basic(password):
        return "Basic " + b64encode(f"app:{quote(password, '')}".encode()).decode()

    driver = shaped(prefix=PREFIX)
    sent = driver.send(headers={"Authorization": basic(driver.placeholder())}).assert_allowed()
    assert sent["authorization"] == basic(REAL)


def test_escapes_in_json_are_swapped():
    driver = shaped(prefix=PREFIX)
    held = driver.placeholder()
    body = json.dumps({"key": held}).replace("/", "\\/").replace("+", "\\u002B").encode()
    sent = driver.send("POST", "/", {"Content-Type": "application/json"}, body).assert_allowed()
    assert json.loads(sent.body) == {"key": REAL}
    swapper = Swapper({"API_KEY": (held.encode(), REAL.encode())}, 999)
    message, _ = swapper.swap(Message(body, True))
    assert json.loads(message.content) == {"key": REAL}


def test_git_is_given_the_placeholder_as_it_is(tmp_path):
    driver = shaped(prefix=PREFIX)
    held = driver.placeholder()
    env = git_variables(driver.sandbox.policy.secrets.values(), {"API_KEY": held}, None)
    command, asked = [require("git"), "credential", "fill"], "url=https://api.test\n"
    said = subprocess.check_output(command, input=asked, env=env, cwd=tmp_path, text=True)
    assert f"password={held}\n" in said
