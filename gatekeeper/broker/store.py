"""The gate's secret values, one source for each `from:`."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Protocol

from gatekeeper.broker.aws_keys import AssembledLogin, confidential, forget_logins, login_in
from gatekeeper.broker.certificates import certificate_in, private_parts
from gatekeeper.broker.fetched import FetchedSource
from gatekeeper.broker.own_keys import own_key_problem
from gatekeeper.broker.placeholders import Keyring
from gatekeeper.broker.sent import SentSecrets
from gatekeeper.broker.service_client import ServiceClient
from gatekeeper.broker.sources import HandedOver, Pending, Source, Unavailable, plain
from gatekeeper.policy import Policy, Secret
from gatekeeper.policy.labels import labels_in
from gatekeeper.policy.sources import (
    HANDED_OVER,
    AwsKeys,
    AwsSecret,
    Command,
    GitHubApp,
    Origin,
    Spec,
    VaultPath,
    takes_handed_over,
    walk,
)

# Each kind has a class in services/KIND.py, and an extra that installs its library.
_SERVICES = {
    "command": ("CommandOutput", ""),
    "vault": ("VaultSecret", "vault"),
    "aws_secret": ("ManagedSecret", "aws"),
    "oauth2": ("AccessToken", "oauth2"),
    "login": ("LoginToken", ""),
    "google": ("ServiceAccount", "google"),
    "github_app": ("InstallationToken", "github"),
}
_CLOSE_SECONDS = 75  # This is longer than a refresh token's exchange may take.

_Factory = Callable[[Spec, Mapping[str, Source], ServiceClient | None], Source]


class SecretOwner(Protocol):
    """The sandbox that a value is for."""

    @property
    def uid(self) -> str: ...

    @property
    def values(self) -> Mapping[str, bytes]: ...


class _Unusable(Source):
    def __init__(self, cause: str, *_: object) -> None:
        self._cause = cause

    def current(self) -> bytes:
        raise Unavailable(self._cause)


class SecretStore:
    """It is made before workers fork, so it starts no thread until a value is asked for."""

    def __init__(self, services: ServiceClient | None = None) -> None:
        self._services = services
        self._sent = SentSecrets()
        self._shared: dict[str, Source] = {}
        self._per_sandbox: dict[str, dict[str, Source]] = {}  # The outer key is a sandbox's uid.
        # A source that was made from a handed-over refresh token lasts as long as that token does.
        self._refresh_tokens: dict[str, dict[str, bytes | None]] = {}  # It is keyed like the above.
        self._own_sent_keys: dict[str, set[str]] = {}  # The key is a sandbox's uid.
        self._closing: set[asyncio.Task[None]] = set()
        self._factories: dict[str, _Factory] = {}  # The key is a kind of source.
        self._imports: dict[str, asyncio.Future[_Factory]] = {}

    def value(self, sandbox: SecretOwner, secret: Secret) -> bytes:
        """Return the value to send. This never blocks, but raises Unavailable or Pending."""
        source = self._shared.get(secret.source) or self._source(sandbox, secret, True)
        value = source.current()
        if secret.signs:
            login_in(value)
        if secret.is_certificate:
            certificate_in(value).check_dates()  # Its key is not sent, so no origin can echo it.
        elif not secret.fixed:
            self._sent.add(_sent_key(sandbox, secret), value)
        return value

    def known(
        self, sandbox: SecretOwner, secrets: Collection[Secret], fetch: bool = False
    ) -> tuple[bytes, ...]:
        """Every value of these secrets that a response must not show.

        With `fetch` it raises Pending for one that an origin may have had from someone else.
        """
        values: tuple[bytes, ...] = ()
        fixed = True  # `value` shares no fixed value between workers, since each has the same.
        for secret in secrets:
            fixed &= secret.fixed
            source = self._shared.get(secret.source) or self._source(sandbox, secret, fetch)
            known = source.known(fetch)
            if secret.is_certificate:
                known = private_parts(known)
            values += confidential(known) if secret.signs else known
        sent = () if fixed else self.sent(sandbox, secrets)
        return tuple(dict.fromkeys(values + sent)) if sent else values

    def sent(self, sandbox: SecretOwner, secrets: Iterable[Secret]) -> tuple[bytes, ...]:
        """Return the values that any worker has sent. This asks no source."""
        values: tuple[bytes, ...] = ()
        if by_key := self._sent.by_key():
            for secret in secrets:
                sent = by_key.get(_sent_key(sandbox, secret), ())
                values += confidential(sent) if secret.signs else sent
        return values

    def keep(self, policies: Iterable[Policy]) -> None:
        """Lets go of every source that these do not name, and revokes what it has minted."""
        origins = [secret.origin for policy in policies for secret in policy.secrets.values()]
        named = {_text_without_repos(each) for origin in origins for each in walk(origin)}
        gone = self._shared.keys() - named
        forget_logins()
        certificate_in.cache_clear()
        self._release(map(self._shared.pop, gone))
        self._sent.drop(gone)
        for own in self._per_sandbox.values():
            for key, source in list(own.items()):
                if (
                    isinstance(source, FetchedSource)
                    and _text_without_repos(source.spec) not in named
                ):
                    self._release([own.pop(key)])

    def forget(self, sandbox: SecretOwner) -> None:
        """Releases what was made for a sandbox that has ended."""
        forget_logins()
        if own := self._per_sandbox.pop(sandbox.uid, None):
            certificate_in.cache_clear()
            self._release(own.values())
        self._refresh_tokens.pop(sandbox.uid, None)
        self._sent.drop(self._own_sent_keys.pop(sandbox.uid, ()))

    def drop_values(self, secrets: Iterable[Secret]) -> None:
        """Drops what is cached for these secrets, and for the sources that they are built on."""
        named = {_text_without_repos(each) for secret in secrets for each in walk(secret.origin)}
        for source in self._fetched():
            if _text_without_repos(source.spec) in named:
                source.drop()

    def rejected(self, secrets: Iterable[Secret]) -> None:
        """Is told that an origin has answered these secrets with a 401."""
        for secret in secrets:
            if isinstance(source := self._shared.get(secret.source), FetchedSource):
                source.rejected()

    def drop_stored_values(self) -> None:
        """Drops the values that are kept elsewhere, and may have been rotated there."""
        for source in self._fetched():
            if isinstance(source.spec, Command | VaultPath | AwsSecret):
                source.drop()

    def _fetched(self) -> Iterator[FetchedSource[Spec]]:
        for sources in (self._shared, *self._per_sandbox.values()):
            yield from (each for each in sources.values() if isinstance(each, FetchedSource))

    async def close(self) -> None:
        """Revokes what was minted for sandboxes, and lets a refresh token's exchange finish."""
        for sources in (self._shared, *self._per_sandbox.values()):
            self._release(sources.values())
        self._per_sandbox.clear()
        if self._closing:
            await asyncio.wait(self._closing, timeout=_CLOSE_SECONDS)

    def problems(self, keyring: Keyring) -> list[str]:
        """Return what is wrong with the set-up. This runs no command and calls no service."""
        found = []
        for placeholder, secret in keyring.secrets.items():
            if takes_handed_over(secret.origin) or labels_in(secret):
                continue  # It has a value only for a sandbox.
            try:
                source = (
                    self._make(secret.origin)
                    if _is_per_sandbox(secret)
                    else self._shared_source(secret.origin)
                )
                source.check()
                values = source.known()[:1]
                if secret.signs and values:
                    values = (login_in(values[0]).secret_key,)
                if secret.is_certificate and values:
                    certificate_in(values[0])
                if placeholder in values:
                    raise Unavailable("it is the placeholder; start the gate outside `env`'s shell")
            except Unavailable as error:
                if secret.optional:
                    continue
                found.append(f"{secret.where}: secret {secret.name} has no value: {error}")
        return found

    def _source(self, sandbox: SecretOwner, secret: Secret, on_loop: bool) -> Source:
        if on_loop and secret.spec:
            self._await_libraries(secret.spec)
        handed = secret.source == HANDED_OVER
        if not (handed or _is_per_sandbox(secret)):
            return self._shared_source(secret.origin)
        key = secret.name if handed else secret.source
        self._own_sent_keys.setdefault(sandbox.uid, set()).add(_sent_key(sandbox, secret))
        if not handed and takes_handed_over(secret.origin):
            return self._from_refresh_token(sandbox, secret)
        try:
            source = self._per_sandbox[sandbox.uid][key]
        except KeyError:
            source = HandedOver() if handed else self._make(secret.origin)
            self._per_sandbox.setdefault(sandbox.uid, {})[key] = source
        if type(source) is HandedOver:
            source.offered = sandbox.values.get(key)
        return source

    def _from_refresh_token(self, sandbox: SecretOwner, secret: Secret) -> Source:
        """A token that is replaced or withdrawn takes the access token that it gave with it."""
        key, token = f"{secret.name}\0{secret.source}", sandbox.values.get(secret.name)
        own = self._per_sandbox.setdefault(sandbox.uid, {})
        made_from = self._refresh_tokens.setdefault(sandbox.uid, {})
        if key not in own or made_from[key] != token:
            self._release([own[key]] if key in own else [])
            given = HandedOver()
            made_from[key] = given.offered = token
            own[key] = self._make(secret.origin, given) if token else given
        return own[key]

    def _await_libraries(self, spec: Spec) -> None:
        """An import takes long enough to stall all traffic, so it runs in a thread."""
        for each in walk(spec):
            if (
                isinstance(each, Spec)
                and each.kind in _SERVICES
                and each.kind not in self._factories
            ):
                if each.kind not in self._imports:
                    loop = asyncio.get_running_loop()
                    self._imports[each.kind] = loop.run_in_executor(None, self._factory, each.kind)
                if not self._imports[each.kind].done():
                    raise Pending(self._imports[each.kind])

    def _factory(self, kind: str) -> _Factory:
        if kind not in self._factories:
            name, extra = _SERVICES[kind]
            try:
                factory = getattr(import_module(f"gatekeeper.broker.services.{kind}"), name)
            except ImportError as error:
                fix = f"install gatekeeper again, as in `uv tool install '.[{extra}]'`"
                factory = partial(_Unusable, f"{kind}: needs the package {error.name}; {fix}")
            self._factories[kind] = factory
        return self._factories[kind]

    def _shared_source(self, origin: Origin) -> Source:
        key = str(origin)
        return self._shared.get(key) or self._shared.setdefault(key, self._make(origin))

    def _make(self, origin: Origin, handed_over: Source | None = None) -> Source:
        own_paths = [self._services.state] if self._services else []
        if problem := own_key_problem(origin, own_paths):
            return _Unusable(problem)
        if not isinstance(origin, Spec):
            return plain(origin, own_paths)
        inputs = {
            name: handed_over
            if handed_over and inner == HANDED_OVER
            else self._shared_source(inner)
            for name, inner in origin.inputs.items()
        }
        if isinstance(origin, AwsKeys):
            return AssembledLogin(inputs)
        return self._factory(origin.kind)(origin, inputs, self._services)

    def _release(self, sources: Iterable[Source]) -> None:
        for source in (each for each in sources if isinstance(each, FetchedSource) and each.in_use):
            task = asyncio.get_running_loop().create_task(source.close())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)


def _is_per_sandbox(secret: Secret) -> bool:
    spec = secret.spec
    return spec is not None and (type(spec) is GitHubApp or takes_handed_over(spec))


def _sent_key(sandbox: SecretOwner, secret: Secret) -> str:
    own = secret.source == HANDED_OVER or _is_per_sandbox(secret)
    return f"{sandbox.uid}\0{secret.name}" if own else secret.source


def _text_without_repos(origin: Origin) -> str:
    """Return a source's text, without the one part that a sandbox's params can set."""
    return str(replace(origin, repos=()) if isinstance(origin, GitHubApp) else origin)
