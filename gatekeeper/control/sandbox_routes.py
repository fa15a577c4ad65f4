"""The calls about single sandboxes. A change is acknowledged once it is in force everywhere."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from gatekeeper.control.audit import ControlReason, changes_in
from gatekeeper.control.messages import Create, Grant, NamedPolicy, Sandbox, Update
from gatekeeper.control.records import NoSuchSandbox, Rejected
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

Uid = Annotated[str | None, Query(description="Only if the name still means this sandbox.")]
_NOT_STORED = ("trust_dir", "tls")


def sandbox_routes(services: Services) -> APIRouter:
    router, registry, log = new_router(), services.sandboxes, services.log
    one = "/sandboxes/{name}"

    async def confirm(revision: int, name: str, outcome: str | None, narrows: bool = True) -> None:
        try:
            await (services.wait_ended if narrows else services.wait_in_force)(revision)
        except Rejected as error:
            services.say(f"sandbox {name}: {error}")
            raise
        if outcome:
            services.say(f"sandbox {name} {outcome}")

    @router.put(one, response_model=Grant, responses={201: {"model": Grant}} | failures(409))
    async def create(name: str, terms: Create, caller: ThisCaller, call: ThisCall) -> Response:
        """Registers a sandbox (201). Repeating the call returns the same one (200)."""
        services.require_log()
        revision, grant, new = await in_store(registry.create, caller, name, terms)
        if new:
            changes = changes_in(terms, "labels", *_NOT_STORED)
            log.record(ControlReason.SANDBOX_CREATED, call, grant, changes)
        else:
            log.record(ControlReason.CALL_ANSWERED, call, grant)
        outcome = f"created, with the policy {grant.policy}" if new else None
        await confirm(revision, name, outcome, narrows=False)
        return json_response(grant, 201 if new else 200)

    @router.patch(one, response_model=Grant, responses=failures(404))
    async def update(
        name: str, terms: Update, caller: ThisCaller, call: ThisCall, uid: Uid = None
    ) -> Response:
        """Changes a sandbox, and ends what it no longer allows. Token and placeholders stay."""
        changes = changes_in(terms, *_NOT_STORED)
        if changes.keys() - {"deny", "withdraw"}:
            services.require_log()
        revision, grant = await in_store(registry.update, caller, name, uid, terms)
        log.record(ControlReason.SANDBOX_UPDATED, call, grant, changes)
        await confirm(revision, name, f"updated, with the policy {grant.policy}", bool(changes))
        return json_response(grant)

    @router.delete(one, response_model=Sandbox, responses=failures(404))
    async def revoke(name: str, caller: ThisCaller, call: ThisCall, uid: Uid = None) -> Response:
        """Ends a sandbox and its connections."""
        try:
            revision, sandbox = await in_store(registry.revoke, caller, name, uid)
        except NoSuchSandbox as error:
            # This may repeat a call that was not confirmed, and its caller takes a 404 as done.
            await confirm(error.revision, name, None)
            raise
        log.record(ControlReason.SANDBOX_REVOKED, call, sandbox)
        await confirm(revision, name, "revoked")
        return json_response(sandbox)

    @router.get(one, response_model=Sandbox, responses=failures(404))
    async def show(name: str, caller: ThisCaller) -> Response:
        """A live sandbox, without its credentials."""
        return json_response(await in_store(registry.show, caller, name))

    @router.get("/sandboxes", response_model=list[Sandbox])
    async def sandboxes(labels: Labels, caller: ThisCaller) -> Response:
        """The live sandboxes that have each `label`, written NAME=VALUE."""
        return json_response(await in_store(registry.labelled, caller, labels))

    @router.get("/policies", response_model=list[NamedPolicy])
    def policies(caller: ThisCaller) -> Response:
        """The named policies of this replica that the caller can use."""
        return json_response(registry.policies(caller))

    @router.get("/trust/{file}", response_class=Response)
    def trust(
        file: Literal["ca.pem", "bundle.pem", "truststore.p12", "ssh_known_hosts", "ssh-connect"],
    ) -> Response:
        """The gate's CAs alone, with the public roots as PEM or for Java, or the files for ssh."""
        return Response(registry.grants.trust_files()[file], media_type="application/octet-stream")

    return router
