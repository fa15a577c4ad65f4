"""Connects the API of `live` to a gate's workers, wherever they run."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from gatekeeper.approvals.queue import ApprovalQueue
from gatekeeper.audit.event import Event
from gatekeeper.broker.service_client import ServiceClient
from gatekeeper.live.api import LiveApi
from gatekeeper.live.local import LocalGate, LocalRoutes
from gatekeeper.live.local_socket import bind_socket, serving
from gatekeeper.live.workers import EventSink, RecordEvent, Workers
from gatekeeper.operator_output import say
from gatekeeper.server.channel import Channel
from gatekeeper.server.messages import Events, Subscribe, ToWorkers
from gatekeeper.server.settings import Settings
from gatekeeper.server.worker import Keys, Worker

if TYPE_CHECKING:
    from gatekeeper.approvals.entries import Entry
    from gatekeeper.approvals.webhook import InThread
    from gatekeeper.server.supervisor import Supervisor


class OwnWorker:
    """The one worker is in this process."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._sink: EventSink | None = None

    async def tell_all(self, order: object) -> list[Any]:
        return [await self._worker.put_in_force(order)]

    async def record(self, event: Event) -> None:
        self._worker.apply(RecordEvent(event))

    def send_events_to(self, sink: EventSink | None) -> Awaitable[None]:
        recorder, self._sink = self._worker.recorder, sink
        (recorder.subscribe if sink else recorder.unsubscribe)(self._on_event)
        return asyncio.sleep(0)

    def _on_event(self, event: Event) -> None:
        if self._sink:
            self._sink([event], 0)


class ChildWorkers:
    """The workers are this process's children."""

    def __init__(self, supervisor: "Supervisor") -> None:
        self._supervisor = supervisor
        self._sink: EventSink | None = None

    def tell_all(self, order: object) -> Awaitable[list[Any]]:
        return self._supervisor.order(order)

    def record(self, event: Event) -> Awaitable[object]:
        return self._supervisor.order_one(RecordEvent(event))

    def send_events_to(self, sink: EventSink | None) -> Awaitable[object]:
        self._sink, supervisor = sink, self._supervisor
        return (supervisor.subscribe if sink else supervisor.unsubscribe)(self._on_events)

    def _on_events(self, batch: Events) -> None:
        if self._sink:
            self._sink(batch.events, batch.dropped)


class SiblingWorkers:
    """This is a gateway's control process, which reaches the workers through the supervisor."""

    def __init__(self, channel: Channel, record: Callable[[Event], None]) -> None:
        self._channel, self._record = channel, record
        self.sink: EventSink | None = None

    def tell_all(self, order: object) -> Awaitable[list[Any]]:
        return self._channel.call(ToWorkers(order))

    async def record(self, event: Event) -> None:
        self._record(event)

    def send_events_to(self, sink: EventSink | None) -> Awaitable[object]:
        self.sink = sink
        return self._channel.call(Subscribe(sink is not None))


def notifier(
    settings: Settings, keys: Keys, in_thread: "InThread" = asyncio.to_thread
) -> "Callable[[Entry], None] | None":
    """Returns what is to be called with each new entry."""
    if settings.approval_webhook is None:
        return None
    from gatekeeper.approvals.webhook import Webhook

    client = ServiceClient(
        settings.state, keys.origin_tls.http1, settings.resolver, settings.parent
    )
    return Webhook(
        settings.approval_webhook, keys.webhook, client, settings.omit_paths, in_thread
    ).notify


@asynccontextmanager
async def local_api(
    settings: Settings, gate: LocalGate, workers: Workers, queue: ApprovalQueue
) -> AsyncIterator[None]:
    """A gate whose state folder is read-only serves traffic all the same."""
    try:
        sock, path = bind_socket(settings.state)
    except OSError as error:
        if settings.ask or gate.policy().ask:
            say(f"nobody can approve a request: {settings.state}: {error.strerror}")
        yield
        return
    async with serving(sock, path, LocalRoutes(LiveApi(queue, workers), workers, gate)):
        yield


@asynccontextmanager
async def api_of_one_worker(
    settings: Settings, keys: Keys, gate: LocalGate, worker: Worker
) -> AsyncIterator[None]:
    workers = OwnWorker(worker)
    queue = ApprovalQueue(workers.tell_all, notifier(settings, keys))
    worker.approvals.link = queue.handle
    async with local_api(settings, gate, workers, queue):
        yield
