"""Real psql and psycopg, through the gate to a real server."""

import asyncio
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import AsyncMock, Mock

import psycopg
import pytest

from gatekeeper.exchange.protocols.postgres import Startup, message
from gatekeeper.live_client import find_gates
from gatekeeper.proxy.postgres import session
from gatekeeper.quota import Quota, Rate
from tests.fleet.gateway import Gateway
from tests.logins.servers import StallingLink, TlsPostgres, forwarded
from tests.support.origins import LOOPBACK
from tests.support.programs import require
from tests.support.waiting import DEADLINE, wait_for


@pytest.fixture(scope="module")
def server(pki):
    with closing(TlsPostgres(pki.ca.issue_cert("db.test"))) as made:
        yield made


@pytest.fixture(scope="module")
def shared_gate(running_gate, server):
    with running_gate(env={"DB_PASSWORD": server.password}) as gate:
        gate.secrets.append(server.password)
        yield gate


def load(gate, port, source="env:DB_PASSWORD", name="db.test", section="allow", **limits):
    host = f"postgres://{name}:{port}"
    limits = {"users": ["gate", "plain"], "databases": ["app", "missing"]} | limits
    secrets = {"API_KEY": {"from": "env:API_KEY", "hosts": ["api.test"]}}
    secrets |= {"PGPASSWORD": {"from": source, "hosts": [host]}} if source else {}
    gate.load(**{section: [{"host": host, "private": LOOPBACK, **limits}]}, secrets=secrets)


@pytest.fixture
def login(gate, server):
    load(gate, server.port)
    with forwarded((gate.host, gate.port), f"db.test:{server.port}") as port:
        yield {
            "host": "db.test",
            "hostaddr": "127.0.0.1",
            "port": port,
            "user": "gate",
            "dbname": "app",
            "password": gate.placeholder("PGPASSWORD"),
            "sslmode": "verify-full",
            "sslrootcert": str(gate.ca_file),
        }


def psql(login, *words, **changes):
    target = psycopg.conninfo.make_conninfo(**login | changes)
    command = [require("psql"), "-XAtw", target, *words]
    return subprocess.run(command, env={"PATH": os.defpath}, capture_output=True, text=True)


def test_psql_logs_in_with_the_placeholder(gate, login):
    done = psql(login, "-c", "SELECT user, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
    assert done.stdout == "gate|t\n", done.stderr
    event = gate.event(protocol="postgres")
    assert (event["verdict"], event["user"], event["database"]) == ("allow", "gate", "app")
    assert event["secrets_sent"] == ["PGPASSWORD"]


@pytest.mark.parametrize(
    "changes",
    [
        {"sslmode": "disable"},
        {"sslnegotiation": "direct"},
        {"max_protocol_version": "latest"},
        {"user": "plain"},
    ],
    ids=str,
)
def test_other_ways_to_log_in(login, changes):
    with psycopg.connect(**login | changes, application_name="kept") as connection:
        assert connection.execute("SHOW application_name").fetchone() == ("kept",)


def test_the_sweep_would_find_the_password_in_what_psql_prints(sweep, server, login):
    psql(login, "-c", f"SELECT '{server.password}'")
    with pytest.raises(AssertionError, match="the output of"):
        sweep()


def test_copy_is_whole_in_both_directions(login):
    rows = b"".join(b"%b\n" % os.urandom(2000).hex().encode() for _ in range(3000))
    with psycopg.connect(**login) as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE lines (line text)")
        with cursor.copy("COPY lines FROM STDIN") as copy:
            copy.write(rows)
        with cursor.copy("COPY lines TO STDOUT") as copy:
            assert sorted(map(bytes, copy)) == sorted(rows.splitlines(keepends=True))


def cancel_a_query(connection, server, method):
    asleep = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with ThreadPoolExecutor() as threads, server.direct() as direct:
        query = threads.submit(connection.execute, "SELECT pg_sleep(60)")
        wait_for(lambda: direct.execute(asleep).fetchone())
        getattr(connection, method)()
        assert isinstance(query.exception(DEADLINE), psycopg.errors.QueryCanceled)


def test_a_query_can_be_cancelled(gate, server, login):
    with psycopg.connect(**login, autocommit=True) as connection:
        cancel_a_query(connection, server, "cancel_safe")
        assert connection.execute("SELECT 1").fetchone() == (1,)
    assert gate.event(method="CANCEL")["verdict"] == "allow"


@pytest.mark.parametrize(
    "changes, reason, words",
    [
        ({"user": "postgres"}, "path_not_allowed", "users: [postgres]"),
        ({"dbname": "other"}, "path_not_allowed", "the database 'other'"),
        ({"dbname": "app/../app"}, "path_not_allowed", "No rule allows"),
        ({"dbname": "app" + " " * 61}, "bad_request", "63 bytes"),
        ({"replication": "true"}, "bad_request", "tcp://"),
        ({"password": "a stranger's"}, "foreign_credential", "someone else's"),
    ],
    ids=str,
)
def test_a_refusal_is_an_ordinary_error(gate, server, login, changes, reason, words):
    before = server.arrivals
    done = psql(login, "-c", "SELECT 1", **changes)
    assert done.returncode == 2 and f"FATAL:  gatekeeper: {reason}" in done.stderr
    assert words in done.stderr
    assert gate.event(reason=reason).get("secrets_sent", []) == []
    assert server.arrivals == before


def test_the_placeholder_of_another_host_is_flagged(gate, server, login):
    load(gate, server.port, source=None)
    assert "secret_out_of_scope" in psql(login, password=gate.placeholder()).stderr
    event = gate.event(protocol="postgres")
    assert (event["flagged"], event["secrets"], event["secrets_sent"]) == (True, ["API_KEY"], [])
    assert psql(login, "-c", "SELECT 1", password=server.password).stdout == "1\n"


def test_the_origins_own_errors_are_passed_on(gate, server, login):
    assert 'database "missing" does not exist' in psql(login, dbname="missing").stderr
    load(gate, server.port, source="env:OTHER_KEY")
    assert "password authentication failed" in psql(login).stderr
    details = [event["detail"] for event in gate.events(2, reason="login_failed")]
    assert details == ["SQLSTATE 3D000", "SQLSTATE 28P01"]


def raw_login(gate, authority):
    wire = gate.tunnel(authority)
    password = message(b"p", gate.placeholder("PGPASSWORD").encode() + b"\0")
    return wire.send(Startup("gate", "app", {}, b"").encode() + password).read_to_end()


def test_no_password_goes_to_an_origin_with_another_name(gate, server):
    load(gate, server.port, name="else.test")
    assert b"upstream_tls_failed" in raw_login(gate, f"else.test:{server.port}")
    assert gate.event(protocol="postgres")["secrets_sent"] == []


@pytest.mark.parametrize("answer", [b"N", b"S" + message(b"R", b"\0\0\0\3")])
def test_no_password_goes_to_an_origin_without_tls(gate, origins, answer):
    origin = origins.tcp(lambda wire: wire.read(8) and wire.send(answer).read_to_end())
    load(gate, origin.port)
    assert b"upstream_tls_failed" in raw_login(gate, f"db.test:{origin.port}")
    assert gate.event(protocol="postgres")["secrets_sent"] == []


def test_an_origin_that_echoes_the_password_shows_it_to_nobody(gate, origins, pki, server):
    def echo(wire):
        wire.read(8)
        wire.send(b"S").start_tls(pki.server_context("db.test", ("postgresql",)))
        wire.read(int.from_bytes(wire.read(4)) - 4)
        head = wire.send(message(b"R", b"\0\0\0\3")).read(5)
        wire.send(message(b"E", b"M" + wire.read(int.from_bytes(head[1:]) - 4) + b"\0"))

    load(gate, (origin := origins.tcp(echo)).port)
    said = raw_login(gate, f"db.test:{origin.port}")
    assert b"login_failed" in said and server.password.encode() not in said


@pytest.mark.slow
def test_a_client_that_does_not_read_holds_up_the_origin_and_not_the_gates_memory(
    gate, server, login
):
    blocked = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'ClientWrite'"
    with closing(psycopg.connect(**login)) as connection, server.direct() as direct:
        risen = gate.watch_memory()
        connection.pgconn.send_query(b"SELECT repeat('x', 65536) FROM generate_series(1, 2000)")
        wait_for(lambda: direct.execute(blocked).fetchone())
        assert gate.event(count=0, verdict="allow") and direct.execute(blocked).fetchone()
        assert risen() < 16 * 2**20


def test_an_open_session_is_on_record_and_a_reload_ends_it(gate, server, login):
    with closing(psycopg.connect(**login)) as connection:
        assert gate.event(count=0, verdict="allow", user="gate")["secrets_sent"] == ["PGPASSWORD"]
        load(gate, server.port, users=["gate"])
        connection.execute("SELECT 1")
        load(gate, server.port, users=["plain"])
        assert gate.event(protocol="postgres")["reason"] == "revoked"
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")


@pytest.mark.parametrize("revoked", [True, False])
@pytest.mark.parametrize("client_leaves", [True, False])
def test_nothing_that_the_gate_holds_leaves_after_a_reload(gate, server, client_leaves, revoked):
    table, size = f"held_{client_leaves}_{revoked}", 500_000
    query = f"CREATE TABLE {table} AS SELECT length('{'x' * size}')\0".encode()
    with closing(StallingLink(server.port)) as link:
        load(gate, link.port, databases=["postgres"])
        wire = gate.tunnel(f"db.test:{link.port}").send(
            Startup("gate", "postgres", {}, b"").encode()
        )
        wire.send(message(b"p", gate.placeholder("PGPASSWORD").encode() + b"\0"))
        wire.read_until(message(b"Z", b"I"))
        wire.send(message(b"Q", query) + message(b"X", b""))
        link.await_backlog()
        if client_leaves:
            wire.close()
            assert gate.event(protocol="postgres")["verdict"] == "allow"
        load(gate, link.port, databases=["postgres"], users=["plain" if revoked else "gate"])
        late = link.resume()
        wire.close()
    assert late == 0 if revoked else late > size // 2, late
    with server.direct() as direct:
        is_missing = "SELECT to_regclass(%s) IS NULL"
        wait_for(lambda: direct.execute(is_missing, [table]).fetchone() == (revoked,))


ASLEEP = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"


def test_a_reload_cancels_the_query_of_a_session_that_it_ends(gate, server, login):
    with closing(psycopg.connect(**login)) as connection, server.direct() as direct:
        connection.pgconn.send_query(b"SELECT pg_sleep(600)")
        wait_for(lambda: direct.execute(ASLEEP).fetchone())
        gate.load(allow=["api.test"])
        wait_for(lambda: not direct.execute(ASLEEP).fetchone())


def test_the_sandbox_pays_for_the_cancel_of_its_query(monkeypatch):
    monkeypatch.setattr(session, "dial", dial := AsyncMock(side_effect=OSError))
    ended = Mock(state=session.LoginState.OPEN, **{"gate.limits.connect_timeout": 1})
    session.PostgresSession.close_legs(ended, Mock())
    cancel, payer = ended.gate.spawn.call_args.args
    asyncio.run(cancel)
    assert payer is ended and dial.call_args.args[1] is ended.account


@pytest.mark.slow
def test_a_gateway_counts_sessions_and_revoking_cancels_a_query(server, resolver, pki, tmp_path):
    host = f"postgres://db.test:{server.port}"
    with (
        closing(Gateway(tmp_path, resolver=resolver, pki=pki)) as gateway,
        server.direct() as direct,
    ):
        gateway.secrets.append(server.password)
        secrets = {"PGPASSWORD": {"from": "api", "hosts": [host]}}
        gateway.write_named("p", allow=[{"host": host, "private": LOOPBACK}], secrets=secrets)
        terms = {"values": {"PGPASSWORD": server.password}, "quota": Quota(requests=Rate(1, 3600))}
        grant = gateway.start().create("p", **terms)
        hello = Startup("gate", "app", {}, b"").encode()
        hello += message(b"p", grant.env["PGPASSWORD"].encode() + b"\0")
        inside, authority = gateway.inside(grant), f"db.test:{server.port}"
        first = inside.tunnel(authority).send(hello + message(b"Q", b"SELECT pg_sleep(600)\0"))
        wait_for(lambda: direct.execute(ASLEEP).fetchone())
        assert b"quota_exceeded" in inside.tunnel(authority).send(hello).read_to_end()
        gateway.client.revoke(grant.name)
        wait_for(lambda: not direct.execute(ASLEEP).fetchone())
        assert gateway.event(reason="revoked", user="gate")["secrets_sent"] == ["PGPASSWORD"]
        first.close()


def test_the_login_leaves_the_password_nowhere_that_a_superuser_can_query(server, login):
    with psycopg.connect(**login) as connection:
        for view in "pg_stat_activity", "pg_settings", "pg_authid":
            assert server.password not in repr(connection.execute(f"TABLE {view}").fetchall())


def test_a_person_approves_a_session_and_with_it_its_cancels(gate, server, login):
    load(gate, server.port, section="ask")
    (live,) = find_gates(gate.state_dir)
    before = server.arrivals
    with ThreadPoolExecutor() as threads:
        opening = threads.submit(psycopg.connect, **login, autocommit=True)
        wait_for(lambda: live.call("GET", "/v1/approvals"))
        (entry,) = live.call("GET", "/v1/approvals")
        assert entry["url"] == f"postgres://gate@db.test:{server.port}/app"
        assert server.arrivals == before
        live.call("POST", f"/v1/approvals/{entry['id']}/allow", {})
        with opening.result(DEADLINE) as connection:
            cancel_a_query(connection, server, "cancel_safe")
