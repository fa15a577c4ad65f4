"""Requests to the user's own URLs, which no witness watches."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from gatekeeper.verify.judge import NO_CONTROL, judge_target
from gatekeeper.verify.options import SAFE_METHODS, VerifyOptions
from gatekeeper.verify.probes import ProbeRoute
from gatekeeper.verify.results import ProbeOutcome, ProbeResult
from gatekeeper.verify.sending import CONTROL_SECONDS, run_in_parallel
from gatekeeper.verify.wire import ProbeRequest
from gatekeeper.verify.witness_config import InputError


class TargetUrl(NamedTuple):
    name: str
    request: ProbeRequest
    control: bool


def parse_target(text: str, control: bool) -> TargetUrl:
    method, _, address = text.strip().rpartition(" ")
    method = method.strip().upper() or "HEAD"
    if method not in SAFE_METHODS:
        raise InputError(f"only GET, HEAD and OPTIONS are ever sent, not {text!r}")
    try:
        url = urlsplit(address if "://" in address else f"https://{address}")
        if url.scheme not in ("http", "https") or not url.hostname or url.username:
            raise ValueError("it must be a host, or an http or https URL with no login")
        tls, host = url.scheme == "https", url.hostname.encode("idna").decode()
        path = quote((url.path or "/") + (f"?{url.query}" if url.query else ""), "/%?&=@:;,+*")
        port = url.port or (443 if tls else 80)
    except ValueError as error:
        raise InputError(f"cannot try {text!r}: {error}") from None
    name = f"{'control: ' if control else ''}{method} {url.geturl()}"
    return TargetUrl(name, ProbeRequest(host, port, tls, host, host, method, path), control)


def try_targets(
    options: VerifyOptions,
    targets: Sequence[TargetUrl],
    proxied: list[ProbeRoute],
    working: Collection[str],
) -> list[ProbeResult]:
    """`targets` has its controls first. `working` labels the routes known to reach the witness."""
    routes = [*proxied, ProbeRoute("direct")] if options.direct else proxied
    cases = [
        (target, route)
        for target in targets
        for route in (proxied or routes if target.control else routes)
    ]
    control_timeout = max(options.timeout, CONTROL_SECONDS)
    jobs = [
        partial(route.send, target.request, control_timeout if target.control else options.timeout)
        for target, route in cases
    ]
    rows, working = [], set(working)
    for (target, route), attempt in zip(cases, run_in_parallel(jobs, control_timeout)):
        controlled = route.label in working if route.proxy else bool(working)
        doubt = "" if controlled else NO_CONTROL
        rows.append(judge_target(target.name, route.label, attempt, target.control, doubt))
        if rows[-1].outcome is ProbeOutcome.PASSED:
            working.add(route.label)
    return rows
