"""The agents that scripts/install-vendors pins."""

from tests.agents.internet import TOOLS
from tests.support.programs import unavailable

NODE_MODULES = TOOLS / "vendors-node" / "node_modules"
# Packages are installed without their scripts, so Claude Code's launcher is not in place.
_PROGRAMS = {
    "claude": "@anthropic-ai/claude-code-linux-*/claude",
    "codex": "@openai/codex/bin/codex.js",
    "gemini": ".bin/gemini",
    "genai": "@google/genai/dist/node/index.cjs",
}


def installed(name):
    found = next(NODE_MODULES.glob(_PROGRAMS[name]), None)
    return found or unavailable(f"{name} is not installed (see scripts/install-vendors)")


def policy_for(preset, variable, host, **options):
    """The preset, with a key that the sandbox holds only as a placeholder."""
    secret = {"from": "env:API_KEY", "hosts": [host], **options}
    return {"include": [preset], "secrets": {variable: secret}}


ANTHROPIC = policy_for("anthropic", "ANTHROPIC_API_KEY", "api.anthropic.com", prefix="sk-ant-")
OPENAI = policy_for("openai", "OPENAI_API_KEY", "api.openai.com", aliases=["CODEX_API_KEY"])
GEMINI = policy_for("gemini", "GEMINI_API_KEY", "generativelanguage.googleapis.com")
