"""A setting that loads and does nothing is an error of `policy check`."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gatekeeper.cli.policy import app


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(*words):
    result = CliRunner().invoke(app, ["policy", "check", *words, "--format=json"])
    findings = json.loads(result.stdout)["findings"]
    return result.exit_code, [(each["code"], each["cause"]) for each in findings]


def checked(text, *options):
    Path("p.yaml").write_text(text)
    return check("p.yaml", *options, *["--param=p=x"] * ("params" in text and not options))


def rule(keys):
    return f"allow: {{host: a.test, {keys}}}"


def secret(keys, name="K", source="api", allow="a.test"):
    return f"allow: {allow}\nsecrets: {{{name}: {{from: {source}, hosts: a.test, {keys}}}}}"


def sourced(source):
    return secret("", source=f"{{{source}}}")


VAULT = "vault: 'https://v.test', path: p, role: r"
OAUTH = "oauth2: 'https://o.test', client_id: c, refresh_token: 'env:R', client_auth: post"
AWS = "aws: {services: %s, regions: eu-west-1, copy: true}", "AWS_SECRET_ACCESS_KEY"
REVEAL = "reveal_credentials: true"
FILE = "{path: %s, template: '{secret}', variable: %s}"
MIRROR = "{host: a.test, forward: m.test, methods: GET}"


@pytest.mark.parametrize(
    ("without_effect", "with_effect"),
    [
        ("params: p\n" + rule("paths: /p"), "params: p\n" + rule("paths: '/${p}'")),
        (
            "include: {preset: huggingface, private: 10.0.0.0/8}",
            "include: {preset: npm, url: 'https://m.test', private: 10.0.0.0/8}",
        ),
        (
            "allow: [{host: x.a.test, tls: inspect}, {host: .a.test, tls: passthrough}]",
            "allow: [{host: x.a.test, tls: passthrough}, {host: .a.test, tls: inspect}]",
        ),
        (rule("private: 8.8.8.0/24"), rule("private: 10.0.0.0/8")),
        ("allow: {host: 'http://a.test', http2: true}", rule("http2: true")),
        (rule("methods: CONNECT"), rule("methods: GET")),
        (rule("git: {repos: o/r, delete: true}"), rule("git: {repos: o/r, push: on, delete: on}")),
        (rule("git: {repos: o/r, fetch: no, lfs: true}"), rule("git: {repos: o/r, lfs: true}")),
        (rule("git: {repos: o/r, options: x}"), rule("git: {repos: o/r, push: on, options: x}")),
        (rule("mcp: {methods: tools/call}"), rule("mcp: {methods: prompts/get}")),
        (rule("mcp: {tools: a}, methods: GET"), rule("mcp: {tools: a}, methods: POST")),
        ("{allow: x.a.test, deny: .a.test}", "{allow: .a.test, deny: x.a.test}"),
        (f"allow: [{MIRROR}, a.test]", f"allow: [{MIRROR}, .a.test]"),
        (secret("methods: TRACE"), secret("methods: GET")),
        (
            secret("paths: /v2/**", allow="{host: a.test, paths: /v1/**}"),
            secret("paths: /v1/a", allow="{host: a.test, paths: /v1/**}"),
        ),
        (secret("in: websocket, methods: POST"), secret("in: websocket, methods: GET")),
        (secret(AWS[0] % "sqs", AWS[1]), secret(AWS[0] % "s3", AWS[1])),
        (secret(AWS[0] % "[s3, sts]", AWS[1]), secret(AWS[0] % f"[s3, sts], {REVEAL}", AWS[1])),
        (secret(AWS[0] % f"s3, {REVEAL}", AWS[1]), secret(AWS[0] % "s3", AWS[1])),
        (
            "deny: {host: a.test, methods: CONNECT, paths: /a}",
            "deny: {host: a.test, methods: CONNECT}",
        ),
        (secret(f"files: {FILE % ('a', 'K')}"), secret(f"files: {FILE % ('a', 'V')}")),
        (
            secret(f"files: [{FILE % ('a', 'V')}, {FILE % ('a/b', 'W')}]"),
            secret(f"files: [{FILE % ('a', 'V')}, {FILE % ('b', 'W')}]"),
        ),
        (sourced(f"{VAULT}, token: 'env:T'"), sourced(f"{VAULT}, jwt: 'env:T'")),
        (sourced(OAUTH), sourced(f"{OAUTH}, client_secret: 'env:S'")),
        (sourced("command: x, uses: api"), sourced("command: x, uses: 'env:A'")),
        ("tests: {deny: 8.8.8.8, address: 10.0.0.1}", "tests: {deny: a.test, address: 10.0.0.1}"),
        (
            "tests: {deny: 'tcp://a.test:22', foreign_credential: true}",
            "tests: {deny: a.test, foreign_credential: true}",
        ),
    ],
)
def test_a_setting_without_effect_is_an_error_and_its_twin_is_not(without_effect, with_effect):
    code, findings = checked(without_effect)
    assert code == 1 and "no-effect" in dict(findings)
    assert checked(with_effect)[0] == 0


@pytest.mark.parametrize(("paths", "warns"), [("/o/r/**", True), ("/o/r/**, /o/r.git/**", False)])
def test_a_deny_of_one_spelling_of_a_repository_is_pointed_out(paths, warns):
    _, findings = checked(rule("git: {repos: o/*}") + f"\ndeny: {{host: a.test, paths: [{paths}]}}")
    assert [code for code, _ in findings] == ["narrow-deny"] * warns


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (secret("", source="'file:/s/${p}'"), "control API"),
        (secret("inject: {header: '${p}'}", source="'env:K'"), "cannot decide"),
        (rule("forward: '${p}'"), "control API"),
    ],
)
def test_check_for_a_gateway_refuses_what_the_gateway_would(text, cause):
    assert checked(f"params: p\n{text}", "--param=p=x", "--strict")[0] == 0
    for given in ([], ["--param=p=x"]):
        code, findings = checked(f"params: p\n{text}", "--gateway", *given)
        assert code == 2 and cause in dict(findings)["invalid"]


def test_check_takes_a_gateways_folder_and_needs_no_params_for_it():
    Path("teams/shared").mkdir(parents=True)
    assert check("teams")[0] == 2
    Path("teams/a.yaml").write_text("params: p\n" + rule("paths: '/${p}'"))
    Path("teams/shared/part.yaml").write_text("not: a policy")
    assert check("teams", "--gateway") == (0, [])
    Path("teams/a.yml").write_text("")
    code, findings = check("teams", "--gateway")
    assert code == 2 and "as well" in dict(findings)["invalid"]
