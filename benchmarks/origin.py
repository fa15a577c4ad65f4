"""nginx as the origin of four hosts, and the bodies that it serves."""

import base64
import gzip
import json
import random
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import trustme

from benchmarks.processes import LOAD_CORES, LOOPBACK, free_port, program, running

API = "api.bench.test"  # inspected; takes the secret, so the gate scrubs its answers
MODEL = "model.bench.test"  # the same, and the gate reads its prompts
FILES = "files.bench.test"  # inspected, no secret
RELAY = "relay.bench.test"  # not inspected
HOSTS = (API, MODEL, FILES, RELAY)
SECRET_HOSTS = (API, MODEL)
DOWNLOAD_MIB = 16

_WORDS = (
    "the a of to and in is for that with request sandbox token function returns error test file "
    "package version install build module value string import configuration dependency naïve"
)

_CONFIG = """
daemon off;
master_process off;
pid {folder}/nginx.pid;
error_log stderr;
events {{ worker_connections 16384; }}
http {{
    access_log off;
    client_body_temp_path {folder}/temp;
    proxy_temp_path {folder}/temp;
    fastcgi_temp_path {folder}/temp;
    uwsgi_temp_path {folder}/temp;
    scgi_temp_path {folder}/temp;
    client_body_buffer_size 1m;
    keepalive_requests 10000000;
    keepalive_timeout 600s;
    open_file_cache max=16;
    types {{ application/octet-stream bin; }}
    default_type application/json;
    map_hash_bucket_size 256;
    # A 200 from the API host proves that the real secret arrived.
    map "$host $http_authorization" $refused {{
        default 1;
        "{api} Bearer {secret}" 0;
        "{model} Bearer {secret}" 0;
        "{files} " 0;
        "{relay} " 0;
    }}
    server {{
        listen {loopback}:{port} ssl http2 backlog=4096;
        listen {loopback}:{http1_port} ssl backlog=4096;
        ssl_protocols TLSv1.3;
        ssl_ecdh_curve X25519;
        ssl_certificate {folder}/leaf.pem;
        ssl_certificate_key {folder}/leaf.pem;
        root {folder}/www;
        if ($refused) {{ return 401; }}
        # The mirror makes nginx read a posted body before it answers, as an API does.
        location = /v1/messages {{
            if ($arg_events) {{ rewrite ^ /v1/events last; }}
            mirror /sink;
            error_page 405 =200 /v1/models;
        }}
        location ~ ^/[0-9]+- {{ rewrite ^/[0-9]+-(.*) /$1 last; }}
        location /v1/models/ {{ try_files /v1/models =404; }}
        location = /sink {{ internal; return 204; }}
        location = /v1/echo {{ return 200 "$http_authorization"; }}
        location = /v1/events {{
            proxy_pass http://{loopback}:{events};
            proxy_pass_request_body off;
            proxy_buffering off;
        }}
        location = /package.json {{ add_header Content-Encoding gzip; }}
        location = /gzip.json {{ add_header Content-Encoding gzip; }}
        location = /zeros.json {{ add_header Content-Encoding gzip; }}
    }}
}}
"""


@dataclass(frozen=True)
class Origin:
    port: int
    http1_port: int
    events_port: int  # nginx fetches /v1/events from here
    ca_file: Path
    secret: str


def json_text(size: int) -> bytes:
    """Exactly `size` bytes of API-like JSON on one line: prose, ids, URLs and digests."""
    rng, words = random.Random(size), _WORDS.split()
    records: list[bytes] = []
    room = size - 2
    while True:
        record = json.dumps(
            {
                "id": f"msg_{rng.randbytes(12).hex()}",
                "created": rng.randrange(1_700_000_000, 1_800_000_000),
                "url": f"https://{FILES}/{'/'.join(rng.choices(words, k=3))}.tgz",
                "integrity": f"sha512-{base64.b64encode(rng.randbytes(64)).decode()}",
                "text": " ".join(rng.choices(words, k=rng.randrange(5, 60))) + ".\n",
            },
            ensure_ascii=False,
            separators=(",", ":"),
        ).encode()
        if (room := room - len(record) - 1) < 0:
            return (b"[" + b",".join(records) + b"]").ljust(size)
        records.append(record)


@cache
def bodies() -> dict[str, bytes]:
    text = json_text(DOWNLOAD_MIB << 20)
    return {
        "/v1/models": json_text(1024),
        "/v1/messages": json_text(1024),
        "/random.bin": random.Random(0).randbytes(DOWNLOAD_MIB << 20),
        "/text.json": text,
        "/gzip.json": gzip.compress(text, 4),
        "/package.json": gzip.compress(json_text(64 << 10)),
        "/pack.bin": random.Random(1).randbytes(20_000_000),
        "/wheel.bin": random.Random(2).randbytes(4_000_000),
        "/zeros.json": gzip.compress(bytes(30 << 20)),
    }


@contextmanager
def nginx(folder: Path) -> Iterator[Origin]:
    (folder / "www/v1").mkdir(parents=True)
    for path, body in bodies().items():
        (folder / f"www{path}").write_bytes(body)
    secret = f"sk-{secrets.token_urlsafe(48)}"
    origin = Origin(free_port(), free_port(), free_port(), folder / "ca.pem", secret)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(origin.ca_file)
    authority.issue_cert(*HOSTS).private_key_and_cert_chain_pem.write_to_path(folder / "leaf.pem")
    config = folder / "nginx.conf"
    config.write_text(
        _CONFIG.format(
            folder=folder,
            loopback=LOOPBACK,
            port=origin.port,
            http1_port=origin.http1_port,
            events=origin.events_port,
            secret=origin.secret,
            api=API,
            model=MODEL,
            files=FILES,
            relay=RELAY,
        )
    )
    command = [program("nginx"), "-e", "stderr", "-p", str(folder), "-c", str(config)]
    with running(command, folder / "nginx.out", LOAD_CORES) as process:
        process.wait_for_port(origin.port)
        yield origin
