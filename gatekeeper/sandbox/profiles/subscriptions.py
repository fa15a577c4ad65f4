"""How each agent signs in to a subscription, and how its files look with a placeholder in them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gatekeeper.broker.saved_login import SavedLogin
from gatekeeper.broker.sealing import MARK
from gatekeeper.broker.sources import Unavailable
from gatekeeper.policy import Policy, Secret
from gatekeeper.policy.sources import SubscriptionLogin
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.profiles.agents import Documents

type Account = dict[str, Any]  # This describes the account to the agent, and holds no token.

_NEVER_MS = 4102444800000  # This is the year 2100, so the agent leaves renewing to the gate.


@dataclass(frozen=True)
class Subscription:
    arguments: tuple[str, ...]  # These make the agent sign in.
    urls: tuple[str, ...]  # It needs these to sign in, beside the token endpoint.
    files: tuple[str, ...]  # It then writes these below its home.
    # It gets those files, and returns the sealed refresh token and the account.
    read: Callable[[Documents], tuple[str, Account]]
    write: Callable[[Account, str], Documents]  # It gets the account and the placeholder.
    keys: tuple[str, ...]  # Any of these secrets comes before the login.
    callback_port: int | None = None  # The browser returns to this port of localhost.


def login_secret(policy: Policy) -> tuple[Secret, SubscriptionLogin] | None:
    found = ((s, s.spec) for s in policy.secrets.values() if isinstance(s.spec, SubscriptionLogin))
    return next(found, None)


def login_documents(policy: Policy, placeholders: Mapping[str, str], state: Path) -> Documents:
    """Returns the files for the policy's agent, unless it has no login or has a key instead."""
    subscription, found = SUBSCRIPTIONS.get(policy.run.agent), login_secret(policy)
    if not (subscription and found and found[0].name in placeholders):
        return {}
    if any(key in placeholders for key in subscription.keys):
        return {}
    try:
        return subscription.write(
            SavedLogin(state, found[1].url).read().account, placeholders[found[0].name]
        )
    except Unavailable as error:
        raise SetupError(str(error)) from None


def _read_claude(files: Documents) -> tuple[str, Account]:
    login = files[".claude/.credentials.json"]["claudeAiOauth"]
    plan = {key: login.get(key) for key in ("scopes", "subscriptionType", "rateLimitTier")}
    return login["refreshToken"], {"plan": plan, "user": files[".claude.json"].get("oauthAccount")}


def _write_claude(account: Account, placeholder: str) -> Documents:
    tokens = {"accessToken": placeholder, "refreshToken": None, "expiresAt": _NEVER_MS}
    return {
        ".claude/.credentials.json": {"claudeAiOauth": account["plan"] | tokens},
        ".claude.json": {"oauthAccount": account["user"]} if account["user"] else {},
    }


def _read_codex(files: Documents) -> tuple[str, Account]:
    tokens = files[".codex/auth.json"]["tokens"]
    # Codex reads the plan and the workspace from the ID token's claims.
    claims = tokens["id_token"].partition(MARK.decode())[0]
    return tokens["refresh_token"], {"claims": claims, "id": tokens.get("account_id")}


def _write_codex(account: Account, placeholder: str) -> Documents:
    tokens = {"id_token": f"{account['claims']}unsigned", "account_id": account["id"]}
    tokens |= {"access_token": placeholder, "refresh_token": ""}
    renewed = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    login = {"auth_mode": "chatgpt", "OPENAI_API_KEY": None, "last_refresh": renewed}
    return {".codex/auth.json": login | {"tokens": tokens}}


SUBSCRIPTIONS = {
    "claude": Subscription(
        ("auth", "login"),
        ("api.anthropic.com/api/**", "platform.claude.com/v1/oauth/hello"),
        (".claude/.credentials.json", ".claude.json"),
        _read_claude,
        _write_claude,
        ("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"),
    ),
    "codex": Subscription(
        ("-c", "cli_auth_credentials_store=file", "login"),
        ("auth.openai.com/api/accounts/deviceauth/*",),
        (".codex/auth.json",),
        _read_codex,
        _write_codex,
        ("OPENAI_API_KEY", "CODEX_API_KEY"),
        1455,
    ),
}
