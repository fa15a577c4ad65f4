"""The addons of one process, and which requests go through them."""

import asyncio
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from mitmproxy.exceptions import OptionsError
from msgspec.structs import replace

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.message import RequestHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy import Policy, Site
from gatekeeper.policy.errors import printable
from gatekeeper.policy.targets import parse_host_pattern
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.mitm.addons import thread
from gatekeeper.proxy.mitm.addons.hooks import log
from gatekeeper.proxy.mitm.addons.loader import Addon, Loader
from gatekeeper.proxy.mitm.addons.spec import AddonError, Spec
from gatekeeper.proxy.mitm.addons.stage import Stage
from gatekeeper.proxy.mitm.addons.thread import AddonThread, Failure
from gatekeeper.proxy.pool import UpstreamPool
from gatekeeper.proxy.sides import ClientSide, RequestSink
from gatekeeper.proxy.transaction import HttpTransaction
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
        self._specs = [Spec.parse(text) for text in texts]
        self._addons: list[Addon] = []
        self._noticed: set[str] = set()
        self._thread = AddonThread()
        self._covering = lru_cache(_REMEMBERED_HOSTS)(self._find_covering)

    async def start(self, options: Sequence[str], policy: Policy) -> None:
        if conflicts := self._conflicts(policy):
            raise AddonError("\n".join(conflicts))
        sys.stdout = sys.stderr  # an addon's print() must not land in the audit log
        logging.getLogger().addHandler(_Lines(self._say))
        logging.getLogger().setLevel(logging.INFO)
        loader = self._loader = await self._step("addons", Loader)
        for spec in self._specs:
            await self._step(f"addon {spec.name}", loader.load, spec)
        await self._step("--addon-option", loader.set_options, options)
        for spec in self._specs:
            self._addons += await self._step(f"addon {spec.name}", loader.begin, spec)
            hosts = ", ".join(map(str, spec.hosts)) or "every host"
            self._announce(f"addon {spec.name} covers {hosts}")
        await self._step("addons", loader.follow_options)
        self.notice(policy)
        self._gate.detour = self._detour
        self._gate.before_relay = self._before_relay

    async def _step(self, who: str, work: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return await self._thread.call(_START_SECONDS, work, *arguments)
        except TimeoutError:
            raise AddonError(f"{who}: it did not start within {_START_SECONDS} s") from None
        except Failure as failure:
            error = failure.error
            if isinstance(error, AddonError | OptionsError | SyntaxError | ImportError):
                raise AddonError(f"{who}: {error}") from None
            raise AddonError(f"{who}: {failure}") from None

    async def stop(self) -> None:
        await asyncio.sleep(0)  # the last exchanges' hooks go first
        for addon in self._addons:
            if done := addon.hooks.get("done"):
                try:
                    await self._thread.call(self._gate.limits.addon_timeout, done)
                except (Failure, TimeoutError) as error:
                    self._say(f"addon {addon.spec.name} failed in done: {str(error) or 'late'}")

    # Requests.

    def _find_covering(self, host: str) -> tuple[Addon, ...]:
        return tuple(addon for addon in self._addons if addon.spec.covers(host))

    def _detour(
        self,
        origins: UpstreamPool,
        client_info: ClientInfo,
        client: ClientSide,
        request: RequestHead,
    ) -> RequestSink:
        host = client_info.host or self._host_of(client_info, request)
        if host and not self._covering(host):
            return HttpTransaction(origins, client_info, client, request)
        return Stage(origins, client_info, client, request, self._thread, self._covering).outer

    def _host_of(self, client_info: ClientInfo, request: RequestHead) -> str | None:
        """Outside a named tunnel only the request tells. None if it is going to be refused."""
        assert client_info.sandbox is not None
        gate = self._gate
        trial = Exchange(
            client_info, client_info.sandbox, replace(request), gate.limits, gate.observe
        )
        with suppress(Exception):
            trial.judge()
            return trial.site.host
        return None

    # What is relayed opaquely passes no addon.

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

    def _before_relay(self, site: Site) -> None:
        host = parse_host_pattern(site.host)
        for spec in self._specs:
            if spec.names(host):
                detail = f"{spec.name} covers a host that would be relayed unread"
                raise Refusal(Reason.ADDON_CANNOT_READ, detail, rule=site.decision.rule)
        if site.decision.allowed and site.decision.rule:
            self._notice_rule(site.decision.rule, self._say)


class _Lines(logging.Handler):
    """What addons log, one line each. Other threads' libraries may log secrets, and are dropped."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == log.name:
            self._say(record.getMessage())
        elif record.threadName == thread.NAME:
            self._say(f"addon: {printable(self.format(record))}")
