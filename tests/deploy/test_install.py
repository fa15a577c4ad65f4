"""The README's install from each kind of source, and then its first request. Offline."""

import os
import shutil

import pytest

from tests.docs.manual import PAGES, documented
from tests.docs.reader import REAL, reading
from tests.run.user import PYTHON, UID
from tests.support.programs import CHECKOUT, require

pytestmark = pytest.mark.xdist_group("deploy")

COMMIT = "git -c user.name=test -c user.email=test@example.test commit -qm Start"


@pytest.mark.parametrize(
    ("uid", "make", "source"),
    [
        pytest.param(UID, "true", ".", id="a folder, as a user"),
        pytest.param(0, "uv build --wheel", "dist/*.whl", id="a wheel, as root"),
        pytest.param(
            UID, f"git init -q && git add . && {COMMIT}", "git+file://$PWD", id="git, as a user"
        ),
    ],
)
def test_the_installed_command_brokers_a_secret(
    uid, make, source, wheels, in_memory, tmp_path, pki, monkeypatch
):
    monkeypatch.setattr("tempfile.tempdir", str(in_memory))  # for the reader's home
    require("bwrap")
    require("git")
    with reading(tmp_path, pki, uid=uid) as reader:
        clone = reader.home / "clone"
        shutil.copytree(CHECKOUT, clone, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
        for path in clone, *clone.rglob("*"):
            os.chown(path, uid, uid)
        (reader.bin / "gatekeeper").unlink()
        shutil.copy(require("uv"), reader.bin)
        reader.save("../policy.yaml", PAGES["tutorial"].blocks("yaml")[0])
        reader.prepare(
            f"export UV_OFFLINE=1 UV_FIND_LINKS={wheels} UV_PYTHON={PYTHON}",
            f"cd {clone} && {make}",
            documented("uv tool install").replace(" . ", f" {source} "),
            f"cd {reader.work} && rm -rf {clone} && PATH=~/.local/bin:$PATH",
        )
        call = 'curl -sS -H "Authorization: Bearer $GITHUB_TOKEN" https://api.github.com/user'
        run = documented("gatekeeper run --policy ~/policy.yaml -- bash")
        reader.prepare(f"echo '{call}' | {run}")
        assert [request["authorization"] for request in reader.origin.requests] == [
            f"Bearer {REAL}"
        ]
        assert reader.type("type -p gatekeeper") == (0, f"{reader.home}/.local/bin/gatekeeper\n")
