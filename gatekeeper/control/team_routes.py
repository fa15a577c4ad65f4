"""The calls about tokens, and those for an incident."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Query, Response

from gatekeeper.control.audit import CallInfo, ControlReason, changes_in
from gatekeeper.control.grants import describe
from gatekeeper.control.incidents import IncidentOutcome
from gatekeeper.control.messages import Affected, CreateToken, Hold, NewToken, Token
from gatekeeper.control.routing import (
    Labels,
    Services,
    ThisCall,
    ThisCaller,
    failures,
    in_store,
    json_response,
    new_router,
)

OneName = Annotated[str | None, Query(description="One sandbox, in place of labels.")]

_FOR_LABEL = {
    ControlReason.SANDBOX_REVOKED: ControlReason.LABEL_REVOKED,
    ControlReason.SANDBOX_SUSPENDED: ControlReason.LABEL_SUSPENDED,
    ControlReason.SANDBOX_RESUMED: ControlReason.LABEL_RESUMED,
}


def token_routes(services: Services) -> APIRouter:
    router, registry, log = new_router(), services.tokens, services.log

    @router.post(
        "/tokens/{name}", status_code=201, response_model=NewToken, responses=failures(409)
    )
    async def create_token(
        name: str, terms: CreateToken, caller: ThisCaller, call: ThisCall
    ) -> Response:
        """Makes a scoped token. This answer is the only one that shows it."""
        caller.require_operator()
        services.require_log()
        token = await in_store(registry.create, name, terms)
        changes = {"token": name, **changes_in(token.scope), **changes_in(terms, "scope")}
        log.record(ControlReason.TOKEN_CREATED, call, changes=changes)
        return json_response(token, 201)

    @router.delete("/tokens/{name}", response_model=Token, responses=failures(404))
    async def revoke_token(name: str, caller: ThisCaller, call: ThisCall) -> Response:
        """Ends a token. The sandboxes that it made stay."""
        caller.require_operator()
        token = await in_store(registry.revoke, name)
        log.record(ControlReason.TOKEN_REVOKED, call, changes={"token": name})
        return json_response(token)

    @router.get("/tokens", response_model=list[Token])
    async def tokens(caller: ThisCaller) -> Response:
        """The live tokens. A scoped token sees only itself."""
        found = await in_store(registry.live)
        return json_response([t for t in found if caller.scope is None or t.name == caller.name])

    return router


def incident_routes(services: Services) -> APIRouter:
    router, incidents, log = new_router(), services.incidents, services.log

    async def conclude(
        reason: ControlReason, call: CallInfo, labels: Mapping[str, str], outcome: IncidentOutcome
    ) -> Response:
        if labels:
            changes = {"labels": labels, "sandboxes": len(outcome.records)}
            log.record(_FOR_LABEL[reason], call, changes=changes)
        for record in outcome.records:
            log.record(reason, call, describe(record))
        resumes = reason is ControlReason.SANDBOX_RESUMED
        await (services.wait_in_force if resumes else services.wait_ended)(outcome.revision)
        names = [record.name for record in outcome.records]
        return json_response(Affected(names, outcome.holds_lifted))

    @router.delete("/sandboxes", response_model=Affected)
    async def revoke_labelled(labels: Labels, caller: ThisCaller, call: ThisCall) -> Response:
        """Ends the sandboxes that have each `label`, and refuses to create them again."""
        outcome = await in_store(incidents.revoke, caller, labels)
        return await conclude(ControlReason.SANDBOX_REVOKED, call, labels, outcome)

    @router.post("/suspend", response_model=Affected, responses=failures(404))
    async def suspend(
        labels: Labels, caller: ThisCaller, call: ThisCall, name: OneName = None
    ) -> Response:
        """Cuts off the sandboxes that have each `label`, and refuses new ones."""
        outcome = await in_store(incidents.suspend, caller, name, labels)
        return await conclude(ControlReason.SANDBOX_SUSPENDED, call, labels, outcome)

    @router.post("/resume", response_model=Affected, responses=failures(404))
    async def resume(
        labels: Labels, caller: ThisCaller, call: ThisCall, name: OneName = None
    ) -> Response:
        """Lets suspended sandboxes carry on, and lets new ones with each `label` be created."""
        services.require_log()
        outcome = await in_store(incidents.resume, caller, name, labels)
        return await conclude(ControlReason.SANDBOX_RESUMED, call, labels, outcome)

    @router.get("/holds", response_model=list[Hold])
    async def holds(caller: ThisCaller) -> Response:
        """The suspensions and revocations by label that still refuse new sandboxes."""
        return json_response(await in_store(incidents.holds, caller))

    @router.post("/secrets/{name}/refresh", status_code=204)
    async def refresh_secret(name: str, caller: ThisCaller, call: ThisCall) -> Response:
        """Drops the cached values of a secret on every replica."""
        caller.require_operator()
        revision = await in_store(incidents.refresh, name)
        log.record(ControlReason.SECRET_REFRESHED, call, changes={"secret": name})
        await services.wait_ended(revision)
        return Response(status_code=204)

    return router
