import pytest

from gatekeeper.policy import loads
from gatekeeper.review.lint import lint


def found(text):
    return [(finding.level, finding.code) for finding in lint(loads(text))]


@pytest.mark.parametrize(
    ("limited", "broader", "example"),
    [
        ("{host: a.b.test, methods: GET}", "a.b.test", "POST https://a.b.test/"),
        ("{host: a.b.test, paths: /x/**}", "'*.b.test'", "GET https://a.b.test/"),
        ("{host: a.test, methods: GET, paths: /x/y}", "{host: a.test, paths: /x/*}", "/x/"),
        ("{host: a.test, websocket: false}", "a.test:1-999", "wss://a.test/"),
        ("{host: a.test, methods: GET}", "{host: a.test, tls: passthrough}", "POST"),
        ("{host: a.test, foreign_credentials: deny}", "a.test", "with a foreign credential"),
        ("{host: a.test, methods: GET}", "tcp://a.test:443", "POST"),
        ("{host: 8.8.8.8, methods: GET}", "8.8.8.0/24", "POST https://8.8.8.8/"),
    ],
)
def test_a_limit_that_a_broader_allow_makes_void_is_an_error(limited, broader, example):
    level, code, problem = lint(loads(f"allow:\n  - {limited}\n  - {broader}"))[0]
    assert (level, code, problem.where) == ("error", "void-limit", "policy:2")
    assert "policy:3" in problem.cause and example in problem.cause


@pytest.mark.parametrize(
    "text",
    [
        "allow: [{host: a.test, methods: GET}, {host: a.test, methods: POST, paths: /x}]",
        "allow: [{host: a.test, methods: GET}, {host: a.test, paths: /x}]",
        "allow: [{host: a.test, methods: GET}, {host: a.test, methods: GET}]",
        "allow: [{host: '*.a.test', methods: GET}, x.a.test]",
        "allow: [{host: a.test, methods: GET}, a.test:8443]",
        "allow: [{host: a.test, paths: /lfs, foreign_credentials: allow}, a.test]",
        "allow: [{host: a.test, methods: GET, private: 10.0.0.0/8}, a.test]",
        "allow: [bucket.s3.amazonaws.com, {host: storage.googleapis.com, paths: /mine/**}]",
        "{allow: .a.test, secrets: {K: {from: api, hosts: [a.test, '*.b.a.test']}}}",
        "include: [github-read, gitlab-read]",
        "{include: openai, secrets: {K: {from: api, hosts: api.openai.com}}}",
        "allow: {host: api.openai.com, foreign_credentials: allow}",
        "allow: [{host: a.test, foreign_credentials: deny}, a.test]\n"
        "secrets: {K: {from: api, hosts: a.test}}",
    ],
)
def test_a_sound_policy_has_no_findings(text):
    assert found(text) == []


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("allow: '*'", "public-suffix"),
        ("allow: '*.github.io'", "public-suffix"),
        ("allow: '*.s3.amazonaws.com'", "public-suffix"),
        ("allow: storage.googleapis.com", "shared-storage"),
        ("allow: s3.eu-west-1.amazonaws.com", "shared-storage"),
        ("allow: '*.r2.cloudflarestorage.com'", "shared-storage"),
        ("allow: {host: a.test, tls: passthrough}", "passthrough"),
        ("allow: http://a.test", "cleartext"),
        ("include: gemini", "no-secret"),
        ("allow: api.anthropic.com", "no-secret"),
        ("allow: .openai.com", "no-secret"),
        ("{allow: 8.8.8.0/24, deny: a.test}", "address-bypass"),
        ("allow: 0.0.0.0/0", "broad-range"),
        ("{allow: 'tcp://a.test:22', deny: 'https://a.test/'}", "narrow-deny"),
        ("deny: {host: a.test, methods: DELTE}", "unknown-method"),
        ("{allow: 'a.test:444', secrets: {K: {from: api, hosts: a.test}}}", "secret-unreachable"),
        (
            "{allow: .a.test, deny: a.test, secrets: {K: {from: api, hosts: a.test}}}",
            "secret-unreachable",
        ),
        (
            "include: github-read\nallow: {host: api.github.com, paths: /repos/a/b/**}",
            "push-bypass",
        ),
        ("include: github-read\nallow: {host: api.github.com, paths: /graphql}", "push-bypass"),
        (
            "include: github-read\nallow: {host: api.github.com, graphql: {mutations: true}}",
            "push-bypass",
        ),
        (
            "{allow: gitlab.com, deny: {host: gitlab.com, paths: /**/git-receive-pack}}",
            "push-bypass",
        ),
    ],
)
def test_a_risk_is_a_warning(text, code):
    assert found(text) == [("warning", code)]


@pytest.mark.parametrize(
    ("rules", "level"),
    [
        ("{host: .a.test, methods: GET}, a.test, '*.a.test'", "error"),
        (
            "{host: a.test, methods: [GET, POST], paths: /x/**}, "
            "{host: a.test, methods: GET}, {host: a.test, methods: POST}",
            "error",
        ),
        ("{host: a.test, ports: [443, 8443], methods: GET}, a.test", "warning"),
        ("{host: .a.test, methods: GET}, '*.a.test'", "warning"),
    ],
)
def test_a_limit_can_be_void_by_several_rules_or_in_part(rules, level):
    assert found(f"allow: [{rules}]") == [(level, "void-limit")]


def test_a_deny_of_a_folder_alone_is_pointed_out():
    assert found("deny: [{host: a.test, paths: /admin/}]") == [("warning", "narrow-deny")]


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("/admin/*", "Did you mean /admin/**?"),
        ("/*", "Did you mean /**?"),
        ("/admin*", "Did you mean /admin*/**?"),
        ("/u/*/keys/*", "Did you mean /u/*/keys/**?"),
        *((path, "regular expression") for path in ("/admin/.*", "/a/.+", "/(a|b)/**", "/a$")),
        *((path, "only itself") for path in ("/u/:id/delete", "/u/<id>", "/u/$ID/x", "/a/...")),
    ],
)
def test_a_deny_in_another_tools_notation_is_pointed_out(path, said):
    [(level, code, problem)] = lint(loads(f"deny: [{{host: a.test, paths: ['{path}']}}]"))
    assert (level, code) == ("warning", "narrow-deny") and said in str(problem)


@pytest.mark.parametrize(
    "paths",
    ["/a/**", "/a/*, /a/*/**", "/a/, /a/**", "/*.json", "/**/.*", "/id.*", "/v1/*:run", "/$batch"],
)
def test_a_deny_that_covers_what_it_seems_to_is_not(paths):
    assert found(f"deny: [{{host: a.test, paths: [{paths}]}}]") == []


@pytest.mark.parametrize("word", ["all", "DELETE"])
def test_a_keyword_that_is_read_as_a_denied_host_is_pointed_out(word):
    assert found(f"deny: [{word}]") == [("warning", "narrow-deny")]
