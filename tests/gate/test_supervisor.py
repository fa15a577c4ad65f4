"""The channel between the supervisor and its children, and what the supervisor does with it."""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import contextmanager

from gatekeeper.server.channel import Channel
from tests.audit.events import in_loop, until
from tests.support.programs import CHECKOUT
from tests.support.waiting import DEADLINE


@contextmanager
def connected(handle):
    """Yields the calling end, and what the two ends were told as they closed."""
    loop, closed = asyncio.get_running_loop(), []
    near, far = socket.socketpair()
    with near, far:
        ends = Channel(loop, near, print, closed.append), Channel(loop, far, handle, closed.append)
        yield ends[0], closed
        for end in ends:
            end.close()


@in_loop
async def test_messages_keep_their_order_whatever_their_size():
    seen = []
    with connected(lambda message: seen.append(message) or len(message)) as (channel, _):
        messages = [bytes([n]) * size for n, size in enumerate([1, 3_000_000, 0, 70_000, 2])]
        channel.send(messages[0])
        answers = await asyncio.gather(*map(channel.call, messages[1:]))
        assert (seen, answers) == (messages, [3_000_000, 0, 70_000, 2])
        assert channel.backlog == 0


@in_loop
async def test_an_answer_waits_for_its_handler_and_holds_up_no_other():
    release = asyncio.Event()
    with connected(lambda message: release.wait() if message == "slow" else 7) as (channel, _):
        slow = channel.call("slow")
        assert await channel.call("quick") == 7 and not slow.done()
        release.set()
        assert await slow is True


@in_loop
async def test_a_handler_that_fails_acknowledges_nothing():
    with connected(lambda message: 1 / 0) as (channel, closed):
        calls = channel.call("first"), channel.call("second")
        await until(lambda: closed)
        assert isinstance(closed[0], ZeroDivisionError)
        assert not any(call.done() for call in calls)


# Two stand-in workers log each order that is a number as an event with that port.
SCRIPT = """
import asyncio, json, os, pathlib, signal, sys
from gatekeeper.audit.recorder import Recorder
from gatekeeper.limits import Limits
from gatekeeper.server import children
from gatekeeper.server.listeners import Listeners
from gatekeeper.server.supervisor import Supervisor
from gatekeeper.server.worker_process import worker_specs
from tests.audit.events import event, until

class Worker:
    def __init__(self, number, listeners):
        self.number, self.recorder = number, Recorder(pathlib.Path(sys.argv[1]), Limits())
    approvals = type("Waiters", (), {})
    async def start(self, metrics): pass
    async def stop(self, timeout, hurry): return not self.recorder.close()
    def put_in_force(self, order):
        if order == "hang" and self.number:
            os.kill(os.getpid(), signal.SIGSTOP)
        for _ in range({"hang": 0, 4: 1500}.get(order, 1)):
            self.recorder.record(event(port=order))

async def story():
    batches = []
    ports = lambda: [each.port for batch in batches for each in batch.events]
    await supervisor.order(1)
    await supervisor.subscribe(batches.append)
    await supervisor.order(2)
    await until(lambda: len(ports()) == 2)

    hung = supervisor._children[1]
    children.ANSWER_SECONDS = 2
    await supervisor.order("hang")
    children.ANSWER_SECONDS = 30
    killed = hung.process.exitcode
    await until(lambda: supervisor._children[1] is not hung)
    await supervisor.order(3)
    await until(lambda: len(ports()) == 4)
    before_flood = ports()

    await supervisor.order(4)
    await until(lambda: len(ports()) + sum(batch.dropped for batch in batches) == 3004)
    await supervisor.unsubscribe(batches.append)
    print(json.dumps([killed, before_flood, ports().count(4)]))
    os.kill(os.getpid(), signal.SIGTERM)

supervisor = Supervisor(worker_specs(Worker, [Listeners(), Listeners()], 1), 1)
sys.exit(not supervisor.run(lambda: None, story))
"""


def test_subscribers_get_events_and_a_worker_that_hangs_is_replaced(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "log"]
    output = subprocess.check_output(command, cwd=CHECKOUT, timeout=2 * DEADLINE)
    assert json.loads(output) == [-9, [2, 2, 3, 3], 2000]
