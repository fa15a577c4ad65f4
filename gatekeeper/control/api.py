"""The control API. A change is acknowledged once it is durable and in force everywhere."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from gatekeeper.control.messages import Create, Failure, Grant, NamedPolicy, Sandbox, Update
from gatekeeper.control.records import NoSuchSandbox, Rejected, StoreError
from gatekeeper.control.registry import SandboxRegistry
from gatekeeper.limits import MIB

MAX_BODY_BYTES = MIB
_SHOWN_PROBLEMS = 10
_STORE_SECONDS = 15.0

Uid = Annotated[str | None, Query(description="Only if the name still means this sandbox.")]
WaitInForce = Callable[[int], Awaitable[None]]


def _json(value: object, status: int = 200) -> Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def _failure(status: int, detail: str) -> Response:
    return _json(Failure(detail.encode(errors="backslashreplace").decode()), status)


def _failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Failure} for status in statuses}


async def _in_store[*A, T](function: Callable[[*A], T], *args: *A) -> T:
    """A disk that hangs gives no error, so the caller's wait has a deadline of its own."""
    try:
        return await asyncio.wait_for(asyncio.to_thread(function, *args), _STORE_SECONDS)
    except TimeoutError:
        raise StoreError("the store does not answer; a change may still be made") from None


def _routes(
    registry: SandboxRegistry, wait_in_force: WaitInForce, say: Callable[[str], None]
) -> APIRouter:
    router = APIRouter(prefix="/v1", responses=_failures(401, 422, 503))
    one = "/sandboxes/{name}"

    async def confirm(revision: int, name: str, outcome: str | None) -> None:
        try:
            await wait_in_force(revision)
        except Rejected as error:
            say(f"sandbox {name}: {error}")
            raise
        if outcome:
            say(f"sandbox {name} {outcome}")

    @router.put(one, response_model=Grant, responses={201: {"model": Grant}} | _failures(409))
    async def create(name: str, call: Create) -> Response:
        """Registers a sandbox (201). Repeating the call returns the same one (200)."""
        revision, grant, new = await _in_store(registry.create, name, call)
        await confirm(revision, name, f"created, with the policy {grant.policy}" if new else None)
        return _json(grant, 201 if new else 200)

    @router.patch(one, response_model=Grant, responses=_failures(404))
    async def update(name: str, call: Update, uid: Uid = None) -> Response:
        """Changes a sandbox, and ends what it no longer allows. Token and placeholders stay."""
        revision, grant = await _in_store(registry.update, name, uid, call)
        await confirm(revision, name, f"updated, with the policy {grant.policy}")
        return _json(grant)

    @router.delete(one, response_model=Sandbox, responses=_failures(404))
    async def revoke(name: str, uid: Uid = None) -> Response:
        """Ends a sandbox and its connections."""
        try:
            revision, sandbox = await _in_store(registry.revoke, name, uid)
        except NoSuchSandbox as error:
            # This may repeat a call that was not confirmed, and its caller takes a 404 as done.
            await confirm(error.revision, name, None)
            raise
        await confirm(revision, name, "revoked")
        return _json(sandbox)

    @router.get(one, response_model=Sandbox, responses=_failures(404))
    async def show(name: str) -> Response:
        """A live sandbox, without its credentials."""
        return _json(await _in_store(registry.show, name))

    @router.get("/sandboxes", response_model=list[Sandbox])
    async def sandboxes(label: Annotated[list[str] | None, Query()] = None) -> Response:
        """The live sandboxes that have each `label`, written NAME=VALUE."""
        pairs = [text.partition("=") for text in label or ()]
        if not all(equals for _, equals, _ in pairs):
            raise Rejected("a label is written NAME=VALUE")
        labels = {name: value for name, _, value in pairs}
        return _json(await _in_store(registry.labelled, labels))

    @router.get("/policies", response_model=list[NamedPolicy])
    def policies() -> Response:
        """This replica's named policies."""
        return _json(registry.policies())

    @router.get("/trust/{file}", response_class=Response)
    def trust(file: Literal["ca.pem", "bundle.pem", "truststore.p12"]) -> Response:
        """The gate's CAs alone, or with the public roots as PEM or for Java."""
        return Response(registry.grants.trust_files()[file], media_type="application/octet-stream")

    return router


async def _rejected(request: Request, error: Exception) -> Response:
    assert isinstance(error, Rejected)
    return _failure(error.status, str(error))


async def _invalid(request: Request, error: Exception) -> Response:
    # The framework's own answer would repeat the input, with any secret in it.
    assert isinstance(error, RequestValidationError)
    problems = error.errors()[:_SHOWN_PROBLEMS]
    return _failure(422, "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in problems))


def application(
    registry: SandboxRegistry,
    wait_in_force: WaitInForce,
    token: str,
    say: Callable[[str], None],
    report: Callable[[BaseException], None],
) -> ASGIApp:
    app = FastAPI(
        title="Gatekeeper control API",
        version=version("gatekeeper-proxy"),
        docs_url=None,  # The documentation pages would load scripts from other sites.
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BODY_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={Rejected: _rejected, RequestValidationError: _invalid},
        generate_unique_id_function=lambda route: route.name,
    )
    app.include_router(_routes(registry, wait_in_force, say))
    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"operator": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"operator": []}]
    expected = token.encode()

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        """Check the token before the framework, so that nothing is parsed for a stranger."""
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), expected):
            try:
                await app(scope, receive, send)
            except Exception as error:  # The framework has already answered with a 500.
                report(error)
        else:
            refusal = _failure(401, "this needs the operator's token, GATEKEEPER_CONTROL_TOKEN")
            refusal.headers.update({"WWW-Authenticate": "Bearer", "Connection": "close"})
            await refusal(scope, receive, send)

    return guarded
