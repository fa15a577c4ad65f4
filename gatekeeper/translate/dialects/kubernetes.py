"""Kubernetes has NetworkPolicies, and the SandboxTemplates of agent-sandbox, which hold one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from gatekeeper.policy.targets import ALL_PORTS, ANY_HOST, HostPattern
from gatekeeper.translate.dialects.fields import (
    tcp_ports,
    write_tcp_ports,
)
from gatekeeper.translate.model import AclEntry, ExportedAcl
from gatekeeper.translate.parsers import from_yaml_stream
from gatekeeper.translate.ranges import without_networks
from gatekeeper.translate.settings import Setting
from gatekeeper.translate.vendor_policy import VendorPolicy


class _Policy(NamedTuple):
    """An object of the file, and the pods that it applies to."""

    name: str
    namespace: str
    selector: frozenset[str]  # A pod has to meet all of these conditions.
    spec: Setting
    egress: Setting | None  # None means that the object does not limit egress.


def read(vendor: VendorPolicy) -> None:
    root = vendor.parse(
        from_yaml_stream, "egress networkPolicy networkPolicyManagement policyTypes"
    )
    policies = list(_policies(root))
    if not policies:
        root.fail("there is no NetworkPolicy or SandboxTemplate here", "Check --from and the file.")
    chosen = _choose(vendor, root, policies)
    # The policies that select a pod add up, and those with fewer conditions select it too.
    applying = [
        policy.egress
        for policy in policies
        if policy.namespace == chosen.namespace and policy.selector <= chosen.selector
        if policy.egress is not None
    ]
    if not applying:
        vendor.allow_everything_else(chosen.spec, "This object does not limit the internet")
    for policy in policies:
        if policy.egress is not None and policy.egress not in applying:
            policy.egress.ignore(because="it is for other pods")
    for rules in applying:
        for rule in rules.items():
            _read_rule(vendor, rule)


def _policies(value: Setting) -> Iterator[_Policy]:
    if isinstance(value.data, list):
        for item in value.items():
            yield from _policies(item)
        return
    value.ignore("apiVersion metadata status", because="they are labels")
    kind = value["kind"].text().lower() if value["kind"] else "sandboxtemplate"
    if kind in ("list", "networkpolicylist"):
        yield from _policies(value["items"])
    elif kind in ("networkpolicy", "sandboxtemplate"):
        metadata = value["metadata"]
        name, namespace = (str(metadata[key].data or "") for key in ("name", "namespace"))
        spec = value.needs("spec")["spec"]
        if kind == "networkpolicy":
            yield _Policy(name, namespace, _selector(spec["podSelector"]), spec, _egress(spec))
        else:
            selector = frozenset({f"made from the template {name}"})
            yield _Policy(name, namespace, selector, spec, _template_egress(spec))
    elif re.search("policy|egress|firewall|sidecar", kind):
        value["kind"].fail("this kind may limit the network, and the import cannot read it")
    else:
        value.ignore(because="it is not a policy")


def _selector(selector: Setting) -> frozenset[str]:
    labels = [f"{key}={value.data}" for key, value in selector["matchLabels"].pairs()]
    expressions = selector["matchExpressions"].ignore(because="they are compared as text")
    return frozenset(labels + [repr(item.data) for item in expressions.items()])


def _egress(spec: Setting) -> Setting | None:
    spec.ignore("ingress", because="it is about inbound traffic")
    types = [item.word("ingress", "egress") for item in spec["policyTypes"].items()]
    if "egress" in types or (not types and spec["egress"].items()):
        return spec["egress"]
    if spec["egress"].items():
        spec.fail("Kubernetes ignores egress unless policyTypes lists it", "Add Egress there.")
    return None


def _template_egress(spec: Setting) -> Setting | None:
    spec.needs("podTemplate networkPolicy networkPolicyManagement")
    spec.ignore_other_keys(because="they describe the pod")
    policy = spec["networkPolicy"].ignore("ingress", because="it is about inbound traffic")
    egress = policy["egress"]
    if spec["networkPolicyManagement"].word("managed", "unmanaged", default="managed") == "managed":
        return egress if policy else None
    egress.ignore(because="the controller creates no policy for an unmanaged template")
    return None


def _choose(vendor: VendorPolicy, root: Setting, policies: list[_Policy]) -> _Policy:
    """Returns a policy whose selector describes the sandbox's pod."""
    limiting = [policy for policy in policies if policy.egress is not None]
    if vendor.role:
        options = [policy for policy in policies if policy.name.lower() == vendor.role.lower()]
    else:
        options = limiting or policies
        # A policy for every pod of a namespace, such as a default deny, goes with any choice.
        selective = [policy for policy in options if policy.selector]
        if len({policy.namespace for policy in options}) == 1:
            options = selective or options
    if len({(policy.namespace, policy.selector) for policy in options}) != 1:
        names = ", ".join(policy.name or "one with no name" for policy in policies)
        root.fail("choose the sandbox's policy with --role", f"This file has: {names}.")
    if len(limiting) > 1 and options[0].selector:
        vendor.notes.append(f"This is for the pods that {options[0].name or 'the file'} selects.")
    return options[0]


def _read_rule(vendor: VendorPolicy, rule: Setting) -> None:
    ports = tcp_ports(vendor, rule["ports"], "endPort")
    if ports == ():
        rule.ignore("to", because="none of the rule's ports is imported")
        return
    if not rule["to"].items():
        vendor.add(AclEntry(True, ANY_HOST, ports or ALL_PORTS, where=rule.where))
    for peer in rule["to"].items():
        peer.ignore("podSelector namespaceSelector", because="they are reported as lost")
        block = peer["ipBlock"]
        if not block or peer.has("podSelector namespaceSelector"):
            block.ignore(because="Kubernetes takes no ipBlock beside a selector")
            message = "only the cluster knows these pods"
            vendor.report_loss(peer, message, "a connection to one of them")
            continue
        for network in _remainder(vendor, block):
            vendor.add(AclEntry(True, network, ports, where=block.where))


def _remainder(vendor: VendorPolicy, block: Setting) -> list[HostPattern]:
    """Rules add up, so an exception is taken out of its own range and is not a deny."""
    hosts = []
    for value in (block["cidr"], *block["except"].items()):
        hosts.append(vendor.read_host(value, True)[0].host)
        if hosts[-1].kind != "network":
            value.fail("this is not an address range")
    return without_networks(hosts[0], (hole.network for hole in hosts[1:]))


def write(acl: ExportedAcl) -> str:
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
