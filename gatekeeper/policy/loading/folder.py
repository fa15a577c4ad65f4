"""Lists the named policies in a folder, for a gateway and for the commands that check one."""

from pathlib import Path

from gatekeeper.policy.errors import PolicyError, Problem

_SUFFIXES = (".yaml", ".yml")


def list_policies(folder: Path) -> dict[str, list[Path]]:
    """Returns the files that claim each policy name."""
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        cause = f"cannot read the folder of policies: {error.strerror}"
        raise PolicyError([Problem(str(folder), cause)]) from None
    found: dict[str, list[Path]] = {}
    for path in entries:
        if path.suffix.lower() in _SUFFIXES and path.name[0] != "." and path.name.isprintable():
            found.setdefault(path.stem, []).append(path)
    return found


def only_file(paths: list[Path]) -> Path:
    """Raises PolicyError if two files, such as a.yaml and a.yml, claim one name."""
    if len(paths) > 1:
        cause = f"{paths[1].name} is named {paths[0].stem} as well"
        raise PolicyError([Problem(str(paths[0]), cause, "Rename one.")])
    return paths[0]
