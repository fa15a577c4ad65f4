import codecs
import gc
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatekeeper.policy import PolicyError, compose, load, loads, parse_request
from gatekeeper.policy.loading.loader import MAX_BYTES
from gatekeeper.policy.render import entry, flow
from gatekeeper.review.testing import run_tests
from tests.policy import naive_policy as naive

CLEAN = """\
version: 1
allow:
  - docs.test
  - host: api.test
    methods: [GET]
    paths: [/v1/**]
secrets:
  KEY:
    from: env:KEY
    hosts: [api.test]
"""


def problems(text, **params):
    with pytest.raises(PolicyError) as caught:
        loads(text, "p.yaml", params)
    return [str(problem) for problem in caught.value.problems]


@pytest.mark.parametrize(
    "text", ["", "# nothing yet\n", "version: 1", "allow: []", "allow:\n", "---"]
)
def test_a_policy_with_no_rules_denies_all(text):
    assert loads(text).decide(parse_request("other.test")).reason == "host_not_allowed"


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(PolicyError, match=r"gone\.yaml: cannot read the file: No such file"):
        load(tmp_path / "gone.yaml")
    assert gc.isenabled()


def test_the_collector_stays_on_when_another_thread_ends_its_load_as_this_one_begins(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", lambda: False)  # as it was a moment ago
        loads("version: 1")
    assert gc.isenabled()


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        *(
            CLEAN.replace(old, new).encode()
            for old, new in [
                ("\n", "\r\n"),
                ("\n", "  \n\n"),
                ("docs.test", "Docs.TEST."),
                ("docs.test", "HTTPS://docs.test/"),
                ("docs.test", "docs.test:443"),
                ("docs.test", "docs.test\N{NO-BREAK SPACE}"),
                ("[GET]", "get"),
                ("[/v1/**]", "/v1/**"),
                ("[api.test]", "https://API.test/"),
                ("env:KEY", "'ENV: KEY'"),
                ("version: 1", "---\nversion: '1'"),
                ("[api.test]\n", "[api.test]\n---\n"),
            ]
        ),
    ],
)
def test_a_file_as_people_save_it_means_the_same(tmp_path, saved):
    (tmp_path / "p.yaml").write_bytes(saved)
    policy, clean = load(tmp_path / "p.yaml"), loads(CLEAN)
    assert (policy.allow, policy.secrets, policy.digest) == (
        clean.allow,
        clean.secrets,
        clean.digest,
    )


def test_the_digest_follows_the_meaning():
    edits = [("GET", "PUT"), ("v1", "v2"), ("env:KEY", "env:B"), ("allow", "deny"), ("x", "x")]
    assert len({loads(CLEAN.replace(old, new)).digest for old, new in edits}) == len(edits)


def secret(keys):
    return "secrets: {K: {from: 'env:K', hosts: a.test, " + keys + "}}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("alow: [a.test]", "Did you mean 'allow'?"),
        ("allow: [{host: a.test, method: GET}]", "Did you mean 'methods'?"),
        ("{allow: [a.test], allow: [b.test]}", "already on line 2"),
        ("deny: [{host: a.test, git: {repos: [a/b]}}]", "belongs on an allow rule"),
        ("allow: [{host: a.test, except: b.test}]", "belongs on a deny rule"),
        ("version: 2", "Write version: 1"),
        ("- a.test", "has to be a mapping"),
        ("allow: [*.a.test]", 'Quote it: "*.a.test"'),
        ("allow: *", 'Quote it: "*"'),
        ("allow: [!a.test b]", "as a tag"),
        ("allow: !!python/object/apply:os.getcwd []", "as a tag"),
        ("allow: [{host: a.test, paths: [/${x}/**]}]", "quote a value that holds ${...}"),
        ("```yaml", "Markdown"),
        ("allow:\N{NO-BREAK SPACE}a: b: c", "no-break space"),
        ("\tallow: a.test", "not tabs"),
        ("allow: https://a.test/team/", "paths: [/team/**]"),
        ("deny: a.test/team", "paths: [/team/**]"),
        ("allow: https://a.test/?q=1", "query"),
        ("allow: a.test, b.test", "a line of its own"),
        ("allow: api-*.test", "whole first label"),
        ("allow: ftp://a.test", "tcp://host:port"),
        ("allow: a.test:99999", "a port is a number"),
        ("allow: 10.1.2.3/8", "Write 10.0.0.0/8 or 10.1.2.3"),
        ("allow: '127.1'", "usual form"),
        ("allow: http://169.254.169.254", "No rule can allow it"),
        ("allow: [{host: a.test, private: 169.254.169.254}]", "No rule can allow it"),
        ("allow: [{host: a.test, private: true}]", "not an address range"),
        ("allow: tcp://a.test", "needs a port"),
        ("allow: tcp://*.a.test:22", "exact name"),
        ("allow: [{methods: GET}]", "needs a host"),
        ("allow: [{host: a.test, methods: []}]", "is empty"),
        ("allow: [{host: a.test, paths: }]", "is empty"),
        ("allow: [{host: a.test, methods: 'GET, PUT'}]", "[GET, HEAD]"),
        ("deny: [{host: a.test, methods: '*'}]", "leave methods: out"),
        ("allow: [{host: a.test, paths: v1}]", "Write '/v1'"),
        ("allow: [{host: a.test, paths: /a/../b}]", "several ways"),
        ("allow: [{host: a.test, paths: /a**}]", "whole segment"),
        ("allow: [{host: 'a.test:1', ports: 2}]", "a port already"),
        ("allow: [{host: a.test, tls: passthru}]", "Did you mean 'passthrough'?"),
        ("allow: [{host: a.test, tls: passthrough, methods: GET}]", "cannot be enforced"),
        ("allow: [{host: a.test, ech: true}]", "goes with tls: passthrough"),
        ("allow: [{host: a.test, methods: POST, websocket: true}]", "Add GET"),
        ("allow: [{host: .a.test, dns: SRV}]", "exact name"),
        ("deny: [{host: .a.test, except: b.test}]", "not within"),
        ("{allow: 'tcp://a.test:443', deny: {host: .test, methods: PUT}}", "hides requests"),
        ("{allow: {host: '*', tls: passthrough}, deny: {host: a.test, paths: /x}}", "hides"),
        ("{allow: {host: .test, tls: passthrough}, " + secret("") + "}", "overlaps https://a.test"),
        ("{allow: 'tcp://a.test:443', " + secret("") + "}", "overlaps https://a.test"),
        ("secrets: {K: {from: 'env:K'}}", "has no hosts"),
        ("secrets: {K: {hosts: a.test}}", "Add from: env:K"),
        ("secrets: {K: {from: 'env:K', hosts: '*'}}", "all of"),
        ("secrets: {K: {from: 'env:K', hosts: 'http://a.test'}}", "over HTTPS"),
        ("secrets: {K: {from: 'env:K', hosts: '*.com'}}", "public suffix"),
        ("secrets: {K: {from: 'env:K', hosts: '*.github.io'}}", "public suffix"),
        ("secrets: {K: {from: 'env:K', hosts: .amazonaws.com}}", "public suffix"),
        ("secrets: {K: {from: 'env:K', hosts: '*.any.ck'}}", "public suffix"),
        ("secrets: {K: {from: 'env:K', hosts: '*.公司.cn'}}", "public suffix"),
        (secret("prefix: sk-, length: 24"), "from 25 to"),
        (secret("prefix: 'a b'"), "a prefix is"),
        (secret("in: 'header:Host'"), "frames or routes"),
        (secret("in: body"), "not a position"),
        (secret("inject: {header: Content-Length}"), "frames or routes"),
        (secret("inject: {header: A, value: Bearer}"), "{secret}"),
        (secret("aliases: J}, J: {from: 'env:J', hosts: b.test"), "already belongs"),
        (
            secret("inject: {header: A}}, J: {from: api, hosts: .a.test, inject: {header: a}"),
            "inject the same header",
        ),
        ("tests: [{allow: a.test, secret: K}]", "no secret 'K'"),
        ("tests: [{allow: a.test, deny: b.test}]", "either"),
        ("include: antropic", "Did you mean 'anthropic'?"),
        ("include: ./team.yaml", "not a file"),
        ("allow: " + "[" * 20 + "]" * 20, "16 levels"),
        ("allow: " + "[" * 100_000, "nest"),
        ("allow: " + "a" * 5000, "4096 characters"),
    ],
    ids=lambda value: value[:60],
)
def test_an_error_names_the_line_the_cause_and_the_fix(text, said):
    (problem,) = problems(f"# a comment\n{text}\n")
    assert problem.startswith("p.yaml:2: ")
    assert said in problem


def test_opaque_rules_load_beside_what_they_do_not_overlap():
    policy = loads("""
        allow: [a.test, "tcp://a.test:22", {host: pin.b.test, tls: passthrough}]
        deny: [{host: "https://a.test", paths: /x}, {host: .b.test, except: pin.b.test, paths: /x}]
        secrets: {K: {from: "env:K", hosts: [a.test, "*.a.test"]}}""")
    assert policy.decide(parse_request("tcp://a.test:22")).allowed


def test_all_errors_come_at_once():
    found = problems("allow:\n  - a..test\n  - ok.test\n  - {host: a.test, pths: /}\ndeni: []\n")
    assert sorted(problem.split(": ")[0] for problem in found) == [f"p.yaml:{n}" for n in (2, 4, 5)]
    assert len(problems("allow:\n  - *.a.test\n  - '*.b.test'\n  - host: *.c.test\n")) == 2
    assert (
        "stopped after 100"
        in problems("allow: [" + ",".join(f"{n}..x" for n in range(999)) + "]")[-1]
    )


@pytest.mark.parametrize(
    "text",
    [
        "allow: https://me:hunter2@a.test/",
        "allow: https://me:hunter2/x@a.test/",
        "allow: https://a.test/?key=hunter2",
        "secrets: {K: {from: hunter2, hosts: a.test}}",
        "secrets: {K: {from: 'env:hunter2-x', hosts: a.test}}",
        "secrets: {K: {value: hunter2, hosts: a.test}}",
        "secrets: {K: hunter2}",
    ],
)
def test_an_error_does_not_repeat_a_pasted_secret(text):
    assert "hunter2" not in "".join(problems(text))


def test_an_error_is_safe_for_a_terminal():
    assert all(map(str.isprintable, problems('{allow: "\\e[2J.test", "\\nx": 1}')))


def test_a_file_that_is_not_utf8_says_so(tmp_path):
    (tmp_path / "p.yaml").write_bytes(b"version: 1\n# caf\xe9 x\n")
    with pytest.raises(PolicyError, match=r"p\.yaml:2: .*Save the file as UTF-8"):
        load(tmp_path / "p.yaml")


def test_aliases_work_but_cannot_multiply():
    text = "allow: [{host: a.test, methods: &read [GET]}, {host: b.test, methods: *read}]"
    assert loads(text).allow[1].methods == {"GET"}
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    assert "aliases expand" in problems("\n".join(["a0: &a0 [x]", *levels]))[0]
    assert "there is none" in problems("allow: &a [*a]")[0]


def test_an_oversized_file_is_refused_unread(tmp_path):
    with open(tmp_path / "p.yaml", "wb") as file:
        file.truncate(MAX_BYTES * 64)
    with pytest.raises(PolicyError, match="16 MiB"):
        load(tmp_path / "p.yaml")


def test_flags_stand_in_for_a_small_policy():
    policy = compose(None, {}, ["API.test", "*.b.test"], ["KEY@api.test", "KEY@x.b.test:8443"])
    assert policy.decide(parse_request("api.test")).rule == "--allow"
    assert policy.secrets["KEY"].source == "env:KEY"
    assert list(map(str, policy.secrets["KEY"].hosts)) == [
        "https://api.test",
        "https://x.b.test:8443",
    ]
    with pytest.raises(PolicyError, match=r"--allow: the host has a path.*\n--secret: .*NAME@HOST"):
        compose(None, {}, ["a.test/x"], ["KEY"])


def test_the_manuals_example_passes_its_tests():
    manual = (Path(__file__).parents[2] / "docs/policy.md").read_text()
    outcomes = run_tests(loads(re.search("```yaml\n(.*?)```", manual, re.DOTALL)[1]))
    assert [outcome.passed for outcome in outcomes] == [True, True]


@given(naive.documents)
def test_a_rule_written_back_loads_as_itself(document):
    policy = naive.build(document)
    allow, deny = [entry(r) for r in policy.allow], [entry(r, deny=True) for r in policy.deny]
    again = loads(flow({"allow": allow, "deny": deny}))
    assert (again.allow, again.deny) == (policy.allow, policy.deny)


KEYS = "allow deny include params secrets tests host ports paths private except from hosts in file"
values = st.sampled_from(["a.test", "*", "/", "${x}", "[", "::/0", "1/2", "~x/y", "file:", ""])
trees = st.recursive(
    values | st.text(max_size=6) | st.none() | st.integers(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
)


@given(trees.map(json.dumps) | st.text())
def test_any_text_loads_or_is_a_policy_error(text):
    try:
        assert loads(text).digest
    except PolicyError as error:
        assert error.problems


@pytest.mark.parametrize("paths", ["/a, /b", "/a,/b", "/a /b", "/users/{id}", "/v[12]/x"])
def test_a_deny_whose_paths_would_match_nothing_does_not_load(paths):
    with pytest.raises(PolicyError, match=r"not one path|no pattern here"):
        loads(f"deny: [{{host: a.test, paths: '{paths}'}}]")


def test_keys_read_the_same_in_another_case_but_only_once():
    written = loads("Allow: [{Host: a.test, METHODS: GET}]")
    assert written.digest == loads("allow: [{host: a.test, methods: GET}]").digest
    with pytest.raises(PolicyError, match="repeated"):
        loads("deny: [a.test]\nDeny: [b.test]")
