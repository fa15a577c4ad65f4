"""An order is confirmed only once the kernel has dropped what it held for a forbidden origin."""

import asyncio
import select
import socket
from types import SimpleNamespace
from unittest.mock import Mock

import uvloop

from gatekeeper.net.shares import Scheduler
from gatekeeper.net.stream import Stream
from gatekeeper.server.worker import Worker


def test_the_origin_has_been_reset_by_the_time_of_the_answer():
    async def scenario(listener):
        stream = Stream(Mock(), 1, Scheduler().account(object()))
        await asyncio.get_running_loop().create_connection(lambda: stream, *listener.getsockname())
        worker = SimpleNamespace(apply=lambda order: order and stream.abort())
        with listener.accept()[0] as origin:
            for revokes, seconds in (False, 0), (True, 1):
                await Worker.put_in_force(worker, revokes)
                # This blocks, so the loop cannot close the socket meanwhile.
                assert bool(select.select([origin], [], [], seconds)[0]) == revokes

    with socket.create_server(("127.0.0.1", 0)) as listener:
        uvloop.run(scenario(listener))
