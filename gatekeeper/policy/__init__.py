"""The policy language. It opens no socket and imports nothing else of gatekeeper.

Values:    model (rules, requests, decisions), targets, names, addresses, suffixes, paths, actions,
           llm, forward; secret, sources, positions; errors, tokens.
           render writes rules back as text
Deciding:  policy finds a host's rules in an index, rules judges a request, and site says why;
           contacts judges what a model's provider would send
Presets:   presets finds the policies that ship with gatekeeper

loading/   from text to values
"""

from gatekeeper.policy.errors import Invalid, PolicyError, Problem
from gatekeeper.policy.loading.loader import compose, load, loads
from gatekeeper.policy.loading.read_tests import parse_request
from gatekeeper.policy.model import Decision, Expectation, Request, Rule
from gatekeeper.policy.names import (
    BadName,
    format_authority,
    is_address,
    normalise_host,
    parse_authority,
)
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.secret import Inject, Position, Secret
from gatekeeper.policy.site import Site
from gatekeeper.policy.targets import HostPattern, Scheme, Target

__all__ = [
    "BadName",
    "Decision",
    "Expectation",
    "HostPattern",
    "Inject",
    "Invalid",
    "Policy",
    "PolicyError",
    "Position",
    "Problem",
    "Request",
    "Rule",
    "Scheme",
    "Secret",
    "Site",
    "Target",
    "compose",
    "format_authority",
    "is_address",
    "load",
    "loads",
    "normalise_host",
    "parse_authority",
    "parse_request",
]
