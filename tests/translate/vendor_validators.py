"""Run by the vendors' environment: passes files through their SDKs' own checks, offline.

Reads {dialect: [text, ...]} and prints {dialect: [the error or null, ...]}.
"""

import json
import sys


def e2b(text):
    from e2b.api.client.models import SandboxNetworkConfig

    given = json.loads(text)["network"]
    config = SandboxNetworkConfig.from_dict(given)
    assert not config.additional_properties
    assert config.to_dict() == given


def vercel(text):
    from vercel.sandbox._internal.models import _parse_network_policy

    _parse_network_policy(json.loads(text))


def daytona(text):
    from daytona.v2.network_policy import serialize_network_policy_input

    serialize_network_policy_input(json.loads(text))


def modal(text):
    from types import SimpleNamespace

    from modal._outbound_policy import _OutboundPolicy, _OutboundRoute

    # The public classes wrap these, and hide _validate.
    scope = {"modal": SimpleNamespace(OutboundPolicy=_OutboundPolicy, OutboundRoute=_OutboundRoute)}
    exec(text.replace("import modal", ""), scope)
    scope["outbound_policy"]._validate()


def sprites(text):
    from sprites import NetworkPolicy, PolicyRule

    NetworkPolicy([PolicyRule(**rule) for rule in json.loads(text)["rules"]])


def microsandbox(text):
    from microsandbox import types as t

    given = json.loads(text)
    rules = []
    for rule in given["rules"]:
        to = rule["destination"]
        ((kind, value),) = [("any", None)] if to == "any" else to.items()
        value = t.DestGroup(value).value if kind == "group" else value
        destination = t.NetworkDestination(t.NetworkDestinationKind(kind), value)
        action, direction = t.Action(rule["action"]), t.Direction(rule["direction"])
        for protocol in list(map(t.Protocol, rule["protocols"])) or [None]:
            rules.append(t.Rule(action, direction, destination, protocol))
    t.NetworkPolicy(t.Action(given["default_egress"]), rules=tuple(rules))._to_dict()


def runloop(text):
    from runloop_api_client.types import NetworkPolicyCreateParams
    from runloop_api_client.types.network_policy_view import Egress

    given = json.loads(text)
    assert given.keys() <= NetworkPolicyCreateParams.__annotations__.keys()
    Egress.model_validate(given, strict=True)


def kubernetes(text):
    import kubernetes_validate
    import yaml

    spec = {"podSelector": {}, **yaml.safe_load(text)["spec"]["networkPolicy"]}
    head = {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "a"},
    }
    kubernetes_validate.validate({**head, "spec": spec}, "1.35", strict=True)


def error(dialect, text):
    try:
        globals()[dialect](text)
    except Exception as error:
        return repr(error)


def refuse_sockets(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("a validator tried to use the network")


if __name__ == "__main__":
    sys.addaudithook(refuse_sockets)
    given = json.load(sys.stdin)
    json.dump({name: [error(name, text) for text in given[name]] for name in given}, sys.stdout)
