"""The sweep's rows for commands. Python's start is part of each figure."""

import gzip
import shlex
import subprocess
from datetime import UTC, datetime, timedelta

from benchmarks.rules import entries
from benchmarks.sweep_rig import command, row
from gatekeeper.audit.lines import json_line
from gatekeeper.translate.table import DIALECTS
from tests.audit.events import event, refusal
from tests.support.gate import Gate


def _policy(n, edition=0):
    rest = "{host: api.service%d.test, methods: [GET, POST], paths: [/v1/items/*, /v%d/**]}"
    allow = entries(n // 2) + "".join(f"  - {rest % (k, 2 + edition)}\n" for k in range(n // 2))
    tests = "".join(f"  - allow: https://api.service{k}.test/v1/items/7\n" for k in range(n // 2))
    return f"version: 1\nallow:\n{allow}deny: [bad.team2.test]\ntests:\n{tests}"


def _with_params(n, edition=0):
    rule = "  - {host: api.service%d.test, paths: ['/repos/${repo}/**', '/v%d/${team}/*']}\n"
    return "params: [repo, team]\nallow:\n" + "".join(rule % (k, edition) for k in range(n))


START = datetime(2030, 1, 2, tzinfo=UTC)


def _log(n):
    for k in range(n):
        make = event if k % 10 else refusal
        yield json_line(
            make(
                time=START + timedelta(milliseconds=37 * k),
                host=f"api.service{k % 97}.test",
                method="GET",
                path=f"/v1/items/{k}",
                status=200 if k % 10 else 403,
                bytes_sent=300,
                bytes_received=k % 5000,
                duration_ms=12.5,
            )
        )


def _attempts(n):
    """The worst log for `report`: each event has a row of its own in four tables."""
    for k in range(n):
        who = {"sandbox": f"job-{k}", "host": f"h{k}.test", "secrets": ("API_KEY",)}
        when = START + timedelta(milliseconds=37 * k)
        yield json_line(refusal(time=when, method="GET", path=f"/{k}", flagged=True, **who))


FILES = {
    "policy.yaml": lambda n: _policy(n).encode(),
    "wider.yaml": lambda n: _policy(n, edition=1).encode(),
    "params.yaml": lambda n: _with_params(n).encode(),
    "params-wider.yaml": lambda n: _with_params(n, edition=1).encode(),
    "params-longer.yaml": lambda n: _with_params(n + 1).encode(),
    "audit.jsonl": lambda n: b"".join(_log(n)),
    "replica.jsonl.gz": lambda n: gzip.compress(b"".join(_log(n)), 1),
    "attempts.jsonl": lambda n: b"".join(_attempts(n)),
    "small.yaml": lambda _: _policy(200).encode(),
    "small-wider.yaml": lambda _: _policy(200, edition=1).encode(),
}


def run(rig, n, line, shows, codes=(0,)):
    words = shlex.split(line.format(resolver=rig.resolver.address))
    for name in FILES.keys() & words:
        (rig.folder / name).write_bytes(FILES[name](n))

    def job():
        assert shows in (printed := command(rig, *words, codes=codes)), printed[:2000]

    return job


RULES, EVENTS = (", N rules", 200), (", N events", 20_000)
CHANGED_PARAMS = ", N rules with params, all widened", 50
SAME_PARAMS = ", N rules with params, one removed", 50
TWO_LOGS = ", a plain and a gzipped log of N events", 20_000
ATTEMPTS = ", N flagged events, each of a new sandbox and host", 20_000
for title, (sized, size), line, shows, *codes in [
    ("--version", ("", 0), "", "gatekeeper"),
    ("--help", ("", 0), "", "witness"),
    ("policy init --offline", ("", 0), "", "allow"),
    ("policy schema", ("", 0), "", "properties"),
    ("policy check", RULES, "policy.yaml", "policy.yaml"),
    ("policy test", RULES, "policy.yaml", "pass"),
    ("policy explain", RULES, "policy.yaml https://api.service7.test/v2/a", "policy.yaml:"),
    ("policy diff", RULES, "policy.yaml wider.yaml", "service7.test", 1),
    ("policy diff --within", RULES, "policy.yaml wider.yaml", "service7.test", 1),
    ("policy diff", CHANGED_PARAMS, "params.yaml params-wider.yaml", "service7.test", 1),
    ("policy diff", SAME_PARAMS, "params-longer.yaml params.yaml", "service"),
    ("policy diff --replay", EVENTS, "audit.jsonl small.yaml small-wider.yaml", "events", 1),
    ("policy export --widen", RULES, "--to e2b policy.yaml", "service7.test", 1),
    ("policy learn", EVENTS, "audit.jsonl", "service7.test"),
    ("log", EVENTS, "audit.jsonl", "/v1/items/19999"),
    ("log --format json", EVENTS, "audit.jsonl", "/v1/items/19999"),
    ("log --denied", TWO_LOGS, "audit.jsonl replica.jsonl.gz", "/v1/items/19990"),
    ("report", EVENTS, "audit.jsonl", "api.service"),
    ("report --format json", ATTEMPTS, "attempts.jsonl", '"sandbox": "job-'),
    ("env", RULES, "--policy policy.yaml", "HTTPS_PROXY"),
    ("run", RULES, "--policy policy.yaml --resolver {resolver} -- echo inside", "inside"),
    ("verify --standalone", (", N rules", 10), "--policy policy.yaml", "import"),
    (
        "firewall",
        ("", 0),
        "sidecar --user 1337 --transparent 127.0.0.1:1 --dns 127.0.0.1:2",
        "drop",
    ),
]:
    options = {"line": f"{title} {line}", "shows": shows, "codes": codes or [0]}
    row(f"`{title}`{sized}", size, **options)(run)

row("`demo`, which runs `verify` and a witness", line="demo", shows="blocked")(run)


@row("`serve`, start and stop, N rules", 200)
def serve(rig, n):
    gate = Gate(rig.folder, _policy(n), resolver=rig.resolver, pki=rig.pki)
    rig.stack.callback(gate.close)

    def job():
        assert gate.start().stop() == 0

    return job


@row("`ca show`", before=["init"], step="show", roles=1)
@row("`ca retire`", before=["init", "prepare", "switch"], step="retire", roles=1)
@row("`ca switch`", before=["init", "prepare"], step="switch", roles=2)
@row("`ca prepare`", before=["init"], step="prepare", roles=2)
@row("`ca init`", before=[], step="init", roles=1)
def ca(rig, _, before, step, roles):
    def job():
        state = "--state-dir", rig.new_folder()
        with rig.uncounted():
            for earlier in before:
                command(rig, "ca", earlier, *state)
        assert command(rig, "ca", step, *state).count("SHA-256") == roles

    return job


@row("`policy diff --base`, N rules", 200)
def against_git(rig, n):
    (rig.folder / "old.yaml").write_text(_policy(n))
    git = "git", "-C", rig.folder, "-c", "user.name=sweep", "-c", "user.email=sweep@example.test"
    for step in "init", "add old.yaml", "commit -m Policy":
        subprocess.run([*git, *step.split()], check=True, capture_output=True)
    (rig.folder / "old.yaml").write_text(_policy(n, edition=1))
    return run(rig, n, "policy diff --base HEAD old.yaml", "service7.test", [1])


# What cannot be exported has to be written by hand: a head, a line for each name, and a tail.
HANDWRITTEN = {
    "smokescreen": ("version: v1\ndefault:\n action: enforce\n allowed_domains:\n", " - {}\n", ""),
    "squid": ("", "acl ok dstdomain -n .{}\n", "http_access allow ok\nhttp_access deny all\n"),
    "hosts": ("", "{}\n", ""),
}


def imported(rig, n, dialect):
    if dialect in HANDWRITTEN:
        first, each, last = HANDWRITTEN[dialect]
        text = first + "".join(each.format(f"www.team{k}.test") for k in range(n)) + last
    else:
        (rig.folder / "own.yaml").write_text(f"version: 1\nallow:\n{entries(n)}")
        line = f"policy export --to {_choosing(dialect)} own.yaml"
        text = command(rig, *line.split(), codes=(0, 1))
    (rig.folder / "theirs").write_text(text)
    return run(rig, n, f"policy import --from {_choosing(dialect)} theirs", _kept(dialect), [0, 1])


def _choosing(dialect):
    """Northflank's meaning is unconfirmed, so no rule is carried over without --widen."""
    return f"{dialect} --widen" if dialect == "northflank" else dialect


def _kept(dialect):
    return "11.0.10.0/24" if dialect == "kubernetes" else "team4.test"  # it has no names


for name in [name for name in DIALECTS if name not in HANDWRITTEN]:
    line = f"policy export --to {_choosing(name)}"
    row(f"`{line}`, N rules", 200, line=f"{line} policy.yaml", shows=_kept(name), codes=[1])(run)
for name, dialect in DIALECTS.items():
    size = 200 if dialect.max_entries is None else dialect.max_entries // 10
    row(f"`policy import --from {_choosing(name)}`, N rules", size, dialect=name)(imported)
