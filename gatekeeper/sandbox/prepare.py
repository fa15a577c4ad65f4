"""Works out all that a sandbox gets, and turns it into mounts. No process is started here."""

import os
import stat
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import uvloop

from gatekeeper.environment import login_files, placeholders_for
from gatekeeper.environment.logins import HOME
from gatekeeper.environment.nss import DATABASE
from gatekeeper.environment.trust import BUNDLE, trust_files
from gatekeeper.identity import LOCAL, SandboxIdentity
from gatekeeper.net.ca import Authority
from gatekeeper.policy import Policy
from gatekeeper.sandbox import network
from gatekeeper.sandbox.browsers import add_nss_database
from gatekeeper.sandbox.copies import SecretCopies
from gatekeeper.sandbox.earlier_runs import remember_writable
from gatekeeper.sandbox.gh_wrapper import with_gh_wrapper
from gatekeeper.sandbox.git.baseline import Baseline
from gatekeeper.sandbox.git.clone_wrapper import with_clone_wrapper
from gatekeeper.sandbox.git.private_files import PrivateGitFiles
from gatekeeper.sandbox.git.user_settings import user_settings
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.journal import Journal
from gatekeeper.sandbox.layout import Shares, lay_out
from gatekeeper.sandbox.mounts import Mounts
from gatekeeper.sandbox.obeyed_files import ObeyedFiles
from gatekeeper.sandbox.optional_secrets import absent_secrets, without_secrets
from gatekeeper.sandbox.paths import resolve_path
from gatekeeper.sandbox.policy_trust import digest_of
from gatekeeper.sandbox.run_folder import PRIVATE_INSIDE, SOURCES_INSIDE, RunFolder
from gatekeeper.sandbox.scan import guard_hard_links
from gatekeeper.sandbox.secret_values import FetchedValues, fetch_values, sources_to_fetch
from gatekeeper.sandbox.system_files import system_files
from gatekeeper.sandbox.variables import TRUST, variables_for
from gatekeeper.sandbox.view import FilesystemView, Mode
from gatekeeper.server.settings import Settings

if TYPE_CHECKING:
    from gatekeeper.server.worker import Keys

# Programs on GnuTLS, such as wget and apt, read no variable.
_SYSTEM_ROOTS = (
    "/etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem"
)


@dataclass
class PreparedSandbox:
    variables: dict[str, str]
    files: dict[Path, bytes]  # These are mounted read-only.
    home: Path
    home_files: dict[Path, bytes]  # The command may change these. Paths are relative to the home.
    journal: Journal
    git: PrivateGitFiles
    authority: Authority
    keys: "Keys | None"  # They are opened this early only if the set-up needed them.

    def add_mounts(self, mounts: Mounts) -> None:
        view, folder = self.journal.view, self.journal.folder
        mounts.add(view)
        _check_streams(mounts)
        mounts.add_folder(PRIVATE_INSIDE, folder.private, Mode.WRITE)
        mounts.add_folder(SOURCES_INSIDE, folder.sources, Mode.READ)
        for path, content in self.files.items():
            mounts.add_file(path, content)
        for path, content in self.home_files.items():
            mounts.add_default(self.home, path, content, view)
        add_nss_database(mounts, view, self.home, self.files[TRUST / DATABASE])
        self.git.copy_configs(mounts.mounted)
        self.journal.configs += [config.copy for config in self.git.configs.values()]


def prepare(
    arguments: Sequence[str],
    asked_variables: Sequence[str],
    policy: Policy,
    settings: Settings,
    shares: Shares,
    folder: RunFolder,
) -> PreparedSandbox:
    authority = Authority.open(settings.state)
    placeholders = placeholders_for(policy, settings.state)
    users_variables = dict(os.environ)
    if shares.home:
        shares.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    layout = lay_out(shares, policy, settings, folder)
    view, home, repositories, bare_folders, exposed_policies = layout
    remember_writable(settings.state, filter(view.writable, view.named))
    digests = {path: digest_of(path) for path in exposed_policies}

    # This follows `lay_out`, which takes writable folders off the PATH of a secret's command.
    keys, fetched = _read_sources(policy, settings, view)
    absent = absent_secrets(policy, settings.state, fetched)
    variables = variables_for(policy, placeholders, asked_variables, absent, users_variables)
    variables = with_gh_wrapper(variables, policy, folder)
    variables = with_clone_wrapper(variables, shares.folder, view, folder)
    logins = login_files(without_secrets(policy, absent), placeholders)
    copies = SecretCopies(policy, placeholders, fetched)
    copies.refuse(arguments, variables)
    copies.redact(view, repositories.folders)
    if view.redacted:
        guard_hard_links(view, view.writable_roots())

    baseline = Baseline.take(view, repositories.folders | bare_folders, repositories.hooks)
    git_settings = user_settings(shares.folder, view)
    home_files = {Path(name).relative_to(HOME): content for name, content in logins.items()}
    view.substitutes |= {home / path: content for path, content in home_files.items()}
    if git_settings.home_config and not (shares.home and home == Path.home().resolve()):
        home_files.setdefault(Path(".gitconfig"), git_settings.home_config)
    trust = trust_files(authority.trusted, settings.upstream_ca)
    obeyed = ObeyedFiles(time.time_ns(), None if home == Path.home().resolve() else str(home))
    return PreparedSandbox(
        _default_variables(home, shares.folder) | git_settings.variables | variables,
        _network_files(view, trust | logins) | git_settings.files | system_files(view, home),
        home,
        home_files,
        Journal(folder, view, baseline, obeyed, digests),
        PrivateGitFiles(view, repositories, git_settings, folder),
        authority,
        keys,
    )


def open_keys(policy: Policy, settings: Settings) -> "Keys":
    from gatekeeper.server.worker import Keys

    keys = Keys.open(settings)
    if missing := keys.missing_secrets(policy):
        raise SetupError("\n".join(missing))
    return keys


def _read_sources(
    policy: Policy, settings: Settings, view: FilesystemView
) -> tuple["Keys | None", FetchedValues]:
    """Opens the secrets' sources now if the set-up needs them. Otherwise that waits, for speed."""
    if sources_to_fetch(policy):
        keys = open_keys(policy, settings)
        return keys, uvloop.run(
            fetch_values(keys.secret_store, SandboxIdentity(LOCAL, policy, keys.placeholders))
        )
    # A source's file must be read before its guard is mounted, which may create an empty stub.
    files = (path for secret in policy.secrets.values() for path in secret.source_files)
    guarded = any(view.mode(resolve_path(path).end) is Mode.HIDDEN for path in files)
    return open_keys(policy, settings) if guarded else None, {}


def _default_variables(home: Path, folder: Path) -> dict[str, str]:
    # Husky's install step rewrites the hooks in the work tree, which are read-only.
    variables = {"HOME": str(home), "PWD": str(folder), "HUSKY": "0"}
    if not any(os.path.isfile(folder / name) for name in (".git", ".git/HEAD")):
        # Go would take the stub .git for a broken repository, and refuse to build.
        variables["GOFLAGS"] = "-buildvcs=false"
    return variables


def _network_files(view: FilesystemView, trust: Mapping[str, bytes]) -> dict[Path, bytes]:
    files = {TRUST / name: content for name, content in trust.items()}
    for path in {Path(name).resolve() for name in _SYSTEM_ROOTS.split()}:
        if path.exists() and view.shows(path):
            files[path] = trust[BUNDLE]
    # Any resolver would be captured, but the host's search domains would fill the log.
    resolver = Path("/etc/resolv.conf").resolve()
    if resolver.exists() or view.mode(resolver) is Mode.SCRATCH:
        files[resolver] = f"nameserver {network.GATE}\n".encode()
    return files


def _check_streams(mounts: Mounts) -> None:
    """Through /proc, the command can open a stream's file afresh, past every mount."""
    for fd, name in enumerate(("input", "output", "error")):
        status = os.fstat(fd)
        if stat.S_ISDIR(status.st_mode) or mounts.guarded_as(status):
            raise SetupError(f"standard {name} is a folder or a protected file. Use a pipe")
