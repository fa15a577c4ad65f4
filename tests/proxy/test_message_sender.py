"""No WebSocket message holds up the event loop, and none leaves out of turn."""

import asyncio
import json
import threading
from unittest.mock import Mock

import pytest

from gatekeeper.exchange.protocols.llm.reader import PromptReader
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.request import RequestVerdict
from gatekeeper.exchange.websocket import FRAME_BYTES, Message, Messages, Swapper
from gatekeeper.limits import MIB
from gatekeeper.policy import Policy
from gatekeeper.proxy.message_sender import ON_LOOP_BYTES, MessageSender
from gatekeeper.reasons import Reason
from tests.exchange.driver import Driver, rule
from tests.support.waiting import DEADLINE
from tests.support.websocket import UPGRADE


def start(*texts):
    """Returns a stand-in for the transaction, and a sender that has been given the messages."""
    driver = Driver("1.1", allow=[rule(llm="openai"), "docs.example"])
    owner = Mock(exchange=driver.exchange(driver.head("GET", "/v1/responses", UPGRADE)))
    owner.exchange.judge()
    sender, client = MessageSender(owner, Swapper({}, MIB), asyncio.create_task), Messages(True, 0)
    sender.put(b"".join(client.write(Message(text, True)) for text in texts), True)
    return owner, sender


def prompt(size):
    return json.dumps({"input": "a" * size}).encode()


def frames(owner):
    return [call.args[0] for call in owner.send_piece.call_args_list]


def spy_on(monkeypatch, kind, name):
    """Lists, for each call of the method, whether it ran on the event loop."""
    on_loop, method = [], getattr(kind, name)

    def spy(*arguments):
        on_loop.append(threading.current_thread() is threading.main_thread())
        return method(*arguments)

    monkeypatch.setattr(kind, name, spy)
    return on_loop


def with_urls(count):
    return json.dumps({"urls": [f"https://docs.example/{n}" for n in range(count)]}).encode()


async def finished():
    await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()}, timeout=DEADLINE)


def test_a_large_message_is_read_in_a_thread_and_leaves_in_frames(monkeypatch):
    texts = [b"{}", prompt(600_000), b"{ }"]
    on_loop = spy_on(monkeypatch, PromptReader, "feed_message")

    async def scenario():
        owner, _ = start(*texts)
        await finished()
        return owner

    owner = asyncio.run(scenario())
    assert on_loop == [True, False, True]
    assert max(map(len, frames(owner))) < FRAME_BYTES + 20
    assert [each.content for each in Messages(True, MIB).feed(b"".join(frames(owner)))] == texts
    charges = [call.args[0] for call in owner.charge.call_args_list]
    assert min(charges[:-1]) > 600_000 and charges[-1] == 0


def test_many_urls_are_judged_in_a_thread(monkeypatch):
    async def scenario():
        owner, _ = start(with_urls(1), with_urls(20))
        await finished()
        assert len(frames(owner)) == 3

    on_loop = spy_on(monkeypatch, RequestVerdict, "judge_messages")
    asyncio.run(scenario())
    assert on_loop == [True, False]


def test_a_step_sends_one_message_and_only_while_the_origin_has_room():
    async def scenario():
        owner, sender = start(*[b"{}"] * 100)
        await asyncio.sleep(0)
        sender.pause(True)
        for _ in range(10):
            await asyncio.sleep(0)
        assert len(frames(owner)) == 1
        sender.pause(False)
        await finished()
        assert len(frames(owner)) == 101 and owner.send_piece.call_args.args == (b"", True)

    asyncio.run(scenario())


@pytest.mark.parametrize("change", ["policy", "end"])
def test_a_message_does_not_leave_after_a_change_while_it_was_read(change):
    async def scenario():
        owner, sender = start(prompt(ON_LOOP_BYTES))
        await asyncio.sleep(0)
        if change == "end":
            sender.cancel()
        else:
            owner.exchange.sandbox.adopt(Policy())
            owner.apply_new_policy.side_effect = Refusal(Reason.REVOKED)
        await finished()
        assert not frames(owner) and owner.crashed.called == (change == "policy")

    asyncio.run(scenario())
