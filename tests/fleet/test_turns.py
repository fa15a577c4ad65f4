"""Sandboxes take turns at what lies outside a worker's loop, and tokens share the log."""

import asyncio
import json
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gatekeeper.approvals.waiters import Waiters
from gatekeeper.approvals.webhook import Webhook
from gatekeeper.control.audit import CallInfo, ControlLog, ControlReason
from gatekeeper.control.callers import OPERATOR, Caller
from gatekeeper.limits import Limits
from gatekeeper.net import shares
from gatekeeper.proxy.addons.thread import AddonThread
from tests.support.waiting import DEADLINE


def test_a_flood_of_notices_neither_delays_nor_pushes_out_anothers():
    sent = []

    def send(method, url, headers, body, seconds):
        sent.append(json.loads(body)["uid"])
        return SimpleNamespace(status=200)

    async def in_thread(work):
        work()

    async def scenario():
        webhook = Webhook("url", b"key", SimpleNamespace(send=send), None, in_thread)
        for uid in ["noisy"] * 100 + ["quiet"] + ["noisy"] * 300:
            entry = Mock(**{"shown.return_value": {"url": "", "fix": "", "uid": uid}})
            entry.question.uid = uid
            webhook.notify(entry)
        await asyncio.sleep(0)

    asyncio.run(scenario())
    assert sent == ["noisy", "quiet"] + ["noisy"] * 198


def test_a_sandbox_has_one_submission_at_the_queue_at_a_time():
    async def scenario():
        waiters, arrived, go = Waiters(DEADLINE, Mock()), [], asyncio.Event()

        async def link(submission):
            arrived.append(submission.question.uid)
            await go.wait()

        async def settle():
            for _ in range(100):
                await asyncio.sleep(0)

        waiters.link = link
        questions = [SimpleNamespace(uid=uid, key=n) for n, uid in enumerate("nnnnnq")]
        asking = asyncio.gather(*(waiters.ask(each, lambda: True) for each in questions))
        await settle()
        assert arrived == ["n", "q"]
        go.set()
        await settle()
        assert arrived == list("nqnnnn")
        asking.cancel()
        await asyncio.wait([asking])

    asyncio.run(scenario())


def test_sandboxes_take_turns_in_the_addon_thread(monkeypatch):
    thread, order, clock, go = AddonThread(), [], [0.0], threading.Event()
    monkeypatch.setattr(shares, "perf_counter", lambda: clock[0])

    def hook(name):
        order.append(name)
        clock[0] += 0.002

    async def scenario():
        async def call(name):
            shares.current_account.set(accounts[name])
            await thread.call(DEADLINE, hook, name)

        scheduler = shares.Scheduler()
        accounts = {name: scheduler.account(object()) for name in ("noisy", "quiet")}
        blocking = thread.call(DEADLINE, go.wait, DEADLINE)
        calls = asyncio.gather(blocking, *map(call, ["noisy"] * 50 + ["quiet"]))
        await asyncio.sleep(0)
        go.set()
        await calls

    asyncio.run(scenario())
    # The noisy one has had the turn in which it was still alone.
    assert len(order) == 51 and order.index("quiet") <= shares.LONE_TURN / 0.002 + 2


@pytest.mark.parametrize("status", [200, 404])
def test_a_token_that_floods_the_log_is_summed_up_and_others_are_not(status):
    events, noisy, quiet = [], Caller("noisy", Mock()), Caller("quiet", Mock())

    async def scenario():
        limits = Limits(audit_file_bytes=40_000, audit_share_bytes=1)
        log = ControlLog(Mock(record=events.append), Mock(), limits)
        for caller in [noisy, OPERATOR] * 100 + [quiet]:
            log.finish(CallInfo("client", "GET", "/" + "x" * 3000, caller, status))
        log.record(ControlReason.SANDBOX_REVOKED, CallInfo("client", "DELETE", "/a", noisy))
        log.close()

    asyncio.run(scenario())
    *lines, change, summary = (each for each in events if each.caller == "noisy")
    assert (len(lines), change.path, summary.count, summary.status) == (3, "/a", 97, status)
    assert sum(each.caller != "noisy" and bool(each.path) for each in events) == 101
