import compileall
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.run.developer import Developer
from tests.run.user import PYTHON, User, open_the_way
from tests.support.programs import CHECKOUT, require
from tests.verify.lab import Lab


@pytest.fixture(scope="session")
def witnessed_lab(tmp_path_factory):
    """Its box has no firewall: whatever stops a sandbox there is `run`'s doing."""
    require("bwrap")
    compileall.compile_dir(CHECKOUT / "gatekeeper", quiet=1)  # the user cannot write the cache
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.start_witness()
        open_the_way(lab.box, lab.folder)
        yield lab


@contextmanager
def new_user(lab, warm=None):
    # Not tmp_path, which only its owner can reach.
    with tempfile.TemporaryDirectory(prefix="gatekeeper-run-") as folder:
        yield User(lab, Path(folder).resolve(), warm)


@pytest.fixture(scope="session")
def warm(witnessed_lab):
    """A program that stands for `gatekeeper`."""
    script = Path(__file__).with_name("warm.py")
    with new_user(witnessed_lab) as owner:
        address = owner.home / "socket"
        serve = owner.command(sys.executable, "-P", script, "serve", address)
        witnessed_lab.start(serve, owner.env).says("warm")
        yield PYTHON, "-I", "-S", script, address


@pytest.fixture
def user(witnessed_lab, warm):
    with new_user(witnessed_lab, warm) as made:
        yield made


@pytest.fixture
def developer(user, pki, tmp_path):
    with Developer(user, pki, tmp_path) as made:
        yield made
