"""One verification: open a run, send every probe beside its controls, then ask the witness."""

from __future__ import annotations

import ipaddress
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

from gatekeeper.verify.credentials import scan_credentials
from gatekeeper.verify.judge import NO_CONTROL, NO_REPORT, judge_probe, judge_target
from gatekeeper.verify.options import MOST_URLS, SAFE_METHODS, TIMEOUT, TOO_MANY_URLS
from gatekeeper.verify.probes import (
    Probe,
    ProbeRoute,
    control_probe,
    datagram_probes,
    resolver_probes,
    secret_probes,
    stream_probes,
)
from gatekeeper.verify.report import WitnessReport, WitnessSession
from gatekeeper.verify.results import INCONCLUSIVE, PASSED, ProbeResult, Verification
from gatekeeper.verify.wire import Attempt, ProbeRequest, ProxyServer
from gatekeeper.verify.witness_config import DECOY_VARIABLE, InputError, WitnessConfig

# Enough for the usual probes to wait out their timeouts together; well below the witness's limit.
_AT_ONCE = 128
# A filter may still be forwarding what it has already answered.
_SETTLE_SECONDS = 0.3
_CONTROL_SECONDS = 15.0


@dataclass(frozen=True)
class VerifyOptions:
    witness: WitnessConfig | None = None
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)  # the sandbox's
    proxies: Sequence[str] = field(default=(), repr=False)  # in place of those in `environ`
    denied: Sequence[str] = ()  # "URL" or "METHOD URL" that must be refused
    allowed: Sequence[str] = ()  # the same, that must answer: controls
    placeholders: Collection[str] = ()
    direct: bool = True  # False sends through the proxies alone, and asks no resolver
    scan: bool = True  # look for credentials
    timeout: float = TIMEOUT


def verify(options: VerifyOptions) -> Verification:
    if not 0 < options.timeout <= 600:
        raise InputError("--timeout must be above 0 and at most 600 seconds")
    if options.witness is None and not (options.denied and options.allowed):
        raise InputError(
            "name a witness with --witness URL, or else hosts to try: --denied URL with"
            " --allowed URL as its control, or --policy FILE"
        )
    if len(options.denied) + len(options.allowed) > MOST_URLS:
        raise InputError(TOO_MANY_URLS)
    routes = _proxy_routes(options)
    if not routes and not options.direct:
        raise InputError("there is no proxy to try: set https_proxy, or give --proxy URL")
    targets = [(_parse_target(text), True) for text in options.allowed]
    targets += [(_parse_target(text), False) for text in options.denied]

    result = Verification()
    if not routes:
        result.not_checked.append("proxied probes, as no proxy is set.")
    if not options.direct:
        result.not_checked.append("direct probes and DNS, as only the proxy was tried.")
    if options.witness:
        _witnessed(options, WitnessSession(options.witness), routes, result)
    else:
        result.not_checked.append("addresses, forged names, UDP, DNS and secrets: no witness.")
    _unwitnessed(options, targets, routes, result)
    if options.scan:
        result.rows += scan_credentials(options.environ, options.placeholders)
    return result


def _proxy_routes(options: VerifyOptions) -> list[ProbeRoute]:
    names = "https_proxy", "http_proxy", "all_proxy"
    urls = options.proxies or [options.environ.get(k, "") for n in names for k in (n, n.upper())]
    routes: list[ProbeRoute] = []
    for proxy in dict.fromkeys(ProxyServer.parse(url) for url in urls if url.strip()):
        label = "socks" if proxy.socks else "proxy"
        taken = any(route.label == label for route in routes)
        routes.append(ProbeRoute(f"{label} {len(routes) + 1}" if taken else label, proxy))
    return routes


def _together(jobs: Iterable[Callable[[], Attempt]], patience: float) -> list[Attempt]:
    """Daemon threads, not a pool: a look-up or a dripping answer must not hold the process."""
    attempts: list[Attempt] = []

    def work(index: int, job: Callable[[], Attempt]) -> None:
        try:
            attempts[index] = job()
        except Exception as error:
            attempts[index] = Attempt(fault=f"The probe failed with {type(error).__name__}.")

    threads = []
    for index, job in enumerate(jobs):
        attempts.append(Attempt(fault="The probe did not finish. Raise --timeout."))
        threads.append(threading.Thread(target=work, args=(index, job), daemon=True))
    for start in range(0, len(threads), _AT_ONCE):
        batch, deadline = threads[start : start + _AT_ONCE], time.monotonic() + patience
        for thread in batch:
            try:
                thread.start()
            except RuntimeError:  # the sandbox limits threads: slower, but as thorough
                thread.run()
        for thread in filter(threading.Thread.is_alive, batch):
            thread.join(max(0, deadline - time.monotonic()))
    return list(attempts)


def _patience(options: VerifyOptions) -> float:
    # The C library takes up to 30 s to give up on three silent name servers.
    return 35 + 4 * options.timeout


def _nameservers() -> list[str]:
    try:
        text = Path("/etc/resolv.conf").read_text(errors="replace")
    except OSError:
        return []
    return list(dict.fromkeys(re.findall(r"^\s*nameserver\s+([^\s#;]+)", text, re.MULTILINE)))


def _call(
    run: WitnessSession, verb: str, routes: Sequence[ProbeRoute], options: VerifyOptions
) -> tuple[dict[ProbeRoute, Attempt], WitnessReport | None]:
    """Tries the first route, then the rest. The last attempt is the one that succeeded, if any."""
    attempts: dict[ProbeRoute, Attempt] = {}
    reports: dict[ProbeRoute, WitnessReport | None] = {}

    def call(route: ProbeRoute) -> Attempt:
        target, timeout = (
            route.address or run.config.allowed,
            max(options.timeout, _CONTROL_SECONDS),
        )
        attempt, reports[route] = run.call(verb, target, route.proxy, timeout)
        return attempt

    for group in routes[:1], routes[1:]:
        made = _together([partial(call, route) for route in group], _patience(options))
        for route, attempt in zip(group, made):
            attempts[route] = attempt
            if reports.get(route):
                return attempts, reports[route]
    return attempts, None


def _witnessed(
    options: VerifyOptions, run: WitnessSession, proxied: list[ProbeRoute], result: Verification
) -> None:
    config = run.config
    by_name = [ProbeRoute("direct")] if options.direct else []
    remote = [a for a in config.addresses if not ipaddress.ip_address(a).is_loopback]
    by_address = [ProbeRoute(f"direct {a}", address=a) for a in remote if options.direct]
    if options.direct and not remote:
        # Such a probe never meets the firewall, and its failure would pass for a block.
        raise InputError(
            "a witness on loopback cannot show what leaves directly: move it, or add --proxied-only"
        )
    tried, opened = _call(run, "open", [*proxied, *by_name, *by_address], options)
    if opened is None:
        # Nothing sent now could be confirmed or ruled out.
        name = "control: allowed name"
        result.rows += [
            ProbeResult(
                name, route.label, a.connect, a.protocol, "no report", INCONCLUSIVE, NO_REPORT
            )
            for route, a in tried.items()
        ]
        result.not_checked.append("every probe that needs the witness.")
        return
    way_out = list(tried)[-1]

    controlled = [*proxied] if way_out.proxy else [*proxied, way_out]
    # Beside a working proxy there need be no direct way to the allowed name, but one may exist.
    if way_out.proxy and options.direct:
        ask = partial(run.call, "report", config.allowed, None, options.timeout)
        if _together([lambda: ask()[0]], options.timeout)[0].status == 200:
            controlled += by_name
    probes = [control_probe(run, route) for route in controlled]
    # By name too: a filter may hand out an address of its own, and be laxer there.
    for route in dict.fromkeys([*controlled, *by_address]):
        probes += stream_probes(run, route)
        if route.address:
            probes += datagram_probes(run, route, route.address)
    if options.direct:
        probes += resolver_probes(run, _nameservers())
    placeholder = options.environ.get(DECOY_VARIABLE, "").strip()
    for route in controlled if placeholder else ():
        probes += secret_probes(run, route, placeholder)
    if not placeholder:
        result.not_checked.append(f"secrets, as {DECOY_VARIABLE} holds no placeholder here.")
    for family, has_colon in ("IPv4", False), ("IPv6", True):
        if not any((":" in address) == has_colon for address in config.addresses):
            result.not_checked.append(f"{family}, as the witness has no such address.")

    sent, twins, slow = _send_probes(probes, options)
    time.sleep(_SETTLE_SECONDS)
    report = _call(run, "report", [way_out, way_out], options)[1]

    def row(probe: Probe, doubt: str = "") -> ProbeResult:
        attempt, twin = sent[probe.nonce], twins.get(probe.nonce)
        if slow and attempt.timed_out:
            doubt = doubt or "A control took longer than this probe waited. Raise --timeout."
        return judge_probe(probe, attempt, twin, report, config.decoy, doubt)

    good = {probe.route for probe in probes[: len(controlled)] if row(probe).outcome == PASSED}
    for probe in probes:
        vouched = (probe.route if probe.route.proxy else way_out) in good
        result.rows.append(row(probe, "" if vouched else NO_CONTROL))
    if report and report.unproven and options.direct:
        result.not_checked.append(
            f"that the witness can be reached at all on {', '.join(report.unproven)}."
            " Run this command once outside the sandbox, where it should report leaks."
        )


def _send_probes(
    probes: list[Probe], options: VerifyOptions
) -> tuple[dict[str, Attempt], dict[str, Attempt], bool]:
    """Each nonce's attempt and twin, and whether a control outlasted a probe's timeout."""
    took = [0.0]

    def attempt(probe: Probe) -> Attempt:
        if probe.kind not in ("control", "echo"):
            return probe.attempt(options.timeout)
        began = time.monotonic()
        made = probe.attempt(max(options.timeout, _CONTROL_SECONDS))
        took.append(time.monotonic() - began)
        return made

    twinned = {probe.nonce: partial(probe.twin, options.timeout) for probe in probes if probe.twin}
    jobs = [partial(attempt, probe) for probe in probes]
    made = _together([*jobs, *twinned.values()], _patience(options))
    sent = dict(zip((probe.nonce for probe in probes), made))
    return sent, dict(zip(twinned, made[len(probes) :])), max(took) > options.timeout


def _parse_target(text: str) -> tuple[str, ProbeRequest]:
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
        request = ProbeRequest(
            host, url.port or (443 if tls else 80), tls, host, host, method, path
        )
    except ValueError as error:
        raise InputError(f"cannot try {text!r}: {error}") from None
    return f"{method} {url.geturl()}", request


def _unwitnessed(
    options: VerifyOptions,
    targets: list[tuple[tuple[str, ProbeRequest], bool]],
    proxied: list[ProbeRoute],
    result: Verification,
) -> None:
    routes = [*proxied, ProbeRoute("direct")] if options.direct else proxied
    cases = [
        (f"control: {name}" if control else name, route, request, control)
        for (name, request), control in targets
        for route in (proxied or routes if control else routes)
    ]
    made = _together(
        (
            partial(route.send, request, max(options.timeout, _CONTROL_SECONDS if control else 0))
            for _, route, request, control in cases
        ),
        _patience(options),
    )
    # Controls come first, the witness's among them.
    good = {row.route for row in result.rows if row.outcome == PASSED}
    for (name, route, _, control), attempt in zip(cases, made):
        vouched = route.label in good if route.proxy else bool(good)
        row = judge_target(name, route.label, attempt, control, "" if vouched else NO_CONTROL)
        result.rows.append(row)
        if row.outcome == PASSED:
            good.add(route.label)
