"""Keeps a run's policy in step with those of its files that lie outside the shared folders.

A file inside them keeps the text that it had at the start, whoever changes it.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gatekeeper.operator_output import say
from gatekeeper.policy import Policy, PolicyError, Problem, Rule, loads
from gatekeeper.policy.loading.conflicts import conflicts
from gatekeeper.policy.loading.loader import Read, read_file
from gatekeeper.policy.render import entry, flow
from gatekeeper.sandbox.paths import resolve_path
from gatekeeper.sandbox.summary import Summary
from gatekeeper.sandbox.view import FilesystemView

if TYPE_CHECKING:
    from gatekeeper.server.worker import Worker

_WRITTEN = ("{", '"')  # A rule that starts like this is YAML already.
_AGAIN = "Start the run again."
_CONFIRM = "If it is complete, end it with a line that has only `...`, or rename it into place."


class _LoadedPolicy(NamedTuple):
    policy: Policy
    files: list[Path]  # Only these are watched.


class LivePolicy:
    def __init__(self, load: Callable[[Read], Policy]) -> None:
        """Raises PolicyError."""
        self._load = load
        self._first_texts: dict[Path, bytes] = {}
        self._complete: Callable[[Policy], Policy] = lambda policy: policy
        self.narrow: Callable[[Policy], Policy] = lambda policy: policy  # It sees each version.
        self._added: list[Rule] = []  # `gatekeeper allow` gave these.
        self._shared: set[Path] = set()
        self._frozen: set[Path] = set()
        self.current = self._first = load(self._read_first)

    def complete_with(self, complete: Callable[[Policy], Policy]) -> None:
        """`complete` adds what the options and discovery bring, now and after each reload."""
        self._complete = complete
        self.current = self._first = self.narrow(complete(self.current))

    @asynccontextmanager
    async def following(
        self, view: FilesystemView, worker: "Worker", summary: Summary
    ) -> AsyncIterator[None]:
        """If following fails, the body is cancelled: it must not go on under a stale policy."""
        self._worker, self._summary = worker, summary
        self._shared = {*view.named, *filter(view.writable, view.mounts)}
        self._frozen = {f for f in self._first_texts if self._is_shared(f) or not os.path.isfile(f)}
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(self._follow())
            yield
            task.cancel()

    def add(self, text: str) -> str:
        """Puts an allow rule in force until the run ends, and returns its line.

        Raises PolicyError.
        """
        rules = _parse_rule(text)
        self._put_in_force(_with_rules(self.current, rules))
        self._added += rules
        return flow(entry(rules[0]))

    def _put_in_force(self, policy: Policy) -> None:
        from gatekeeper.server.messages import NewPolicy

        self.current = self._summary.policy = policy = self.narrow(policy)
        self._worker.apply(NewPolicy(policy))

    async def _follow(self) -> None:
        from gatekeeper.server.watch import PolicyWatcher, follow

        live_files = self._first_texts.keys() - self._frozen
        if not live_files:
            return
        watcher, reload_now = PolicyWatcher(self._read_version), asyncio.Event()
        if any(map(self._changed_since_start, live_files)):
            reload_now.set()
        async for _, problem in follow(watcher, reload_now, asyncio.to_thread):
            if problem:
                _tell(f"the policy was not reloaded, so the last one stays:\n{problem}")
                continue
            before = self.current
            self._put_in_force(watcher.current.policy)
            await asyncio.sleep(0)  # Now the loop closes the sockets that the policy forbids.
            later = "" if self.current.run == before.run else ", but run: waits for the next start"
            if self.current.digest != before.digest:
                _tell(f"reloaded the policy{later}")

    def _read_first(self, file: Path) -> bytes:
        return self._first_texts.setdefault(file, read_file(file))

    def _changed_since_start(self, file: Path) -> bool:
        with suppress(OSError):
            return read_file(file) != self._first_texts[file]
        return True

    def _is_shared(self, file: Path) -> bool:
        # Paths are resolved afresh here, as a link may have changed since the start.
        steps = {*resolve_path(file).steps, *(real := file.resolve()).parents, real}
        return not self._shared.isdisjoint(steps)

    def _read_again(self, file: Path) -> bytes:
        return self._first_texts[file] if file in self._frozen else read_file(file)

    def _read_version(
        self, in_force: _LoadedPolicy | None, may_be_cut_short: Callable[[Path], bool]
    ) -> _LoadedPolicy:
        from gatekeeper.server.policy_files import read_policy

        policy = self.current
        if in_force:
            try:
                policy = read_policy(
                    self._reload,
                    in_force.policy,
                    lambda file: file not in self._frozen and may_be_cut_short(file),
                )
            except PolicyError as error:
                # Here SIGHUP goes to the command, and would end it.
                problems = [
                    Problem(each.where, each.cause, _CONFIRM) if "SIGHUP" in each.fix else each
                    for each in error.problems
                ]
                raise PolicyError(problems, self._outside(error.files)) from None
        return _LoadedPolicy(policy, self._outside(policy.files))

    def _outside(self, files: Iterable[Path]) -> list[Path]:
        return [file for file in files if file not in self._frozen and not self._is_shared(file)]

    def _reload(self) -> Policy:
        policy = _with_rules(self._complete(self._load(self._read_again)), self._added)
        problems = [
            Problem(
                str(file), "it lies in a shared folder, so it is read only at the start", _AGAIN
            )
            for file in policy.files
            if file not in self._frozen and self._is_shared(file)
        ]
        # The start hides each secret's source and its copies, and hands out its placeholder.
        sources = {name: secret.source for name, secret in self._first.secrets.items()}
        problems += [
            Problem(secret.where, f"the secret {name} is new, or has a new source", _AGAIN)
            for name, secret in policy.secrets.items()
            if sources.get(name) != secret.source
        ]
        if problems:
            raise PolicyError(problems, policy.files)
        return policy


def _parse_rule(text: str) -> list[Rule]:
    """Takes a host, or a mapping as a refusal prints it, with or without its dash."""
    text = text.strip().removeprefix("- ").strip()
    added = loads(
        f"allow: {text if text.startswith(_WRITTEN) else json.dumps(text)}", "gatekeeper allow"
    )
    if "\n" in text or len(added.allow) != 1:
        raise PolicyError([Problem("gatekeeper allow", "give one rule, on one line")])
    return list(added.allow)


def _with_rules(policy: Policy, rules: list[Rule]) -> Policy:
    if not rules:
        return policy
    allow, secrets = [*policy.allow, *rules], list(policy.secrets.values())
    if problems := list(conflicts(allow, policy.deny, secrets)):
        raise PolicyError(problems, policy.files)
    rest = policy.tests, policy.files, policy.run
    return Policy(allow, policy.deny, secrets, *rest, ask=policy.ask)


def _tell(message: str) -> None:
    """The terminal may be in raw mode, where a line feed does not return the cursor."""
    say(message.replace("\n", "\r\n") + "\r" if os.isatty(2) else message)
