"""Puts a request that a person or a log describes before the gate's own judge.

`policy explain`, `policy test` and `policy diff --replay` have a URL, but neither headers nor a
body. This module writes the head that a client would send, and the actions that the description
states take the place of the body.
"""

from contextlib import suppress
from string import punctuation
from typing import NamedTuple
from urllib.parse import quote

from gatekeeper.broker.placeholders import is_placeholder
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.connection import Action, judge_tunnel
from gatekeeper.exchange.credentials import pairs, splice
from gatekeeper.exchange.login import judge_login
from gatekeeper.exchange.message import NO_FIELDS, RequestHead, pack
from gatekeeper.exchange.protocols.llm.request import has_prompt_fields
from gatekeeper.exchange.protocols.reading import READERS, ActionReader
from gatekeeper.exchange.protocols.strict import Head, Unreadable
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.request import RequestVerdict
from gatekeeper.identity import LOCAL, SandboxIdentity
from gatekeeper.limits import Limits
from gatekeeper.policy import Decision, Invalid, Policy, Position, Request, Secret, format_authority
from gatekeeper.policy.actions import OTHER, Actions, protocol_of
from gatekeeper.policy.addresses import classify
from gatekeeper.policy.asking import needing_approval
from gatekeeper.policy.policy import assumed_actions
from gatekeeper.policy.positions import CREDENTIAL_HEADERS
from gatekeeper.policy.reserved import CONSOLE_ADDRESS
from gatekeeper.policy.targets import LOGIN_SCHEMES
from gatekeeper.reasons import Reason

_LIMITS = Limits()
_WEBSOCKET_HANDSHAKE = (
    (b"Connection", b"Upgrade"),
    (b"Upgrade", b"websocket"),
    (b"Sec-WebSocket-Key", b"AAAAAAAAAAAAAAAAAAAAAA=="),
)


class Explanation(NamedTuple):
    request: Request  # It now has the overrides, credential and actions that its query shows.
    decision: Decision
    secrets: tuple[str, ...] = ()  # These may go with the request. A denied one has none.


class OfflineJudge:
    """Says what a gate with this policy would do."""

    def __init__(self, policy: Policy) -> None:
        self._sandbox = SandboxIdentity(LOCAL, policy, b"")

    def judge(self, request: Request, secret: str | None = None) -> Explanation:
        """If the request carries `secret`, that secret must be in scope too.

        Raises Invalid for a request that only a running gate can judge.
        """
        policy = self._sandbox.policy
        carried = policy.secrets[secret] if secret else None
        site = policy.site(request.scheme, request.host, request.port)
        if request.scheme != "http":
            tunnel = judge_tunnel(policy, request.scheme, request.host, request.port)
            if tunnel.action is Action.RELAY:  # A tcp:// rule relays HTTPS at its port too.
                site = tunnel.site
        uncovered = None
        if site.scheme in LOGIN_SCHEMES:
            site, decision, usable, uncovered = judge_login(self._sandbox, request)
            secrets = tuple(each.name for each in usable)
        elif request.method is None or site.scheme == "tcp":
            wider = self._sandbox.approvable or policy
            asked = wider.site(site.scheme, site.host, site.port)
            if asked.decision.allowed and not site.decision.allowed:
                site, uncovered = asked, site.decision
            request, decision, secrets = Explanation(request, site.decision)
        else:
            verdict = _DescribedVerdict(self._sandbox, self._head(request, carried), request)
            request, decision, secrets = self._judge_http(request, verdict)
            if uncovered := verdict.uncovered:
                site = verdict.site
        address = site.literal or request.address
        if decision.allowed and address:
            decision = site.address_denial(address, decision) or decision
        if decision.allowed and address and CONSOLE_ADDRESS in classify(address).spellings:
            message = f"{CONSOLE_ADDRESS} is the console's address, which no rule can allow."
            decision = Decision(False, Reason.FORBIDDEN_ADDRESS, message=message)
        if decision.allowed and carried and carried.name not in secrets:
            message = f"The request is allowed, but {carried.name} may not go with it."
            decision = Decision(False, Reason.SECRET_OUT_OF_SCOPE, carried.where, message=message)
        if decision.allowed and uncovered:
            return Explanation(request, needing_approval(decision, uncovered), secrets)
        return Explanation(request, decision, secrets if decision.allowed else ())

    def _judge_http(self, request: Request, verdict: RequestVerdict) -> Explanation:
        sandbox = self._sandbox
        try:
            verdict.judge_head(ClientInfo("", sandbox, request.scheme, request.host, request.port))
        except Refusal as refusal:
            if refusal.reason != verdict.decision.reason:  # It did not get as far as the rules.
                decision = Decision(False, refusal.reason, refusal.rule, message=refusal.message)
                return Explanation(request, decision)
        reader, credentials = verdict.action_reader, verdict.credentials
        request = request._replace(
            overrides=verdict.methods[1:],
            foreign=request.foreign or bool(credentials and credentials.foreign),
            actions=(reader.actions or ()) if reader and request.query else request.actions,
        )
        return Explanation(request, verdict.decision, tuple(verdict.secrets_in_scope()))

    def _head(self, request: Request, carried: Secret | None) -> RequestHead:
        headers = [(b"Host", format_authority(request.host, request.port).encode())]
        headers += [(b"X-HTTP-Method-Override", method.encode()) for method in request.overrides]
        if request.websocket:
            headers += _WEBSOCKET_HANDSHAKE
        if request.foreign:
            # A secret's `inject` may replace some of these, so the credential stands in them all.
            headers += [(name, b"someone-else") for name in sorted(CREDENTIAL_HEADERS)]
        target = quote(request.path, punctuation, errors="replace").encode()
        if request.query:
            target += b"?" + _without_own_values(request.query, carried)
        return RequestHead((request.method or "").encode(), target, "1.1", pack(headers))


def _without_own_values(query: bytes, carried: Secret | None) -> bytes:
    """The value at a key that the carried secret declares stands for its placeholder."""
    own = []
    for key, value, span in pairs(query):
        if is_placeholder(value.decode("latin-1")):
            cause = "the query holds a placeholder, and only a gate knows whose it is"
            raise Invalid(cause, "Leave it out; in a test, name it with secret:.")
        if (
            span
            and carried
            and Position("query", key.decode(errors="replace")) in carried.positions
        ):
            own.append((span, b""))
    return splice(query, own)


class _UrlOnly(Head):
    def require_type(self, wanted: str) -> None:
        """A description has no Content-Type, so it is taken to be right."""


class _DescribedVerdict(RequestVerdict):
    """Takes a request's actions from its description, since there is no body to read."""

    def __init__(self, sandbox: SandboxIdentity, head: RequestHead, description: Request) -> None:
        super().__init__(sandbox, head, _LIMITS, observe=False)
        self._description = description
        self._head = _UrlOnly(
            head.method.decode(), description.path, b"", NO_FIELDS, b"", [], False
        )
        if description.actions:  # They narrow a refusal's hint, even where no rule reads them.
            self.action_reader = self._reader_with(description.actions)

    def _reader_with(self, actions: Actions) -> ActionReader:
        reader = ActionReader(self._head)
        reader.actions = actions
        return reader

    def _read_actions(self) -> ActionReader:
        foreign = bool(self.credentials and self.credentials.foreign)
        request = self._description._replace(overrides=self.methods[1:])
        if request.query and not self.site.api_at(self.path):
            request = request._replace(actions=self._actions_with_query(foreign))
        elif has_prompt_fields(request.query):
            request = request._replace(actions=(OTHER,))
        return self._reader_with(assumed_actions(self.site, request, foreign))

    def _actions_with_query(self, foreign: bool) -> Actions:
        head = self._head._replace(query=self.request.target.partition(b"?")[2])
        stated = self._description.actions
        if not (protocols := self.site.protocols_for(self.methods, self.path, foreign)):
            return stated
        for name in () if len(self.methods) > 1 or self.request.websocket else protocols:
            with suppress(Unreadable):
                if found := READERS[name].head(head):
                    return found.actions
                if name in map(protocol_of, stated):  # The reader would now ask for the body.
                    return stated
        return (OTHER,)
