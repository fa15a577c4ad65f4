"""Waits for a person's approval of a request or a connection, and then judges it again."""

import os
from functools import partial

from msgspec.structs import replace

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.connection import site_in_force
from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.questions import connection_question, hash_body, request_question
from gatekeeper.exchange.refusal import Approval, Refusal
from gatekeeper.limits import KIB
from gatekeeper.policy import Site
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.offload import run_in_thread

_HASH_ON_LOOP_BYTES = 512 * KIB


async def approve_request(gate: Gate, exchange: Exchange, body: bytes | None) -> None:
    """Returns once the verdict has its approval, or no longer needs one. Raises a Refusal."""
    verdict, original = exchange.verdict, exchange.original
    if body and len(body) > _HASH_ON_LOOP_BYTES:
        body_hash = await run_in_thread(exchange.sandbox, partial(hash_body, body), small=True)
    else:
        body_hash = hash_body(body)
    if verdict.uncovered is None:
        return
    question = request_question(exchange.client_info, verdict, body, body_hash)
    if not question.repeatable:
        question = replace(question, body_hash=os.urandom(16).hex())
    # A person is asked again only if an addon has changed what the request does.
    if original and original.approval and original.approval.intent == question.intent:
        verdict.approval = original.approval
        return
    try:
        verdict.approval = await gate.approvals.ask(question, lambda: bool(verdict.uncovered))
    except Refusal as refusal:
        if verdict.action_reader:
            verdict.action_reader.explain_unapproved(refusal)
        if verdict.prompt_reader:
            verdict.prompt_reader.explain(refusal)
        raise
    gate.admission.require_ready()
    exchange.review(None)


async def approve_connection(
    gate: Gate, client_info: ClientInfo, site: Site
) -> tuple[Site, Approval | None]:
    """Returns the site under the present policy, which allows it. Raises a Refusal."""
    sandbox = client_info.sandbox
    assert sandbox is not None

    def is_needed() -> bool:
        return not site_in_force(sandbox, site, approved=False).decision.allowed

    approval = await gate.approvals.ask(connection_question(client_info, site), is_needed)
    gate.admission.require_ready()
    site = site_in_force(sandbox, site, approved=approval is not None)
    if not site.decision.allowed:
        raise Refusal.of(site.decision)
    return site, approval
