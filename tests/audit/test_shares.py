"""One sandbox of a gateway cannot block the log, or push the others' history out of it."""

import asyncio
import math
import os

import pytest

from gatekeeper.audit import shares
from gatekeeper.audit.lines import terminal_line
from gatekeeper.audit.logs import Logs
from gatekeeper.audit.recorder import Recorder
from gatekeeper.limits import MIB, Limits
from tests.audit.events import event, in_loop, logged, parsed, read_back, refusal, total
from tests.audit.test_outages import open_reader

SENT = {"secrets": ("KEY",), "secrets_sent": ("KEY",)}
KINDS = [
    lambda **fields: event(bytes_sent=1, **fields),
    lambda **fields: event(**SENT, **fields),
    lambda **fields: refusal(secrets=("KEY",), secrets_sent=(), flagged=True, **fields),
    refusal,
]


def shared(log, rate=16 * 1024, room=math.inf, uids=("one", "two"), **limits):
    recorder = Recorder(log, Limits(**limits))
    recorder.share_between_sandboxes(accounts := shares.LogShares(rate, room))
    accounts.note_sandboxes(uids)
    return recorder


async def flood(recorder, sandboxes=1):
    """20,000 events with 3.8 KB paths, and 100 of a quiet sandbox among them."""
    for n in range(20_000):
        noisy = f"noisy{n // 4 % sandboxes}"
        recorder.record(KINDS[n % 4](sandbox=noisy, path=f"/{n}/" + "a" * 3800))
        if n % 200 == 0:
            recorder.record(event(sandbox="quiet", path=f"/{n}"))
            await asyncio.sleep(0)
            assert recorder.healthy


def assert_complete(lines):
    quiet = [line["path"] for line in lines if line["sandbox"] == "quiet"]
    assert quiet == [f"/{n}" for n in range(0, 20_000, 200)]
    assert total(lines) == 20_100
    assert total(line for line in lines if line["verdict"] == "deny") == 10_000
    assert total(line for line in lines if line.get("flagged")) == 5000
    assert sum(line.get("bytes_sent", 0) for line in lines) == 5000
    sent = [line for line in lines if line.get("secrets_sent")]
    assert total(sent) == 5000 and {line["host"] for line in sent} == {"api.test"}


@in_loop
async def test_a_flood_rotates_nothing_away(tmp_path):
    recorder = shared(tmp_path / "log", room=20 * MIB, audit_file_bytes=10 * MIB, audit_files=1)
    await flood(recorder)
    recorder.close()
    assert_complete(logged(tmp_path / "log"))


@in_loop
async def test_floods_do_not_block_a_collector_that_is_behind(tmp_path):
    for sandboxes in (1, 50):
        os.mkfifo(fifo := tmp_path / f"fifo{sandboxes}")
        reader, recorder = open_reader(fifo), shared(fifo)
        await flood(recorder, sandboxes)
        assert recorder._log._spool.backlog < 6 * MIB
        with reader:
            reading = asyncio.get_running_loop().run_in_executor(None, reader.read)
            assert recorder.close() == 0
            assert_complete(parsed(await reading))


@pytest.mark.parametrize(
    ("uids", "room", "whole"), [(["a"], 4000, True), ("ab", math.inf, True), ("ab", 4000, False)]
)
def test_paths_are_lost_only_where_another_sandboxs_history_is_at_stake(
    tmp_path, uids, room, whole
):
    async def write():
        recorder = shared(tmp_path / "log", rate=1, room=room, uids=uids)
        for uid in uids:  # Two teams' sandboxes of one name have a share each.
            for n in range(100 if uid == "a" else 1):
                recorder.record(event(uid=uid, path=f"/{n}/" + "x" * 200, **SENT))
        recorder.close()

    asyncio.run(write())
    lines = logged(tmp_path / "log")
    uncut = [line["uid"] for line in lines if len(line.get("path") or "") > 200]
    assert (uncut.count("a") == 100) == whole and uncut.count("b") == len(uids) - 1
    assert total(line for line in lines if line["secrets_sent"]) == 99 + len(uids)


def test_a_share_refills(monkeypatch):
    now = [0]
    monkeypatch.setattr(shares, "monotonic", lambda: now[0])
    log = shares.LogShares(10, 4000)
    log.charge("a", 4000 * shares.PART_OF_FILES + 50)
    assert log.is_over("a") and not log.is_over("b")
    now[0] = 6
    assert not log.is_over("a")


@in_loop
async def test_over_its_share_an_open_exchange_keeps_its_line_if_it_has_a_secret(tmp_path):
    recorder = shared(tmp_path / "log", rate=1, room=4000)
    recorder.record(event(path="a" * 3000, id="early", count=0))
    for count in (0, 1):
        recorder.record(event(id="secret", count=count, path="b" * 3000, **SENT))
        for n in range(50):
            recorder.record(event(id=f"plain{n}", count=count))
    recorder.record(event(id="early"))
    recorder.close()
    lines = logged(tmp_path / "log")
    assert [(line["id"], line.get("count", 1)) for line in lines] == [
        *(("early", 0), ("secret", 0), ("secret", 1), ("early", 1), ("plain0", 50))
    ]
    assert len(lines[1]["path"]) == shares.TEXT_CHARS


@in_loop
async def test_deleted_history_is_on_record_and_counts_as_no_event(tmp_path):
    recorder = Recorder(log := tmp_path / "log", Limits(audit_file_bytes=2000, audit_files=1))
    for n in range(30):
        recorder.record(event(port=n))
    recorder.close()
    notice = next(line for line in logged(log) if line["reason"] == "history_deleted")
    assert notice["count"] == 0 and "log.1, last written at 20" in notice["detail"]
    assert len(read_back(log)) == total(logged(log)) < 30
    logs = Logs([log])
    shown = b"".join(map(terminal_line, logs.in_time_order()))
    logs.close()
    assert b"history_deleted" in shown and b"open" not in shown
