"""microsandbox has a list of rules, of which the first match wins."""

from typing import Any

from gatekeeper.policy.targets import ANY_HOST, merge_ports, parse_network
from gatekeeper.translate.dialects.fields import port_range, read_action, write_action
from gatekeeper.translate.model import AclEntry, ExportedAcl
from gatekeeper.translate.parsers import from_json, to_json
from gatekeeper.translate.ranges import INTERNAL, LINK_LOCAL, LOOPBACK, PRIVATE
from gatekeeper.translate.settings import Setting
from gatekeeper.translate.vendor_policy import VendorPolicy

_GROUPS = {"private": PRIVATE, "loopback": LOOPBACK, "link_local": LINK_LOCAL}
_POLICY_KEYS = "default_egress rules"
_NETWORK_KEYS = "enabled policy custom_policy deny_domains deny_domain_suffixes"


def read(vendor: VendorPolicy) -> None:
    root = vendor.parse(from_json, "default_egress deny_domains deny_domain_suffixes")
    network = root.inside("network", beside="they set up the rest of the sandbox")
    if network is not root and root["deployment_profile"]:
        profile = root["deployment_profile"]
        if profile.text().lower().replace("-", "_") != "single_tenant":
            # A shared host keeps every address that is not public closed, whatever the rules say.
            for block in map(parse_network, INTERNAL):
                vendor.add(AclEntry(False, block, built_in=True, where=profile.where))
    if not network.needs(f"{_NETWORK_KEYS} {_POLICY_KEYS}")["enabled"].flag(default=True):
        vendor.nothing_is_allowed("The network is not enabled")
        return
    _ignore_harmless_keys(network)
    if network["secrets"].ignore(because="a secret that is not imported goes nowhere").data:
        secrets = network["secrets"]
        for secret in (secrets["secrets"] if isinstance(secrets.data, dict) else secrets).items():
            vendor.report_lost_secret(secret, ANY_HOST, "declare this secret by hand")
    vendor.hosts(network["deny_domains"].items(), False)
    vendor.hosts(map(_as_suffix, network["deny_domain_suffixes"].items()), False)
    policy = next(
        (network[key] for key in ("policy", "custom_policy") if network.has(key)), network
    )
    policy.needs(_POLICY_KEYS).ignore("default_ingress", because="it is about inbound traffic")
    for rule in policy["rules"].items():
        _read_rule(vendor, rule, strict=network["strict"].flag())
    network.ignore("strict", because="the rules have taken it into account")
    if read_action(policy["default_egress"], default="deny"):
        vendor.allow_everything_else(policy["default_egress"], "default_egress is allow")


def _ignore_harmless_keys(network: Setting) -> None:
    network.ignore(
        "ports max_inbound_tcp_connections tcp_accept_queue_size",
        because="they are about inbound traffic",
    )
    network.ignore(
        "max_connections max_tcp_connections max_udp_connections rate_limiter",
        because="they limit how much is sent, not where",
    )
    network.ignore(
        "interface ipv4_pool ipv6_pool nat64_prefixes dns tls trust_host_cas",
        because="they say how an allowed host is reached",
    )
    network.ignore("http secret_violation_action", because="they say how a refusal looks")


def _read_rule(vendor: VendorPolicy, rule: Setting, strict: bool) -> None:
    if rule["direction"].word("egress", "ingress", "any", default="egress") == "ingress":
        rule.ignore(because="it is about inbound traffic")
        return
    allow = read_action(rule["action"])
    protocols = [item.word("tcp", "udp", "icmpv4", "icmpv6") for item in rule["protocols"].items()]
    ports = merge_ports(port_range(p["start"], p["end"]) for p in rule["ports"].items()) or None
    for entry in _destination(vendor, rule["destination"], allow, dns=ports == ((53, 53),)):
        is_name = entry.host.kind not in ("network", "any")
        if "tcp" not in (protocols or ["tcp"]):
            if allow:
                message = "gatekeeper carries TCP only"
                vendor.report_loss(rule, message, "a datagram to this destination")
        elif strict and allow and is_name:
            # In strict mode, an allowed name is open only to traffic that shows that name.
            vendor.add(entry._replace(ports=ports, web_only=True))
        else:
            vendor.add(entry._replace(ports=ports))
        if not allow and (ports or protocols) and is_name:
            uncertainty = "microsandbox may refuse to resolve a name that is denied on any port"
            vendor.add(entry._replace(uncertainty=uncertainty))


def _as_suffix(value: Setting) -> Setting:
    return value.replaced("." + value.text().lstrip("*."))


def _destination(vendor: VendorPolicy, value: Setting, allow: bool, dns: bool) -> list[AclEntry]:
    everything = AclEntry(allow, ANY_HOST, where=value.where)
    if isinstance(value.data, str):
        value.word("any")
        return [everything]
    if len(value.needs("domain domain_suffix cidr group").pairs()) != 1:
        value.fail("a rule has one destination")
    if suffix := value["domain_suffix"]:
        return vendor.read_host(_as_suffix(suffix), allow)
    if not value["group"]:
        return vendor.read_host(value["domain"] or value["cidr"], allow)
    groups = ("public", "host", "metadata", "multicast", "link-local", *_GROUPS)
    group = value["group"].word(*groups).replace("-", "_")
    if group == "public":
        # A deny of "*" covers private addresses too, which this group leaves to later rules.
        internal = frozenset(map(parse_network, INTERNAL))
        return [everything if allow else everything._replace(exceptions=internal)]
    # A rule for port 53 is no loss, because the gate answers DNS itself.
    if allow and group not in _GROUPS and not dns:
        vendor.report_loss(value, f"gatekeeper has no group {group}", "a connection to that group")
    return [
        everything._replace(host=parse_network(network), built_in=not allow)
        for network in _GROUPS.get(group, ())
    ]


def write(acl: ExportedAcl) -> str:
    def rule(entry: AclEntry, destination: object, *protocols: str) -> dict[str, Any]:
        return {
            "direction": "egress",
            "action": write_action(entry),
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
