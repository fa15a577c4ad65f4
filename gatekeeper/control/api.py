"""The control API as an ASGI application. It identifies the caller, and logs every call."""

import hmac
from collections.abc import Callable, Mapping
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gatekeeper.control.audit import CallInfo
from gatekeeper.control.callers import Caller
from gatekeeper.control.live_routes import live_routes
from gatekeeper.control.messages import Failure
from gatekeeper.control.records import Forbidden, Rejected, StoreError
from gatekeeper.control.routing import Services, in_store, json_response
from gatekeeper.control.sandbox_routes import sandbox_routes
from gatekeeper.control.team_routes import incident_routes, token_routes
from gatekeeper.limits import MIB

MAX_BODY_BYTES = MIB
_SHOWN_PROBLEMS = 10
_ROUTES = (sandbox_routes, incident_routes, token_routes, live_routes)
_NO_TOKEN = "this needs the operator's token or a live scoped one, in GATEKEEPER_CONTROL_TOKEN"


def _failure(status: int, detail: str) -> Response:
    return json_response(Failure(detail.encode(errors="backslashreplace").decode()), status)


async def _rejected(request: Request, error: Exception) -> Response:
    assert isinstance(error, Rejected)
    # Other messages may quote the input, where a secret may stand by mistake.
    if isinstance(error, Forbidden | StoreError):
        request.state.call.detail = str(error)
    return _failure(error.status, str(error))


async def _invalid(request: Request, error: Exception) -> Response:
    # The framework's own answer would repeat the input, with any secret in it.
    assert isinstance(error, RequestValidationError)
    problems = error.errors()[:_SHOWN_PROBLEMS]
    return _failure(422, "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in problems))


def _framework(services: Services) -> FastAPI:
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
    for routes in _ROUTES:
        app.include_router(routes(services))
    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"operator": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"operator": []}]
    return app


def application(
    services: Services, operators: Mapping[str, Caller], report: Callable[[BaseException], None]
) -> ASGIApp:
    """`operators` has the operator's tokens, of which there are two during a rotation."""
    app = _framework(services)

    async def identify(scope: Scope) -> Caller | None:
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not given.isascii():
            return None
        token = given.strip().decode()
        for expected, caller in operators.items():
            if hmac.compare_digest(token, expected):
                return caller
        tokens = services.tokens
        return await in_store(tokens.caller, token) if tokens.is_signed(token) else None

    async def choose(scope: Scope, call: CallInfo) -> ASGIApp:
        """The token is checked before the framework, so that nothing is parsed for a stranger."""
        try:
            call.caller = await identify(scope)
        except StoreError as error:
            return _failure(error.status, str(error))
        if call.caller:
            return app
        refusal = _failure(401, _NO_TOKEN)
        refusal.headers.update({"WWW-Authenticate": "Bearer", "Connection": "close"})
        return refusal

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        client = scope.get("client") or ("-",)
        call = CallInfo(client[0], scope["method"], scope["path"])
        scope["state"] = {"call": call}

        async def send_noting_status(message: Message) -> None:
            call.status = message.get("status", call.status)
            await send(message)

        try:
            await (await choose(scope, call))(scope, receive, send_noting_status)
        except Exception as error:  # The framework has already answered with a 500.
            report(error)
        finally:
            services.log.finish(call)

    return guarded
