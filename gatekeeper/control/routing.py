"""What all routes of the control API share."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response

from gatekeeper.control.audit import CallInfo, ControlLog
from gatekeeper.control.callers import Caller
from gatekeeper.control.incidents import Incidents
from gatekeeper.control.messages import Failure
from gatekeeper.control.records import Rejected, StoreError
from gatekeeper.control.registry import SandboxRegistry
from gatekeeper.control.tokens import TokenRegistry
from gatekeeper.live.api import LiveApi

_STORE_SECONDS = 15.0


@dataclass(frozen=True)
class Services:
    sandboxes: SandboxRegistry
    incidents: Incidents
    tokens: TokenRegistry
    log: ControlLog
    wait_in_force: Callable[[int], Awaitable[None]]
    wait_ended: Callable[[int], Awaitable[None]]  # This is for a change that may narrow.
    say: Callable[[str], None]
    live: LiveApi

    def require_log(self) -> None:
        """Nothing is granted off the record. Revocations do not wait for the log."""
        if not self.log.recorder.healthy:
            raise StoreError("the audit log cannot be written, so nothing is granted")


# These are coroutines, because the framework would run plain functions in a thread.
async def _call(request: Request) -> CallInfo:
    call: CallInfo = request.state.call
    return call


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.call.caller
    return caller


async def _labels(label: Annotated[list[str] | None, Query()] = None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for name, equals, value in (text.partition("=") for text in label or ()):
        if not equals:
            raise Rejected("a label is written NAME=VALUE")
        if labels.setdefault(name, value) != value:
            raise Rejected("a label is given with two values")
    return labels


ThisCall = Annotated[CallInfo, Depends(_call)]
ThisCaller = Annotated[Caller, Depends(_caller)]
Labels = Annotated[dict[str, str], Depends(_labels)]


def _query_keys(dependant: Any) -> set[str]:
    own = {each.alias for each in dependant.query_params}
    return own.union(*map(_query_keys, dependant.dependencies))


async def _admit(request: Request) -> None:
    """A misspelt filter must not turn a call about some sandboxes into one about all."""
    if request.method != "GET":
        request.state.call.caller.require_write()
    query = request.query_params
    known = _query_keys(request.scope["route"].dependant) if query else set()
    for key in query:
        if key not in known:
            takes = ", ".join(sorted(known)) or "none"
            raise Rejected(f"{key[:40]!r} is not a query key of this call, which takes {takes}")
        if key != "label" and len(set(query.getlist(key))) > 1:
            raise Rejected(f"the query key {key} takes one value")


def new_router() -> APIRouter:
    """Its routes refuse unknown query keys, and give a read-only token nothing but GET."""
    responses = failures(401, 403, 422, 503)
    return APIRouter(prefix="/v1", responses=responses, dependencies=[Depends(_admit)])


def json_response(value: object, status: int = 200) -> Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Failure} for status in statuses}


async def in_store[*A, T](function: Callable[[*A], T], *args: *A) -> T:
    """A disk that hangs gives no error, so the caller's wait has a deadline of its own."""
    try:
        return await asyncio.wait_for(asyncio.to_thread(function, *args), _STORE_SECONDS)
    except TimeoutError:
        raise StoreError("the store does not answer; a change may still be made") from None
