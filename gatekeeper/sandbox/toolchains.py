"""Shares the programs on PATH, read-only, with what they need to run and little else."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from gatekeeper.sandbox.earlier_runs import WritablePaths
from gatekeeper.sandbox.paths import resolve_path
from gatekeeper.sandbox.venv import active_venv
from gatekeeper.sandbox.view import FilesystemView, Mode

# A folder with one of these is a toolchain as a whole: a venv, conda, pyenv and its kin, Node,
# a JDK, Go, Maven, Homebrew. Others, like ~/.cargo and ~/.local, keep logins beside their programs.
_MARKS = (
    "pyvenv.cfg",
    "conda-meta",
    "shims",
    "include/node",
    "lib/jvm.cfg",
    "pkg/tool",
    "bin/m2.conf",
    "Cellar",
)
_BESIDE = ("lib", "lib64", "libexec")
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*t?").fullmatch


def interpreter() -> Path:
    """Returns the Python behind any virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def interpreter_files() -> list[Path]:
    return [interpreter(), *(Path(sys.base_prefix, name) for name in ("lib", sys.platlibdir))]


def share_toolchains(view: FilesystemView, home: Path, writable: WritablePaths) -> None:
    venv = active_venv()

    def share(path: Path) -> bool:
        resolved = resolve_path(path)
        too_wide = home.is_relative_to(resolved.end) or resolved.end == home / ".local"
        if too_wide or not os.path.exists(resolved.end) or view.replaceable_link(resolved):
            return False
        if writable.may_be_redirected(path):
            return False
        is_projects_venv = venv and resolved.end.is_relative_to(venv) and view.writable(venv)
        if is_projects_venv or view.mode(resolved.end) is Mode.READ:
            view.links |= resolved.links
        else:
            view.share(resolved, Mode.READ)
        return True

    def share_around(folder: Path) -> None:
        prefix = folder.parent
        if any(os.path.exists(prefix / mark) for mark in _MARKS) and share(prefix):
            return
        if folder.name == "bin" and prefix != home and not view.shows(prefix.resolve()):
            for name in _BESIDE:
                share(prefix / name)
            if prefix.name == ".cargo":
                share(rustup_home(home))

    folders = [Path(entry) for entry in dict.fromkeys(os.get_exec_path()) if os.path.isabs(entry)]
    for folder in [f for f in folders if view.mode(resolve_path(f).end) is not Mode.READ]:
        if view.replaceable_link(resolve_path(folder)) or writable.may_be_redirected(folder):
            continue
        share_around(folder)
        if not view.shows(resolve_path(folder).end) or folder.parent.resolve() not in view.named:
            share(folder)
        # Installers such as pipx, and venvs, link to programs that live elsewhere.
        with suppress(OSError):
            for link in filter(Path.is_symlink, folder.iterdir()):
                if os.path.isfile(link) and os.access(link, os.X_OK):
                    resolved = resolve_path(link)
                    # A sandbox may have made the link. A venv needs only the one to its Python.
                    if not _PYTHON(resolved.end.name) and writable.may_be_redirected(link):
                        continue
                    view.links |= resolved.links
                    if not view.shows(resolved.end):
                        share_around(resolved.end.parent)
                        share(resolved.end)
    for path in (*folders, *interpreter_files()):
        if not view.writable(resolve_path(path).end):
            share(path)


def rustup_home(home: Path) -> Path:
    return Path(os.environ.get("RUSTUP_HOME") or home / ".rustup")
