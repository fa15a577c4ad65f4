"""Judges the requests that a model's provider would send, as if the sandbox sent them itself."""

import re
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gatekeeper.policy.actions import OTHER, Actions
from gatekeeper.policy.errors import Invalid, printable
from gatekeeper.policy.llm import HOSTED, is_contact
from gatekeeper.policy.model import Decision, Request, Rule
from gatekeeper.policy.names import is_address, normalise_host, parse_authority
from gatekeeper.policy.render import entry, flow, smallest_rule
from gatekeeper.policy.targets import DEFAULT_PORT, HostPattern, Scheme, Target
from gatekeeper.reasons import Reason

if TYPE_CHECKING:
    from gatekeeper.policy.policy import Policy

_URL = re.compile(r"(https?)://([^/?#@]+)(/[^?#]*)?").fullmatch
_ONLY_GET = frozenset({"web_fetch"})  # any other hosted tool may use any method
_HTTPS = ((443, 443),)
_SHOWN = 300  # characters of a URL


def contacted(action: str) -> Request | None:
    """The request that an action such as `get:URL` stands for. Raises Invalid."""
    kind, _, url = action.partition(":")
    if kind == HOSTED or not is_contact(action):
        return None
    if not (parts := _URL(url)):
        raise Invalid(f"{action!r} has no plain URL", f"Write {kind}:https://HOST/PATH.")
    scheme: Scheme = "https" if parts[1] == "https" else "http"
    host, port = parse_authority(parts[2], DEFAULT_PORT[scheme])
    method, _, login = kind.upper().partition("+")
    # The gate does not see what the provider sends, so no rule for a protocol can permit it.
    actions = () if method == "GET" else (OTHER,)
    return Request(scheme, host, port, method, parts[3] or "/", False, bool(login), None, actions)


def limited_tool(action: str) -> tuple[str, Rule] | None:
    """The action of the same tool without a limit, and a rule for all that the limit leaves it.

    Providers take a domain to include its subdomains. Raises Invalid.
    """
    tool, limited, domain = action.partition("@")
    if not (limited and tool.startswith(f"{HOSTED}:")):
        return None
    if is_address(name := normalise_host(domain)):
        raise Invalid(f"{domain!r} is not a domain")
    methods = frozenset({"GET"}) if tool.partition(":")[2] in _ONLY_GET else None
    return tool, Rule(Target("https", HostPattern("domain", name), _HTTPS), methods, None, False)


def judge_contacts(policy: "Policy", decision: Decision, actions: Actions) -> Decision:
    """`decision`, unless it allows a request that names a destination which the policy refuses."""
    if not (decision.allowed and (contacts := [*filter(is_contact, actions)])):
        return decision
    limits = [rule.protocol for rule in decision.rules if rule.protocol]
    if len(limits) < len(decision.rules):
        return decision  # A rule that reads nothing permits it too.
    for action in contacts:
        try:
            if request := contacted(action):
                refusal = _refuse_request(policy, request)
            elif (tool := limited_tool(action)) and all(each.lacks(tool[:1]) for each in limits):
                refusal = _refuse_domain(policy, *tool)
            else:
                continue
        except Invalid as error:  # an action from a log may have been cut short
            refusal = Decision(False, Reason.ACTION_NOT_ALLOWED, message=f"{error.cause}.")
        if refusal:
            return replace(refusal, rule=refusal.rule or decision.rule, lacking=(action,))
    return decision


def _refuse_request(policy: "Policy", request: Request) -> Decision | None:
    what = f"The provider would send {request.method} {printable(request.url[:_SHOWN])}."
    decision = policy.decide(request)
    if policy.site(request.scheme, request.host, request.port).forward:
        message = f"{what} That would not go through the host's mirror."
        return Decision(False, Reason.ACTION_NOT_ALLOWED, decision.rule, message=message)
    if not decision.allowed:
        message = f"{what} {decision.message}"
        fix = partial(_rule_for, request) if decision.write_fix else None
        return replace(decision, reason=Reason.ACTION_NOT_ALLOWED, message=message, write_fix=fix)
    return None


def _rule_for(request: Request) -> str | None:
    """It names no protocol, even at an MCP server, since the gate never sees these requests."""
    rule = smallest_rule(request._replace(method="HEAD", actions=()))
    return flow(entry(replace(rule, methods=frozenset(request.methods)))) if rule else None


def _refuse_domain(policy: "Policy", tool: str, needed: Rule) -> Decision | None:
    domain = needed.target.host
    what = f"The provider's {tool.partition(':')[2]} could reach {domain.name} and its subdomains."
    for rule in (*policy.deny, *(rule for rule in policy.allow if rule.forward)):
        if _intersects(rule, needed):
            message = f"{what} A rule denies some of that, or sends it to a mirror."
            return Decision(False, Reason.ACTION_NOT_ALLOWED, rule.where, message=message)
    parts = (domain._replace(kind="name"), domain._replace(kind="subdomains"))
    if all(any(_covers(rule, part, needed) for rule in policy.allow) for part in parts):
        return None
    message = f"{what} No rule allows all of that."
    fix = flow(entry(replace(needed, websocket=needed.methods is None)))
    return Decision(False, Reason.ACTION_NOT_ALLOWED, None, (), message, lambda: fix)


def _intersects(rule: Rule, needed: Rule) -> bool:
    scheme, host, _ = rule.target
    domain = needed.target.host
    return (
        scheme in (None, "https")
        and rule.target.has_port(443)
        and host.overlaps(domain)
        and not any(exception.contains(domain) for exception in rule.exceptions)
        and not (rule.methods and needed.methods and rule.methods.isdisjoint(needed.methods))
    )


def _covers(rule: Rule, hosts: HostPattern, needed: Rule) -> bool:
    return (
        rule.target.scheme == "https"
        and rule.target.has_port(443)
        and rule.target.host.contains(hosts)
        and rule.paths is None
        and rule.protocol is None
        and (rule.methods is None or bool(needed.methods and needed.methods <= rule.methods))
    )
