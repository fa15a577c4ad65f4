"""The same-looking policy means different things to different vendors."""

import json
import re
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest

from gatekeeper.policy import PolicyError, loads, parse_request
from gatekeeper.review.samples import TooComplex
from gatekeeper.translate.compare import newly_allowed
from gatekeeper.translate.exporter import export_policy
from gatekeeper.translate.importer import import_policy
from gatekeeper.translate.table import DIALECTS

# Not a documentation range: the gate refuses those for a name whatever the import says.
ALL, NET, INSIDE, OUTSIDE = "0.0.0.0/0", "93.184.216.0/24", "93.184.216.5", "93.184.217.5"
CODEX = 'default_permissions = "p"\n[permissions.p.network]\nenabled = true\n'


def imported(dialect, source, **options):
    text = source if isinstance(source, str) else json.dumps(source)
    return import_policy(DIALECTS[dialect], text, Path("vendor"), **options)


def exported(dialect, text, **options):
    return export_policy(DIALECTS[dialect], loads(text), **options)


def allows(result, request, address=INSIDE):
    return loads(result.text).decide(parse_request(request)._replace(address=address)).allowed


def sprites(**actions):
    return {"rules": [{"domain": domain, "action": action} for action, domain in actions.items()]}


SMOKESCREEN = "default: {action: enforce, allowed_domains: [a.com]}\nglobal_deny_list: [a.com]"
ROUTES = 'OutboundPolicy(routes=[R.tls(domains=["*.a.com"]), R.any().block()])'
CASES = [
    ("e2b", {"allowOut": ["a.com"], "denyOut": [ALL, NET]}, "https://a.com", True),
    ("vercel", {"allow": ["a.com"], "subnets": {"deny": [NET]}}, "https://a.com", False),
    ("e2b", {"denyOut": [NET]}, "https://outside.com", True),
    ("vercel", {"subnets": {"deny": [NET]}}, "https://outside.com", False),
    ("e2b", {"allowOut": ["a.com"], "denyOut": [ALL]}, "http://a.com", True),
    ("vercel", {"allow": ["a.com"]}, "http://a.com", False),
    ("modal", 'create(outbound_domain_allowlist=["*.a.com"])', "https://a.com", True),
    ("modal", ROUTES, "https://a.com", False),
    ("daytona", {"domainAllowList": "*.a.com"}, "https://a.com", True),
    (
        "daytona",
        {"domainAllowList": "a.com", "outboundProxyUrl": "http://p"},
        "https://a.com",
        False,
    ),
    ("daytona", {"allow_domains": ["*.a.com"]}, "https://a.com", False),
    ("daytona", {"allow_domains": ["b.com"], "allow_cidrs": [NET]}, f"http://{INSIDE}", False),
    ("vercel", {"allow": ["b.com"], "subnets": {"allow": [NET]}}, f"http://{INSIDE}", True),
    ("sprites", {"rules": []}, "https://a.com", True),
    ("runloop", {"name": "p", "allowed_hostnames": []}, "https://a.com", False),
    ("sprites", sprites(allow="x.a.com", deny="*.a.com"), "https://x.a.com", True),
    (
        "sandbox-runtime",
        {"network": {"allowedDomains": ["x.a.com"], "deniedDomains": ["*.a.com"]}},
        "https://x.a.com",
        False,
    ),
    ("cloudflare", 'allowedHosts = ["a.com"];', "https://b.com", True),
    ("copilot", "a.com", "https://x.a.com", True),
    ("codex", CODEX + 'domains = {"a.com:443" = "allow"}', "https://a.com:8443", True),
    ("smokescreen", SMOKESCREEN, "https://a.com", True),
]


@pytest.mark.parametrize(("dialect", "source", "url", "allowed"), CASES)
def test_an_import_keeps_the_vendors_verdict(dialect, source, url, allowed):
    address = OUTSIDE if "outside" in url else INSIDE
    assert allows(imported(dialect, source), url, address) == allowed


def test_a_denied_range_closes_only_the_names_that_resolve_into_it():
    assert not allows(imported("e2b", {"denyOut": [NET]}), "https://a.com")
    vercel = imported("vercel", {"allow": ["a.com"], "subnets": {"deny": [NET]}})
    assert allows(vercel, "https://a.com", OUTSIDE)


def test_an_unconfirmed_wildcard_is_left_out_unless_widened():
    narrow = imported("sprites", sprites(allow="*.a.com"))
    assert not allows(narrow, "https://x.y.a.com")
    assert [(loss.kind, "unconfirmed" in loss.message) for loss in narrow.losses] == [
        ("refused", True)
    ]
    wide = imported("sprites", sprites(allow="*.a.com"), widen=True)
    assert allows(wide, "https://x.y.a.com")
    assert [loss.kind for loss in wide.losses] == ["widened"]


def test_a_glob_is_left_out_of_an_allow_and_widens_a_deny():
    source = 'domains = {"api-*.a.com" = "allow", "*.b.com" = "allow", "ad?.x.b.com" = "deny"}'
    result = imported("codex", CODEX + source)
    assert not allows(result, "https://api-1.a.com")
    assert not allows(result, "https://ads.x.b.com")
    assert allows(result, "https://www.b.com")
    assert "GET https://api-x.a.com/" in [loss.example for loss in result.losses]


def test_vercels_request_rules_become_methods_and_paths():
    rules = [
        {"match": {"method": ["GET"], "path": {"startsWith": "/v1/"}}, "transform": []},
        {"response": {"statusCode": 403}},
    ]
    result = imported("vercel", {"allow": {"a.com": rules, "b.com": rules[:1]}})
    assert result.losses == []
    assert allows(result, "GET https://a.com/v1/x/y")
    assert not allows(result, "POST https://a.com/v1/x")
    assert not allows(result, "GET https://a.com/v1")
    assert allows(result, "POST https://b.com/other")  # without a response, the unmatched pass


def test_a_host_with_codex_hooks_takes_only_what_they_match():
    hooks = """domains = {"a.com" = "allow"}
    mitm.hooks.h = {host = "a.com", methods = ["POST"], path_prefixes = ["/r/"], action = ["auth"]}
    mitm.hooks.unlisted = {host = "b.com", methods = ["GET"], path_prefixes = ["/"], action = []}
    [[permissions.p.network.mitm.actions.auth.inject_request_headers]]
    name = "Authorization"
    prefix = "Bearer "
    secret_env_var = "gh_token"
    """
    result = imported("codex", CODEX + hooks)
    assert allows(result, "POST https://a.com/r/1")
    assert not allows(result, "GET https://a.com/r/1")
    assert not allows(result, "GET https://b.com/")
    (secret,) = loads(result.text).secrets.values()
    assert (secret.source, secret.methods) == ("env:gh_token", {"POST"})


def test_squid_reads_list_files_includes_and_the_clients_role(tmp_path):
    (tmp_path / "ok.txt").write_text("# sites\n.a.com\nb.com\n")
    (tmp_path / "extra.conf").write_text('acl ok dstdomain "ok.txt"\nhttp_access allow lan ok\n')
    text = """acl lan src 10.0.0.0/8
    acl SSL_ports port 443
    http_access deny CONNECT !SSL_ports
    http_access allow localhost manager
    include *.conf
    http_access allow localhost
    http_access deny all
    """
    squid = DIALECTS["squid"]
    result = import_policy(squid, text, tmp_path / "squid", role="lan")
    assert allows(result, "https://x.a.com")
    assert allows(result, "http://b.com:8080")
    assert not allows(result, "https://b.com:8443")
    assert not allows(result, "https://c.com")
    anybody = import_policy(squid, text, tmp_path / "squid")
    assert not loads(anybody.text).allow
    assert any("--role lan" in loss.message for loss in anybody.losses)


def test_a_smokescreen_service_is_chosen_by_role():
    source = SMOKESCREEN + "\nservices: [{name: ci, action: enforce, allowed_domains: [b.com]}]"
    result = imported("smokescreen", source, role="ci")
    assert allows(result, "https://b.com")
    assert not allows(result, "https://a.com")


def test_smokescreen_services_that_differ_in_case_are_told_apart():
    hosts = {"CI": "a.com", "ci": "b.com"}
    services = [{"name": n, "action": "enforce", "allowed_domains": [h]} for n, h in hosts.items()]
    for role, host in hosts.items():
        result = imported("smokescreen", {"services": services}, role=role)
        assert [each for each in hosts.values() if allows(result, each)] == [host]
    with pytest.raises(PolicyError, match="choose a service"):
        imported("smokescreen", {"services": services}, role="Ci")


def test_a_codex_prefix_may_be_marked_as_literal():
    hook = '{host = "a.com", methods = ["GET"], path_prefixes = ["literal:/r/"], action = []}'
    result = imported("codex", CODEX + f'domains = {{"a.com" = "allow"}}\nmitm.hooks.h = {hook}')
    assert allows(result, "https://a.com/r/1") and not allows(result, "https://a.com/s")


def test_ranges_that_daytona_would_ignore_are_not_taken_for_a_limit():
    with pytest.raises(PolicyError, match="unless block_all"):
        imported("daytona", {"allow_cidrs": [NET]})


def test_a_microsandbox_export_lets_only_allowed_names_be_looked_up():
    def destinations(policy):
        rules = json.loads(exported("microsandbox", policy, widen=True).text)["rules"]
        return [rule["destination"] for rule in rules]

    assert destinations("allow: [a.com]") == [{"domain": "a.com"}]
    denied, _, lookups = destinations("allow: ['*']\ndeny: [b.com]")
    assert (denied, lookups) == ({"domain": "b.com"}, {"group": "host"})


@pytest.mark.parametrize("widen", [False, True])
@pytest.mark.parametrize("dialect", [name for name in DIALECTS if DIALECTS[name].write])
def test_unusual_hosts_and_paths_are_exported_or_reported(dialect, widen):
    hosts = ["*.example", ".internal", "intranet", "a_b.com", "a.xn--p1ai", "*.localhost"]
    paths = ["/@team/**", "/a%2Cb/**", "/pkg@1/**", "/a'/**"]
    rules = hosts + [{"host": f"h{n}.a.com", "paths": [path]} for n, path in enumerate(paths)]
    result = exported(dialect, json.dumps({"allow": rules}), widen=widen)
    back = loads(imported(dialect, result.text, widen=True).text)
    lost = " ".join(loss.example for loss in result.losses)
    for host in ("x.example", "internal", "intranet", "a_b.com", "a.xn--p1ai", "x.localhost"):
        assert back.decide(parse_request(host)).allowed or f"{host}/" in lost


def test_copilot_takes_a_scopes_path_and_modal_a_name_in_punycode():
    scoped = exported("copilot", "allow: [{host: a.com, paths: [/@team/*/**]}]", widen=True)
    assert scoped.text == "https://a.com/@team/\n"
    assert exported("modal", "allow: [a.xn--p1ai]").losses == []


def test_a_range_that_only_the_exceptions_of_a_deny_can_reach_is_a_widening():
    more = loads("allow: [a.com, 10.0.0.0/8]\ndeny: [{host: '*', except: [a.com]}]")
    (change,) = newly_allowed(loads("allow: [a.com]"), more)
    assert (change.examples[0].host, change.examples[0].address) == ("a.com", "10.0.0.1")


def test_an_export_says_that_other_credentials_are_no_longer_refused():
    result = exported("e2b", "allow: [{host: a.com, foreign_credentials: deny}, b.com]")
    assert [(loss.kind, loss.example) for loss in result.losses] == [
        ("widened", "https://a.com with a foreign credential")
    ]


@pytest.mark.parametrize(
    ("dialect", "closed"),
    [
        ("e2b", '"0.0.0.0/0"'),
        ("vercel", '"deny-all"'),
        ("daytona", '"block_all": true'),
        ("modal", "any().block()"),
        ("cloudflare", "enableInternet = false;\ninterceptHttps = true;\nallowedHosts = [];"),
        ("sprites", '"domain": "*",\n      "action": "deny"'),
        ("microsandbox", '"default_egress": "deny"'),
        ("runloop", '"allow_all": false'),
        ("northflank", '"denyAll": true'),
        ("sandbox-runtime", '"strictAllowlist": true'),
        ("codex", "enabled = false"),
        ("kubernetes", "egress: []"),
    ],
)
def test_an_empty_policy_is_exported_as_closed(dialect, closed):
    result = exported(dialect, "version: 1")
    assert closed in result.text
    assert result.losses == []
    assert not loads(imported(dialect, result.text).text).allow


@pytest.mark.parametrize("dialect", ["e2b", "vercel", "modal", "microsandbox", "kubernetes"])
def test_an_exported_range_leaves_cloud_metadata_closed(dialect):
    result = exported(dialect, "allow: ['tcp://168.0.0.0/7:1-65535']")
    ranges = list(map(ip_network, re.findall(r"16[89]\.[\d.]+/\d+", result.text)))
    for address, is_open in {
        "168.63.129.15": True,
        "168.63.129.16": False,
        "169.254.169.254": False,
        "169.255.0.1": True,
    }.items():
        assert any(ip_address(address) in each for each in ranges) == is_open, address


@pytest.mark.parametrize("call", ['setDeniedHosts(["x.a.com"])', 'denyHost("x.a.com")'])
@pytest.mark.parametrize("fields", ['allowedHosts = ["*.a.com"];', ""])
def test_a_host_that_cloudflare_code_denies_as_it_runs_is_not_allowed(fields, call):
    result = imported("cloudflare", f"interceptHttps = true; {fields} onStart() {{ this.{call} }}")
    assert not allows(result, "https://x.a.com")
    assert any("changes its lists" in loss.message for loss in result.losses)


def test_e2b_allows_its_list_even_without_internet_access():
    result = imported("e2b", {"allow_internet_access": False, "allowOut": ["a.com"]})
    assert allows(result, "https://a.com")
    assert not allows(result, "https://b.com")


def test_a_kubernetes_range_loses_exactly_its_exceptions():
    block = {"cidr": NET, "except": ["93.184.216.8/29", "93.184.216.9/32", "93.184.216.255/32"]}
    spec = {"egress": [{"to": [{"ipBlock": block}]}]}
    policy = loads(imported("kubernetes", {"kind": "NetworkPolicy", "spec": spec}).text)
    closed = [n for n in range(256) if not policy.decide(parse_request(f"93.184.216.{n}")).allowed]
    assert closed == [*range(8, 16), 255]


def test_too_many_allows_and_denies_for_one_host_are_refused():
    actions = ({"transform": []}, {"response": {"statusCode": 403}})
    rules = [{"match": {"path": {"exact": f"/{n}"}}} | actions[n % 2] for n in range(700)]
    with pytest.raises(TooComplex, match="overlap"):
        imported("vercel", {"allow": {"a.com": rules}})


def test_a_limit_that_the_target_lacks_is_left_out_unless_widened():
    policy = "allow:\n- b.com\n- {host: a.com, methods: [GET]}"
    narrow, wide = exported("e2b", policy), exported("e2b", policy, widen=True)
    assert json.loads(narrow.text)["network"]["allowOut"] == ["b.com"]
    assert [(x.kind, x.where, x.example) for x in narrow.losses] == [
        ("refused", "policy:3", "GET https://a.com/")
    ]
    assert json.loads(wide.text)["network"]["allowOut"] == ["b.com", "a.com"]
    (loss,) = wide.losses
    assert loss.kind == "widened"
    assert not loads(policy).decide(parse_request(loss.example)).allowed
    assert any("port 80" in note for note in narrow.notes)


def test_a_denied_range_keeps_names_out_of_a_target_where_allow_beats_deny():
    policy = f"allow: [a.com]\ndeny: [{NET}]"
    assert json.loads(exported("e2b", policy).text)["network"]["allowOut"] == []
    assert json.loads(exported("vercel", policy).text) == {
        "allow": ["a.com"],
        "subnets": {"allow": [], "deny": [NET]},
    }


def test_an_explicit_deny_outranks_what_a_platform_always_opens():
    result = exported("e2b", "allow: [a.com, b.com]\ndeny: ['http://a.com']")
    assert json.loads(result.text)["network"]["allowOut"] == ["b.com"]


def test_two_limited_rules_do_not_excuse_each_other():
    policy = "allow: [{host: a.com, methods: GET}, {host: 'http://a.com:443', methods: GET}]"
    assert json.loads(exported("sandbox-runtime", policy).text)["network"]["allowedDomains"] == []


def test_daytonas_limits_on_entries_and_nested_ranges_are_kept():
    ranges = [{"host": f"tcp://{each}:1-65535"} for each in (NET, INSIDE, "10.0.0.0/8")]
    names = [f"h{number}.a.com" for number in range(130)]
    assert json.loads(exported("daytona", json.dumps({"allow": ranges})).text)["allow_cidrs"] == [
        NET
    ]
    result = exported("daytona", json.dumps({"allow": names}))
    assert json.loads(result.text)["allow_domains"] == names[:128]
    assert [loss.example for loss in result.losses] == [f"GET https://{n}/" for n in names[128:]]


def test_only_a_secret_that_can_go_no_further_is_exported():
    policy = """
    allow: [a.com]
    secrets:
      WHOLE: {from: "env:W", hosts: [a.com], inject: {header: X-A, value: "Bearer {secret}"}}
      NARROW: {from: "env:N", hosts: [a.com], paths: [/v1], inject: {header: X-B}}
    """
    result = exported("e2b", policy)
    headers = {"x-a": "Bearer ${e2b.secrets.WHOLE}"}
    assert json.loads(result.text)["network"]["rules"] == {
        "a.com": [{"transform": {"headers": headers}}]
    }
    assert [loss.example for loss in result.losses if loss.kind == "secret"] == [
        "GET https://a.com/v1"
    ]


def test_a_wildcards_secret_is_not_sent_where_an_exact_host_had_other_headers():
    rules = {
        host: [{"transform": {"headers": {header: "value"}}}]
        for host, header in (("*.a.com", "X-Wide"), ("x.a.com", "X-Own"), ("*.github.io", "X-Any"))
    }
    result = imported("e2b", {"denyOut": [ALL], "rules": rules})
    assert list(loads(result.text).secrets) == ["X_A_COM_X_OWN"]
    assert [loss.kind for loss in result.losses] == ["secret", "secret"]
