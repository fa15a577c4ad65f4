"""Where each agent keeps its settings, and what it must find there to start without questions."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

type Documents = dict[str, dict[str, Any]]  # The key is a file's path below the home.

_APPROVED_CHARACTERS = 20  # Claude Code remembers an approved key by its end.

# These are patterns for the dotted paths of settings.
_HOOK_KEYS = """
    hooks.*.matcher hooks.*.sequential hooks.*.hooks.type hooks.*.hooks.command hooks.*.hooks.prompt
    hooks.*.hooks.model hooks.*.hooks.timeout hooks.*.hooks.async* hooks.*.hooks.once
    hooks.*.hooks.if hooks.*.hooks.shell hooks.*.hooks.name hooks.*.hooks.description
    hooks.*.hooks.statusMessage
"""
_CLAUDE_KEYS = f"""{_HOOK_KEYS}
    model fallbackModel availableModels effortLevel outputStyle language agent theme editorMode
    cleanupPeriodDays plansDirectory preferredNotifChannel attribution.* spinnerVerbs.*
    permissions.allow permissions.ask permissions.deny permissions.defaultMode permissions.disable*
    statusLine.type statusLine.command statusLine.padding statusLine.refreshInterval
    fileSuggestion.type fileSuggestion.command
"""
_CODEX_PROFILE_KEYS = """
    model review_model model_reasoning_* plan_mode_reasoning_effort model_verbosity service_tier
    model_context_window model_auto_compact_token_limit tool_output_token_limit approval_policy
    approval_policy.* personality instructions developer_instructions compact_prompt web_search
    file_opener project_doc_* project_root_markers history.* tui.* notice.* features.*
"""
_CODEX_KEYS = f"{_HOOK_KEYS} profile {_CODEX_PROFILE_KEYS}" + " ".join(
    f"profiles.*.{key}" for key in _CODEX_PROFILE_KEYS.split()
)
_GEMINI_KEYS = f"""{_HOOK_KEYS}
    general.* ui.* output.* model.* context.* contextManagement.* skills.* hooksConfig.*
    tools.core tools.allowed tools.exclude tools.confirmationRequired tools.shell.* tools.useRipgrep
    tools.truncateToolOutputThreshold security.disable* security.folderTrust.enabled
"""


@dataclass(frozen=True)
class Agent:
    folder: str  # This is below the home, and holds `settings` and `shown`.
    settings: str
    known_keys: str  # Only these are copied from that file, since any other may hold a login.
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
        _CLAUDE_KEYS,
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
    "codex": Agent(
        ".codex", "config.toml", _CODEX_KEYS, ("AGENTS.md", "prompts"), _codex, "CODEX_HOME"
    ),
    "gemini": Agent(
        ".gemini", "settings.json", _GEMINI_KEYS, ("GEMINI.md", "commands", "skills"), _gemini
    ),
}
