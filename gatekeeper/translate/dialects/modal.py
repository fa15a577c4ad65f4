"""Modal has a list of routes in Python, or in older code, two allowlists."""

import json

from gatekeeper.policy.targets import ANY_HOST, HostPattern
from gatekeeper.translate.code_parsers import from_python
from gatekeeper.translate.dialects.fields import (
    DOMAIN_WILDCARD,
)
from gatekeeper.translate.model import ExportedAcl
from gatekeeper.translate.parsers import from_json
from gatekeeper.translate.settings import Setting
from gatekeeper.translate.vendor_policy import VendorPolicy

# cidr_allowlist is the older name of outbound_cidr_allowlist.
_LISTS = "outbound_domain_allowlist outbound_cidr_allowlist cidr_allowlist"
_RULE_KEYS = f"outbound_policy routes block_network {_LISTS}"
_HEADER_POLICY = "_experimental_outbound_policy"
_SETTERS = "set_outbound_policy _experimental_set_outbound_network_policy"


def read(vendor: VendorPolicy) -> None:
    if vendor.text.lstrip().startswith("{"):
        root = vendor.parse(from_json, f"block_network {_LISTS}")
        root.ignore_other_keys(because="they set up the rest of the sandbox")
    else:
        root = vendor.parse(from_python, "", f"{_RULE_KEYS} {_HEADER_POLICY} {_SETTERS}")
    if root.needs(_RULE_KEYS)["block_network"].flag():
        vendor.nothing_is_allowed("block_network is set")
        return
    if root.has(_SETTERS):
        root.fail("the code replaces its policy as it runs", "Pass the policy that you want alone.")
    root.ignore("inbound_cidr_allowlist", because="it is about inbound traffic")
    if headers := root[_HEADER_POLICY].ignore(because="it only replaces headers"):
        vendor.report_lost_secret(headers, ANY_HOST, "declare these secrets by hand")
    if root.has("routes outbound_policy"):
        if root.has(_LISTS):
            root.fail("Modal takes either routes or allowlists", "Remove one of the two.")
        policy = root["outbound_policy"]
        if root["routes"]:
            policy.ignore(because="its routes are read under their own name")
        else:
            policy.needs("routes").ignore("call allow_tls_decryption", because="they open nothing")
        _read_routes(vendor, root["routes"] or policy["routes"])
        return
    for key in _LISTS.split():
        vendor.hosts(root[key].items(), True, prefixes=DOMAIN_WILDCARD)
    if not root.has(_LISTS):
        vendor.allow_everything_else(root, "Modal allows everything when there is no list")


def _read_routes(vendor: VendorPolicy, routes: Setting) -> None:
    earlier: list[HostPattern] = []
    for route in routes.items():
        kind = route["call"].word("tls", "https", "ip", "any", "block")
        if kind in ("any", "block") and route is not routes.items()[-1]:
            route.fail("only the last route can be any(), or can block")
        if kind == "any":
            vendor.allow_everything_else(route, "The last route does not block")
        vendor.hosts(route["cidrs"].items(), True)
        for host in route["domains"].items():
            entries = vendor.read_host(host, True)
            vendor.add(*entries)
            for item in route["header_replacements"].items():
                item.ignore("secret", because="the header's value names the variable")
                if any(map(entries[0].host.overlaps, earlier)):
                    item.ignore(because="it is reported as lost")
                    message = "an earlier route takes some of these requests"
                    vendor.report_lost_secret(item, entries[0].host, message)
                else:
                    vendor.headers(host, item["headers"], r"\$\{?(\w+)\}?")
        earlier += (vendor.read_host(host, True)[0].host for host in route["domains"].items())


def write(acl: ExportedAcl) -> str:
    routes = [
        f"{call}={json.dumps(hosts)})"
        for call, addresses in (("tls(domains", False), ("ip(cidrs", True))
        if (hosts := acl.hosts(True, addresses))
    ]
    lines = "".join(f"        modal.OutboundRoute.{r},\n" for r in (*routes, "any().block()"))
    return (
        f"import modal\n\noutbound_policy = modal.OutboundPolicy(\n    routes=[\n{lines}    ]\n)\n"
    )
