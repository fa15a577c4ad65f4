"""The other proxies, set up for the gate's job: allow a list of hosts, add a secret, log."""

import json
import os
import pwd
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import trustme

from benchmarks.client import Proxy, Route
from benchmarks.origin import HOSTS, RELAY, SECRET_HOSTS, Origin
from benchmarks.processes import (
    LOOPBACK,
    PROXY_CORES,
    TOOLS,
    BenchError,
    free_port,
    program,
    running,
)

SANDBOX_RUNTIME = TOOLS / "vendors-node/node_modules/@anthropic-ai/sandbox-runtime"
_PLACEHOLDER = "sk-placeholder-".ljust(67, "0")  # It is as long as the secret.
_ALLOWED = [*HOSTS, *(f"host{n}.bench.test" for n in range(200 - len(HOSTS)))]

_SQUID = """
http_port {loopback}:{port} ssl-bump tls-cert={folder}/signer.pem tls-default-ca=off \
    generate-host-certificates=on dynamic_cert_mem_cache_size=16MB
sslcrtd_program {certgen} -s {folder}/certificates -M 16MB
sslcrtd_children 2 startup=2
tls_outgoing_options cafile={origin_ca} default-ca=off

acl allowed dstdomain -n "{folder}/allowed"
acl api dstdomain -n {api}
acl relay dstdomain -n {relay}
http_access allow allowed
http_access deny all
{peek}
ssl_bump splice relay
ssl_bump bump all
server_pconn_for_nonretriable allow all
request_header_access Authorization deny api
request_header_add Authorization "Bearer {secret}" api

access_log stdio:{folder}/access.log
buffered_logs on
cache deny all
cache_mem 0
max_filedescriptors 8192

# Every name is in the hosts file, and nothing here may talk to another machine.
hosts_file {folder}/hosts
dns_nameservers {loopback}
udp_incoming_address {loopback}
visible_hostname squid.bench.test
pinger_enable off
netdb_filename none
digest_generation off

cache_effective_user {user}
cache_log {folder}/cache.log
pid_filename none
coredump_dir {folder}
shutdown_lifetime 0 seconds
"""
_PEEK = "acl step1 at_step SslBump1\nssl_bump peek step1"


def _authority(signer: Path) -> Path:
    """Writes a P-256 CA, like the gate's, to `signer`; returns the file for clients to trust."""
    authority = trustme.CA()
    signer.write_bytes(authority.private_key_pem.bytes() + authority.cert_pem.bytes())
    authority.cert_pem.write_to_path(trusted := signer.with_name("trusted.pem"))
    return trusted


@contextmanager
def squid(origin: Origin, folder: Path, peeks: bool = False) -> Iterator[Proxy]:
    """Unless it `peeks`, it bumps at CONNECT, which lets it pool its upstream connections."""
    port = free_port()
    route = Route(origin, port, _authority(folder / "signer.pem"), _PLACEHOLDER)
    # Squid will not run as root.
    user = pwd.getpwuid(os.geteuid()) if os.geteuid() else pwd.getpwnam("nobody")
    certgen = program("security_file_certgen")
    (folder / "hosts").write_text(f"{LOOPBACK} {' '.join(HOSTS)}\n")
    (folder / "allowed").write_text("\n".join(_ALLOWED) + "\n")
    (folder / "origin.pem").write_bytes(origin.ca_file.read_bytes())
    (folder / "squid.conf").write_text(
        _SQUID.format(
            loopback=LOOPBACK,
            port=port,
            peek=_PEEK if peeks else "",
            folder=folder,
            certgen=certgen,
            origin_ca=folder / "origin.pem",
            api=" ".join(SECRET_HOSTS),
            relay=RELAY,
            secret=origin.secret,
            user=user.pw_name,
        )
    )
    create = [certgen, "-c", "-s", str(folder / "certificates"), "-M", "16MB"]
    subprocess.run(create, check=True, capture_output=True)
    for path in (folder, *folder.rglob("*")):
        os.chown(path, user.pw_uid, -1)
    # The service name keeps its shared memory apart from any other Squid's.
    command = [program("squid"), "-N", "-d1", "-n", f"bench{port}"]
    command += ["-f", str(folder / "squid.conf")]
    with running(command, folder / "squid.out", PROXY_CORES, stop=signal.SIGINT) as process:
        process.wait_for_port(port)
        yield Proxy(route, process, folder / "access.log")


@contextmanager
def sandbox_runtime(origin: Origin, folder: Path) -> Iterator[Proxy]:
    if not SANDBOX_RUNTIME.exists():
        raise BenchError("sandbox-runtime is not installed; scripts/install-vendors fetches it")
    port, log = free_port(), folder / "access.log"
    authority = trustme.CA(key_type=trustme.KeyType.RSA)  # It signs with no other kind.
    authority.cert_pem.write_to_path(ca_file := folder / "trusted.pem")
    authority.private_key_pem.write_to_path(key_file := folder / "key.pem")
    job = {
        "package": SANDBOX_RUNTIME,
        "port": port,
        "allowed": _ALLOWED,
        "relay": RELAY,
        "secret_hosts": SECRET_HOSTS,
        "secret": origin.secret,
        "placeholder": _PLACEHOLDER,
        "ca": ca_file,
        "key": key_file,
        "origin_ca": origin.ca_file,
        "log": log,
    }
    command = [program("node"), str(Path(__file__).with_name("sandbox_runtime.mjs"))]
    env = {"BENCH_JOB": json.dumps(job, default=str), "TMPDIR": str(folder)}
    with running(command, folder / "sandbox-runtime.out", PROXY_CORES, env) as process:
        process.wait_for_port(port)
        yield Proxy(Route(origin, port, ca_file, _PLACEHOLDER), process, log)


@contextmanager
def mitmdump(origin: Origin, folder: Path) -> Iterator[Proxy]:
    port = free_port()
    route = Route(origin, port, _authority(folder / "mitmproxy-ca.pem"), _PLACEHOLDER)
    log = folder / "access.log"
    command = [program("mitmdump"), "--quiet", "--listen-host", LOOPBACK]
    command += ["--listen-port", str(port), "--ignore-hosts", RELAY]
    command += ["--scripts", str(Path(__file__).with_name("mitmdump_addon.py"))]
    for option in (
        f"confdir={folder}",
        f"ssl_verify_upstream_trusted_ca={origin.ca_file}",
        "connection_strategy=lazy",
    ):
        command += ["--set", option]
    job = {"allowed": _ALLOWED, "api": SECRET_HOSTS, "secret": origin.secret, "log": str(log)}
    env = {"BENCH_JOB": json.dumps(job)}
    with running(command, folder / "mitmdump.out", PROXY_CORES, env) as process:
        process.wait_for_port(port)
        yield Proxy(route, process, log)
