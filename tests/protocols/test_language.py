"""`git:`, `graphql:`, `mcp:` and `forward:` in the loader and in the commands that review."""

import json
from functools import partial
from pathlib import Path

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.cli.policy import app
from gatekeeper.policy import PolicyError, load, loads, parse_request
from gatekeeper.policy.loading.schema import schema
from gatekeeper.policy.render import entry, flow
from gatekeeper.review.diff import diff
from gatekeeper.review.learn import learn
from gatekeeper.review.lint import lint
from gatekeeper.review.proposal_text import as_yaml
from gatekeeper.review.traffic import LoggedEvent, replay
from gatekeeper.translate.convert import acl_to_policy, opened_ports
from gatekeeper.translate.exporter import export_policy
from gatekeeper.translate.table import DIALECTS
from gatekeeper.translate.vendor_policy import VendorPolicy

GIT = "{host: a.test, git: {repos: [o/r], push: [refs/heads/agent/**]}}"
GRAPHQL = "{host: a.test, graphql: {mutations: [open]}}"
MCP = "{host: a.test, mcp: {tools: [get_*]}}"
FORWARD = "{host: a.test, forward: 'https://m.test/npm'}"


def build(text, **params):
    return load(Path("p.yaml"), params, lambda path: text.encode())


def allowing(*rules, rest=""):
    return build(f"allow: [{', '.join(rules)}]\n{rest}")


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("{host: a.test, git: {push: true}}", "needs repos"),
        ("{host: a.test, git: {repos: o/r, push: main}}", "refs/heads/main"),
        ("{host: a.test, git: {repos: o/**}}", "one * for each level"),
        ("{host: a.test, git: {repos: o/../x}}", "several ways"),
        ("{host: a.test, git: {repos: 'https://a.test/o/r'}}", "owner/name"),
        ("{host: a.test, git: {repos: o/r}, paths: [/x]}", "does not go with git"),
        ("{host: a.test, git: {repos: o/r, lfs: both}}", "not a value"),
        ("{host: a.test, git: {repos: o/r}, mcp: {}}", "two rules"),
        ("{host: a.test, graphql: true}", "has to be a mapping"),
        ("{host: a.test, graphql: {mutation: [a]}}", "mutations"),
        ("{host: a.test, graphql: {mutations: 'a, b'}}", "root field"),
        ("{host: a.test, graphql: {}, websocket: true}", "does not go with graphql"),
        ("{host: a.test, mcp: {}, paths: [/**]}", "endpoint's path"),
        ("{host: a.test, mcp: {}, tls: passthrough}", "opaque"),
        ("{host: 'tcp://a.test:22', git: {repos: o/r}}", "opaque"),
        ("{host: '*.a.test', forward: m.test}", "exact name"),
        ("{host: a.test, forward: '*.m.test'}", "not one URL"),
        ("{host: a.test, forward: 'https://me:pw@m.test'}", "password"),
        ("{host: a.test, forward: m.test, foreign_credentials: allow}", "never go to a mirror"),
        (f"{FORWARD}, {{host: a.test, forward: n.test}}", "one mirror"),
        (f"{FORWARD}, {{host: '*', tls: passthrough}}", "lead round"),
        (f"{FORWARD}, 'tcp://a.test:443'", "lead round"),
    ],
)
def test_a_rule_that_cannot_be_kept_does_not_load(rules, cause):
    with pytest.raises(PolicyError) as raised:
        allowing(rules)
    assert cause in str(raised.value)


def test_the_control_api_cannot_choose_a_mirror():
    with pytest.raises(PolicyError, match="policy file"):
        loads(f"allow: [{FORWARD}]", "api")
    text = b"params: [to]\nallow: [{host: a.test, forward: '${to}'}]"
    assert load(Path("p.yaml"), {"to": "m.test"}, lambda path: text).allow[0].forward
    with pytest.raises(PolicyError, match="control API"):
        load(Path("p.yaml"), {"to": "m.test"}, lambda path: text, untrusted=True)


@pytest.mark.parametrize(
    "rule",
    [
        *(GIT, GRAPHQL, MCP, FORWARD),
        "{host: a.test, git: {repos: o/*.git, fetch: false, push: true, delete: true, lfs: true}}",
        "{host: a.test, git: {repos: o/r, lfs: false, options: [ci.skip]}}",
        "{host: a.test, graphql: {queries: false, subscriptions: '*'}, methods: POST}",
        "{host: a.test, mcp: {tools: true, methods: [resources/*]}, paths: [/a, /b]}",
    ],
)
def test_a_rule_fits_the_schema_and_is_written_back_as_itself(rule):
    jsonschema.validate(yaml.safe_load(f"allow: [{rule}]"), schema())
    (loaded,) = allowing(rule).allow
    assert allowing(flow(entry(loaded))).allow == (loaded,)


@pytest.mark.parametrize(
    "asked",
    [
        "a.test/o/r push:refs/heads/main delete:refs/tags/v1 option:ci.skip",
        "a.test/o/r.git lfs:upload",
        "a.test/o/other fetch",
        "a.test/graphql mutation:open mutation:move",
        "a.test/mcp tool:put method:resources/read",
    ],
)
def test_the_offered_fix_allows_the_request_and_keeps_a_limit(asked):
    request = parse_request(asked)
    decision = allowing(GIT, GRAPHQL, MCP).decide(request)
    fixed = allowing(decision.fix)
    assert not decision.allowed and fixed.decide(request).allowed
    assert not fixed.decide(request._replace(actions=("other",))).allowed
    assert parse_request(str(request)) == request


@pytest.mark.parametrize(
    ("rules", "void"),
    [
        ((GIT, GRAPHQL, MCP), False),
        ((GIT, "{host: a.test, methods: [GET]}"), False),
        ((FORWARD.replace("}", ", methods: [GET]}"), "'*.test'"), False),
        ((GIT, "a.test"), True),
        ((GIT, "{host: '*.test', tls: passthrough}"), True),
        ((GIT, "{host: a.test, git: {repos: o/*, push: true}}"), True),
        ((GIT, "{host: a.test, methods: [POST], paths: [/*/*.git/git-receive-pack]}"), True),
        ((GIT, "{host: a.test, methods: [POST], paths: [/o/r.git/info/lfs/**]}"), True),
        ((GIT, "{host: b.test, forward: 'https://a.test/o'}"), True),
        ((GIT, "{host: b.test, forward: 'https://a.test/docs'}"), False),
        ((GIT, "{host: b.test, forward: a.test, methods: [GET]}"), False),
        ((GRAPHQL, "{host: a.test, methods: [POST]}"), True),
        ((GRAPHQL, "{host: a.test, methods: [GET]}"), False),
        (("{host: a.test, graphql: {queries: [viewer]}}", "{host: a.test, methods: [GET]}"), True),
        ((MCP, "{host: a.test, mcp: {tools: true}}"), True),
    ],
)
def test_check_fails_on_a_limit_that_another_rule_makes_void(rules, void):
    assert ("void-limit" in {finding.code for finding in lint(allowing(*rules))}) == void


@pytest.mark.parametrize(("mutation", "warns"), [("createPullRequest", False), ("updateRef", True)])
def test_check_warns_of_a_mutation_that_gets_round_a_push_limit(mutation, warns):
    api = f"{{host: api.github.com, graphql: {{mutations: [{mutation}]}}}}"
    findings = lint(allowing(GIT.replace("a.test", "github.com"), api))
    assert [finding.code for finding in findings] == ["push-bypass"] * warns


def test_check_warns_of_a_secret_for_a_host_that_its_mirror_replaces():
    for host, codes in (("a.test", ["secret-unreachable"]), ("m.test", [])):
        policy = allowing(FORWARD, rest=f"secrets: {{T: {{from: 'env:T', hosts: [{host}]}}}}")
        assert [finding.code for finding in lint(policy)] == codes


def test_only_at_its_endpoint_is_a_get_taken_for_mcp():
    policy = allowing(GIT, MCP)
    assert policy.decide(parse_request("GET a.test/mcp")).allowed
    fix = policy.decide(parse_request("GET a.test/page")).fix
    assert fix == "{host: a.test, methods: [GET], paths: [/page]}"


def test_no_fix_is_offered_that_would_open_every_ref():
    assert allowing(GIT).decide(parse_request("a.test/o/other push:refs/heads/a%b")).fix is None


def changes(old, new):
    return [(change.kind, *map(str, change.examples)) for change in diff(old, new)]


def test_diff_names_the_action_and_sees_what_only_a_merged_rule_allows():
    other, merged = GRAPHQL.replace("open", "shut"), GRAPHQL.replace("open", "open, shut")
    post = "POST https://a.test/graphql"
    ((kind, *examples),) = changes(allowing(GRAPHQL), allowing(merged))
    assert kind == "allowed" and f"{post} mutation:shut" in examples
    ((kind, *examples),) = changes(allowing(GRAPHQL, other), allowing(merged))
    assert kind == "allowed" and f"{post} mutation:shut mutation:open" in examples


def test_diff_takes_any_change_of_destination_for_a_widening():
    direct, forwarded = allowing("a.test"), allowing("{host: a.test, forward: m.test}")
    for old, new in ((direct, forwarded), (forwarded, direct)):
        assert [(c.kind, c.widens) for c in diff(old, new)] == [("destination_changed", True)]


def test_learn_and_replay_use_the_logged_actions():
    def seen(path, *actions):
        place = ("a.test", 443, "POST", path)
        return LoggedEvent("https", "would_deny", "action_not_allowed", *place, actions=actions), 1

    base = allowing(GIT, GRAPHQL, MCP)
    wanted = [seen("/o/r.git/git-receive-pack", "push:refs/heads/a"), seen("/mcp", "tool:put")]
    wanted += [seen("/graphql", "mutation:a"), seen("/graphql", "mutation:b", "query:c")]
    odd = [seen("/mcp", "tool:*"), seen("/mcp", "tool:a", "..."), seen("/graphql", "other")]
    proposal = learn(wanted + odd, base, 50)
    learnt = build(as_yaml(proposal))
    assert [rule.protocol.name for rule in learnt.allow] == ["git", "mcp", "graphql"]
    assert proposal.left_out.total() == len(odd)
    assert set(replay(base, learnt, wanted + odd).allowed) == {str(s.request) for s, _ in wanted}


def run(tmp_path, rules, command, *arguments):
    file = tmp_path / "p.yaml"
    file.write_text(f"allow: [{', '.join(rules)}]")
    return CliRunner().invoke(app, ["policy", command, str(file), *arguments])


def test_explain_takes_actions_and_shows_the_mirror(tmp_path):
    assert run(tmp_path, [GIT], "explain", "a.test/o/r", "push:refs/heads/agent/x").exit_code == 0
    refused = run(tmp_path, [GIT], "explain", "a.test/o/r", "push:refs/heads/main")
    assert refused.exit_code == 1 and "No rule allows push:refs/heads/main" in refused.output
    for slip in ("push:main", "psh:refs/heads/main"):
        assert run(tmp_path, [GIT], "explain", "a.test/o/r", slip).exit_code == 2
    shown = run(tmp_path, [FORWARD], "explain", "a.test/pkg", "--format=json")
    assert json.loads(shown.output)["forwarded_to"] == "https://m.test/npm"


@pytest.mark.parametrize("widen", [False, True])
def test_an_export_leaves_these_rules_out(widen):
    rules = [rule.replace("a.test", "a.example") for rule in (GIT, GRAPHQL, MCP)]
    policy = allowing(*rules, FORWARD.replace("a.test", "f.example"), "plain.example")
    for dialect in (each for each in DIALECTS.values() if each.write):
        exported = export_policy(dialect, policy, widen=widen)
        assert "a.example" not in exported.text and "plain.example" in exported.text + str(
            exported.losses
        )
        assert sum("nothing like" in loss.message for loss in exported.losses) == 4


def test_an_export_of_a_read_only_preset_still_fetches():
    dialect = DIALECTS["vercel"]
    exported = export_policy(dialect, build("include: [github-read]"), widen=True)
    entries = VendorPolicy(dialect, exported.text, Path("export")).entries
    least = acl_to_policy(entries, partial(opened_ports, names=dialect.opens)).policy
    assert least.decide(parse_request("github.com/acme/app.git fetch")).allowed


def test_an_export_opens_no_direct_way_to_a_forwarded_host():
    policy = allowing(FORWARD.replace("a.test", "f.b.example"), "'*.b.example'", "plain.example")
    for dialect in (each for each in DIALECTS.values() if each.write):
        entries = VendorPolicy(dialect, export_policy(dialect, policy).text, Path("export")).entries
        widest = acl_to_policy(entries, partial(opened_ports, names=dialect.opens_at_most)).policy
        assert not widest.decide(parse_request("f.b.example")).allowed, dialect.title
