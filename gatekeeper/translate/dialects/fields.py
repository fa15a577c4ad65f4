"""Reads and writes the fields that several vendors have in common."""

import re
from typing import Any

from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.loading.read_rules import parse_method
from gatekeeper.policy.paths import literal, parse_pattern
from gatekeeper.policy.targets import ALL_PORTS, Ports, merge_ports, parse_range
from gatekeeper.translate.model import AclEntry, PrefixMeaning
from gatekeeper.translate.settings import Setting
from gatekeeper.translate.vendor_policy import VendorPolicy

DOMAIN_WILDCARD = {"": PrefixMeaning("name", "name"), "*.": PrefixMeaning("domain", "domain")}

_HOST_PORT = re.compile(r"(\[[^\]]*\]|[^:]*):([^:]*)")


def split_port(value: Setting) -> tuple[Setting, Ports | None]:
    match = _HOST_PORT.fullmatch(value.text())
    if match is None:
        return value, None
    host, port = (value.replaced(part) for part in match.groups())
    return host, (port.parse(parse_range, "a host, or a host and its port"),)


def port_range(first: Setting, last: Setting) -> tuple[int, int]:
    both = first.replaced(f"{first.text()}-{last.text()}") if last else first
    return both.parse(parse_range, "a port or a range of ports")


def tcp_ports(vendor: VendorPolicy, listed: Setting, last: str) -> Ports | None:
    """Reads ports in the form of Kubernetes. None means all ports, and () means no TCP port."""
    ranges = []
    for item in listed.items():
        first, end = item["port"], item[last]
        if item["protocol"].word("tcp", "udp", "sctp", default="tcp") != "tcp":
            vendor.report_loss(item, "gatekeeper carries TCP only", "a UDP datagram to this port")
        elif first and re.fullmatch(r"[a-z][a-z0-9-]*", first.text().lower()):
            vendor.report_loss(
                item, "only the cluster knows a named port", "a connection to this port"
            )
        else:
            ranges.append(port_range(first, end) if first else ALL_PORTS[0])
    return merge_ports(ranges) if listed.items() else None


def write_tcp_ports(entry: AclEntry, last: str) -> dict[str, Any]:
    listed = [
        {"port": low, **({last: high} if high > low else {}), "protocol": "TCP"}
        for low, high in entry.ports or ALL_PORTS
    ]
    return {"ports": listed}


def read_methods(value: Setting) -> frozenset[str] | None:
    if not value:
        return None
    return frozenset(item.parse(parse_method, "a method") for item in value.items())


def path_pattern(path: str, rest: str = "") -> str | None:
    """Joins a vendor's literal path and a pattern. Returns None if the path is ambiguous."""
    try:
        plain = "/".join(map(literal, path.split("/")))
        return None if "%" in path else parse_pattern(plain + rest)
    except (Invalid, UnicodeError):
        return None


def by_specificity(entry: AclEntry) -> tuple[bool, int]:
    """Sorts exact names first, then wildcards from the longest to "*"."""
    return entry.host.kind != "name", -len(entry.host.name)


def read_action(action: Setting, default: str | None = None) -> bool:
    """Returns True for allow, and False for deny."""
    return action.word("allow", "deny", default=default) == "allow"


def write_action(entry: AclEntry) -> str:
    return "allow" if entry.allow else "deny"
