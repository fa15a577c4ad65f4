"""The home that lasts for one project and one agent.

Earlier sandboxes wrote all that is in it, so no link in it is ever followed.
"""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from gatekeeper.environment.folder import write_below
from gatekeeper.policy.errors import printable
from gatekeeper.sandbox.earlier_runs import WritablePaths
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.paths import PROJECT_HOMES
from gatekeeper.sandbox.profiles.agents import Agent, Documents
from gatekeeper.sandbox.profiles.carried_settings import carried_settings
from gatekeeper.state import replace_file

_MOST_BYTES = 64 * 1024 * 1024
_TEXT_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class ProjectHome:
    def __init__(self, state: Path, project: Path, agent_name: str) -> None:
        digest = sha256(os.fsencode(project)).hexdigest()[:16]
        label = re.sub(r"[^\w.-]", "_", project.name, flags=re.ASCII)[:40]
        self._project = project
        self.path = state.resolve() / PROJECT_HOMES / f"{label}-{digest}" / (agent_name or "other")
        self.shown: list[Path] = []  # Links in the home lead to these files of the user's.
        self.notes: list[str] = []

    def prepare(
        self,
        agent: Agent | None,
        placeholders: Mapping[str, str],
        writable: WritablePaths,
        login: Documents,
    ) -> None:
        """`login` is what the agent's files must hold for it to use a subscription."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if agent:
                self._write_settings(agent, placeholders, writable, login)
                self._link_shown(agent, writable)
        except OSError as error:
            raise SetupError(
                f"cannot prepare the home {self.path}: {error.strerror} at"
                f" {printable(str(error.filename))}. Remove that, or the whole home"
            ) from None

    def _write_settings(
        self,
        agent: Agent,
        placeholders: Mapping[str, str],
        writable: WritablePaths,
        login: Documents,
    ) -> None:
        users = self._users_settings(agent, writable)
        # What was changed inside lasts until the user changes that file outside.
        record = self.path.with_suffix(".copied")
        copied = json.loads(record.read_bytes()) if record.exists() else {}
        digests = {name: sha256(ascii(each).encode()).hexdigest() for name, each in users.items()}
        above = (up for up in self._project.parents if os.path.exists(up / ".git"))
        required = agent.required([str(self._project), *map(str, above)], placeholders)
        required = _merged(required, login)
        for name in dict.fromkeys((*users, *required)):
            before = document = read_document(self.path, name)
            if name in users and digests[name] != copied.get(name):
                document = (before if name in agent.preferences else {}) | users[name]
            if (document := _merged(document, required.get(name, {}))) != before:
                write_below(self.path, name, _encode(name, document))
        if digests != copied:
            replace_file(record, json.dumps(digests).encode())

    def _users_settings(self, agent: Agent, writable: WritablePaths) -> Documents:
        def read(path: Path) -> dict[str, Any]:
            if os.path.isfile(path) and not writable.may_be_redirected(path):
                try:
                    return _decode(path.name, path.read_bytes())
                except (OSError, ValueError):
                    self.notes.append(f"{path} cannot be read, so its settings were not copied.")
            return {}

        own = carried_settings(
            read(agent.users_folder() / agent.settings), agent.known_keys.split()
        )
        documents = {f"{agent.folder}/{agent.settings}": own}
        for name, keys in agent.preferences.items():
            found = read(Path(os.environ.get(agent.moved_by) or Path.home(), name))
            documents[name] = {key: found[key] for key in keys if key in found}
        return documents

    def _link_shown(self, agent: Agent, writable: WritablePaths) -> None:
        """They are shown at their own paths, by which the user's settings may name them."""
        with _opened(self.path / agent.folder) as folder:
            for name in agent.shown:
                path = agent.users_folder() / name
                if os.path.exists(path) and not writable.may_be_redirected(path):
                    self.shown.append(path)
                    with suppress(FileExistsError):
                        os.symlink(path, name, dir_fd=folder)


def read_document(home: Path, name: str) -> dict[str, Any]:
    """Returns nothing for a file that is missing, broken, a link or a pipe."""
    parent, _, last = name.rpartition("/")
    with suppress(OSError, ValueError, RecursionError), _opened(home / parent) as folder:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(last, flags, dir_fd=folder), "rb") as file:
            return _decode(name, file.read(_MOST_BYTES) or b"")
    return {}


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    """Opens a home, or a folder directly in it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _decode(name: str, data: bytes) -> dict[str, Any]:
    text = data.decode("utf-8-sig")
    if name.endswith(".toml"):
        return tomllib.loads(text)
    try:
        document = json.loads(text)
    except ValueError:  # Gemini CLI allows comments.
        document = json.loads(_TEXT_OR_COMMENT.sub(lambda found: found[1] or "", text))
    if not isinstance(document, dict):
        raise ValueError("settings are an object")
    return document


def _encode(name: str, document: dict[str, Any]) -> bytes:
    if name.endswith(".toml"):
        import tomli_w

        return tomli_w.dumps(document).encode()
    return json.dumps(document, indent=2).encode()


def _merged(document: Any, required: Any) -> Any:
    if not (isinstance(document, dict) and isinstance(required, dict)):
        return required
    return document | {key: _merged(document.get(key), value) for key, value in required.items()}
