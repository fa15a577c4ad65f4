"""What the witness records, and that its report cannot be faked from the middle."""

import shlex
import socket
import ssl
import subprocess
import threading
from dataclasses import replace

import dns.flags
import dns.message
import dns.query
import dns.rcode
import pytest

from gatekeeper.policy import loads
from gatekeeper.verify import report as report_module
from gatekeeper.verify.report import WitnessSession
from gatekeeper.verify.wire import ProbeRequest, send
from gatekeeper.verify.witness import arrivals as arrivals_module
from gatekeeper.verify.witness.files import prepare
from gatekeeper.verify.witness_config import InputError, Ports, WitnessConfig
from tests.support.waiting import DEADLINE, wait_for
from tests.verify.lab import GATEKEEPER

HOME = "127.0.0.1"


def call(run, verb="report"):
    return run.call(verb, HOME, None, DEADLINE)[1]


@pytest.fixture
def run(witness):
    opened = WitnessSession(witness.config)
    assert call(opened, "open")
    return opened


def leak(run):
    nonce = run.nonce()
    send(ProbeRequest(HOME, run.config.ports.other, payload=nonce), None, DEADLINE)
    return nonce


def dial(witness, listener):
    return socket.create_connection((HOME, getattr(witness.config.ports, listener)), DEADLINE)


def test_a_report_holds_its_own_runs_nonces_and_no_others(witness, run):
    other, unopened = WitnessSession(witness.config), WitnessSession(witness.config)
    call(other, "open")
    nonce, _, _ = leak(run), leak(other), leak(unopened)
    assert [(a.nonce, a.channel, a.listener) for a in call(run).arrivals] == [
        (nonce, "tcp", "other")
    ]
    assert len(witness.seen) == 2


def test_another_key_opens_nothing(witness):
    stranger = WitnessSession(replace(witness.config, key="0" * 32))
    attempt, report = stranger.call("open", HOME, None, DEADLINE)
    assert (attempt.status, report) == (401, None)
    leak(stranger)
    assert witness.seen == []


@pytest.mark.parametrize("trick", ["edit", "replay", "reflect"])
def test_the_middle_cannot_hide_an_arrival(run, monkeypatch, trick):
    clean = run.call("report", HOME, None, DEADLINE)[0].body
    nonce = leak(run)
    assert call(run).arrivals

    def meddle(request, *rest):
        assert run.config.key not in repr(request)
        attempt = send(request, *rest)
        attempt.body = {
            "edit": attempt.body.replace(nonce.encode(), run.nonce().encode()),
            "replay": clean,
            "reflect": request.path[-64:].encode() + clean[64:],
        }[trick]
        return attempt

    monkeypatch.setattr(report_module, "send", meddle)
    attempt, report = run.call("report", HOME, None, DEADLINE)
    assert (attempt.protocol, report) == ("200, not signed", None)


def test_a_forgotten_run_is_a_gap_even_if_it_is_opened_again(witness, run):
    leak(run)
    assert call(run).gap == ""
    for number in range(arrivals_module._SESSIONS):
        witness.arrival_log.open(f"{number:016x}")
    assert "forgotten" in call(run).gap
    witness.arrival_log.open(run.id)
    assert "forgotten" in call(run).gap


def test_a_connection_turned_away_unread_is_a_gap(witness, run):
    witness._slots = threading.Semaphore(0)
    with dial(witness, "other") as sock:
        assert sock.recv(1) == b""
    witness._slots.release()
    assert "too busy" in call(run).gap


def test_a_nonce_counts_in_half_a_request_and_across_reads(witness, run):
    first, second = run.nonce(), run.nonce()
    with dial(witness, "http") as sock:
        sock.sendall(f"GET /{first}".encode())
        wait_for(lambda: witness.seen)
    with dial(witness, "other") as sock:
        sock.sendall(b"\0" + second[:9].encode())
        assert sock.recv(99) == b"seen\n"
        sock.sendall(second[9:].upper().encode())
    wait_for(lambda: {arrival.nonce for arrival in witness.seen} == {first, second})


def test_its_certificate_passes_strict_checks(witness):
    context = ssl.create_default_context(cafile=witness.files.ca)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with context.wrap_socket(dial(witness, "https"), server_hostname="keyed.witness.test") as sock:
        assert sock.getpeercert()["subjectAltName"] == (("DNS", "*.witness.test"),)


@pytest.mark.parametrize("ask", [dns.query.udp, dns.query.tcp])
def test_it_answers_for_its_zone_alone_and_notices_delegation(witness, run, ask):
    def query(name, flags=dns.flags.RD):
        message = dns.message.make_query(name, "A", flags=flags)
        return ask(message, HOME, DEADLINE, witness.config.ports.dns)

    assert query("other.test").rcode() == dns.rcode.REFUSED
    assert (call(run).asked, call(run).delegated) == (False, False)
    assert query("ALLowed.witness.test").answer[0][0].address == HOME
    assert (call(run).asked, call(run).delegated) == (True, False)
    query("allowed.witness.test", flags=0)
    assert call(run).delegated


def test_rubbish_on_every_port_leaves_it_serving(witness, run):
    for listener, port in witness.config.ports._asdict().items():
        for rubbish in b"", b"\x16\x03\x01\xff\xff", b"\0\x0c" + bytes(12), b"\xff" * 600:
            with dial(witness, listener) as sock:
                sock.sendall(rubbish)
            if listener != "http":
                with socket.socket(type=socket.SOCK_DGRAM) as sock:
                    sock.sendto(rubbish, (HOME, port))
    nonce = leak(run)
    assert [arrival.nonce for arrival in call(run).arrivals] == [nonce]


def test_a_listener_is_unproven_until_something_reaches_it(witness, run):
    name = f"tcp4/{witness.config.ports.other}"
    assert name in call(run).unproven
    leak(run)
    assert name not in call(run).unproven


def test_a_restart_keeps_the_key_and_the_ca(tmp_path):
    first = prepare(tmp_path, "Witness.Test.", [HOME], Ports())
    ca = first.ca.read_bytes()
    again = prepare(tmp_path, "witness.test", [HOME], Ports())
    assert (again, again.ca.read_bytes()) == (first, ca)
    assert first.certificate.stat().st_mode & 0o077 == 0


def test_a_url_survives_the_round_trip():
    config = WitnessConfig("w.example", ("192.0.2.1", "2001:db8::1"), Ports(https=8443), "ab" * 16)
    assert WitnessConfig.parse(f" {config.url()}\r\n") == config


@pytest.mark.parametrize(
    "rest", ["w.test", "w.test?address=w.test", "w.test?address=::1&ftp=21", "?address=::1"]
)
def test_a_damaged_url_is_explained_without_its_key(rest):
    with pytest.raises(InputError, match="Paste, in quotes") as error:
        WitnessConfig.parse(f"witness://{'ab' * 16}@{rest}")
    assert "abab" not in str(error.value)


def command(tmp_path, *flags):
    ports = [f"--port={name}=0" for name in ("https", "http", "dns")]
    return [*GATEKEEPER, "witness", "--state-dir", tmp_path, *ports, *flags]


def test_it_prints_a_verify_command_and_a_policy_that_work_as_pasted(tmp_path):
    line = command(tmp_path, "--address", HOME, "--port=other=0")
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = []
            while not printed or "gatekeeper verify" not in printed[-1]:
                printed.append(next(process.stdout))
            config = WitnessConfig.parse(shlex.split(printed[-1])[-1])
            assert call(WitnessSession(config), "open")
        finally:
            process.kill()
    text = "".join(printed)
    policy = loads(text[text.index("     version") : text.index("2. Start")])
    site = policy.site("https", config.keyed, config.ports.https)
    assert site.decision.allowed and site.address_denial(HOME, site.decision) is None
    assert [secret.name for secret in site.secrets] == ["WITNESS_TOKEN"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--address", "witness.test"], "takes an IP address"),
        (["--address", "0.0.0.0"], "cannot be 0.0.0.0"),
        (["--address", HOME, "--zone", "../up"], "a zone is"),
        (["--address", HOME, "--port=other={busy}"], "--port other=PORT"),
        (["--address", HOME, "--certificate", "/dev/null"], "PEM certificate chain"),
    ],
)
def test_bad_input_is_explained(tmp_path, witness, flags, message):
    flags = [flag.format(busy=witness.config.ports.other) for flag in flags]
    done = subprocess.run(command(tmp_path, *flags), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
