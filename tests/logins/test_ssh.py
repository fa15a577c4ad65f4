"""Real git and ssh, set up by `gatekeeper env`, through the gate to a real sshd."""

import itertools
import json
import os
import shutil
import subprocess
from contextlib import closing

import pytest

from gatekeeper import environment
from gatekeeper.live_client import find_gates
from gatekeeper.quota import Quota, Rate
from tests.fleet.gateway import Gateway
from tests.logins.servers import USER, Sshd, StallingLink, new_key, private_lines
from tests.support import canary
from tests.support.origins import LOOPBACK
from tests.support.ports import reserved_port
from tests.support.programs import require
from tests.support.waiting import DEADLINE, wait_for

ALONE = " -F none -o BatchMode=yes -o UserKnownHostsFile=/dev/null"  # without the tester's settings
numbers = itertools.count()


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    with reserved_port() as port, closing(Sshd(tmp_path_factory.mktemp("sshd"), port)) as server:
        yield server


@pytest.fixture(scope="module")
def shared_gate(running_gate, sshd):
    with running_gate(env={"SSH_AUTH_SOCK": str(sshd.folder / "agent")}) as gate:
        gate.secrets += private_lines(sshd.key)
        yield gate


class Work:
    """A sandbox with one commit, and a new repository at the origin that it may use."""

    def __init__(self, gate, sshd, home):
        self.gate, self.sshd, self.home = gate, sshd, home
        self.repo = f"acme/app{next(numbers)}"
        self.host = f"ssh://git.test:{sshd.port}"
        self.url = f"ssh://{USER}@git.test:{sshd.port}/{self.repo}.git"
        sshd.new_repository(f"{self.repo}.git")
        self.known_hosts = gate.folder / ".ssh" / "known_hosts"
        self.known_hosts.parent.mkdir(exist_ok=True)
        self.known_hosts.write_text("damaged\n" + sshd.known_hosts)
        self.load()
        trust = home / "100% trusted"
        environment.export(trust, policy=gate.policy(), state=gate.state_dir, proxy_url=gate.url)
        self.env = json.loads((trust / "env.json").read_text())
        self.env |= {"PATH": os.defpath, "HOME": str(home), "EMAIL": "a@a.test"}
        self.env["GIT_SSH_COMMAND"] += ALONE
        self.git("init", "--initial-branch=main")
        self.git("commit", "--allow-empty", "--message=one")
        canary.homes.add(home)

    def rule(self, **git):
        return {"host": self.host, "private": LOOPBACK, "git": {"repos": [self.repo], **git}}

    def load(self, source=None, **sections):
        key = {"from": source or f"file:{self.sshd.key}", "hosts": [self.host]}
        usual = {"allow": [self.rule(push=["refs/heads/agent/**"])], "secrets": {"GIT_KEY": key}}
        self.gate.load(**usual | sections)

    def start(self, *command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(command, cwd=self.home, env=self.env, text=True, **pipes)

    def finish(self, process):
        said = "".join(process.communicate(timeout=DEADLINE))
        return process.returncode, said

    def git(self, *words):
        return self.finish(self.start("git", *words))

    def ssh(self, *words):
        command = f'{self.env["GIT_SSH_COMMAND"]} -p {self.sshd.port} -l {USER} "$@"'
        return self.start("sh", "-c", command, "ssh", *words)

    @property
    def refs(self):
        return self.sshd.refs(f"{self.repo}.git")


@pytest.fixture
def work(gate, sshd, tmp_path):
    return Work(gate, sshd, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("slow_origin", [False, True])
def test_a_large_push_and_clone_arrive_whole(work, gate, sshd, slow_origin, request):
    if slow_origin:
        sshd.slow.touch()
        request.addfinalizer(sshd.slow.unlink)
    content = os.urandom(16 * 2**20)
    (work.home / "large").write_bytes(content)
    work.git("add", "large")
    work.git("commit", "--message=two")
    code, said = work.git("push", work.url, "main:refs/heads/agent/x")
    assert (code, work.refs) == (0, ["refs/heads/agent/x"]), said
    code, said = work.git("clone", "--branch=agent/x", work.url, "copy")
    assert code == 0, said
    assert (work.home / "copy/large").read_bytes() == content
    push, fetch = gate.events(2, protocol="ssh")
    assert (push["actions"], fetch["actions"]) == (["push:refs/heads/agent/x"], ["fetch"])
    assert push["bytes_sent"] > len(content) < fetch["bytes_received"]
    for event in (push, fetch):
        assert (event["verdict"], event["secrets_sent"]) == ("allow", ["GIT_KEY"])
        assert (event["user"], event["path"]) == (USER, f"/{work.repo}.git")
    assert work.git("push", work.url, "main:agent/x")[0] == 0  # it has nothing to send


@pytest.mark.parametrize("refspec", ["main:refs/heads/main", ":refs/heads/agent/x"])
def test_git_shows_a_refused_ref_and_the_origin_changes_nothing(work, gate, refspec):
    work.git("push", work.url, "main:refs/heads/agent/x")
    code, said = work.git("push", work.url, refspec, "main:refs/heads/agent/y")
    assert (code, work.refs) == (1, ["refs/heads/agent/x"])
    assert "[remote rejected]" in said and "gatekeeper: action_not_allowed" in said
    assert gate.event(verdict="deny")["secrets_sent"] == ["GIT_KEY"]


def test_another_repository_is_refused_without_a_connection(work, sshd):
    before = sshd.log.read_text().count("Connection from")
    code, said = work.git("ls-remote", work.url.replace("acme", "other"))
    assert code and "No rule allows the repository other/" in said
    assert sshd.log.read_text().count("Connection from") == before
    code, said = work.git("ls-remote", work.url.replace("git.test", "else.test"))
    assert code and "host_not_allowed" in said


@pytest.mark.parametrize(
    "words",
    [
        ["git.test"],
        ["git.test", "id"],
        ["git.test", "git-upload-pack 'REPO'; id"],
        ["git.test", "git-upload-pack 'REPO/../../other'"],
        ["git.test", "git-lfs-authenticate REPO download"],
        ["-s", "git.test", "sftp"],
        ["-W", "127.0.0.1:PORT", "git.test"],
        ["-N", "-oExitOnForwardFailure=yes", "-R", "0:127.0.0.1:PORT", "git.test"],
    ],
    ids=" ".join,
)
def test_all_but_git_is_refused(work, gate, sshd, words):
    before = sshd.commands
    words = [word.replace("REPO", work.repo).replace("PORT", str(sshd.port)) for word in words]
    assert work.finish(work.ssh(*words))[0] in (127, 255)
    assert gate.event(protocol="ssh")["reason"] == "not_git"
    assert sshd.commands == before


@pytest.mark.parametrize("reason", ["host_key_unknown", "host_key_changed"])
def test_an_untrusted_host_key_is_refused_with_the_remedy(work, gate, sshd, reason):
    other = new_key(work.home / "other").with_suffix(".pub").read_text()
    name = "git.test" if reason == "host_key_changed" else "else.test"
    work.known_hosts.write_text(f"[{name}]:{sshd.port} {other}")
    before = sshd.log.read_text().count("publickey")
    code, said = work.git("ls-remote", work.url)
    assert code and reason in said and "SHA256:" in said and f"ssh -p {sshd.port} git.test" in said
    assert ("ssh-keygen -R" in said) == (reason == "host_key_changed")
    assert gate.event(reason=reason)["secrets_sent"] == []
    assert sshd.log.read_text().count("publickey") == before
    work.known_hosts.write_text(sshd.known_hosts)
    assert work.git("ls-remote", work.url)[0] == 0


def test_an_agent_outside_signs(work, gate, sshd):
    work.load("ssh-agent")
    assert "secret_unavailable" in work.git("ls-remote", work.url)[1]
    address = sshd.folder / "agent"
    with subprocess.Popen(
        [require("ssh-agent"), "-Da", address], stdout=subprocess.DEVNULL
    ) as agent:
        try:
            wait_for(address.exists)
            add = [require("ssh-add"), "-q", sshd.key]
            subprocess.run(add, env={"SSH_AUTH_SOCK": str(address)}, check=True)
            assert work.git("ls-remote", work.url) == (0, "")
        finally:
            agent.terminate()


@pytest.mark.parametrize(
    "passphrase, reason", [("", "login_failed"), ("locked", "secret_unavailable")]
)
def test_a_key_that_does_not_work_is_named(work, gate, tmp_path_factory, passphrase, reason):
    work.load(f"file:{new_key(tmp_path_factory.mktemp('key') / 'key', passphrase)}")
    assert reason in work.git("ls-remote", work.url)[1]
    assert gate.event(reason=reason)["secrets"] == ["GIT_KEY"]


def test_an_open_command_is_on_record_and_a_reload_ends_it(work, gate):
    waiting = work.ssh("git.test", f"git-upload-pack '{work.repo}.git'")
    assert gate.event(protocol="ssh", count=0, verdict="allow")["secrets_sent"] == ["GIT_KEY"]
    work.load(allow=[work.rule(fetch=False)])
    assert waiting.wait(DEADLINE) and "revoked" in work.finish(waiting)[1]
    assert gate.event(protocol="ssh")["reason"] == "revoked"


@pytest.mark.parametrize("revoked", [True, False])
@pytest.mark.parametrize("size", [500_000, 5_000_000], ids=["in a socket", "past SSH's window"])
def test_nothing_that_the_gate_holds_leaves_after_a_reload(work, sshd, size, revoked):
    (work.home / "large").write_bytes(os.urandom(size))
    work.git("add", "large")
    work.git("commit", "--message=two")
    with closing(StallingLink(sshd.port)) as link:
        old, new = f":{sshd.port}", f":{link.port}"
        work.known_hosts.write_text(sshd.known_hosts.replace(old, new))
        work.host = work.host.replace(old, new)
        work.load()
        push = work.start("git", "push", work.url.replace(old, new), "main:agent/x")
        link.await_backlog()
        work.load(allow=[work.rule(push=["refs/heads/other" if revoked else "refs/heads/agent/x"])])
        late = link.resume()
        work.finish(push)
    assert late == 0 if revoked else late > size // 2, late
    assert work.refs == ([] if revoked else ["refs/heads/agent/x"])


@pytest.mark.slow
def test_a_gateway_takes_a_key_for_one_sandbox_and_counts_and_revokes(
    work, sshd, resolver, pki, tmp_path_factory
):
    with closing(
        Gateway(tmp_path_factory.mktemp("gateway"), resolver=resolver, pki=pki)
    ) as gateway:
        gateway.secrets += private_lines(sshd.key)
        shutil.copytree(work.known_hosts.parent, gateway.folder / ".ssh")
        key = {"from": "api", "hosts": [work.host]}
        gateway.write_named("p", allow=[work.rule()], secrets={"GIT_KEY": key})
        terms = {"values": {"GIT_KEY": sshd.key.read_text()}, "trust_dir": str(work.home / "gate")}
        grant = gateway.start().create("p", quota=Quota(requests=Rate(2, 3600)), **terms)
        gateway.client.write_files(grant, work.home / "gate")
        work.env |= grant.env
        work.env["GIT_SSH_COMMAND"] += ALONE
        assert work.git("ls-remote", work.url) == (0, "")
        waiting = work.ssh("git.test", f"git-upload-pack '{work.repo}.git'")
        gateway.event(protocol="ssh", count=0, verdict="allow")
        assert "quota_exceeded" in work.git("ls-remote", work.url)[1]
        gateway.client.revoke(grant.name)
        assert waiting.wait(DEADLINE) and "revoked" in work.finish(waiting)[1]


@pytest.mark.parametrize("answer, refs", [("allow", ["refs/heads/main"]), ("deny", [])])
def test_a_person_decides_on_a_push(work, gate, answer, refs):
    work.load(ask=[work.rule(push=["refs/heads/main"])])
    push = work.start("git", "push", work.url, "main")
    (live,) = find_gates(gate.state_dir)
    wait_for(lambda: live.call("GET", "/v1/approvals"))
    (entry,) = live.call("GET", "/v1/approvals")
    assert (entry["url"], entry["actions"]) == (
        f"{work.host}/{work.repo}.git",
        ["push:refs/heads/main"],
    )
    assert work.refs == []
    live.call("POST", f"/v1/approvals/{entry['id']}/{answer}", {})
    assert (work.finish(push)[0] == 0, work.refs) == (answer == "allow", refs)
    assert gate.event(protocol="ssh")["approval"] == entry["id"]


def test_without_the_extra_git_shows_how_to_install_it(start_gate, sshd, tmp_path_factory):
    hiding = tmp_path_factory.mktemp("hiding")
    (hiding / "asyncssh.py").write_text("raise ModuleNotFoundError(name='asyncssh')")
    gate = start_gate(env={"PYTHONPATH": str(hiding)})
    work = Work(gate, sshd, tmp_path_factory.mktemp("home"))
    assert "uv tool install '.[ssh]'" in work.git("ls-remote", work.url)[1]
