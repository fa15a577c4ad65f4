"""Values that never change are kept with a sandbox, and serve only the request that they fit."""

from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import loads
from gatekeeper.proxy.activities import Activities
from gatekeeper.reasons import Reason
from tests.exchange.driver import rule, secret
from tests.support.canary import SECRETS
from tests.support.gate import policy_text

KEY, OTHER_KEY = SECRETS["API_KEY"], SECRETS["OTHER_KEY"]
INJECT = {"header": "X-Key", "value": "{secret}"}


def sent(driver, headers=(), target="/", url="https://api.test"):
    upstream = driver.send("GET", target, headers, url=url).assert_allowed()
    return {name.lower(): value for name, value in upstream.headers}


def test_requests_that_share_an_entry_keep_their_own_lines(api):
    for number in "12":
        headers = {"X-Api-Key": api.placeholder(), "X-Trace": number}
        assert sent(api, headers) == {"host": "api.test", "x-api-key": KEY, "x-trace": number}
    assert len(api.sandbox.fetched) == 1
    assert sent(api) == {"host": "api.test"}
    assert sent(api, {"Authorization": f"Bearer {api.placeholder()}"}) == {
        "host": "api.test",
        "authorization": f"Bearer {KEY}",
    }


def test_each_site_and_path_gets_only_its_own_secret(drive):
    secrets = {
        "API_KEY": secret(inject=INJECT, paths=["/in"]),
        "OTHER": secret("OTHER_KEY", "api.test:8443", inject=INJECT),
    }
    driver = drive(allow=["api.test", "api.test:8443"], secrets=secrets)
    for _ in range(2):
        assert sent(driver, target="/in")["x-key"] == KEY
        assert "x-key" not in sent(driver, target="/out")
        assert sent(driver, target="/in", url="https://api.test:8443")["x-key"] == OTHER_KEY


def test_a_cookie_is_kept_only_on_the_path_whose_rule_allows_it(drive):
    allow = [rule(paths=["/open"], foreign_credentials="allow"), rule(paths=["/closed"])]
    driver = drive(allow=allow, secrets={"API_KEY": secret()})
    for _ in range(2):
        assert sent(driver, {"Cookie": "a=b"}, "/open")["cookie"] == "a=b"
        assert "cookie" not in sent(driver, {"Cookie": "a=b"}, "/closed")


def test_another_sandbox_under_the_same_policy_cannot_use_the_placeholder(api):
    headers = {"X-Api-Key": api.placeholder()}
    assert sent(api, headers)["x-api-key"] == KEY
    api.sandbox = SandboxIdentity("another", api.sandbox.policy, b"key")
    api.send(headers=headers).assert_refused("foreign_credential")


def test_a_new_policy_brings_its_own_value(drive):
    driver = drive(allow=["api.test"], secrets={"API_KEY": secret(inject=INJECT)})
    assert sent(driver)["x-key"] == KEY
    secrets = {"API_KEY": secret("OTHER_KEY", inject=INJECT)}
    driver.sandbox.adopt(loads(policy_text(allow=["api.test"], secrets=secrets)))
    assert not driver.sandbox.fetched
    assert sent(driver)["x-key"] == OTHER_KEY


def test_nothing_is_kept_at_a_site_with_a_value_that_can_change(drive, tmp_path):
    file = tmp_path / "key"
    secrets = {"API_KEY": secret(), "FILE": secret(inject=INJECT) | {"from": f"file:{file}"}}
    driver = drive(allow=["api.test"], secrets=secrets)
    for value in ("the-first-value", "the-second-and-longer-value"):
        file.write_text(value)
        assert sent(driver)["x-key"] == value
    assert not driver.sandbox.fetched


def test_credentials_that_never_recur_are_not_kept(drive):
    driver = drive(allow=["api.test"], secrets={"API_KEY": secret(**{"in": ["query:key"]})})
    upstream = driver.send("GET", f"/?key={driver.placeholder()}").assert_allowed()
    assert upstream.target.startswith("/?key=") and driver.placeholder() not in upstream.target
    assert not driver.sandbox.fetched


def test_a_sandbox_that_is_ended_lets_go_of_its_values(drive):
    driver = drive(allow=["api.test"], secrets={"OTHER": secret("OTHER_KEY", inject=INJECT)})
    assert sent(driver)["x-key"] == OTHER_KEY
    assert driver.sandbox.fetched and driver.sandbox.matchers
    Activities().end([driver.sandbox], Reason.REVOKED)
    assert not (driver.sandbox.fetched or driver.sandbox.matchers)


def test_an_entry_pays_for_the_site_that_it_keeps_alive(drive):
    allow = [rule("*.many.test", paths=[f"/api/{n}/*/items/**" for n in range(30)])]
    driver = drive(allow=allow, secrets={"API_KEY": secret(host="*.many.test")})
    sent(driver, target="/api/0/a/items/b", url="https://a.many.test")
    site = driver.sandbox.policy.site("https", "a.many.test", 443)
    assert driver.sandbox.fetched_share.size > site.rules.cache_bytes > 2**16
