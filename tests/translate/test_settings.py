"""An import keeps the meaning of every setting that closes something, or stops and says why."""

import json
from pathlib import Path

import pytest

from gatekeeper.policy import PolicyError, loads, parse_request
from gatekeeper.translate.importer import import_policy
from gatekeeper.translate.table import DIALECTS

ALL, NET = "0.0.0.0/0", "93.184.216.0/24"


def imported(dialect, source, **options):
    text = source if isinstance(source, str) else json.dumps(source)
    return import_policy(DIALECTS[dialect], text, Path("vendor"), **options)


def check(result, allowed, refused):
    """Each argument lists requests, separated by commas."""
    policy = loads(result.text)
    for expected, requests in ((True, allowed), (False, refused)):
        for request in filter(None, requests.split(", ")):
            assert policy.decide(parse_request(request)).allowed == expected, (request, result.text)


CODEX = """default_permissions = "p"
[permissions.p.network]
enabled = true
domains = {"*.a.com" = "allow"}
"""
FEATURE = """[features.network_proxy]
enabled = true
mode = "limited"
domains = {"paste.a.com" = "deny", "b.com" = "allow"}
"""
CODEX_PARENTS = """default_permissions = "p"
model = "m"
[permissions.base.network]
enabled = true
mode = "limited"
domains = {"paste.a.com" = "deny"}
[permissions.middle]
extends = "base"
[permissions.p]
extends = "middle"
network = {enabled = true, domains = {"*.a.com" = "allow"}}
[permissions.unused.network]
domains = {"c.com" = "allow"}
"""
HOOK = (
    'mitm.hooks.%s = {host = "x.a.com", methods = ["GET"], path_prefixes = ["%s"], action = %s}\n'
)
CLAUDE = {
    "model": "m",
    "env": {"NETWORK": "1"},
    "permissions": {
        "defaultMode": "plan",
        "allow": ["Bash(ls)", "WebFetch(domain:docs.b.com)"],
        "ask": ["WebFetch(domain:ask.shop.example)"],
        "deny": ["WebFetch(domain:paste.shop.example)", "Read(.env)"],
    },
    "sandbox": {"enabled": True, "network": {"allowedDomains": ["*.shop.example"]}},
}
OPEN = {"default_egress": "allow", "rules": []}
PRIVATE_RULE = {"action": "allow", "destination": {"cidr": "10.0.0.0/8"}}
SSH_RULE = {"action": "allow", "destination": {"domain": "a.com"}, "ports": [{"start": 22}]}
SITES = "acl sites dstdomain .a.com b.com\n"
BUMP = "acl good ssl::server_name .a.com\nacl step1 at_step SslBump1\nacl step2 at_step SslBump2\n"
ALLOW_ALL = "http_access allow all\n"
ADDRESSES = r"""acl ip dstdom_regex ^[0-9]+\.[0-9]+\.[0-9]+\.[0-9]+$
acl ip dstdom_regex ^\[?[0-9a-fA-F:]+\]?$
"""


def network_policy(name, cidr=None, selector=None, **spec):
    egress = [{"to": [{"ipBlock": {"cidr": cidr}}]}] if cidr else []
    spec = {"podSelector": {"matchLabels": selector}, "policyTypes": ["Egress"]} | spec
    metadata = {"name": name}
    return {"kind": "NetworkPolicy", "metadata": metadata, "spec": spec | {"egress": egress}}


def stream(*documents):
    return "".join(f"---\n{json.dumps(each)}\n" for each in documents)


TWO_APPS = stream(
    network_policy("agent", NET, {"app": "agent"}),
    network_policy("web", "8.8.8.0/24", {"app": "web"}),
    network_policy("everyone", "9.9.9.0/24"),
)

# Each row has the dialect, the file, requests that pass, and requests that do not.
KEPT = {
    "codex feature table": (
        "codex",
        CODEX + FEATURE,
        "GET x.a.com, GET b.com",
        "GET paste.a.com, POST x.a.com",
    ),
    "codex feature table without a profile": (
        "codex",
        "[sandbox_workspace_write]\nnetwork_access = true\n" + FEATURE,
        "GET b.com",
        "POST b.com, GET x.a.com",
    ),
    "codex read-only": ("codex", 'sandbox_mode = "read-only"\n' + FEATURE, "", "GET b.com"),
    "codex grandparent": (
        "codex",
        CODEX_PARENTS,
        "GET x.a.com",
        "GET paste.a.com, POST x.a.com, GET c.com",
    ),
    "codex stripped header": (
        "codex",
        CODEX.replace('"*.a.com"', '"y.a.com" = "allow", "x.a.com"')
        + HOOK % ("h", "/r", '["s"]')
        + 'mitm.actions.s.strip_request_headers = ["cookie"]',
        "GET y.a.com",
        "GET x.a.com/r",
    ),
    "claude code": (
        "sandbox-runtime",
        CLAUDE,
        "www.shop.example, docs.b.com",
        "paste.shop.example, ask.shop.example, b.com",
    ),
    "claude code without a sandbox": (
        "sandbox-runtime",
        {"permissions": CLAUDE["permissions"]},
        "docs.b.com",
        "www.shop.example",
    ),
    "microsandbox off": (
        "microsandbox",
        {"name": "box", "network": {"enabled": False, "policy": OPEN}},
        "",
        "a.com",
    ),
    "microsandbox denied domains": (
        "microsandbox",
        {"network": {"policy": OPEN, "deny_domains": ["a.com"], "deny_domain_suffixes": ["b.com"]}},
        "x.a.com",
        "a.com, b.com, x.b.com",
    ),
    "microsandbox shared host": (
        "microsandbox",
        {
            "deployment_profile": "multi_tenant",
            "network": {"dns": {"nameservers": []}, "policy": OPEN | {"rules": [PRIVATE_RULE]}},
        },
        "a.com",
        "10.0.0.1",
    ),
    "microsandbox strict": (
        "microsandbox",
        {"network": {"strict": True, "policy": {"rules": [SSH_RULE]}}},
        "a.com:22",
        "tcp://a.com:22",
    ),
    "e2b switch inside network": (
        "e2b",
        {"network": {"allow_internet_access": False, "allowOut": [NET]}},
        "93.184.216.5",
        "a.com",
    ),
    "e2b proxy": ("e2b", {"denyOut": [], "egressProxy": {"address": "p:1080"}}, "", "a.com"),
    "daytona proxy": ("daytona", {"block_all": False, "outbound_proxy": {"url": "x"}}, "", "a.com"),
    "modal older name": (
        "modal",
        f"create(block_network=False, cidr_allowlist=['{NET}'])",
        "93.184.216.5",
        "a.com",
    ),
    "modal dictionary": (
        "modal",
        "options = {'block_network': True}\nrun(outbound_domain_allowlist=['a.com'], **options)",
        "",
        "a.com",
    ),
    "cloudflare raw handler": (
        "cloudflare",
        "enableInternet = true; go() { this.ctx.container.interceptOutboundHttps('*', filter) }",
        "",
        "a.com",
    ),
    "sprites rule beside an include": (
        "sprites",
        {
            "rules": [
                {"domain": "*", "action": "allow"},
                {"include": "defaults", "domain": "a.com", "action": "deny"},
            ]
        },
        "b.com",
        "a.com",
    ),
    "kubernetes policies add up": (
        "kubernetes",
        stream(
            {"kind": "Namespace", "metadata": {"name": "n", "labels": {"egress": "limited"}}},
            network_policy("default-deny"),
            network_policy("inbound", policyTypes=["Ingress"]),
            network_policy("one", NET, {"app": "agent"}),
            network_policy("two", "8.8.8.0/24", {"app": "agent"}),
        ),
        "93.184.216.5, 8.8.8.8",
        "9.9.9.9, a.com",
    ),
    "kubernetes list": (
        "kubernetes",
        {"kind": "List", "items": [network_policy("one", NET), network_policy("none")]},
        "93.184.216.5",
        "8.8.8.8",
    ),
    "squid terminate": (
        "squid",
        BUMP + ALLOW_ALL + "ssl_bump peek step1\nssl_bump splice good\nssl_bump terminate all",
        "x.a.com",
        "c.com, http://c.com",
    ),
    "squid terminate at one step": (
        "squid",
        BUMP + ALLOW_ALL + "ssl_bump peek step1 all\nssl_bump peek step2 good\n"
        "ssl_bump terminate step2 all",
        "x.a.com",
        "c.com",
    ),
    "squid terminate after peeking twice": (
        "squid",
        BUMP + ALLOW_ALL + "ssl_bump peek all\nssl_bump bump all\nssl_bump terminate good",
        "c.com, http://c.com",
        "x.a.com",
    ),
    "squid decrypted requests": (
        "squid",
        SITES + BUMP + "http_access allow CONNECT sites\nhttp_access deny all\n"
        "ssl_bump splice good\nssl_bump bump all",
        "x.a.com",
        "b.com",
    ),
    **{
        f"squid {name}": ("squid", f"{SITES}{ALLOW_ALL}{name} allow sites", "b.com", "c.com")
        for name in ("adapted_http_access", "http_access2", "miss_access", "http_reply_access")
    },
    **{
        f"squid {line}": ("squid", f"{ALLOW_ALL}{line}", "", "a.com")
        for line in (
            "url_rewrite_program /bin/filter",
            "redirect_program /bin/filter",
            "adaptation_access scanner allow all",
            "cache_peer parent.a.com parent 3128 0",
            "request_body_max_size 1 KB",
        )
    },
    "squid bare addresses": (
        "squid",
        f"{SITES}{ADDRESSES}acl net dst {NET}\nhttp_port 3128\ncache deny all\n"
        "http_access deny ip\nhttp_access allow sites\nhttp_access allow net\nhttp_access deny all",
        "x.a.com, b.com",
        "c.com, 93.184.216.5",
    ),
    "squid simple expressions": (
        "squid",
        r"acl r dstdom_regex -i (^|\.)a\.com$ \.b\.com$ ^c\.com$" "\nhttp_access allow r",
        "a.com, x.a.com, x.b.com, c.com",
        "b.com, x.c.com, xa.com",
    ),
    "squid continued last line": (
        "squid",
        SITES + "acl p port 80\nhttp_access deny p\nhttp_access deny sites \\",
        "c.com",
        "b.com",
    ),
    "hosts with ports": (
        "hosts",
        "a.com:22\ndb.com:5432\nb.com:8443",
        "tcp://a.com:22, tcp://db.com:5432, b.com:8443",
        "a.com:22, db.com:5432",
    ),
    "hosts under a key": ("hosts", "---\ndomains:\n  - a.com\n  - '*.b.com'", "a.com, x.b.com", ""),
    "hosts beside a key": ("hosts", 'allowed_domains: ["a.com", b.com]', "a.com, b.com", "c.com"),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_setting_keeps_its_meaning(name):
    dialect, source, allowed, refused = KEPT[name]
    check(imported(dialect, source), allowed, refused)


STOPPED = [
    ("codex", CODEX + "[experimental_network]\nenabled = true", "experimental_network: this may"),
    ("codex", CODEX + "[network_proxy]\nmode = 'limited'", "Move it to features."),
    ("codex", CODEX + "[profiles.x.features.network_proxy]\nenabled = true", "wrong place"),
    ("codex", 'sandbox_mode = "read-only"\n' + CODEX, "can override a permissions profile"),
    ("codex", CODEX + FEATURE + "blocked = []", "blocked: this key is not known"),
    ("codex", CODEX + "[features.network_proxy]\ndomains = ['a.com']", "a table here, not a list"),
    (
        "codex",
        CODEX + "[features.network_proxy.domains]\nmode = 'limited'",
        "mode: this key is in the wrong place",
    ),
    (
        "codex",
        CODEX + HOOK % ("h", "/", '["a"]') + "mitm.actions.a.block = true",
        "block: this key",
    ),
    ("codex", CODEX + "[permissions.p]\nextends = 'p'", "extends itself"),
    (
        "sandbox-runtime",
        {"network": {"allowedDomains": ["*.a.com"]}, "filesystem": {"deniedDomains": ["x.a.com"]}},
        "filesystem.deniedDomains: this key is in the wrong place. Move it to network.",
    ),
    ("sandbox-runtime", {"sandbox": CLAUDE["sandbox"] | CLAUDE}, "permissions: this key is nested"),
    ("sandbox-runtime", CLAUDE | {"permissions": {"deny": ["WebFetch(a.com)"]}}, "names no domain"),
    ("e2b", {"network": {"denyOut": []}, "denyOut": [ALL]}, "Move it to network."),
    ("e2b", {"sandbox": {"allowOut": []}}, "sandbox.allowOut: this key is nested too deep"),
    ("vercel", {"mode": "allow-all", "subnets": {"deny": [NET]}}, "contradicts"),
    ("vercel", {"networkPolicy": {"allow": ["a.com"]}, "subnets": {"deny": [NET]}}, "wrong place"),
    (
        "daytona",
        {"domainAllowList": "a.com", "networkPolicy": {"block_all": True}},
        "networkPolicy: this may limit the network",
    ),
    ("modal", "create(block_network=False, **options)", "** may pass network settings"),
    ("modal", "block_network = False\nbox.set_outbound_policy.aio(p)", "replaces its policy"),
    ("modal", "create(block_network=False).set_outbound_policy(strict)", "replaces its policy"),
    ("modal", "cidr_allowlist = []\ncidr_allowlist.clear()\nblock_network = False", "computes"),
    (
        "modal",
        "create(block_network=False, outbound_domain_allowlist=outbound_domain_allowlist)",
        "computes",
    ),
    ("cloudflare", "class A extends Locked { interceptHttps = true; }", "may inherit"),
    (
        "cloudflare",
        "class A extends Container { interceptHttps = true }\n"
        "class B extends Container { deniedHosts = [] }",
        "several classes",
    ),
    ("cloudflare", "interceptHttps = true; start({'enableInternet': false});", "computes"),
    ("microsandbox", {"network": {"policy": OPEN, "block": True}}, "block: this key is not known"),
    ("runloop", {"egress": {"allow_all": True}, "allow_all": False}, "wrong place"),
    ("northflank", {"spec": {"egress": {"denyAll": False}, "denyAll": True}}, "wrong place"),
    ("kubernetes", TWO_APPS, "--role. This file has: agent, web, everyone."),
    ("kubernetes", "spec: {podTemplate: {networkPolicy: {egress: []}}}", "Move it to spec."),
    ("kubernetes", stream(network_policy("a"), {"kind": "AdminNetworkPolicy"}), "this kind may"),
    (
        "kubernetes",
        "kind: Namespace\n---\n\nkind: A\nkind: B",
        "vendor:5: the key 'kind' is already on line 4",
    ),
    (
        "smokescreen",
        "default:\n  action: open\n  global_deny_list: [a.com]",
        "default.global_deny_list: this key is in the wrong place. Move it to the top level.",
    ),
    ("smokescreen", "default: {action: open}\nservices: [{name: a}, {name: a}]", "same name"),
    ("squid", ALLOW_ALL + "future_access deny all", "vendor:2: this directive is not known"),
    ("squid", ALLOW_ALL + "http_port 80 accel", "reverse proxy"),
    *(
        ("squid", f"acl x {acl}\nhttp_access deny x\n{ALLOW_ALL}", "would close every host")
        for acl in (
            r"dstdom_regex ^[0-9]+\.[0-9]+",  # It also matches 1.2.a.com.
            r"dstdom_regex ^[0-9]+|[0-9]+$",
            r"dstdom_regex ^[0-9a-f.:]+$",
            "url_regex ads",
            "dst a.com",
        )
    ),
    ("hosts", "a.com:2222", "vendor:1: this port does not tell the protocol"),
    ("hosts", "allow:\n- a.com\ndeny:\n- b.com", "vendor:3: the hosts under this key may not be"),
]


@pytest.mark.parametrize(("dialect", "source", "cause"), STOPPED, ids=lambda x: str(x)[:24])
def test_a_setting_that_cannot_be_kept_stops_the_import(dialect, source, cause):
    with pytest.raises(PolicyError) as error:
        imported(dialect, source)
    assert cause in " ".join(str(error.value).split())


@pytest.mark.parametrize(
    "lines",
    [
        "http_access deny !sites\nhttp_access allow all",
        "http_access deny !sites",
        ALLOW_ALL + "ssl_bump splice sites\nssl_bump terminate all",
    ],
)
def test_a_squid_allowlist_becomes_a_policy_that_a_host_can_be_added_to(lines):
    result = imported("squid", SITES + lines)
    policy = loads(result.text)
    assert {str(rule.target.host) for rule in policy.allow} == {".a.com", "b.com"}
    assert not policy.deny
    assert not any('"*"' in note for note in result.notes)


def test_a_squid_client_is_also_in_the_acls_that_contain_its_own():
    text = SITES + "acl lan src 10.0.0.0/8\nacl jail src 10.1.0.0-10.1.0.9\n"
    text += "http_access deny lan sites\nhttp_access allow jail"
    check(imported("squid", text, role="jail"), "c.com", "b.com")


def test_a_role_chooses_among_kubernetes_policies_for_different_pods():
    check(imported("kubernetes", TWO_APPS, role="agent"), "93.184.216.5, 9.9.9.9", "8.8.8.8")


@pytest.mark.parametrize(
    ("dialect", "source"),
    [
        (
            "codex",
            CODEX
            + HOOK % ("first", "/admin", "[]")
            + HOOK % ("second", "/", '["k"]')
            + 'mitm.actions.k.inject_request_headers = [{name = "X-K", secret_env_var = "K"}]',
        ),
        (
            "modal",
            "P(routes=[R.tls(domains=['x.a.com']), R.https(domains=['*.a.com'],"
            " header_replacements=[{'headers': {'X-K': '$K'}}]), R.any().block()])",
        ),
        (
            "sandbox-runtime",
            {
                "network": {"allowedDomains": [], "tlsTerminate": {"excludeDomains": ["x.a.com"]}},
                "credentials": {
                    "envVars": [{"name": "K", "mode": "mask", "injectHosts": ["*.a.com"]}]
                },
            },
        ),
    ],
)
def test_a_secret_is_not_sent_where_the_vendor_withholds_it(dialect, source):
    result = imported(dialect, source)
    assert not loads(result.text).secrets
    assert [loss.kind for loss in result.losses].count("secret") == 1
