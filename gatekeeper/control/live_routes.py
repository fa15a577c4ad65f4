"""A gateway's routes for the calls of `live.api`."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from gatekeeper.control.callers import Caller
from gatekeeper.control.records import Rejected, StoreError
from gatekeeper.control.routing import (
    Services,
    ThisCall,
    ThisCaller,
    failures,
    in_store,
    json_response,
    new_router,
)
from gatekeeper.live import api


def _live_caller(caller: Caller) -> api.LiveCaller:
    scope = caller.scope
    may_answer = scope is None or (scope.approve and not scope.read_only)
    return api.LiveCaller(caller.name, scope.labels if scope else {}, may_answer)


def live_routes(services: Services) -> APIRouter:
    router, live = new_router(), services.live

    @router.get("/gate")
    async def gate() -> Response:
        """What kind of gate this is."""
        nothing: dict[str, Any] = {"command": [], "folder": None, "audit_log": None}
        return json_response({"kind": "gateway", "pid": os.getpid(), **nothing})

    @router.get("/approvals")
    async def approvals(
        caller: ThisCaller, answered_too: Annotated[bool, Query(alias="all")] = False
    ) -> Response:
        """The unanswered requests of all replicas, oldest first."""
        return json_response(live.approvals(_live_caller(caller), answered_too))

    @router.post("/approvals/{entry}/{verb}", responses=failures(404, 409))
    async def answer(
        entry: str,
        verb: Literal["allow", "deny"],
        request: Request,
        call: ThisCall,
        caller: ThisCaller,
    ) -> Response:
        """Answers a request. The body may have `for`, `ttl`, `reason` and `via`."""
        caller.require_approve()
        if verb == "allow":
            services.require_log()
        try:
            body = await request.body()
            answered = await live.answer(_live_caller(caller), entry, verb == "allow", body)
        except api.ApiError as error:
            rejected = Rejected(str(error))
            rejected.status = error.status
            raise rejected from None
        call.logged = True
        return json_response(answered)

    @router.get("/connections")
    async def connections(caller: ThisCaller) -> Response:
        """This replica's open exchanges and relays, as audit events."""
        return Response(
            api.encode(await live.connections(_live_caller(caller))), media_type="application/json"
        )

    @router.get("/events")
    async def events(request: Request, caller: ThisCaller, passive: bool = False) -> Response:
        """This replica's events and all unanswered requests, as an endless stream of JSON lines."""
        lines = live.stream(_live_caller(caller), passive)
        if caller.scope is not None:
            token = request.headers["authorization"].partition(" ")[2].strip()
            lines = _while_token_lives(lines, services, token)
        return _ClosingStream(lines, media_type=api.STREAM_TYPE)

    return router


async def _while_token_lives(
    lines: AsyncGenerator[bytes], services: Services, token: str
) -> AsyncGenerator[bytes]:
    """A stream outlasts the check at its start, so a revoked or expired token must end it."""
    with suppress(StoreError):
        async with aclosing(lines):
            async for line in lines:
                if await in_store(services.tokens.caller, token) is None:
                    return
                yield line


class _ClosingStream(StreamingResponse):
    """Closes its generator when the client leaves, so that nobody still counts as watching."""

    async def __call__(self, *arguments: Any) -> None:
        async with aclosing(self.body_iterator):  # type: ignore[type-var]
            await super().__call__(*arguments)
