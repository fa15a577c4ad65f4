"""The sweep's rows for verifying and filtering the log, and for sending events elsewhere."""

from contextlib import closing
from datetime import timedelta

from benchmarks.sweep_commands import START
from benchmarks.sweep_rig import KIB, ask, command, expect, prose, row
from gatekeeper.audit.chain import Chain, signing_key
from gatekeeper.audit.lines import json_line
from gatekeeper.audit.sinks import open_sink
from gatekeeper.limits import Limits
from gatekeeper.state import placeholder_key
from tests.audit.events import event
from tests.support.gate import Gate
from tests.support.waiting import wait_for
from tests.support.wire import Reply

BATCH = 100


def _line(k):
    return json_line(
        event(
            time=START + timedelta(milliseconds=37 * k),
            host=f"api.service{k % 97}.test",
            method="GET",
            path=f"/v1/items/{k}",
            status=200,
            secrets=(f"KEY_{k % 97}",),
            labels={"team": f"team-{k % 97}"},
        )
    )


def _signed_log(rig, n):
    """A state folder, which also holds a log as a gate leaves it when it stops."""
    folder = rig.new_folder()
    chain = Chain(signing_key(placeholder_key(folder)), folder)
    with closing(open_sink(folder / "audit.jsonl", Limits(), chain)) as sink:

        def write(lines):
            while lines:
                lines = lines[sink.write(lines) :]

        for first in range(0, n, BATCH):
            write(b"".join(map(_line, range(first, first + BATCH))))
        write(chain.leave())
    return folder


@row("`log --host`, N events", 20_000, option="--host=api.service7.test")
@row("`log --label`, N events", 20_000, option="--label=team=team-7")
@row("`log --secret`, N events", 20_000, option="--secret=KEY_7")
def filtered(rig, n, option):
    log = rig.once(_signed_log, n) / "audit.jsonl"

    def job():
        assert len(command(rig, "log", log, option).splitlines()) == len(range(7, n, 97))

    return job


@row("`log --verify`, N events", 20_000)
def verify(rig, n):
    folder = rig.once(_signed_log, n)
    return lambda: command(rig, "log", "--verify", folder / "audit.jsonl", "--state-dir", folder)


@row("`--otlp`: N requests, until the collector has them", 100)
def otlp(rig, n):
    origin, collector = rig.origins.https(), rig.origins.http(lambda _: Reply(b""))
    gate = rig.own(Gate, {"allow": [origin.rule()]}, f"--otlp=http://127.0.0.1:{collector.port}")

    def collected():
        return collector.received.count(b"gatekeeper.verdict")

    def job():
        before = collected()
        ask(gate.open(origin), n)
        wait_for(lambda: collected() == before + n)

    return job


@row("Addon `record`: N KiB each way", 16)
def record(rig, n):
    data = prose(n * KIB)
    origin = rig.origins.https(lambda _: Reply(data))
    gate = rig.own(Gate, {"allow": [origin.rule()]}, "--addon=record")
    client = gate.open(origin)

    def recorded():
        return sum(file.stat().st_size for file in gate.state_dir.glob("recordings/*.har"))

    def job():
        before = recorded()
        expect(client.request("POST", "/", {}, data), data)
        wait_for(lambda: recorded() > before + 2 * len(data))

    return job
