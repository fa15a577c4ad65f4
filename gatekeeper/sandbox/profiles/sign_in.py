"""`gatekeeper login`: the agent signs in inside an empty sandbox, and the gate keeps the login.

Only this sandbox may exchange a code. The agent gets sealed tokens and saves them. They are opened
here, outside, after it has ended.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from gatekeeper.broker.saved_login import SavedLogin
from gatekeeper.broker.sources import Unavailable
from gatekeeper.identity import LOCAL, SandboxIdentity
from gatekeeper.policy import Policy, load, loads
from gatekeeper.policy.presets import PROFILES, preset_path
from gatekeeper.policy.run_section import RunSection
from gatekeeper.sandbox.earlier_runs import WritablePaths
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.paths import PROJECT_HOMES
from gatekeeper.sandbox.policy_trust import PolicyReading
from gatekeeper.sandbox.profiles.home import read_document
from gatekeeper.sandbox.profiles.plan import plan_run
from gatekeeper.sandbox.profiles.subscriptions import SUBSCRIPTIONS, Subscription, login_secret
from gatekeeper.sandbox.run import run
from gatekeeper.sandbox.summary import Summary
from gatekeeper.server.settings import Settings
from gatekeeper.state import placeholder_key


class NotSignedIn(Exception):
    def __init__(self, cause: str, summary: Summary) -> None:
        super().__init__(cause)
        self.summary = summary


def token_url(agent: str) -> str:
    found = login_secret(load(preset_path(PROFILES[agent])))
    assert found is not None
    return found[1].url


def sign_in(agent: str, arguments: Sequence[str], settings: Settings) -> None:
    """Raises NotSignedIn, and whatever `run` does. An earlier login stays unless this succeeds."""
    subscription, url = SUBSCRIPTIONS[agent], token_url(agent)
    policy = _sign_in_policy(subscription, url)
    _refuse_planted(agent, settings.state)
    key, homes = placeholder_key(settings.state), settings.state.resolve() / PROJECT_HOMES
    homes.mkdir(mode=0o700, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="gatekeeper-login-") as empty,
        tempfile.TemporaryDirectory(prefix="login-", dir=homes) as temporary_home,
    ):
        folder, home = Path(empty).resolve(), Path(temporary_home)
        port = None if "--device-auth" in arguments else subscription.callback_port
        options = RunSection(publish=((port, port),) if port else ())
        command = [agent, *subscription.arguments, *arguments]
        plan = plan_run(command, lambda _: policy, options, settings, folder, False)
        plan = replace(plan, shares=replace(plan.shares, project_home=home, repository=False))
        code, summary = run(plan, PolicyReading(time.time_ns(), False), settings)
        files = {name: read_document(home, name) for name in subscription.files}
    if code:
        raise NotSignedIn(f"{agent} ended with code {code}", summary)
    try:
        sealed, account = subscription.read(files)
        sealer = SandboxIdentity(LOCAL, policy, key, project=str(folder)).keyring.sealer
        opened = sealer.open(sealed.encode())
    except (LookupError, TypeError, AttributeError):
        opened = None
    if opened is None:
        raise NotSignedIn(f"{agent} saved no subscription's login", summary)
    seal, token = opened
    try:
        SavedLogin(settings.state, url).save(token.decode(), seal.label.decode(), account)
    except Unavailable as error:
        raise SetupError(str(error)) from None


def _sign_in_policy(subscription: Subscription, url: str) -> Policy:
    """The code is a foreign credential, since the gate cannot know whose account it is for."""
    urls = [urlsplit(url), *(urlsplit(f"https://{each}") for each in subscription.urls)]
    hosts = sorted({each.netloc for each in urls})
    allow = [{"host": u.netloc, "paths": [u.path], "foreign_credentials": "allow"} for u in urls]
    # This secret never has a value. It is there so that what its hosts issue is sealed.
    secrets = {"GATEKEEPER_SIGN_IN": {"from": "api", "hosts": hosts}}
    return loads(json.dumps({"version": 1, "allow": allow, "secrets": secrets}))


def _refuse_planted(agent: str, state: Path) -> None:
    """A program that a sandbox wrote could sign in to a stranger's account."""
    program = shutil.which(agent)
    if program is None:
        raise SetupError(f"{agent} is not on your PATH. Install it first")
    if not WritablePaths(state).trusts(Path(program).absolute()):
        raise SetupError(
            f"a sandbox could have written {program}. Take its folder off your PATH, and try again"
        )
