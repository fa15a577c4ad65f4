"""Decides what a sandbox sees: what it is given, and then what is kept from it all the same."""

import os
import pwd
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import gatekeeper
from gatekeeper.policy import Policy
from gatekeeper.policy.errors import printable
from gatekeeper.sandbox.earlier_runs import WritablePaths
from gatekeeper.sandbox.git import files as git
from gatekeeper.sandbox.git.enclosing import share_repository
from gatekeeper.sandbox.git.locks import RepositoryLocks
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.logins import login_paths
from gatekeeper.sandbox.paths import PROJECT_HOMES, RUNTIME, resolve_path
from gatekeeper.sandbox.run_folder import RunFolder
from gatekeeper.sandbox.scan import LIBRARIES, find_repositories, guard_hard_links, links_in
from gatekeeper.sandbox.toolchains import interpreter_files, share_toolchains
from gatekeeper.sandbox.view import FilesystemView, Mode, OnReplace
from gatekeeper.server.settings import Settings
from gatekeeper.state import state_dir

_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc /nix/store /sys/devices/system /sys/fs/cgroup"
_SCRATCH = "/tmp /var/tmp /run"
_KERNEL = ("/proc", "/sys", "/dev", RUNTIME)
_NEVER_SHOWN = (".ssh", ".aws")


@dataclass(frozen=True)
class Shares:
    folder: Path
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    home: Path | None = None
    hide: Sequence[str] = ()  # A folder that does not exist yet is written with a final "/".
    project_home: Path | None = None  # This home lies in the state folder.
    repository: bool = True  # The rest of the folder's git repository is shared too.


class SandboxLayout(NamedTuple):
    view: FilesystemView
    home: Path
    repositories: RepositoryLocks
    bare_folders: set[Path]  # These may be bare repositories.
    exposed_policies: list[Path]  # These policy files lie in a writable folder.


def lay_out(shares: Shares, policy: Policy, settings: Settings, run: RunFolder) -> SandboxLayout:
    """Plans the view. It also takes writable folders off the gate's own search paths."""
    view, home = FilesystemView(), Path.home().resolve()
    _share_named(view, shares)
    _refuse_home(view, shares)
    roots = view.writable_roots()
    system = [resolve_path(Path(name)) for name in _SYSTEM.split() if os.path.exists(name)]
    inner_home = home
    # A service's account may have / or /bin for a home.
    if (
        view.shows(home)
        or any(resolved.end.is_relative_to(home) for resolved in system)
        or _is_foreign(home)
    ):
        inner_home = RUNTIME / "home"
    if shares.home:
        inner_home = shares.home.resolve()
    for scratch in (*map(Path, _SCRATCH.split()), inner_home):
        if not view.shows(resolve_path(scratch).end):
            view.share(resolve_path(scratch), Mode.SCRATCH)
    for resolved in system:
        view.share(resolved, Mode.READ)
    share_toolchains(view, home, WritablePaths(settings.state, roots))
    if shares.repository:
        share_repository(view, shares.folder, _homes(), run)
    for mount in [mount for mount in view.mounts if view.writable(mount.parent)]:
        view.pin(mount)

    _lock_own_code(view)
    _lock_addons(view, settings.addons)
    for file in filter(None, (*_secret_programs(policy), settings.upstream_ca)):
        view.lock(file)
    exposed_policies = _lock_policy(view, policy)
    _hide_private(view, policy, settings)
    _hide_named(view, shares.hide)
    if shares.project_home:
        # This follows the hiding of the state folder. No tool of the user's looks in this home, and
        # no secret gets there, so it is not among the named folders, which are searched.
        inner_home = shares.project_home
        view.mounts[inner_home] = Mode.WRITE
    trees, bare = find_repositories(view, roots)
    repositories = RepositoryLocks(view, home)
    above = {up for root in roots for up in root.parents if os.path.exists(up / ".git")}
    for tree in sorted({shares.folder, *trees, *above}):
        repositories.lock(tree)
    guard_hard_links(view, roots)
    return SandboxLayout(view, inner_home, repositories, set(bare), exposed_policies)


def _share_named(view: FilesystemView, shares: Shares) -> None:
    writable = filter(None, (shares.folder, shares.home, *shares.write))
    wanted = [(p, Mode.READ) for p in shares.read] + [(p, Mode.WRITE) for p in writable]
    for path, mode in wanted:
        resolved = resolve_path(path)
        if not os.path.exists(resolved.end):
            raise SetupError(f"cannot share {path}: it does not exist. Create it first")
        if RUNTIME.is_relative_to(resolved.end) or any(
            resolved.end.is_relative_to(k) for k in _KERNEL
        ):
            raise SetupError(f"cannot share {path}: the sandbox has its own. Choose another folder")
        view.share(resolved, mode)
        view.named.add(resolved.end)
    for path, _ in wanted:
        # An earlier run may have planted the link, so that this run would share its target.
        if link := view.replaceable_link(resolve_path(path)):
            raise SetupError(
                f"cannot share {path}: a sandbox can change the symbolic link {printable(link)}."
                f" If you mean {printable(resolve_path(path).end)}, name that"
            )


def _hide_named(view: FilesystemView, names: Sequence[str]) -> None:
    already_protected = set(view.protected)
    for name in names:
        path = resolve_path(Path(name)).end
        if view.shows(path) and os.path.exists(path) and git.tracks(path):
            raise SetupError(
                f"cannot hide {printable(name)}: git tracks it, so its history would show it, and a"
                " commit inside could delete it. Move it out of the repository"
            )
        view.hide(Path(name), None if name.endswith("/") else b"")
        if path not in already_protected:
            view.on_replace[path] = OnReplace.RELOCK


def _refuse_home(view: FilesystemView, shares: Shares) -> None:
    """Shells and desktops run so many files in the home folder that no list could lock them all."""
    asked = {resolve_path(path).end for path in (*shares.write, shares.home) if path}
    if shares.folder in asked or not view.writable(shares.folder):
        return
    if any(resolve_path(home).end.is_relative_to(shares.folder) for home in _homes()):
        raise SetupError(
            "the working folder holds your home, where the command could change files such as"
            " ~/.bashrc. Start in a project's folder; or add `--read .` to show this one read-only,"
            " or `--write .` if you mean that"
        )


def _homes() -> set[Path]:
    homes = {Path.home().resolve()}
    with suppress(KeyError):
        homes.add(Path(pwd.getpwuid(os.getuid()).pw_dir))
    return homes


def _lock_own_code(view: FilesystemView) -> None:
    """The gate imports modules and starts programs late, and would run what the command planted."""
    code = [
        *interpreter_files(),
        Path(gatekeeper.__file__).parent,
        LIBRARIES,
    ]
    if sys.prefix != sys.base_prefix:
        code.append(Path(sys.prefix))
    for path in filter(os.path.exists, code):
        view.lock(path.resolve())

    def is_safe(entry: str) -> bool:
        resolved = resolve_path(Path(entry))
        return not (view.writable(resolved.end) or view.replaceable_link(resolved))

    sys.path[:] = filter(is_safe, sys.path)
    os.environ["PATH"] = os.pathsep.join(filter(is_safe, os.get_exec_path()))


def _lock_policy(view: FilesystemView, policy: Policy) -> list[Path]:
    """Returns the files that lie in a writable folder, whose digests policy_trust.py compares."""
    exposed = []
    for file in map(view.pin, policy.files):
        if view.writable(file):
            exposed.append(file)
        # Git must be able to rewrite a file that it tracks, or it could not switch branches.
        if not (view.writable(file) and git.tracks(file)):
            view.lock(file, b"", view.on_replace.get(file, OnReplace.RELOCK))
    return exposed


def _lock_addons(view: FilesystemView, addons: Sequence[str]) -> None:
    """An addon runs in the gate, and may import any module that lies beside it."""
    if not addons:
        return
    from gatekeeper.proxy.addons.spec import AddonError, AddonSpec

    try:
        files = [AddonSpec.parse(text).path for text in addons]
    except AddonError as error:
        raise SetupError(str(error)) from None
    for file in filter(None, files):
        if view.writable(folder := resolve_path(file.parent).end):
            if folder in view.named:
                raise SetupError(
                    f"the command could change what the addon {printable(file)} imports."
                    " Keep the addon in a folder of its own"
                )
            view.lock(file.parent, None)
        view.lock(file)


def _secret_programs(policy: Policy) -> Iterator[Path]:
    """Yields the programs that the gate runs, and the files in their arguments. They run in /."""
    for secret in policy.secrets.values():
        for program, *arguments in secret.source_commands:
            paths = (Path("/", word) for word in (shutil.which(program) or program, *arguments))
            yield from filter(os.path.isfile, paths)


def _is_foreign(path: Path) -> bool:
    return not os.path.isdir(path) or path.stat().st_uid != os.getuid()


def _hide_private(view: FilesystemView, policy: Policy, settings: Settings) -> None:
    homes = _homes()
    sources = [path for secret in policy.secrets.values() for path in secret.source_files]
    files = [path for path in sources if not os.path.isdir(path) and path.name not in _NEVER_SHOWN]
    folders = [settings.state, *(each / name for each in homes for name in _NEVER_SHOWN)]
    if log := settings.audit_log:
        older = (Path(f"{log}.{n}") for n in range(1, settings.limits.audit_files + 1))
        files += [log, *filter(os.path.exists, older)]
    for folder in (*folders, *filter(os.path.isdir, sources)):
        view.hide(folder, None)
        # These may be links into a folder that is shared, as with a repository of dotfiles.
        # The links in a project's home are a sandbox's own, and must not hide anything.
        files += filter(os.path.exists, links_in(folder, settings.state / PROJECT_HOMES))
    for file in files:
        # An empty log must not be taken for a stub, because the lock on a stub would block
        # the gate's writes.
        view.hide(file, None if file == log else b"")

    # Most logins are missing, and many share a folder.
    shown_folder = cache(lambda folder: view.shows(end := resolve_path(Path(folder)).end) and end)
    for path in (*login_paths(homes), state_dir(None)):
        if os.path.exists(path):
            view.hide_except_named(resolve_path(path).end)
        elif (parent := shown_folder(os.path.dirname(path))) and not os.path.islink(path):
            view.awaited.add(parent / path.name)
