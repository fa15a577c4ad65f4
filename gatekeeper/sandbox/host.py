"""What a sandbox needs of the machine."""

import os
import shutil

# These are searched before PATH, which may name a folder that an earlier sandbox could write to.
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:/usr/local/bin"
NO_UNIX_SOCKETS = (
    "this kernel cannot tell the sandbox's Unix sockets from the host's, so they are off."
    " Chromium, Terraform, tmux and multiprocessing.Manager need them"
)


class SetupError(Exception):
    """The sandbox cannot be made as promised. The text gives the cause and the remedy."""


def search_path() -> str:
    return os.pathsep.join([_SYSTEM_PATH, *filter(os.path.isabs, os.get_exec_path())])


def find_program(name: str, package: str) -> str:
    path = shutil.which(name, path=search_path())
    if path is None:
        raise SetupError(f"{name} was not found: install the {package} package")
    return path
