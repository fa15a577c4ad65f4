"""When a promise cannot be kept, the command does not start and the message gives the remedy."""

import sys

import pytest

from tests.support.programs import require


def without(user, program):
    """In a mount namespace of the run's own, the program is an empty file."""
    script = f'mount --bind /dev/null {require(program)}; exec "$@"'
    user.before = require("unshare"), "--mount", "sh", "-ec", script, "sh"


@pytest.mark.parametrize(
    ("program", "package"), [("bwrap", "bubblewrap"), ("nft", "nftables"), ("ip", "iproute2")]
)
def test_a_missing_program_is_named_with_its_package(user, program, package):
    without(user, program)
    assert f"install the {package} package" in user.refusal()
    assert list(user.work.iterdir()) == []


def test_a_machine_without_user_namespaces_is_explained(user):
    user.forbid_namespaces()
    assert "user.max_user_namespaces" in user.refusal()


def test_a_failure_of_bubblewrap_is_not_taken_for_the_commands(user):
    # As in a container: with a part of /proc covered, no new one may be mounted.
    script = 'mount --bind /dev/null /proc/uptime; exec "$@"'
    user.before = require("unshare"), "--mount", "sh", "-ec", script, "sh"
    assert "bubblewrap could not make the sandbox" in user.refusal()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--read", "missing"], "does not exist"),
        (["--read", "~no-such-user"], "does not exist"),
        (["--write", "/"], "the sandbox has its own"),
        (["--read", "/proc/self"], "the sandbox has its own"),
        (["--env", "UNSET"], "it is not set"),
        (["--env", "A=1", "--env", "A=2"], "two values"),
        (["--publish", "http"], "--publish takes PORT"),
        (["--audit-log", "missing/log"], "No such file"),
        (["--audit-log", "/dev/null"], "regular file"),
        (["--state-dir", "."], "must stay hidden"),
        (["--secret", "UNSET@allowed.witness.test"], "UNSET is not set"),
    ],
)
def test_bad_input_names_its_cause(user, flags, message):
    assert message in user.refusal(flags=flags)


def test_the_command_waits_for_a_gate_that_works(user):
    broken = "import sys; sys.modules['httptools'] = None; import gatekeeper.__main__"
    user.program = sys.executable, "-c", broken
    done = user.run("touch", "ran")
    assert done.returncode != 0 and "httptools" in done.stderr
    assert list(user.work.iterdir()) == []


def test_it_runs_on_a_python_that_was_built_against_an_old_c_library(user):
    lacking = "import os, signal; del os.memfd_create, os.pidfd_open, signal.pidfd_send_signal"
    user.program = sys.executable, "-c", f"{lacking}; import gatekeeper.__main__"
    assert user.sh("echo ran") == "ran\n"


def test_odd_names_and_arguments_arrive_as_they_are(user):
    user.host("mkdir -- '-a b\n$é'")
    folder = user.work / "-a b\n$é"
    printed = user.run("sh", "-c", 'printf "%s|" "$(pwd)" "$@"', "sh", "--help", "", cwd=folder)
    assert printed.stdout == f"{folder}|--help||"


def test_a_start_imports_no_library_that_it_does_not_use(user):
    user.program = sys.executable, "-X", "importtime", "-m", "gatekeeper"
    done = user.run("true")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    unused = "aiohttp asyncssh graphql h2 mitmproxy prometheus_client scramp starlette wsproto"
    assert done.returncode == 0 and "uvloop" in imported
    assert [name for name in unused.split() if name in imported] == []
