"""The gate's secret values, one source for each `from:`."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Protocol

from gatekeeper.broker.aws_keys import Assembled, confidential, forget_logins, login_in
from gatekeeper.broker.fetched import Fetched
from gatekeeper.broker.placeholders import Keyring
from gatekeeper.broker.sent import SentSecrets
from gatekeeper.broker.service_client import ServiceClient
from gatekeeper.broker.sources import HandedOver, Pending, Source, Unavailable, plain
from gatekeeper.policy import Policy, Secret
from gatekeeper.policy.sources import HANDED_OVER, AwsKeys, GitHubApp, Origin, Spec, walk

# For each kind: its class in services/KIND.py, and the extra that brings its library.
_SERVICES = {
    "command": ("Output", ""),
    "vault": ("VaultSecret", "vault"),
    "aws_secret": ("ManagedSecret", "aws"),
    "oauth2": ("AccessToken", "oauth2"),
    "google": ("ServiceAccount", "google"),
    "github_app": ("InstallationToken", "github"),
}
_CLOSE_SECONDS = 75  # longer than a refresh token's exchange may take

_Maker = Callable[[Spec, Mapping[str, Source], ServiceClient | None], Source]


class Holder(Protocol):
    """The sandbox that a value is for."""

    @property
    def uid(self) -> str: ...

    @property
    def values(self) -> Mapping[str, bytes]: ...


class _Broken(Source):
    def __init__(self, cause: str, *_: object) -> None:
        self._cause = cause

    def current(self) -> bytes:
        raise Unavailable(self._cause)


class SecretStore:
    """Made before workers fork, so it starts no thread before a value is asked for."""

    def __init__(self, outside: ServiceClient | None = None) -> None:
        self._outside = outside
        self._board = SentSecrets()
        self._shared: dict[str, Source] = {}
        self._own: dict[str, dict[str, Source]] = {}  # by the sandbox's uid
        self._own_topics: dict[str, set[str]] = {}  # likewise
        self._closing: set[asyncio.Task[None]] = set()
        self._makers: dict[str, _Maker] = {}  # by kind
        self._imports: dict[str, asyncio.Future[_Maker]] = {}

    def value(self, holder: Holder, secret: Secret) -> bytes:
        """For sending. Never blocks: raises Unavailable or Pending."""
        source = self._shared.get(secret.source) or self._source(holder, secret, True)
        value = source.current()
        if secret.signs:
            login_in(value)
        if not secret.fixed:
            self._board.post(_topic(holder, secret), value)
        return value

    def known(
        self, holder: Holder, secrets: Collection[Secret], fetch: bool = False
    ) -> tuple[bytes, ...]:
        """Every value of these secrets that a response must not show.

        With `fetch` it raises Pending for one that an origin may have had from someone else.
        """
        values: tuple[bytes, ...] = ()
        for secret in secrets:
            source = self._shared.get(secret.source) or self._source(holder, secret, fetch)
            known = source.known(fetch)
            values += confidential(known) if secret.signs else known
        sent = self.sent(holder, secrets)
        return tuple(dict.fromkeys(values + sent)) if sent else values

    def sent(self, holder: Holder, secrets: Iterable[Secret]) -> tuple[bytes, ...]:
        """Those of `known` that a worker may have added since. It asks no source."""
        values: tuple[bytes, ...] = ()
        if topics := self._board.topics():
            for secret in secrets:
                sent = topics.get(_topic(holder, secret), ())
                values += confidential(sent) if secret.signs else sent
        return values

    def keep(self, policies: Iterable[Policy]) -> None:
        """Lets go of every source that these do not name, and revokes what it has minted."""
        origins = [secret.origin for policy in policies for secret in policy.secrets.values()]
        named = {_apart_from_repos(each) for origin in origins for each in walk(origin)}
        gone = self._shared.keys() - named
        forget_logins()
        self._release(map(self._shared.pop, gone))
        self._board.drop(gone)
        for own in self._own.values():
            for key, source in list(own.items()):
                if isinstance(source, Fetched) and _apart_from_repos(source.spec) not in named:
                    self._release([own.pop(key)])

    def forget(self, holder: Holder) -> None:
        """Releases what was made for a sandbox that has ended."""
        forget_logins()
        self._release(self._own.pop(holder.uid, {}).values())
        self._board.drop(self._own_topics.pop(holder.uid, ()))

    async def close(self) -> None:
        """Revokes what was minted for sandboxes, and lets a refresh token's exchange finish."""
        for sources in (self._shared, *self._own.values()):
            self._release(sources.values())
        self._own.clear()
        if self._closing:
            await asyncio.wait(self._closing, timeout=_CLOSE_SECONDS)

    def problems(self, ring: Keyring) -> list[str]:
        """What is wrong with the set-up. It runs no command and calls no service."""
        found = []
        for placeholder, secret in ring.secrets.items():
            if secret.source == HANDED_OVER:
                continue
            try:
                source = self._make(secret.origin) if _is_own(secret) else self._for(secret.origin)
                source.check()
                values = source.known()[:1]
                if secret.signs and values:
                    values = (login_in(values[0]).secret_key,)
                if placeholder in values:
                    raise Unavailable("it is the placeholder; start the gate outside `env`'s shell")
            except Unavailable as error:
                if secret.optional:
                    continue
                found.append(f"{secret.where}: secret {secret.name} has no value: {error}")
        return found

    def _source(self, holder: Holder, secret: Secret, on_loop: bool) -> Source:
        if on_loop and secret.spec:
            self._await_libraries(secret.spec)
        handed = secret.source == HANDED_OVER
        if not (handed or _is_own(secret)):
            return self._for(secret.origin)
        key = secret.name if handed else secret.source
        self._own_topics.setdefault(holder.uid, set()).add(_topic(holder, secret))
        try:
            source = self._own[holder.uid][key]
        except KeyError:
            source = HandedOver() if handed else self._make(secret.origin)
            self._own.setdefault(holder.uid, {})[key] = source
        if type(source) is HandedOver:
            source.offered = holder.values.get(key)
        return source

    def _await_libraries(self, spec: Spec) -> None:
        """An import takes long enough to stall all traffic, so it runs in a thread."""
        for each in walk(spec):
            if isinstance(each, Spec) and each.kind in _SERVICES and each.kind not in self._makers:
                if each.kind not in self._imports:
                    loop = asyncio.get_running_loop()
                    self._imports[each.kind] = loop.run_in_executor(None, self._maker, each.kind)
                if not self._imports[each.kind].done():
                    raise Pending(self._imports[each.kind])

    def _maker(self, kind: str) -> _Maker:
        if kind not in self._makers:
            name, extra = _SERVICES[kind]
            try:
                maker = getattr(import_module(f"gatekeeper.broker.services.{kind}"), name)
            except ImportError as error:
                fix = f"install gatekeeper again, as in `uv tool install '.[{extra}]'`"
                maker = partial(_Broken, f"{kind}: needs the package {error.name}; {fix}")
            self._makers[kind] = maker
        return self._makers[kind]

    def _for(self, origin: Origin) -> Source:
        key = str(origin)
        return self._shared.get(key) or self._shared.setdefault(key, self._make(origin))

    def _make(self, origin: Origin) -> Source:
        if not isinstance(origin, Spec):
            return plain(origin)
        inputs = {name: self._for(inner) for name, inner in origin.inputs.items()}
        if isinstance(origin, AwsKeys):
            return Assembled(inputs)
        return self._maker(origin.kind)(origin, inputs, self._outside)

    def _release(self, sources: Iterable[Source]) -> None:
        for source in (each for each in sources if isinstance(each, Fetched) and each.in_use):
            task = asyncio.get_running_loop().create_task(source.close())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)


def _is_own(secret: Secret) -> bool:
    return type(secret.spec) is GitHubApp


def _topic(holder: Holder, secret: Secret) -> str:
    own = secret.source == HANDED_OVER or _is_own(secret)
    return f"{holder.uid}\0{secret.name}" if own else secret.source


def _apart_from_repos(origin: Origin) -> str:
    """A source's text, without the one part that a sandbox's params can set."""
    return str(replace(origin, repos=()) if isinstance(origin, GitHubApp) else origin)
