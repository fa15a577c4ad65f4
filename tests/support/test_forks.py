"""A forked gatekeeper behaves as one in a new interpreter."""

import subprocess
from pathlib import Path

import pytest

from tests.support.gate import GATEKEEPER


def is_fork(gate):
    return "fork_server" in Path(f"/proc/{gate.process.pid}/cmdline").read_text()


def test_only_a_plain_start_during_a_test_is_forked(gate, start_gate):
    assert is_fork(start_gate())
    assert not is_fork(start_gate(env={"PYTHONHASHSEED": "1"}))
    assert not is_fork(gate)


@pytest.mark.no_fork
def test_a_marked_test_gets_no_fork(start_gate):
    assert not is_fork(start_gate())


@pytest.mark.parametrize(("file", "works"), [("é.yaml", True), ("~/none.yaml", False)])
def test_a_fork_answers_as_a_new_interpreter_does(tmp_path, file, works):
    (tmp_path / "é.yaml").write_text("version: 1\nallow: [a.test]\n")

    def check(*wrapper):
        command = [*wrapper, *GATEKEEPER, "policy", "check", file]
        done = subprocess.run(command, env={"HOME": "/nowhere"}, cwd=tmp_path, capture_output=True)
        return done.returncode, done.stdout, done.stderr

    forked = check()
    assert forked == check("env")
    assert (forked[0] == 0) == works
