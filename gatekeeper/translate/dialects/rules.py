"""Files that hold a list of rules."""

import json
from typing import Any

import yaml

from gatekeeper.policy.targets import ANY_HOST, HostPattern, merge_ports, parse_network
from gatekeeper.translate.dialects.fields import (
    DOMAIN_WILDCARD,
    by_specificity,
    port_range,
    tcp_ports,
    write_tcp_ports,
)
from gatekeeper.translate.model import AclEntry, ExportedAcl
from gatekeeper.translate.ranges import LINK_LOCAL, LOOPBACK, PRIVATE, without_networks
from gatekeeper.translate.syntax import Setting, from_json, from_python, from_yaml, to_json
from gatekeeper.translate.vendor_policy import VendorPolicy


def _allows(action: Setting, default: str | None = None) -> bool:
    return action.word("allow", "deny", default=default) == "allow"


def _action(entry: AclEntry) -> str:
    return "allow" if entry.allow else "deny"


def read_sprites(vendor: VendorPolicy) -> None:
    rules = vendor.document(from_json).needs("rules").only("rules")["rules"]
    ranked = []
    for rule in rules.items():
        if rule.only("domain action include")["include"]:
            message = "the file does not list the hosts of this include; add presets for them"
            vendor.report_loss(rule, message, "GET https://github.com/")
        else:
            for entry in vendor.read_host(rule["domain"], _allows(rule["action"])):
                ranked.append(entry)
    # Which of two equal rules wins is unconfirmed, so the deny does.
    vendor.add(*sorted(ranked, key=lambda entry: (by_specificity(entry), entry.allow)))
    if not rules.items():
        vendor.allow_everything_else(rules, "Sprites allows everything when there are no rules")
    elif not any(entry.allow or entry.host == ANY_HOST for entry in ranked):
        uncertainty = "what Sprites allows beside a list of denies is unconfirmed"
        vendor.add(AclEntry(True, ANY_HOST, uncertainty=uncertainty, where=rules.where))


def write_sprites(acl: ExportedAcl) -> str:
    actions = {acl.format_host(entry.host): _action(entry) for entry in reversed(acl.entries)}
    actions.setdefault("*", "deny")  # no rules at all would mean open
    return to_json({"rules": [{"domain": h, "action": actions[h]} for h in sorted(actions)]})


_GROUPS = {"private": PRIVATE, "loopback": LOOPBACK, "link_local": LINK_LOCAL}


def read_microsandbox(vendor: VendorPolicy) -> None:
    policy = vendor.document(from_json).inside("network", "policy").needs("default_egress rules")
    for rule in policy.only("default_egress default_ingress rules")["rules"].items():
        rule.only("direction action destination protocols ports")
        allow = _allows(rule["action"])
        direction = rule["direction"].word("egress", "ingress", "any", default="egress")
        protocols = [p.word("tcp", "udp", "icmpv4", "icmpv6") for p in rule["protocols"].items()]
        listed = [port.only("start end") for port in rule["ports"].items()]
        ports = merge_ports(port_range(port["start"], port["end"]) for port in listed) or None
        if direction == "ingress":
            continue
        for entry in _destination(vendor, rule["destination"], allow, dns=ports == ((53, 53),)):
            if "tcp" in (protocols or ["tcp"]):
                vendor.add(entry._replace(ports=ports))
            elif allow:
                vendor.report_loss(
                    rule, "gatekeeper carries TCP only", "a datagram to this destination"
                )
            if not allow and (ports or protocols) and entry.host.kind not in ("network", "any"):
                uncertainty = "microsandbox may refuse to resolve a name that is denied on any port"
                vendor.add(entry._replace(uncertainty=uncertainty))
    if _allows(policy["default_egress"], default="deny"):
        vendor.allow_everything_else(policy["default_egress"], "default_egress is allow")


def _destination(vendor: VendorPolicy, value: Setting, allow: bool, dns: bool) -> list[AclEntry]:
    everything = AclEntry(allow, ANY_HOST, where=value.where)
    if isinstance(value.data, str):
        value.word("any")
        return [everything]
    if len(value.only("domain domain_suffix cidr group").pairs()) != 1:
        value.fail("a rule has one destination")
    if suffix := value["domain_suffix"]:
        written = Setting("." + suffix.text().lstrip("*."), suffix.file, suffix.path)
        return vendor.read_host(written, allow)
    if not value["group"]:
        return vendor.read_host(value["domain"] or value["cidr"], allow)
    groups = ("public", "host", "metadata", "multicast", "link-local", *_GROUPS)
    group = value["group"].word(*groups).replace("-", "_")
    if group == "public":
        # A deny of "*" covers private addresses too, which this one leaves to later rules.
        internal = frozenset(parse_network(n) for ranges in _GROUPS.values() for n in ranges)
        return [everything if allow else everything._replace(exceptions=internal)]
    if allow and group not in _GROUPS and not dns:  # gatekeeper answers DNS itself
        vendor.report_loss(value, f"gatekeeper has no group {group}", "a connection to that group")
    return [
        everything._replace(host=parse_network(network), built_in=not allow)
        for network in _GROUPS.get(group, ())
    ]


def write_microsandbox(acl: ExportedAcl) -> str:
    def rule(entry: AclEntry, destination: object, *protocols: str) -> dict[str, Any]:
        return {
            "direction": "egress",
            "action": _action(entry),
            "destination": destination,
            "protocols": protocols if entry.allow else [],
            "ports": [{"start": low, "end": high} for low, high in entry.ports or ()],
        }

    rules = []
    for entry in acl.entries:
        kind, name = entry.host
        destinations = {
            "any": {"group": "public"} if entry.allow else "any",
            "network": {"cidr": acl.format_host(entry.host)},
            "name": {"domain": name},
        }
        rules.append(rule(entry, destinations.get(kind, {"domain_suffix": name}), "tcp"))
    # A rule for a name decides its lookup too. This one lets every other name be looked up.
    if any(entry.host == ANY_HOST for entry in acl.select(True)):
        rules.append(rule(AclEntry(True, ANY_HOST, ((53, 53),)), {"group": "host"}, "udp", "tcp"))
    return to_json({"default_egress": "deny", "rules": rules})


def read_modal(vendor: VendorPolicy) -> None:
    keys = "outbound_policy outbound_domain_allowlist outbound_cidr_allowlist block_network"
    is_json = vendor.text.lstrip().startswith("{")
    root = vendor.document(from_json) if is_json else vendor.document(from_python, f"{keys} routes")
    root.needs(f"{keys} routes")
    if root["block_network"].flag():
        return
    if root["routes"] or root["outbound_policy"]:
        for route in (root["routes"] or root["outbound_policy"].needs("routes")["routes"]).items():
            kind = route["call"].word("tls", "https", "ip", "any", "block")
            route.only("call domains cidrs header_replacements")
            vendor.hosts(route["domains"].items() + route["cidrs"].items(), True)
            for host in route["domains"].items():
                for item in route["header_replacements"].items():
                    vendor.headers(host, item["headers"], r"\$\{?(\w+)\}?")
            if kind == "any":
                vendor.allow_everything_else(route, "The last route does not block")
            if kind in ("any", "block"):
                return
        return
    names, cidrs = root["outbound_domain_allowlist"], root["outbound_cidr_allowlist"]
    vendor.hosts(names.items() + cidrs.items(), True, prefixes=DOMAIN_WILDCARD)
    if not names and not cidrs:
        vendor.allow_everything_else(root, "Modal allows everything when there is no list")


def write_modal(acl: ExportedAcl) -> str:
    routes = [
        f"{call}={json.dumps(hosts)})"
        for call, addresses in (("tls(domains", False), ("ip(cidrs", True))
        if (hosts := acl.hosts(True, addresses))
    ]
    lines = "".join(f"        modal.OutboundRoute.{r},\n" for r in (*routes, "any().block()"))
    return (
        f"import modal\n\noutbound_policy = modal.OutboundPolicy(\n    routes=[\n{lines}    ]\n)\n"
    )


def read_kubernetes(vendor: VendorPolicy) -> None:
    root = vendor.document(from_yaml).needs("spec")
    spec = root["spec"]
    if root["kind"].word("sandboxtemplate", "networkpolicy", default="sandboxtemplate")[0] == "n":
        types = [item.word("ingress", "egress") for item in spec["policyTypes"].items()]
        policy = spec.only("podSelector policyTypes ingress egress")
        applies = "egress" in types if types else bool(spec["egress"].items())
    else:
        policy = spec["networkPolicy"].only("ingress egress")
        management = spec["networkPolicyManagement"].word("managed", "unmanaged", default="managed")
        applies = bool(policy) and management == "managed"
        spec.needs("podTemplate networkPolicy networkPolicyManagement")
    if not applies:
        vendor.allow_everything_else(spec, "This object does not limit access to the internet")
        return
    for rule in policy["egress"].items():
        ports = tcp_ports(vendor, rule.only("to ports")["ports"], "endPort")
        if ports == ():
            continue
        if not rule["to"].items():
            vendor.add(AclEntry(True, ANY_HOST, ports or ((1, 65535),), where=rule.where))
        for peer in rule["to"].items():
            block = peer.only("ipBlock podSelector namespaceSelector")["ipBlock"]
            if not block:
                vendor.report_loss(
                    peer, "only the cluster knows these pods", "a connection to one of them"
                )
                continue
            for network in _remainder(vendor, block.only("cidr except")):
                vendor.add(AclEntry(True, network, ports, where=block.where))


def _remainder(vendor: VendorPolicy, block: Setting) -> list[HostPattern]:
    """Rules add up, so an exception is taken out of its own range and is not a deny."""
    hosts = []
    for value in (block["cidr"], *block["except"].items()):
        hosts.append(vendor.read_host(value, True)[0].host)
        if hosts[-1].kind != "network":
            value.fail("this is not an address range")
    return without_networks(hosts[0], (hole.network for hole in hosts[1:]))


def write_kubernetes(acl: ExportedAcl) -> str:
    egress = [
        {
            "to": [{"ipBlock": {"cidr": acl.format_host(entry.host)}}],
            **write_tcp_ports(entry, "endPort"),
        }
        for entry in acl.select(True)
    ]
    spec = {"networkPolicyManagement": "Managed", "networkPolicy": {"egress": egress}}
    head = "# A merge patch for a SandboxTemplate (kubernetes-sigs/agent-sandbox).\n"
    return head + yaml.dump({"spec": spec}, Dumper=yaml.CSafeDumper, sort_keys=False)
