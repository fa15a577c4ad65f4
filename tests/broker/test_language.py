"""Sources, shapes and signing as a policy writes them."""

import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from gatekeeper.policy import PolicyError, load, loads
from gatekeeper.policy.loading.schema import schema
from gatekeeper.review.diff import diff

APP = "github_app: 1, private_key: env:PEM"
AWS = "aws: {services: [s3], regions: [eu-west-1]}"
DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "secrets.md").read_text() + (DOCS / "reference/sources.md").read_text()


def text(source="env:KEY", more="", host="api.test", name="AWS_SECRET_ACCESS_KEY"):
    return f"allow: [{host}]\nsecrets:\n  {name}: {{from: {source}, hosts: [{host}], {more}}}"


def secret(*args, **options):
    (found,) = loads(text(*args, **options)).secrets.values()
    return found


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{command: gh auth token | head}", "no shell runs this command"),
        ("{command: echo $TOKEN}", "no shell runs this command"),
        ('{command: "op read \'x"}', "quote in this command is not closed"),
        ("{command: []}", "needs command:"),
        ("{command: ['']}", "names no program"),
        ("{command: x, refresh: soon}", "Write 20s, 5m or 1h"),
        ("{command: x, refresh: 0s}", "Write 20s, 5m or 1h"),
        ("{command: x, feild: y}", "Did you mean 'field'"),
        ("command:gh", "Write {command: ...}"),
        ("{env: KEY}", "exactly one kind"),
        ("{command: x, vault: y}", "exactly one kind"),
        ("{vault: v.test, path: a}", "exactly one login"),
        ("{vault: v.test, path: a, jwt: env:J}", "needs role:"),
        ("{vault: 'http://v.test', path: a, token: env:T}", "on loopback only"),
        ("{vault: '*.v.test', path: a, token: env:T}", "URL of one server"),
        ("{vault: v.test, path: a, token: api}", "cannot differ between sandboxes"),
        ("{vault: v.test, path: a, token: hunter2}", "never the value"),
        ("{vault: 'https://me:hunter2@v.test', path: a, token: env:T}", "not a URL"),
        ("{aws_secret: a}", "needs region:"),
        ("{aws_secret: a, region: r, key_id: env:K}", "needs secret_key:"),
        ("{oauth2: l.test, client_id: a}", "needs client_secret:"),
        ("{google: env:KEY}", "needs scopes:"),
        (f"{{{APP}, repos: [a/b]}}", "needs permissions:"),
        (f"{{{APP}, repos: [a/b], permissions: {{}}}}", "needs permissions:"),
        (f"{{{APP}, repos: [], permissions: {{contents: read}}}}", "needs repos:"),
        (f"{{{APP}, repos: [a/..], permissions: {{contents: read}}}}", "OWNER/NAME"),
        (f"{{{APP}, repos: [a/b, c/d], permissions: {{contents: read}}}}", "one owner"),
    ],
)
def test_a_bad_source_is_explained(source, cause):
    with pytest.raises(PolicyError, match=re.escape(cause)) as error:
        secret(source)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"more": "aws: {services: [s3]}"}, "needs regions:"),
        ({"more": f"{AWS}, in: [path]"}, "does not go with aws:"),
        ({"more": AWS, "name": "AWS"}, "ends in SECRET_ACCESS_KEY"),
        ({"more": AWS, "host": "'*.s3.amazonaws.com'"}, "public suffix"),
        ({"more": AWS, "host": "s3.amazonaws.com"}, "serves every bucket"),
        ({"more": AWS, "host": "s3.dualstack.eu-west-1.amazonaws.com"}, "serves every bucket"),
        ({"more": "jwt: true, length: 40"}, "does not go with jwt:"),
        ({"more": "jwt: '{oops'"}, "a JSON object"),
        ({"more": "files: [{path: ../x, template: '{secret}'}]"}, "in the sandbox's home"),
        ({"more": "files: [{path: /etc/x, template: '{secret}'}]"}, "in the sandbox's home"),
        ({"more": "files: [{path: x, template: y}]"}, "has to hold {secret}"),
    ],
)
def test_a_bad_shape_is_explained(options, cause):
    with pytest.raises(PolicyError, match=re.escape(cause)):
        secret(**options)


def test_one_bucket_can_be_named_by_host_or_by_path():
    assert secret(more=AWS, host="s3-logs.s3.eu-west-1.amazonaws.com").signs
    assert secret(more=f"{AWS}, paths: [/mine/**]", host="s3.amazonaws.com").signs


def test_a_command_is_the_same_as_a_line_or_a_list():
    assert secret("{command: op read 'a b'}") == secret("{command: [op, read, a b], refresh: 5m}")


def test_a_secret_lists_all_that_its_source_reads(tmp_path):
    inner = "{command: ./token --now, uses: [file:~/.config/op, env:OP_SESSION]}"
    source = f"{{oauth2: l.test, client_id: a, client_secret: {inner}, refresh_token: file:r}}"
    (tmp_path / "policy.yaml").write_text(text(source))
    (found,) = load(tmp_path / "policy.yaml").secrets.values()
    assert found.source_variables == ("OP_SESSION",)
    assert set(found.source_files) == {Path.home() / ".config/op", tmp_path / "r"}
    assert found.source_commands == ((str(tmp_path / "token"), "--now"),)


def test_the_aws_sdks_own_login_is_listed(monkeypatch):
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "/run/token")
    found = secret("{aws_secret: a, region: r}")
    assert {Path.home() / ".aws", Path("/run/token")} <= set(found.source_files)
    assert "AWS_SESSION_TOKEN" in found.source_variables


@pytest.mark.parametrize(
    "source",
    [
        "{command: [cat, '${x}']}",
        "{vault: v.test, path: '${x}', token: env:T}",
        "{oauth2: l.test, client_id: a, client_secret: {command: 'cat ${x}'}}",
        "{google: 'file:/${x}', scopes: [a]}",
    ],
)
def test_a_param_from_the_control_api_chooses_no_source(tmp_path, source):
    (file := tmp_path / "policy.yaml").write_text(f"params: [x]\n{text(source)}")
    assert load(file, {"x": "a/b"}).secrets
    with pytest.raises(PolicyError, match="control API"):
        load(file, {"x": "a/b"}, untrusted=True)


def test_it_may_choose_a_tokens_repository(tmp_path):
    source = f"{{{APP}, repos: ['${{x}}'], permissions: {{contents: read}}}}"
    (file := tmp_path / "policy.yaml").write_text(f"params: [x]\n{text(source)}")
    (found,) = load(file, {"x": "a/b"}, untrusted=True).secrets.values()
    assert found.spec.repos == ("a/b",)


@pytest.mark.parametrize(
    ("old", "new", "kind", "shown"),
    [
        ("read", "write", "source_changed", "write"),
        ("a/b", "a/b, a/c", "source_changed", "a/c"),
        ("env:PEM", "{command: cat key}", "source_changed", "cat"),
        ("[s3]", "[s3, sts], reveal_credentials: true", "position_added", "eu-west-1/sts"),
        ("[s3]", "[s3, sts], reveal_credentials: true", "position_added", "reveal_credentials"),
        ("[s3]", "[s3], copy: true", "position_added", "copy"),
        ("eu-west-1, us-east-1", "eu-west-1", "position_removed", "us-east-1/s3"),
    ],
)
def test_diff_sees_a_changed_source_or_narrowing(old, new, kind, shown):
    before = text(f"{{{APP}, repos: [a/b], permissions: {{contents: read}}}}")
    if kind != "source_changed":
        before = text(more=AWS.replace("eu-west-1", "eu-west-1, us-east-1"))
    one, other = loads(before), loads(before.replace(old, new))
    changes = diff(one, other)
    assert {change.kind for change in changes} == {kind}
    assert any(shown in change.detail for change in changes)
    assert one.digest != other.digest


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", MANUAL, re.S))
def test_the_manuals_examples_load_and_fit_the_schema(tmp_path, example):
    (file := tmp_path / "policy.yaml").write_text(example)
    assert load(file, {"repo": "acme/app"}, spare_params=True).secrets
    jsonschema.validate(yaml.safe_load(example), schema())
