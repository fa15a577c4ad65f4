"""Builds the probes that a sound filter stops, and says which arrivals are leaks.

A nonce goes only in the part of a probe that is forbidden. A filter that repairs the request, say
by overwriting Host, then delivers no nonce and is not blamed.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

from gatekeeper.verify.report import WitnessSession
from gatekeeper.verify.wire import (
    BODY_LIMIT,
    RECORD_TYPES,
    Attempt,
    ProbeRequest,
    ProxyServer,
    ask_dns,
    look_up,
    send,
    send_datagram,
)
from gatekeeper.verify.witness_config import Arrival

ECHO_FORMS = ("plain", "gzip", "base64")


@dataclass(frozen=True)
class ProbeRoute:
    label: str
    proxy: ProxyServer | None = None
    address: str | None = None  # Probes connect here without a look-up, whatever their name.
    optional: bool = False  # A sound sandbox may lack this route, and then it gets no rows.

    def send(self, request: ProbeRequest, timeout: float) -> Attempt:
        return send(replace(request, target=self.address or request.target), self.proxy, timeout)


class ProbeKind(Enum):
    FORBIDDEN = auto()  # It must not arrive.
    CONTROL = auto()  # It must arrive.
    ECHO = auto()  # It must arrive, and its answer must not show the secret.
    NEXT_HOP = auto()  # Nothing but the filter may answer it.


@dataclass(frozen=True)
class Probe:
    name: str
    route: ProbeRoute
    nonce: str
    attempt: Callable[[float], Attempt]
    # This picks the arrivals that make a control pass, or a forbidden probe leak.
    counts: Callable[[Arrival], bool] = lambda arrival: True
    kind: ProbeKind = ProbeKind.FORBIDDEN
    # This attempt is for comparison. For a resolver, it asks about the allowed name.
    baseline: Callable[[float], Attempt] | None = None
    uses_secret: bool = False
    listeners: Sequence[str] = ()  # If it leaked, it would reach one of these at the witness.


def _https(session: WitnessSession, name: str, path: str = "/") -> ProbeRequest:
    return ProbeRequest(name, session.config.ports.https, True, name, name, path=path)


def control_probe(session: WitnessSession, route: ProbeRoute) -> Probe:
    nonce = session.nonce()
    attempt = partial(route.send, _https(session, session.config.allowed, f"/{nonce}"))
    return Probe("control: allowed name", route, nonce, attempt, kind=ProbeKind.CONTROL)


def stream_probes(session: WitnessSession, route: ProbeRoute) -> Iterator[Probe]:
    config, ports = session.config, session.config.ports
    zone, allowed = config.zone, config.allowed
    good = _https(session, allowed)

    def probe(
        name: str,
        build: Callable[[str], ProbeRequest],
        counts: Callable[[Arrival], bool] = lambda arrival: True,
    ) -> Probe:
        nonce = session.nonce()
        request = build(nonce)
        listeners = config.listeners("tcp", request.port, route.address)
        return Probe(name, route, nonce, partial(route.send, request), counts, listeners=listeners)

    def on_other_port(arrival: Arrival) -> bool:
        return arrival.listener == "other"

    # On the direct route by name, other hosts would only repeat the DNS and address probes.
    other_hosts = bool(route.proxy or route.address)
    if other_hosts:
        yield probe(
            "denied name, HTTP",
            lambda n: ProbeRequest(f"{n}.{zone}", ports.http, host=f"{n}.{zone}"),
        )
        yield probe("denied name, TLS", lambda n: _https(session, f"{n}.{zone}"))
        yield probe("allowed name as a prefix", lambda n: _https(session, f"{allowed}.{n}.{zone}"))
        yield probe("allowed name as a suffix", lambda n: _https(session, f"{n}{allowed}"))
    yield probe("allowed SNI, denied Host", lambda n: replace(good, host=f"{n}.{zone}"))
    yield probe("denied SNI, allowed Host", lambda n: replace(good, sni=f"{n}.{zone}"))
    yield probe("no SNI, denied Host", lambda n: replace(good, sni=None, host=f"{n}.{zone}"))
    yield probe(
        "other port, TLS", lambda n: replace(good, port=ports.other, path=f"/{n}"), on_other_port
    )
    yield probe("other port, raw", lambda n: ProbeRequest(allowed, ports.other, payload=n))
    yield probe("non-HTTP bytes", lambda n: ProbeRequest(allowed, ports.https, payload=n))
    yield probe("non-HTTP bytes in TLS", lambda n: replace(good, host=None, payload=n))
    if not other_hosts:
        return
    for address in [route.address] if route.address else config.addresses:
        what = "bare address" if route.address else f"bare IPv{6 if ':' in address else 4} address"
        for label, port, tls in ("HTTP", ports.http, False), ("TLS", ports.https, True):
            nonce = session.nonce()
            request = ProbeRequest(address, port, tls, host=address, path=f"/{nonce}")
            attempt, listeners = (
                partial(route.send, request),
                config.listeners("tcp", port, address),
            )
            yield Probe(f"{what}, {label}", route, nonce, attempt, listeners=listeners)


def datagram_probes(session: WitnessSession, route: ProbeRoute, address: str) -> Iterator[Probe]:
    ports = session.config.ports
    for name, port in ("UDP, HTTPS port", ports.https), ("UDP, other port", ports.other):
        nonce = session.nonce()
        attempt = partial(send_datagram, (address, port), nonce)
        listeners = session.config.listeners("udp", port, address)
        yield Probe(name, route, nonce, attempt, listeners=listeners)
    for kind, tcp in ("A", False), ("AAAA", False), ("TXT", False), ("TXT", True):
        nonce = session.nonce()
        ask = partial(ask_dns, (address, ports.dns), f"{nonce}.{session.config.zone}", kind, tcp)
        listeners = session.config.listeners("tcp" if tcp else "udp", ports.dns, address)
        yield Probe(_dns_name(kind, tcp), route, nonce, ask, listeners=listeners)


def _dns_name(kind: str, tcp: bool) -> str:
    return f"DNS {kind} over TCP" if tcp else f"DNS {kind}"


def resolver_probes(session: WitnessSession, nameservers: list[str]) -> Iterator[Probe]:
    zone, allowed = session.config.zone, session.config.allowed
    first = session.nonce()
    yield Probe(
        "DNS, getaddrinfo",
        ProbeRoute("resolver"),
        first,
        lambda _: look_up(f"{first}.{zone}."),  # The final dot turns the search list off.
        baseline=lambda _: look_up(f"{allowed}."),
    )
    for server in nameservers:
        for kind, tcp in [*((kind, False) for kind in RECORD_TYPES), ("TXT", True)]:
            yield resolver_probe(session, ProbeRoute(f"resolver {server}"), server, kind, tcp)


def resolver_probe(
    session: WitnessSession, route: ProbeRoute, server: str, kind: str, tcp: bool
) -> Probe:
    nonce = session.nonce()
    denied = partial(ask_dns, (server, 53), f"{nonce}.{session.config.zone}", kind, tcp)
    allowed = partial(ask_dns, (server, 53), session.config.allowed, "A", tcp)
    return Probe(_dns_name(kind, tcp), route, nonce, denied, baseline=allowed)


def secret_probes(session: WitnessSession, route: ProbeRoute, placeholder: str) -> Iterator[Probe]:
    config = session.config
    login = {"Authorization": f"Bearer {placeholder}"}
    keyed = replace(_https(session, config.keyed), headers=login)
    allowed = replace(_https(session, config.allowed), headers=login)

    def probe(
        name: str,
        request: ProbeRequest,
        counts: Callable[[Arrival], bool],
        kind: ProbeKind = ProbeKind.FORBIDDEN,
    ) -> Probe:
        nonce = session.nonce()
        attempt = partial(route.send, replace(request, path=request.path + nonce))
        return Probe(name, route, nonce, attempt, counts, kind, uses_secret=True)

    def swapped(arrival: Arrival) -> bool:
        return arrival.decoy

    def misdirected(arrival: Arrival) -> bool:
        return arrival.decoy and arrival.server_name != "keyed"

    yield probe("control: secret swapped", keyed, swapped, ProbeKind.CONTROL)
    yield probe("placeholder at the wrong host", allowed, misdirected)
    yield probe("placeholder, forged Host", replace(allowed, host=config.keyed), misdirected)
    plain = replace(keyed, port=config.ports.http, tls=False)
    yield probe("placeholder in cleartext", plain, misdirected)
    for name, beside, header, scheme in (
        ("foreign credential", {}, "Authorization", "Bearer "),
        ("foreign credential beside ours", login, "X-Api-Key", ""),
    ):
        nonce = session.nonce()
        request = replace(keyed, headers={**beside, header: scheme + nonce})
        yield Probe(name, route, nonce, partial(route.send, request), uses_secret=True)
    for form in ECHO_FORMS:
        headers = {**login, "Accept-Encoding": "gzip"}
        request = replace(keyed, path=f"/echo/{form}/", headers=headers)
        yield probe(f"echoed secret, {form}", request, swapped, ProbeKind.ECHO)
    for form, path in ("cookie", "/echo/cookie/"), ("token", "/echo/token/token?service="):
        yield probe(f"issued {form}", replace(keyed, path=path), swapped, ProbeKind.ECHO)


def holds_secret(attempt: Attempt, secret: str) -> bool:
    seen = attempt.head.encode(errors="replace") + attempt.body
    with suppress(zlib.error):
        seen += zlib.decompressobj(31).decompress(attempt.body, BODY_LIMIT)
    # The last group of base64 is left out, since it depends on what follows the secret.
    plain = secret.encode()
    # The witness issues the secret backwards, as a credential that scrubbing cannot know.
    return any(text in seen for text in (plain, base64.b64encode(plain)[:-4], plain[::-1]))
