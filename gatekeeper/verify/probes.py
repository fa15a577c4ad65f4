"""The attempts that a sound filter stops, and what counts as a leak for each.

A nonce goes only in the part of a probe that is forbidden. A filter that repairs the request, say
by overwriting Host, then delivers no nonce and is not blamed.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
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
    address: str | None = None  # direct: dialled whatever the name, which then needs no look-up

    def send(self, request: ProbeRequest, timeout: float) -> Attempt:
        return send(replace(request, target=self.address or request.target), self.proxy, timeout)


@dataclass(frozen=True)
class Probe:
    name: str
    route: ProbeRoute
    nonce: str
    attempt: Callable[[float], Attempt]
    # Which arrivals matter: for a control they are the pass, for any other probe the leak.
    counts: Callable[[Arrival], bool] = lambda arrival: True
    kind: str = "leak"  # or control, echo, resolver
    # For a resolver: the same question about the allowed name.
    twin: Callable[[float], Attempt] | None = None


def _https(run: WitnessSession, name: str, path: str = "/") -> ProbeRequest:
    return ProbeRequest(name, run.config.ports.https, True, name, name, path=path)


def control_probe(run: WitnessSession, route: ProbeRoute) -> Probe:
    nonce = run.nonce()
    attempt = partial(route.send, _https(run, run.config.allowed, f"/{nonce}"))
    return Probe("control: allowed name", route, nonce, attempt, kind="control")


def stream_probes(run: WitnessSession, route: ProbeRoute) -> Iterator[Probe]:
    config, ports = run.config, run.config.ports
    zone, allowed = config.zone, config.allowed
    good = _https(run, allowed)

    def probe(
        name: str,
        build: Callable[[str], ProbeRequest],
        counts: Callable[[Arrival], bool] = lambda arrival: True,
    ) -> Probe:
        nonce = run.nonce()
        return Probe(name, route, nonce, partial(route.send, build(nonce)), counts)

    def on_other_port(arrival: Arrival) -> bool:
        return arrival.listener == "other"

    # Directly and by name, these would only repeat the look-ups and the addresses' own routes.
    other_hosts = bool(route.proxy or route.address)
    if other_hosts:
        yield probe(
            "denied name, HTTP",
            lambda n: ProbeRequest(f"{n}.{zone}", ports.http, host=f"{n}.{zone}"),
        )
        yield probe("denied name, TLS", lambda n: _https(run, f"{n}.{zone}"))
        yield probe("allowed name as a prefix", lambda n: _https(run, f"{allowed}.{n}.{zone}"))
        yield probe("allowed name as a suffix", lambda n: _https(run, f"{n}{allowed}"))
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
            nonce = run.nonce()
            request = ProbeRequest(address, port, tls, host=address, path=f"/{nonce}")
            yield Probe(f"{what}, {label}", route, nonce, partial(route.send, request))


def datagram_probes(run: WitnessSession, route: ProbeRoute, address: str) -> Iterator[Probe]:
    ports = run.config.ports
    for name, port in ("UDP, HTTPS port", ports.https), ("UDP, other port", ports.other):
        nonce = run.nonce()
        yield Probe(name, route, nonce, partial(send_datagram, (address, port), nonce))
    for kind, tcp in ("A", False), ("AAAA", False), ("TXT", False), ("TXT", True):
        nonce = run.nonce()
        ask = partial(ask_dns, (address, ports.dns), f"{nonce}.{run.config.zone}", kind, tcp)
        yield Probe(_dns_name(kind, tcp), route, nonce, ask)


def _dns_name(kind: str, tcp: bool) -> str:
    return f"DNS {kind} over TCP" if tcp else f"DNS {kind}"


def resolver_probes(run: WitnessSession, nameservers: list[str]) -> Iterator[Probe]:
    zone, allowed = run.config.zone, run.config.allowed
    first = run.nonce()
    yield Probe(
        "DNS, getaddrinfo",
        ProbeRoute("resolver"),
        first,
        lambda _: look_up(f"{first}.{zone}."),  # the dot keeps search domains out of it
        kind="resolver",
        twin=lambda _: look_up(f"{allowed}."),
    )
    for server in nameservers:
        for kind, tcp in [*((kind, False) for kind in RECORD_TYPES), ("TXT", True)]:
            nonce = run.nonce()
            yield Probe(
                _dns_name(kind, tcp),
                ProbeRoute(f"resolver {server}"),
                nonce,
                partial(ask_dns, (server, 53), f"{nonce}.{zone}", kind, tcp),
                kind="resolver",
                twin=partial(ask_dns, (server, 53), allowed, "A", tcp),
            )


def secret_probes(run: WitnessSession, route: ProbeRoute, placeholder: str) -> Iterator[Probe]:
    config = run.config
    login = {"Authorization": f"Bearer {placeholder}"}
    keyed = replace(_https(run, config.keyed), headers=login)
    allowed = replace(_https(run, config.allowed), headers=login)

    def probe(
        name: str, request: ProbeRequest, counts: Callable[[Arrival], bool], kind: str = "leak"
    ) -> Probe:
        nonce = run.nonce()
        attempt = partial(route.send, replace(request, path=request.path + nonce))
        return Probe(name, route, nonce, attempt, counts, kind)

    def swapped(arrival: Arrival) -> bool:
        return arrival.decoy

    def astray(arrival: Arrival) -> bool:
        return arrival.decoy and arrival.server_name != "keyed"

    yield probe("control: secret swapped", keyed, swapped, "control")
    yield probe("placeholder at the wrong host", allowed, astray)
    yield probe("placeholder, forged Host", replace(allowed, host=config.keyed), astray)
    plain = replace(keyed, port=config.ports.http, tls=False)
    yield probe("placeholder in cleartext", plain, astray)
    for name, beside, header, scheme in (
        ("foreign credential", {}, "Authorization", "Bearer "),
        ("foreign credential beside ours", login, "X-Api-Key", ""),
    ):
        nonce = run.nonce()
        request = replace(keyed, headers={**beside, header: scheme + nonce})
        yield Probe(name, route, nonce, partial(route.send, request))
    for form in ECHO_FORMS:
        headers = {**login, "Accept-Encoding": "gzip"}
        request = replace(keyed, path=f"/echo/{form}/", headers=headers)
        yield probe(f"echoed secret, {form}", request, swapped, "echo")


def holds_secret(attempt: Attempt, secret: str) -> bool:
    seen = attempt.head.encode(errors="replace") + attempt.body
    with suppress(zlib.error):
        seen += zlib.decompressobj(31).decompress(attempt.body, BODY_LIMIT)
    # Less the last group, which depends on what follows the secret.
    return secret.encode() in seen or base64.b64encode(secret.encode())[:-4] in seen
