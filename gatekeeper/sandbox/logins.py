"""Where agents and other tools keep the user's logins."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

# Paths are relative to the home folder.
_AGENTS = """
    .claude/.credentials.json .claude/backups .claude/ide .claude/shell-snapshots
    .claude/session-env .claude.json .claude.json?* .claude/.claude.json
    .claude/.claude.json?* .config/anthropic
    .codex/auth.json .codex/.credentials.json .codex/.env .codex/secrets .codex/shell_snapshots
    .gemini/oauth_creds.json .gemini/gemini-credentials.json .gemini/mcp-oauth-tokens*.json
    .gemini/a2a-oauth-tokens.json .gemini/.env .qwen/oauth_creds.json .qwen/.env
    .aider/oauth-keys.env .config/github-copilot .copilot/config.json .copilot/mcp-oauth-config
    .config/cursor/auth.json .local/share/opencode/auth.json .local/share/opencode/mcp-auth.json
    .local/share/amp/secrets.json .config/goose/secrets.yaml .continue/.env .cline/data/secrets.json
    .factory/auth.* .pi/agent/auth.json .local/share/amazon-q .local/share/kiro-cli .mcp-auth
    .config/io.datasette.llm/keys.json .ollama/id_ed25519 .cache/huggingface/token
    .cache/huggingface/stored_tokens .huggingface/token .kaggle/kaggle.json .env
"""
_FORGES_AND_REGISTRIES = """
    .git-credentials .config/git/credentials .config/gh .config/hub .config/glab-cli .config/tea
    .subversion/auth .netrc .authinfo .npmrc .yarnrc.yml .config/pnpm/rc .bunfig.toml .pypirc
    .config/pypoetry/auth.toml .local/share/uv/credentials .cargo/credentials
    .cargo/credentials.toml
    .gem/credentials .local/share/gem/credentials .bundle/config .m2/settings.xml
    .m2/settings-security.xml .gradle/gradle.properties .composer/auth.json
    .config/composer/auth.json .nuget/NuGet/NuGet.Config .docker .config/containers/auth.json
    .config/helm/registry .config/helm/repositories.yaml
"""
_CLOUDS_AND_DATABASES = """
    .azure .config/gcloud .boto .s3cfg .oci .kube .config/doctl .config/rclone .vault-token
    .terraform.d/credentials.tfrc.json .terraformrc .pulumi/credentials.json .fly/config.yml
    .config/.wrangler/config .wrangler/config .local/share/com.vercel.cli .config/netlify
    .config/configstore/firebase-tools.json .config/stripe .databrickscfg .pgpass .my.cnf
    .mylogin.cnf
"""
_KEYS_AND_BROWSERS = """
    .gnupg .password-store .config/op .config/sops/age .local/share/keyrings .local/share/kwalletd
    .local/share/python_keyring .mozilla .config/mozilla .config/google-chrome .config/chromium
    .config/BraveSoftware .config/microsoft-edge
"""
_IN_HOME = (_AGENTS + _FORGES_AND_REGISTRIES + _CLOUDS_AND_DATABASES + _KEYS_AND_BROWSERS).split()
_IN_ETC = ("shadow", "shadow-", "gshadow", "gshadow-", "ssl/private", "ssh/*_key")

# Each of these variables moves the path that stands beside it.
_MOVED_BY = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_CACHE_HOME": ".cache",
    "CLAUDE_CONFIG_DIR": ".claude",
    "CODEX_HOME": ".codex",
    "GEMINI_CLI_HOME": "",
    "HF_HOME": ".cache/huggingface",
    "HF_TOKEN_PATH": ".cache/huggingface/token",
    "GH_CONFIG_DIR": ".config/gh",
    "GLAB_CONFIG_DIR": ".config/glab-cli",
    "NETRC": ".netrc",
    "NPM_CONFIG_USERCONFIG": ".npmrc",
    "CARGO_HOME": ".cargo",
    "GRADLE_USER_HOME": ".gradle",
    "DOCKER_CONFIG": ".docker",
    "AZURE_CONFIG_DIR": ".azure",
    "CLOUDSDK_CONFIG": ".config/gcloud",
    "PGPASSFILE": ".pgpass",
    "GNUPGHOME": ".gnupg",
}
# Each of these variables holds the paths of one or more login files.
_NAMED_BY = (
    "KUBECONFIG",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "REGISTRY_AUTH_FILE",
)


def login_paths(homes: Iterable[Path]) -> Iterator[Path]:
    """Yields the files and folders that may hold a login, now or once they are made."""
    for home in homes:
        yield from _matches(home, _IN_HOME)
    yield from _matches(Path("/etc"), _IN_ETC)
    for variable, usual in _MOVED_BY.items():
        if moved := os.environ.get(variable):
            below = (Path(name) for name in _IN_HOME if Path(name).is_relative_to(usual))
            yield from _matches(Path(moved), (str(path.relative_to(usual)) for path in below))
    for variable in _NAMED_BY:
        yield from (Path(n) for n in os.environ.get(variable, "").split(os.pathsep) if _is_file(n))


def _is_file(name: str) -> bool:
    return os.path.isfile(name) or (os.path.isabs(name) and not os.path.lexists(name))


def _matches(folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
    for pattern in patterns:
        if "*" in pattern:
            yield from folder.glob(pattern)
        else:
            yield folder / pattern
