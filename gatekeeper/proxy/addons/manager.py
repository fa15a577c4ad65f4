"""The addons of one process, and which requests go through them."""

import asyncio
import logging
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from mitmproxy.exceptions import OptionsError

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy import Policy, Site
from gatekeeper.policy.errors import printable
from gatekeeper.policy.targets import parse_host_pattern
from gatekeeper.proxy.addons import thread
from gatekeeper.proxy.addons.hooks import log
from gatekeeper.proxy.addons.loader import Addon, AddonLoader
from gatekeeper.proxy.addons.spec import AddonError, AddonSpec
from gatekeeper.proxy.addons.steps import FlowSteps
from gatekeeper.proxy.addons.thread import AddonThread, HookFailure
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.interfaces import AddonTarget
from gatekeeper.reasons import Reason

_START_SECONDS = 60
_REMEMBERED_HOSTS = 4096


class Addons:
    def __init__(
        self, gate: Gate, texts: Sequence[str], say: Callable[[str], None], announces: bool = True
    ) -> None:
        """Unless it `announces`, it leaves to another worker the lines that all would say."""
        self._gate = gate
        self._say = say
        self._announce = say if announces else lambda line: None
        self._specs = [AddonSpec.parse(text) for text in texts]
        self._addons: list[Addon] = []
        self._noticed: set[str] = set()
        self._thread = AddonThread()
        self._covering = lru_cache(_REMEMBERED_HOSTS)(self._find_covering)

    async def start(self, options: Sequence[str], policy: Policy, state_dir: Path) -> None:
        if conflicts := self._conflicts(policy):
            raise AddonError("\n".join(conflicts))
        sys.stdout = sys.stderr  # An addon's print() must not land in the audit log.
        logging.getLogger().addHandler(_AddonLogHandler(self._say))
        logging.getLogger().setLevel(logging.INFO)
        loader = self._loader = await self._step("addons", AddonLoader, state_dir)
        for spec in self._specs:
            await self._step(f"addon {spec.name}", loader.load, spec)
        await self._step("--addon-option", loader.set_options, options)
        for spec in self._specs:
            self._addons += await self._step(f"addon {spec.name}", loader.begin, spec)
            hosts = ", ".join(map(str, spec.hosts)) or "every host"
            self._announce(f"addon {spec.name} covers {hosts}")
        await self._step("addons", loader.follow_options)
        self.notice(policy)
        self._gate.addons = self

    async def _step(self, who: str, work: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return await self._thread.call(_START_SECONDS, work, *arguments)
        except TimeoutError:
            raise AddonError(f"{who}: it did not start within {_START_SECONDS} s") from None
        except HookFailure as failure:
            error = failure.error
            if isinstance(error, AddonError | OptionsError | SyntaxError | ImportError):
                raise AddonError(f"{who}: {error}") from None
            raise AddonError(f"{who}: {failure}") from None

    async def stop(self) -> None:
        await asyncio.sleep(0)  # This lets the hooks of the last transactions run first.
        for addon in self._addons:
            if done := addon.hooks.get("done"):
                try:
                    await self._thread.call(self._gate.limits.addon_timeout, done)
                except (HookFailure, TimeoutError) as error:
                    self._say(f"addon {addon.spec.name} failed in done: {str(error) or 'late'}")

    def _find_covering(self, host: str) -> tuple[Addon, ...]:
        return tuple(addon for addon in self._addons if addon.spec.covers(host))

    def covers(self, host: str) -> bool:
        return bool(self._covering(host))

    def begin(self, transaction: AddonTarget, body: bytes | None) -> FlowSteps:
        addons = self._covering(transaction.exchange.verdict.site.host)
        return FlowSteps(self._gate, transaction, addons, self._thread, body)

    # No addon sees what is relayed unread.

    def _conflicts(self, policy: Policy) -> list[str]:
        return [
            f"addon {spec.name} is asked to cover {rule.target}, but {rule.where} relays it "
            "unread; narrow or remove one of them"
            for rule in policy.allow
            for spec in self._specs
            if rule.opaque and spec.names(rule.target.host)
        ]

    def notice(self, policy: Policy) -> None:
        for conflict in self._conflicts(policy):
            self._announce(f"{conflict}. Until then such connections are refused")
        for rule in policy.allow:
            if rule.opaque:
                self._notice_rule(rule.where, self._announce)

    def _notice_rule(self, where: str, say: Callable[[str], None]) -> None:
        wide = [s.name for s in self._specs if not s.hosts or any(h.kind == "any" for h in s.hosts)]
        if wide and where not in self._noticed:
            self._noticed.add(where)
            say(f"what {where} relays unread does not pass addon {', '.join(wide)}")

    def check_relay(self, site: Site) -> None:
        host = parse_host_pattern(site.host)
        for spec in self._specs:
            if spec.names(host):
                detail = f"{spec.name} covers a host that would be relayed unread"
                raise Refusal(Reason.ADDON_CANNOT_READ, detail, rule=site.decision.rule)
        if site.decision.allowed and site.decision.rule:
            self._notice_rule(site.decision.rule, self._say)


class _AddonLogHandler(logging.Handler):
    """Shows what addons log. Records of other threads are dropped, as they may hold secrets."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == log.name:
            self._say(record.getMessage())
        elif record.threadName == thread.NAME:
            self._say(f"addon: {printable(self.format(record))}")
