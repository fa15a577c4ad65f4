"""Bodies that addons read whole, and their share of the memory budget."""

import time
from functools import partial

from mitmproxy import http

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.proxy.activities import RESTART
from gatekeeper.proxy.addons import codings
from gatekeeper.proxy.addons.hooks import BodyPlan, FlowHooks
from gatekeeper.proxy.body_queue import BodyQueue
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.interfaces import AddonTarget
from gatekeeper.proxy.offload import run_in_thread
from gatekeeper.reasons import Reason


class BufferedBodies:
    def __init__(self, gate: Gate, transaction: AddonTarget, hooks: FlowHooks) -> None:
        self._gate, self._transaction, self._hooks = gate, transaction, hooks
        self._charged: int | None = 0  # It is None once everything has been given back.

    def check_size(self, size: int, plan: BodyPlan) -> None:
        if size > self._gate.limits.addon_body_bytes:
            detail = f"{plan.readers[0]}: the body exceeds addon_body_bytes"
            raise Refusal(Reason.ADDON_CANNOT_READ, detail)

    async def read_into(self, message: http.Message, plan: BodyPlan, queue: BodyQueue) -> None:
        body = await self._read(plan, queue)
        with self._hooks.validating():
            coding = message.headers.get("content-encoding", "").lower()
        if body and coding not in codings.PLAIN:
            limit = self._gate.limits.addon_body_bytes
            measure = partial(codings.decoded_size, body, coding, limit)
            try:
                size = await run_in_thread(self._transaction.exchange.sandbox, measure)
            except codings.UndecodableBody as error:
                raise Refusal(Reason.ADDON_CANNOT_READ, f"{plan.readers[0]}: {error}") from None
            self.check_size(size, plan)
            self.charge(size)
        message.raw_content, message.timestamp_end = body, time.time()

    async def _read(self, plan: BodyPlan, queue: BodyQueue) -> bytes:
        body, last = bytearray(), False
        while not last:
            data, last = await queue.get()
            data = await self._hooks.filter(plan, data, last)
            self.check_size(len(body) + len(data), plan)
            self.charge(len(data))
            body += data
            self._transaction.deadline = RESTART
        return bytes(body)

    def charge(self, size: int) -> None:
        if self._charged is not None:
            self._gate.budget.charge(self._transaction.exchange.sandbox, self._transaction, size)
            self._charged += size

    def release(self) -> None:
        self.charge(-(self._charged or 0))
        self._charged = None
