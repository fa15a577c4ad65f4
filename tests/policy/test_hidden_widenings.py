"""Widenings that no plain request shows under one set of params: `diff` must not exit with 0."""

import json
from pathlib import Path
from random import Random

import pytest
from typer.testing import CliRunner

from gatekeeper.cli.policy import app
from gatekeeper.policy import load, loads, parse_request
from gatekeeper.policy.presets import presets_folder
from gatekeeper.review.diff import diff


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compared(old, new, *options):
    Path("old.yaml").write_text(old)
    Path("new.yaml").write_text(new)
    words = ["policy", "diff", "--within", "old.yaml", "new.yaml", "--format=json", *options]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code != 2, result.output
    return result.exit_code, json.loads(result.stdout)


def policy(*allow, deny=(), secret=""):
    rules = f"params: [p]\nallow: [{', '.join(allow)}]\ndeny: [{', '.join(deny)}]\n"
    return rules + (f"secrets: {{K: {{from: api, {secret}}}}}" if secret else "")


def paths(*patterns, keys=""):
    return f"{{host: a.test, paths: {json.dumps(patterns)}, {keys}}}"


REPO, HOST = paths("/repos/${p}/**"), "'${p}'"
ONE_REPO, PAYROLL = paths("/repos/acme/a/**"), paths("/repos/acme/payroll/**")
GIT = "{host: a.test, git: {repos: o/r, push: [%s]}}"
MIRRORED = "{host: b.test, forward: m.test}"


@pytest.mark.parametrize("give", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        (policy(REPO), policy(REPO, ONE_REPO), "acme/a"),
        (policy(ONE_REPO), policy(REPO), "acme/a"),
        (policy(paths("/repos/*/*/**")), policy(REPO), "acme/a"),
        (policy(paths("/r/*/x", "/r/*/*/x")), policy(paths("/r/${p}/x")), "a"),
        (policy(paths("/r/x*/**")), policy(paths("/r/${p}/**")), "xa"),
        (policy(REPO, deny=[PAYROLL]), policy(REPO), "acme/a"),
        (policy(ONE_REPO, deny=[REPO]), policy(ONE_REPO), "acme/b"),
        (policy(HOST, deny=["evil.test"]), policy(HOST), "a.test"),
        (policy("'${p}.a.test'", deny=["x.a.test"]), policy("'${p}.a.test'"), "b"),
        (policy("'*'"), policy(HOST), "a.test"),
        (
            policy(paths("/a${p.path}"), deny=[paths("/a/b")]),
            policy(paths("/a${p.path}")),
            "a.test",
        ),
        (policy(HOST, MIRRORED), policy(HOST), "a.test"),
        (policy("a.test:1024-65535"), policy("'a.test:${p}'"), "8443"),
        (policy("a.test"), policy("{host: a.test, tls: '${p}'}"), "inspect"),
        (policy("a.test"), policy("{host: a.test, private: '${p}'}"), "8.8.8.8"),
        (policy(GIT % "refs/heads/**"), policy(GIT % "'${p}'"), "refs/heads/a"),
        (policy(HOST, secret="hosts: b.test"), policy(HOST), "a.test"),
        (
            policy(REPO, secret="hosts: a.test, paths: /x"),
            policy(REPO, secret="hosts: a.test, paths: [/x, /repos/acme/b]"),
            "acme/a",
        ),
        (
            policy(HOST, secret="hosts: b.test"),
            policy("{host: '${p}', foreign_credentials: allow}", secret="hosts: b.test"),
            "a.test",
        ),
    ],
)
def test_a_widening_for_another_value_of_a_param_is_reported(old, new, value, give):
    given = f"--param=p={value}"
    assert compared(old, new, given, "--given-params-only")[0] == 0
    code, result = compared(old, new, *[given] * give)
    assert (code, result["widens"]) == (1, True)
    shown = result["changes"][0]["params"].get("p", "other")
    assert compared(old, new, f"--param=p={shown}", "--given-params-only")[0] == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (policy(REPO, "b.test"), policy(REPO)),
        (policy(REPO), policy(REPO, deny=[PAYROLL])),
        (policy(REPO), policy(paths("/repos/${p}/pulls/*", keys="methods: GET"))),
        (policy(paths("/repos/**")), policy(REPO)),
        (policy("a.test", deny=["b.test", paths("/orgs/**")]), policy(REPO)),
        (policy("a.test", deny=["{host: '*', methods: PUT}"]), policy(REPO[:-1] + "methods: GET}")),
        (policy(HOST, deny=["x.b.test"]), policy(HOST, deny=[".b.test"])),
        (policy("'*.a.test'", deny=["b.test"]), policy("'${p}.a.test'")),
        (policy(REPO, secret="hosts: a.test"), policy(REPO, secret="hosts: a.test, methods: GET")),
        (policy(GIT % "refs/heads/**"), policy(GIT % "'refs/heads/${p}'")),
    ],
)
def test_what_is_within_for_every_value_is_proved_to_be(old, new):
    assert compared(old, new)[0] == 0


@pytest.mark.parametrize("name", ["examples/pull-request.yaml", "python-index.yaml"])
def test_a_shipped_policy_with_params_is_within_itself(name):
    text = (presets_folder() / name).read_text()
    assert compared(text, text)[0] == 0


def test_a_param_that_chooses_an_include_leaves_the_comparison_undecided():
    Path("prod.yaml").write_text("allow: a.test")
    text = "params: [p]\ninclude: ['./${p}.yaml']"
    code, result = compared(text, text, "--param=p=prod")
    assert (code, result["widens"]) == (3, None) and "value of p" in result["undecided"][0]
    assert compared(text, text, "--param=p=prod", "--given-params-only")[0] == 0


def test_exit_0_holds_for_each_of_many_values():
    patterns = ["/${p}/**", "/a/${p}", "/a/**", "/a/b", "/*/b", "/b/*", "/${p}/b"]
    hosts = ["a.test", "a.test", "*.test", "${h}"]
    random, proved = Random(1), 0

    def rule():
        return {"host": random.choice(hosts), "paths": random.choice(patterns)}

    for _ in range(60):
        old = {"params": ["p", "h"], "allow": [rule(), rule()], "deny": [rule()]}
        side = random.choice(["allow", "deny"])
        new = old | {side: [*old[side][1:], *[rule()] * random.randint(0, 1)]}
        if compared(json.dumps(old), json.dumps(new))[0] == 0:
            proved += 1
            for p in ("a", "b", "a/b"):
                for h in ("a.test", "b.test", "https://a.test/a"):
                    both = (load(Path(f), {"p": p, "h": h}) for f in ("old.yaml", "new.yaml"))
                    assert not [c for c in diff(*both) if c.widens], (old, new, p, h)
    assert proved > 10


def allowing(*rules):
    return f"allow: [{', '.join(rules)}]"


@pytest.mark.parametrize(
    ("apart", "merged", "example"),
    [
        (
            ("{host: a.test, methods: POST}", "{host: a.test, methods: DELETE}"),
            "{host: a.test, methods: [POST, DELETE]}",
            "POST https://a.test/ as DELETE",
        ),
        ((paths("/a/**"), paths("/b/**")), paths("/a/**", "/b/**"), "POST https://a.test/a/../b"),
        ((paths("/*"), paths("/*/x")), paths("/*", "/*/x"), "POST https://a.test/"),
    ],
)
def test_merging_rules_is_reported_with_a_request_that_it_lets_pass(apart, merged, example):
    code, result = compared(allowing(*apart), allowing(merged))
    (change,) = result["changes"]
    assert (code, change["kind"]) == (1, "allowed") and change["examples"][0].startswith(example)
    assert compared(allowing(merged), allowing(*apart))[0] == 0


@pytest.mark.parametrize(
    ("apart", "merged", "code"),
    [
        ((paths("/a"), paths("/b")), paths("/a", "/b"), 0),
        ((paths("/a/*"), paths("/b/*")), paths("/a/*", "/b/*"), 3),
        (("a.test", "'*.a.test'"), ".a.test", 0),
        (("a.test", paths("/a/**"), paths("/b/**")), paths("/a/**", "/b/**"), 0),
    ],
)
def test_a_merge_without_such_a_request_is_proved_or_undecided(apart, merged, code):
    assert compared(allowing(*apart), allowing(merged))[0] == code


@pytest.mark.parametrize("old", ["", "secrets: {K: {from: api, hosts: a.test}}"])
def test_a_new_source_widens_even_if_no_request_can_carry_its_secret(old):
    code, result = compared(old, "secrets: {K: {from: {command: ./x}, hosts: a.test}}")
    assert (code, [change["kind"] for change in result["changes"]]) == (1, ["source_changed"])


@pytest.mark.parametrize(
    ("old", "new", "opened"),
    [
        ("", "allow: '64:ff9b::a00:0/103'", "[64:ff9b::b00:1]"),
        ("{allow: '2002::/16', deny: 9.9.9.0/24}", "allow: '2002::/16'", "[2002:909:901::1]"),
    ],
)
def test_an_ipv4_address_within_an_ipv6_range_is_not_overlooked(old, new, opened):
    assert [loads(text).decide(parse_request(opened)).allowed for text in (old, new)] == [0, 1]
    assert compared(old, new)[0] != 0
