"""At a secret's hosts, nobody else's account can be used.

The tables are in tests/exchange/test_whose_credential.py.
"""

import base64

from tests.support.canary import SECRETS
from tests.support.checks import assert_refused

THEIRS = "their-key-0123456789"
BASIC = "Basic " + base64.b64encode(f"them:{THEIRS}".encode()).decode()


def test_someone_else_s_credential_is_refused_and_flagged(gate, api, connect):
    reply = connect(api).request("POST", "/", {"Authorization": BASIC}, b"loot")
    assert_refused(gate, reply, "foreign_credential", flagged=True, port=api.port)
    assert api.untouched
    assert connect(api).request("POST", "/", {"X-Api-Key": gate.placeholder()}, b"x").status == 200


def test_anonymous_requests_pass_without_their_cookies(gate, api, connect):
    assert connect(api).request(headers={"Cookie": "session=theirs"}).status == 200
    assert api.requests[0]["cookie"] is None


def test_a_rule_can_opt_out_for_its_own_paths(gate, origins):
    api = origins.https()
    rules = [api.rule(), api.rule(paths=["/lfs/**"], foreign_credentials="allow")]
    gate.load(allow=rules, secrets={"API_KEY": api.secret()})
    headers = {"Authorization": BASIC, "Cookie": "a=b", "X-Api-Key": gate.placeholder()}
    assert_refused(gate, gate.open(api).request("GET", "/api", headers), "foreign_credential")
    assert api.untouched
    assert gate.open(api).request("GET", "/lfs/a", headers).status == 200
    seen = [api.requests[0][name] for name in headers]
    assert seen == [BASIC, "a=b", SECRETS["API_KEY"]]


def test_inject_leaves_an_upload_token_where_a_rule_allows_foreign_credentials(gate, origins):
    api = origins.https()
    rules = [api.rule(), api.rule(paths=["/lfs/**"], methods=["PUT"], foreign_credentials="allow")]
    secret = api.secret(inject={"header": "Authorization", "value": "Bearer {secret}"})
    gate.load(allow=rules, secrets={"API_KEY": secret})
    real, theirs = f"Bearer {SECRETS['API_KEY']}", {"Authorization": BASIC}
    for method, path, headers, arrives in [
        ("PUT", "/lfs/a", theirs, BASIC),
        ("PUT", "/lfs/b", {}, real),
        ("PUT", "/lfs/c", {"Authorization": f"Bearer {gate.placeholder()}"}, real),
        ("GET", "/lfs/d", theirs, real),
        ("PUT", "/api", theirs, real),
    ]:
        assert gate.open(api).request(method, path, headers).status == 200
        assert api.requests[-1].all("authorization") == [arrives]
    assert not gate.event(port=api.port, path="/lfs/a").get("secrets")
