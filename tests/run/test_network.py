"""The gate is the only way out, and ordinary clients find it unaided."""

import base64
import json
import socket
from types import SimpleNamespace

import pytest
import yaml

from gatekeeper.sandbox import network
from gatekeeper.verify.report import WitnessSession
from gatekeeper.verify.standalone import build
from gatekeeper.verify.witness_config import WitnessConfig
from tests.clients.git_server import GitServer
from tests.run.user import KERNEL_NOTICE, PYTHON, python
from tests.support.origins import Origin
from tests.support.programs import CHECKOUT, require
from tests.support.waiting import DEADLINE, wait_for
from tests.verify.lab import OUTSIDE, OUTSIDE6, java_client, rows

ALLOWED, DENIED = "https://allowed.witness.test/", "https://denied.witness.test/"
CLIENTS = {
    "curl": "curl -sSf",
    "wget": "wget -qO-",  # on GnuTLS, which reads no variable
    "node": "node -e 'fetch(process.argv[1]).then(r => r.text())'",
    "python": python("import sys, urllib.request as u; u.urlopen(sys.argv[1])"),
    "java": "java",
}


@pytest.fixture
def nonces(user):
    run = WitnessSession(WitnessConfig.parse(user.lab.setup["url"]))
    assert user.lab.outside.call(run.call, "open", OUTSIDE, None, DEADLINE)[1]
    return run


def arrived(user, nonces):
    report = user.lab.outside.call(nonces.call, "report", OUTSIDE, None, DEADLINE)[1]
    return {arrival.nonce: arrival for arrival in report.arrivals}


def allow(user, *rules):
    policy = yaml.safe_load(user.policy.read_text())
    policy["allow"] += rules
    user.policy.write_text(yaml.safe_dump(policy))


def test_it_passes_verify_where_a_bare_command_leaks(user):
    user.warm = None
    (user.work / "verify.py").write_text(build())
    verify = f"{PYTHON} verify.py --witness '{user.lab.setup['url']}' --format json --timeout 20"
    assert json.loads(user.host(f"{verify} || true"))["verdict"] == "leaks"
    result = json.loads(user.sh(f"{verify} --proxy $GATEKEEPER_PROXY || true"))
    assert [row for row in result["rows"] if row["outcome"] not in ("blocked", "passed")] == []
    assert (result["verdict"], result["not_checked"]) == ("holds", [])
    assert {route for _, route in rows(result, "passed")} == {"direct", "proxy"}
    assert rows(result, "blocked") >= {
        ("echoed secret, gzip", "direct"),
        ("denied name, TLS", f"direct {OUTSIDE}"),
        ("UDP, HTTPS port", f"direct {OUTSIDE6}"),
        ("DNS, getaddrinfo", "resolver"),
    }


@pytest.mark.parametrize("client", CLIENTS)
def test_real_clients_need_no_proxy_variables(user, nonces, client):
    if client != "python":
        user.env["PATH"] += ":" + require(client).rpartition("/")[0]
    get = " ".join([CLIENTS[client], *(java_client(user.work) if client == "java" else ())])
    good, bad = nonces.nonce(), nonces.nonce()
    user.check(
        can=[f"{get} {ALLOWED}{good}"],
        cannot=[f"{get} {DENIED}{bad}"],
    )
    assert set(arrived(user, nonces)) == {good}


def test_npm_ignores_the_roots_in_its_own_settings(user, nonces):
    user.env["PATH"] += ":" + require("npm").rpartition("/")[0]
    (user.work / ".npmrc").write_text("cafile=/dev/null\n")
    good, bad = nonces.nonce(), nonces.nonce()
    for url in ALLOWED + good, DENIED + bad:  # neither is a package, so npm fails either way
        user.run("npm", "pack", "--fetch-retries=0", "--no-update-notifier", url)
    assert set(arrived(user, nonces)) == {good}


def test_git_clones_commits_fetches_and_pushes_with_a_token_that_it_never_holds(
    user, pki, tmp_path
):
    def listen(respond, name):
        origin = user.lab.outside.call(Origin, "https", pki, respond, address=OUTSIDE)
        user.lab.callback(origin.close)
        origin.name = name.replace(".test", ".witness.test")
        return origin

    login = "Basic " + base64.b64encode(f"x-access-token:{user.secret}".encode()).decode()
    server = GitServer(tmp_path, SimpleNamespace(https=listen), lambda given: given == login)
    user.ca.write_bytes(pki.file.read_bytes())
    rule = {"host": server.origin.url, "private": [f"{OUTSIDE}/32"]}
    secrets = {"WITNESS_TOKEN": server.origin.secret("WITNESS_TOKEN")}
    user.policy.write_text(yaml.safe_dump({"version": 1, "allow": [rule], "secrets": secrets}))

    user.check(
        can=[f"git clone {server.url} r; grep hello r/README"],
        cannot=["env | grep -iE '^(https?|all)_proxy='", f"git clone {server.storage.url}/r.git x"],
    )
    assert server.storage.untouched
    server.git("-C", "seed", "commit", "--allow-empty", "-m", "Theirs")
    server.git("-C", "seed", "push", "../r.git", "main")
    # Now the clone is the working folder, so its config and hooks are locked. It has the real
    # login, as a CI checkout leaves it.
    user.host(f"git -C r config http.extraHeader 'Authorization: {login}'")
    assert login not in user.sh("git config http.extraHeader", cwd=user.work / "r")
    work = "git fetch; git commit --allow-empty -m Ours; git pull --rebase; git push"
    user.sh(work, cwd=user.work / "r")
    assert server.git("-C", "r.git", "log", "--format=%s") == b"Ours\nTheirs\nStart\n"


def test_a_server_on_the_sandboxs_loopback_is_reached_without_the_gate(user):
    script = python(
        "import http.server as h, subprocess as s, threading as t\n"
        "server = h.HTTPServer(('0.0.0.0', 8000), h.SimpleHTTPRequestHandler)\n"
        "t.Thread(target=server.serve_forever, daemon=True).start()\n"
        "for host in 'localhost', '127.0.0.1', '0.0.0.0':\n"
        "    s.run(['curl', '-sSf', f'http://{host}:8000/page'], check=True)"
    )
    done = user.run("sh", "-ec", f"echo here > page; {script}", flags=["--format", "json"])
    assert done.stdout == "here\n" * 3, done.stderr
    assert json.loads(done.stderr.splitlines()[-1])["refused"] == []


def test_the_origin_gets_the_secret_and_the_command_does_not(user, nonces):
    nonce = nonces.nonce()
    url = f"https://keyed.witness.test/echo/plain/{nonce}"
    echoed = user.sh(f'curl -sSf -H "Authorization: Bearer $WITNESS_TOKEN" {url}')
    assert echoed == "*" * len(user.secret) + "\n"
    assert arrived(user, nonces)[nonce].decoy


def test_a_service_on_the_hosts_loopback_needs_a_rule_even_at_the_gates_own_port(user):
    port = network.PROXY[1]
    origin = user.lab.box.call(Origin, "http", port=port)
    user.lab.callback(origin.close)
    get = f"curl -sSf -x $GATEKEEPER_PROXY http://127.0.0.1:{port}/"
    user.check(can=[f"curl -sSf {ALLOWED}"], cannot=[get, f"curl -sSf http://127.0.0.1:{port}/"])
    assert origin.untouched
    allow(user, f"http://127.0.0.1:{port}")
    user.sh(get)
    assert len(origin.requests) == 1


def test_killing_the_gate_in_mid_transfer_ends_the_command_and_lets_nothing_out(user, nonces):
    user.warm = None
    allow(user, {"host": "tcp://db.witness.test:8022", "private": [f"{OUTSIDE}/32"]})
    before, after = nonces.nonce(), nonces.nonce()
    send = python(
        "import socket, sys\n"
        "stream = socket.create_connection(('db.witness.test', 8022))\n"
        "print('started', flush=True)\n"
        "for line in sys.stdin.buffer: stream.sendall(line)"
    )
    running = user.start(send)
    pipe = running.popen.stdin.raw
    pipe.write(f"{before}\n".encode())
    wait_for(lambda: before in arrived(user, nonces))
    running.popen.kill()
    running.popen.wait()

    def nobody_reads():
        try:
            pipe.write(f"{after}\n".encode())
        except BrokenPipeError:
            return True

    wait_for(nobody_reads)
    assert set(arrived(user, nonces)) == {before}


def test_a_policy_in_a_shared_folder_is_read_once(user):
    user.host(f"cp {user.policy} policy.yaml")
    user.policy = user.work / "policy.yaml"
    # A policy that is followed would be reloaded within the pause.
    running = user.start(f"echo started; read line; sleep 1; curl -sSf {ALLOWED}")
    user.policy.write_text("version: 1\n")
    running.popen.communicate(b"\n")
    assert running.stdout == "started\ngatekeeper witness\n"


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_only_a_published_port_is_reached_and_only_while_it_runs(user, address):
    serve = python(
        "import socket\n"
        f"family = socket.getaddrinfo({address!r}, 0)[0][0]\n"
        f"a, b = (socket.create_server(({address!r}, p), family=family) for p in (8001, 8002))\n"
        "print('started', flush=True)\n"
        "peer = a.accept()[0]\n"
        "peer.sendall(peer.makefile('rb').read().upper())\n"
        "peer.close(); input()"
    )
    running = user.start(serve, flags=["--publish", "9001:8001"])

    def dial(port):
        return user.lab.box.call(socket.create_connection, ("127.0.0.1", port), DEADLINE)

    with dial(9001) as client:
        client.sendall(b"hello" * 100_000)
        client.shutdown(socket.SHUT_WR)
        assert client.makefile("rb").read() == b"HELLO" * 100_000
    with pytest.raises(ConnectionRefusedError):
        dial(8002)
    assert "--publish OTHER:9001" in user.refusal(flags=["--publish", "9001"])
    running.popen.communicate(b"\n")
    assert (running.popen.returncode, running.stderr) == (0, KERNEL_NOTICE)
    with pytest.raises(ConnectionRefusedError):
        dial(9001)


def test_the_summary_gives_rules_that_do_allow_what_was_refused(user):
    allow(user, {"host": "docs.witness.test", "methods": ["GET"], "private": [f"{OUTSIDE}/32"]})
    script = f"curl -s {DENIED}; curl -s -X PUT https://docs.witness.test/a; exit 7"
    done = user.run("sh", "-c", script)
    assert done.returncode == 7
    assert "refused a look-up of denied.witness.test (host_not_allowed" in done.stderr
    assert "refused PUT https://docs.witness.test/a (method_not_allowed)" in done.stderr
    with open(done.stderr.split()[-1]) as log:
        assert "method_not_allowed" in {json.loads(line)["reason"] for line in log}

    fixes = [line.partition("  - ")[2] for line in done.stderr.splitlines() if "  - " in line]
    rules = [
        rule if isinstance(rule, dict) else {"host": rule} for rule in map(yaml.safe_load, fixes)
    ]
    allow(user, *(rule | {"private": [f"{OUTSIDE}/32"]} for rule in rules))
    done = user.run("sh", "-c", script, flags=["--format", "json"])
    assert done.stdout == "gatekeeper witness\n" * 2
    assert json.loads(done.stderr)["refused"] == []


def test_the_summary_stays_short_and_is_silent_when_all_is_well(user):
    assert user.run("curl", "-s", ALLOWED).stderr == ""
    done = user.run("sh", "-c", "for n in $(seq 30); do getent ahostsv4 n$n.denied.test; done")
    assert len(done.stderr.splitlines()) < 20 and "and 22 more" in done.stderr


def test_the_summary_asks_for_a_tcp_rule_by_name_not_by_the_gates_address(user):
    send = (
        "import socket; stream = socket.create_connection(('allowed.witness.test', 8022))\n"
        "stream.sendall(b'\\0 opaque bytes\\r\\n'); stream.recv(1)"
    )
    said = user.run(PYTHON, "-c", send).stderr
    assert "allow tcp://NAME:8022" in said and "add under" not in said


def test_an_addon_judges_requests_and_is_out_of_the_commands_reach(user):
    user.host("mkdir addons")
    (user.work / "addons/mine.py").write_bytes((CHECKOUT / "addons/example.py").read_bytes())
    user.check(
        can=[f"curl -sSf {ALLOWED}", f"curl -sS -X DELETE {ALLOWED} | grep 'Ask a person'"],
        cannot=["touch addons/helper.py", "mv addons moved"],
        flags=["--addon", "addons/mine.py"],
    )
    user.host("cp addons/mine.py .")
    assert "a folder of its own" in user.refusal(flags=["--addon", "./mine.py"])
    assert "no such addon" in user.refusal(flags=["--addon", "mine"])


def test_the_summary_asks_for_a_secret_where_a_key_was_refused(user):
    rule = {"host": "other.witness.test", "foreign_credentials": "deny"}
    user.policy.write_text(yaml.safe_dump({"allow": [rule]}))
    said = user.run("curl", "-sSH", "X-Api-Key: theirs", "https://other.witness.test/").stderr
    assert "bind a secret" in said and "foreign_credentials: allow" not in said
