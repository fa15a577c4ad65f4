"""Where each agent keeps its settings, and what it must find there to start without questions."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

type Documents = dict[str, dict[str, Any]]  # The key is a file's path below the home.

_APPROVED_CHARACTERS = 20  # Claude Code remembers an approved key by its end.


@dataclass(frozen=True)
class Agent:
    folder: str  # This is below the home, and holds the next two.
    settings: str  # This file is copied without its logins.
    shown: tuple[str, ...]  # These are shown read-only.
    # It is given the project's folders and the placeholders.
    required: Callable[[list[str], Mapping[str, str]], Documents]
    moved_by: str = ""  # This variable names another place for `folder`.
    # These keys are copied from files below the home that hold logins too.
    preferences: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def users_folder(self) -> Path:
        return Path(os.environ.get(self.moved_by) or Path.home() / self.folder)


def _claude(folders: list[str], placeholders: Mapping[str, str]) -> Documents:
    state: dict[str, Any] = {
        "hasCompletedOnboarding": True,
        "projects": {folder: {"hasTrustDialogAccepted": True} for folder in folders},
    }
    if key := placeholders.get("ANTHROPIC_API_KEY"):
        approved = [key[-_APPROVED_CHARACTERS:]]
        state["customApiKeyResponses"] = {"approved": approved, "rejected": []}
    return {".claude.json": state, ".claude/settings.json": {"sandbox": {"enabled": False}}}


def _codex(folders: list[str], placeholders: Mapping[str, str]) -> Documents:
    config = {
        "projects": {folder: {"trust_level": "trusted"} for folder in folders},
        "cli_auth_credentials_store": "file",
        # A login shell would reset PATH, and the user's start-up files are not there to restore it.
        "allow_login_shell": False,
        "check_for_update_on_startup": False,
        "features": {"plugins": False, "apps": False},  # These come from ChatGPT, which is closed.
        "analytics": {"enabled": False},
    }
    documents: Documents = {".codex/config.toml": config}
    # An interactive Codex reads no variable for its key.
    if key := placeholders.get("CODEX_API_KEY") or placeholders.get("OPENAI_API_KEY"):
        documents[".codex/auth.json"] = {"auth_mode": "apikey", "OPENAI_API_KEY": key}
    return documents


def _gemini(folders: list[str], placeholders: Mapping[str, str]) -> Documents:
    settings: dict[str, Any] = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
    }
    if "GEMINI_API_KEY" in placeholders:
        settings["security"] = {"auth": {"selectedType": "gemini-api-key"}}
    return {".gemini/settings.json": settings}


AGENTS = {
    "claude": Agent(
        ".claude",
        "settings.json",
        (
            "CLAUDE.md",
            "keybindings.json",
            "agents",
            "commands",
            "hooks",
            "output-styles",
            "rules",
            "skills",
        ),
        _claude,
        "CLAUDE_CONFIG_DIR",
        {".claude.json": ("theme", "editorMode", "bypassPermissionsModeAccepted")},
    ),
    "codex": Agent(".codex", "config.toml", ("AGENTS.md", "prompts"), _codex, "CODEX_HOME"),
    "gemini": Agent(".gemini", "settings.json", ("GEMINI.md", "commands", "skills"), _gemini),
}
