"""The policies that ship with gatekeeper."""

from pathlib import Path

from gatekeeper.policy.errors import Invalid, did_you_mean

# A profile is named after its command. Its value is the name under which a policy includes it.
PROFILES = {"claude": "claude", "codex": "codex", "gemini": "gemini-cli"}


def presets_folder() -> Path:
    package = Path(__file__).parent.parent
    installed = package / "_policies"
    return installed if installed.is_dir() else package.parent / "policies"


def preset_names() -> list[str]:
    return sorted(path.stem for path in presets_folder().glob("*.yaml"))


def preset_path(name: str) -> Path:
    if name.lower() in PROFILES.values():
        return presets_folder() / "profiles" / f"{name.lower()}.yaml"
    names = preset_names()
    if name.lower() not in names:
        fix = f"{did_you_mean(name, [*names, *PROFILES.values()])} For a file, write ./{name}."
        raise Invalid(f"there is no preset {name!r}", fix.strip())
    return presets_folder() / f"{name.lower()}.yaml"
