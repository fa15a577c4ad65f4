"""Files that hold lists of hosts."""

import json
from ipaddress import IPv4Network, collapse_addresses
from typing import Any

from gatekeeper.policy.targets import ALL_PORTS, ANY_HOST
from gatekeeper.translate.dialects.fields import (
    DOMAIN_WILDCARD,
    split_port,
    tcp_ports,
    write_tcp_ports,
)
from gatekeeper.translate.model import Draft, Entry, Spelling
from gatekeeper.translate.ranges import INTERNAL, PRIVATE, WEB_PORTS, without_ports
from gatekeeper.translate.source import Source
from gatekeeper.translate.syntax import Value, from_javascript, from_json, from_yaml, to_json

_EVERYWHERE = "0.0.0.0/0"


def read_e2b(source: Source) -> None:
    root = source.document(from_json)
    offline = not root["allow_internet_access"].flag(default=True)
    if offline and not any(root[key] for key in ("network", "allowOut", "rules")):
        return
    network = root.inside("network").only(
        "allowOut denyOut rules dnsServers egressProxy allowPublicTraffic exposeLocalhostPorts"
        " httpsPorts maskRequestHost allow_internet_access"
    )
    network.needs("allowOut denyOut rules allow_internet_access")
    doubt = "the egressProxy may refuse it" if network["egressProxy"] else ""
    source.hosts(network["allowOut"].items(), True, doubt=doubt)
    source.hosts(network["denyOut"].items(), False)
    closed = offline or any(not e.allow and e.host.name == _EVERYWHERE for e in source.entries)
    if not closed and any(e.allow and e.host.kind != "network" for e in source.entries):
        network.fail(f"E2B rejects names in allowOut unless denyOut has {_EVERYWHERE}", "Add it.")
    if not closed:
        source.allow_rest(network, "E2B allows what denyOut does not list")
    for host, rules in network["rules"].by_host():
        for rule in rules.items():
            headers = rule.only("transform")["transform"].only("headers")["headers"]
            source.headers(host, headers, r"\$\{e2b\.secrets\.([\w-]+)\}")


def write_e2b(draft: Draft) -> str:
    network: dict[str, Any] = {"allowOut": draft.hosts(True), "denyOut": [_EVERYWHERE]}
    headers: dict[str, dict[str, str]] = {}
    for name, hosts, inject, *_ in draft.credentials:
        if inject:
            value = inject.value.replace("{secret}", f"${{e2b.secrets.{name}}}")
            for host in hosts:
                headers.setdefault(host.name, {})[inject.header] = value
    if headers:
        network["rules"] = {host: [{"transform": {"headers": h}}] for host, h in headers.items()}
    return to_json({"network": network})


def read_daytona(source: Source) -> None:
    root = source.document(from_json)
    if any(root[key] for key in ("domainAllowList", "networkAllowList", "networkBlockAll")):
        _read_daytona_v0(source, root)
        return
    policy = root.inside("network_policy").needs("block_all allow_domains allow_cidrs")
    policy.only("block_all allow_domains allow_cidrs passthrough_domains outbound_proxy")
    names, cidrs = policy["allow_domains"], policy["allow_cidrs"].items()
    if not (names or policy["block_all"].flag()):
        if cidrs:
            policy.fail("Daytona ignores allow_cidrs unless block_all is true", "Add it.")
        source.allow_rest(policy, "Daytona allows everything without block_all")
    doubt = "the outbound_proxy may refuse it" if policy["outbound_proxy"] else ""
    opaque = policy["passthrough_domains"].items()
    passed = {entry.host for value in opaque for entry in source.read_host(value, True)}
    for entry in (e for value in names.items() for e in source.read_host(value, True, doubt=doubt)):
        source.add(entry._replace(passthrough=entry.host in passed))
    # With a list of names, a web request needs one of them, even inside an allowed range.
    ports = without_ports(ALL_PORTS, WEB_PORTS) if names else None
    source.hosts(cidrs, True, ports=ports, doubt=doubt)


def _read_daytona_v0(source: Source, root: Value) -> None:
    names, cidrs = (
        [Value(item, value.file, value.path) for item in value.text().split(",") if item.strip()]
        if value
        else []
        for value in (root["domainAllowList"], root["networkAllowList"])
    )
    given = bool(names) + bool(cidrs) + root["networkBlockAll"].flag()
    if given > 1:
        root.fail("Daytona takes one of domainAllowList, networkAllowList and networkBlockAll")
    if not given:
        message = "with no list, Daytona allows what the billing tier does"
        source.lose(root, message, "GET https://any.example/")
    source.notes.append("This is Daytona's v0 format. On tiers 1 and 2, its own limits also apply.")
    doubt = "the outboundProxyUrl may refuse it" if root["outboundProxyUrl"].data else ""
    spellings = DOMAIN_WILDCARD | {"*.": Spelling("name", "domain")}
    source.hosts(names + cidrs, True, spellings=spellings, doubt=doubt)


def write_daytona(draft: Draft) -> str:
    policy: dict[str, Any] = {"block_all": True}
    # Nested ranges are accepted, and then fail to apply.
    cidrs = collapse_addresses(map(IPv4Network, draft.hosts(True, addresses=True)))
    lists = {
        "allow_domains": draft.hosts(True, addresses=False),
        "passthrough_domains": [draft.spell(e.host) for e in draft.entries if e.passthrough],
        "allow_cidrs": list(map(str, cidrs)),
    }
    return to_json(policy | {key: hosts for key, hosts in lists.items() if hosts})


def read_cloudflare(source: Source) -> None:
    fields = "enableInternet interceptHttps allowedHosts deniedHosts"
    handlers = "outbound outboundByHost outboundHandlers outboundProxy outboundProxies"
    handlers += " setOutboundHandler setOutboundByHost setOutboundByHosts"
    setters = "setAllowedHosts setDeniedHosts denyHost removeAllowedHost"
    root = source.document(from_javascript, f"{fields} {handlers} {setters}").needs(fields)
    handled = any(root[name] for name in handlers.split())
    doubt = "an outbound handler may refuse it" if handled else ""
    if any(root[name] for name in setters.split()):
        handled, doubt = True, "the code changes its lists as it runs"
    ports = WEB_PORTS if root["interceptHttps"].flag() else WEB_PORTS[:1]
    source.hosts(root["deniedHosts"].items(), False, ports=ports)
    allowed_on = None if ports == WEB_PORTS else ports
    source.hosts(root["allowedHosts"].items(), True, ports=allowed_on, doubt=doubt)
    if root["allowedHosts"] or handled:
        unsure = "" if root["allowedHosts"] else doubt
        source.add(Entry(False, ANY_HOST, ports, doubt=unsure, where=root.where))
    if root["enableInternet"].flag(default=True):
        source.allow_rest(root, "With enableInternet, Cloudflare allows what it does not intercept")


def write_cloudflare(draft: Draft) -> str:
    fields = {
        "enableInternet": False,
        "interceptHttps": True,
        "allowedHosts": draft.hosts(True),
        "deniedHosts": draft.hosts(False),
    }
    lines = [f"{name} = {json.dumps(value, indent=2)};\n" for name, value in fields.items()]
    return "// Fields of your Container subclass. Export ContainerProxy as well.\n" + "".join(lines)


_RUNLOOP_SERVICES = (
    "allow_devbox_to_devbox allow_agent_gateway allow_mcp_gateway allow_runloop_mirrors"
)


def read_runloop(source: Source) -> None:
    policy = source.document(from_json).inside("egress")
    policy.needs("allowed_hostnames allowed_cidrs allow_all").only(
        f"name description allowed_hostnames allowed_cidrs allow_all {_RUNLOOP_SERVICES}"
    )
    source.hosts(policy["allowed_hostnames"].items(), True)
    for item in policy["allowed_cidrs"].items():
        if (ports := tcp_ports(source, item.only("cidr ports")["ports"], "end_port")) != ():
            source.hosts([item["cidr"]], True, ports=ports)
    if policy["allow_all"].flag():
        source.allow_rest(policy, "allow_all is set")
    for key in _RUNLOOP_SERVICES.split():
        if policy[key].flag():
            source.lose(
                policy[key], "the file does not name its hosts", "a request to that service"
            )


def write_runloop(draft: Draft) -> str:
    # An update keeps what it does not mention, so everything is mentioned.
    policy: dict[str, Any] = dict.fromkeys(["allow_all", *_RUNLOOP_SERVICES.split()], False)
    cidrs = [
        {"cidr": draft.spell(entry.host), **write_tcp_ports(entry, "end_port")}
        for entry in draft.select(True, addresses=True)
    ]
    names = draft.hosts(True, addresses=False)
    return to_json(
        {"name": "gatekeeper", **policy, "allowed_hostnames": names, "allowed_cidrs": cidrs}
    )


def read_northflank(source: Source) -> None:
    egress = source.document(from_json).inside("spec", "egress").needs("denyAll allowTo")
    egress.only("denyAll allowTo allowToTags allowToProjects")
    doubt = "how Northflank applies allowTo is unconfirmed"
    source.hosts(egress["allowTo"].items(), True, doubt=doubt)
    if not egress["denyAll"].flag():
        doubt = "what Northflank allows without denyAll is unconfirmed"
        source.add(Entry(True, ANY_HOST, doubt=doubt, where=egress.where))
    for value in (egress["allowToTags"], egress["allowToProjects"]):
        if value.items():
            source.lose(value, "the file does not name these hosts", "a request to such a workload")


def write_northflank(draft: Draft) -> str:
    egress = {"denyAll": True, "allowTo": draft.hosts(True)}
    return to_json({"name": "gatekeeper", "spec": {"egress": egress}})


def read_sandbox_runtime(source: Source) -> None:
    root = source.document(from_json).inside("sandbox")
    network = root.inside("network").needs("allowedDomains deniedDomains")
    network.only(
        "allowedDomains deniedDomains deniedDomainReasons deniedResolvedAddresses strictAllowlist"
        " allowUnixSockets allowAllUnixSockets allowLocalBinding allowMachLookup tlsTerminate"
        " allowManagedDomainsOnly httpProxyPort socksProxyPort mitmProxy parentProxy"
    )
    proxies = ("httpProxyPort", "socksProxyPort", "mitmProxy", "parentProxy")
    doubt = "another proxy may refuse it" if any(network[key] for key in proxies) else ""
    for host, ports in map(split_port, network["deniedDomains"].items()):
        source.hosts([host], False, ports=ports)
    allowed = [
        entry
        for host, ports in map(split_port, network["allowedDomains"].items())
        for entry in source.read_host(host, True, ports=ports, doubt=doubt)
    ]
    source.add(*(entry for entry in allowed if entry.host.kind == "network"))
    for value in network["deniedResolvedAddresses"].items():
        # Gatekeeper keeps names out of private ranges without being told.
        built_in = value.text().lower() in INTERNAL
        source.add(
            *(e._replace(doubt="", built_in=built_in) for e in source.read_host(value, False))
        )
    source.add(*(entry for entry in allowed if entry.host.kind != "network"))
    for variable in root["credentials"]["envVars"].items():
        if variable["mode"].word("mask", "deny") == "mask":
            hosts = [
                e for item in variable["injectHosts"].items() for e in source.read_host(item, True)
            ]
            if hosts:
                source.credential(variable, variable["name"].text(), hosts)
            else:
                source.lose_secret(variable, ANY_HOST, "a secret needs its hosts: add injectHosts")
    for file in root["credentials"]["files"].items():
        if file["mode"].word("mask", "deny") == "mask":
            source.lose_secret(file, ANY_HOST, "declare this secret by hand")


def write_sandbox_runtime(draft: Draft) -> str:
    def spell(entry: Entry) -> list[str]:
        host = entry.host.name if entry.host.kind == "network" else draft.spell(entry.host)
        host = f"[{host}]" if ":" in host else host
        ports = [port for low, high in entry.ports or () for port in range(low, high + 1)]
        return [f"{host}:{port}" for port in ports] or [host]

    ranges = [entry for entry in draft.select(False) if "/" in entry.host.name]
    denied = [entry for entry in draft.select(False) if "/" not in entry.host.name]
    network = {
        "allowedDomains": list(dict.fromkeys(h for e in draft.select(True) for h in spell(e))),
        "deniedDomains": list(dict.fromkeys(host for entry in denied for host in spell(entry))),
        "deniedResolvedAddresses": list(dict.fromkeys([*PRIVATE, *(e.host.name for e in ranges)])),
        "strictAllowlist": True,
    }
    files: dict[str, list[str]] = {"denyRead": [], "allowWrite": [], "denyWrite": []}
    return to_json({"network": network, "filesystem": files})


def read_smokescreen(source: Source) -> None:
    root = source.document(from_yaml).needs("default services")
    root.only("version default services global_deny_list global_allow_list")
    services = {item["name"].text(): item for item in root["services"].items()}
    rule = services.get(source.role) if source.role else root["default"]
    if source.role and not rule:  # to smokescreen, names that differ in case are two services
        alike = [item for name, item in services.items() if name.lower() == source.role.lower()]
        rule = alike[0] if len(alike) == 1 else None
    if not rule:
        root.fail(
            "choose a service with --role", f"This file has: {', '.join(services) or 'none'}."
        )
    if services and not source.role:
        source.notes.append("This is the default rule. --role chooses one of the services.")
    rule.only("name project action allowed_domains mitm_domains allowed_external_proxies")
    source.hosts(rule["allowed_domains"].items(), True)
    source.hosts(root["global_deny_list"].items(), False)
    source.hosts(root["global_allow_list"].items(), True)
    if rule["action"].word("enforce", "report", "open") != "enforce":
        source.allow_rest(rule["action"], "The action is not enforce")
    for item in rule["mitm_domains"].items():
        source.headers(item["domain"], item["add_headers"])
