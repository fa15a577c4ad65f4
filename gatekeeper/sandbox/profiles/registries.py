"""The registries in the user's own settings, as entries of a policy."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from gatekeeper.review.registries import Registry, find_registries
from gatekeeper.review.registry_settings import Machine, RegistryUrls
from gatekeeper.sandbox.earlier_runs import WritablePaths
from gatekeeper.sandbox.profiles.answers import RememberedAnswers
from gatekeeper.sandbox.profiles.file_hosts import find_file_hosts
from gatekeeper.sandbox.profiles.finding import PRIVATE_RANGES, ProfileFinding
from gatekeeper.server.settings import Settings
from gatekeeper.state import stamp

_DEFAULT = "'s default"


@dataclass
class _TrustedMachine(Machine):
    """Asks only the tools that no sandbox could have replaced, and each version of one once."""

    remembered: RememberedAnswers | None = None

    def ask(self, pattern: str, tool: str, *args: str) -> RegistryUrls:
        program = shutil.which(tool, path=self.env["PATH"])
        if not (program and self.remembered and self.trusts(Path(program))):
            return
        question = f"{program} {stamp(Path(program))} {args}"
        if (urls := self.remembered.get(question)) is None:
            # A version manager's shim needs the home. Other variables may name a project's files.
            home = str(self.home) if self.trusts(self.home / ".npmrc") else os.devnull
            bare = Machine({"PATH": self.env["PATH"], "HOME": home}, self.home, self.root)
            urls = [url for url, _ in bare.ask(pattern, tool, *args)]
            if not bare.unread:
                self.remembered.put(question, urls)
        yield from ((url, tool + _DEFAULT) for url in urls)


def discover_registries(settings: Settings, writable: WritablePaths) -> ProfileFinding:
    env = {**os.environ, "PATH": writable.search_path()}
    env.pop("VIRTUAL_ENV", None)  # Its pip.conf is the project's.
    remembered = RememberedAnswers(settings.state)
    machine = _TrustedMachine(
        env, Path.home(), Path("/"), trusts=writable.trusts, remembered=remembered
    )
    found, _, notes = find_registries(machine)
    # The system's folders are read-only inside, so apt could install nothing.
    registries = [registry for registry in found if registry.preset != "apt"]
    files = find_file_hosts(settings, registries)
    of_go = [each for each in registries if each.preset == "go" and each.origin.endswith(_DEFAULT)]
    for name, origin in machine.ask(r"^[\w-]+\.[\w.-]+", "go", "env", "GOSUMDB") if of_go else ():
        files[of_go[0]] = Registry("downloads", f"https://{name}", origin)
    # A company's mirror often has a private address. Only a host that the user named gets that.
    named = {each.host for each in registries if not each.origin.endswith(_DEFAULT)}
    everything = [*registries, *files.values()]
    includes = [
        {**each.include, "private": PRIVATE_RANGES}
        if each.host in named and "private" not in each.include
        else each.include
        for each in everything
    ]
    hosts = ", ".join(dict.fromkeys(each.host for each in everything))
    return ProfileFinding({"include": includes}, hosts and f"downloads from {hosts}", notes)
