"""The Codex network proxy: a permissions profile in config.toml."""

import json

from gatekeeper.policy.index import HostIndex
from gatekeeper.translate.dialects.fields import path_pattern, read_methods, split_port
from gatekeeper.translate.model import AclEntry, ExportedAcl
from gatekeeper.translate.syntax import Setting, from_toml
from gatekeeper.translate.vendor_policy import READ_ONLY, VendorPolicy

_KEYS = (
    "enabled mode domains mitm unix_sockets proxy_url socks_url enable_socks5 enable_socks5_udp"
    " allow_local_binding allow_upstream_proxy dangerously_allow_non_loopback_proxy"
    " dangerously_allow_all_unix_sockets"
)


def read(vendor: VendorPolicy) -> None:
    root = vendor.document(from_toml).needs("permissions")
    name = vendor.role or root.needs("default_permissions")["default_permissions"].text()
    profile = root["permissions"].needs(name)[name]
    if profile["extends"] and root["permissions"][profile["extends"].text()]["network"]:
        profile["extends"].fail("the parent has network settings too", "Merge them into one.")
    network = profile["network"].only(_KEYS)
    if not network["enabled"].flag():
        vendor.notes.append("The network is not enabled in this profile.")
        return
    if root["features"]["network_proxy"].data in (None, False):
        vendor.notes.append("Codex ignores the domains until features.network_proxy is set.")
    limited = network["mode"].word("full", "limited", default="full") == "limited"
    methods = READ_ONLY if limited else None
    listed = [
        entry
        for host, action in network["domains"].by_host()
        # Codex discards a port.
        for entry in vendor.read_host(split_port(host)[0], action.word("allow", "deny") == "allow")
    ]
    allowed = [entry._replace(methods=methods) for entry in listed if entry.allow]
    vendor.add(*(e for e in listed if not e.allow and e.host.kind != "network"))
    index = HostIndex[AclEntry]()
    for entry in allowed:
        index.at(entry.host).append(entry)
    hooked = [
        _read_hook(vendor, hook, network["mitm"]["actions"], index)
        for _, hook in network["mitm"]["hooks"].pairs()
    ]
    # At a host with hooks, a request has to match one of them.
    vendor.add(*(host._replace(allow=False) for host in hooked))
    hosts = {entry.host for entry in hooked}
    rest = [entry for entry in allowed if entry.host not in hosts]
    vendor.add(*(entry for entry in rest if entry.host.kind != "network"))
    # A denied address is compared with the request's host, not with what a name resolves to.
    vendor.add(*(entry for entry in listed if not entry.allow and entry.host.kind == "network"))
    vendor.add(*(entry for entry in rest if entry.host.kind == "network"))


def _read_hook(
    vendor: VendorPolicy, hook: Setting, actions: Setting, allowed: HostIndex[AclEntry]
) -> AclEntry:
    hook.only("host methods path_prefixes query headers body action")
    host = vendor.read_host(hook["host"], True)[0]
    written = (item.text().removeprefix("literal:") for item in hook["path_prefixes"].items())
    prefixes = [path_pattern(text, "*/**") for text in written]
    paths = tuple(filter(None, prefixes)) or None
    methods = read_methods(hook["methods"]) or None
    others = any(hook[key].data for key in ("query", "headers", "body"))
    exact = all(prefixes) and paths and methods and not others
    uncertainty = "" if exact else "gatekeeper cannot match these requests alone"
    if host.host.kind == "network":
        uncertainty = "gatekeeper does not import hooks on an address"
    for entry in (e for wider in allowed.containing(host.host) for e in allowed.values[wider]):
        both = methods & entry.methods if methods and entry.methods else methods or entry.methods
        if entry.host.contains(host.host) and both != frozenset():
            given_uncertainty = uncertainty or host.uncertainty or entry.uncertainty
            vendor.add(host._replace(methods=both, paths=paths, uncertainty=given_uncertainty))
    for name in hook["action"].items():
        for header in actions[name.text()]["inject_request_headers"].items():
            if uncertainty or not header["secret_env_var"]:
                vendor.report_lost_secret(header, host.host, "declare this secret by hand")
                continue
            prefix = header["prefix"].data if isinstance(header["prefix"].data, str) else ""
            variable, field = header["secret_env_var"].text(), header["name"].text()
            vendor.credential(header, variable, [host], field, prefix, methods=methods, paths=paths)
    return host


def write(acl: ExportedAcl) -> str:
    limited = any(entry.limited for entry in acl.entries)
    actions = {
        entry.host.name
        if entry.host.kind == "network"
        else acl.format_host(entry.host): entry.allow
        for entry in (*acl.select(True), *acl.select(False))
    }
    lines = [
        'default_permissions = "gatekeeper"',
        "\n[features]",
        "network_proxy = true  # without it the domains are ignored, and everything is open",
        "\n[permissions.gatekeeper]",
        'extends = ":workspace"',
        "\n[permissions.gatekeeper.network]",
        f"enabled = {json.dumps(any(actions.values()))}",
        f'mode = "{"limited" if limited else "full"}"',
        "allow_local_binding = false",
        "\n[permissions.gatekeeper.network.domains]",
        *(f'{json.dumps(host)} = "{"allow" if on else "deny"}"' for host, on in actions.items()),
    ]
    return "\n".join(lines) + "\n"
