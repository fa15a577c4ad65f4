"""The one judge of connections. The gate, `policy test` and `policy explain` all call it.

    judge_target ──> SNIFF ──> a ClientHello ──> judge_hello ──> INTERCEPT, RELAY or REFUSE
       │               ├─────> an HTTP request, which `request` judges
       v               └─────> anything else ──> judge_opaque ──> LOG_IN, RELAY or REFUSE
    LOG_IN, RELAY or REFUSE

`approvable` is what `policy.asking` makes of the policy. With it, a tunnel is also opened for
requests that a person could approve, and ASK takes the place of RELAY where only it has a rule.

Each step is given the policy afresh, since it can change between any two. No step does I/O.
"""

from enum import Enum, auto

from msgspec import Struct

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import Policy, Scheme, Site, is_address
from gatekeeper.policy.asking import ASK_OPTION, UNCOVERED
from gatekeeper.reasons import Reason

_WEB: tuple[Scheme, ...] = ("https", "http")
_HTTP_PORTS = frozenset({80, 8080})
_TCP_PORTS = frozenset({22, 25, 587, 1433, 3306, 5432, 6379, 9418, 27017})


class Action(Enum):
    REFUSE = auto()
    SNIFF = auto()  # Accept the tunnel without dialling, and read the client's first bytes.
    INTERCEPT = auto()  # End TLS, and judge each request.
    RELAY = auto()  # Dial, and pass the bytes on unread.
    LOG_IN = auto()  # End SSH or PostgreSQL's login, which `login` then judges.
    ASK = auto()  # Relay if a person approves.


class ConnectionVerdict(Struct, frozen=True):
    action: Action
    site: Site  # Its host is the name that was judged, which may replace an address.
    # With RELAY, `--observe` has waived this. With SNIFF, it is due if the client sends nothing.
    refusal: Refusal | None = None


class ClientHello(Struct, frozen=True):
    name: str | None
    encrypted: bool


def judge_target(
    policy: Policy, host: str, port: int, observe: bool, approvable: Policy | None = None
) -> ConnectionVerdict:
    """Judges the target of a CONNECT, of a SOCKS5 request or of a captured connection."""
    tcp = policy.site("tcp", host, port)
    if tcp.decision.allowed:
        return ConnectionVerdict(Action.RELAY, tcp)
    if _allows_web(policy, host, port):
        return ConnectionVerdict(Action.SNIFF, tcp)
    wider = approvable or policy
    if wider.login_schemes and (login := _judge_login_port(wider, host, port)):
        return ConnectionVerdict(Action.SNIFF, tcp) if _shares_port(wider, login) else login
    if approvable and not observe:
        asked = approvable.site("tcp", host, port)
        if asked.decision.allowed and (asked.decision.rule != ASK_OPTION or port in _TCP_PORTS):
            return ConnectionVerdict(Action.ASK, asked)
        if _allows_web(approvable, host, port):
            due = policy.site(_likely_scheme(port), host, port).decision
            return ConnectionVerdict(Action.SNIFF, tcp, Refusal.of(due))
    if observe or is_address(host):  # The name in SNI or Host may yet replace an address.
        return ConnectionVerdict(Action.SNIFF, tcp, Refusal.of(tcp.decision))
    site = policy.site(_likely_scheme(port), host, port)
    return ConnectionVerdict(Action.REFUSE, site, Refusal.of(site.decision))


def judge_hello(
    policy: Policy,
    host: str,
    port: int,
    hello: ClientHello,
    observe: bool,
    approvable: Policy | None = None,
) -> ConnectionVerdict:
    """Judges a tunnel to `host` that has begun a TLS handshake."""
    if hello.name and hello.name != host and is_address(host):
        host = hello.name
        if (tcp := policy.site("tcp", host, port)).decision.allowed:
            return ConnectionVerdict(Action.RELAY, tcp)
    site = policy.site("https", host, port)
    if approvable and not (observe or site.passthrough):
        wider = approvable.site("https", host, port)
        site = wider if wider.decision.allowed else site
    if refusal := _hello_refusal(site, hello, observe):
        return ConnectionVerdict(Action.RELAY if observe else Action.REFUSE, site, refusal)
    return ConnectionVerdict(Action.RELAY if site.passthrough else Action.INTERCEPT, site)


def judge_opaque(
    policy: Policy, host: str, port: int, observe: bool, approvable: Policy | None = None
) -> ConnectionVerdict:
    """Judges a tunnel that carries neither TLS nor HTTP."""
    tcp = policy.site("tcp", host, port)
    if tcp.decision.allowed:
        return ConnectionVerdict(Action.RELAY, tcp)
    if login := _judge_login_port(approvable or policy, host, port):
        return login
    if approvable and not observe and tcp.decision.reason in UNCOVERED:
        asked = approvable.site("tcp", host, port)
        if asked.decision.allowed:
            return ConnectionVerdict(Action.ASK, asked)
    web = _allows_web(policy, host, port)
    refusal = Refusal(Reason.UNKNOWN_PROTOCOL) if web else Refusal.of(tcp.decision)
    return ConnectionVerdict(Action.RELAY if observe else Action.REFUSE, tcp, refusal)


def judge_tunnel(policy: Policy, scheme: Scheme, host: str, port: int) -> ConnectionVerdict:
    """Takes all the steps for an ordinary client of any URL but http://."""
    verdict = judge_target(policy, host, port, observe=False)
    if verdict.action is not Action.SNIFF:
        return verdict
    if scheme != "https":
        return judge_opaque(policy, host, port, observe=False)
    hello = ClientHello(None if is_address(host) else host, encrypted=False)
    return judge_hello(policy, host, port, hello, observe=False)


def site_in_force(sandbox: SandboxIdentity, old: Site, approved: bool) -> Site:
    """Returns a site of the present policy. An approval counts while its `ask:` rule stands."""
    site = sandbox.policy.site(old.scheme, old.host, old.port)
    if approved and not site.decision.allowed and (approvable := sandbox.approvable):
        return approvable.site(old.scheme, old.host, old.port)
    return site


def review_relay(site: Site, address: str | None, observe: bool) -> None:
    """Raises a Refusal unless a relay to this site of the present policy may go on."""
    decision = site.decision
    if not observe:
        if not decision.allowed:
            raise Refusal.of(decision)
        if site.scheme == "https" and not site.passthrough:
            raise Refusal(Reason.UNKNOWN_PROTOCOL)
    if address and (denial := site.address_denial(address, decision)):
        raise Refusal.of(denial)


def review_session(client: ClientInfo, observe: bool) -> None:
    """Raises a Refusal if the present policy allows no request at all in this idle tunnel."""
    if client.sandbox and client.host and client.port and not observe:
        scheme: Scheme = "https" if client.protocol == "https" else "http"
        policy = client.sandbox.approvable or client.sandbox.policy
        decision = policy.site(scheme, client.host, client.port).decision
        if not decision.allowed:
            raise Refusal.of(decision)


def _judge_login_port(policy: Policy, host: str, port: int) -> ConnectionVerdict | None:
    """Returns None unless an ssh:// or a postgres:// rule names this port."""
    for scheme in policy.login_schemes:
        site = policy.site(scheme, host, port)
        if site.decision.allowed:
            return ConnectionVerdict(Action.LOG_IN, site)
        if site.rules.allow:
            return ConnectionVerdict(Action.REFUSE, site, Refusal.of(site.decision))
    return None


def _shares_port(policy: Policy, login: ConnectionVerdict) -> bool:
    """Tells whether an `ask:` rule for the web names the same port."""
    sites = (policy.site(scheme, login.site.host, login.site.port) for scheme in _WEB)
    return any(site.decision.allowed and site.decision.rule != ASK_OPTION for site in sites)


def _allows_web(policy: Policy, host: str, port: int) -> bool:
    return (
        policy.site("https", host, port).decision.allowed
        or policy.site("http", host, port).decision.allowed
    )


def _hello_refusal(site: Site, hello: ClientHello, observe: bool) -> Refusal | None:
    if not site.decision.allowed:
        if is_address(site.host):
            return Refusal(Reason.SNI_MISSING, "and no rule allows its address")
        refusal = Refusal.of(site.decision)
        if site.secrets and observe:
            refusal.detail = "relayed unread: a secret is swapped in only where a rule allows"
        return refusal
    if hello.name != site.host and not is_address(site.host):
        if hello.name is None:
            return Refusal(Reason.SNI_MISSING)
        return Refusal(Reason.HOST_MISMATCH, f"the TLS handshake names {hello.name}")
    if site.passthrough and hello.encrypted and not site.rules.ech:
        hint = "browsers always send one; to relay it, add `ech: true` to the passthrough rule"
        return Refusal(Reason.ECH_NOT_ALLOWED, hint)
    return None


def _likely_scheme(port: int) -> Scheme:
    """A CONNECT names no scheme. This guess only chooses the rule that a refusal suggests."""
    if port in _HTTP_PORTS:
        return "http"
    return "tcp" if port in _TCP_PORTS else "https"
