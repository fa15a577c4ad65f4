"""Takes the logins out of an agent's settings, before a sandbox gets a copy."""

import re
from typing import Any

# Whatever these hold may be a login, or leads to a service that the sandbox cannot reach.
_LEFT_OUT = re.compile(
    r"(?i)env|set|(?:\w+_)?headers|mcp_?servers|model_providers?|otel\w*|telemetry|auth"
    r"|apiKeyHelper|\w*AuthRefresh|\w*CredentialExport|forced?_?(?:login|chatgpt)\w*|\w*base_url"
    r"|\w*(?:token|secret|password|api_?key)"
).fullmatch
_LOGIN = re.compile(
    r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20}"  # This is a long run of letters and digits.
    r"|\b(?:sk-|gh[opsu]_|github_pat_|glpat-|xox[a-z]-|AIza)[\w-]{12}"
    r"|://[^/\s@]+:[^/\s@]+@"
    r"|(?i:\b(?:bearer|basic) +[\w+/.=-]{12}|(?:token|secret|password|api_?key)=[^\s$])"
).search


def without_logins(settings: dict[str, Any]) -> dict[str, Any]:
    """A text that looks like a login takes along the list item, or the setting, that holds it."""
    pruned = {key: _pruned(value) for key, value in settings.items() if not _LEFT_OUT(key)}
    return {key: value for key, value in pruned.items() if not _has_login(value)}


def _pruned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _pruned(inner) for key, inner in value.items() if not _LEFT_OUT(key)}
    if isinstance(value, list):
        return [item for item in map(_pruned, value) if not _has_login(item)]
    return value


def _has_login(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_login, (*value, *value.values())))
    return isinstance(value, str) and bool(_LOGIN(value))
