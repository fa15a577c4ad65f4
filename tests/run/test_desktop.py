"""Browsers, ssh and editors beside a run, and what the user reads afterwards."""

import json
import sys

import pytest
import yaml

from gatekeeper.sandbox.inside import can_scope_sockets
from tests.run.test_isolation import OLDER_KERNEL
from tests.run.test_network import ALLOWED, DENIED
from tests.support.programs import require
from tests.verify.lab import GATEKEEPER

CHROMIUM = (
    "chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-component-update"
    f" --disable-background-networking --dump-dom {ALLOWED}"
)
PAGE = "gatekeeper witness"


def set_policy(user, **sections):
    user.policy.write_text(yaml.safe_dump({"version": 1, **sections}))


@pytest.fixture
def browser():
    require("chromium")
    if not can_scope_sockets():
        pytest.skip("Chromium needs Unix sockets, which this kernel cannot confine")


@pytest.mark.parametrize("flags", [[], ["--home", "../lasting"]], ids=["empty", "lasting"])
def test_chromium_trusts_the_gate(user, browser, flags):
    assert PAGE in user.sh(CHROMIUM, flags=flags)
    assert not (user.home / ".pki").exists()


def test_chromium_passes_through_once_the_rule_has_the_key_that_the_refusal_names(user, browser):
    rule = yaml.safe_load(user.policy.read_text())["allow"][0]
    rule = {"host": rule["host"], "private": rule["private"], "tls": "passthrough"}
    set_policy(user, allow=[rule])
    refused = user.run("sh", "-c", CHROMIUM, flags=["--format", "json"])
    assert PAGE not in refused.stdout and "`ech: true`" in refused.stderr.splitlines()[-1]
    set_policy(user, allow=[rule | {"ech": True}])
    assert PAGE in user.sh(CHROMIUM)


def test_ssh_reads_the_systems_included_files(user):
    etc = user.folder / "ssh"
    (etc / "ssh_config.d").mkdir(parents=True)
    (etc / "ssh_config").write_text("Include /etc/ssh/ssh_config.d/*.conf\n")
    (etc / "linked").write_text('include "nested file"\n')
    (etc / "nested file").write_text("Port 2222\n")
    (etc / "ssh_config.d/a.conf").symlink_to("../linked")
    script = f'mount --bind {etc} /etc/ssh; exec "$@"'
    user.before = require("unshare"), "--mount", "sh", "-ec", script, "sh"
    assert "port 2222\n" in user.sh(f"whoami; id -gn; {require('ssh')} -G host.test")


def test_a_kernel_without_unix_sockets_is_named_at_the_start(user):
    user.program = sys.executable, "-c", OLDER_KERNEL
    running = user.start("echo started; read line")
    assert "Unix sockets" in running.stderr


def test_the_latest_run_is_found_and_a_refused_name_is_learnt(user):
    def gatekeeper(*words):
        return user.finish(user.command(*user.warm, *words))

    assert "no log of a run" in gatekeeper("log", "--last").stderr
    user.run("curl", "https://earlier.test/")
    user.run("curl", DENIED, flags=["--audit-log", "../elsewhere.jsonl"])
    shown = gatekeeper("log", "--last").stdout
    assert "denied.witness.test" in shown and "earlier" not in shown
    learnt = gatekeeper("policy", "learn", "--last").stdout
    assert yaml.safe_load(learnt)["allow"] == ["denied.witness.test"]
    assert "not both" in gatekeeper("log", "--last", "file").stderr


def test_the_summary_leaves_out_deny_rules_and_service_bindings(user):
    set_policy(
        user, allow=["*.a.test"], deny=["telemetry.test", {"host": "b.a.test", "paths": "/t"}]
    )
    script = "curl telemetry.test https://b.a.test/t https://other.test"
    script += f"; {require('dig')} _8443._https.c.test TYPE65"
    done = user.run("sh", "-c", script, flags=["--format", "json"])
    summary = json.loads(done.stderr.splitlines()[-1])
    assert [entry["what"] for entry in summary["refused"]] == ["a look-up of other.test"]
    assert "telemetry.test" in user.host(f"{' '.join(map(str, GATEKEEPER))} log --last --denied")


def test_changed_files_that_host_tools_obey_are_named(user):
    user.host("mkdir .vscode; touch .vscode/settings.json .npmrc script; ln -s script .exrc")
    named = ".mcp.json .claude/settings.json .vscode/tasks.json sub/.envrc .husky/pre-push".split()
    others = "README .claude/notes node_modules/a/.envrc ~/.claude/settings.json".split()
    script = "".join(f"mkdir -p $(dirname {n}); touch -d 2001-01-01 {n}; " for n in named + others)
    flags = "--format", "json", "--home", "../lasting"
    done = user.run("sh", "-ec", f"{script} echo x > script; ln -s sub .zed", flags=flags)
    [warning] = json.loads(done.stderr)["warnings"]
    listed = warning.partition("first: ")[2].split(", ")
    assert {*listed} == {f"{user.work}/{name}" for name in (*named, ".exrc", ".zed")}
    assert user.run("true").stderr == ""
