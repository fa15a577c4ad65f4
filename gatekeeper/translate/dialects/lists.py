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
from gatekeeper.translate.model import AclEntry, ExportedAcl, PrefixMeaning
from gatekeeper.translate.ranges import INTERNAL, PRIVATE, WEB_PORTS, without_ports
from gatekeeper.translate.syntax import Setting, from_javascript, from_json, from_yaml, to_json
from gatekeeper.translate.vendor_policy import VendorPolicy

_EVERYWHERE = "0.0.0.0/0"


def read_e2b(vendor: VendorPolicy) -> None:
    root = vendor.document(from_json)
    offline = not root["allow_internet_access"].flag(default=True)
    if offline and not any(root[key] for key in ("network", "allowOut", "rules")):
        return
    network = root.inside("network").only(
        "allowOut denyOut rules dnsServers egressProxy allowPublicTraffic exposeLocalhostPorts"
        " httpsPorts maskRequestHost allow_internet_access"
    )
    network.needs("allowOut denyOut rules allow_internet_access")
    uncertainty = "the egressProxy may refuse it" if network["egressProxy"] else ""
    vendor.hosts(network["allowOut"].items(), True, uncertainty=uncertainty)
    vendor.hosts(network["denyOut"].items(), False)
    closed = offline or any(not e.allow and e.host.name == _EVERYWHERE for e in vendor.entries)
    if not closed and any(e.allow and e.host.kind != "network" for e in vendor.entries):
        network.fail(f"E2B rejects names in allowOut unless denyOut has {_EVERYWHERE}", "Add it.")
    if not closed:
        vendor.allow_everything_else(network, "E2B allows what denyOut does not list")
    for host, rules in network["rules"].by_host():
        for rule in rules.items():
            headers = rule.only("transform")["transform"].only("headers")["headers"]
            vendor.headers(host, headers, r"\$\{e2b\.secrets\.([\w-]+)\}")


def write_e2b(acl: ExportedAcl) -> str:
    network: dict[str, Any] = {"allowOut": acl.hosts(True), "denyOut": [_EVERYWHERE]}
    headers: dict[str, dict[str, str]] = {}
    for name, hosts, inject, *_ in acl.credentials:
        if inject:
            value = inject.value.replace("{secret}", f"${{e2b.secrets.{name}}}")
            for host in hosts:
                headers.setdefault(host.name, {})[inject.header] = value
    if headers:
        network["rules"] = {host: [{"transform": {"headers": h}}] for host, h in headers.items()}
    return to_json({"network": network})


def read_daytona(vendor: VendorPolicy) -> None:
    root = vendor.document(from_json)
    if any(root[key] for key in ("domainAllowList", "networkAllowList", "networkBlockAll")):
        _read_daytona_v0(vendor, root)
        return
    policy = root.inside("network_policy").needs("block_all allow_domains allow_cidrs")
    policy.only("block_all allow_domains allow_cidrs passthrough_domains outbound_proxy")
    names, cidrs = policy["allow_domains"], policy["allow_cidrs"].items()
    if not (names or policy["block_all"].flag()):
        if cidrs:
            policy.fail("Daytona ignores allow_cidrs unless block_all is true", "Add it.")
        vendor.allow_everything_else(policy, "Daytona allows everything without block_all")
    uncertainty = "the outbound_proxy may refuse it" if policy["outbound_proxy"] else ""
    opaque = policy["passthrough_domains"].items()
    passed = {entry.host for value in opaque for entry in vendor.read_host(value, True)}
    for entry in (
        e for value in names.items() for e in vendor.read_host(value, True, uncertainty=uncertainty)
    ):
        vendor.add(entry._replace(passthrough=entry.host in passed))
    # With a list of names, a web request needs one of them, even inside an allowed range.
    ports = without_ports(ALL_PORTS, WEB_PORTS) if names else None
    vendor.hosts(cidrs, True, ports=ports, uncertainty=uncertainty)


def _read_daytona_v0(vendor: VendorPolicy, root: Setting) -> None:
    names, cidrs = (
        [Setting(item, value.file, value.path) for item in value.text().split(",") if item.strip()]
        if value
        else []
        for value in (root["domainAllowList"], root["networkAllowList"])
    )
    given = bool(names) + bool(cidrs) + root["networkBlockAll"].flag()
    if given > 1:
        root.fail("Daytona takes one of domainAllowList, networkAllowList and networkBlockAll")
    if not given:
        message = "with no list, Daytona allows what the billing tier does"
        vendor.report_loss(root, message, "GET https://any.example/")
    vendor.notes.append("This is Daytona's v0 format. On tiers 1 and 2, its own limits also apply.")
    uncertainty = "the outboundProxyUrl may refuse it" if root["outboundProxyUrl"].data else ""
    prefixes = DOMAIN_WILDCARD | {"*.": PrefixMeaning("name", "domain")}
    vendor.hosts(names + cidrs, True, prefixes=prefixes, uncertainty=uncertainty)


def write_daytona(acl: ExportedAcl) -> str:
    policy: dict[str, Any] = {"block_all": True}
    # Nested ranges are accepted, and then fail to apply.
    cidrs = collapse_addresses(map(IPv4Network, acl.hosts(True, addresses=True)))
    lists = {
        "allow_domains": acl.hosts(True, addresses=False),
        "passthrough_domains": [acl.format_host(e.host) for e in acl.entries if e.passthrough],
        "allow_cidrs": list(map(str, cidrs)),
    }
    return to_json(policy | {key: hosts for key, hosts in lists.items() if hosts})


def read_cloudflare(vendor: VendorPolicy) -> None:
    fields = "enableInternet interceptHttps allowedHosts deniedHosts"
    handlers = "outbound outboundByHost outboundHandlers outboundProxy outboundProxies"
    handlers += " setOutboundHandler setOutboundByHost setOutboundByHosts"
    setters = "setAllowedHosts setDeniedHosts denyHost removeAllowedHost"
    root = vendor.document(from_javascript, f"{fields} {handlers} {setters}").needs(fields)
    handled = any(root[name] for name in handlers.split())
    uncertainty = "an outbound handler may refuse it" if handled else ""
    if any(root[name] for name in setters.split()):
        handled, uncertainty = True, "the code changes its lists as it runs"
    ports = WEB_PORTS if root["interceptHttps"].flag() else WEB_PORTS[:1]
    vendor.hosts(root["deniedHosts"].items(), False, ports=ports)
    allowed_on = None if ports == WEB_PORTS else ports
    vendor.hosts(root["allowedHosts"].items(), True, ports=allowed_on, uncertainty=uncertainty)
    if root["allowedHosts"] or handled:
        given_uncertainty = "" if root["allowedHosts"] else uncertainty
        vendor.add(
            AclEntry(False, ANY_HOST, ports, uncertainty=given_uncertainty, where=root.where)
        )
    if root["enableInternet"].flag(default=True):
        vendor.allow_everything_else(
            root, "With enableInternet, Cloudflare allows what it does not intercept"
        )


def write_cloudflare(acl: ExportedAcl) -> str:
    fields = {
        "enableInternet": False,
        "interceptHttps": True,
        "allowedHosts": acl.hosts(True),
        "deniedHosts": acl.hosts(False),
    }
    lines = [f"{name} = {json.dumps(value, indent=2)};\n" for name, value in fields.items()]
    return "// Fields of your Container subclass. Export ContainerProxy as well.\n" + "".join(lines)


_RUNLOOP_SERVICES = (
    "allow_devbox_to_devbox allow_agent_gateway allow_mcp_gateway allow_runloop_mirrors"
)


def read_runloop(vendor: VendorPolicy) -> None:
    policy = vendor.document(from_json).inside("egress")
    policy.needs("allowed_hostnames allowed_cidrs allow_all").only(
        f"name description allowed_hostnames allowed_cidrs allow_all {_RUNLOOP_SERVICES}"
    )
    vendor.hosts(policy["allowed_hostnames"].items(), True)
    for item in policy["allowed_cidrs"].items():
        if (ports := tcp_ports(vendor, item.only("cidr ports")["ports"], "end_port")) != ():
            vendor.hosts([item["cidr"]], True, ports=ports)
    if policy["allow_all"].flag():
        vendor.allow_everything_else(policy, "allow_all is set")
    for key in _RUNLOOP_SERVICES.split():
        if policy[key].flag():
            vendor.report_loss(
                policy[key], "the file does not name its hosts", "a request to that service"
            )


def write_runloop(acl: ExportedAcl) -> str:
    # An update keeps what it does not mention, so everything is mentioned.
    policy: dict[str, Any] = dict.fromkeys(["allow_all", *_RUNLOOP_SERVICES.split()], False)
    cidrs = [
        {"cidr": acl.format_host(entry.host), **write_tcp_ports(entry, "end_port")}
        for entry in acl.select(True, addresses=True)
    ]
    names = acl.hosts(True, addresses=False)
    return to_json(
        {"name": "gatekeeper", **policy, "allowed_hostnames": names, "allowed_cidrs": cidrs}
    )


def read_northflank(vendor: VendorPolicy) -> None:
    egress = vendor.document(from_json).inside("spec", "egress").needs("denyAll allowTo")
    egress.only("denyAll allowTo allowToTags allowToProjects")
    uncertainty = "how Northflank applies allowTo is unconfirmed"
    vendor.hosts(egress["allowTo"].items(), True, uncertainty=uncertainty)
    if not egress["denyAll"].flag():
        uncertainty = "what Northflank allows without denyAll is unconfirmed"
        vendor.add(AclEntry(True, ANY_HOST, uncertainty=uncertainty, where=egress.where))
    for value in (egress["allowToTags"], egress["allowToProjects"]):
        if value.items():
            vendor.report_loss(
                value, "the file does not name these hosts", "a request to such a workload"
            )


def write_northflank(acl: ExportedAcl) -> str:
    egress = {"denyAll": True, "allowTo": acl.hosts(True)}
    return to_json({"name": "gatekeeper", "spec": {"egress": egress}})


def read_sandbox_runtime(vendor: VendorPolicy) -> None:
    root = vendor.document(from_json).inside("sandbox")
    network = root.inside("network").needs("allowedDomains deniedDomains")
    network.only(
        "allowedDomains deniedDomains deniedDomainReasons deniedResolvedAddresses strictAllowlist"
        " allowUnixSockets allowAllUnixSockets allowLocalBinding allowMachLookup tlsTerminate"
        " allowManagedDomainsOnly httpProxyPort socksProxyPort mitmProxy parentProxy"
    )
    proxies = ("httpProxyPort", "socksProxyPort", "mitmProxy", "parentProxy")
    uncertainty = "another proxy may refuse it" if any(network[key] for key in proxies) else ""
    for host, ports in map(split_port, network["deniedDomains"].items()):
        vendor.hosts([host], False, ports=ports)
    allowed = [
        entry
        for host, ports in map(split_port, network["allowedDomains"].items())
        for entry in vendor.read_host(host, True, ports=ports, uncertainty=uncertainty)
    ]
    vendor.add(*(entry for entry in allowed if entry.host.kind == "network"))
    for value in network["deniedResolvedAddresses"].items():
        # Gatekeeper keeps names out of private ranges without being told.
        built_in = value.text().lower() in INTERNAL
        vendor.add(
            *(e._replace(uncertainty="", built_in=built_in) for e in vendor.read_host(value, False))
        )
    vendor.add(*(entry for entry in allowed if entry.host.kind != "network"))
    for variable in root["credentials"]["envVars"].items():
        if variable["mode"].word("mask", "deny") == "mask":
            hosts = [
                e for item in variable["injectHosts"].items() for e in vendor.read_host(item, True)
            ]
            if hosts:
                vendor.credential(variable, variable["name"].text(), hosts)
            else:
                vendor.report_lost_secret(
                    variable, ANY_HOST, "a secret needs its hosts: add injectHosts"
                )
    for file in root["credentials"]["files"].items():
        if file["mode"].word("mask", "deny") == "mask":
            vendor.report_lost_secret(file, ANY_HOST, "declare this secret by hand")


def write_sandbox_runtime(acl: ExportedAcl) -> str:
    def format_host(entry: AclEntry) -> list[str]:
        host = entry.host.name if entry.host.kind == "network" else acl.format_host(entry.host)
        host = f"[{host}]" if ":" in host else host
        ports = [port for low, high in entry.ports or () for port in range(low, high + 1)]
        return [f"{host}:{port}" for port in ports] or [host]

    ranges = [entry for entry in acl.select(False) if "/" in entry.host.name]
    denied = [entry for entry in acl.select(False) if "/" not in entry.host.name]
    network = {
        "allowedDomains": list(dict.fromkeys(h for e in acl.select(True) for h in format_host(e))),
        "deniedDomains": list(
            dict.fromkeys(host for entry in denied for host in format_host(entry))
        ),
        "deniedResolvedAddresses": list(dict.fromkeys([*PRIVATE, *(e.host.name for e in ranges)])),
        "strictAllowlist": True,
    }
    files: dict[str, list[str]] = {"denyRead": [], "allowWrite": [], "denyWrite": []}
    return to_json({"network": network, "filesystem": files})


def read_smokescreen(vendor: VendorPolicy) -> None:
    root = vendor.document(from_yaml).needs("default services")
    root.only("version default services global_deny_list global_allow_list")
    services = {item["name"].text(): item for item in root["services"].items()}
    rule = services.get(vendor.role) if vendor.role else root["default"]
    if vendor.role and not rule:  # to smokescreen, names that differ in case are two services
        alike = [item for name, item in services.items() if name.lower() == vendor.role.lower()]
        rule = alike[0] if len(alike) == 1 else None
    if not rule:
        root.fail(
            "choose a service with --role", f"This file has: {', '.join(services) or 'none'}."
        )
    if services and not vendor.role:
        vendor.notes.append("This is the default rule. --role chooses one of the services.")
    rule.only("name project action allowed_domains mitm_domains allowed_external_proxies")
    vendor.hosts(rule["allowed_domains"].items(), True)
    vendor.hosts(root["global_deny_list"].items(), False)
    vendor.hosts(root["global_allow_list"].items(), True)
    if rule["action"].word("enforce", "report", "open") != "enforce":
        vendor.allow_everything_else(rule["action"], "The action is not enforce")
    for item in rule["mitm_domains"].items():
        vendor.headers(item["domain"], item["add_headers"])
