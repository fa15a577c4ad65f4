"""ssh:// and postgres:// in the policy, and in the commands that read one."""

import pytest

from gatekeeper.exchange.connection import Action, judge_target
from gatekeeper.exchange.described import OfflineJudge
from gatekeeper.net.synthetic import address_for, name_for
from gatekeeper.policy import PolicyError, loads, parse_request
from gatekeeper.policy.ceiling import CappedPolicy
from gatekeeper.policy.render import entry, flow
from gatekeeper.review.compare import compare
from gatekeeper.review.learn import learn
from gatekeeper.review.lint import lint
from gatekeeper.review.traffic import LoggedEvent
from gatekeeper.translate.exporter import export_policy
from gatekeeper.translate.table import DIALECTS

TEXT = """
allow:
  - {host: "ssh://git.test", git: {repos: [acme/*], push: [refs/heads/agent/**]}}
  - {host: "postgresql://db.test", users: [agent, "ro_*"], databases: [app, "café $1"]}
ask:
  - {host: "postgres://db.test", users: [admin]}
deny:
  - {host: git.test, paths: [/acme/secret/**, /acme/secret.git/**]}
  - {host: "postgres://db.test", users: [ro_root]}
  - {host: "*", paths: [/app/**]}
secrets:
  GIT_KEY: {from: ssh-agent, hosts: ["ssh://git.test"]}
  PGPASSWORD: {from: "env:PGPASSWORD", hosts: ["postgres://db.test"]}
"""


def policy(text):
    return loads(text, "policy.yaml")


def judged(loaded, text):
    return OfflineJudge(loaded).judge(parse_request(text))


@pytest.mark.parametrize(
    "text, reason",
    [
        ("ssh://git.test", "allowed"),
        ("ssh://git@git.test/acme/app.git", "allowed"),
        ("ssh://git.test/acme/app push:refs/heads/agent/x", "allowed"),
        ("ssh://git.test/acme/app push:refs/heads/main", "action_not_allowed"),
        ("ssh://git.test/other/app", "path_not_allowed"),
        ("ssh://git.test/acme/Secret.git", "denied"),
        ("ssh://git.test:2222/acme/app", "port_not_allowed"),
        ("tcp://git.test:22", "scheme_not_allowed"),
        ("https://git.test/acme/app fetch", "scheme_not_allowed"),
        ("postgres://agent@db.test/app", "allowed"),
        ("postgres://ro_x@db.test/caf%C3%A9%20$1", "allowed"),
        ("postgres://Agent@db.test/app", "path_not_allowed"),
        ("postgres://agent@db.test", "path_not_allowed"),
        ("postgres://x%2F..%2Fagent@db.test/app", "path_not_allowed"),
        ("postgres://ro_root@db.test/app", "denied"),
        ("postgres://admin@db.test/any", "approval_needed"),
    ],
)
def test_verdicts(text, reason):
    assert judged(policy(TEXT), text).decision.reason == reason


@pytest.mark.parametrize(
    "text", ["ssh://git.test/other/app push:refs/heads/x", "postgres://a%40b@db.test/c%20d"]
)
def test_a_fix_allows_the_request(text):
    fix = judged(policy(TEXT), text).decision.fix
    assert judged(policy(f"allow: [{fix}]"), text).decision.allowed
    assert str(parse_request(text)) == text


def test_rules_are_written_back_as_they_load():
    rules = policy(TEXT).allow
    assert policy(f"allow: {flow([entry(rule) for rule in rules])}").allow == rules


def test_a_secret_keeps_to_its_scheme():
    loaded = policy("""
      allow: ["ssh://git.test:443", git.test]
      secrets: {KEY: {from: "env:KEY", hosts: ["ssh://git.test:443"]}}
    """)
    assert judged(loaded, "ssh://git.test:443/a").secrets == ("KEY",)
    assert judged(loaded, "https://git.test/a").secrets == ()
    assert judge_target(loaded, "git.test", 443, False).action is Action.SNIFF


@pytest.mark.parametrize(
    "text, words",
    [
        ("allow: ['ssh://*.a.test']", "exact name"),
        ("allow: [{host: 'ssh://a.test', methods: [GET]}]", "methods: does not go"),
        ("allow: [{host: 'postgres://a.test', paths: [/a]}]", "paths: does not go"),
        ("allow: ['postgres://a.test/app']", "has a path"),
        ("allow: [{host: a.test, users: [a]}]", "is for postgres://"),
        ("deny: [{host: a.test, users: [a]}]", "is for postgres://"),
        ("allow: [{host: 'postgres://a.test', users: []}]", "is empty"),
        ("allow: [{host: 'postgres://a.test', users: 'a, b'}]", "one user"),
        ("allow: ['ssh://a.test', 'tcp://a.test:22']", "takes the port"),
        ("allow: [{host: a.test, forward: 'ssh://b.test'}]", "not one URL"),
        ("secrets: {A: {from: ssh-agent, hosts: [a.test]}}", "only ssh://"),
        ("secrets: {A: {from: 'env:A', hosts: [a.test, 'ssh://a.test']}}", "one scheme"),
        ("secrets: {A: {from: 'env:A', hosts: ['ssh://a.test'], in: [path]}}", "does not go"),
    ],
)
def test_mistakes_are_named(text, words):
    with pytest.raises(PolicyError, match=words):
        policy(text)


def test_check():
    assert [finding.problem for finding in lint(policy(TEXT))] == []
    void = "allow: ['postgres://a.test', {host: 'postgres://a.test', users: [a]}, 'ssh://a.test']"
    assert [finding.code for finding in lint(policy(void))] == ["void-limit", "no-secret"]


@pytest.mark.parametrize(
    "old, new, example",
    [
        ("users: [agent, ", "users: [agent, root, ", "postgres://root@db.test/app"),
        ('users: [agent, "ro_*"], ', "", "postgres://x@db.test/app"),
        (
            ", git: {repos: [acme/*], push: [refs/heads/agent/**]}",
            "",
            "ssh://git.test/x push:refs/heads/main",
        ),
        ("[acme/*]", "[acme/*, b/c]", "ssh://git.test/b/c fetch"),
        ("/**]}}", "/**, refs/tags/v]}}", "ssh://git.test/acme/x push:refs/tags/v"),
        ("users: [ro_root]", "users: [nobody]", "postgres://ro_root@db.test/app"),
    ],
)
def test_diff_shows_a_widening_and_its_reverse_as_none(old, new, example):
    narrow, wide = policy(TEXT), policy(TEXT.replace(old, new))
    changes = compare(narrow, wide).changes
    assert example in [str(each) for c in changes if c.widens for each in c.examples]
    assert not any(change.widens for change in compare(wide, narrow).changes)


def test_learn_proposes_what_was_used_and_no_more():
    ssh = LoggedEvent("ssh", "allow", "allowed", "git.test", 22, path="/acme/app.git")
    database = LoggedEvent("postgres", "allow", "allowed", "db.test", 5432)
    events = [ssh._replace(actions=(action,)) for action in ("fetch", "push:refs/heads/x")]
    events += [database._replace(user=user, database="app") for user in ("agent", "*")]
    events.append(database._replace(host="else.test", method="CANCEL"))
    assert [entry(each.rule) for each in learn([(e, 1) for e in events], None, 5).rules] == [
        {"host": "postgres://db.test", "users": ["agent"], "databases": ["app"]},
        {
            "host": "ssh://git.test",
            "git": {"repos": ["acme/app"], "push": ["refs/heads/x"], "lfs": False},
        },
    ]


def test_a_ceiling_limits_both():
    ceiling = "allow: [{host: 'ssh://git.test', git: {repos: [acme/app]}}, "
    ceiling += "{host: 'postgres://db.test', users: [agent]}]"
    capped = CappedPolicy(policy(TEXT), policy(ceiling))
    passes = ["ssh://git.test/acme/app", "postgres://agent@db.test/app"]
    fails = ["ssh://git.test/acme/b", "postgres://ro_x@db.test/app", "postgres://admin@db.test/a"]
    assert [judged(capped, text).decision.reason for text in passes] == ["allowed"] * 2
    assert [judged(capped, text).decision.reason for text in fails] == ["path_not_allowed"] * 3


def test_each_name_has_an_address_of_its_own():
    loaded = policy(TEXT)
    for name in ("git.test", "db.test"):
        assert name_for(loaded, address_for(loaded, name, 4)) == name


def test_an_export_leaves_them_out_and_says_so():
    for dialect in (each for each in DIALECTS.values() if each.write):
        exported = export_policy(dialect, policy(TEXT[: TEXT.index("ask:")]), widen=True)
        assert "git.test" not in exported.text and "db.test" not in exported.text
        assert len(exported.losses) == 2
