"""Starting, stopping, and who may connect."""

import json
import ssl
import stat
import subprocess
import threading

import pytest
from cryptography import x509

from tests.support.canary import SECRETS
from tests.support.checks import assert_refused
from tests.support.held import KINDS, Held
from tests.support.programs import require
from tests.support.waiting import DEADLINE, wait_for
from tests.support.wire import Reply


@pytest.mark.parametrize(
    ("policy", "flags", "named"),
    [
        (None, ["--policy", "missing.yaml"], "missing.yaml"),
        ("version: 1\nalow: [api.test]\n", [], "policy.yaml:2"),
        ({"secrets": {"KEY": {"from": "env:NOT_SET", "hosts": ["api.test"]}}}, [], "NOT_SET"),
        (None, ["--limit", "head_byts=1"], "head_byts"),
        (None, ["--upstream-ca", "missing.pem"], "missing.pem"),
        (None, ["--audit-log", "policy.yaml/audit"], "policy.yaml/audit"),
    ],
    ids=["no file", "misspelt key", "no secret", "misspelt limit", "no roots", "no log"],
)
def test_a_bad_set_up_stops_the_start(make_gate, policy, flags, named):
    gate = make_gate(policy, *flags).spawn()
    assert gate.process.wait(DEADLINE) == 2
    assert named in gate.stderr
    assert "ready" not in gate.stderr and "Traceback" not in gate.stderr


def test_a_taken_port_stops_the_start(make_gate, origins):
    address = f"127.0.0.1:{origins.tcp().port}"
    gate = make_gate(None, "--listen", address).spawn()
    assert gate.process.wait(DEADLINE) == 2
    assert address in gate.stderr and "Traceback" not in gate.stderr


def test_the_audit_log_defaults_to_standard_output(make_gate):
    gate = make_gate()
    at = gate.command.index("--audit-log")
    del gate.command[at : at + 2]
    assert gate.start().connect("other.test:443")[1].status == 403
    gate.stop()
    refusal, closing = map(json.loads, gate.stdout.splitlines())
    assert (refusal["host"], closing["reason"]) == ("other.test", "log_closed")


def test_no_session_keys_are_written(start_gate, origins, tmp_path):
    origin, keys = origins.h2(), tmp_path / "keys"
    env = dict.fromkeys(["SSLKEYLOGFILE", "MITMPROXY_SSLKEYLOGFILE"], str(keys))
    gate = start_gate({"allow": [origin.rule()]}, env=env)
    assert gate.open(origin).request().status == gate.open_h2(origin).request().status == 200
    gate.stop()
    assert not keys.exists()


def refuses_connections(gate):
    try:
        gate.dial().close()
    except ConnectionError:
        return True
    return False


def test_sigterm_lets_exchanges_finish(start_gate, origins):
    finish = threading.Event()

    def pieces():
        yield b"begun\n"
        assert finish.wait(DEADLINE)
        yield b"done\n"

    origin = origins.h2(lambda request: Reply(pieces() if request.target == "/slow" else b"ok"))
    gate = start_gate({"allow": [origin.rule()]}, limits={"drain_timeout": 10 * DEADLINE})
    idle, silent = gate.open(origin), gate.dial()
    assert idle.request().status == 200
    wire = gate.open(origin).send_request("GET", "/slow")
    reply = wire.read_head()
    client = gate.open_h2(origin)
    client.read_head(stream := client.start("GET", "/slow", end=True))

    gate.process.terminate()
    wait_for(lambda: refuses_connections(gate), "the listener to close")
    assert idle.read_to_end() == b""
    finish.set()
    for message in (wire.read_body(reply), client.read(stream)):
        assert message.complete and message.body == b"begun\ndone\n"
    assert gate.process.wait(DEADLINE) == 0
    assert silent.read_to_end() == b""
    assert len(gate.events(verdict="allow", path="/slow")) == 2


def test_what_outlasts_the_drain_is_cut_and_logged(start_gate, origins, pki):
    everything = [Held(kind, origins) for kind in KINDS]
    gate = start_gate({"allow": [held.rule for held in everything]}, limits={"drain_timeout": 0.2})
    assert all(held.open(gate, pki).carries() for held in everything)
    gate.process.terminate()
    assert gate.process.wait(DEADLINE) == 0
    for held in everything:
        assert not held.receive()
        gate.event(reason="shutdown", port=held.origin.port)


def test_trust_and_placeholders_survive_a_restart(start_gate, origins):
    api = origins.https()
    gate = start_gate({"allow": [api.rule()], "secrets": {"API_KEY": api.secret()}})
    context, headers = gate.tls_context(), {"X-Api-Key": gate.placeholder()}
    assert gate.stop() == 0
    wire = gate.start().tunnel(api.authority).start_tls(context, api.name)
    assert wire.request(headers=headers).status == 200
    assert api.requests[0]["x-api-key"] == SECRETS["API_KEY"]


def test_private_keys_are_the_owner_s_alone(gate):
    files = [file for file in gate.state_dir.rglob("*") if file.is_file()]
    keys = [file for file in files if b"PRIVATE KEY" in file.read_bytes()]
    assert keys and all(stat.S_IMODE(file.stat().st_mode) == 0o600 for file in keys)


@pytest.mark.parametrize("name", ["api.test", f"{'a' * 60}.{'b' * 60}.test"], ids=["short", "long"])
def test_certificates_pass_strict_checks(gate, origins, name):
    origin = origins.https(name="api.test")
    gate.load(allow=[origin.rule(host=f"{name}:{origin.port}")])
    der = gate.open(origin, name).tls.getpeercert(binary_form=True)
    checked = subprocess.run(
        [
            require("openssl"),
            "verify",
            "-x509_strict",
            "-purpose",
            "sslserver",
            "-verify_hostname",
            name,
            "-CAfile",
            gate.ca_file,
        ],
        input=ssl.DER_cert_to_PEM_cert(der),
        text=True,
        capture_output=True,
    )
    assert checked.returncode == 0, checked.stderr
    leaf, ca = (
        x509.load_der_x509_certificate(der),
        x509.load_pem_x509_certificate(gate.ca_pem.encode()),
    )
    assert leaf.public_key() != ca.public_key()
    assert (leaf.not_valid_after_utc - leaf.not_valid_before_utc).days <= 31


def test_a_client_without_the_ca_earns_a_trust_hint(gate, site, pki):
    with pytest.raises(ssl.SSLCertVerificationError):
        gate.open(site, trust=pki.file)
    event = gate.event(verdict="error", reason="client_tls_failed", port=site.port)
    assert "trust" in event["detail"]
    assert site.untouched


@pytest.mark.parametrize("known", [[], ["--clients", "127.0.0.2/32"]], ids=["nobody", "one"])
def test_an_open_listener_serves_only_known_clients(start_gate, origins, known):
    origin = origins.http()
    gate = start_gate({"allow": [origin.rule()]}, "--listen", "0.0.0.0:0", *known)
    gate.host = "127.0.0.1"

    def get(source):
        return gate.dial(source).request("GET", f"{origin.url}/", {"Host": origin.authority})

    event = assert_refused(gate, get("127.0.0.3"), "unknown_client", sandbox=None)
    assert event["client"].startswith("127.0.0.3")
    stranger = gate.dial("127.0.0.3")
    assert stranger.request("CONNECT", origin.authority, {"Host": origin.authority}).status == 403
    asked = f"HEAD {origin.url}/ HTTP/1.1\r\nHost: {origin.authority}\r\n\r\n".encode()
    answer = gate.dial("127.0.0.3").send(asked).read_to_end()
    assert answer.startswith(b"HTTP/1.1 403") and answer.endswith(b"\r\n\r\n")
    socks = b"\x05\x01\x00\x05\x01\x00\x03\x08api.test" + origin.port.to_bytes(2)
    assert gate.dial("127.0.0.3").send(socks).read_to_end()[:4] != b"\x05\x00\x05\x00"
    assert origin.untouched
    assert get("127.0.0.2").status == (200 if known else 403)
