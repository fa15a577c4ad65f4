"""Starting, stopping and crashing, and what the state folder keeps."""

import os
import signal
import sqlite3
import ssl
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from gatekeeper.client import Client, Quota, Rate, Unreachable
from gatekeeper.control.database import Database
from gatekeeper.control.records import StoreError
from gatekeeper.control.tables import metadata
from tests.fleet.gateway import HANDED_OVER, TOKEN
from tests.insight.logs import gatekeeper
from tests.support.gate import policy_text
from tests.support.held import Held
from tests.support.programs import CHECKOUT
from tests.support.waiting import DEADLINE, wait_for


def test_kills_lose_neither_a_change_nor_a_count_and_a_drain_still_obeys(
    make_gateway, origins, api, pki
):
    held, gateway = Held("tcp", origins), make_gateway()
    secrets = {"K": api.secret(**{"from": "api"})}
    gateway.write_named("p", allow=[api.rule(), held.rule], secrets=secrets)
    kept, revoked = gateway.start().create("p", values={"K": HANDED_OVER}), gateway.create("p")
    gateway.client.revoke(revoked.name)
    gateway.crash()
    gateway.sweep()
    gateway.start()
    assert gateway.inside(revoked).get(api).status == 407
    assert gateway.inside(kept).get(api, {"X-Api-Key": kept.env["K"]}).status == 200
    assert api.requests[0]["x-api-key"] == HANDED_OVER
    assert {file.stat().st_mode & 0o077 for file in gateway.state_dir.iterdir()} == {0}

    limited = gateway.inside(gateway.create("p", quota=Quota(1, Rate(2, 3600))))
    assert limited.open(api).request().status == 200
    control, worker = gateway.children()
    os.kill(worker, signal.SIGKILL)
    gateway.says(f"worker {worker} ended")
    held.open(gateway.inside(kept), pki)

    os.kill(control, signal.SIGKILL)
    assert held.carries()
    gateway.says(f"control process {control} ended")
    assert gateway.inside(gateway.create("p")).get(api).status == 200
    wire = limited.open(api)  # its first connection went with the worker
    assert [wire.request().status for _ in range(2)] == [200, 429]

    gateway.process.terminate()
    wait_for(lambda: gateway.status("/readyz")[0] == 503)
    assert held.carries()
    gateway.client.revoke(kept.name)
    assert not held.receive()
    assert gateway.event(reason="revoked")
    assert gateway.stop() == 0


def test_a_restarted_control_process_keeps_the_policies_in_force(make_gateway, api):
    gateway = make_gateway()
    for name in "broken", "cut":
        gateway.write_named(name, allow=[api.rule(paths=["/public"])])
    gateway.start().write_named("broken", "alow: []")
    (gateway.policies / "cut.yaml").write_text(policy_text(allow=[api.rule()]))
    gateway.says("may be cut short")
    control = gateway.children()[0]
    os.kill(control, signal.SIGKILL)
    gateway.says(f"control process {control} ended")
    for name in "broken", "cut":
        wire = gateway.inside(gateway.create(name)).open(api)
        assert [wire.request("GET", path).status for path in ("/public", "/other")] == [200, 403]


def test_a_problem_of_several_lines_leaves_a_mixed_log_readable(gateway, tmp_path):
    policy = gateway.named()
    gateway.write_named(policy, "alow: []\ndenny: []")
    gateway.says("denny")
    (gateway.policies / f"{policy}.yaml").unlink()
    (tmp_path / "mixed").write_text(gateway.stderr)
    assert gatekeeper("log", tmp_path / "mixed") == ""


def test_workers_and_commands_leave_the_heavy_libraries_alone(gateway):
    control, *workers = (Path(f"/proc/{pid}/maps").read_text() for pid in gateway.children())
    assert "sqlalchemy" in control
    assert not any("sqlalchemy" in worker for worker in workers)
    script = "import sys, gatekeeper.cli.sandbox, gatekeeper.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"fastapi", "sqlalchemy", "mitmproxy", "cryptography"}.isdisjoint(loaded)


def test_the_operators_certificate_serves_both_ports_and_is_renewed(
    make_gateway, pki, api, tmp_path
):
    def issue():
        issued = pki.ca.issue_cert("127.0.0.1")
        issued.private_key_pem.write_to_path(tmp_path / "key.pem")
        issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
        return issued.cert_chain_pems[0].bytes().decode()

    issue()
    files = ("--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem")
    gateway = make_gateway("--listen-tls=127.0.0.1:0", "--control-tls", *files)
    gateway.write_named("p", allow=[api.rule()])
    url = f"https://{gateway.start().control}"
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        Client(url, TOKEN).sandboxes()
    grant = Client(url, TOKEN, ca_file=pki.file).create("remote", "p", tls=True)
    context = ssl.create_default_context(cadata=grant.ca)
    with httpx.Client(proxy=httpx.Proxy(grant.proxy, ssl_context=context), verify=context) as http:
        assert http.get(api.url, timeout=DEADLINE).status_code == 200
    assert issue() == ssl.get_server_certificate(gateway.listener("tls"))


def test_protect_covers_a_name_and_its_addresses(gateway, origins, balancer):
    inside = gateway.inside(gateway.create(gateway.named(allow=["tcp://127.0.0.1:1-65535"])))
    assert inside.connect(f"127.0.0.1:{balancer.port}")[1].reason == "forbidden_address"
    assert balancer.untouched
    assert inside.connect(f"127.0.0.1:{origins.tcp().port}")[1].status == 200


@pytest.mark.parametrize(
    ("flags", "policy", "env", "cause"),
    [
        ([], "", {"GATEKEEPER_CONTROL_TOKEN": ""}, "needs the operator's token"),
        (["--allow=a.test"], "", {}, "only registered sandboxes"),
        (["--policies=nowhere"], "", {}, "cannot read the folder of policies"),
        (["--listen-tls=127.0.0.1:0", "--tls-cert=a", "--tls-key=b"], "", {}, "--tls-cert"),
        (["--store", f"mysql://u:{HANDED_OVER}@db.test/x"], "", {}, "--store takes"),
    ],
)
def test_a_gateway_that_cannot_start_says_why(make_gateway, flags, policy, env, cause):
    gateway = make_gateway(*flags, env=env)
    gateway.write_named("p", policy)
    assert gateway.spawn().process.wait(DEADLINE) == 2
    assert cause in gateway.stderr


def test_a_wrong_store_password_is_not_repeated(postgres):
    for password, cause in ((HANDED_OVER, "authentication failed"), (f"a@{HANDED_OVER}", "%40")):
        with pytest.raises(StoreError, match=cause) as error:
            Database(postgres.url("postgres").replace(postgres.password, password)).migrate()
        assert HANDED_OVER not in str(error.value)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_the_migrations_make_the_tables_and_the_version_that_the_manual_states(
    request, tmp_path, kind
):
    postgres = request.getfixturevalue("postgres") if kind == "postgresql" else None
    with closing(Database(postgres.new_database() if postgres else tmp_path / "db")) as database:
        database.migrate()
        database.migrate()
        with database.connect() as connection:
            context = MigrationContext.configure(connection)
            assert compare_metadata(context, metadata) == []
            version = context.get_current_revision()
    assert f"schema version is {version}" in (CHECKOUT / "docs/gateway.md").read_text()


def test_a_store_from_a_later_version_is_left_alone(tmp_path):
    with closing(Database(tmp_path / "db")) as database:
        database.migrate()
        with closing(sqlite3.connect(tmp_path / "db")) as connection, connection:
            connection.execute("UPDATE alembic_version SET version_num = '99'")
        with pytest.raises(StoreError, match="schema version 99"):
            database.migrate()
