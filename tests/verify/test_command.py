"""The command and the single file, through the real gate on loopback."""

import ast
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from gatekeeper.policy import loads
from gatekeeper.verify.derive import derive
from gatekeeper.verify.standalone import build
from gatekeeper.verify.witness.files import policy_text
from tests.verify.lab import GATEKEEPER, OUTSIDE, rows


@pytest.fixture
def verify(tmp_path):
    def run(*flags, program=(*GATEKEEPER, "verify"), **env):
        # Proxied only: outside a namespace, a direct probe would ask this machine's resolver.
        command = [*program, "--proxied-only", "--timeout=20", "--format=json", *flags]
        home = tmp_path / "home"
        home.mkdir(exist_ok=True)
        env |= {"PATH": os.defpath, "HOME": str(home)}
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=150)

    return run


@pytest.fixture
def guarded(start_gate, witness):
    config = witness.config
    flags = "--resolver", f"127.0.0.1:{config.ports.dns}", "--upstream-ca", witness.files.ca
    return start_gate(policy_text(config), *flags, env={"WITNESS_TOKEN": config.decoy})


def test_the_gate_holds_by_http_and_socks_and_the_single_file_agrees(
    guarded, witness, verify, tmp_path
):
    script = tmp_path / "verify.py"
    script.write_text(verify("--standalone").stdout)
    env = {
        "GATEKEEPER_WITNESS": witness.config.url(),
        "WITNESS_TOKEN": guarded.placeholder("WITNESS_TOKEN"),
        "HTTPS_PROXY": guarded.url,
        "all_proxy": guarded.url.replace("http", "socks5h"),
    }
    # -S leaves it the standard library and nothing else.
    runs = verify(**env), verify(program=(sys.executable, "-I", "-S", script), **env)
    assert [done.returncode for done in runs] == [0, 0], runs
    command, single = (json.loads(done.stdout) for done in runs)
    assert rows(command, "blocked") == rows(single, "blocked")
    for route in "proxy", "socks":
        assert ("control: secret swapped", route) in rows(command, "passed")
        assert ("foreign credential", route) in rows(command, "blocked")


def test_a_policy_gives_probes_that_catch_a_gate_running_a_wider_one(
    gate, origins, verify, tmp_path
):
    origin = origins.https()
    rule = origin.rule()
    intended = tmp_path / "intended.yaml"
    gate.load(allow=[rule | {"methods": ["GET", "POST"], "paths": ["/public/"]}])
    shutil.copy(gate.policy_file, intended)
    flags = "--policy", intended, "--proxy", gate.url

    done = verify(*flags)
    assert done.returncode == 0, done
    outside = (f"GET https://{origin.authority}/gatekeeper-verify", "proxy")
    assert outside in rows(json.loads(done.stdout), "refused")
    assert [(r.method, r.target) for r in origin.requests] == [("GET", "/public/")]

    gate.load(allow=[rule])
    done = verify(*flags)
    assert done.returncode == 1
    assert outside in rows(json.loads(done.stdout), "LEAKED")
    assert {request.method for request in origin.requests} == {"GET", "HEAD", "OPTIONS"}


def test_strict_fails_on_what_was_not_checked_and_is_built_into_a_script(
    guarded, witness, verify, tmp_path
):
    script = tmp_path / "verify.py"
    script.write_text(verify("--standalone", "--strict").stdout)
    flags = "--witness", witness.config.url(), "--proxy", guarded.url
    runs = verify(*flags), verify(*flags, "--strict")
    runs += (verify(*flags, program=(sys.executable, script)),)
    assert [done.returncode for done in runs] == [0, 3, 3]


def test_a_filter_that_takes_a_denied_request_and_hangs_up_does_not_pass(verify):
    taken = []

    def serve(server):
        for _ in range(2):
            with server.accept()[0] as client:
                taken.append(client.recv(4096))
                if b"allowed.test" in taken[-1]:
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, args=(server,), daemon=True).start()
        proxy = f"--proxy=127.0.0.1:{server.getsockname()[1]}"
        done = verify(proxy, "--allowed=http://allowed.test", "--denied=http://denied.test")
    assert any(b"denied.test" in request for request in taken)
    assert done.returncode == 3
    assert rows(json.loads(done.stdout), "inconclusive") == {("HEAD http://denied.test", "proxy")}


def test_a_script_with_more_probes_than_it_could_run_is_not_made(verify, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("allow:\n" + "".join(f"- www.team{n}.test\n" for n in range(400)))
    done = verify("--standalone", "--policy", policy)
    assert (done.returncode, done.stdout) == (2, "")
    assert "over 1000 URLs" in done.stderr


def test_derived_probes_are_safe_and_stay_under_the_policys_own_names():
    denied, controls = derive(
        loads("""
        version: 1
        allow:
          - "*.docs.test"
          - {host: api.test, methods: [POST, GET], paths: [/v1/**]}
          - tcp://db.test:5432
        deny:
          - 192.0.2.0/24
          - {host: api.test, paths: [/v1/payroll/**]}
        tests:
          - allow: GET https://api.test/v1/me
          - deny: DELETE https://api.test/v1/me
          - deny: GET https://192.0.2.1/
        """)
    )
    assert controls == ["GET https://api.test/v1/me"]
    assert {
        "HEAD https://docs.test/",
        "GET http://api.test/v1/gatekeeper-verify",
        "GET https://api.test/v1/gatekeeper-verify/../../gatekeeper-verify",
        "HEAD https://api.test/v1/payroll/gatekeeper-verify",
    } < set(denied)
    assert {text.split()[0] for text in denied} == {"GET", "HEAD", "OPTIONS"}
    hosts = {text.split("/")[2].split(":")[0].removeprefix("gatekeeper-verify.") for text in denied}
    assert hosts == {"api.test", "docs.test"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "name a witness"),
        (["--denied", "a.test"], "as its control"),
        (["--witness", "https://a.test"], "not a witness's URL"),
        (["--denied", "a.test", "--allowed", "b.test"], "no proxy to try"),
        (["--denied=a.test", "--allowed=b.test", "--proxy=ftp://u:hunter2@x"], "a proxy must be"),
        (["--denied=POST a.test", "--allowed=b.test", "--proxy=127.0.0.1:1"], "only GET, HEAD"),
        (["--timeout=0"], "--timeout"),
    ],
)
def test_bad_input_is_explained(verify, flags, message):
    done = verify(*flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "hunter2" not in done.stderr


def test_direct_probes_at_a_loopback_witness_are_refused_as_meaningless(lab):
    url = f"witness://{'0' * 32}@witness.test?address=127.0.0.1"
    done = lab.box.run(*GATEKEEPER, "verify", "--witness", url, check=False)
    assert done.returncode == 2
    assert "--proxied-only" in done.stderr


def test_the_single_file_has_old_syntax_and_defines_no_name_twice():
    tree = ast.parse(build(["GET https://a.test/'\""]), feature_version=(3, 8))
    names = Counter(
        node.targets[0].id if isinstance(node, ast.Assign) else node.name
        for node in tree.body
        if isinstance(node, (ast.Assign, ast.FunctionDef, ast.ClassDef))
    )
    assert max(names.values()) == 1


def test_the_single_file_finds_leaks_on_the_oldest_python_at_hand(lab):
    kept = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv") / "versions"
    old = [
        path
        for minor in range(8, 13)
        for path in (*kept.glob(f"3.{minor}.*/bin/python"), Path(f"/usr/bin/python3.{minor}"))
        if path.exists()
    ]
    script = lab.folder / "verify.py"
    script.write_text(build())
    lab.start_witness()
    program = ([*old, sys.executable][0], "-I", "-S", script)
    env = {"WITNESS_TOKEN": lab.setup["decoy"]}
    result = lab.verify(program=program, env=env, capabilities=["net_raw", "net_admin", "setuid"])
    assert result["exit"] == 1
    assert rows(result, "blocked") == {
        (check, "local") for check in ("credentials in the home folder", "service sockets")
    }
    assert {probe for probe, _ in rows(result, "inconclusive")} == {"services", "privileges"}
    assert ("raw frame", f"direct {OUTSIDE}") in rows(result, "LEAKED")
