"""Interactive use, through a pseudo-terminal that stands for the user's."""

import os
import select
import shlex
import signal
import subprocess
import termios
from contextlib import closing

import pytest

from tests.run.user import KERNEL_NOTICE, python
from tests.support.programs import require
from tests.support.waiting import DEADLINE, wait_for


class Screen:
    def __init__(self, user, command):
        self.near, self.far = os.openpty()
        termios.tcsetwinsize(self.near, (30, 100))
        self.modes = termios.tcgetattr(self.far)
        self.text = ""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.far)
        self.popen = subprocess.Popen(
            [require("setsid"), "--ctty", *command], env=user.env | {"TERM": "dumb"}, **streams
        )

    def shows(self, text):
        def shown():
            while select.select([self.near], [], [], 0)[0]:
                self.text += os.read(self.near, 65536).decode()
            return text in self.text

        wait_for(shown, lambda: f"{text!r} in {self.text!r}")
        return self

    def type(self, keys):
        os.write(self.near, keys.encode())
        return self

    def exit_code(self):
        return self.popen.wait(DEADLINE)

    def close(self):
        self.popen.kill()
        self.popen.wait()
        os.close(self.near)
        os.close(self.far)

    def left_for_the_shell(self):
        """What the user's shell would read next."""
        self.type("end\n")
        assert select.select([self.far], [], [], DEADLINE)[0]
        return os.read(self.far, 4096).removesuffix(b"end\n")


@pytest.fixture
def screen(user):
    user.warm = None
    made = []

    def start(script, sandboxed=True):
        wrap = user.gatekeeper_run if sandboxed else user.command
        made.append(Screen(user, wrap("sh", "-c", script)))
        return made[-1]

    yield start
    for each in made:
        each.close()


def test_a_shell_has_job_control_and_the_terminal_is_restored(screen):
    shell = screen("PS1='ready> ' exec bash --norc -i").shows("ready> ")
    shell.type("stty size < /dev/tty\r").shows("30 100")
    shell.type("sh -c 'echo $((6 * 7)); exec sleep 600'\r").shows("42\r\n")
    shell.type("\x1a").shows("Stopped")
    shell.type("kill -9 %1; disown -a; echo $((7 * 8))\r").shows("56\r\n")
    shell.type("exit 5\r")
    assert shell.exit_code() == 5
    assert termios.tcgetattr(shell.far) == shell.modes


def test_a_resize_reaches_the_command(screen):
    running = screen("trap 'stty size' WINCH; echo started; while :; do sleep 0.05; done")
    termios.tcsetwinsize(running.shows("started").near, (41, 133))
    running.shows("41 133")


def test_ctrl_c_goes_to_the_command_and_the_gate_stays_up(screen):
    get = "curl -s https://allowed.witness.test/"
    running = screen(
        f"trap '{get}; trap - INT; echo again' INT; echo started; while :; do sleep 0.05; done"
    )
    running.shows("started").type("\x03").shows("gatekeeper witness").shows("again").type("\x03")
    assert running.exit_code() == -signal.SIGINT


def test_with_piped_input_a_prompt_fails_and_the_keyboard_stays_outside(user):
    user.warm = None
    inside = "test -t 1 && $PAGER; read x </dev/tty || read x </dev/console || read x <&2"
    inside += " || echo no keys"
    line = shlex.join(map(str, user.gatekeeper_run("sh", "-c", inside)))
    running = Screen(user, ["sh", "-c", f"echo piped | {line}"])
    with closing(running):
        assert running.shows("piped\r").shows("no keys").exit_code() == 0


def test_the_last_output_is_not_lost(screen):
    running = screen("seq 20000").shows("\n20000\r\n")
    assert running.exit_code() == 0
    assert running.text.split()[len(KERNEL_NOTICE.split()) :] == [str(n) for n in range(1, 20001)]


def test_it_cannot_type_into_the_users_terminal(screen):
    inject = python(
        f"import fcntl\nfor c in b'id\\n': fcntl.ioctl(0, {termios.TIOCSTI}, bytes([c]))"
    )
    inside = screen(f"{inject}; test -t 0 && echo tried").shows("tried")
    assert (inside.exit_code(), inside.left_for_the_shell()) == (0, b"")
    assert "PermissionError" in inside.text
    outside = screen(inject, sandboxed=False)
    # Some kernels refuse it to everyone.
    assert outside.exit_code() != 0 or os.read(outside.far, 3) == b"id\n"


def test_the_command_never_holds_the_users_terminal(screen):
    running = screen("stat -L -c 'device %t:%T.' /proc/self/fd/0").shows(".\r\n")
    device = os.fstat(running.far).st_rdev
    assert "device " in running.text
    assert f"{os.major(device):x}:{os.minor(device):x}." not in running.text


def test_pipes_carry_bytes_unchanged(user):
    data = bytes(range(256)) * 4096
    command = user.gatekeeper_run("sh", "-c", "cat; echo aside >&2; yes | head -c0")
    done = subprocess.run(command, env=user.env, input=data, capture_output=True)
    assert (done.stdout == data, done.stderr) == (True, f"{KERNEL_NOTICE}aside\n".encode())


def test_a_signal_to_the_gate_goes_to_the_command(user):
    user.warm = None
    traps = "trap 'echo got INT' INT; trap 'echo got HUP' HUP; trap 'exit 9' TERM"
    running = user.start(f"{traps}; echo started; while :; do sleep 0.05 || true; done")
    for name in "INT", "HUP":
        running.popen.send_signal(signal.Signals[f"SIG{name}"])
        running.says(f"got {name}")
    running.popen.terminate()
    assert running.popen.wait(DEADLINE) == 9


def test_exit_codes_are_a_shells(user):
    assert user.run("sh", "-c", "kill -9 $$").returncode == 137
    assert user.run("/etc/passwd").returncode == 126
    missing = user.run("no-such-program")
    assert missing.returncode == 127 and "--read" in missing.stderr
