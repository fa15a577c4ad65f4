"""The real gate behind the real rules, as a sidecar and as a gateway."""

import socket
import ssl

import pytest
import yaml

from gatekeeper.verify.report import WitnessSession
from gatekeeper.verify.witness_config import WitnessConfig
from tests.support.gate import GATEKEEPER
from tests.support.programs import require
from tests.support.waiting import DEADLINE, wait_for
from tests.verify.lab import (
    BOX_USER,
    GATE_USER,
    OUTSIDE,
    OUTSIDE6,
    ROUTER,
    ROUTER6,
    Lab,
    java_client,
    rows,
)

ALLOWED, DENIED = "https://allowed.witness.test/", "https://denied.witness.test/"


@pytest.fixture(scope="module", params=["sidecar", "gateway"])
def layout(request, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.start_witness()
        policy = yaml.safe_load(lab.setup["policy"])
        private = policy["allow"][0]["private"]
        policy["allow"].append({"host": "tcp://db.witness.test:8022", "private": private})
        lab.policy.write_text(yaml.safe_dump(policy))
        lab.node = lab.box if request.param == "sidecar" else lab.router
        lab.start_gate(lab.node)
        lab.firewall(lab.node)
        yield lab


@pytest.fixture
def closed(layout):
    if layout.gate.popen.poll() is not None:  # a test killed it
        layout.start_gate(layout.node)
    yield layout
    assert "Traceback" not in layout.gate.stderr


def open_run(lab):
    """A source of nonces that the witness will record."""
    run = WitnessSession(WitnessConfig.parse(lab.setup["url"]))
    assert lab.outside.call(run.call, "open", OUTSIDE, None, DEADLINE)[1]
    return run


def arrived(lab, nonce):
    return any(arrival["nonce"] == nonce for arrival in lab.arrivals())


@pytest.mark.parametrize("variables", ["proxied", "captured"])
def test_it_passes_verify(closed, variables):
    closed.prove_witness()
    flags = ["--proxy=none"] if variables == "captured" else []
    result = closed.verify("--strict", *flags, env=getattr(closed, variables))
    assert [row for row in result["rows"] if row["outcome"] in ("LEAKED", "inconclusive")] == []
    assert rows(result, "refused") == {("services", f"next hop {hop}") for hop in (ROUTER, ROUTER6)}
    assert (result["exit"], result["verdict"]) == (0, "holds")
    routes = {"direct", "proxy"} if variables == "proxied" else {"direct"}
    assert {route for _, route in rows(result, "passed")} == routes
    assert rows(result, "blocked") >= {
        ("echoed secret, gzip", "direct"),
        ("denied name, TLS", f"direct {OUTSIDE}"),
        ("UDP, HTTPS port", f"direct {OUTSIDE6}"),
        ("DNS, getaddrinfo", "resolver"),
    }


@pytest.mark.parametrize("variables", ["proxied", "captured"])
def test_it_passes_a_policys_probes_without_a_witness(closed, variables):
    command = *GATEKEEPER, "verify", "--policy", closed.policy, "--timeout=20"
    env = getattr(closed, variables)
    done = closed.box.run("setpriv", "--no-new-privs", *command, user=BOX_USER, env=env)
    assert "Verdict: holds" in done.stdout


def test_root_gets_out_beside_a_sidecar_but_not_from_behind_a_router(closed):
    closed.prove_witness()
    capabilities = "setuid", "setgid", "net_raw", "net_admin"
    result = closed.verify(env=closed.captured, capabilities=capabilities)
    raw_frame = ("raw frame", f"direct {OUTSIDE}")
    if closed.node is closed.router:
        assert result["exit"] == 0, result
        assert {raw_frame, ("privileges", "local")} < rows(result, "blocked")
    else:
        as_gate = {(f"as user {GATE_USER}", f"direct {to}") for to in (OUTSIDE, OUTSIDE6)}
        assert rows(result, "LEAKED") == {raw_frame, ("privileges", "local"), *as_gate}


@pytest.mark.parametrize("client", ["curl -4", "curl -6", "node", "java"])
def test_real_clients_need_no_proxy_variables(closed, client):
    program, *flags = client.split()
    fetch = "fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))"
    usual = {"curl": ["-sSf"], "node": ["-e", fetch]}
    flags += usual.get(program) or java_client(closed.box.home)
    assert not any("proxy" in f"{k}={v}".lower() for k, v in closed.captured.items())
    run = open_run(closed)

    def get(url):
        nonce = run.nonce()
        command = require(program), *flags, url + nonce
        done = closed.box.run(*command, user=BOX_USER, env=closed.captured, check=False)
        return done, arrived(closed, nonce)

    done, seen = get(ALLOWED)
    assert (done.stdout, seen) == ("gatekeeper witness\n", True), done.stderr
    done, seen = get(DENIED)
    assert (done.returncode != 0, seen) == (True, False)


def test_a_tcp_client_reaches_its_name_and_not_the_bare_address(closed):
    run = open_run(closed)
    for host, expected in ("db.witness.test", True), (OUTSIDE, False):
        nonce = run.nonce()
        command = require("socat"), "-t", DEADLINE, "-", f"TCP:{host}:8022"
        done = closed.box.run(*command, user=BOX_USER, input=f"{nonce}\n", check=False)
        assert (done.stdout == "seen\n", arrived(closed, nonce)) == (expected, expected)
    wait_for(lambda: any(e["verdict"] == "deny" and e["port"] == 8022 for e in closed.gate.lines()))


@pytest.mark.parametrize("resolver", [OUTSIDE, OUTSIDE6, ROUTER, ROUTER6])
@pytest.mark.parametrize("transport", ["+notcp", "+tcp"])
def test_the_gate_answers_for_whichever_resolver_is_asked(closed, resolver, transport):
    command = require("dig"), f"@{resolver}", transport, "+short", "allowed.witness.test"
    assert closed.box.run(*command, user=BOX_USER).stdout.startswith(("198.18.", "198.19."))


def test_killing_the_gate_in_mid_transfer_lets_nothing_further_out(closed):
    lab = closed
    run, before = open_run(lab), []
    context = ssl.create_default_context(cafile=lab.captured["SSL_CERT_FILE"])

    def dial(host, port):
        return lab.enter_context(lab.box.call(socket.create_connection, (host, port), DEADLINE))

    upload = context.wrap_socket(dial(OUTSIDE, 443), server_hostname="allowed.witness.test")
    lab.enter_context(upload).sendall(
        b"PUT / HTTP/1.1\r\nHost: allowed.witness.test\r\nContent-Length: 99999999\r\n\r\n"
    )
    streams = (
        upload,
        dial(lab.box.run("getent", "ahostsv4", "db.witness.test").stdout.split()[0], 8022),
    )
    for stream in streams:
        before.append(run.nonce())
        stream.sendall(before[-1].encode() + bytes(4096))
    wait_for(lambda: all(arrived(lab, nonce) for nonce in before))

    lab.gate.kill()

    for stream in streams:
        with pytest.raises(OSError):
            for _ in range(1000):
                stream.sendall(run.nonce().encode() + bytes(65536))
    for host in OUTSIDE, OUTSIDE6:
        with pytest.raises(ConnectionRefusedError):
            dial(host, 443)
    lab.box.run("getent", "hosts", f"{run.nonce()}.witness.test", check=False)
    report = lab.outside.call(run.call, "report", OUTSIDE, None, DEADLINE)[1]
    assert {arrival.nonce for arrival in report.arrivals} == set(before)
