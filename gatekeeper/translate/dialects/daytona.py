"""Daytona has lists of allowed names and ranges, in the formats of its v0 and v2 APIs."""

from ipaddress import IPv4Network, collapse_addresses
from typing import Any

from gatekeeper.policy.targets import ALL_PORTS, ANY_HOST
from gatekeeper.translate.dialects.fields import DOMAIN_WILDCARD
from gatekeeper.translate.model import ExportedAcl, PrefixMeaning
from gatekeeper.translate.parsers import from_json, to_json
from gatekeeper.translate.ranges import WEB_PORTS, without_ports
from gatekeeper.translate.settings import Setting
from gatekeeper.translate.vendor_policy import VendorPolicy

_V0_KEYS = "domainAllowList networkAllowList networkBlockAll"
_V2_KEYS = "block_all allow_domains allow_cidrs"
_REST = "they set up the rest of the sandbox"


def read(vendor: VendorPolicy) -> None:
    root = vendor.parse(from_json, f"{_V0_KEYS} {_V2_KEYS} outbound_proxy")
    if root.has("secrets") and root["secrets"].ignore(because="they open no host").data:
        vendor.report_lost_secret(root["secrets"], ANY_HOST, "the file does not name their hosts")
    if root.has(_V0_KEYS):
        _read_v0(vendor, root.ignore_other_keys(because=_REST))
    else:
        _read_v2(vendor, root.inside("network_policy", beside=_REST).needs(_V2_KEYS))


def _read_v2(vendor: VendorPolicy, policy: Setting) -> None:
    names, cidrs = policy["allow_domains"], policy["allow_cidrs"].items()
    uncertainty = vendor.upstream_proxy(policy, "outbound_proxy")
    if not policy["block_all"].flag() and not names:
        if cidrs:
            policy.fail("Daytona ignores allow_cidrs unless block_all is true", "Add it.")
        why = "Daytona allows everything without block_all"
        vendor.allow_everything_else(policy, why, uncertainty)
    opaque = policy["passthrough_domains"].items()
    passthrough = {entry.host for value in opaque for entry in vendor.read_host(value, True)}
    for value in names.items():
        for entry in vendor.read_host(value, True, uncertainty=uncertainty):
            vendor.add(entry._replace(passthrough=entry.host in passthrough))
    # With a list of names, a web request needs one of them, even inside an allowed range.
    ports = without_ports(ALL_PORTS, WEB_PORTS) if names else None
    vendor.hosts(cidrs, True, ports=ports, uncertainty=uncertainty)


def _read_v0(vendor: VendorPolicy, root: Setting) -> None:
    names, cidrs = (
        [value.replaced(item) for item in value.text().split(",") if item.strip()] if value else []
        for value in (root["domainAllowList"], root["networkAllowList"])
    )
    given = bool(names) + bool(cidrs) + root["networkBlockAll"].flag()
    if given > 1:
        root.fail("Daytona takes one of domainAllowList, networkAllowList and networkBlockAll")
    if not given:
        message = "with no list, Daytona allows what the billing tier does"
        vendor.report_loss(root, message, "GET https://any.example/")
    vendor.notes.append("This is Daytona's v0 format. On tiers 1 and 2, its own limits also apply.")
    uncertainty = vendor.upstream_proxy(root, "outboundProxyUrl")
    prefixes = DOMAIN_WILDCARD | {"*.": PrefixMeaning("name", "domain")}
    vendor.hosts(names + cidrs, True, prefixes=prefixes, uncertainty=uncertainty)


def write(acl: ExportedAcl) -> str:
    policy: dict[str, Any] = {"block_all": True}
    # Nested ranges are accepted, and then fail to apply.
    cidrs = collapse_addresses(map(IPv4Network, acl.hosts(True, addresses=True)))
    lists = {
        "allow_domains": acl.hosts(True, addresses=False),
        "passthrough_domains": [acl.format_host(e.host) for e in acl.entries if e.passthrough],
        "allow_cidrs": list(map(str, cidrs)),
    }
    return to_json(policy | {key: hosts for key, hosts in lists.items() if hosts})
