"""What the flags take, and what the gate says of them."""

import gc
import re
import signal

import pytest
import typer
from typer.main import get_command
from typer.testing import CliRunner

from gatekeeper.cli.limit_options import parse_limits
from gatekeeper.cli.main import application
from gatekeeper.limits import MIB, Limits


def limits(*items):
    return Limits(**parse_limits(list(items)))


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("held_body_bytes", "16MiB", 16 * MIB),
        ("held_body_bytes", "8 MiB", 8 * MIB),
        ("audit_file_bytes", "1.5mb", 1_500_000),
        ("head_bytes", "4096", 4096),
        ("idle_timeout", "5m", 300),
        ("idle_timeout", "900 s", 900),
        ("drain_timeout", "0.5", 0.5),
        ("connections", "20,000", 20_000),
    ],
)
def test_a_limit_takes_the_units_that_the_manual_shows(name, text, value):
    assert getattr(limits(f"{name}={text}"), name) == value


@pytest.mark.parametrize(
    ("item", "said"),
    [
        ("head_bytes=5m", "takes a size"),
        ("head_bytes=1,5MB", "takes a size"),
        ("idle_timeout=5MB", "takes a time"),
        ("idle_timeout=inf", "takes a time"),
        ("connections=2KiB", "a whole number"),
        ("connections=0", "above zero"),
    ],
)
def test_a_limit_refuses_another_kinds_unit(item, said, capsys):
    with pytest.raises(typer.Exit):
        limits(item)
    assert said in capsys.readouterr().err


def test_help_cuts_nothing_short_in_a_narrow_terminal():
    app = application()
    commands = [((), get_command(app))]
    for path, command in commands:
        commands += [((*path, n), each) for n, each in getattr(command, "commands", {}).items()]
        shown = CliRunner().invoke(app, [*path, "--help"], terminal_width=78).output
        assert not re.search(r"\u2026|[a-z,]\.\.\.$", shown.partition("\n\n")[2], re.MULTILINE)
        for option in command.params:
            if option.opts[0].startswith("--") and not option.hidden:
                assert option.opts[0] in shown and (option.envvar or "") in shown


def test_several_workers_announce_an_addon_once(make_gate):
    gate = make_gate(None, "--workers=2", "--addon=example@a.test").start()
    assert gate.stderr.count("addon example covers a.test") == 1


def leaf_commands():
    commands = [((), get_command(application()))]
    for path, command in commands:
        commands += [((*path, n), each) for n, each in getattr(command, "commands", {}).items()]
    return [(path, command) for path, command in commands if not hasattr(command, "commands")]


def test_no_option_of_any_command_drops_a_value(capsys):
    def refusal(command, *words):
        with pytest.raises(typer.Exit) as stopped:
            command.make_context("gatekeeper", list(words))
        assert stopped.value.exit_code == 2
        return capsys.readouterr().err

    options = [
        (command, each)
        for _, command in leaf_commands()
        for each in command.params
        if each.opts[0].startswith("--")
    ]
    assert len(options) > 100
    for command, option in options:
        flag = option.opts[0]
        if option.secondary_opts:
            assert "takes one value" in refusal(command, flag, *option.secondary_opts)
        if not option.is_flag:
            assert "is empty" in refusal(command, flag, "")
        if not (option.is_flag or option.multiple):
            said = refusal(command, f"{flag}=hunter2", flag, "2")
            assert flag in said and "takes one value" in said and "hunter2" not in said


SERVE = "serve --allow a.test"
GATEWAY = "serve --policies . --store sqlite:////no/db"
SIDECAR = "firewall sidecar --user 7 --transparent 127.0.0.1:1 --dns 127.0.0.1:2"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f"{SERVE} --advertise http://gate:1", "--advertise has no effect"),
        (f"{SERVE} --clients 127.0.0.2", "--clients has no effect"),
        (f"{SERVE} --limit idle_timeout=1 --limit idle-timeout=2", "twice"),
        (f"{SERVE} --limit addon_timeout=1", "without an --addon"),
        (f"{SERVE} --limit audit_files=3", "unless the log is a file"),
        (f"{SERVE} --limit audit_file_bytes=1MB --audit-log /dev/stdout", "unless the log is"),
        (f"{SERVE} --limit held_body_bytes=1GiB", "raise held_total_bytes"),
        (f"{SERVE} --limit connections=99999999999", "open files"),
        (f"{GATEWAY} --limit held_body_bytes=200MiB", "raise held_total_bytes"),
        (f"{GATEWAY} --advertise http://gate:1", "--advertise has no effect"),
        (f"{GATEWAY} --advertise-tls gate:1", "without --listen-tls"),
        ("run --allow a.test --limit drain_timeout=1 true", "drain_timeout has no effect"),
        ("policy diff /dev/null /dev/null --no-rotated", "without --replay"),
        ("policy explain /dev/null https://192.0.2.1/ --address 192.0.2.2", "names an address"),
        ("policy explain /dev/null tcp://a.test:1 --foreign-credential", "on tcp://"),
        ("verify --standalone --param a=b", "without --policy"),
    ],
)
def test_an_option_that_would_do_nothing_is_an_error(line, said, tmp_path):
    # A state folder that cannot be made keeps a gate from starting, should the check be missing.
    (tmp_path / "file").touch()
    env = {"GATEKEEPER_STATE_DIR": str(tmp_path / "file/state")}
    before = signal.getsignal(signal.SIGHUP)
    try:
        result = CliRunner().invoke(application(line.split()[:1]), line.split(), env=env)
    finally:
        signal.signal(signal.SIGHUP, before)
        gc.enable()
    assert result.exit_code == 2 and said in result.stderr


def test_a_sidecars_rules_can_be_printed_with_the_options_of_serve_and_of_apply():
    line = f"{SIDECAR} --listen 127.0.0.1:3 --whole-machine".split()
    result = CliRunner().invoke(application(line[:1]), line)
    assert result.exit_code == 0 and "table inet gatekeeper" in result.stdout
