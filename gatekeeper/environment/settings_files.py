"""Settings for wget and apt, which take their roots only from a file of settings."""

import os
from pathlib import PurePath

from gatekeeper.environment.trust import BUNDLE

_WGET, _APT = "wgetrc", "apt.conf"


def settings_files(trust_dir: PurePath) -> dict[str, bytes]:
    """Returns the files by name. `trust_dir` is where the sandbox sees them."""
    bundle = str(trust_dir / BUNDLE)
    files = {_WGET: "", _APT: ""}
    # Neither format can escape a line end, and apt's cannot escape a quote.
    if bundle.isprintable():
        files[_WGET] = f"ca_certificate = {bundle}\n"
        if '"' not in bundle:
            files[_APT] = f'Acquire::https::CaInfo "{bundle}";\n'
    return {name: os.fsencode(text) for name, text in files.items()}


def settings_variables(trust_dir: PurePath) -> dict[str, str]:
    # WGETRC would take the place of the user's own ~/.wgetrc.
    return {"SYSTEM_WGETRC": str(trust_dir / _WGET), "APT_CONFIG": str(trust_dir / _APT)}
