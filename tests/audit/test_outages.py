"""A log that cannot be written, and one that several processes write."""

import asyncio
import os
import subprocess
import sys
import textwrap

import pytest

from gatekeeper.audit import log_writer
from gatekeeper.audit.recorder import Recorder
from gatekeeper.limits import Limits
from tests.audit.events import event, in_loop, logged, parsed, total, until
from tests.support.programs import CHECKOUT
from tests.support.waiting import DEADLINE

PRELUDE = """
import asyncio, os, resource, sys, uvloop
from pathlib import Path
from gatekeeper.audit.recorder import Recorder
from gatekeeper.limits import Limits
from tests.audit.events import event, until
log = Path(sys.argv[1]) if sys.argv[1:] else None
"""


def python(script, *args, **options):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *args]
    return subprocess.Popen(command, cwd=CHECKOUT, **options)


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


def open_reader(fifo):
    reader = open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb")  # noqa: SIM115
    os.set_blocking(reader.fileno(), True)
    return reader


async def recover(recorder, reader):
    reading = asyncio.create_task(asyncio.to_thread(reader.read))
    try:
        await until(lambda: recorder.healthy)
    finally:
        recorder.close()
    with reader:
        return parsed(await reading)


@pytest.mark.parametrize("through", ["file", "stdout"])
def test_a_full_disk_tears_no_line_and_loses_no_event(tmp_path, through):
    # A file size limit cuts a write short, and fails the next, just as a full disk does.
    script = """
        async def main():
            recorder = Recorder(log, Limits())
            _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, most))
            for n in range(50):
                recorder.record(event(port=n))
            await until(lambda: not recorder.healthy)
            await until(lambda: Path(os.environ["LOG"]).read_bytes().endswith(b"}\\n"))
            recorder.record(event(port=50))
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
            await until(lambda: recorder.healthy)
            recorder.close()
        uvloop.run(main())
    """
    log = tmp_path / "log"
    with open(log, "wb") as out:
        args = [log] if through == "file" else []
        child = python(script, *args, stdout=out, stderr=subprocess.PIPE, env={"LOG": str(log)})
    said = child.communicate(timeout=DEADLINE * 2)[1].decode()
    assert child.returncode == 0, said
    assert [line["port"] for line in logged(log)] == list(range(51))
    assert said.count("cannot be written (File too large); refusing new traffic") == 1
    assert said.count("is being written again") == 1


@in_loop
async def test_a_closed_pipe_is_unhealthy_until_it_has_a_reader_again(fifo):
    with open_reader(fifo):
        recorder = Recorder(fifo, Limits())
    recorder.record(event(port=1))
    await until(lambda: not recorder.healthy)
    assert [line["port"] for line in await recover(recorder, open_reader(fifo))] == [1]


@in_loop
async def test_reopening_a_pipe_does_not_end_its_reader(fifo):
    with open_reader(fifo) as reader:
        recorder = Recorder(fifo, Limits())
        reading = asyncio.create_task(asyncio.to_thread(reader.read))
        for _ in range(50):
            recorder.reopen()
            recorder.record(event())
            await asyncio.sleep(0.001)
        recorder.close()
        assert len(parsed(await reading)) == 50


@in_loop
async def test_a_stalled_reader_costs_bounded_memory_and_no_count(fifo):
    reader = open_reader(fifo)
    recorder = Recorder(fifo, Limits())
    for n in range(20_000):
        recorder.record(event(path=f"/{n}/" + "a" * 2000, bytes_sent=3, secrets=("KEY",)))
    await until(lambda: not recorder.healthy)
    lines = await recover(recorder, reader)
    assert len(lines) * 2000 < log_writer.BACKLOG_BYTES
    assert total(lines) == 20_000
    assert sum(line["bytes_sent"] for line in lines) == 60_000
    assert (lines[-1]["host"], lines[-1]["secrets"]) == ("api.test", ["KEY"])


@in_loop
async def test_a_small_backlog_that_never_moves_is_unhealthy_too(fifo, monkeypatch):
    monkeypatch.setattr(log_writer, "STALL_SECONDS", 0.2)
    reader = open_reader(fifo)
    recorder = Recorder(fifo, Limits())
    for _ in range(1000):
        recorder.record(event())
    await until(lambda: not recorder.healthy)
    assert len(await recover(recorder, reader)) == 1000


@in_loop
async def test_closing_on_a_dead_log_says_what_was_lost(fifo, monkeypatch, capfd):
    monkeypatch.setattr(log_writer, "CLOSE_SECONDS", 0.3)
    with open_reader(fifo):
        recorder = Recorder(fifo, Limits())
    for _ in range(3):
        recorder.record(event())
    recorder.close()
    await until(lambda: "3 lines were never written" in capfd.readouterr().err)


@in_loop
async def test_a_rotation_that_keeps_failing_destroys_no_history(tmp_path, monkeypatch):
    log = tmp_path / "log"
    log.with_name("log.1").write_text('{"port":0}\n')
    replace, refused = os.replace, []

    def pinned(source, target):  # as for a file that is a mount point
        if source == str(log) and len(refused) < 4:
            refused.append(source)
            raise OSError(16, "Device or resource busy")
        replace(source, target)

    monkeypatch.setattr(os, "replace", pinned)
    recorder = Recorder(log, Limits(audit_file_bytes=1, audit_files=2))
    recorder.record(event(port=1))
    recorder.record(event(port=2))
    await until(lambda: not recorder.healthy)
    await until(lambda: recorder.healthy)
    recorder.close()
    assert [line["port"] for line in logged(log)] == [0, 1, 2]


@pytest.mark.parametrize("through", ["file", "pipe", "stdout"])
def test_workers_that_share_a_log_lose_and_mix_nothing(tmp_path, through):
    script = """
        async def work(name):
            recorder = Recorder(log, Limits(audit_file_bytes=200_000, audit_files=100))
            for n in range(1500):
                recorder.record(event(sandbox=name, port=n, path="a" * (n * 7 % 2500)))
                if n % 100 == 0:
                    await asyncio.sleep(0.01)
            recorder.close()
        for name in "abc":
            if os.fork() == 0:
                uvloop.run(work(name))
                os._exit(0)
        sys.exit(any([os.wait()[1] for _ in "abc"]))
    """
    log = tmp_path / "log"
    with open(log, "wb") as out:
        args = [log] if through == "file" else []
        child = python(script, *args, stdout=subprocess.PIPE if through == "pipe" else out)
    piped, _ = child.communicate(timeout=DEADLINE * 2)
    assert child.returncode == 0
    lines = parsed(piped) if through == "pipe" else logged(log)
    for name in "abc":
        assert [line["port"] for line in lines if line["sandbox"] == name] == list(range(1500))
    if through == "file":
        assert all(197_000 < file.stat().st_size <= 200_000 for file in tmp_path.glob("log.*"))
