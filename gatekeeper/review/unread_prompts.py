"""Finds the allow rules that let a prompt past an `llm:` rule unread."""

from collections.abc import Iterator
from itertools import product

from gatekeeper.policy.actions import OTHER
from gatekeeper.policy.llm import APIS, Endpoint, api_of, endpoint_at
from gatekeeper.policy.model import Request, Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.site import Site
from gatekeeper.policy.targets import HostPattern, shared_ports
from gatekeeper.review.samples import name_sample, path_samples, port_samples

_VERSIONS = ("", "/v1", "/v1beta", "/ws")  # what the providers put before their endpoints


def unread_prompts(policy: Policy, rule: Rule) -> Iterator[tuple[Rule, Request]]:
    """Each other rule that permits any prompt at all where `rule` reads them, with an example."""
    if not (api := api_of(rule.protocol.grants if rule.protocol else ())):
        return
    for site, base in _sites(policy, rule):
        if all(other.protocol for other in site.rules.allow):
            continue
        for path, websocket in product(_endpoints(api, site, base), (False, True)):
            method = "GET" if websocket else "POST"
            request = Request(site.scheme, site.host, site.port, method, path, websocket)
            for other in site.decide_actions((method,), path, websocket, False, (OTHER,)).rules:
                yield other, request


def _sites(policy: Policy, rule: Rule) -> Iterator[tuple[Site, str]]:
    """Every kind of place where another rule meets `rule`, and what a mirror puts before paths."""
    scheme, pattern, ports = rule.target
    names = {each.target.host.name for each in (*policy.allow, *policy.deny)}
    edges = port_samples(each.target.ports for each in policy.deny)
    seen = set()
    for other in policy.allow:
        mirror, host = other.forward, other.target.host
        if other.protocol:
            continue
        if mirror and pattern.matches(mirror.host) and rule.target.has_port(mirror.port):
            port = other.target.ports[0][0]
            yield policy.site(other.target.scheme or "https", host.name, port), mirror.base
        if other.target.scheme == scheme and host.overlaps(pattern):
            shared = host if pattern.contains(host) else pattern
            for name, (low, high) in product(
                _hosts(shared, names), shared_ports(ports, other.target.ports)
            ):
                for port in (low, *(edge for edge in edges if low < edge <= high)):
                    if (name, port) not in seen:
                        seen.add((name, port))
                        yield policy.site(scheme or "https", name, port), ""


def _hosts(pattern: HostPattern, taken: set[str]) -> list[str]:
    if pattern.kind == "network":
        return [pattern.name.partition("/")[0]]
    return name_sample(pattern, taken)


def _endpoints(api: str, site: Site, base: str) -> list[str]:
    """A path that takes prompts, from every class that the site's rules can tell apart."""
    written = [path for rule in site.rules.allow for path in rule.paths or ()]
    reading = (path for rule in site.rules.allow if rule.protocol for path in rule.paths or ())
    prefixes = {"", *(path.removesuffix("/**") for path in reading if path.endswith("/**"))}
    known = {
        prefix + version + end
        for prefix, version in product(prefixes, _VERSIONS)
        for end in f"{APIS[api].prompts} {APIS[api].forms}".split()
    }
    denied = [(path, rule.methods) for rule in site.rules.deny for path in rule.paths or ()]
    paths = path_samples([*written, *sorted(known)], denied, ["/**"], final_slashes=False)
    takes_prompts = (Endpoint.PROMPT, Endpoint.FORM)
    return [path for path in paths if endpoint_at(api, base + path) in takes_prompts]
