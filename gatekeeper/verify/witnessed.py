"""Opens a session at the witness, sends every probe beside its controls, and asks what arrived."""

from __future__ import annotations

import ipaddress
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gatekeeper.verify.judge import NO_CONTROL, NO_REPORT, PROVE_WITNESS, judge_probe
from gatekeeper.verify.next_hop import judge_next_hops, next_hop_probes, read_system_file
from gatekeeper.verify.options import VerifyOptions
from gatekeeper.verify.privileges import Privileges, privilege_probes
from gatekeeper.verify.probes import (
    Probe,
    ProbeKind,
    ProbeRoute,
    control_probe,
    datagram_probes,
    resolver_probes,
    secret_probes,
    stream_probes,
)
from gatekeeper.verify.report import WitnessReport, WitnessSession
from gatekeeper.verify.results import ProbeOutcome, ProbeResult, Verification
from gatekeeper.verify.sending import CONTROL_SECONDS, SentProbe, run_in_parallel, send_probes
from gatekeeper.verify.wire import Attempt
from gatekeeper.verify.witness_config import DECOY_VARIABLE, InputError, WitnessConfig

# A filter may still be forwarding what it has already answered.
_SETTLE_SECONDS = 0.3
_TOO_SLOW = "The controls took about as long as this probe waited. Raise --timeout."
_NO_SWAP = "The secret did not reach its own host, so its absence elsewhere proves nothing."


def verify_with_witness(
    options: VerifyOptions,
    config: WitnessConfig,
    proxied: list[ProbeRoute],
    privileges: Privileges | None,
    result: Verification,
) -> None:
    """Adds the rows of every probe that needs the witness to `result`."""
    session = WitnessSession(config)
    remote = [a for a in config.addresses if not ipaddress.ip_address(a).is_loopback]
    if options.direct and not remote:
        # Such a probe never meets the firewall, and its failure would pass for a block.
        raise InputError(
            "a witness on loopback cannot show what leaves directly: move it, or add --proxied-only"
        )
    by_name = [ProbeRoute("direct")] if options.direct else []
    by_address = [ProbeRoute(f"direct {a}", address=a) for a in remote if options.direct]
    tried, opened = _call_witness(session, "open", [*proxied, *by_name, *by_address], options)
    if opened is None:
        # Nothing that is sent now could be confirmed or ruled out.
        name, outcome = "control: allowed name", ProbeOutcome.INCONCLUSIVE
        result.rows += [
            ProbeResult(name, route.label, a.connect, a.protocol, "no report", outcome, NO_REPORT)
            for route, a in tried.items()
        ]
        result.not_checked.append("every probe that needs the witness.")
        return

    working = list(tried)[-1]
    controlled = list(dict.fromkeys([*proxied, working]))
    if options.direct and working not in by_name:
        # The name may resolve to an address of the filter's own, where the filter is less strict.
        controlled.append(replace(by_name[0], optional=True))
    probes = _network_probes(session, options, controlled, by_address)
    if privileges:
        probes += next_hop_probes(session, remote, proxied, options.timeout, result.not_checked)
        probes += privilege_probes(session, privileges, remote)
    sent, latency = send_probes(probes, options.timeout, config.decoy)
    time.sleep(max(_SETTLE_SECONDS, latency))
    # The route is named twice, so that a failed call is tried again.
    report = _call_witness(session, "report", [working, working], options)[1]
    result.rows += _judge_all(sent, latency, report, config, working)
    result.rows += judge_next_hops(sent, latency)
    result.not_checked += _unchecked(options, config, report)


def _call_witness(
    session: WitnessSession, verb: str, routes: Sequence[ProbeRoute], options: VerifyOptions
) -> tuple[dict[ProbeRoute, Attempt], WitnessReport | None]:
    """Tries the first route, then the rest. If one succeeded, its attempt is the last."""
    attempts: dict[ProbeRoute, Attempt] = {}
    reports: dict[ProbeRoute, WitnessReport | None] = {}
    timeout = max(options.timeout, CONTROL_SECONDS)

    def call(route: ProbeRoute) -> Attempt:
        target = route.address or session.config.allowed
        attempt, reports[route] = session.call(verb, target, route.proxy, timeout)
        return attempt

    for group in routes[:1], routes[1:]:
        made = run_in_parallel([partial(call, route) for route in group], timeout)
        for route, attempt in zip(group, made):
            attempts[route] = attempt
            if reports.get(route):
                return attempts, reports[route]
    return attempts, None


def _network_probes(
    session: WitnessSession,
    options: VerifyOptions,
    controlled: list[ProbeRoute],
    by_address: list[ProbeRoute],
) -> list[Probe]:
    probes = [control_probe(session, route) for route in controlled]
    for route in dict.fromkeys([*controlled, *by_address]):
        probes += stream_probes(session, route)
        if route.address:
            probes += datagram_probes(session, route, route.address)
    if options.direct:
        settings = read_system_file("/etc/resolv.conf")
        servers = re.findall(r"^\s*nameserver\s+([^\s#;]+)", settings, re.MULTILINE)
        probes += resolver_probes(session, list(dict.fromkeys(servers)))
    placeholder = options.environ.get(DECOY_VARIABLE, "").strip()
    for route in controlled if placeholder else ():
        probes += secret_probes(session, route, placeholder)
    return probes


def _judge_all(
    sent: Sequence[SentProbe],
    latency: float,
    report: WitnessReport | None,
    config: WitnessConfig,
    working: ProbeRoute,
) -> list[ProbeResult]:
    def judge(each: SentProbe, doubt: str = "") -> ProbeResult:
        doubt = _TOO_SLOW if each.gave_up_early(latency) else doubt
        return judge_probe(each.probe, each.attempt, each.baseline, report, config.decoy, doubt)

    passed = [each.probe for each in sent if judge(each).outcome is ProbeOutcome.PASSED]
    reaching = {probe.route for probe in passed if not probe.uses_secret}
    swapping = {probe.route for probe in passed if probe.uses_secret}
    rows = []
    for each in sent:
        probe, route = each.probe, each.probe.route
        if probe.kind is ProbeKind.NEXT_HOP:
            continue
        if (route if route.proxy else working) not in reaching:
            row = judge(each, NO_CONTROL)
        else:
            row = judge(each, _NO_SWAP if probe.uses_secret and route not in swapping else "")
        resolver_answered = each.baseline is not None and each.baseline.resolved is not None
        exists = not route.optional or route in reaching or resolver_answered
        if exists or row.outcome is ProbeOutcome.LEAKED or row.note == _TOO_SLOW:
            rows.append(row)
    return rows


def _unchecked(
    options: VerifyOptions, config: WitnessConfig, report: WitnessReport | None
) -> list[str]:
    gaps = []
    if not options.environ.get(DECOY_VARIABLE, "").strip():
        gaps.append(f"secrets, as {DECOY_VARIABLE} holds no placeholder here.")
    for family, has_colon in ("IPv4", False), ("IPv6", True):
        if not any((":" in address) == has_colon for address in config.addresses):
            gaps.append(f"{family}, as the witness has no such address.")
    if report and report.unproven and options.direct:
        ports = ", ".join(report.unproven)
        gaps.append(f"that the witness can be reached at all on {ports}. {PROVE_WITNESS}")
    return gaps
