"""A ceiling holds for every kind of verdict."""

import pytest

from gatekeeper.exchange.described import OfflineJudge
from gatekeeper.policy import load, parse_request
from gatekeeper.policy.ceiling import CappedPolicy
from tests.support.canary import SECRETS
from tests.support.held import Held
from tests.support.waiting import wait_for

KEY = "secrets: {K: {from: 'env:K', hosts: [a.test, b.test]}}"
PROMPT = "POST a.test/v1/messages llm:anthropic"
PUSH = "POST a.test/acme/app.git/git-receive-pack push:refs/heads/"


def policy_of(text):
    return load("policy.yaml", read=lambda path: text.encode())


def capped(own, ceiling):
    return CappedPolicy(policy_of(own), policy_of(ceiling))


def allows(policy, text):
    """`text` is a request, then perhaps `at ADDRESS`, `with SECRET` or `foreign`."""
    text, _, secret = text.partition(" with ")
    text, _, address = text.partition(" at ")
    request = parse_request(text.removesuffix(" foreign"))
    request = request._replace(address=address or None, foreign=text.endswith(" foreign"))
    return OfflineJudge(policy).judge(request, secret or None).decision.allowed


@pytest.mark.parametrize(
    ("own", "ceiling", "within", "beyond"),
    [
        ("allow: ['*']", "allow: [a.test]", "GET a.test/", "GET b.test/"),
        ("allow: ['*']", "{allow: ['*'], deny: [b.test]}", "GET a.test/", "GET b.test/"),
        (
            "allow: ['tcp://a.test:20-30']",
            "allow: ['tcp://a.test:22']",
            "tcp://a.test:22",
            "tcp://a.test:23",
        ),
        ("allow: [a.test, 'tcp://b.test:443']", "allow: ['*']", "GET a.test/", "GET b.test/"),
        (
            "allow: [a.test]",
            "allow: [{host: a.test, methods: [GET]}]",
            "GET a.test/",
            "PUT a.test/",
        ),
        (
            "allow: [a.test]",
            "allow: [{host: a.test, methods: [POST]}]",
            "POST a.test/",
            "POST a.test/?_method=PUT",
        ),
        ("allow: [a.test]", "allow: [{host: a.test, paths: [/a]}]", "GET a.test/a", "GET a.test/b"),
        (
            "allow: [a.test]",
            "allow: [{host: a.test, websocket: false}]",
            "GET a.test/",
            "GET wss://a.test/",
        ),
        (
            "allow: [{host: a.test, tls: passthrough}]",
            "allow: [{host: a.test, paths: [/a]}]",
            "GET a.test/a",
            "GET a.test/b",
        ),
        (
            "allow: [{host: a.test, private: [10.0.0.0/8]}]",
            "allow: [{host: a.test, private: [10.1.0.0/16]}]",
            "GET a.test/ at 10.1.0.1",
            "GET a.test/ at 10.2.0.1",
        ),
        (
            "allow: [a.test, 10.0.0.0/8]",
            "allow: ['*']",
            "GET a.test/ at 93.184.216.34",
            "GET a.test/ at 10.2.0.1",
        ),
        (
            "allow: [a.test]",
            "{allow: ['*'], deny: [93.184.0.0/16]}",
            "GET a.test/ at 93.185.0.1",
            "GET a.test/ at 93.184.0.1",
        ),
        (
            "allow: [a.test]",
            "allow: [{host: a.test, foreign_credentials: deny}]",
            "GET a.test/",
            "GET a.test/ foreign",
        ),
        (
            "allow: [a.test]",
            "allow: [{host: a.test, git: {repos: [acme/app], push: [refs/heads/x]}}]",
            f"{PUSH}x",
            f"{PUSH}main",
        ),
        (
            "allow: [a.test, b.test, c.test]",
            "allow: [{host: a.test, llm: anthropic}, b.test]",
            f"{PROMPT} get:https://b.test/",
            f"{PROMPT} get:https://c.test/",
        ),
        (
            "allow: [{host: a.test, llm: anthropic}, b.test, c.test]",
            "allow: [a.test, b.test]",
            f"{PROMPT} get:https://b.test/",
            f"{PROMPT} get:https://c.test/",
        ),
        (
            "allow: [{host: a.test, llm: anthropic}, b.test, '*.b.test', c.test, '*.c.test']",
            "allow: [a.test, b.test, '*.b.test']",
            f"{PROMPT} hosted:web_fetch@b.test",
            f"{PROMPT} hosted:web_fetch@c.test",
        ),
        (
            "allow: [{host: a.test, forward: 'https://m.test/up'}]",
            "allow: [a.test, {host: m.test, paths: [/up/a]}]",
            "GET a.test/a",
            "GET a.test/b",
        ),
        (
            f"{{allow: ['*'], {KEY}}}",
            "{allow: ['*'], secrets: {OTHER: {from: 'env:K', hosts: [a.test]}}}",
            "GET a.test/ with K",
            "GET b.test/ with K",
        ),
        (
            f"{{allow: ['*'], {KEY}}}",
            "{allow: ['*'], secrets: {K: {from: api, hosts: [a.test], methods: [GET]}}}",
            "GET a.test/ with K",
            "PUT a.test/ with K",
        ),
        (
            "{allow: ['*'], secrets: {K: {from: 'file:/s/red/k', hosts: [a.test, b.test]}}}",
            "{allow: ['*'], secrets: {L: {from: 'file:/s/${label.team}/k', hosts: [a.test]}}}",
            "GET a.test/ with K",
            "GET b.test/ with K",
        ),
        (
            "allow: [{host: 'ssh://a.test', git: {repos: [acme/app], push: [refs/heads/**]}}]",
            "allow: [{host: 'ssh://a.test', git: {repos: [acme/app], push: [refs/heads/x]}}]",
            "ssh://a.test/acme/app.git push:refs/heads/x",
            "ssh://a.test/acme/app.git push:refs/heads/main",
        ),
        (
            "allow: ['postgres://a.test']",
            "allow: [{host: 'postgres://a.test', users: [agent]}]",
            "postgres://agent@a.test/app",
            "postgres://admin@a.test/app",
        ),
    ],
)
def test_what_a_policy_allows_beyond_the_ceiling_is_refused(own, ceiling, within, beyond):
    assert allows(policy_of(own), within) and allows(policy_of(own), beyond)
    assert allows(capped(own, ceiling), within)
    assert not allows(capped(own, ceiling), beyond)
    assert not allows(capped(KEY, ceiling), within)


def test_a_look_up_needs_both():
    own = "allow: [{host: x.a.test, dns: [TXT, MX]}, y.a.test, 'tcp://c.test:1-100']"
    policy = capped(own, "allow: [{host: x.a.test, dns: [MX]}, b.test, 'tcp://c.test:22']")
    names = "x.a.test", "y.a.test", "b.test", "c.test"
    assert [policy.lookup(name).allowed for name in names] == [True, False, False, True]
    assert policy.forwarded_types("x.a.test") == {"MX"}


def test_a_gateway_holds_added_rules_to_its_ceiling(make_gateway, tmp_path, origins, api, pki):
    ceiling, held = tmp_path / "ceiling.yaml", Held("tcp", origins)
    closed = origins.https(name="closed.test")
    gateway = make_gateway(f"--ceiling={ceiling}")

    def write_ceiling(*allow):
        gateway.write_named("ceiling", allow=list(allow))
        (gateway.policies / "ceiling.yaml").replace(ceiling)

    write_ceiling(api.rule(methods=["GET", "POST"]), held.rule)
    gateway.write_named("p", allow=[api.rule()], secrets={"API_KEY": api.secret()})
    grant = gateway.start().create("p", allow=[closed.rule(), held.rule])
    inside = gateway.inside(grant)
    assert inside.get(api, {"X-Api-Key": grant.env["API_KEY"]}).status == 200
    refusal = inside.get(api, method="DELETE")
    assert refusal.status == 403 and b"ceiling" in refusal.body
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert inside.open(api).request("POST", "/", form, b"_method=DELETE").status == 403
    assert [request["x-api-key"] for request in api.requests] == [SECRETS["API_KEY"]]
    assert inside.get(closed).status == 403 and closed.untouched

    assert held.open(inside, pki).carries()
    write_ceiling(api.rule())
    gateway.event(protocol="control", reason="policy_reloaded", policy_name="/ceiling")
    held.assert_ends()
    assert inside.get(api, method="DELETE").status == 200

    override = {"X-Original-URL": "/admin"}
    assert inside.get(api, override, "/public").status == 200
    write_ceiling(api.rule(paths=["/public"]))
    wait_for(lambda: inside.get(api, path="/admin").status == 403)
    assert inside.get(api, path="/public").status == 200
    assert inside.get(api, override, "/public").status == 400
