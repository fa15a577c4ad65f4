"""Sealing on the wire: in both versions of HTTP, past an addon, and across a restart."""

import json

import pytest

from gatekeeper.broker.saved_login import SavedLogin
from tests.support.canary import issued
from tests.support.wire import Reply

JSON = {"Content-Type": "application/json"}
TOKENS = json.dumps({"access_token": issued()}).encode()


def get_token(gate, client):
    reply = client.request("POST", "/token", {"X-Api-Key": gate.placeholder()}, b"")
    assert reply.complete
    return {"Authorization": f"Bearer {json.loads(reply.body)['access_token']}"}


@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_token_is_sealed_and_a_broken_answer_is_refused(gate, origins, connect, in_pieces):
    def answer(body):
        return lambda request: Reply([body[:9], body[9:]] if in_pieces else body, JSON)

    api = origins.h2(answer(TOKENS))
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret()})
    client = connect(api)
    assert client.request("GET", "/me", get_token(gate, client)).status == 200
    assert api.requests[-1]["authorization"] == f"Bearer {issued()}"
    assert gate.event(path="/me")["secrets_sent"] == ["API_KEY"]

    api.respond = answer(TOKENS[:-1])
    assert client.request("POST", "/token", {}, b"").reason == "token_not_sealed"


def test_a_sealed_token_outlives_the_gate_and_no_addon_sees_the_real_one(
    start_gate, origins, tmp_path
):
    api = origins.https(lambda request: Reply(TOKENS, JSON | {"Set-Cookie": f"a={issued(1)}"}))
    addon = tmp_path / "tell.py"
    addon.write_text(
        "def response(flow):\n"
        "    seen = flow.response.content + bytes(flow.response.headers)\n"
        "    flow.response.headers['X-Seen'] = seen.hex()\n"
    )
    policy = {"allow": [api.rule()], "secrets": {"API_KEY": api.secret()}}
    gate = start_gate(policy, "--addon", addon)
    token = get_token(gate, gate.open(api))
    gate.stop()
    reply = gate.start().open(api).request("POST", "/token", token, b"")
    assert bytes.fromhex(reply["x-seen"]).count(b"gksealed") == 2
    assert api.requests[-1]["authorization"] == f"Bearer {issued()}"


@pytest.mark.parametrize("size", [100, 300_000])
@pytest.mark.parametrize(("field", "works"), [(b"name", True), (b"password", False)])
def test_a_cookie_after_a_streamed_upload(gate, origins, connect, size, field, works):
    api = origins.h2(lambda request: Reply(headers={"Set-Cookie": f"sid={issued()}"}))
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret()})
    client = connect(api)
    body = [b'{"file": "%b", "%b' % (b"a" * size, field[:2]), b'%b": "a"}' % field[2:]]
    headers = JSON | {"X-Api-Key": gate.placeholder(), "Expect": "100-continue"}
    cookie = client.request("POST", "/files", headers, body)["set-cookie"]
    client.request("GET", "/", {"Cookie": cookie})
    assert api.requests[-1]["cookie"] == (f"sid={issued()}" if works else None)


def test_an_origins_401_renews_a_login_but_not_again_at_once(gate, origins):
    def issue(request):
        tokens = {"access_token": issued(len(issuer.requests)), "expires_in": 3600}
        return Reply(json.dumps(tokens).encode(), JSON)

    issuer = origins.http(issue, name="127.0.0.1")
    api = origins.https(lambda request: Reply(status=401))
    url = f"{issuer.url}/token"
    SavedLogin(gate.state_dir, url).save(issued(99), "client", {})
    gate.load(allow=[api.rule()], secrets={"LOGIN": api.secret() | {"from": {"login": url}}})
    for _ in range(3):
        gate.open(api).request("GET", "/", {"X-Api-Key": gate.placeholder("LOGIN")})
    first, second, third = (request["x-api-key"] for request in api.requests)
    assert first != second == third
