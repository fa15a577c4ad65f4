"""The policy language. It opens no socket, and imports nothing else of gatekeeper but `reasons`.

A decision takes three steps. `policy` finds a host's rules with `index`, `rules` matches a request
against them, and `site` turns the result into a Decision with a fix, and a message from `denials`.
A *site* is one scheme, host and port. `contacts` judges what a model's provider would send on the
sandbox's behalf.
`asking` says which refused requests a person could approve.
`reserved` has the console's address.
`protected_paths` narrows the allow rules on some paths, for a profile's token.
`ceiling` puts one policy under another, and `labels` fills in `${label.NAME}`.

A `variant` is a policy that shares most of its rules, index and `digest` with another.
`cache_budget` bounds what all policies, and the exchange, remember.

The values are in `model` (rules, requests and decisions) and in `secret`, `sources` and
`positions`. Each part of a rule has a module: `targets` (with `names`, `addresses` and `suffixes`),
`paths`, `actions`, `logins`, `llm` and `forward`.

`loading` turns text into values, with `errors` and `tokens`, and `render` writes rules back as
text. `presets` finds the policies that ship with gatekeeper.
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
