"""A secret goes to its hosts, in its positions, and nowhere else."""

import base64
import json
from urllib.parse import parse_qs

import pytest

from gatekeeper.proxy.secrets import fetch_secrets
from tests.exchange.driver import secret
from tests.support.canary import SECRETS

REAL, ODD = SECRETS["API_KEY"], SECRETS["ODD_KEY"]
JSON = {"Content-Type": "application/json"}


def basic(text):
    return "Basic " + base64.b64encode(text.encode()).decode()


@pytest.fixture
def declare(drive):
    """Binds ODD_KEY, which needs escaping, in the given positions."""

    def declare(*positions):
        secrets = {"ODD_KEY": secret("ODD_KEY", **{"in": positions})}
        driver = drive(allow=["api.test"], secrets=secrets)
        return driver, driver.placeholder("ODD_KEY")

    return declare


@pytest.mark.parametrize(
    ("header", "spell"),
    [
        ("Authorization", "Bearer {}".format),
        ("authorization", "token {}".format),
        ("Authorization", str),
        ("Authorization", lambda key: basic(f"user:{key}")),
        ("Authorization", lambda key: basic(f"{key}:")),
        ("Authorization", lambda key: basic(f"{key}:x-oauth-basic")),
        ("X-Api-Key", str),
        ("Api-Key", str),
        ("X-Goog-Api-Key", str),
    ],
    ids=["bearer", "token", "bare", "password", "user", "user and filler", "x-api", "api", "goog"],
)
def test_the_usual_headers_are_swapped(api, header, spell):
    result = api.send(headers={header: spell(api.placeholder())})
    assert result.assert_allowed()[header] == spell(REAL)
    assert result.event["secrets"] == ("API_KEY",)


def test_a_declared_header_replaces_the_usual_ones(declare):
    driver, placeholder = declare("header:X-Token")
    usual = driver.send(headers={"Authorization": placeholder}).assert_allowed()
    assert usual["authorization"] == placeholder
    assert driver.send(headers={"x-token": placeholder}).assert_allowed()["x-token"] == ODD


def test_a_query_key_is_swapped_and_the_rest_kept(declare):
    driver, placeholder = declare("query:key")
    sent = driver.send("GET", f"/?a=%2f+b&key={placeholder}&note={placeholder}").assert_allowed()
    before, swapped, after = sent.target.split("&")
    assert (before, after) == ("/?a=%2f+b", f"note={placeholder}")
    assert parse_qs(swapped) == {"key": [ODD]}


def test_a_json_field_is_swapped_and_the_rest_kept(declare):
    driver, placeholder = declare("json:auth.token")
    text = '{"n": 1.10,  "token":"%s", "auth": {"é": [1e400], "token" : %s}}'
    body = (text % (placeholder, json.dumps(placeholder))).encode()
    sent = driver.send("POST", "/", JSON, body).assert_allowed()
    assert sent.body.decode() == text % (placeholder, json.dumps(ODD))
    assert sent["content-length"] == str(len(sent.body))


def test_json_that_cannot_be_read_is_refused(declare):
    driver, placeholder = declare("json:token")
    cut_off = b'{"token": "%s"' % placeholder.encode()
    driver.send("POST", "/", JSON, cut_off).assert_refused("body_unreadable")
    driver.send("POST", "/", JSON, b'{"other": 1}').assert_allowed()


def test_a_quoted_placeholder_is_plain_text(drive):
    secrets = {"API_KEY": secret(), "OTHER_KEY": secret("OTHER_KEY", "second.test")}
    driver = drive(allow=["api.test", "second.test"], secrets=secrets)
    own, others = driver.placeholder(), driver.placeholder("OTHER_KEY")
    body = json.dumps({"content": f"API_KEY={own} OTHER_KEY={others}"}).encode()
    headers = JSON | {"X-Api-Key": own, "X-Note": f"{own} {others}"}
    sent = driver.send("POST", f"/{own}?note={own}", headers, body).assert_allowed()
    assert (sent.target, sent.body) == (f"/{own}?note={own}", body)
    assert (sent["x-api-key"], sent["x-note"]) == (REAL, f"{own} {others}")


@pytest.mark.parametrize("url", ["https://second.test", "https://api.test:8443", "http://api.test"])
@pytest.mark.parametrize(
    "spell", ["Bearer {}".format, lambda key: basic(f"u:{key}")], ids=["bearer", "basic"]
)
def test_a_placeholder_sent_elsewhere_is_refused_and_flagged(drive, url, spell):
    driver = drive(allow=["api.test", url], secrets={"API_KEY": secret()})
    headers = {"Authorization": spell(driver.placeholder())}
    driver.send(headers=headers, url=url).assert_refused("secret_out_of_scope", flagged=True)
    driver.send(url=url).assert_allowed()
    driver.send(headers=headers).assert_allowed()


@pytest.mark.parametrize(
    ("method", "target"),
    [("POST", "/v1/a"), ("GET", "/v2/a"), ("GET", "/v1/../v2/a"), ("GET", "/v1/a?_method=POST")],
)
def test_methods_and_paths_narrow_a_secret(drive, method, target):
    narrow = secret(methods=["GET"], paths=["/v1/**"])
    driver = drive(allow=["api.test"], secrets={"API_KEY": narrow})
    key = {"X-Api-Key": driver.placeholder()}
    driver.send("GET", "/v1/a", key).assert_allowed()
    driver.send(method, target, key).assert_refused("secret_out_of_scope")


def test_a_placeholder_takes_the_shape_asked_for(drive):
    driver = drive(allow=["api.test"], secrets={"API_KEY": secret(prefix="tk-", length=43)})
    placeholder = driver.placeholder()
    assert placeholder[:3] == "tk-" and len(placeholder) == 43 and placeholder[3:].isalnum()
    assert driver.send(headers={"X-Api-Key": placeholder}).assert_allowed()["x-api-key"] == REAL


@pytest.mark.parametrize("swapped", [False, True])
def test_a_held_body_keeps_its_trailers_unless_a_secret_changes_it(declare, swapped):
    driver, placeholder = declare("json:token")
    body = json.dumps({"token" if swapped else "note": placeholder}).encode()
    exchange = driver.exchange(driver.head("POST", "/", JSON, [body]))
    exchange.judge()
    exchange.read_request_trailers(b"\r\nX-Sum: 7\r\nCookie: a=b\r\n")
    exchange.read_body(body)
    head, sent = exchange.build_upstream_request(
        fetch_secrets(driver.store, exchange.verdict), body
    )
    expected = (len(sent), None) if swapped else (None, b"\r\nX-Sum: 7\r\n")
    assert (head.length, exchange.request_trailers) == expected
