"""Carries over the user's git settings that decide what a commit holds.

The rest stay outside, because they may hold a login or name a program that the sandbox lacks.
"""

import os
import re
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from gatekeeper.sandbox.git import files, harmless
from gatekeeper.sandbox.paths import RUNTIME, resolve_path
from gatekeeper.sandbox.view import FilesystemView, Mode

_FOLDER = RUNTIME / "git"
_CONFIG = _FOLDER / "config"
_IDENTITY = ("user.name", "user.email")
_CARRIED = re.compile(
    r"user\.(?:name|email)|core\.(?:autocrlf|eol|safecrlf|whitespace)|init\.defaultbranch"
    r"|pull\.(?:rebase|ff)|push\.(?:default|autosetupremote)|merge\.(?:ff|conflictstyle)"
    r"|rebase\.auto(?:stash|squash)|filter\.lfs\..+"
)
# Each setting names a file, which has this name by default.
_PATTERN_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}


class CommitSigning(Enum):
    OFF = auto()
    KEY_HIDDEN = auto()
    KEY_SHARED = auto()  # The user has shared their key, so commits are signed inside too.


@dataclass
class UserSettings:
    signing: CommitSigning
    files: dict[Path, bytes] = field(default_factory=dict)  # These are mounted read-only.
    home_config: bytes = b""  # This becomes ~/.gitconfig, unless that file exists.
    variables: dict[str, str] = field(default_factory=dict)


def user_settings(folder: Path, view: FilesystemView) -> UserSettings:
    """Reads the settings that apply in `folder`, which matters for `includeIf`."""
    scoped = files.settings_by_scope(folder) or files.settings_by_scope(Path("/"))
    result = UserSettings(_signing(dict(setting for _, setting in scoped), view))
    in_global = [setting for scope, setting in scoped if scope == "global"]
    carried = [s for s in in_global if _CARRIED.fullmatch(s[0]) and harmless.is_harmless(*s)]
    identity = [setting for setting in carried if setting[0] in _IDENTITY]
    defaults = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
    for key, name in _PATTERN_FILES.items():
        given = [(scope, value) for scope, (each, value) in scoped if each == key]
        scope, value = given[-1] if given else ("global", str(defaults / name))
        path = folder / os.path.expanduser(value or os.devnull)
        if (content := _read_patterns(path, view)) is None:
            continue
        if scope in ("global", "system"):
            result.files[_FOLDER / name] = content
            carried.append((key, str(_FOLDER / name)))
        elif view.mode(path := Path(os.path.normpath(path))) is Mode.SCRATCH:
            result.files[path] = content  # The repository's own setting names this path.
    if carried:
        # As the system's config, the settings also apply in a home that has its own .gitconfig.
        result.files[_CONFIG] = files.render([("include.path", "/etc/gitconfig"), *carried])
        result.variables["GIT_CONFIG_SYSTEM"] = str(_CONFIG)
        # Some programs start git without their variables, and some read only ~/.gitconfig.
        result.home_config = files.render([*identity, ("include.path", str(_CONFIG))])
    return result


def _signing(settings: dict[str, str | None], view: FilesystemView) -> CommitSigning:
    key = Path(os.environ.get("GNUPGHOME") or Path.home() / ".gnupg")
    if settings.get("gpg.format") == "ssh":
        key = Path(os.path.expanduser(settings.get("user.signingkey") or os.devnull))
    # A public key signs through ssh-agent, which the command cannot reach.
    if key.suffix != ".pub" and os.path.exists(key) and view.shows(resolve_path(key).end):
        return CommitSigning.KEY_SHARED
    wanted = settings.get("commit.gpgsign", "false")
    is_off = wanted is not None and wanted.lower() in ("false", "no", "off", "0", "")
    return CommitSigning.OFF if is_off else CommitSigning.KEY_HIDDEN


def _read_patterns(path: Path, view: FilesystemView) -> bytes | None:
    """Returns None if the file is missing or private, or a sandbox could have redirected it."""
    resolved = resolve_path(path)
    private = any(view.protected.get(step) is Mode.HIDDEN for step in resolved.steps)
    if private or view.replaceable_link(resolved) or not os.access(resolved.end, os.R_OK):
        return None
    return os.fsencode(files.read(resolved.end)) or None
