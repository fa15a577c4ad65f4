"""What the stage looks like to the trips: an origin to the outer one, a client to the inner."""

import asyncio
from collections.abc import Callable

from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.message import Fields, RequestHead, ResponseHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.proxy.mitm.addons.pipe import Pipe
from gatekeeper.proxy.pool import UpstreamPool
from gatekeeper.proxy.sides import OriginSide, ResponseSink


class AsOrigin(UpstreamPool):
    """A pool whose one connection is itself."""

    address: str | None = None
    reused = False
    unsent = 0  # the inner trip takes it on
    upload: Pipe
    download: Pipe

    def __init__(self, real: UpstreamPool, begin: Callable[[RequestHead], None]) -> None:
        self.gate = real.gate
        self._begin = begin

    def take(self, exchange: Exchange, repeatable: bool) -> OriginSide:
        return self

    def send_head(self, request: RequestHead, sink: ResponseSink) -> None:
        self._begin(request)

    def send_body(self, data: bytes, last: bool) -> None:
        self.upload.put(data, last)

    def pause(self, paused: bool) -> None:
        self.download.pause(paused)

    def release(self) -> None:
        """The stage hears of the end from the trip itself."""


class AsClient:
    def __init__(
        self, upload: Pipe, download: Pipe, interim: Callable[[ResponseHead], None]
    ) -> None:
        self.trailers: Fields | None = None
        self.unannounced = False  # the body may not be whole
        self._upload, self._download = upload, download
        self._interim = interim
        self._head: ResponseHead | Refusal | None = None
        self._answered = asyncio.Event()

    async def head(self) -> ResponseHead:
        await self._answered.wait()
        if isinstance(self._head, Refusal):
            raise self._head
        assert self._head is not None
        return self._head

    def fail(self, refusal: Refusal) -> None:
        """Comes before the trip's own answer to it, which is thus never taken for a response."""
        self._head = self._head or refusal
        self._answered.set()
        self._download.fail(refusal)

    def send_interim(self, response: ResponseHead) -> None:
        self._interim(response)

    def send_head(self, response: ResponseHead) -> None:
        self._head = self._head or response
        self._answered.set()

    def send_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None:
        self.trailers = trailers
        self._download.put(data, last)

    def end_unannounced(self) -> None:
        self.unannounced = True
        self._download.put(b"", True)

    def pause(self, paused: bool) -> None:
        self._upload.pause(paused)

    def finish(self) -> None:
        """The stage hears of the end from the trip itself."""

    def cut(self, at_once: bool) -> None:
        """Likewise."""
