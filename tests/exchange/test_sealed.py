"""Cookies and tokens that a secret's host issues reach the sandbox sealed, and still work."""

import gzip
import json
import zlib
from base64 import urlsafe_b64decode
from urllib.parse import parse_qs

import pytest
from typer.testing import CliRunner

from gatekeeper.cli.main import application
from gatekeeper.exchange.message import ResponseHead, pack
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import Sandbox
from gatekeeper.policy import PolicyError, loads
from gatekeeper.review.diff import diff
from gatekeeper.verify.tokens import find_tokens
from tests.agents.issuer import jwt
from tests.exchange.driver import rule, secret
from tests.support.canary import SECRETS, issued
from tests.support.gate import policy_text
from tests.support.wire import Reply

ACCESS, REFRESH, SESSION = issued(1, "sk-ant-oat01-"), issued(2), issued(3)
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
TOKENS = json.dumps({"access_token": ACCESS, "refresh_token": REFRESH, "expires_in": 60}).encode()


def key(driver):
    return {"X-Api-Key": driver.placeholder()}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def get_token(driver, name="access_token"):
    reply = driver.send("POST", "/oauth/token", key(driver), reply=Reply(TOKENS, JSON)).reply
    return json.loads(reply.body)[name]


def get_cookie(driver, method="GET", target="/", headers=None, body=None, name="sid"):
    reply = Reply(headers={"Set-Cookie": f"{name}={SESSION}; Path=/; HttpOnly"})
    headers = key(driver) if headers is None else headers
    line = driver.send(method, target, headers, body, reply=reply).reply["set-cookie"]
    cookie, _, attributes = line.partition(";")
    assert attributes == " Path=/; HttpOnly"
    return cookie


def raw_deflate(data):
    return zlib.compress(data, wbits=-15)


@pytest.mark.parametrize("path", ["/oauth/token", "/api/session"])
@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize(
    ("coding", "encode", "bits"),
    [
        ("identity", bytes, 0),
        ("gzip", gzip.compress, 31),
        ("deflate", zlib.compress, 15),
        ("deflate", raw_deflate, -15),
    ],
)
def test_a_token_response_is_sealed(api, path, in_pieces, coding, encode, bits):
    body = encode(TOKENS)
    body = [bytes([byte]) for byte in body] if in_pieces else body
    reply = Reply(body, JSON | {"Content-Encoding": coding})
    result = api.send("POST", path, key(api), reply=reply)
    tokens = json.loads(zlib.decompress(result.reply.body, bits) if bits else result.reply.body)
    assert result.reply["content-length"] == (None if in_pieces else str(len(result.reply.body)))
    assert (tokens["expires_in"], result.event["sealed"]) == (60, ("access_token", "refresh_token"))
    assert tokens["access_token"].startswith("sk-ant-oat01-")
    assert not list(find_tokens(tokens["access_token"].encode()))

    used = api.send("GET", "/me", bearer(tokens["access_token"]), reply=Reply(ACCESS.encode()))
    assert used.assert_allowed()["authorization"] == f"Bearer {ACCESS}"
    assert (used.event["secrets_sent"], used.reply.body) == (("API_KEY",), b"*" * len(ACCESS))


@pytest.mark.parametrize(
    ("body", "kind", "find"),
    [
        (f"access_token={ACCESS}&a=b", FORM, lambda b: parse_qs(b.decode())["access_token"][0]),
        (f'\xef\xbb\xbf{{"token": "{ACCESS}"}}', {}, lambda b: json.loads(b)["token"]),
        (
            f'{{"u": {{"access_token": "{ACCESS}"}}}}',
            JSON,
            lambda b: json.loads(b)["u"]["access_token"],
        ),
        (f'{{"\\u0061ccess_token": "{ACCESS}"}}', JSON, lambda b: json.loads(b)["access_token"]),
        (
            f'{{"copy": "{ACCESS}", "access_token": "{ACCESS}"}}',
            JSON,
            lambda b: json.loads(b)["access_token"],
        ),
    ],
)
def test_other_forms_of_a_token_response(api, body, kind, find):
    reply = api.send("POST", "/token", key(api), reply=Reply(body.encode("latin-1"), kind)).reply
    assert api.send(headers=bearer(find(reply.body))).upstream["authorization"].endswith(ACCESS)


def test_a_jwt_keeps_its_header_and_claims(api):
    real = jwt({"sub": "me"}, issued())
    reply = Reply(json.dumps({"access_token": real}).encode(), JSON)
    sealed = json.loads(api.send("POST", "/token", key(api), reply=reply).reply.body)[
        "access_token"
    ]
    assert sealed.split(".")[:2] == real.split(".")[:2]
    assert urlsafe_b64decode(sealed.split(".")[2])
    assert api.send(headers=bearer(sealed)).upstream["authorization"] == f"Bearer {real}"
    forged = jwt({"sub": "admin"}, sealed.split(".")[2])
    api.send(headers=bearer(forged)).assert_refused("seal_invalid", flagged=True)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(TOKENS[:-1], JSON),
        Reply(f"<OAuth><access_token>{ACCESS}</access_token></OAuth>".encode()),
        Reply(TOKENS.decode().encode("utf-16"), JSON),
        Reply(b" " * 2**21 + TOKENS, JSON),
        Reply(gzip.compress(b" " * 2**21 + TOKENS), {"Content-Encoding": "gzip"}),
        Reply(gzip.compress(b" ") + gzip.compress(TOKENS), {"Content-Encoding": "gzip"}),
        Reply(TOKENS, {"Content-Range": "bytes 0-9/99"}, 206),
        Reply(b'{"access_token": 123456789}', JSON),
        Reply(TOKENS.replace(b"sk-", b"\\r\\n"), JSON),
    ],
)
def test_a_token_response_that_cannot_be_sealed_is_refused(api, reply):
    result = api.send("POST", "/token", key(api), reply=reply)
    assert (result.reply.status, result.reply.reason) == (502, "token_not_sealed")


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/fixtures/login.json", b'{"access_token": "example"}'),
        ("GET", "/repo/src/token", b'{"token": "example"}'),
        ("POST", "/search", b'{"next_page_token": "a", "items": [{"access_token": "example"}]}'),
        ("POST", "/token", b'{"error": "authorization_pending"}'),
    ],
)
def test_other_bodies_arrive_as_they_were_sent(api, method, path, body):
    assert api.send(method, path, key(api), reply=Reply(body, JSON)).reply.body == body


def test_a_stream_of_json_is_not_held(api):
    exchange = api.exchange(api.head("POST", "/events"))
    exchange.judge()
    exchange.read_response(
        ResponseHead(200, b"", "2", pack([(b"content-type", b"application/json")]))
    )
    assert not exchange.token_response.holds_head
    assert exchange.seal_tokens(b'{"a":', False) is None
    assert exchange.seal_tokens(b"1}\n", False) == b'{"a":1}\n'
    assert exchange.token_response is None


def test_a_sealed_value_works_only_whole_in_its_sandbox_and_at_its_hosts(drive):
    policy = {"allow": ["api.test", "second.test"], "secrets": {"API_KEY": secret()}}
    api, other = drive(**policy), drive(**policy)
    other.sandbox = Sandbox("other", other.sandbox.policy, b"key")
    token, cookie = get_token(api), get_cookie(api)
    for headers in bearer(token), {"Cookie": cookie}:
        api.send(headers=headers).assert_allowed()
        other.send(headers=headers).assert_refused("seal_invalid", flagged=True)
    elsewhere = api.send(headers=bearer(token), url="https://second.test")
    elsewhere.assert_refused("secret_out_of_scope", flagged=True, secrets=("API_KEY",))
    assert (
        api.send(headers={"Cookie": cookie}, url="https://second.test").upstream["cookie"] == cookie
    )
    assert api.send(headers={"User-Agent": token}).upstream["user-agent"] == token
    for at in range(len(token)):
        result = api.send(headers=bearer(token[:at] + "AB"[token[at] == "A"] + token[at + 1 :]))
        assert (result.upstream, result.event["flagged"]) == (None, True)
    api.send(headers={"Cookie": f"nick{cookie}"}).assert_refused("seal_invalid", flagged=True)


def test_changing_the_secret_revokes_its_sealed_values(api):
    token, cookie = get_token(api), get_cookie(api)
    exchange = api.exchange(api.head("GET", "/", bearer(token)))
    exchange.judge()
    exchange.mark_sent()
    api.sandbox.adopt(
        loads(policy_text(allow=["api.test"], secrets={"API_KEY": secret("ODD_KEY")}))
    )
    with pytest.raises(Refusal) as raised:
        exchange.review(None)
    assert raised.value.reason == "secret_out_of_scope"
    api.send(headers=bearer(token)).assert_refused("seal_invalid")
    assert api.send(headers={"Cookie": cookie}).assert_allowed()["cookie"] is None


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (FORM, "grant_type=refresh_token&refresh_token=%s&client_secret=public"),
        (JSON, '{"grant_type": "refresh_token", "refresh_token": "%s"}'),
    ],
)
def test_a_sealed_refresh_token_renews_and_a_bare_one_is_foreign(api, kind, text):
    body = (text % get_token(api, "refresh_token")).encode()
    result = api.send("POST", "/oauth/token", kind, body, reply=Reply(TOKENS, JSON))
    assert result.upstream.body == (text % REFRESH).encode()
    api.send(headers=bearer(json.loads(result.reply.body)["access_token"])).assert_allowed()
    bare = api.send("POST", "/oauth/token", kind | key(api), (text % "strangers").encode())
    bare.assert_refused("foreign_credential", flagged=True)


def test_a_placeholder_is_traded_for_sealed_tokens(drive):
    api = drive(allow=["api.test"], secrets={"API_KEY": secret(**{"in": ["form:refresh_token"]})})
    for path in "/oauth/token", "/renew":
        sent = api.placeholder()
        for real in SECRETS["API_KEY"], REFRESH:
            body = f"grant_type=refresh_token&refresh_token={sent}".encode()
            result = api.send("POST", path, FORM, body, reply=Reply(TOKENS, JSON))
            assert result.upstream.body.endswith(real.encode())
            sent = json.loads(result.reply.body)["refresh_token"]


@pytest.mark.parametrize(
    "grant",
    ["authorization_code&code=a", "password&password=a", "client_credentials&client_secret=a"],
)
def test_a_strangers_grant_is_refused(api, grant):
    result = api.send("POST", "/token", FORM | key(api), f"grant_type={grant}".encode())
    result.assert_refused("foreign_credential")


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("/login", b"user=stranger&password=theirs"),
        ("/login", b'{"user": {"password": "theirs"}}'),
        ("/login", b"padding=" + b"a" * 70_000 + b"&password=theirs"),
        ("/login?code=theirs", b""),
    ],
)
def test_sealing_does_not_make_a_strangers_login_ours(api, target, body):
    cookie = get_cookie(api, "POST", target, body=body)
    result = api.send(headers=key(api) | {"Cookie": cookie})
    assert (result.upstream["cookie"], result.event["cookies_dropped"]) == (None, True)
    reply = api.send("POST", target, key(api), body, reply=Reply(TOKENS, JSON)).reply
    api.send(headers=bearer(json.loads(reply.body)["access_token"])).assert_refused(
        "foreign_credential"
    )


def test_a_session_works_and_other_cookies_are_dropped_on_record(api):
    result = api.send(headers=[("Cookie", "theirs=1"), ("Cookie", get_cookie(api))])
    assert result.upstream["cookie"] == f"sid={SESSION}"
    assert (result.event["secrets_sent"], result.event["cookies_dropped"]) == (("API_KEY",), True)
    deleted = api.send(reply=Reply(headers={"Set-Cookie": "sid=; Max-Age=0"}))
    assert deleted.reply["set-cookie"] == "sid=; Max-Age=0"


@pytest.mark.parametrize("padding", [0, 2**21])
def test_a_cookies_real_value_is_scrubbed_both_ways(api, padding):
    body = b" " * padding + SESSION.encode()
    for headers, sets in (key(api), f"sid={SESSION}"), ({"Cookie": get_cookie(api)}, "a="):
        reply = api.send(headers=headers, reply=Reply(body, {"Set-Cookie": sets})).reply
        assert reply.body.strip() == b"*" * len(SESSION)


def test_an_anonymous_cookie_goes_only_beside_a_secret(api):
    cookie = get_cookie(api, headers={}, name="XSRF-TOKEN")
    assert api.send(headers={"Cookie": cookie}).upstream["cookie"] is None
    copied = {"Cookie": cookie, "X-XSRF-TOKEN": cookie.partition("=")[2]}
    upstream = api.send(headers=key(api) | copied).upstream
    assert (upstream["cookie"], upstream["x-xsrf-token"]) == (f"XSRF-TOKEN={SESSION}", SESSION)


@pytest.mark.parametrize(("paths", "goes"), [(["/app/**"], False), (["/app/login"], True)])
def test_a_cookie_keeps_the_scope_of_a_narrowed_key(drive, paths, goes):
    api = drive(allow=["api.test"], secrets={"API_KEY": secret(paths=paths)})
    headers = {"Cookie": get_cookie(api, target="/app/login")}
    assert bool(api.send("GET", "/other", headers).upstream["cookie"]) == goes


def test_with_foreign_credentials_allowed_every_cookie_goes(drive):
    api = drive(allow=[rule(foreign_credentials="allow")], secrets={"API_KEY": secret()})
    cookie = get_cookie(api, headers=bearer("theirs"))
    assert (
        api.send(headers={"Cookie": f"a=1; {cookie}"}).upstream["cookie"] == f"a=1; sid={SESSION}"
    )


def test_issues_declares_other_fields(drive):
    api = drive(
        allow=["api.test"], secrets={"API_KEY": secret(issues=["json:auth.key", "header:X-New"])}
    )
    reply = Reply(json.dumps([{"auth": {"key": ACCESS}}]).encode(), JSON | {"X-New": SESSION})
    result = api.send("GET", "/v1/keys", key(api), reply=reply)
    assert result.event["sealed"] == ("x-new", "key")
    sealed = {
        ACCESS: json.loads(result.reply.body)[0]["auth"]["key"],
        SESSION: result.reply["x-new"],
    }
    for real, text in sealed.items():
        assert api.send(headers={"X-Auth-Token": text}).upstream["x-auth-token"] == real

    without = loads(policy_text(allow=["api.test"], secrets={"API_KEY": secret()}))
    assert {(c.kind, c.widens) for c in diff(api.sandbox.policy, without)} == {("unsealed", True)}
    assert {(c.kind, c.widens) for c in diff(without, api.sandbox.policy)} == {("sealed", False)}
    with pytest.raises(PolicyError, match="not a field of a response"):
        loads(policy_text(secrets={"API_KEY": secret(issues=["query:a"])}))


def test_explain_says_what_is_sealed(tmp_path):
    policy = tmp_path / "policy.yaml"
    secrets = {"API_KEY": secret(issues=["json:key"])}
    policy.write_text(policy_text(allow=["api.test"], secrets=secrets))
    words = ["policy", "explain", str(policy), "POST", "https://api.test/token"]
    printed = CliRunner().invoke(application(["policy"]), words).output
    assert "cookies, OAuth tokens, json:key" in printed
