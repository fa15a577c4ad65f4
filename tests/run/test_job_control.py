"""Ctrl-Z, Ctrl-C and the terminal's modes, under the user's own interactive shell."""

import os
import shlex
import sys
import termios
from contextlib import closing

import pytest

from gatekeeper.sandbox.terminal_modes import TerminalModes
from tests.run.developer import KEY, AgentTerminal
from tests.run.test_day import AGENTS
from tests.run.test_terminal import Screen
from tests.run.user import python
from tests.support.programs import require

FULL_SCREEN = r"printf '\033[?1049h\033[?1000;1006h\033[?25l'"
UNDONE = "\x1b[?25h\x1b[?1006l\x1b[?1000l\x1b[?1049l"


class Shell(Screen):
    def __init__(self, user):
        super().__init__(user, user.command("env", "PS1=ready> ", "bash", "--norc", "-i"))
        self.user = user
        self.then("ready> ")

    def script(self, inside, around="{}"):
        """Returns the line that runs a script in the sandbox."""
        gate = "--policy", self.user.policy, "--resolver", self.user.lab.setup["resolver"]
        words = sys.executable, "-m", "gatekeeper", "run", *gate, "--", "sh", "-c", inside
        (file := self.user.home / "job").write_text(around.format(shlex.join(map(str, words))))
        return f"bash {file}\r"

    def then(self, text):
        """Waits for the text, and forgets all up to it."""
        self.before, _, self.text = self.shows(text).text.partition(text)
        return self


@pytest.fixture
def shell(user):
    with closing(Shell(user)) as started:
        yield started


def test_ctrl_z_returns_to_the_shell_and_fg_to_the_command(shell):
    shell.type(shell.script(f"{FULL_SCREEN}; echo started; read x; stty size; echo got $x"))
    shell.then("started").type("\x1a").then(UNDONE).then("ready> ")
    termios.tcsetwinsize(shell.near, (41, 133))
    shell.type("echo $((6 * 7))\r").then("42\r\n").type("fg\r").then("\x1b[?1049h")
    shell.type("again\r").then("41 133").then("got again").then(UNDONE).then("ready> ")


def test_a_program_that_stops_itself_suspends_the_run(shell):
    shell.type(shell.script("stty raw; kill -STOP $$; echo back"))
    shell.then("Stopped").then("ready> ").type("bg; wait\r").then("back")


def test_it_is_not_suspended_while_a_debugger_is_at_work(shell):
    traced = f"{require('strace')} -o /dev/null sh -c 'echo started; read x; echo got $x' <&3"
    shell.type(shell.script(f"exec 3<&0; setsid {traced} & read y < $(mkfifo f; echo f)"))
    shell.then("started").type("\x1a").then("cannot suspend").type("on\r").then("got on")


def test_nothing_inside_runs_while_it_is_suspended(shell, user):
    user.host("git init -q")
    # The kernel sends SIGCONT, signal 18, when the FIFO gets data.
    wake = python(
        "import fcntl, os, time\n"
        "os.setsid(); fd = os.open('fifo', os.O_RDWR)\n"
        "fcntl.fcntl(fd, fcntl.F_SETOWN, os.getpid()); fcntl.fcntl(fd, fcntl.F_SETSIG, 18)\n"
        "fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC); print('started'); os.read(fd, 1)\n"
        "open('woke', 'w'); os.system('git config core.fsmonitor planted'); print('ended')"
    )
    shell.type(shell.script(f"mkfifo fifo; {wake} & wait")).then("started")
    shell.type("\x1a").then("ready> ")
    user.host("git config user.name host; echo > fifo; sleep 0.3; test ! -e woke")
    shell.type("fg\r").then("ended").then("ready> ")
    config = (user.work / ".git/config").read_text()
    assert "host" in config and "planted" not in config


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_a_real_agent_is_suspended_and_goes_on(developer, name):
    agent, user = AGENTS[name], developer.user
    developer.install(name)
    for file, text in agent.settings.items():
        developer.save(file, text)
    user.env[agent.key] = KEY
    line = shlex.join([*map(str, user.program), "run", name])
    command = user.command("bash", "--norc", "-ic", f"{line}; read; fg")
    with closing(AgentTerminal(command, user.env)) as screen:
        screen.shows(agent.ready)
        os.write(screen._near, b"\x1a")
        if name == "gemini":  # It asks for a second press.
            screen.shows("again to suspend")
            os.write(screen._near, b"\x1a")
        screen.shows("Stopped")
        drawn = len(screen.text)
        os.write(screen._near, b"\n")
        screen.until(lambda: agent.ready.replace(" ", "") in screen.text[drawn:])
        screen.quit(agent.quit)


def test_ctrl_c_ends_a_loop_around_run(shell):
    loop = "for n in 1 2; do {}; echo went on; done"
    shell.type(shell.script("echo started; exec sleep 600", loop))
    assert "went on" not in shell.then("started").type("\x03").then("ready> ").before
    shell.type(shell.script("exit 130", loop)).then("went on").then("went on")


def test_the_terminal_is_clean_after_the_command_is_killed(shell):
    modes = termios.tcgetattr(shell.far)
    shell.type(shell.script(f"stty raw; {FULL_SCREEN}; kill -9 $$")).then(UNDONE).then("ready> ")
    assert termios.tcgetattr(shell.far) == modes


@pytest.mark.parametrize(
    ("output", "undo"),
    [
        (b"plain \x1b[31mred\x1b[0m \x1b[?1049h\x1b[?1049l\x1b[>1u\x1b[<u\x1b[?9999h", b""),
        (b"\x1b[?2004h\x1b[?1004h\x1b[?7l", b"\x1b[?7h\x1b[?1004l\x1b[?2004l"),
        (b"\x1b[>1u\x1b[?1049h\x1b[>7u", b"\x1b[<u\x1b[?1049l\x1b[<u"),
        (b"\x1b[>1u\x1b[>1u\x1b[<9u", b""),
        (b"\x1b[>4;2m\x1b=\x1b(0\x1b[8m", b"\x1b[m\x1b(B\x1b>\x1b[>4m"),
        (b"\x1b[2;20r\x1b[6 q\x1b[4h", b"\x1b[4l\x1b[0 q\x1b7\x1b[r\x1b8"),
    ],
)
def test_only_the_modes_that_were_left_set_are_undone(output, undo):
    whole, bytewise = TerminalModes(), TerminalModes()
    whole.feed(output)
    for byte in output:
        bytewise.feed(bytes([byte]))
    assert whole.undo() == bytewise.undo() == undo
