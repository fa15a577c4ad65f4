"""`policy explain` and `policy test` read a URL's query as the gate does."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.broker.placeholders import placeholder
from gatekeeper.cli.policy import app
from gatekeeper.policy import load

JSON = {"Content-Type": "application/json"}
BODIES = {
    "query:a": b'{"query":"{a}"}',
    "tool:a": b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a"}}',
}
REQUESTS = {
    "GET plain/x?page=2&method=DELETE&key=abc&_method=": True,
    "GET plain/x?_method=put": True,
    "GET plain/x?_method=DELETE": False,
    "GET plain/x?_method=PUT&_method=DELETE": False,
    "GET plain/x?a=1;%2EMethod[]=delete": False,
    "GET keyed/x?page=2&key=": True,
    "GET keyed/x?key=abc": False,
    "GET keyed/x?Api.Key=abc": False,
    "GET keyed/x?sig=abc": False,
    "GET moved/x?key=abc": True,
    "GET moved/x?_method=DELETE;key=abc": True,
    "GET read/o/r/info/refs?service=git-upload-pack": True,
    "GET read/o/r/info/refs?service=git-receive-pack": True,
    "GET read/o/r/info/refs?page=2": False,
    "GET read/graphql?query=%7Ba%7D": True,
    "GET read/graphql?query=%7Bb%7D query:a": False,
    "POST read/graphql?operationName=A query:a": True,
    "POST read/graphql?page=2 query:a": False,
    "POST read/mcp?session=1 tool:a": True,
    "POST read/mcp?method=x tool:a": False,
    "POST read/mcp?_method=DELETE tool:a": False,
}


def run(*words):
    return CliRunner().invoke(app, ["policy", *map(str, words)], catch_exceptions=False)


def test_both_commands_agree_with_a_real_gate(gate, origins, tmp_path):
    sites = {name: origins.https(name=f"{name}.test") for name in "plain keyed moved read".split()}
    plain, keyed, moved, read = sites.values()
    rules = [
        plain.rule(methods=["GET", "PUT"]),
        keyed.rule(),
        moved.rule(methods=["GET"], forward=keyed.url),
        read.rule(git={"repos": "o/r"}),
        read.rule(graphql={"queries": ["a"]}),
        read.rule(mcp={"tools": ["a"]}),
    ]
    policy = {"allow": rules, "secrets": {"API_KEY": keyed.secret(**{"in": "query:sig"})}}
    gate.load(**policy)
    (file := tmp_path / "p.yaml").write_text(yaml.safe_dump(policy))
    tests = []
    for line, allowed in REQUESTS.items():
        method, url, *actions = line.split()
        name, _, rest = url.partition("/")
        words = [method, f"{sites[name].url}/{rest}", *actions]
        sent = (JSON, BODIES[actions[0]]) if method == "POST" else ()
        receiver = keyed if name == "moved" else sites[name]
        before = len(receiver.requests)
        gate.open(sites[name]).request(method, f"/{rest}", *sent)
        assert len(receiver.requests) - before == allowed, line
        assert run("explain", file, *words).exit_code == (not allowed), line
        tests.append({"allow" if allowed else "deny": " ".join(words)})
    file.write_text(yaml.safe_dump(policy | {"tests": tests}))
    assert run("test", file).stdout == f"{len(REQUESTS)} passed, 0 failed\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "p.yaml").write_text(
        "allow: a.test\n"
        "secrets: {KEY: {from: 'env:KEY', hosts: a.test, methods: GET, in: 'query:key'}}\n"
        "tests:\n"
        "  - {allow: 'a.test/?key=mine', secret: KEY}\n"
        "  - {deny: 'a.test/?token=theirs', secret: KEY, reason: foreign_credential}\n"
        "  - {deny: 'a.test/?_method=PUT', secret: KEY, reason: secret_out_of_scope}\n"
    )
    return tmp_path / "p.yaml"


def test_the_value_at_a_named_secrets_own_key_is_its_placeholder(file):
    assert run("test", file).stdout == "3 passed, 0 failed\n"


def test_explain_shows_what_the_query_says_and_never_its_values(file):
    said = json.loads(run("explain", file, "a.test?key=abc&_method=put", "--format=json").stdout)
    assert said["request"] == "GET https://a.test/ as PUT with a foreign credential"


def test_a_query_that_cannot_be_judged_gets_no_verdict(file):
    own = placeholder(b"key", "local", load(file).secrets["KEY"])
    result = run("explain", file, f"a.test/?key={own}")
    assert result.exit_code == 2 and "placeholder" in result.stderr
    file.write_text(f"allow: a.test\ntests: {{allow: 'a.test/?key={own}'}}")
    result = run("test", file)
    assert result.exit_code == 1 and "placeholder" in result.stdout


@pytest.mark.parametrize("words", ["CONNECT a.test/", "POST wss://a.test/"])
def test_what_the_gate_refuses_before_it_asks_the_rules_is_refused_here_too(file, words):
    said = json.loads(run("explain", file, *words.split(), "--format=json").stdout)
    assert (said["verdict"], said["reason"]) == ("deny", "bad_request")


def test_https_at_the_port_of_a_tcp_rule_passes_unread_here_too(gate, origins, pki, tmp_path):
    origin = origins.https()
    policy = {
        "allow": [origin.rule(host=f"tcp://{origin.authority}"), origin.rule(methods=["GET"])]
    }
    gate.load(**policy)
    assert gate.open(origin, trust=pki.file).request("DELETE").status == 200
    (file := tmp_path / "p.yaml").write_text(yaml.safe_dump(policy))
    said = json.loads(run("explain", file, "DELETE", origin.url, "--format=json").stdout)
    assert (said["verdict"], said["inspected"]) == ("allow", False)
