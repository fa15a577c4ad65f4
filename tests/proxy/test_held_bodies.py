"""Once a held body no longer counts against held_total_bytes, it is out of memory too."""

import asyncio
import gc
import json
import threading
import tracemalloc
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.message import NO_FIELDS, RequestHead, ResponseHead, pack
from gatekeeper.exchange.protocols.strict import load_json
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.limits import MIB, Limits
from gatekeeper.policy import loads
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.large_body import LARGE_BODY_BYTES
from gatekeeper.proxy.offload import run_in_thread
from gatekeeper.proxy.transaction import HttpTransaction
from gatekeeper.proxy.transaction_state import TransactionState
from gatekeeper.reasons import Reason
from tests.support.waiting import DEADLINE

POLICY = "allow: [{host: api.test, mcp: {tools: [read]}}]"
PROMPTS = "allow: [{host: api.test, llm: openai}, docs.test]"
REQUESTS = 4


class Side:
    """A client or an origin that takes whatever it is sent, and keeps none of it."""

    address = None

    def __getattr__(self, name):
        return lambda *_, **__: None


class Worker:
    def __init__(self, policy=POLICY):
        self.reasons = []
        self.sandbox = SandboxIdentity("job", loads(policy), b"key")
        recorder = SimpleNamespace(healthy=True, record=lambda e: self.reasons.append(e.reason))
        self.gate = Gate(Limits(held_body_bytes=16 * MIB), recorder, None, None, None, None)

    def take(self, *_):
        return Side()

    def post(self, name, size=MIB):
        call = {"name": name, "arguments": {"text": "a" * size}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        return self.send(b"/mcp", json.dumps(message))

    def send(self, path, body):
        fields = [(b"Host", b"api.test"), (b"Content-Type", b"application/json")]
        request = RequestHead(b"POST", path, "2", pack(fields), None)
        client_info = ClientInfo("127.0.0.1", self.sandbox, "https", "api.test", 443)
        transaction = HttpTransaction(self.gate, self, client_info, Side(), request)
        transaction.start()
        transaction.request_body(body.encode(), True)
        return transaction

    async def settle(self):
        await asyncio.sleep(0)  # the transactions take their places in the queue
        for _ in range(2):  # the thread lets go of a job as it takes the next
            await run_in_thread(self.sandbox, lambda: None)


@pytest.fixture
def kept():
    """The bytes still allocated. A worker collects cycles only every ten seconds or more."""
    load_json(b'["%b"]' % (b"a" * MIB))  # the first long one builds a decoder, which stays
    gc.disable()
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    gc.enable()


def test_bodies_of_requests_that_are_reset_while_they_wait_to_be_read(kept):
    async def scenario(worker):
        go = threading.Event()
        busy = asyncio.create_task(run_in_thread(worker.sandbox, lambda: go.wait(DEADLINE)))
        transactions = [worker.post("read") for _ in range(REQUESTS)]
        await asyncio.sleep(0)
        waiting = kept()
        while transactions:
            transactions.pop().stop(Refusal(Reason.CLIENT_CLOSED))
        go.set()
        await busy
        await worker.settle()
        assert worker.reasons == ["client_closed"] * REQUESTS
        assert waiting > REQUESTS * MIB and kept() < MIB

    asyncio.run(scenario(Worker()))


@pytest.mark.parametrize(
    ("name", "reason"), [("write", "action_not_allowed"), (None, "body_unreadable")]
)
def test_bodies_that_are_refused(kept, name, reason):
    async def scenario(worker):
        for _ in range(REQUESTS):
            worker.post(name)
        await worker.settle()
        assert worker.reasons == [reason] * REQUESTS
        assert kept() < MIB

    asyncio.run(scenario(Worker()))


def test_bodies_whose_responses_go_on(kept):
    async def scenario(worker):
        transactions = [worker.post("read") for _ in range(REQUESTS)]
        await worker.settle()
        for transaction in transactions:
            transaction.response_head(ResponseHead(200, b"OK", "2", NO_FIELDS))
        assert worker.gate.activities == set(transactions)
        assert kept() < MIB

    asyncio.run(scenario(Worker()))


def prompt(*urls):
    return b"/v1/responses", json.dumps({"urls": urls})


def test_the_urls_of_a_prompt_count_for_as_long_as_they_are_kept():
    async def scenario(worker):
        urls = (f"https://docs.test/{n}/" + "a" * 10_000 for n in range(100))
        transaction = worker.send(*prompt(*urls))
        await worker.settle()
        transaction.response_head(ResponseHead(200, b"OK", "2", NO_FIELDS))
        assert worker.gate.budget.total == 0 and transaction.buffered() > 1_000_000

    asyncio.run(scenario(Worker(PROMPTS)))


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("last", ["docs.test", "forbidden.test"])
def test_a_small_prompt_with_many_urls_is_judged_in_a_thread(count, last):
    async def scenario(worker):
        worker.sandbox.meter = Mock()  # Only a gateway's sandboxes have one.
        urls = [f"https://docs.test/{n}" for n in range(count)]
        transaction = worker.send(*prompt(*urls, f"https://{last}/"))
        assert (transaction.state is TransactionState.PARSING_BODY) == (count == 20)
        async with asyncio.timeout(DEADLINE):
            while transaction.state is TransactionState.PARSING_BODY:
                await asyncio.sleep(0)
        is_sent = transaction.state is TransactionState.AWAITING_RESPONSE
        expected = (True, []) if last == "docs.test" else (False, ["action_not_allowed"])
        assert (is_sent, worker.reasons) == expected

    asyncio.run(scenario(Worker(PROMPTS)))


@pytest.mark.parametrize("stopped", [False, True])
def test_a_large_body_leaves_in_pieces_while_the_origin_has_room(stopped):
    async def let_the_loop_run():
        for _ in range(200):
            await asyncio.sleep(0)

    async def scenario(worker):
        def send_body(data, last, trailers):
            pieces.append((len(data), last))
            if len(pieces) == 2:
                transaction.origin_congested(True)

        pieces, origin = [], Side()
        origin.send_body, worker.take = send_body, lambda *_: origin
        transaction = worker.post("read", LARGE_BODY_BYTES)
        await worker.settle()
        await let_the_loop_run()
        assert len(pieces) == 2
        if stopped:
            transaction.stop(Refusal(Reason.REVOKED))
        transaction.origin_congested(False)
        await let_the_loop_run()
        if stopped:
            assert len(pieces) == 2
        else:
            sizes, ends = zip(*pieces, strict=True)
            assert sum(sizes) == transaction.exchange.sent and max(sizes) < MIB
            assert ends.index(True) == len(ends) - 1

    asyncio.run(scenario(Worker()))
