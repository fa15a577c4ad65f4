"""Codex has a network proxy, which config.toml sets up in profiles and in a feature's table."""

import json

from gatekeeper.translate.dialects.codex_hooks import read_hooks
from gatekeeper.translate.dialects.fields import (
    read_action,
    split_port,
)
from gatekeeper.translate.model import AclEntry, ExportedAcl
from gatekeeper.translate.parsers import from_toml
from gatekeeper.translate.settings import Setting
from gatekeeper.translate.vendor_policy import READ_ONLY, VendorPolicy

_REST = "they are about models, tools and files"
_UNUSED = "only the chosen profile and its parents apply"


def read(vendor: VendorPolicy) -> None:
    root = vendor.parse(from_toml, "network_proxy experimental_network denied_domains domains")
    root.ignore_other_keys(because=_REST)
    feature = root["features"].ignore_other_keys(because=_REST)["network_proxy"]
    layers, enabled = _read_sandbox(vendor, root)
    if isinstance(feature.data, dict):
        layers.append(feature)
        feature = feature["enabled"]
    if not feature.flag():
        vendor.notes.append("Codex ignores the domains until features.network_proxy is enabled.")

    # A later layer overrides an earlier one, key by key and domain by domain.
    mode = "full"
    domains: dict[str, list[AclEntry]] = {}
    for layer in layers:
        _ignore_harmless_keys(layer)
        mode = layer["mode"].word("full", "limited", default=mode)
        if isinstance(layer["domains"].data, list):
            fix = 'Write domains = { "example.com" = "allow" }.'
            layer["domains"].fail("Codex takes a table here, not a list", fix)
        for host, action in layer["domains"].by_host():
            # Codex discards a port.
            domains[host.text()] = vendor.read_host(split_port(host)[0], read_action(action))
    hooks = [layer["mitm"] for layer in layers if layer["mitm"]]
    if len(hooks) > 1:
        hooks[1].fail("a parent profile has hooks too", "Merge them into one profile.")
    listed = [entry for entries in domains.values() for entry in entries]
    _add_entries(vendor, listed, READ_ONLY if mode == "limited" else None, hooks)
    vendor.notes.append("Codex may deny more in requirements.toml and in .rules files: add that.")
    if not enabled:
        vendor.nothing_is_allowed("The network is not enabled")


def _read_sandbox(vendor: VendorPolicy, root: Setting) -> tuple[list[Setting], bool]:
    """Returns the profiles' network tables, parents first, and whether the network is on."""
    older = root["sandbox_workspace_write"].ignore_other_keys(because="they are about files")
    if root["profile"]:
        selected = root["profiles"].ignore(because="they are about models")[root["profile"].text()]
        if selected.has("sandbox_mode default_permissions"):
            selected.fail("this profile chooses another sandbox", "Move that to the top level.")
    if not vendor.role and not root.has("default_permissions permissions"):
        root.needs("default_permissions sandbox_mode sandbox_workspace_write")
        modes = ("read-only", "workspace-write", "danger-full-access")
        mode = root["sandbox_mode"].word(*modes, default="workspace-write")
        access = older["network_access"].flag()
        return [], mode == "danger-full-access" or (mode == "workspace-write" and access)
    if root["sandbox_mode"] or not older["network_access"].flag(default=True):
        cause = "sandbox_mode and sandbox_workspace_write can override a permissions profile"
        root.fail(cause, "Keep one of the two ways.")
    default = root["default_permissions"]
    name = vendor.role or root.needs("default_permissions")["default_permissions"].text()
    chain: list[Setting] = []
    # Built-in profiles start with a colon, and have no network rules.
    while not name.startswith(":"):
        profile = root["permissions"].needs(name)[name]
        if profile in chain:
            profile.fail("this profile extends itself")
        chain.insert(0, profile.ignore("description filesystem workspace_roots", because=_REST))
        name = profile["extends"].text() if profile["extends"] else ":"
    for _, other in root["permissions"].pairs():
        if other not in chain:
            other.ignore_other_keys(because=_REST)["network"].ignore("domains", because=_UNUSED)
            other["network"].ignore_other_keys(because=_UNUSED)
    layers = [profile["network"] for profile in chain]
    enabled = not chain and default.data == ":danger-full-access"
    for layer in layers:
        enabled = layer["enabled"].flag(default=enabled)
    return layers, enabled


def _ignore_harmless_keys(layer: Setting) -> None:
    layer.ignore(
        "proxy_url socks_url enable_socks5 enable_socks5_udp allow_upstream_proxy"
        " dangerously_allow_non_loopback_proxy",
        because="they say how traffic reaches the proxy and leaves it",
    )
    layer.ignore(
        "unix_sockets dangerously_allow_all_unix_sockets allow_local_binding",
        because="they only open local destinations, which a policy keeps closed",
    )


def _add_entries(
    vendor: VendorPolicy,
    listed: list[AclEntry],
    methods: frozenset[str] | None,
    mitm: list[Setting],
) -> None:
    allowed = [entry._replace(methods=methods) for entry in listed if entry.allow]
    denied = [entry for entry in listed if not entry.allow]
    vendor.add(*(entry for entry in denied if entry.host.kind != "network"))
    hooked = [host for section in mitm for host in read_hooks(vendor, section, allowed)]
    # At a host with hooks, a request has to match one of them.
    vendor.add(*(entry._replace(allow=False) for entry in hooked))
    hosts = {entry.host for entry in hooked}
    rest = [entry for entry in allowed if entry.host not in hosts]
    vendor.add(*(entry for entry in rest if entry.host.kind != "network"))
    # A denied address is compared with the request's host, not with what a name resolves to.
    vendor.add(*(entry for entry in denied if entry.host.kind == "network"))
    vendor.add(*(entry for entry in rest if entry.host.kind == "network"))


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
        "network_proxy = true  # Without this, Codex ignores the domains and everything is open.",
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
