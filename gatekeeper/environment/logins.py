"""Puts each placeholder where a sandbox's tools look for it: in variables and login files."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import PurePath, PurePosixPath

from gatekeeper.broker.placeholders import key_id
from gatekeeper.environment.errors import ExportError
from gatekeeper.policy import Policy, Secret
from gatekeeper.policy.secret import SECRET_KEY_SUFFIX, SLOT

# This folder stands beside the trust files, and is laid out like the sandbox's home folder.
HOME = "home"


def login_variables(
    secret: Secret, placeholder: str, folder: PurePath
) -> Iterator[tuple[str, str]]:
    for name in dict.fromkeys((secret.name, *secret.aliases)):
        yield name, placeholder
        if secret.signs and name.endswith(SECRET_KEY_SUFFIX):
            yield name.removesuffix(SECRET_KEY_SUFFIX) + "ACCESS_KEY_ID", key_id(placeholder)
    for file in secret.files:
        path = folder / HOME / file.path
        if file.variable:
            yield file.variable, str(path)
        if file.folder_variable:
            yield file.folder_variable, str(path.parent)


def login_files(policy: Policy, placeholders: Mapping[str, str]) -> dict[str, bytes]:
    """Returns the contents of each login file, keyed by "home/PATH"."""
    files: dict[str, bytes] = {}
    for secret in policy.secrets.values():
        for file in secret.files:
            path = PurePosixPath(HOME, file.path)
            if any(path.is_relative_to(f) or path in PurePosixPath(f).parents for f in files):
                raise ExportError(f"{secret.where}: ~/{file.path} collides with another login file")
            fill = partial(_fill, placeholders[secret.name])
            files[str(path)] = SLOT.sub(fill, file.template).encode()
    return files


def _fill(placeholder: str, slot: re.Match[str]) -> str:
    kind, _, user = slot[1].partition(":")
    if kind == "basic":
        return b64encode(f"{user}:{placeholder}".encode()).decode()
    return key_id(placeholder) if kind == "key_id" else placeholder
