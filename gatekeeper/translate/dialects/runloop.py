"""Runloop has lists of allowed names and ranges, and switches for its own services."""

from typing import Any

from gatekeeper.translate.dialects.fields import tcp_ports, write_tcp_ports
from gatekeeper.translate.model import ExportedAcl
from gatekeeper.translate.parsers import from_json, to_json
from gatekeeper.translate.vendor_policy import VendorPolicy

_SERVICES = "allow_devbox_to_devbox allow_agent_gateway allow_mcp_gateway allow_runloop_mirrors"
_RULE_KEYS = "allowed_hostnames allowed_cidrs allow_all"


def read(vendor: VendorPolicy) -> None:
    root = vendor.parse(from_json, _RULE_KEYS)
    policy = (root["egress"] if root.has("egress") else root).needs(_RULE_KEYS)
    root.ignore("id name description create_time_ms update_time_ms", because="they are labels")
    vendor.hosts(policy["allowed_hostnames"].items(), True)
    for item in policy["allowed_cidrs"].items():
        entries = vendor.read_host(item["cidr"], True)
        if (ports := tcp_ports(vendor, item["ports"], "end_port")) != ():
            vendor.add(*(entry._replace(ports=ports) for entry in entries))
    if policy["allow_all"].flag():
        vendor.allow_everything_else(policy, "allow_all is set")
    for key in _SERVICES.split():
        if policy[key].flag():
            message = "the file does not name its hosts"
            vendor.report_loss(policy[key], message, "a request to that service")


def write(acl: ExportedAcl) -> str:
    # An update keeps what it does not mention, so everything is mentioned.
    policy: dict[str, Any] = dict.fromkeys(["allow_all", *_SERVICES.split()], False)
    cidrs = [
        {"cidr": acl.format_host(entry.host), **write_tcp_ports(entry, "end_port")}
        for entry in acl.select(True, addresses=True)
    ]
    names = acl.hosts(True, addresses=False)
    return to_json(
        {"name": "gatekeeper", **policy, "allowed_hostnames": names, "allowed_cidrs": cidrs}
    )
