"""What a URL's query says, for `policy explain` and `policy test`, by the gate's own readers."""

from contextlib import suppress

from gatekeeper.broker.placeholders import Keyring, is_placeholder
from gatekeeper.exchange import message
from gatekeeper.exchange.credentials import method_overrides, pairs, plain_key, watched_keys
from gatekeeper.exchange.protocols import git, graphql, mcp
from gatekeeper.exchange.protocols.strict import Head, Unreadable
from gatekeeper.policy import Invalid, Policy, Position, Request, Site
from gatekeeper.policy.actions import OTHER, Actions, protocol_of

READERS = {"git": git.read_head, "graphql": graphql.read_head, "mcp": mcp.read_head}


class _UrlOnly(Head):
    def require_type(self, wanted: str) -> None:
        """The headers are taken to be right."""


def read(policy: Policy, request: Request, secret: str | None) -> Request:
    """Where `secret` declares a key, its value stands for that secret's placeholder."""
    site = policy.site(request.scheme, request.host, request.port)
    places = policy.secrets[secret].positions if secret else ()
    wire = message.RequestHead(b"", b"?" + request.query, "1.1", message.NO_FIELDS)
    if any(is_placeholder(value.decode("latin-1")) for _, value, _ in pairs(request.query)):
        cause = "the query holds a placeholder, and only a gate knows whose it is"
        raise Invalid(cause, "Leave it out; in a test, name it with secret:.")
    if site.mirror:
        from gatekeeper.exchange.mirror import drop_credentials  # slow to import

        drop_credentials(wire, Keyring(b"", "", policy.secrets.values()), site)
    query, foreign = wire.target[1:], request.foreign
    fields = list(pairs(query))
    watched = watched_keys(site.secrets) if site.refuses_foreign else ()
    for key, value, _ in fields:
        if value and plain_key(key) in watched:
            foreign |= Position("query", key.decode(errors="replace")) not in places
    if len(named := {*method_overrides([], fields)} - {request.method}) > 1:
        raise Invalid("the query overrides the method more than once", "Keep one _method.")
    request = request._replace(foreign=foreign, overrides=tuple(named))
    return request._replace(actions=_actions(site, request, query))


def _actions(site: Site, request: Request, query: bytes) -> Actions:
    foreign = request.foreign and site.refuses_foreign
    if not site.rules.protocols or not (
        protocols := site.protocols_for(request.methods, request.path, foreign)
    ):
        return request.actions
    head = _UrlOnly(request.methods[0], request.path, query, message.NO_FIELDS, b"", [], False)
    for name in () if request.overrides or request.websocket else protocols:
        with suppress(Unreadable):
            if found := READERS[name](head):
                return found.actions
            if name in map(protocol_of, request.actions):  # which the body would tell
                return request.actions
    return (OTHER,)
