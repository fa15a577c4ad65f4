"""Puts a script in front of a program, for the calls that would otherwise fail in a sandbox."""

import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from gatekeeper.sandbox.run_folder import SOURCES_INSIDE, RunFolder
from gatekeeper.sandbox.toolchains import interpreter


def with_wrapper(
    variables: dict[str, str],
    folder: RunFolder,
    name: str,
    case: str,
    script: Path,
    arguments: Sequence[str] = (),
) -> dict[str, str]:
    """Returns the command's variables, with the wrapper on PATH if the program is there.

    `case` is the start of a shell's case statement. If it matches, Python runs the script with the
    real program, `arguments` and the call's own arguments. Other calls do not wait for Python.
    """
    if not (program := shutil.which(name, path=variables.get("PATH", ""))):
        return variables
    (programs := folder.sources / f"{name}-wrapper").mkdir()
    inside = SOURCES_INSIDE / programs.name
    shutil.copyfile(script, programs / script.name)
    python = [str(interpreter()), "-I", "-S", str(inside / script.name), program, *arguments]
    (programs / name).write_bytes(
        os.fsencode(
            "#!/bin/sh\n"
            f'{case} exec {shlex.join(python)} "$@" ;; esac\n'
            f'exec {shlex.quote(program)} "$@"\n'
        )
    )
    (programs / name).chmod(0o700)
    return variables | {"PATH": f"{inside}{os.pathsep}{variables['PATH']}"}
