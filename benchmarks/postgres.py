"""What a PostgreSQL session costs, beside PgBouncer. Run it as `python -m benchmarks.postgres`.

Both proxies have TLS on both legs. It exits with 1 if the gate misses a target.
"""

import os
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import psycopg
import trustme

from benchmarks.gate import READY, resolver
from benchmarks.processes import (
    LOAD_CORES,
    LOOPBACK,
    PROXY_CORES,
    Process,
    free_port,
    program,
    running,
)
from gatekeeper.environment import placeholders_for
from gatekeeper.policy import load
from tests.logins.servers import TlsPostgres, forwarded

QUERIES, DOWNLOAD_MIB, ROUNDS = 20_000, 128, 3
MOST_TIMES_PGBOUNCER = 2

type Connection = psycopg.Connection[Any]

_POLICY = """\
allow: [{{host: "postgres://db.test:{port}", private: [127.0.0.0/8]}}]
secrets: {{PGPASSWORD: {{from: "env:PGPASSWORD", hosts: ["postgres://db.test:{port}"]}}}}
"""
_PGBOUNCER = """\
[databases]
app = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {folder}/users
client_tls_sslmode = require
client_tls_key_file = {folder}/leaf.pem
client_tls_cert_file = {folder}/leaf.pem
server_tls_sslmode = verify-ca
server_tls_ca_file = {folder}/ca.pem
"""


def _connect(port: int, password: str) -> Connection:
    place = f"host={LOOPBACK} port={port} user=gate dbname=app sslmode=require"
    return psycopg.connect(place, password=password, autocommit=True)


@contextmanager
def _gate(folder: Path, server: Any) -> Iterator[tuple[Process, Connection]]:
    policy, state = folder / "policy.yaml", folder / "state"
    policy.write_text(_POLICY.format(port=server.port))
    with ExitStack() as stack:
        command = [sys.executable, "-m", "gatekeeper", "serve", "--policy", str(policy)]
        command += ["--state-dir", str(state), "--listen", f"{LOOPBACK}:0"]
        command += ["--resolver", f"{LOOPBACK}:{stack.enter_context(resolver())}"]
        command += ["--upstream-ca", str(folder / "ca.pem")]
        env = {"PGPASSWORD": server.password}
        process = stack.enter_context(running(command, folder / "gate.out", PROXY_CORES, env))
        (proxy,) = re.findall(r"proxy on \S+:(\d+)", process.wait_for(READY))
        port = stack.enter_context(forwarded((LOOPBACK, int(proxy)), f"db.test:{server.port}"))
        with _connect(port, placeholders_for(load(policy), state)["PGPASSWORD"]) as connection:
            yield process, connection


@contextmanager
def _pgbouncer(folder: Path, server: Any) -> Iterator[tuple[Process, Connection]]:
    port, settings = free_port(), folder / "pgbouncer.ini"
    (folder / "users").write_text(f'"gate" "{server.password}"\n')
    settings.write_text(_PGBOUNCER.format(server=server.port, port=port, folder=folder))
    command = [program("pgbouncer"), *(() if os.geteuid() else ("--user", "nobody")), str(settings)]
    with running(command, folder / "pgbouncer.out", PROXY_CORES) as process:
        process.wait_for_port(port)
        with _connect(port, server.password) as connection:
            yield process, connection


def _queries(connection: Connection) -> None:
    for _ in range(QUERIES):
        assert connection.pgconn.exec_(b"SELECT 1").get_value(0, 0) == b"1"


def _download(connection: Connection) -> None:
    rows = f"SELECT repeat('x', 65535) FROM generate_series(1, {DOWNLOAD_MIB * 16})"
    with connection.cursor().copy(f"COPY ({rows}) TO STDOUT") as copy:
        assert sum(map(len, copy)) == DOWNLOAD_MIB * 2**20


def _cpu(process: Process, connection: Connection, job: Callable[[Connection], None]) -> float:
    before = process.cpu_seconds()
    job(connection)
    return process.cpu_seconds() - before


def main() -> int:
    os.sched_setaffinity(0, LOAD_CORES)
    ca = trustme.CA()
    leaf = ca.issue_cert("db.test")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)  # PgBouncer does not run as root.
        ca.cert_pem.write_to_path(folder / "ca.pem")
        leaf.private_key_and_cert_chain_pem.write_to_path(folder / "leaf.pem")
        server = stack.enter_context(closing(TlsPostgres(leaf)))
        proxies = [stack.enter_context(each(folder, server)) for each in (_gate, _pgbouncer)]
        ratios = []
        for job, unit, count in ((_queries, "query", QUERIES), (_download, "MiB", DOWNLOAD_MIB)):
            rounds = [[_cpu(*proxy, job) * 1e6 / count for proxy in proxies] for _ in range(ROUNDS)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            print(f"CPU for each {unit}: gatekeeper {ours:,.0f} µs, PgBouncer {theirs:,.0f} µs")
            ratios.append(ours / theirs)
    return int(ratios[0] > MOST_TIMES_PGBOUNCER)


if __name__ == "__main__":
    sys.exit(main())
