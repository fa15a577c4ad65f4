"""Says what each vendor's rules mean. An unconfirmed meaning has a lower and an upper bound."""

import re

from gatekeeper.policy.targets import ALL_PORTS, SCHEMES, HostPattern, parse_network
from gatekeeper.translate.dialects import (
    cloudflare,
    codex,
    daytona,
    e2b,
    kubernetes,
    microsandbox,
    modal,
    northflank,
    runloop,
    sandbox_runtime,
    smokescreen,
    sprites,
    squid,
    text,
    vercel,
)
from gatekeeper.translate.dialects.fields import DOMAIN_WILDCARD
from gatekeeper.translate.model import Dialect, PrefixMeaning, SchemePorts
from gatekeeper.translate.ranges import INTERNAL

_NAME = PrefixMeaning("name", "name")
_DOMAIN = PrefixMeaning("domain", "domain")
_USUAL = {"": _NAME, "*.": PrefixMeaning("subdomains", "subdomains")}
_UNCONFIRMED = {"": _NAME, "*.": PrefixMeaning(None, "domain")}

_80, _443 = ((80, 80),), ((443, 443),)
_HTTPS: SchemePorts = {"https": _443}
_WEB: SchemePorts = {"https": _443, "http": _80}
_EVERYTHING: SchemePorts = dict.fromkeys(SCHEMES, ALL_PORTS)

_NAMES, _ADDRESSES = frozenset({"names"}), frozenset({"addresses"})

_DNS = "DNS is not filtered, so a query can carry data out."
_DNS_UNKNOWN = "Whether DNS is filtered is unconfirmed."
_PORT_80 = "An allowed name is open on port 80 as well as 443."
_ANY_PORT = "An allowed name is open on every port, for any protocol."
_PORTS_UNKNOWN = "An allowed name may be open on every port: that is unconfirmed."
_FRONTING = "The Host header is not compared with the name that was allowed."
_RESOLVED = "An allowed name may resolve to a private address."
_ANY_PROTOCOL = "An allowed port is open for any protocol."
_RAW_PATHS = "Paths are compared as sent: dot segments or a method override may get past a limit."


def _remote(host: HostPattern) -> bool:
    """Refuses localhost, because listing it opens loopback, which a policy keeps closed."""
    return host.name.rpartition(".")[2] != "localhost"


def _sandbox_runtime_takes(host: HostPattern) -> bool:
    return host.kind == "network" or ("." in host.name and _remote(host))


def _modal_takes(host: HostPattern) -> bool:
    label = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
    return host.kind == "network" or bool(re.fullmatch(rf"(?:{label}\.)+{label}", host.name))


def _copilot_takes(host: HostPattern) -> bool:
    """A name is written as a URL. A bare word is not known to pass for a domain."""
    return host.kind == "name" or "." in host.name


def _daytona_takes(host: HostPattern) -> bool:
    if host.kind != "network":
        return "." in host.name
    return not any(host.overlaps(parse_network(network)) for network in INTERNAL)


DIALECTS = {
    "e2b": Dialect(
        "E2B",
        e2b.read,
        _USUAL,
        _WEB,
        {**_WEB, "tcp": _80 + _443},
        addresses="ranges",
        blocked=INTERNAL,
        write=e2b.write,
        star="everything",
        max_credentials=10,
        always_open=(_PORT_80, _FRONTING, _DNS, "With any name allowed, so is all of 8.8.8.8."),
    ),
    "vercel": Dialect(
        "Vercel",
        vercel.read,
        _USUAL,
        _HTTPS,
        {"https": ALL_PORTS, "tcp": ALL_PORTS},
        addresses="ranges",
        write=vercel.write,
        denies=_ADDRESSES,
        limits="requests",
        star="everything",
        always_open=(
            "An allowed name may be open for TLS on every port: that is unconfirmed.",
            _FRONTING,
            _RAW_PATHS,
            "Where GET is allowed, so is a WebSocket.",
            _RESOLVED,
            "With ranges but no names, DNS is not filtered.",
        ),
    ),
    "daytona": Dialect(
        "Daytona",
        daytona.read,
        _USUAL,
        _WEB,
        _EVERYTHING,
        addresses="ipv4",
        blocked=INTERNAL,
        write=daytona.write,
        accepts=_daytona_takes,
        max_entries=128,
        always_open=(_PORT_80, _PORTS_UNKNOWN),
    ),
    "modal": Dialect(
        "Modal",
        modal.read,
        _USUAL,
        _HTTPS,
        {**_HTTPS, "tcp": _443},
        addresses="ranges",
        write=modal.write,
        accepts=_modal_takes,
        star="everything",
        always_open=("An allowed name is open on 443 for anything in TLS.", _FRONTING, _RESOLVED),
    ),
    "cloudflare": Dialect(
        "Cloudflare",
        cloudflare.read,
        _USUAL,
        _WEB,
        _WEB,
        write=cloudflare.write,
        denies=_NAMES,
        star="everything",
        always_open=(_PORT_80, _DNS),
    ),
    "sprites": Dialect(
        "Sprites",
        sprites.read,
        _UNCONFIRMED,
        _HTTPS,
        _EVERYTHING,
        write=sprites.write,
        denies=_NAMES | {"exceptions"},
        star="names",
        always_open=(_PORTS_UNKNOWN, "So is every other site at an allowed name's addresses."),
    ),
    "microsandbox": Dialect(
        "microsandbox",
        microsandbox.read,
        {**DOMAIN_WILDCARD, ".": _DOMAIN},
        _EVERYTHING,
        _EVERYTHING,
        addresses="ranges",
        write=microsandbox.write,
        denies=_NAMES | _ADDRESSES | {"exceptions"},
        ports=_NAMES | _ADDRESSES,
        star="everything",
        always_open=(
            _ANY_PROTOCOL,
            _RESOLVED,
            "Without TLS, so may be every other site at an allowed name's addresses.",
        ),
    ),
    "runloop": Dialect(
        "Runloop",
        runloop.read,
        _UNCONFIRMED,
        _HTTPS,
        _EVERYTHING,
        addresses="ipv4",
        write=runloop.write,
        ports=_ADDRESSES,
        always_open=(_PORTS_UNKNOWN, _ANY_PROTOCOL, _DNS_UNKNOWN, _RESOLVED),
    ),
    "northflank": Dialect(
        "Northflank",
        northflank.read,
        {"": PrefixMeaning(None, "domain")},
        _HTTPS,
        _EVERYTHING,
        addresses="ranges",
        write=northflank.write,
        always_open=(_PORTS_UNKNOWN, _DNS_UNKNOWN, _RESOLVED),
    ),
    "sandbox-runtime": Dialect(
        "sandbox-runtime",
        sandbox_runtime.read,
        _USUAL,
        _EVERYTHING,
        _EVERYTHING,
        addresses="single",
        write=sandbox_runtime.write,
        denies=_NAMES | _ADDRESSES,
        ports=_NAMES | _ADDRESSES,
        port_ranges=False,
        accepts=_sandbox_runtime_takes,
        always_open=(
            _ANY_PROTOCOL,
            _FRONTING,
            "In Claude Code, WebFetch rules and other settings files add to this list.",
        ),
    ),
    "codex": Dialect(
        "Codex",
        codex.read,
        {**_USUAL, "**.": _DOMAIN},
        _EVERYTHING,
        _EVERYTHING,
        addresses="single",
        write=codex.write,
        accepts=_remote,
        denies=_NAMES,
        limits="read-only",
        star="everything",
        always_open=(
            _ANY_PORT,
            _FRONTING,
            "Where GET is allowed, so is a WebSocket.",
            "Domains under features.network_proxy add to these, and sandbox_mode overrides them.",
        ),
        role="permissions profile",
    ),
    "copilot": Dialect(
        "Copilot",
        text.read_copilot,
        {"": _DOMAIN},
        _WEB,
        _EVERYTHING,
        write=text.write_copilot,
        accepts=_copilot_takes,
        limits="subtrees",
        always_open=(
            "A bare domain may be open on every port: that is unconfirmed.",
            _RAW_PATHS,
            "GitHub's own hosts are open, and so is the recommended list until you turn it off.",
            "MCP servers and setup steps are not filtered.",
            _RESOLVED,
        ),
    ),
    "kubernetes": Dialect(
        "Kubernetes",
        kubernetes.read,
        {},
        {},
        {},
        addresses="ranges",
        role="policy",
        write=kubernetes.write,
        ports=_ADDRESSES,
        always_open=(
            _ANY_PROTOCOL,
            "Other NetworkPolicies that select the pod add to this one.",
            "This replaces the default policy: add DNS, and ingress from the router, yourself.",
        ),
    ),
    "smokescreen": Dialect(
        "smokescreen",
        smokescreen.read,
        _USUAL,
        _EVERYTHING,
        _EVERYTHING,
        addresses="single",
        blocked=INTERNAL,
        role="service",
    ),
    "squid": Dialect(
        "Squid",
        squid.read,
        {"": _NAME, ".": _DOMAIN},
        _EVERYTHING,
        _EVERYTHING,
        addresses="ranges",
        role="src ACLs",
    ),
    "hosts": Dialect(
        "a host list",
        text.read_hosts,
        {**_USUAL, ".": _DOMAIN, "**.": _DOMAIN},
        _HTTPS,
        _HTTPS,
        addresses="typed",
        takes_subdomains=True,
    ),
}
