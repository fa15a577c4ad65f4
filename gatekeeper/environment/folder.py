"""Writes a folder that holds only what a sandbox may see."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from secrets import token_hex

from gatekeeper.broker.placeholders import placeholder
from gatekeeper.environment.errors import ExportError
from gatekeeper.environment.formats import VariableFormat, render
from gatekeeper.environment.logins import login_files
from gatekeeper.environment.settings_files import settings_files, settings_variables
from gatekeeper.environment.trust import trust_files
from gatekeeper.environment.variables import variables
from gatekeeper.identity import LOCAL
from gatekeeper.net.ca import Authority
from gatekeeper.policy import Policy
from gatekeeper.state import make_public_folder, placeholder_key

# env.sh is written last, so a sandbox that waits for it finds all the rest.
VARIABLE_FILES = {
    "env.json": VariableFormat.JSON,
    "sandbox.env": VariableFormat.DOTENV,
    "env.sh": VariableFormat.SH,
}


def placeholders_for(policy: Policy, state: Path, sandbox: str = LOCAL) -> dict[str, str]:
    key = placeholder_key(state)
    return {name: placeholder(key, sandbox, secret) for name, secret in policy.secrets.items()}


def write_trust(
    directory: Path,
    *,
    state: Path,
    extra_roots: Path | None = None,
    policy: Policy | None = None,
    seen_at: Path | None = None,
) -> None:
    """Writes the trust files, and the login files of `policy`, without the variables."""
    files = trust_files(Authority.open(state).trusted, extra_roots)
    files |= settings_files((seen_at or directory).absolute())
    if policy is not None:
        files |= login_files(policy, placeholders_for(policy, state))
    _publish(directory, files, state)


def export(
    directory: Path,
    *,
    policy: Policy,
    state: Path,
    proxy_url: str,
    extra_roots: Path | None = None,
) -> None:
    """Writes the trust files and the variables, for a sandbox that sees them at the same path."""
    placeholders = placeholders_for(policy, state)
    found = variables(policy, placeholders, proxy_url, directory.absolute())
    files = trust_files(Authority.open(state).trusted, extra_roots)
    files |= login_files(policy, placeholders) | settings_files(directory.absolute())
    found = settings_variables(directory.absolute()) | found
    files |= {name: os.fsencode(render(found, form)) for name, form in VARIABLE_FILES.items()}
    _publish(directory, files, state)


def _publish(directory: Path, files: Mapping[str, bytes], state: Path) -> None:
    if state.resolve().is_relative_to(directory.resolve()):
        raise ExportError(
            f"{directory} is for sandboxes to read, but it holds the gate's keys ({state}). "
            "Choose another folder"
        )
    try:
        make_public_folder(directory)
        for name, content in files.items():
            write_below(directory, name, content)
    except OSError as error:
        raise ExportError(f"cannot write to {directory}: {error.strerror}") from None


def write_below(directory: Path, name: str, content: bytes) -> None:
    """Writes a file atomically, following no link that a sandbox left. Raises OSError."""
    *folders, last = name.split("/")
    with ExitStack() as stack:
        parent = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, parent)
        for folder in folders:
            made = False
            with suppress(FileExistsError):
                os.mkdir(folder, dir_fd=parent)
                made = True
            parent = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            stack.callback(os.close, parent)
            if made:
                os.fchmod(parent, 0o755)
        temporary = f".{token_hex(8)}"
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=parent)
        try:
            with open(descriptor, "wb") as file:
                os.fchmod(descriptor, 0o644)
                file.write(content)
            os.replace(temporary, last, src_dir_fd=parent, dst_dir_fd=parent)
        except OSError:
            os.unlink(temporary, dir_fd=parent)
            raise
