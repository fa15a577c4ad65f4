"""Bodies that addons read whole, and their share of the gate's held bytes."""

import asyncio
import time

from mitmproxy import http

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.proxy.gate import MOVED, Activity, Gate
from gatekeeper.proxy.mitm.addons import codings
from gatekeeper.proxy.mitm.addons.hooks import Hooks, Plan
from gatekeeper.proxy.mitm.addons.pipe import Pipe
from gatekeeper.reasons import Reason


class Held:
    def __init__(self, gate: Gate, activity: Activity) -> None:
        self._gate = gate
        self._errand = activity
        self._charged: int | None = 0  # None once it is all given back

    def check(self, size: int, plan: Plan) -> None:
        if size > self._gate.limits.addon_body_bytes:
            detail = f"{plan.readers[0]}: the body exceeds addon_body_bytes"
            raise Refusal(Reason.ADDON_CANNOT_READ, detail)

    async def gather(self, hooks: Hooks, plan: Plan, pipe: Pipe, message: http.Message) -> None:
        body = await self._read(hooks, plan, pipe)
        with hooks.reading():
            coding = message.headers.get("content-encoding", "").lower()
        if body and coding not in codings.PLAIN:
            limit = self._gate.limits.addon_body_bytes
            try:
                size = await asyncio.to_thread(codings.decoded_size, body, coding, limit)
            except codings.Unreadable as error:
                raise Refusal(Reason.ADDON_CANNOT_READ, f"{plan.readers[0]}: {error}") from None
            self.check(size, plan)
            self.charge(size)
        message.raw_content, message.timestamp_end = body, time.time()

    async def _read(self, hooks: Hooks, plan: Plan, pipe: Pipe) -> bytes:
        body, last = bytearray(), False
        while not last:
            data, last = await pipe.get()
            data = await hooks.filter(plan, data, last)
            self.check(len(body) + len(data), plan)
            self.charge(len(data))
            body += data
            self._errand.deadline = MOVED
        return bytes(body)

    def charge(self, size: int) -> None:
        if self._charged is not None:
            self._gate.hold(self._errand.sandbox, size)
            self._charged += size

    def release(self) -> None:
        self.charge(-(self._charged or 0))
        self._charged = None
