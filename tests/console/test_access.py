"""Who can call the console."""

import subprocess

import pytest

from gatekeeper.policy.reserved import CONSOLE_ADDRESS
from tests.net.test_dialler import Network
from tests.support.gate import GATEKEEPER


def test_only_its_own_page_with_the_token_is_answered(gate, start_console):
    console = start_console("--state-dir", gate.state_dir)
    call = {"gate": str(gate.process.pid), "method": "GET", "path": "/v1/sandboxes"}
    rebound = f"rebound.test:{console.port}"
    for headers, status in [
        ({}, 200),
        ({"Origin": console.origin}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer é"}, 401),
        ({"Authorization": None, "Cookie": f"token={console.token}"}, 401),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:3000"}, 403),
        ({"Origin": f"http://{console.host}:1"}, 403),
        ({"Host": rebound, "Origin": f"http://{rebound}"}, 403),
        ({"Host": "localhost.rebound.test"}, 403),
    ]:
        assert console.request("POST", "/call", call, **headers)[0] == status, headers
    assert console.request("GET", "/stream", Authorization=None)[0] == 401
    assert console.request("GET", "/", Host=rebound)[0] == 403
    assert console.request("GET", "/../server.py")[0] == 404
    assert console.request("POST", "/call", {"gate": 1})[0] == 422
    for other in ({"method": "PUT", "path": "/v1/sandboxes/new"}, {"path": "/v1/tokens/../gate"}):
        assert b"no such call" in console.request("POST", "/call", call | other)[2]


def test_no_rule_leads_a_sandbox_to_it(gate, origins, start_console):
    console, twin = start_console("--state-dir", gate.state_dir), origins.tcp()
    gate.load(allow=[f"tcp://{console.host}:{console.port}", f"tcp://127.0.0.1:{twin.port}"])
    assert gate.connect(f"127.0.0.1:{twin.port}")[1].status == 200
    assert gate.connect(f"{console.host}:{console.port}")[1].status == 403
    assert gate.event(port=console.port)["reason"] == "forbidden_address"


@pytest.mark.parametrize("prefix", ["", "::ffff:"])
def test_no_name_leads_to_it_under_the_widest_grant(prefix):
    policy = 'allow: [{host: api.test, private: [0.0.0.0/0, "::/0"]}]'
    network = Network([prefix + CONSOLE_ADDRESS], ["127.0.0.1"])
    assert (network.dial(policy), network.dialled) == ("forbidden_address", [])
    assert network.dial(policy) == "127.0.0.1"


def test_host_port_does_not_lead_to_it(internet, origins, start_console, tmp_path):
    console, twin = start_console("--state-dir", tmp_path / "state"), origins.http()
    internet.flags += (f"--host-port={console.port}", f"--host-port={twin.port}")
    targets = [f"127.0.0.1:{twin.port}", f"127.0.0.1:{console.port}", console.origin]
    curl = "curl -s --noproxy '*' -o /dev/null -w '%{http_code} '"
    done = internet.run({}, "sh", "-c", "; ".join(f"{curl} {target}" for target in targets))
    assert done.stdout.split() == ["200", "000", "000"]


def test_a_port_that_is_taken_is_named(start_console, tmp_path):
    port = start_console("--state-dir", tmp_path).port
    command = [*GATEKEEPER, "console", "--state-dir", tmp_path, f"--port={port}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert done.returncode == 2 and f":{port}: Address already in use" in done.stderr


def test_explain_knows_that_no_rule_leads_to_it(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("allow: ['tcp://127.0.0.0/8:80']")
    for host, code in ("127.0.0.1", 0), (CONSOLE_ADDRESS, 1):
        command = [*GATEKEEPER, "policy", "explain", policy, f"tcp://{host}:80"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
