"""`from: {command: ...}`, and with it what all sources that take time have in common."""

import signal
import time
from pathlib import Path

import pytest

from tests.support.canary import SECRETS
from tests.support.waiting import wait_for


@pytest.fixture
def script(tmp_path):
    def write(text):
        draft = tmp_path / "draft"
        draft.write_text(f"#!/bin/sh\necho $$ >> {tmp_path}/runs\n{text}\n")
        draft.chmod(0o755)
        return str(draft.replace(tmp_path / "print-token"))

    write.runs = lambda: (tmp_path / "runs").read_text().split()
    return write


def test_it_runs_once_when_first_needed_with_the_gates_variables(broker, script, tmp_path):
    made = broker({"command": script('echo "$OTHER_KEY"')})
    assert made.elsewhere().status == 200
    assert not (tmp_path / "runs").exists()
    assert [made.received(), made.received()] == [SECRETS["OTHER_KEY"]] * 2
    assert len(script.runs()) == 1


def test_a_value_is_masked_even_if_no_request_has_used_it(broker, script):
    made = broker({"command": script("echo $OTHER_KEY"), "refresh": "1s"})
    assert made.masks(SECRETS["OTHER_KEY"])
    expiry = time.time() + 1
    script("echo $ODD_KEY")
    wait_for(lambda: time.time() > expiry)
    assert made.masks(SECRETS["ODD_KEY"])


def test_no_shell_reads_its_arguments(broker, script):
    made = broker({"command": [script('echo "$1" | tr "$; " abc'), "made-up$HOME; *"]})
    assert made.received() == "made-upaHOMEbc*"


def test_a_field_is_taken_from_json(broker, script):
    command = script("""printf '{"login": {"token": "%s"}}' "$OTHER_KEY" """)
    assert broker({"command": command, "field": "login.token"}).received() == SECRETS["OTHER_KEY"]


def test_a_rotated_value_takes_over_and_the_old_one_stays_masked(broker, script):
    made = broker({"command": script("echo $OTHER_KEY"), "refresh": "1s"})
    old = made.received()
    script("echo $ODD_KEY")
    wait_for(lambda: made.received() == SECRETS["ODD_KEY"])
    assert made.masks(old)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("echo $OTHER_KEY; echo $OTHER_KEY >&2; exit 3", "ended with status 3"),
        ("true", "is empty"),
        ("yes $OTHER_KEY", "printed more than 65536 bytes"),
    ],
)
def test_a_failure_is_explained_without_its_output(broker, script, text, cause):
    assert cause in broker({"command": script(text)}).refusal()


def test_one_that_hangs_is_killed(broker, script):
    assert (
        "did not end within 1 s" in broker({"command": script("sleep 60"), "timeout": 1}).refusal()
    )
    assert not Path("/proc", script.runs()[0]).exists()


def test_a_child_that_keeps_the_pipe_open_is_not_waited_for(broker, script, tmp_path):
    linger = f"timeout 30 sh -c 'until [ -e {tmp_path}/done ]; do sleep 0.1; done' &"
    made = broker({"command": script(f"{linger}\necho $OTHER_KEY")})
    assert made.received() == SECRETS["OTHER_KEY"]
    (tmp_path / "done").touch()


def test_a_failing_source_is_left_alone_for_a_while_and_recovers(broker, script):
    made = broker({"command": script("exit 1")})
    client = made.gate.open(made.api)
    login = {"X-Api-Key": made.gate.placeholder("TOKEN")}
    assert {client.request(headers=login).status for _ in range(50)} == {503}
    assert len(script.runs()) <= 5
    script("echo $OTHER_KEY")
    wait_for(lambda: made.ask().status == 200)


def test_once_it_has_failed_only_requests_that_send_it_wait(broker, script, tmp_path):
    made = broker({"command": script("exit 1"), "timeout": 120})
    made.refusal()
    script(f"timeout 30 sh -c 'until [ -e {tmp_path}/done ]; do sleep 0.1; done'")
    runs = len(script.runs())
    wait_for(lambda: made.ask("API_KEY").status == 200 and len(script.runs()) > runs)
    assert made.ask("API_KEY").status == 200 and Path("/proc", script.runs()[-1]).exists()
    (tmp_path / "done").touch()


def test_a_slow_source_holds_up_neither_other_hosts_nor_the_gates_end(broker, script, tmp_path):
    made = broker({"command": script("sleep 60"), "timeout": 120}, "--limit=drain_timeout=1")
    login = {"X-Api-Key": made.gate.placeholder("TOKEN")}
    made.gate.open(made.api).send_request("GET", "/", login)
    wait_for(lambda: (tmp_path / "runs").exists() and script.runs())
    assert made.elsewhere().status == 200
    assert made.gate.stop() == 0
    status = Path("/proc", script.runs()[0], "cmdline")
    wait_for(lambda: not status.exists() or not status.read_bytes())


def test_a_missing_program_or_library_stops_the_start(make_gate, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['hvac'] = None")
    source = {"vault": "https://vault.test", "path": "a/b", "token": "env:OTHER_KEY"}
    secrets = {"A": source, "B": {"command": "no-such-program token"}}
    policy = {"secrets": {k: {"from": v, "hosts": ["api.test"]} for k, v in secrets.items()}}
    gate = make_gate(policy, env={"PYTHONPATH": str(tmp_path)}).spawn()
    assert gate.process.wait(30) == 2
    assert "needs the package hvac" in gate.stderr
    assert "'.[vault]'" in gate.stderr
    assert "there is no program no-such-program" in gate.stderr


def test_sighup_drops_a_cached_value(broker, tmp_path):
    (file := tmp_path / "value").write_text("made-up-before-7Hn1Lc4V")
    made = broker({"command": ["cat", str(file)]})
    assert made.received() == "made-up-before-7Hn1Lc4V"
    file.write_text("made-up-after-x9Ts3Gd6P")
    assert made.received() == "made-up-before-7Hn1Lc4V"
    made.gate.process.send_signal(signal.SIGHUP)
    wait_for(lambda: made.received() == "made-up-after-x9Ts3Gd6P")
