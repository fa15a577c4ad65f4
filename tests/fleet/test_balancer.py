"""A gateway behind a load balancer: PROXY protocol, and the haproxy recipe."""

import os
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from ipaddress import ip_address
from pathlib import Path

import pytest

from tests.audit.events import metric
from tests.deploy.files import DEPLOY
from tests.support.ports import reserved_port
from tests.support.programs import require
from tests.support.waiting import DEADLINE, wait_for

BALANCER = "127.0.0.9"


def v1(source, family="TCP4"):
    return f"PROXY {family} {source} {source} 1000 3128\r\n".encode()


def v2(source, command=0x21, family=0x11, more=b""):
    body = ip_address(source).packed * 2 + bytes(4) + more
    return b"\r\n\r\n\0\r\nQUIT\n" + bytes([command, family]) + len(body).to_bytes(2) + body


def test_only_a_named_balancer_says_who_the_client_is(make_gateway, origins):
    api = origins.http()
    gateway = make_gateway("--proxy-protocol-from", BALANCER).start()
    policy = gateway.named(allow=[api.rule()])
    for source in ("192.0.2.7", "2001:db8::7", BALANCER):
        gateway.create(policy, sources=[source])
    request = f"GET http://{api.authority}/ HTTP/1.1\r\nHost: {api.authority}\r\n\r\n".encode()
    for peer, header, status in [
        (BALANCER, v1("192.0.2.7"), 200),
        (BALANCER, v1("2001:DB8:0::7", "TCP6"), 200),
        (BALANCER, v2("192.0.2.7", more=b"\x04\0\1x"), 200),
        (BALANCER, v2("::ffff:192.0.2.7", family=0x21), 200),
        (BALANCER, v1("192.0.2.8"), 407),
        (BALANCER, b"PROXY UNKNOWN\r\n", 407),
        (BALANCER, v2("192.0.2.7", command=0x20), 407),
        (BALANCER, b"", 400),
        (BALANCER, v1("192.0.2.7", "TCP6"), 400),
        (BALANCER, v1("192.0.2.7") * 2, 400),
        (BALANCER, b"PROXY " + b"x" * 200, 400),
        (BALANCER, v2("192.0.2.7", family=0x21), 400),
        (BALANCER, v2("192.0.2.7", command=0x31), 400),
        ("127.0.0.8", v1("192.0.2.7"), 400),
        ("127.0.0.8", v2("192.0.2.7"), 400),
    ]:
        wire = gateway.dial(peer)
        wire.send(header + request)
        assert wire.read_response("GET").status == status, header
    assert len(api.requests) == 4
    clients = [each["client"] for each in gateway.events(4, verdict="allow")]
    assert clients == ["192.0.2.7", "2001:db8::7", "192.0.2.7", "192.0.2.7"]


def test_metrics_show_sandboxes_policies_the_store_and_the_api(make_gateway, origins):
    api, gateway = origins.https(), make_gateway().start()
    policy = gateway.named(allow=[api.rule()])
    gateway.write_named("broken", "allow: [")
    grants = [gateway.create(policy) for _ in range(3)]
    assert gateway.inside(grants[0]).get(api).status == 200
    assert gateway.cli("revoke", grants[1].name).returncode == 0
    assert gateway.cli("suspend", grants[2].name).returncode == 0
    gateway.cli("list", env={"GATEKEEPER_CONTROL_TOKEN": "wrong-0123456789abcdef"})
    expected = [
        ("sandboxes", {"policy": policy, "state": "live"}),
        ("sandboxes", {"policy": policy, "state": "suspended"}),
        ("policy_decisions_total", {"policy": policy, "verdict": "allow"}),
        ("policy_loaded", {"policy": policy}),
        ("control_calls_total", {"status": "401"}),
        *((name, {}) for name in ("store_up", "replicas", "workers", "ready", "build_info")),
    ]

    def page():
        return gateway.status("/metrics")[1].partition("\n\n")[2]

    def wrong():
        text = page()
        return [each for each in expected if metric(text, each[0], **each[1]) != 1]

    wait_for(lambda: not wrong(), wrong)
    wait_for(lambda: metric(page(), "policy_loaded", policy="broken") == 0)
    assert gateway.stop() == 0
    verify = ["log", "--verify", gateway.audit_file, "--state-dir", gateway.state_dir]
    assert subprocess.run([*gateway.command[:3], *verify]).returncode == 0


@pytest.mark.slow
def test_a_rolling_restart_behind_haproxy_fails_no_request(make_gateway, origins, tmp_path):
    api, config = origins.https(), (DEPLOY / "haproxy/haproxy.cfg").read_text()
    with ExitStack() as stack:
        front, *ports = (stack.enter_context(reserved_port()) for _ in range(5))
        admin = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "admin.sock"
        config = config.replace("/run/haproxy/admin.sock", str(admin))
        config = config.replace("10.0.0.10:3128", f"127.0.0.1:{front}")
        replicas = {}
        for name, host in (("a", "10.0.0.11"), ("b", "10.0.0.12")):
            proxy, status = ports.pop(), ports.pop()
            config = config.replace(f"{host}:3128 port 9090", f"127.0.0.1:{proxy} port {status}")
            replicas[name] = make_gateway(
                *("--listen", f"127.0.0.1:{proxy}", "--metrics", f"127.0.0.1:{status}"),
                *("--proxy-protocol-from", "127.0.0.1"),
                beside=replicas.get("a"),
            )
            at = replicas[name].command.index("--metrics")
            del replicas[name].command[at : at + 2]
            replicas[name].start()
        assert "10.0.0." not in config
        (tmp_path / "haproxy.cfg").write_text(config)
        haproxy = subprocess.Popen([require("haproxy"), "-db", "-f", tmp_path / "haproxy.cfg"])
        stack.callback(haproxy.wait)
        stack.callback(haproxy.kill)
        wait_for(admin.exists)

        policy = replicas["a"].named(allow=[api.rule()], also=[replicas["b"]])
        replicas["a"].create(policy, sources=["127.0.0.7"])
        sandbox = replicas["a"].inside(source="127.0.0.7")
        sandbox.host, sandbox.port = "127.0.0.1", front
        done = threading.Event()

        def keep_asking():
            return [sandbox.get(api).status for _ in range(5000) if not done.is_set()]

        threads = stack.enter_context(ThreadPoolExecutor(3))
        stack.callback(done.set)
        clients = [threads.submit(keep_asking) for _ in range(3)]
        for name, replica in replicas.items():
            replica.events(3, verdict="allow")
            # The script's command asks this test to restart the replica, and waits until it has.
            ours, theirs = map(stack.enter_context, socket.socketpair())
            ours.settimeout(DEADLINE)
            require("socat")
            script = subprocess.Popen(
                [DEPLOY / "haproxy/restart-replica", name, "sh", "-c", "echo; read -r line"],
                env={"PATH": os.defpath, "HAPROXY_SOCKET": str(admin)},
                stdin=theirs,
                stdout=theirs,
            )
            stack.callback(script.kill)
            assert ours.recv(1) == b"\n"
            replica.process.terminate()
            assert replica.process.wait(DEADLINE) == 0
            replica.start().forget_events()
            ours.sendall(b"\n")
            assert script.wait(DEADLINE) == 0
            replica.events(3, verdict="allow", client="127.0.0.7")
        done.set()
        statuses = [status for client in clients for status in client.result()]
    assert statuses == [200] * len(api.requests)
