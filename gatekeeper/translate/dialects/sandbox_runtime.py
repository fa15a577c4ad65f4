"""Anthropic's sandbox-runtime, and Claude Code's settings.json, which is built on it."""

import re

from gatekeeper.policy.targets import ANY_HOST
from gatekeeper.translate.dialects.fields import (
    split_port,
)
from gatekeeper.translate.model import AclEntry, ExportedAcl
from gatekeeper.translate.parsers import from_json, to_json
from gatekeeper.translate.ranges import INTERNAL, PRIVATE
from gatekeeper.translate.settings import Setting
from gatekeeper.translate.vendor_policy import VendorPolicy

_LISTS = "allowedDomains deniedDomains deniedResolvedAddresses"
_REST = "they are about files, tools and the user interface"
_WEB_FETCH = re.compile(r"WebFetch\((.*)\)", re.IGNORECASE)


def read(vendor: VendorPolicy) -> None:
    root = vendor.parse(from_json, f"{_LISTS} allowManagedDomainsOnly")
    fetches = _read_permissions(vendor, root) if root.has("permissions") else {}
    if root.has("permissions sandbox"):
        sandbox = root.ignore_other_keys(because=_REST)["sandbox"].ignore_other_keys(because=_REST)
        if sandbox.has("permissions"):
            sandbox["permissions"].fail("this key is nested too deep", "Move it to the top level.")
        network = sandbox["network"]
    else:
        sandbox, network = root, root.inside("network", beside=_REST)
    if not any(fetches.values()):
        network.needs(_LISTS)
    sandbox.ignore("enableWeakerNetworkIsolation", because="it only opens a macOS service")
    network.ignore(
        "allowUnixSockets allowAllUnixSockets allowLocalBinding allowMachLookup",
        because="they only open things on the same machine",
    )
    network.ignore(
        "strictAllowlist allowManagedDomainsOnly",
        because="they close what this file does not list, as every policy does",
    )
    network.ignore("deniedDomainReasons tlsTerminate", because="they change no verdict")
    proxies = "httpProxyPort socksProxyPort mitmProxy parentProxy"
    uncertainty = vendor.upstream_proxy(network, proxies)

    for host, ports in map(split_port, network["deniedDomains"].items() + fetches.get("deny", [])):
        vendor.hosts([host], False, ports=ports)
    for host, ports in map(split_port, fetches.get("ask", [])):
        vendor.hosts([host], False, ports=ports, uncertainty="Claude Code asks before it fetches")
    listed = network["allowedDomains"].items() + fetches.get("allow", [])
    allowed = [
        entry
        for host, ports in map(split_port, listed)
        for entry in vendor.read_host(host, True, ports=ports, uncertainty=uncertainty)
    ]
    vendor.add(*(entry for entry in allowed if entry.host.kind == "network"))
    for value in network["deniedResolvedAddresses"].items():
        # The gate keeps names out of private ranges without being told.
        built_in = value.text().lower() in INTERNAL
        for entry in vendor.read_host(value, False):
            vendor.add(entry._replace(uncertainty="", built_in=built_in))
    vendor.add(*(entry for entry in allowed if entry.host.kind != "network"))
    _read_credentials(vendor, sandbox["credentials"], network["tlsTerminate"]["excludeDomains"])


def _read_permissions(vendor: VendorPolicy, root: Setting) -> dict[str, list[Setting]]:
    """Returns the hosts of each list's WebFetch rules. Claude Code's sandbox obeys those too."""
    permissions = root["permissions"].ignore_other_keys(because="they are about files and prompts")
    hosts: dict[str, list[Setting]] = {"allow": [], "ask": [], "deny": []}
    for action, found in hosts.items():
        for rule in permissions[action].items():
            match = _WEB_FETCH.fullmatch(rule.text())
            if match and match[1].lower().startswith("domain:"):
                found.append(rule.replaced(match[1].partition(":")[2]))
            elif match and match[1].strip() not in ("", "*"):
                rule.fail("this rule names no domain", "Write WebFetch(domain:example.com).")
            elif action == "deny":
                vendor.notes.append("Denies of tools and commands are not imported: keep those.")
    return hosts


def _read_credentials(vendor: VendorPolicy, credentials: Setting, excluded: Setting) -> None:
    credentials.ignore(because="a secret that is not imported goes nowhere")
    # The runtime does not inspect the excluded hosts, so it sends them no secret.
    opaque = [entry.host for item in excluded.items() for entry in vendor.read_host(item, True)]
    by_hand = "declare this secret by hand"
    for variable in credentials["envVars"].items():
        if variable["mode"].word("mask", "deny") == "deny":
            continue
        listed = variable["injectHosts"].items()
        hosts = [entry for item in listed for entry in vendor.read_host(item, True)]
        if not hosts:
            vendor.report_lost_secret(
                variable, ANY_HOST, "a secret needs its hosts: add injectHosts"
            )
        # Any key beside these three changes what is masked, or where it goes.
        elif len(variable.pairs()) > len(("name", "mode", "injectHosts")) or any(
            entry.host.overlaps(host) for entry in hosts for host in opaque
        ):
            vendor.report_lost_secret(variable, hosts[0].host, by_hand)
        else:
            vendor.credential(variable, variable["name"].text(), hosts)
    for file in credentials["files"].items():
        if file["mode"].word("mask", "deny") == "mask":
            vendor.report_lost_secret(file, ANY_HOST, by_hand)


def write(acl: ExportedAcl) -> str:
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
