import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gatekeeper.sandbox import doctor
from tests.run.test_start import without
from tests.support.programs import require


def diagnose(user):
    done = user.finish(user.command(*user.program, "doctor", "--format", "json"))
    report = json.loads(done.stdout)
    assert done.returncode == (not report["works"])
    return {finding["check"]: finding for finding in report["checks"]}


def test_a_sound_machine_passes(user):
    done = user.finish(user.command(*user.program, "doctor"))
    assert done.returncode == 0 and re.search("ok +sandbox\n", done.stdout), done.stdout
    assert list(user.work.iterdir()) == []


def test_a_missing_program_gets_its_command_and_what_needs_it_is_not_checked(user):
    without(user, "nft")
    found = diagnose(user)
    assert found["nftables"]["remedy"] == "sudo apt-get install nftables"
    statuses = [found[name]["status"] for name in ("namespaces", "firewall", "sandbox")]
    assert statuses == ["ok", "not_checked", "not_checked"]


def test_a_sysctl_that_forbids_namespaces_is_named(user):
    user.forbid_namespaces()
    assert "user.max_user_namespaces=" in diagnose(user)["namespaces"]["remedy"]


def test_a_container_that_covers_proc_fails_the_trial(user):
    script = 'mount --bind /dev/null /proc/uptime; exec "$@"'
    user.before = require("unshare"), "--mount", "sh", "-ec", script, "sh"
    found = diagnose(user)["sandbox"]
    assert found["status"] == "failed" and "proc" in found["detail"]


def test_apparmors_restriction_is_answered_with_the_profile(tmp_path, monkeypatch):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    monkeypatch.setattr(doctor, "_SYSCTLS", tmp_path)
    monkeypatch.setattr(doctor, "_error_of", lambda *_: "Operation not permitted")
    [failed] = [f for f in doctor.diagnose(tmp_path / "state") if f.status == "failed"]
    assert "--apparmor-profile | sudo tee /etc/apparmor.d/gatekeeper" in failed.remedy


@pytest.mark.parametrize("name", ["gatekeeper", 'a b*{c,@{d}"é'])
def test_the_apparmor_profile_compiles(tmp_path, monkeypatch, name):
    parser = Path(require("apparmor_parser")).resolve()
    base = parser.parents[1] / "etc/apparmor.d"  # It is there if the package was only unpacked.
    base = base if base.exists() else Path("/etc/apparmor.d")
    monkeypatch.setattr(sys, "argv", [str(tmp_path / name)])
    profile = doctor.apparmor_profile()
    assert "\n  userns,\n" in profile
    if not (base / "abi/4.0").exists():  # AppArmor 3 can check all but that rule.
        profile = profile.replace("abi/4.0", "abi/3.0").replace("  userns,\n", "")
    command = parser, "--skip-kernel-load", "--skip-cache", "--base", base, "-I", base
    done = subprocess.run(command, input=profile, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
