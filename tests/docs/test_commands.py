"""A reader types a page's commands in order, and gets the exit codes and output that it shows."""

import re
import shlex
from itertools import takewhile

import pytest

from tests.docs.manual import PAGES, Command
from tests.docs.reader import REAL, reading
from tests.docs.scenes import AS_ROOT, SCENES
from tests.support.programs import require

# Exit 1 is what these are shown for: a refusal, a widening, a loss, and leaks with no gate.
DOES_NOT_HOLD = (
    "git push",
    "gatekeeper policy explain",
    "gatekeeper policy diff",
    "gatekeeper policy export",
    "gatekeeper verify --witness",
    "python3 verify.py",
)


def plain(text):
    """Without times, and without the spaces that git puts after a remote's lines."""
    return re.sub(r"(?m)\d{4}-\d\d-\d\d \d\d:\d\d:\d\d| +$", "", text)


def as_typed(commands):
    """Give a sandbox's shell the commands that follow it, up to `exit`, as its input."""
    remaining = iter(commands)
    for command in remaining:
        if not command.text.endswith("-- bash"):
            yield command
            continue
        inside = list(takewhile(lambda each: each.text != "exit", remaining))
        script = "".join(f"{each.text}\necho\n" for each in inside)
        shown = [line for each in inside for line in each.shown]
        yield Command(f"echo {shlex.quote(script)} | {command.text}", shown)


@pytest.mark.parametrize(
    ("name", "who"),
    [
        *(pytest.param(name, {}, id=name) for name in SCENES if name not in AS_ROOT),
        *(pytest.param(name, {"node": node, "uid": 0}, id=name) for name, node in AS_ROOT.items()),
        pytest.param("tutorial", {"uid": 0}, id="tutorial as root"),
    ],
)
def test_a_pages_commands_do_what_it_shows(name, who, tmp_path, pki):
    for program in "curl", "dig", "git", "jq", "openssl":
        require(program)
    with reading(tmp_path, pki, **who) as reader, SCENES[name](reader, pki) as real_values:
        witness, serving = "", False
        for command in as_typed(PAGES[name].commands):
            text = re.sub("witness://[^']*", witness, command.text)
            for made_up, real in real_values.items():
                text = text.replace(made_up, real)
            if text.startswith("gatekeeper serve"):
                if serving:  # they would want the same port
                    reader.stop_server()
                serving = True
            code, output = reader.type(text)
            assert code == int(text.startswith(DOES_NOT_HOLD)), f"{text}\n{output}"
            assert "Traceback" not in output and REAL not in output
            for line in command.shown:
                assert line == "..." or plain(line) in plain(output).split("\n"), output
            if text.startswith("gatekeeper witness"):
                witness = re.search("witness://[^'\n]*", output)[0]


def test_no_call_of_gatekeeper_hides_from_the_parser():
    for name in SCENES:
        for command in PAGES[name].commands:
            assert command.calls or "gatekeeper " not in command.text or "nft " in command.text
