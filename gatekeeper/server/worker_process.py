"""A worker as a child of the supervisor: it takes orders, and sends metrics and events up."""

import asyncio
import signal
from collections.abc import Callable
from functools import partial
from socket import socket
from typing import cast

from gatekeeper.audit.event import Event
from gatekeeper.audit.metrics import MetricsSnapshot
from gatekeeper.limits import MIB
from gatekeeper.server.children import ChildSpec, connect_to_supervisor
from gatekeeper.server.listeners import Listeners
from gatekeeper.server.messages import Events, GetMetrics, MetricsReport, Started, Subscribe
from gatekeeper.server.signals import StopSignals
from gatekeeper.server.worker import Worker

_METRICS_SECONDS = 0.25
_EVENTS_SECONDS = 0.05
# Past either bound, events for subscribers are dropped and counted. The log still has them.
_BATCH_EVENTS = 1000
_BACKLOG_BYTES = MIB


def worker_specs(
    make: Callable[[int, Listeners], Worker], listeners: list[Listeners], drain_timeout: float
) -> list[ChildSpec]:
    async def run(number: int, sock: socket) -> bool:
        worker = make(number, listeners[number])
        worker.announces = number == 0
        process = _WorkerProcess(worker, sock)
        return await process.run(drain_timeout, has_metrics=bool(listeners[number].metrics))

    return [ChildSpec("worker", partial(run, n), own.sockets()) for n, own in enumerate(listeners)]


class _WorkerProcess:
    def __init__(self, worker: Worker, sock: socket) -> None:
        self._worker, self._recorder = worker, worker.recorder
        self._signals = StopSignals(signal.SIGTERM)
        self._channel = connect_to_supervisor(sock, self._on_order, self._signals)
        worker.approvals.link = self._channel.call
        self._events: list[Event] = []
        self._dropped = 0

    async def run(self, drain_timeout: float, has_metrics: bool) -> bool:
        await self._worker.start(self._all_metrics)
        reporting = asyncio.create_task(self._keep_reporting()) if has_metrics else None
        self._channel.send(Started())
        await self._signals.stop.wait()
        clean = await self._worker.stop(drain_timeout, self._signals.hurry)
        if reporting:
            reporting.cancel()
            self._report_metrics()
        self._send_events()
        return clean

    def _on_order(self, order: object) -> object:
        if not isinstance(order, Subscribe):
            return self._worker.put_in_force(order)
        (self._recorder.subscribe if order.wanted else self._recorder.unsubscribe)(self._on_event)
        return None

    def _on_event(self, event: Event) -> None:
        if not (self._events or self._dropped):
            asyncio.get_running_loop().call_later(_EVENTS_SECONDS, self._send_events)
        if len(self._events) < _BATCH_EVENTS and self._channel.backlog < _BACKLOG_BYTES:
            self._events.append(event)
        else:
            self._dropped += 1

    def _send_events(self) -> None:
        if self._events or self._dropped:
            self._channel.send(Events(self._events, self._dropped))
            self._events, self._dropped = [], 0

    async def _keep_reporting(self) -> None:
        while True:
            if not self._channel.backlog:
                self._report_metrics()
            await asyncio.sleep(_METRICS_SECONDS)

    def _report_metrics(self) -> None:
        self._channel.send(MetricsReport(self._worker.snapshot()))

    async def _all_metrics(self) -> list[MetricsSnapshot]:
        self._report_metrics()
        return cast(list[MetricsSnapshot], await self._channel.call(GetMetrics()))
