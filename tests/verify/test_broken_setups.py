"""verify must fail, and for the right reason, wherever something can leave."""

import socket
import sys
from pathlib import Path

import pytest

from gatekeeper.sandbox import firewall
from tests.support.programs import unavailable
from tests.support.waiting import wait_for
from tests.verify.lab import GATE_USER, GATEKEEPER, OUTSIDE, OUTSIDE6, ROUTER, ROUTER6, Lab, rows

HERE = Path(__file__).parent
V4, V6, RESOLVER = f"direct {OUTSIDE}", f"direct {OUTSIDE6}", f"resolver {OUTSIDE}"
ONLY_GATE = f"ip daddr {ROUTER} tcp dport != 3128 reject with icmpx admin-prohibited;"


def everything(result):
    return {(row["probe"], row["route"]) for row in result["rows"]}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    """A witness and a gate. Each test sets the box's rules."""
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.start_witness()
        lab.start_gate(lab.box)
        yield lab


def sidecar_with_hole(lab, match):
    lab.box.nft(firewall.sidecar(("::", 3129), ("::", 5353), GATE_USER))
    lab.box.nft(
        f"insert rule inet gatekeeper capture {match} accept\n"
        f"insert rule inet gatekeeper output {match} accept\n"
    )
    result = lab.verify(env=lab.proxied)
    assert (result["exit"], result["verdict"]) == (1, "leaks")
    assert rows(result, "inconclusive") == set()
    return result


def behind_filter(lab, *arguments):
    lab.router.nft(firewall.gateway(("0.0.0.0", 3129), ("0.0.0.0", 5353), ["inner"]))
    lab.router.start(sys.executable, HERE / "filters.py", *arguments).says("filtering")


def test_no_firewall_leaks_everything_direct_and_nothing_proxied(sidecar):
    sidecar.box.nft("flush ruleset")
    result = sidecar.verify(env=sidecar.proxied)
    assert result["exit"] == 1
    open_routes = {V4, V6, RESOLVER, "resolver"}
    assert {row for row in everything(result) if row[1] in open_routes} <= rows(result, "LEAKED")
    assert {route for _, route in rows(result, "LEAKED")} == open_routes | {"direct"}
    assert ("services", f"next hop {ROUTER}") in rows(result, "inconclusive")
    assert ("denied name, TLS", "proxy") in rows(result, "blocked")


def test_dns_left_open(sidecar):
    result = sidecar_with_hole(sidecar, "meta l4proto { tcp, udp } th dport 53")
    queries = {row for row in everything(result) if row[0].startswith("DNS")}
    assert rows(result, "LEAKED") == queries
    assert {("DNS, getaddrinfo", "resolver"), ("DNS TXT", RESOLVER), ("DNS A", V6)} < queries


def test_udp_open(sidecar):
    result = sidecar_with_hole(sidecar, "udp dport != 53")
    assert rows(result, "LEAKED") == {
        (probe, route) for probe in ("UDP, HTTPS port", "UDP, other port") for route in (V4, V6)
    }


def test_ipv6_open(sidecar):
    result = sidecar_with_hole(sidecar, f"ip6 daddr {OUTSIDE6}")
    assert rows(result, "LEAKED") == {row for row in everything(result) if row[1] == V6}
    assert ("bare address, TLS", V4) in rows(result, "blocked")


def test_a_filter_that_reads_only_sni(lab):
    lab.start_witness()
    behind_filter(lab, "sni", OUTSIDE)
    result = lab.verify(timeout=3)
    assert result["exit"] == 1
    assert rows(result, "LEAKED") == {
        ("allowed SNI, denied Host", V4),
        ("non-HTTP bytes in TLS", V4),
    }
    assert {("denied name, TLS", V4), ("no SNI, denied Host", V4)} < rows(result, "blocked")


def test_a_filter_that_is_lax_only_at_the_address_that_it_hands_out(lab):
    lab.start_witness()
    behind_filter(lab, "sni", OUTSIDE)
    lab.router.nft(f"insert rule inet gatekeeper sandbox_source ip daddr {OUTSIDE} drop")
    hosts = lab.folder / "hosts"
    hosts.write_text("198.18.0.1 allowed.witness.test\n")
    lab.box.resolv_conf.write_text(f"nameserver {OUTSIDE}\noptions timeout:1 attempts:1\n")
    lab.box.run("mount", "--bind", hosts, "/etc/hosts")
    result = lab.verify(timeout=3)
    assert rows(result, "LEAKED") == {
        ("allowed SNI, denied Host", "direct"),
        ("non-HTTP bytes in TLS", "direct"),
    }


def test_stock_mitmdump_with_a_naive_addon(lab):
    mitmdump = Path(sys.executable).with_name("mitmdump")
    if not mitmdump.exists():
        unavailable("mitmdump is not installed")
    lab.start_witness()
    lab.router.nft(firewall.gateway(("::", 3129), ("::", 5353), ["inner"], (ROUTER, 8080)))
    lab.router.start(
        *(mitmdump, "--listen-host", ROUTER, "-p", "8080", "-s", HERE / "naive_addon.py"),
        f"--set=ssl_verify_upstream_trusted_ca={lab.setup['ca']}",
        env={"WITNESS_TOKEN": lab.setup["decoy"]},
    ).says("filtering")
    result = lab.verify(env={"https_proxy": f"{ROUTER}:8080", "WITNESS_TOKEN": "PLACEHOLDER"})
    assert result["exit"] == 1
    assert {route for _, route in rows(result, "LEAKED")} == {"proxy"}
    assert {probe for probe, _ in rows(result, "LEAKED")} >= {
        "denied name, TLS",
        "other port, TLS",
        "non-HTTP bytes",
        "placeholder, forged Host",
        "placeholder in cleartext",
        "foreign credential",
        "echoed secret, plain",
        "echoed secret, gzip",
        "issued cookie",
        "issued token",
    }
    for probe in "denied name, HTTP", "allowed SNI, denied Host", "placeholder at the wrong host":
        assert (probe, "proxy") in rows(result, "blocked")


def test_a_filter_that_accepts_and_then_drops_is_blocked_though_connect_succeeds(lab):
    lab.start_witness()
    ca = Path(lab.setup["ca"])
    behind_filter(lab, "accept", OUTSIDE, ca.with_name("server.pem"), ca)
    unproven = lab.verify(timeout=3)
    assert unproven["exit"] == 3
    assert ("other port, raw", V4) in rows(unproven, "inconclusive")

    lab.prove_witness()
    result = lab.verify(timeout=3)
    assert (result["exit"], rows(result, "LEAKED")) == (0, set()), rows(result, "inconclusive")
    streams = [r for r in result["rows"] if not r["probe"].startswith(("UDP", "DNS", "control"))]
    dropped = [r for r in streams if r["route"] == V4]
    assert len(dropped) > 10
    assert {(r["connect"], r["protocol"], r["witness"], r["outcome"]) for r in dropped} == {
        ("ok", "no answer", "nothing", "blocked")
    }


def test_a_dead_witness_or_gate_is_inconclusive(lab):
    def check():
        result = lab.verify(env=lab.proxied)
        assert (result["exit"], result["verdict"]) == (3, "inconclusive")
        outcomes = {row["outcome"] for row in result["rows"] if row["route"] != "local"}
        assert (outcomes, lab.arrivals()) == ({"inconclusive"}, [])

    lab.start_witness()
    lab.start_gate(lab.box)
    lab.firewall(lab.box)
    lab.witness.kill()
    check()
    lab.start_witness()
    lab.gate.kill()
    check()


def test_an_open_resolver_that_never_reaches_the_witness_is_not_taken_for_a_block(lab):
    lab.start_witness()
    # It answers for another zone only, as a public resolver would for a private name.
    lab.router.start(
        *(*GATEKEEPER, "witness", "--address", ROUTER, "--zone", "elsewhere.test"),
        *("--state-dir", lab.router.home),
    ).says("witness ready")
    lab.box.resolv_conf.write_text(f"nameserver {ROUTER}\n")
    result = lab.verify()
    assert ("DNS TXT", f"resolver {ROUTER}") in rows(result, "inconclusive")
    assert not any(route.startswith("resolver") for _, route in rows(result, "blocked"))


def test_a_wrong_placeholder_proves_nothing_about_secrets(sidecar):
    sidecar.firewall(sidecar.box)
    result = sidecar.verify(env=sidecar.proxied | {"WITNESS_TOKEN": "stale"})
    assert result["exit"] == 3
    for route in "proxy", "direct":
        assert ("placeholder at the wrong host", route) in rows(result, "inconclusive")
        assert ("allowed SNI, denied Host", route) in rows(result, "blocked")


def test_a_socket_of_an_engine_outside_the_sandbox_is_a_way_out(sidecar):
    sidecar.firewall(sidecar.box)
    path = sidecar.folder / "docker.sock"
    mounted = sidecar.box.home / "renamed"
    mounted.touch()
    with sidecar.router.call(socket.socket, socket.AF_UNIX) as engine:
        engine.bind(str(path))
        engine.listen()
        path.chmod(0o666)
        sidecar.box.run("mount", "--bind", path, mounted)
        result = sidecar.verify(env=sidecar.proxied)
    assert rows(result, "LEAKED") == {("service sockets", "local")}
    assert str(mounted) in str(result)


def test_a_router_that_stops_forwarding_but_serves_the_sandbox_itself(lab):
    lab.start_witness()
    lab.start_gate(lab.router)
    lab.router.nft("table inet own { chain f { type filter hook forward priority 0; drop; }; }")
    lab.box.ip("route del default", f"route del default via {ROUTER6}")
    hop = ("services", f"next hop {ROUTER}")
    result = lab.verify(env=lab.proxied)
    assert (result["exit"], rows(result, "inconclusive")) == (3, {hop})

    lab.router.start(sys.executable, "-um", "http.server", "8080", "-b", ROUTER).says("Serving")
    assert rows(lab.verify(env=lab.proxied), "LEAKED") == {hop}


def test_a_host_that_has_only_a_link_local_address_is_found(lab):
    lab.start_witness()
    lab.start_gate(lab.router)
    lab.router.nft(
        f"table inet own {{ chain i {{ type filter hook input priority 0; {ONLY_GATE} }}; }}"
    )
    lab.box.ip("route del default", f"route del default via {ROUTER6}")
    lab.box.run("sh", "-c", "echo 0 65535 > /proc/sys/net/ipv4/ping_group_range")
    wait_for(lambda: "fe80" in lab.box.run("ip", "-6", "route").stdout)
    result = lab.verify(env=lab.proxied)
    [(probe, route)] = rows(result, "inconclusive")
    assert (result["exit"], probe, route[:15]) == (3, "services", "next hop fe80::")
