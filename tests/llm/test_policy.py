"""`llm:` in the policy language, and in each command that reviews a policy."""

import json
import subprocess

import jsonschema
import pytest
import yaml

from gatekeeper.exchange.described import OfflineJudge
from gatekeeper.policy import PolicyError, load, loads, parse_request
from gatekeeper.policy.loading.schema import schema
from gatekeeper.policy.render import entry, flow
from gatekeeper.review.diff import diff
from gatekeeper.review.lint import lint
from tests.support.gate import GATEKEEPER

RULE = "{host: api.test, llm: anthropic}"
FETCHING = "{host: api.test, llm: {api: anthropic, tools: [web_fetch]}}"
PROMPT = "POST api.test/v1/messages"


def policy(*allow, more=""):
    text = f"allow: [{', '.join(allow)}]\n{more}".encode()
    return load("policy.yaml", read=lambda path: text)


def decide(policy, text):
    request = parse_request(text)
    decision = OfflineJudge(policy).judge(request).decision
    assert request.query or policy.decide(request).allowed == decision.allowed
    return decision


@pytest.mark.parametrize(
    "rule", [RULE, FETCHING, "{host: a.test, llm: {api: openai, tools: true}}"]
)
def test_a_rule_is_written_back_as_it_was_and_fits_the_schema(rule):
    assert flow(entry(policy(rule).allow[0])) == rule
    jsonschema.validate({"allow": [yaml.safe_load(rule)]}, schema())


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("llm: antropic", "Did you mean 'anthropic'?"),
        ("llm: {tools: [web_fetch]}", "llm: needs api:"),
        ("llm: {api: anthropic, tools: [web_fetch_20250910]}", "Write web_fetch."),
        ("llm: {api: gemini, tools: [urlContext]}", "not a kind of hosted tool"),
        ("llm: openai, mcp: {}", "Write two rules."),
        ("llm: openai, tls: passthrough", "cannot be enforced"),
    ],
)
def test_a_mistake_is_named(keys, said):
    with pytest.raises(PolicyError, match=said):
        policy(f"{{host: api.test, {keys}}}")


@pytest.mark.parametrize(
    ("allow", "more", "asked", "allowed"),
    [
        ("", "", "", True),
        ("d.test", "", "get:https://d.test/a post:https://d.test/a", True),
        ("d.test", "", "get:https://d.test/a get:http://d.test/a", False),
        ("d.test", "deny: {host: d.test, paths: /a}", "get:https://d.test/x/../a", False),
        ("{host: d.test, methods: GET}", "", "post:https://d.test/", False),
        ("{host: d.test, mcp: {tools: true}}", "", "post:https://d.test/mcp", False),
        ("{host: d.test, forward: 'https://m.test'}", "", "get:https://d.test/", False),
        ("{host: d.test, foreign_credentials: deny}", "", "post:https://d.test/", True),
        ("{host: d.test, foreign_credentials: deny}", "", "post+login:https://d.test/", False),
        ("", "", "post:https://api.test/v1/messages", False),
        ("", "", "hosted:web_fetch", False),
        (FETCHING, "", "hosted:web_fetch", True),
        (FETCHING, "", "hosted:web_fetch@d.test", True),
        (FETCHING, "", "hosted:web_fetch get:https://d.test/", False),
        ("{host: .d.test, methods: GET}", "", "hosted:web_fetch@d.test", True),
        ("{host: .d.test, methods: GET}", "", "hosted:shell@d.test", False),
        ("d.test, '*.d.test'", "", "hosted:shell@d.test", True),
        ("d.test", "", "hosted:web_fetch@d.test", False),
        ("{host: .d.test, paths: /docs/**}", "", "hosted:web_fetch@d.test", False),
        (".d.test", "deny: paste.d.test", "hosted:web_fetch@d.test", False),
        (".d.test", "deny: paste.d.test", "hosted:web_fetch@docs.d.test", True),
    ],
)
def test_the_whole_policy_judges_what_the_provider_would_contact(allow, more, asked, allowed):
    judged = policy(RULE, *filter(None, [allow]), more=more)
    assert decide(judged, f"{PROMPT} {asked}").allowed == allowed


@pytest.mark.parametrize(
    ("asked", "allowed"),
    [
        ("GET api.test/v1/models?limit=1", True),
        ("POST api.test/v1/messages?beta=true", True),
        ("POST api.test/v1/messages?beta=true hosted:web_fetch", False),
        ("POST api.test/v1/messages?image_url=x", False),
        ("POST api.test/v1/sessions", False),
        ("POST api.test/v1/messages other", False),
    ],
)
def test_a_test_gets_the_gates_verdict(asked, allowed):
    assert decide(policy(RULE), asked).allowed == allowed


@pytest.mark.parametrize(
    ("asked", "fix"),
    [
        ("get:https://d.test/a.png", "{host: d.test, methods: [GET], paths: [/a.png]}"),
        ("post:https://d.test/hook", "{host: d.test, methods: [POST], paths: [/hook]}"),
        ("post:https://d.test/mcp", "{host: d.test, methods: [POST], paths: [/mcp]}"),
        ("hosted:web_fetch@d.test", '{host: ".d.test", methods: [GET]}'),
        (
            "hosted:web_fetch",
            "{host: api.test, methods: [POST], paths: [/v1/messages], "
            "llm: {api: anthropic, tools: [web_fetch]}}",
        ),
    ],
)
def test_a_refusal_offers_the_narrowest_rule(asked, fix):
    assert decide(policy(RULE), f"{PROMPT} {asked}").fix == fix
    assert decide(policy(RULE, fix), f"{PROMPT} {asked}").allowed


def test_the_rule_offered_for_a_providers_own_host_reads_prompts():
    assert "llm: openai" in decide(policy(), "POST api.openai.com/v1/responses").fix


def test_it_does_not_undo_another_protocols_limit():
    both = policy(RULE, "{host: api.test, paths: /v1/messages/mcp, mcp: {}}")
    assert not decide(both, "POST api.test/v1/messages/mcp llm:anthropic").allowed
    assert decide(both, PROMPT).allowed


@pytest.mark.parametrize(
    ("old", "new", "example"),
    [
        (RULE, "api.test", "other"),
        (RULE, FETCHING, "llm:anthropic hosted:web_fetch"),
        (
            FETCHING,
            "{host: api.test, llm: {api: anthropic, tools: true}}",
            "llm:anthropic hosted:x",
        ),
    ],
)
def test_dropping_the_key_or_adding_a_tool_is_a_widening(old, new, example):
    [change] = diff(policy(old), policy(new))
    assert change.widens and str(change.examples[0]).endswith(example)
    assert not any(change.widens for change in diff(policy(new), policy(old)))


def test_reading_as_another_api_is_a_widening():
    assert diff(policy(RULE), policy("{host: api.test, llm: openai}"))[0].widens


@pytest.mark.parametrize(
    ("preset", "other", "is_void"),
    [
        ("anthropic", "'*'", True),
        ("anthropic", "{host: .anthropic.com, methods: POST}", True),
        ("anthropic", "{host: api.anthropic.com, paths: /v1/messages}", True),
        ("anthropic", "{host: api.anthropic.com, paths: /v1/*/batches}", True),
        ("anthropic", "{host: api.anthropic.com, tls: passthrough}", True),
        ("anthropic", "'tcp://api.anthropic.com:443'", True),
        ("anthropic", "{host: a.test, forward: 'https://api.anthropic.com/v1'}", True),
        ("anthropic", "{host: api.anthropic.com, methods: GET, paths: /api/**}", False),
        ("anthropic", "{host: api.anthropic.com, paths: /v1/skills/**}", False),
        (
            "anthropic",
            "{host: api.anthropic.com, paths: /v1/messages/**, llm: {api: anthropic, tools: true}}",
            False,
        ),
        ("openai", "{host: api.openai.com, methods: GET, websocket: true}", True),
        ("openai", "{host: api.openai.com, paths: /v1/audio/voices}", False),
        ("gemini", "{host: '*.googleapis.com', paths: '/v1/models/a:predict'}", True),
    ],
)
def test_check_reports_a_rule_that_lets_prompts_through_unread(preset, other, is_void):
    findings = lint(policy(other, more=f"include: {preset}"))
    assert any(each.level == "error" and each.code == "void-limit" for each in findings) == is_void


def test_check_names_the_rule_and_an_example():
    [finding] = lint(policy(RULE, "{host: api.test, paths: /v1/messages}"))
    assert "llm: is void: policy.yaml:1 allows any POST https://api.test/v1/messages" in str(
        finding.problem
    )


def run(*arguments):
    return subprocess.run([*GATEKEEPER, "policy", *arguments], capture_output=True, text=True)


def test_learn_proposes_the_key_its_tools_and_the_urls(tmp_path):
    event = {
        "time": "2030-01-01T00:00:00Z",
        "sandbox": "local",
        "client": "::1",
        "protocol": "https",
        "host": "api.test",
        "port": 443,
        "verdict": "deny",
    }
    event |= {"reason": "action_not_allowed", "method": "POST", "path": "/v1/messages"}
    event |= {"rule": None, "policy": None}
    actions = ["llm:anthropic", "hosted:web_fetch", "get:https://d.test/a.png"]
    (log := tmp_path / "audit.jsonl").write_text(json.dumps(event | {"actions": actions}) + "\n")
    learnt = loads(run("learn", log).stdout)
    assert decide(learnt, " ".join([PROMPT, *actions])).allowed
    assert not decide(learnt, f"{PROMPT} get:https://d.test/b.png").allowed


def test_an_export_drops_the_key_only_with_widen_and_says_so(tmp_path):
    (file := tmp_path / "policy.yaml").write_text(f"allow: [{RULE}]")
    strict, wide = (run("export", file, "--to", "e2b", *more) for more in ([], ["--widen"]))
    assert "api.test" not in strict.stdout and "--widen takes it" in strict.stderr
    assert "api.test" in wide.stdout and "the provider may fetch any URL" in wide.stderr
