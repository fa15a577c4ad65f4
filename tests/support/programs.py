"""System programs that tests drive."""

import os
import shutil
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
SEARCH_PATH = os.pathsep.join(
    [
        os.environ.get("PATH", os.defpath),
        "/usr/local/sbin",
        "/usr/sbin",
        "/sbin",
        str(CHECKOUT / ".tools" / "bin"),
        str(Path(sys.executable).parent),  # The test requirements bring uv.
    ]
)


def unavailable(reason):
    """Skips the test, except in CI, where nothing may go untested."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require(program):
    """The program's path."""
    return shutil.which(program, path=SEARCH_PATH) or unavailable(f"{program} is not installed")
