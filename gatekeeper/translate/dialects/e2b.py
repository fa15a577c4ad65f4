"""E2B has a list of allowed hosts, which wins over a list of denied ranges."""

from typing import Any

from gatekeeper.translate.model import ExportedAcl
from gatekeeper.translate.parsers import from_json, to_json
from gatekeeper.translate.vendor_policy import VendorPolicy

_EVERYWHERE = "0.0.0.0/0"


def read(vendor: VendorPolicy) -> None:
    root = vendor.parse(from_json, "allowOut denyOut egressProxy allow_internet_access")
    if root.has("network templateID"):
        root.ignore_other_keys(because="they set up the rest of the sandbox")
    switches = [root["allow_internet_access"]]
    network = root["network"] if root.has("network") else root
    if network is root or not switches[0]:
        network.needs("allowOut denyOut rules allow_internet_access")
    switches.append(network["allow_internet_access"])
    network.ignore(
        "allowPublicTraffic exposeLocalhostPorts httpsPorts maskRequestHost",
        because="they are about traffic into the sandbox",
    )
    network.ignore("dnsServers", because="allowed names work without them")
    uncertainty = vendor.upstream_proxy(network, "egressProxy")
    vendor.hosts(network["allowOut"].items(), True, uncertainty=uncertainty)
    vendor.hosts(network["denyOut"].items(), False)
    offline = not all(switch.flag(default=True) for switch in switches)
    if not offline and not any(not e.allow and e.host.name == _EVERYWHERE for e in vendor.entries):
        if any(entry.allow and entry.host.kind != "network" for entry in vendor.entries):
            cause = f"E2B rejects names in allowOut unless denyOut has {_EVERYWHERE}"
            network.fail(cause, "Add it.")
        vendor.allow_everything_else(network, "E2B allows what denyOut does not list", uncertainty)
    for host, rules in network["rules"].by_host():
        for rule in rules.items():
            vendor.headers(host, rule["transform"]["headers"], r"\$\{e2b\.secrets\.([\w-]+)\}")


def write(acl: ExportedAcl) -> str:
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
