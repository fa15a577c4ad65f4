"""What `--addon` accepts, and an addon's own life."""

import asyncio
import json
import logging
import re
import sys

import pytest

from gatekeeper.policy import Policy
from tests.support.checks import assert_refused
from tests.support.waiting import DEADLINE

LIFE = """
import asyncio, logging, threading
from mitmproxy import ctx

def note(text):
    logging.info("%s on %s", text, threading.current_thread().name)

class Greeter:
    def load(self, loader):
        loader.add_option("greeting", str, "hello", "")
        note("load")

    def configure(self, updated):
        note(f"configure {ctx.options.greeting}")

    async def running(self):
        await asyncio.sleep(0)
        note("running")

    def request(self, flow):
        print("printed")
        logging.warning("two\\nlines")
        flow.request.headers["X-Greeting"] = ctx.options.greeting
        ctx.options.greeting = "again"

    def done(self):
        note("done")

addons = [Greeter()]
"""
HOOK = "def request(flow): pass\n"


@pytest.fixture
def addon(tmp_path):
    def write(text, name="mine.py"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_an_addon_lives_on_one_thread_and_takes_options(make_gate, origins, addon):
    api = origins.https()
    flags = ("--addon", addon("\ufeff" + LIFE.replace("\n", "\r\n"), "me@work.py"), "--audit-log=-")
    gate = make_gate({"allow": [api.rule()]}, *flags, "--addon-option", "greeting=a=b").start()
    assert gate.open(api).request().status == 200
    assert gate.stop() == 0
    assert api.requests[0]["x-greeting"] == "a=b"
    notes = [line for line in gate.stderr.splitlines() if line.endswith(" on addons")]
    steps = ("load", "configure a=b", "running", "configure again", "done")
    assert notes == [f"gatekeeper: addon: {step} on addons" for step in steps]
    assert "printed" in gate.stderr and "two\\nlines" in gate.stderr
    request, closing = map(json.loads, gate.stdout.splitlines())
    assert (request["status"], closing["reason"]) == (200, "log_closed")


def test_every_worker_runs_the_addons_for_hosts_by_pattern(make_gate, origins):
    inside, outside = origins.https(name="a.corp.test"), origins.https(name="corp.test")
    policy = {"allow": [inside.rule(), outside.rule()]}
    env = {"GATEKEEPER_ADDON": "example@x.test,*.CORP.test"}
    gate = make_gate(policy, "--workers=2", engine="mitmproxy", env=env).start()
    for _ in range(8):
        assert_refused(gate, gate.open(inside).request("DELETE"), "addon_refused")
    assert inside.untouched
    assert gate.open(outside).request("DELETE").status == 200


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (None, ["--addon=./absent.py"], "no such file"),
        (None, ["--addon=leak-gard"], "example, leak-guard, package-age, record, or mitmproxy's"),
        (None, ["--addon=modifybody"], "does nothing without --addon-option modify_body="),
        (None, ["--addon=blocklist", "--addon-option=block_list=x"], "Cannot parse block_list"),
        (None, ["--addon=stickycookie"], "one sandbox's login"),
        (None, ["--addon=record", "--addon-option=record_dir=/dev/null/x"], "cannot write in"),
        (None, ["--addon=example@a.test:443"], "no scheme or port"),
        (None, ["--addon=example@"], "is not a host"),
        (None, ["--addon=package-age"], "package-age@HOST"),
        (None, ["--addon=package-age@a.test", "--addon-option=package_age_days=x"], "integer"),
        (None, ["--addon=package-age@a.test", "--addon-option=package_age_days=0"], "at least 1"),
        (HOOK, ["--addon-option=ssl_insecure=true"], "no addon declares 'ssl_insecure'"),
        ("def request(flow:\n", [], "mine.py, line 1"),
        ("import absent_module\n", [], "absent_module"),
        ("import sys; sys.exit(0)\n", [], "SystemExit at"),
        (HOOK + "def load(loader): 1 / 0\n", [], "mine.py:2"),
        (HOOK + "def configure(updated): 1 / 0\n", [], "mine.py:2"),
        (HOOK + "async def running(): 1 / 0\n", [], "mine.py:2"),
        ("class Mine:\n    def request(self, flow): pass\n", [], "defines no hook"),
        (HOOK + "def tcp_message(flow): pass\n", [], "tcp_message, which gatekeeper never calls"),
        ("class A:\n    def server_connect(self, d): pass\naddons = [A()]\n", [], "server_connect"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from importing mitmproxy's addons
def test_an_addon_that_cannot_work_is_explained(monkeypatch, tmp_path, addon, text, flags, cause):
    """In this process, as a gate is slow to start. The next test sees one exit for such a cause."""
    from gatekeeper.proxy.addons import AddonError, Addons

    monkeypatch.setattr(sys, "stdout", sys.stdout)
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    given = {"--addon": [str(addon(text))] if text else [], "--addon-option": []}
    for flag in flags:
        name, value = flag.split("=", 1)
        given[name].append(value)
    with pytest.raises(AddonError, match=re.escape(cause)):
        addons = Addons(None, given["--addon"], print)
        asyncio.run(addons.start(given["--addon-option"], Policy(), tmp_path))


def test_a_named_host_is_never_relayed_past_its_addon(make_gate, origins):
    named, other = origins.tcp(), origins.tcp(name="db.test")
    gate = make_gate({"allow": [named.rule()]}, "--addon=example@api.test", "--addon=leak-guard")
    assert gate.spawn().process.wait(DEADLINE) == 2
    assert "relays it unread" in gate.stderr and "Traceback" not in gate.stderr

    gate.write_policy(allow=[other.rule()])
    gate.start().says("does not pass addon leak-guard")
    gate.load(allow=[named.rule(), other.rule()]).says("such connections are refused")
    assert_refused(gate, gate.connect(named.authority)[1], "addon_cannot_read")
    assert named.untouched
    assert gate.open(other).send(b"hi").read(2) == b"hi"


def test_a_hook_that_never_returns_does_not_keep_the_gate_alive(make_gate, origins, addon):
    api = origins.https()
    stuck = addon("import threading\ndef request(flow): threading.Event().wait()\ndone = print\n")
    gate = make_gate({"allow": [api.rule()]}, "--addon", stuck, limits={"addon_timeout": 0.2})
    assert gate.start().open(api).request().reason == "addon_timeout"
    assert gate.stop() == 0


def test_a_gate_without_addons_does_not_import_them(make_gate):
    gate = make_gate()
    gate.command[:1] = [sys.executable, "-X", "importtime"]
    gate.start()
    assert "gatekeeper.proxy.transaction" in gate.stderr and "proxy.addons" not in gate.stderr
