"""At a secret's hosts, nobody else's account can be used."""

import base64

import pytest

from tests.exchange.driver import rule, secret
from tests.support.canary import SECRETS

THEIRS = "their-key-0123456789"
BASIC = "Basic " + base64.b64encode(f"them:{THEIRS}".encode()).decode()
FOREIGN = {
    "bearer": ("/", [("Authorization", f"Bearer {THEIRS}")]),
    "basic": ("/", [("Authorization", BASIC)]),
    "api key": ("/", [("x-API-key", THEIRS)]),
    "query": (f"/?access_token={THEIRS}", []),
    "encoded query": (f"/?a=1&api%5Fkey={THEIRS}", []),
    "subprotocol": ("/", [("Sec-WebSocket-Protocol", f"a, openai-insecure-api-key.{THEIRS}")]),
    "in a second header": ("/", [("Authorization", "Bearer {}"), ("X-Api-Key", THEIRS)]),
    "in a repeated header": ("/", [("X-Api-Key", "{}"), ("X-Api-Key", THEIRS)]),
    "in the query beside ours": (f"/?api_key={THEIRS}", [("X-Api-Key", "{}")]),
    "in a list with ours": ("/", [("X-Api-Key", THEIRS + ", {}")]),
    "before ours": ("/", [("Authorization", f"Bearer {THEIRS} {{}}")]),
    "as the scheme": ("/", [("X-Api-Key", THEIRS + " {}")]),
}


@pytest.mark.parametrize(("target", "fields"), FOREIGN.values(), ids=FOREIGN)
def test_someone_else_s_credential_is_refused_and_flagged(api, target, fields):
    headers = [(name, value.format(api.placeholder())) for name, value in fields]
    result = api.send("POST", target, headers, b"loot")
    result.assert_refused("foreign_credential", flagged=True)
    assert THEIRS not in str(result.event)
    assert f"It is in the {result.event['detail']}.".encode() in result.reply.body
    api.send("POST", "/", {"X-Api-Key": api.placeholder()}, b"x").assert_allowed()


@pytest.mark.parametrize(
    ("position", "kind", "body"),
    [
        ("form:secret", "x-www-form-urlencoded", "secret=THEIRS"),
        ("form:secret", "x-www-form-urlencoded", "secret=OURS&s%65cret=THEIRS"),
        ("json:auth.token", "json", '{"auth": {"token": "THEIRS"}}'),
        ("json:token", "json", '{"token": "OURS", "t\\u006fken": "THEIRS"}'),
        ("json:token", "json", '{"token": "THEIRS", "token": "OURS"}'),
    ],
)
def test_a_declared_position_takes_only_our_placeholder(drive, position, kind, body):
    driver = drive(allow=["api.test"], secrets={"API_KEY": secret(**{"in": [position]})})

    def post(text):
        filled = text.replace("OURS", driver.placeholder()).replace("THEIRS", THEIRS).encode()
        return driver.send("POST", "/", {"Content-Type": f"application/{kind}"}, filled)

    post(body).assert_refused("foreign_credential")
    post("a=1" if "form" in kind else "{}").assert_allowed()


@pytest.mark.parametrize(
    "name", ["gitlab+deploy-token-123456", "robot$project+ci-puller", "a.b.c@corp.example/token"]
)
def test_a_forge_s_user_name_is_no_credential_but_a_key_in_its_place_is(api, name):
    def login(user, password):
        return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()

    theirs = api.send(
        headers={"Authorization": login("4f9c2a7e01b3d8c65a90e7f1", api.placeholder())}
    )
    theirs.assert_refused("foreign_credential")
    assert b"beside the placeholder" in theirs.reply.body
    sent = api.send(headers={"Authorization": login(name, api.placeholder())}).assert_allowed()
    assert sent["authorization"] == login(name, SECRETS["API_KEY"])


def test_a_scheme_may_have_a_version(api):
    sent = api.send(headers={"Authorization": f"OAuth2 {api.placeholder()}"}).assert_allowed()
    assert sent["authorization"] == f"OAuth2 {SECRETS['API_KEY']}"


def test_other_hosts_keep_credentials_and_cookies(api):
    headers = {"Authorization": BASIC, "Cookie": "a=b"}
    sent = api.send(headers=headers, url="https://second.test").assert_allowed()
    assert (sent["authorization"], sent["cookie"]) == (BASIC, "a=b")


@pytest.mark.parametrize("elsewhere", [False, True], ids=["no secret at all", "one elsewhere"])
def test_a_rule_can_refuse_credentials_at_a_host_without_a_secret(drive, elsewhere):
    rules = [rule(paths=["/files"], foreign_credentials="deny"), rule(paths=["/open"])]
    driver = drive(allow=rules, secrets={"API_KEY": secret(host="other.test")} if elsewhere else {})
    for target, fields in ("/files", {"X-Api-Key": "theirs"}), ("/files?key=theirs", {}):
        driver.send("POST", target, fields).assert_refused("foreign_credential")
    anonymous = driver.send("POST", "/files", {"Cookie": "a=theirs"}).assert_allowed()
    assert "theirs" not in repr(anonymous)
    sent = driver.send("POST", "/open", {"X-Api-Key": "theirs"}).assert_allowed()
    assert sent["x-api-key"] == "theirs"
