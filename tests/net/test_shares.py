"""The scheduler and the sharing of capacity, on a clock that only the steps move."""

import asyncio
import gc
import weakref
from unittest.mock import Mock

import pytest

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import MIB, Limits
from gatekeeper.net import shares
from gatekeeper.net.shares import Scheduler, create_task
from gatekeeper.net.stream import Stream
from gatekeeper.proxy import capacity
from gatekeeper.proxy.budgets import MemoryBudget
from gatekeeper.proxy.capacity import Capacity


class Steps(list):
    now = 0.0

    def make(self, name, seconds=0.002):
        def step():
            self.now += seconds
            self.append(name)

        return step

    async def until(self, count):
        async with asyncio.timeout(30):
            while len(self) < count:
                await asyncio.sleep(0)


@pytest.fixture
def steps(monkeypatch):
    steps = Steps()
    monkeypatch.setattr(shares, "perf_counter", lambda: steps.now)
    return steps


def accounts(scheduler, count):
    return [scheduler.account(object()) for _ in range(count)]


def test_a_quiet_account_passes_all_that_a_noisy_one_has_queued(steps):
    async def scenario():
        noisy, quiet = accounts(Scheduler(), 2)
        for _ in range(100):
            noisy.run(steps.make("noisy"))
        assert len(steps) == 6  # These have used up the turn.
        await steps.until(20)
        before = len(steps)
        quiet.run(steps.make("quiet"))
        await steps.until(101)
        assert steps.index("quiet") <= before + 1

    asyncio.run(scenario())


def test_busy_accounts_get_equal_time_whatever_their_steps_cost(steps):
    async def scenario():
        costly, cheap = accounts(Scheduler(), 2)
        for _ in range(400):
            costly.run(steps.make("costly", 0.004))
            cheap.run(steps.make("cheap", 0.001))
        await steps.until(250)
        assert 45 <= steps[:250].count("costly") <= 55

    asyncio.run(scenario())


def test_accounts_that_skip_the_queue_cannot_keep_it_waiting(steps, monkeypatch):
    async def scenario():
        def pause(seconds, *resume):
            if len(steps) < 100:
                scheduler.account(object()).run(steps.make("newcomer", 0.03))
            loop.call_soon(*resume)

        monkeypatch.setattr(loop := asyncio.get_running_loop(), "call_later", pause)
        noisy, quiet = accounts(scheduler := Scheduler(), 2)
        noisy.run(steps.make("noisy", 0.03))
        quiet.spend(0)
        quiet.run(steps.make("quiet"))
        await steps.until(3)
        assert steps[:3] == ["noisy", "newcomer", "quiet"]

    asyncio.run(scenario())


def test_a_sandbox_that_closes_all_its_connections_keeps_its_debt(steps):
    async def scenario():
        [busy], noisy = accounts(scheduler := Scheduler(), 1), object()
        for _ in range(10):
            busy.run(steps.make("busy"))
        scheduler.account(noisy).spend(1)
        scheduler.account(object()).spend(0)
        scheduler.account(noisy).run(steps.make("noisy"))
        await steps.until(11)
        assert steps[-1] == "noisy"

    asyncio.run(scenario())


def test_the_tasks_that_a_task_starts_wait_in_its_account_too(steps):
    async def work(name):
        steps.make(name)()

    async def flood():
        await asyncio.gather(*(create_task(work("noisy")) for _ in range(100)))

    async def scenario():
        noisy, quiet = accounts(Scheduler(), 2)
        flooding = create_task(flood(), noisy)
        await steps.until(1)
        await create_task(work("quiet"), quiet)
        await flooding
        assert steps.index("quiet") < 10 and len(steps) == 101

    asyncio.run(scenario())


def test_what_a_task_leaves_behind_does_not_keep_its_payer_alive():
    class Transaction:
        account = Scheduler().account(object())

    async def set_timer():
        return asyncio.get_running_loop().call_later(3600, print)

    async def scenario():
        gone = weakref.ref(payer := Transaction())
        timer = await create_task(set_timer(), payer)
        del payer
        await asyncio.sleep(0)
        gc.collect()
        assert gone() is None
        timer.cancel()

    asyncio.run(scenario())


class Holder:
    evicted = False

    def __init__(self, account, mib=0):
        self.account, self.size = account, mib * MIB
        account.hold(self, 1)

    def memory(self):
        return self.size

    def evict(self, error):
        self.evicted = True
        self.account.release(self)


def test_the_largest_connections_of_the_largest_account_give_way_for_memory():
    noisy, quiet = accounts(scheduler := Scheduler(), 2)
    limits = Capacity(scheduler, Limits(), MemoryBudget(0))
    holders = [Holder(quiet, 100), Holder(noisy, 90), Holder(noisy, 60), Holder(noisy, 60)]
    assert limits.reclaim_memory() == 10 * MIB
    holders.append(Holder(quiet, 20))

    async def scenario():
        seen = asyncio.get_running_loop().create_future()
        noisy.enqueue(lambda: seen.set_result(holders[1].evicted))
        assert limits.reclaim_memory() == limits.reclaim_memory() == 80 * MIB
        assert await seen  # The eviction comes before the account's other steps.

    asyncio.run(scenario())
    assert [each.evicted for each in holders] == [False, True, False, False, False]


def test_the_largest_account_gives_way_for_descriptors_or_is_refused(monkeypatch):
    monkeypatch.setattr(capacity, "room_for_traffic", lambda: 16)
    noisy, quiet = accounts(scheduler := Scheduler(), 2)
    limits, holders = (
        Capacity(scheduler, Limits(), MemoryBudget(0)),
        [Holder(noisy) for _ in range(15)],
    )
    with pytest.raises(Refusal, match="too_many_connections"):
        limits.require_descriptor(noisy)
    limits.require_descriptor(quiet)
    assert [each.evicted for each in holders] == [False] * 14 + [True]


def test_the_only_sandbox_of_a_gate_gives_way_to_nobody():
    only = (scheduler := Scheduler()).account(object(), has_neighbours=False)
    limits, holder = Capacity(scheduler, Limits(), MemoryBudget(0)), Holder(only, 1000)
    limits.reclaim_memory()
    limits.require_descriptor(only, connections=Limits().connections)
    assert not holder.evicted


def test_room_is_kept_for_a_copy_of_the_largest_held_body():
    limits = Capacity(Scheduler(), Limits(), budget := MemoryBudget(256 * MIB))
    budget.add("a sandbox", "a prompt", 100 * MIB)
    budget.add("a sandbox", "a smaller prompt", 50 * MIB)
    assert limits.reclaim_memory() == 220 * MIB


def test_input_that_a_closing_stream_discards_also_waits_for_its_turn():
    async def scenario():
        [account], transport = accounts(Scheduler(), 1), Mock(**{"is_closing.return_value": False})
        (stream := Stream(Mock(), 1, account)).connection_made(transport)
        stream.close(linger=True)
        stream.data_received(bytes(MIB))
        assert account.used and transport.pause_reading.called
        assert not transport.resume_reading.called
        await asyncio.sleep(0)
        assert transport.resume_reading.called

    asyncio.run(scenario())


def test_a_sandbox_that_is_alone_waits_for_nothing_while_its_turns_are_short(steps):
    async def scenario():
        [lone] = accounts(Scheduler(), 1)
        for count in range(1, 101):
            lone.run(steps.make("lone", 0.001))
            assert len(steps) == count
            await asyncio.sleep(0)

    asyncio.run(scenario())


def test_reads_are_cut_up_beside_a_neighbour_and_after_a_slow_step(steps):
    async def pieces(account):
        receiver, transport = Mock(), Mock(**{"is_closing.return_value": False})
        (stream := Stream(receiver, 1, account)).connection_made(transport)
        stream.data_received(data := bytes(range(256)) * 1000)
        async with asyncio.timeout(30):
            while account.queue:
                await asyncio.sleep(0)
        received = [call.args[0] for call in receiver.received.call_args_list]
        assert b"".join(received) == data
        return max(map(len, received))

    async def scenario():
        lone, other = accounts(Scheduler(), 2)
        assert await pieces(lone) == 256_000
        lone.run(steps.make("slow", 0.1))
        assert await pieces(lone) == 64 * 1024
        steps.now += 21
        assert await pieces(lone) == 256_000
        other.run(steps.make("other"))
        assert await pieces(lone) == 16 * 1024

    asyncio.run(scenario())


@pytest.mark.parametrize("turns", [0, 1, 3], ids=["unstarted", "queued", "running"])
def test_a_cancelled_task_ends_its_work(steps, turns):
    async def scenario():
        [account] = accounts(Scheduler(), 1)
        account.run(steps.make("uses up the turn", 0.1))
        task = create_task(work := asyncio.sleep(3600), account)
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and work.cr_frame is None

    asyncio.run(scenario())
