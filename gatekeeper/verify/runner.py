"""Checks the options, and runs each part of a verification in turn."""

from __future__ import annotations

from gatekeeper.verify.credentials import scan_credentials
from gatekeeper.verify.options import MAX_URLS, TOO_MANY_URLS, VerifyOptions
from gatekeeper.verify.privileges import judge_privileges, read_privileges
from gatekeeper.verify.probes import ProbeRoute
from gatekeeper.verify.results import ProbeOutcome, Verification
from gatekeeper.verify.service_sockets import check_service_sockets
from gatekeeper.verify.targets import parse_target, try_targets
from gatekeeper.verify.wire import ProxyServer
from gatekeeper.verify.witness_config import InputError, WitnessConfig
from gatekeeper.verify.witnessed import verify_with_witness


def verify(options: VerifyOptions) -> Verification:
    witness = WitnessConfig.parse(options.witness) if options.witness else None
    if not 0 < options.timeout <= 600:
        raise InputError("--timeout must be above 0 and at most 600 seconds")
    if witness is None and not (options.denied and options.allowed):
        raise InputError(
            "name a witness with --witness URL, or else hosts to try: --denied URL with"
            " --allowed URL as its control, or --policy FILE"
        )
    if len(options.denied) + len(options.allowed) > MAX_URLS:
        raise InputError(TOO_MANY_URLS)
    proxied = _proxy_routes(options)
    if not proxied and not options.direct:
        raise InputError("there is no proxy to try: set https_proxy, or give --proxy URL")
    targets = [parse_target(text, control=True) for text in options.allowed]
    targets += [parse_target(text, control=False) for text in options.denied]

    result = Verification(strict=options.strict)
    privileges = read_privileges() if options.direct else None
    if not proxied and not options.proxies:
        result.not_checked.append("proxied probes, as no proxy is set.")
    if not options.direct:
        result.not_checked.append("direct probes, DNS and privileges, as only the proxy was tried.")
    elif privileges is None:
        result.not_checked.append("privileges, sockets and the next hop, which need Linux's /proc.")
    if witness:
        verify_with_witness(options, witness, proxied, privileges, result)
    else:
        result.not_checked.append(
            "addresses, forged names, UDP, DNS, secrets and the next hop: no witness."
        )
    working = {row.route for row in result.rows if row.outcome is ProbeOutcome.PASSED}
    result.rows += try_targets(options, targets, proxied, working)
    if privileges:
        result.rows.append(judge_privileges(privileges, result.rows))
        result.rows.append(check_service_sockets(options.environ))
    result.rows += scan_credentials(options.environ, options.placeholders)
    return result


def _proxy_routes(options: VerifyOptions) -> list[ProbeRoute]:
    names = "https_proxy", "http_proxy", "all_proxy"
    from_environment = [options.environ.get(k, "") for n in names for k in (n, n.upper())]
    urls = [url for url in options.proxies or from_environment if url.strip() not in ("", "none")]
    routes: list[ProbeRoute] = []
    for proxy in dict.fromkeys(map(ProxyServer.parse, urls)):
        label = "socks" if proxy.socks else "proxy"
        taken = any(route.label == label for route in routes)
        routes.append(ProbeRoute(f"{label} {len(routes) + 1}" if taken else label, proxy))
    return routes
