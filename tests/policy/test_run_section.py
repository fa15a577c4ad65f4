"""The `run:` section, optional secrets, and refs that a push rule leaves out."""

import jsonschema
import pytest
import yaml

from gatekeeper.control.catalog import read_template
from gatekeeper.policy import PolicyError, Request, loads
from gatekeeper.policy.loading.schema import schema
from gatekeeper.policy.render import entry, flow
from gatekeeper.review.compare import compare

WHOLE = """
include: [codex]
run:
  home: ~/agent
  env: {EDITOR: vi, JOBS: 4}
  read: [~/docs]
  write: ../library
  hide: [.env]
  publish: [3000, "8000:80"]
  host_ports: [5432]
  args: [--verbose]
"""


def test_a_policy_builds_on_a_profile_and_the_schema_knows_each_key():
    run = loads(WHOLE).run
    assert (run.home, run.agent, run.env) == ("~/agent", "codex", ("EDITOR=vi", "JOBS=4"))
    assert (run.read, run.write, run.hide) == (("~/docs",), ("../library",), (".env",))
    assert (run.publish, run.host_ports) == (((3000, 3000), (8000, 80)), (5432,))
    assert run.arguments_for("bash") == ["--verbose"]
    assert run.arguments_for("/opt/codex") == ["-c", "sandbox_mode=danger-full-access", "--verbose"]
    jsonschema.validate(yaml.safe_load(WHOLE), schema())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run: {host_port: 1}", "host_ports"),
        ("run: {host_ports: [0]}", "not a port"),
        ("run: {publish: ['1:2:3']}", "not a port"),
        ("run: {env: ['A B=c']}", "NAME=VALUE"),
        ("run: [home]", "has to be a mapping"),
        ("run: {args: {a: ['${x}']}}", "takes no param"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(PolicyError, match=message):
        loads(text)


@pytest.mark.parametrize(
    ("old", "new", "widens"),
    [
        ("{}", "{read: [~/docs]}", [True]),
        ("{}", "{write: [../x], host_ports: [5432], publish: [80], env: [A]}", [True] * 4),
        ("{}", "{home: project, discover: [git], agent: codex, args: [-x]}", [True] * 4),
        ("{}", "{hide: [.env]}", [False]),
        ("{hide: [.env]}", "{}", [True]),
        ("{read: [.github]}", "{}", [True]),
        ("{read: [/a/b], write: [/a]}", "{write: [/a]}", [True]),
        ("{read: [~/docs], host_ports: [1]}", "{}", [False, False]),
        ("{args: [-a, -b]}", "{args: [-b, -a]}", [True, False]),
        ("{write: [a, b/]}", "{write: [b, ./a]}", []),
    ],
)
def test_a_wider_section_is_a_widening(old, new, widens):
    changes, undecided = compare(loads(f"run: {old}"), loads(f"run: {new}"))
    assert ([change.widens for change in changes], undecided) == (widens, [])


@pytest.mark.parametrize("text", ["run: {read: [/]}", "include: [claude]"])
def test_a_gateway_refuses_it(tmp_path, text):
    (file := tmp_path / "p.yaml").write_text(text)
    with pytest.raises(PolicyError, match="a gateway does not make"):
        read_template(file)


def test_the_preset_gemini_is_still_the_api_alone():
    assert not loads("include: [gemini]").run
    assert loads("include: [gemini-cli]").run.agent == "gemini"


def test_a_secret_of_ones_own_replaces_that_of_a_profile():
    own = "{ANTHROPIC_API_KEY: {from: 'file:/key', hosts: [api.anthropic.com]}}"
    secret = loads(f"include: [claude]\nsecrets: {own}").secrets["ANTHROPIC_API_KEY"]
    assert (secret.source, secret.optional) == ("file:/key", False)


def pushing(*patterns):
    git = {"repos": ["a/b"], "push": list(patterns), "delete": True}
    return loads(f"allow: [{flow({'host': 'git.example', 'git': git})}]")


def test_a_push_rule_can_leave_refs_out():
    policy = pushing("refs/heads/**", "!refs/heads/main")

    def allows(*actions):
        path = "/a/b.git/git-receive-pack"
        request = Request("https", "git.example", 443, "POST", path, actions=actions)
        return policy.decide(request).allowed

    assert allows("push:refs/heads/main2", "delete:refs/heads/x/main")
    assert not allows("push:refs/heads/x", "push:refs/heads/main")
    assert not allows("delete:refs/heads/main")
    assert not allows("push:!refs/heads/main")
    assert loads(f"allow: [{flow(entry(policy.allow[0]))}]").allow == policy.allow
    for wider in pushing("refs/heads/**"), pushing("refs/heads/**", "!refs/heads/trunk"):
        assert any(change.widens for change in compare(policy, wider).changes)
    assert not any(c.widens for c in compare(pushing("refs/heads/**"), policy).changes)


def test_serve_starts_without_an_optional_secret_and_sends_no_placeholder(start_gate, origins):
    api = origins.https()
    secrets = {"API_KEY": api.secret("NOT_SET", optional=True)}
    gate = start_gate({"allow": [api.rule()], "secrets": secrets, "run": {"home": "project"}})
    assert gate.open(api).request("GET", "/", {"X-Api-Key": gate.placeholder()}).status >= 400
    assert gate.open(api).request().status == 200
    assert [request["x-api-key"] for request in api.requests] == [None]
