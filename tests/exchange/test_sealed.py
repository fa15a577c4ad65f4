"""Cookies and tokens that a secret's host issues reach the sandbox sealed, and still work."""

import gzip
import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from random import Random
from urllib.parse import parse_qs

import brotli
import pytest
from typer.testing import CliRunner

from gatekeeper.cli.main import application
from gatekeeper.exchange.message import ResponseHead, pack
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.upload_logins import UploadSearch
from gatekeeper.identity import SandboxIdentity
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
    other.sandbox = SandboxIdentity("other", other.sandbox.policy, b"key")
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


@pytest.mark.parametrize(
    "path",
    ["/%74oken", "/toke%6e", "/token;a", "/token/.", "/a/b/../../token", "/api/docker/a/v2/token"],
)
def test_no_spelling_of_a_token_endpoint_shows_its_token(api, path):
    reply = Reply(json.dumps({"token": ACCESS}).encode(), JSON)
    assert api.send("GET", path, key(api), reply=reply).event["sealed"] == ("token",)


@pytest.mark.parametrize("kind", ["text/plain", "text/html", "application/vnd.api+json"])
@pytest.mark.parametrize(
    ("method", "target", "body"),
    [
        ("POST", "/v1/exchange", b"grant_type=client_credentials"),
        ("PUT", "/v1/oauth/exchange", b'{"grant_type": "client_credentials"}'),
        ("GET", "/v1/oauth/exchange?grant_type=client_credentials", None),
    ],
)
def test_the_answer_to_a_grant_is_sealed_at_any_path(api, kind, method, target, body):
    result = api.send(method, target, key(api), body, reply=Reply(TOKENS, {"Content-Type": kind}))
    assert result.event["sealed"] == ("access_token", "refresh_token")


def test_a_token_response_in_a_coding_that_was_not_offered_is_refused(api):
    headers = JSON | {"Content-Encoding": "br", "ETag": '"1"'}
    result = api.send("POST", "/session", key(api), reply=Reply(brotli.compress(TOKENS), headers))
    assert result.reply.reason == "token_not_sealed"


def redirect(api, target, location):
    reply = Reply(f"See {location}".encode(), {"Location": location}, 302)
    return api.send("GET", target, key(api), reply=reply).reply["location"]


@pytest.mark.parametrize("start", ["https://app.test/#", "http://localhost:8/?a=b&"])
def test_a_token_in_a_redirect_is_sealed(api, start):
    to = redirect(api, "/authorize?response_type=token", f"{start}access_token={ACCESS}&state=s")
    token = to.removeprefix(f"{start}access_token=").removesuffix("&state=s")
    assert api.send(headers=bearer(token)).upstream["authorization"] == f"Bearer {ACCESS}"


@pytest.mark.parametrize("target", ["/saved", "/go?response_type=a&to=%23access_token%3Dtheirs"])
def test_a_redirect_does_not_make_a_strangers_token_ours(api, target):
    token = redirect(api, target, "/#access_token=theirs").partition("=")[2]
    api.send(headers=bearer(token)).assert_refused("foreign_credential")


def test_a_redirect_that_repeats_the_secret_is_masked(api):
    to = redirect(api, "/?response_type=token", f"/?access_token={SECRETS['API_KEY']}")
    assert set(to.partition("=")[2]) == {"*"}


def test_a_client_id_cannot_turn_off_scrubbing(api):
    reply = api.send(
        "POST", "/token", FORM | key(api), b"client_id=csrf", reply=Reply(TOKENS, JSON)
    )
    token, echo = json.loads(reply.reply.body)["refresh_token"], Reply(REFRESH.encode())
    assert set(api.send(headers=bearer(token), reply=echo).reply.body) == {*b"*"}
    api.send(headers={"Cookie": f"csrf={token}"}, reply=echo).assert_refused("seal_invalid")


def test_a_cookie_gains_nothing_as_a_bearer_token(drive):
    api = drive(allow=["api.test"], secrets={"API_KEY": secret(paths=["/app/**"])})
    own = bearer(get_cookie(api, target="/app/login").partition("=")[2])
    assert api.send("GET", "/app/a", own).upstream["authorization"] == f"Bearer {SESSION}"
    api.send("GET", "/other", own).assert_refused("secret_out_of_scope")
    anonymous = bearer(get_cookie(api, target="/app/link", headers={}).partition("=")[2])
    api.send("GET", "/app/a", anonymous).assert_refused("foreign_credential")


def cookie_for(api, line, **request):
    reply = Reply(headers={"Set-Cookie": line})
    return api.send(**{"headers": key(api)} | request, reply=reply).reply["set-cookie"]


def test_a_cookie_is_scrubbed_as_its_origin_decodes_it(api):
    headers = {"Cookie": cookie_for(api, f"sid=s%3A{SESSION}")}
    assert set(api.send(headers=headers, reply=Reply(f"s:{SESSION}".encode())).reply.body) == {
        *b"*"
    }


def test_a_copy_of_a_csrf_cookie_arrives_as_a_script_would_send_it(api):
    cookie = cookie_for(api, "XSRF-TOKEN=a+b%3D")
    sealed = cookie.partition("=")[2]
    headers = FORM | {"Cookie": cookie, "X-XSRF-TOKEN": sealed}
    body = f"csrfmiddlewaretoken={sealed}&note={sealed}".encode()
    upstream = api.send("POST", "/edit", headers, body).upstream
    assert (upstream["cookie"], upstream["x-xsrf-token"]) == ("XSRF-TOKEN=a+b%3D", "a+b=")
    assert upstream.body == f"csrfmiddlewaretoken=a%2Bb%3D&note={sealed}".encode()


def test_a_large_cookie_still_fits_a_clients_limit(api):
    real = "sid=" + urlsafe_b64encode(Random(0).randbytes(2850)).decode()
    cookie = cookie_for(api, real)
    assert len(cookie) <= 4096
    assert api.send(headers={"Cookie": cookie}).upstream["cookie"] == real


def test_a_session_that_is_only_extended_survives_a_field_named_code(api):
    cookie = get_cookie(api)
    assert get_cookie(api, "POST", "/run", {"Cookie": cookie}, b'{"code": "1 + 1"}') == cookie


def multipart(name, value):
    return b'--b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n' % (name, value)


FILLER = b"a" * 70_000
MULTIPART = "multipart/form-data; boundary=b"


@pytest.mark.parametrize(
    ("kind", "body", "is_login"),
    [
        ("application/octet-stream", FILLER + b'&password=a "code": "a"', False),
        ("application/x-www-form-urlencoded", Random(0).randbytes(2**20), False),
        ("application/json", b'{"text": "%b \\"code\\": \\"a\\" &pwd=a"}' % FILLER, False),
        (MULTIPART, multipart(b"file", FILLER + b'{"password": "a"}'), False),
        (MULTIPART, multipart(b"file", FILLER) + multipart(b"user[password]", b"a"), True),
        (MULTIPART, multipart(b"password", b"a").replace(b'"', b""), True),
        ("application/x-www-form-urlencoded", FILLER + b"=&user%5Bpassword%5D=a", True),
        ("application/x-www-form-urlencoded", FILLER + b"=&p%61ssword=a", True),
        ("text/plain", b'{"a": "%b", "code": "a"}' % FILLER, True),
        ("application/json", b'{"a": "%b", "p\\u0061ssword": "a"}' % FILLER, True),
        ("application/json", b'{"p\\u0061ssword": "a"}', True),
        ("application/json", '{"password": "a"}'.encode("utf-16"), True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_cookie_after_an_upload_works_unless_that_could_log_in(api, kind, body, is_login):
    cookie = get_cookie(api, "POST", "/files", key(api) | {"Content-Type": kind}, body)
    assert (api.send(headers={"Cookie": cookie}).upstream["cookie"] is None) == is_login


@pytest.mark.parametrize("before", [0, 100_000, 2_000_000])
@pytest.mark.parametrize(("name", "is_login"), [(b"password", True), (b"comment", False)])
def test_a_login_is_found_anywhere_in_an_upload_of_which_little_is_kept(before, name, is_login):
    body = b'{"a": "%b", "%b": "x", "b": "%b"}' % (b"a" * before, name, b"b" * before)
    search = UploadSearch(b"\r\nContent-Type: application/json\r\n", [])
    for start in range(0, len(body), 5003):
        search.feed(body[start : start + 5003])
        assert search.buffered <= 2**19
    assert search.found is is_login


def test_a_sealed_token_is_not_compiled_together_with_the_hosts_secrets(drive):
    driver = drive(allow=[rule()], secrets={"API_KEY": secret()})
    reply = driver.send(headers=bearer(get_token(driver)), reply=Reply(ACCESS.encode())).reply
    assert reply.body == b"*" * len(ACCESS)
    assert {*driver.sandbox.matchers} == {(SECRETS["API_KEY"].encode(),), (ACCESS.encode(),)}
