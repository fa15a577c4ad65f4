"""The routes of a gate with one sandbox: `run`, and a single `serve`."""

import os
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from gatekeeper.audit.event import Event
from gatekeeper.identity import LOCAL
from gatekeeper.live.api import ApiError, LiveApi, LiveCaller, decode
from gatekeeper.live.workers import Workers
from gatekeeper.policy import Policy, PolicyError
from gatekeeper.policy.render import entry, flow


@dataclass(frozen=True)
class LocalGate:
    policy: Callable[[], Policy]
    audit_log: Path | None
    # Only `run` has these. `add_rule` returns the rule's line, and raises PolicyError.
    command: tuple[str, ...] = ()
    folder: Path | None = None
    add_rule: Callable[[str], str] | None = None
    revoke: Callable[[str], None] | None = None  # It takes the name of whoever asked.


class _RuleCall(msgspec.Struct, forbid_unknown_fields=True):
    rule: str


class LocalRoutes:
    def __init__(self, api: LiveApi, workers: Workers, gate: LocalGate) -> None:
        self._api, self._workers, self._gate = api, workers, gate

    async def call(
        self, caller: LiveCaller, method: str, target: str, body: bytes
    ) -> object | AsyncGenerator[bytes]:
        """Returns a value for JSON, or the lines of a stream. Raises ApiError."""
        path, _, query = target.partition("?")
        route = (method, *path.split("/")[1:])
        match route:
            case "GET", "v1", "approvals":
                return self._api.approvals(caller, _flag(query, "all"))
            case "GET", "v1", "events":
                return self._api.stream(caller, _flag(query, "passive"))
            case _ if query:
                raise ApiError(422, "this call takes no query")
            case "POST", "v1", "approvals", entry_id, "allow" | "deny" as verb:
                return await self._api.answer(caller, entry_id, verb == "allow", body)
            case "GET", "v1", "connections":
                return await self._api.connections(caller)
            case "GET", "v1", "sandboxes":
                return [_sandbox(self._gate.policy())]
            case "DELETE", "v1", "sandboxes", name if name == LOCAL:
                return await self._revoke(caller)
            case "GET", "v1", "gate":
                return self._describe()
            case "POST", "v1", "rules":
                return await self._add_rule(caller, decode(body, _RuleCall).rule)
        raise ApiError(404, "there is no such call")

    def _describe(self) -> dict[str, Any]:
        gate = self._gate
        return {
            "kind": "run" if gate.command else "serve",
            "pid": os.getpid(),
            "command": gate.command,
            "folder": gate.folder and str(gate.folder),
            "audit_log": gate.audit_log and str(gate.audit_log.absolute()),
        }

    async def _add_rule(self, caller: LiveCaller, text: str) -> dict[str, str]:
        if self._gate.add_rule is None:
            raise ApiError(409, "only `run` takes a rule. `serve` follows its policy's file")
        try:
            line = self._gate.add_rule(text)
        except PolicyError as error:
            raise ApiError(422, str(error)) from None
        await self._record(caller, "rule_added", line)
        await self._api.forget_allowed(self._gate.policy())
        return {"line": f"- {line}"}

    async def _revoke(self, caller: LiveCaller) -> dict[str, Any]:
        if self._gate.revoke is None:
            raise ApiError(409, "only `run` can end its sandbox. Stop `serve` instead")
        self._gate.revoke(caller.name)
        await self._record(caller, "sandbox_revoked")
        return _sandbox(self._gate.policy())

    async def _record(self, caller: LiveCaller, reason: str, detail: str | None = None) -> None:
        digest = self._gate.policy().digest
        event = Event(
            datetime.now(UTC), LOCAL, "", "control", "allow", reason, None, digest, None, None
        )
        event.detail, event.caller = detail, caller.name
        await self._api.record(event)


def _flag(query: str, name: str) -> bool:
    pairs = parse_qsl(query, keep_blank_values=True)
    if pairs not in ([], [(name, "true")], [(name, "false")]):
        raise ApiError(422, f"the only query that this call takes is {name}=true")
    return pairs == [(name, "true")]


def _sandbox(policy: Policy) -> dict[str, Any]:
    sections = {"allow": policy.allow, "ask": policy.ask, "deny": policy.deny}
    rules = {
        name: [flow(entry(rule, deny=name == "deny")) for rule in section]
        for name, section in sections.items()
    }
    return {
        "name": LOCAL,
        "policy": policy.digest,
        "labels": {},
        "secrets": list(policy.secrets),
        "rules": rules,
    }
