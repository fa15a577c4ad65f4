"""Makes `git clone URL .` work in an empty working folder.

Git refuses, because of the stub `.git` that protects a future repository there. The stub must stay:
the user's prompt and editor run git in this very folder.
"""

import os
from pathlib import Path

from gatekeeper.sandbox.run_folder import RunFolder
from gatekeeper.sandbox.view import FilesystemView
from gatekeeper.sandbox.wrappers import with_wrapper


def with_clone_wrapper(
    variables: dict[str, str], tree: Path, view: FilesystemView, folder: RunFolder
) -> dict[str, str]:
    """Call it before the stubs are made."""
    if tree / ".git" not in view.disposable:
        return variables
    missing = (path for path in view.guards if path.parent == tree and not os.path.lexists(path))
    stubs = "/".join({".git", *(path.name for path in missing)})
    case, script = 'case " $* " in *" clone "*)', Path(__file__).with_name("clone_here.py")
    return with_wrapper(variables, folder, "git", case, script, [str(tree), stubs])
