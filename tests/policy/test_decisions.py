import sys

import pytest

from gatekeeper.policy import loads, parse_request

POLICY = loads("""\
allow:
  - docs.test
  - "*.corp.test"
  - .partner.test
  - {host: ports.test, ports: [443, 8000-8100]}
  - http://plain.test
  - {host: api.test, methods: [GET, HEAD], paths: /repos/acme/**}
  - {host: api.test, methods: POST, paths: /lfs, foreign_credentials: allow}
  - {host: api.test, methods: GET, paths: /live, websocket: true}
  - {host: quiet.test, websocket: false}
  - {host: "tcp://db.test:5432", dns: srv}
  - {host: pinned.test, tls: passthrough}
  - {host: pinned.test, methods: GET}
  - tcp://198.51.100.0/24:22
  - "[2600::/32]:443"
  - {host: grpc.test, http2: true}
deny:
  - no.corp.test
  - bücher.corp.test
  - {host: "*.ads.corp.test", except: ok.ads.corp.test}
  - {host: api.test, paths: /repos/acme/payroll/**, reason: Payroll is off limits.}
  - {host: docs.test, methods: DELETE}
  - ports.test:8050
secrets:
  KEY: {from: "env:KEY", hosts: [api.test, unlisted.test], methods: GET, paths: /repos/**}
""")
CASES = [
    ("PUT https://DOCS.test./x?y", "allowed", 2),
    ("wss://docs.test/", "allowed", 2),
    ("DELETE docs.test", "denied", 22),
    ("sub.docs.test", "host_not_allowed", None),
    ("docs.test:8443", "port_not_allowed", 2),
    ("http://docs.test", "scheme_not_allowed", 2),
    ("tcp://docs.test:443", "scheme_not_allowed", 2),
    ("a.b.corp.test", "allowed", 3),
    ("corp.test", "host_not_allowed", None),
    ("xcorp.test", "host_not_allowed", None),
    ("NO.corp.test.", "denied", 18),
    ("tcp://no.corp.test:22", "denied", 18),
    ("xn--bcher-kva.corp.test", "denied", 19),
    ("x.ads.corp.test", "denied", 20),
    ("ok.ads.corp.test", "allowed", 3),
    ("partner.test", "allowed", 4),
    ("a.partner.test", "allowed", 4),
    ("ports.test:8100", "allowed", 5),
    ("ports.test:8101", "port_not_allowed", 5),
    ("ports.test:8050", "denied", 23),
    ("http://plain.test", "allowed", 6),
    ("plain.test", "scheme_not_allowed", 6),
    ("api.test/repos/acme/app", "allowed", 7),
    ("POST api.test/repos/acme/app", "method_not_allowed", 7),
    ("api.test/lfs", "method_not_allowed", 8),
    ("api.test/user", "path_not_allowed", 7),
    ("api.test/repos/acme/payroll", "denied", 21),
    ("wss://api.test/repos/acme/app", "websocket_not_allowed", 7),
    ("wss://api.test/live", "allowed", 9),
    ("wss://quiet.test", "websocket_not_allowed", 10),
    ("tcp://db.test:5432", "allowed", 11),
    ("POST pinned.test", "allowed", 12),
    ("tcp://198.51.100.9:22", "allowed", 14),
    ("tcp://198.51.101.9:22", "host_not_allowed", None),
    ("[2600:0:1::1]", "allowed", 15),
    ("unlisted.test", "host_not_allowed", None),
]


@pytest.mark.parametrize(("text", "reason", "line"), CASES)
def test_a_decision_has_its_reason_and_rule(text, reason, line):
    decision = POLICY.decide(parse_request(text))
    assert (decision.reason, decision.rule) == (reason, line and f"policy:{line}")
    assert decision.allowed == (reason == "allowed")


@pytest.mark.parametrize("text", [text for text, reason, _ in CASES if "not_allowed" in reason])
def test_a_refusal_offers_a_rule_that_allows_the_request_and_little_else(text):
    request = parse_request(text)
    fixed = loads(f"allow:\n  - {POLICY.decide(request).fix}")
    assert fixed.decide(request).allowed
    assert not fixed.decide(request._replace(port=request.port + 1)).allowed
    if request.method:
        assert not fixed.decide(request._replace(method="PATCH")).allowed
        assert not fixed.decide(request._replace(path="/elsewhere")).allowed


def test_a_deny_gives_its_reason_and_offers_no_fix():
    decision = POLICY.decide(parse_request("api.test/repos/acme/payroll"))
    assert decision.message.endswith("Payroll is off limits.")
    assert decision.fix is None


def test_allow_all_is_for_names_and_deny_all_is_for_addresses_too():
    assert loads("allow: '*'").decide(parse_request("any.example")).allowed
    assert not loads("allow: '*'").decide(parse_request("8.8.8.8")).allowed
    policy = loads("{allow: [8.8.8.8, a.test], deny: [{host: '*', methods: POST}]}")
    assert policy.decide(parse_request("POST 8.8.8.8")).reason == "denied"
    assert policy.decide(parse_request("a.test")._replace(address="9.9.9.9")).allowed


def test_a_method_and_its_overrides_must_pass_one_rule():
    api, docs = (POLICY.site("https", host, 443) for host in ("api.test", "docs.test"))
    assert api.decide(("get", "Head"), "/repos/acme").allowed
    assert api.decide(("GET", "DELETE"), "/repos/acme").reason == "method_not_allowed"
    assert docs.decide(("POST", "delete"), "/").reason == "denied"
    split = loads("allow: [{host: a.test, methods: POST}, {host: a.test, methods: PUT}]")
    assert not split.site("https", "a.test", 443).decide(("POST", "PUT"), "/").allowed


def test_a_form_is_read_for_an_override_only_where_the_method_matters():
    def bound(host, path="/"):
        return POLICY.site("https", host, 443).decide(("POST",), path).method_bound

    assert bound("docs.test") and bound("api.test", "/lfs")
    assert not bound("partner.test")


def test_a_hostile_method_stays_text_in_the_message_and_gets_no_fix():
    refusal = POLICY.site("https", "api.test", 443).decide(("GET", "X\n], tls: x"), "/live")
    assert refusal.message.isprintable()
    assert refusal.fix is None


def test_only_a_rule_that_opts_out_permits_a_foreign_credential():
    api = POLICY.site("https", "api.test", 443)
    assert api.decide(("GET",), "/repos/acme", foreign=True).reason == "foreign_credential"
    assert not api.decide(("GET",), "/repos/acme").foreign_ok
    assert api.decide(("POST",), "/lfs", foreign=True).foreign_ok


def test_a_rule_can_refuse_a_foreign_credential_where_no_secret_is_bound():
    rules = "[{host: a.test, paths: /x, foreign_credentials: deny}, {host: a.test, paths: /y}]"
    site = loads(f"allow: {rules}").site("https", "a.test", 443)
    refusal = site.decide(("GET",), "/x", foreign=True)
    assert refusal.reason == "foreign_credential" and "bind a secret" in refusal.message
    assert site.decide(("GET",), "/x").allowed and not site.decide(("GET",), "/x").foreign_ok
    assert site.decide(("GET",), "/y", foreign=True).foreign_ok


@pytest.mark.parametrize("limit", ["", ", methods: [PUT, trace]"])
def test_no_secret_goes_in_a_request_that_is_sent_back(limit):
    policy = loads("{allow: a.test, secrets: {K: {from: api, hosts: a.test" + limit + "}}}")
    methods = ("PUT", "TRACE", "TRACK")
    assert [len(policy.secrets_for(parse_request(f"{m} a.test"))) for m in methods] == [1, 0, 0]


def test_a_secret_is_for_https_at_its_port_and_within_its_limits():
    (key,) = POLICY.site("https", "api.test", 443).secrets
    assert POLICY.site("https", "api.test", 8443).secrets == ()
    assert POLICY.site("http", "api.test", 443).secrets == ()
    assert key.covers(("get",), "/repos/a")
    assert not key.covers(("GET", "POST"), "/repos/a")
    assert not key.covers(("GET",), "/repos/../user")


def test_a_site_knows_how_to_carry_the_connection():
    assert POLICY.site("https", "pinned.test", 443).passthrough
    assert POLICY.site("https", "grpc.test", 443).http2
    plain = POLICY.site("https", "docs.test", 443)
    assert not plain.passthrough and not plain.http2
    assert POLICY.tcp_names == {"db.test"}


def test_a_name_is_answered_only_if_something_is_allowed_there():
    assert POLICY.lookup("db.test").allowed and POLICY.lookup("a.corp.test").allowed
    assert POLICY.lookup("no.corp.test").reason == "denied"
    assert POLICY.lookup("unlisted.test").reason == "host_not_allowed"
    assert POLICY.forwarded_types("db.test") == {"SRV"}
    assert POLICY.forwarded_types("a.db.test") == POLICY.forwarded_types("docs.test") == set()
    assert not loads("{allow: {host: a.test, dns: SRV}, deny: a.test}").forwarded_types("a.test")


def lines_run(function):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        assert function().allowed
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize(
    ("rule", "asked"),
    [
        ("h{n}.test", "h{n}.test"),
        ("'*.h{n}.test'", "a.h{n}.test"),
        ("11.{high}.{low}.0/24", "11.{high}.{low}.1"),
        ("a.test:1{n:04}", "a.test:1{n:04}"),
        ("{{host: '*.a.test', paths: /r{n}/**}}", "h{n}.a.test/r{n}/x"),
    ],
)
def test_an_uncached_decision_takes_no_more_steps_with_more_rules(rule, asked):
    def fill(text, n):
        return text.format(n=n, high=n // 256, low=n % 256)

    steps = []
    for size in (50, 3000):
        policy = loads("allow:\n" + "".join(f"  - {fill(rule, n)}\n" for n in range(size)))
        policy.decide(parse_request(fill(asked, 0)))
        request = parse_request(fill(asked, size - 1))
        steps.append(lines_run(lambda: policy.decide(request)))  # noqa: B023
    assert steps[1] <= steps[0] * 1.2
