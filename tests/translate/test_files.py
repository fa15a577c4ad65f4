"""Vendors' files as people save them, broken ones, and the commands around the translation."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gatekeeper.cli.policy import app
from gatekeeper.policy import loads
from gatekeeper.translate.table import DIALECTS

KEY = "s3cr3t-Value-0123456789"
SAMPLES = {
    "e2b": '{"network": {\n"allowOut": ["a.com", "*.b.com"],\n"denyOut": ["0.0.0.0/0"]}}',
    "vercel": '{"networkPolicy": {\n"allow": ["a.com"],\n"subnets": {"deny": ["8.8.8.0/24"]}}}',
    "daytona": '{\n"domainAllowList": "a.com, b.com"}',
    "modal": "policy = OutboundPolicy(routes=[\nR.tls(domains=['a.com']),\nR.any().block()])",
    "cloudflare": """class Box extends Container {
      enableInternet = false // allowedHosts = ["commented.com"]
      interceptHttps: boolean = true;
      allowedHosts: string[] = ['a.com', /* "old.com", */ "*.b.com",];
    }""",
    "sprites": '{"rules": [\n{"domain": "a.com", "action": "allow"}]}',
    "microsandbox": '{"rules": [\n{"action": "allow", "destination": {"domain_suffix": "a.com"}}]}',
    "runloop": '{"name": "p",\n"allowed_hostnames": ["a.com"]}',
    "northflank": '{"spec": {"egress": {"denyAll": "true",\n"allowTo": ["8.8.8.0/24"]}}}',
    "sandbox-runtime": '{"network": {\n"allowedDomains": ["a.com:443"], "deniedDomains": []}}',
    "codex": 'default_permissions = "p"\n[permissions.p.network]\nenabled = "true"\n'
    'domains = {"**.a.com" = "allow"}',
    "copilot": "a.com\nhttps://b.com/",
    "kubernetes": "kind: SandboxTemplate\nspec:\n  networkPolicy:\n    egress:\n"
    "    - {to: [{ipBlock: {cidr: 8.8.8.0/24}}], ports: [{port: 443, protocol: TCP}]}",
    "smokescreen": "version: v1\ndefault:\n  action: enforce\n  allowed_domains: [a.com]",
    "squid": "acl ok dstdomain -n .a.com\nhttp_access allow ok\nhttp_access deny all",
    "hosts": "a.com\n.b.com",
}
SAVED = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "upper": str.upper,
    "blank-lines": lambda text: "\n\n" + text.replace("\n", "\n\n") + "\n\n",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content, *args):
        Path("file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(app, ["policy", *args, "file"], catch_exceptions=False)

    return run


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_file_reads_the_same_however_it_was_saved(run, dialect):
    command = ("import", "--widen", "--from", dialect)
    clean = run(SAMPLES[dialect], *command)
    assert loads(clean.stdout).allow
    for name, save in SAVED.items():
        saved = run(save(SAMPLES[dialect]), *command)
        assert (saved.stdout, saved.exit_code) == (clean.stdout, clean.exit_code), name


def test_a_host_list_is_read_as_people_write_it(run):
    typed = """# our hosts
    A.com, b.com;c.com.  # three
    - .d.com
    * "*.e.com"
    // again
    a.com
    bücher.example
    https://f.com/docs/ http://g.com h.com:8443 tcp://db.com:5432
    """
    result = run(typed, "import", "--from", "hosts")
    assert result.exit_code == 0
    expected = """allow: [a.com, b.com, c.com, .d.com, "*.e.com", xn--bcher-kva.example,
      {host: f.com, paths: [/docs/*/**]}, "http://g.com", "h.com:8443", "tcp://db.com:5432"]"""
    assert loads(result.stdout).allow == loads(expected).allow


@pytest.mark.parametrize(
    ("dialect", "content", "cause"),
    [
        ("e2b", "{}", "none of allowOut"),
        ("e2b", SAMPLES["vercel"], "none of allowOut"),
        ("e2b", '{"allowOut": [], "denyOutt": ["0.0.0.0/0"]}', "denyOutt: this key is not known"),
        ("e2b", '{"allowOut": ["a.com"]}', "unless denyOut has 0.0.0.0/0"),
        ("e2b", '{"denyOut": ["0.0.0.0/0"], "denyOut": []}', "given twice"),
        ("e2b", '{"denyOut": ["0.0.0.0/0"], "deny_out": []}', "given twice"),
        ("e2b", '{"denyOut": "0.0.0.0/0"}', "denyOut: a list belongs here"),
        ("vercel", '{"allow": ["a.com",]}', "not valid JSON"),
        ("vercel", "[" * 200_000, "nests too deeply"),
        ("vercel", '{"allow": ["a.com\\n  - \\"*\\""]}', "allow[0]: this is not a host"),
        ("vercel", '{"allow": ["${home}.com"]}', "allow[0]: this is not a host"),
        ("sprites", '{"rules": [{"domain": "a.com"}]}', "one of: allow, deny"),
        ("sprites", SAMPLES["sprites"].encode("utf-16"), "Save the file as UTF-8"),
        ("modal", "P(routes=[R.tls(domains=load())])", "a list belongs here"),
        ("modal", "create(outbound_domain_allowlist=HOSTS)", "computes this value"),
        ("cloudflare", 'deniedHosts = ["a.com"].concat(more);', "computes this value"),
        ("cloudflare", 'deniedHosts = ["a.com", ...more];', "computes this value"),
        ("kubernetes", "spec: {containers: []}", "none of podTemplate"),
        ("squid", "include file", "cycle"),
        ("squid", "http_access allow ok", "not defined"),
        ("hosts", "Allowed hosts\na.com", "file:1: a word here is not a host"),
        ("hosts", "* a.com\n* \n* b.com", "file:2: a lone * would allow every name"),
        ("copilot", "a.com\n* * *", "file:2: a lone * would allow every name"),
        ("hosts", "a.com/docs", "Start it with https://"),
        ("hosts", "a.com\n0.0.0.0 ads.com", "file:2: this is a line of a hosts file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_understood_is_refused_with_the_cause(run, dialect, content, cause):
    result = run(content, "import", "--from", dialect)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


HEADERS = json.dumps({"Authorization": f"Bearer {KEY}", "X-Two": f"{KEY}${{e2b.secrets.k}}"})
TRANSFORM = f'{{"headers": {HEADERS}}}'


@pytest.mark.parametrize(
    ("dialect", "content"),
    [
        ("e2b", f'{{"rules": {{"a.com": [{{"transform": {TRANSFORM}}}]}}}}'),
        ("vercel", f'{{"allow": {{"a.com": [{{"transform": [{TRANSFORM}]}}]}}}}'),
        ("modal", f"P(routes=[R.https(domains=['a.com'], header_replacements=[{TRANSFORM}])])"),
        (
            "smokescreen",
            f"default: {{action: open, mitm_domains: [{{domain: a.com, add_headers: {HEADERS}}}]}}",
        ),
    ],
)
def test_a_headers_value_becomes_a_secret_and_is_not_copied(run, dialect, content):
    result = run(content, "import", "--from", dialect)
    injected = {secret.inject for secret in loads(result.stdout).secrets.values()}
    assert injected == {("authorization", "Bearer {secret}"), ("x-two", "{secret}")}
    assert KEY.lower() not in result.output.lower()


@pytest.mark.parametrize(
    ("dialect", "content"),
    [
        ("hosts", f"https://me:{KEY}@a.com/"),
        ("hosts", f"https://a.com/?key={KEY}"),
        ("hosts", f"me:{KEY}@a.com"),
        ("vercel", f'{{"allow": {{"me:{KEY}@a.com": []}}}}'),
        ("vercel", f'{{"allow": {KEY}}}'),
        ("modal", f"P(routes=['{KEY}"),
        ("smokescreen", f"default: {{add_headers: [{KEY}"),
    ],
)
def test_an_error_does_not_repeat_a_secret(run, dialect, content):
    result = run(content, "import", "--from", dialect)
    assert result.exit_code == 2
    assert KEY.lower() not in result.output.lower()


def test_imported_text_stays_text(run):
    odd = '/a b"}, "*", ${x}\n\x1b[2J\u2028'
    rules = [
        {"match": {"path": {"exact": "/*/${x}: ]"}}, "transform": [{"headers": {odd: "v"}}]},
        {"response": {"statusCode": 403}},
    ]
    result = run(json.dumps({"allow": {"a.com": rules}}), "import", "--from", "vercel")
    policy = loads(result.stdout)
    assert [rule.paths for rule in policy.allow] == [("/%2A/%24%7Bx%7D:%20%5D",)]
    assert not policy.secrets
    assert all(line.isprintable() for line in result.stderr.split("\n"))


def test_the_result_and_the_losses_go_to_different_streams(run):
    policy = "params: [name]\nallow:\n- ${name}\n- {host: b.com, methods: [GET]}"
    result = run(policy, "export", "--to", "E2B", "--param", "name=a.com")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["network"]["allowOut"] == ["a.com"]
    assert "loss: file:4: left out" in result.stderr
    assert "Now refused: GET https://b.com/" in result.stderr
    assert "note: Always open: DNS" in result.stderr


def test_json_holds_the_result_and_a_faithful_export_exits_0(run):
    result = run("allow: [a.com]", "export", "--to", "vercel", "--format", "json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["losses"]) == (0, [])
    assert json.loads(report["result"]) == {"allow": ["a.com"]}


@pytest.mark.parametrize(("dialect", "cause"), [("vercell", "'vercel'?"), ("squid", "imported")])
def test_a_dialect_that_cannot_be_written_is_refused(run, dialect, cause):
    result = run("allow: [a.com]", "export", "--to", dialect)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_host_list_says_that_bare_names_are_exact_and_offers_a_switch(run):
    listed = "a.com\n*.b.com\nhttps://c.com/\ndb.com:5432"
    exact = run(listed, "import", "--from", "hosts")
    assert "a.com allows none of its subdomains" in exact.stderr and "--subdomains" in exact.stderr
    wide = run(listed, "import", "--from", "hosts", "--subdomains")
    expected = loads("allow: [.a.com, '*.b.com', c.com, 'tcp://db.com:5432']")
    assert (loads(wide.stdout).allow, wide.exit_code) == (expected.allow, 0)
    assert "--subdomains" not in wide.stderr
    assert run(SAMPLES["squid"], "import", "--from", "squid", "--subdomains").exit_code == 2
