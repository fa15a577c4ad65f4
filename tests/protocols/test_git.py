"""Real git against a real `git http-backend`."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.clients.test_git import holds_the_secret
from tests.protocols.forge import Forge, commit, rejected
from tests.support.approver import Approver
from tests.support.programs import require
from tests.support.wire import Reply

AGENT = "refs/heads/agent/**"


@pytest.fixture
def forge(tmp_path_factory, origins):
    return Forge(tmp_path_factory.mktemp("git"), origins, holds_the_secret)


@pytest.fixture
def clone(sandbox, forge):
    def clone(*flags, **limits):
        limits = {"repos": ["r"], "push": [AGENT], **limits}
        sandbox.load(
            allow=[forge.origin.rule(git=limits), forge.storage.rule()],
            secrets={"API_KEY": forge.origin.secret()},
        )
        sandbox.run("git", "clone", *flags, forge.url)

    return clone


def test_a_large_push_to_the_agents_branch_passes_and_no_other_does(sandbox, gate, forge, clone):
    forge.git("clone", "--bare", "r.git", "other.git")
    clone()
    head = commit(sandbox, size=9 * 2**20)  # more than the gate would hold
    before = forge.refs()

    said = rejected(sandbox, "origin", "main")
    assert "main -> main (gatekeeper: action_not_allowed)" in said
    assert "remote: No rule allows push:refs/heads/main at https://git.test" in said
    said = rejected(sandbox, "origin", "main:agent/x", "main")
    assert "main -> main (gatekeeper: action_not_allowed)" in said
    assert "main -> agent/x (gatekeeper: another ref of this push is refused)" in said
    said = rejected(sandbox, f"{forge.origin.url}/other.git", "main:agent/x")
    assert "main -> agent/x (gatekeeper: path_not_allowed)" in said
    assert forge.refs() == forge.refs("other.git") == before
    assert {post.body for post in forge.posts("receive-pack")} == {b"0000"}
    assert not any("other" in request.target for request in forge.origin.requests)

    sandbox.run("git", "push", "origin", "main:agent/x", cwd="r")
    assert forge.refs() == before | {"refs/heads/agent/x": head}
    assert forge.posts("receive-pack")[-1]["transfer-encoding"] == "chunked"

    assert "agent/x (gatekeeper: action_not_allowed)" in rejected(sandbox, "origin", ":agent/x")
    assert "refs/heads/agent/x" in forge.refs()
    assert gate.event(actions=["push:refs/heads/agent/x"], verdict="allow")["secrets"]
    assert gate.event(actions=["push:refs/heads/main"], verdict="deny")["secrets_sent"] == []
    assert gate.event(actions=["delete:refs/heads/agent/x"])["reason"] == "action_not_allowed"


def test_repositories_are_named_with_or_without_the_suffix_and_in_their_own_case(
    sandbox, forge, clone
):
    for name in ("other.git", "R.git"):
        forge.git("clone", "--bare", "r.git", name)
    clone()
    assert "refs/heads/main" in sandbox.run("git", "ls-remote", f"{forge.origin.url}/r")
    for name in ("other.git", "R.git"):
        done = sandbox.attempt("git", "ls-remote", f"{forge.origin.url}/{name}")
        assert "remote: gatekeeper: path_not_allowed" in done.stderr
        assert not any(name in request.target for request in forge.origin.requests)


@pytest.mark.parametrize("version", [0, 2])
def test_each_protocol_version_fetches_with_gzip_and_pushes_from_a_shallow_clone(
    sandbox, forge, clone, version
):
    sandbox.run("git", "config", "--global", "protocol.version", str(version))
    for number in range(25):  # enough wants for git to compress its request
        forge.git("-C", "seed", "commit", "--allow-empty", "-m", str(number))
        forge.git("-C", "seed", "branch", f"b{number}")
    forge.git("-C", "seed", "push", "--all", "../r.git")
    clone("--depth=1", "--no-single-branch", delete=True)
    assert any(post["content-encoding"] == "gzip" for post in forge.posts("upload-pack"))
    assert (forge.posts("upload-pack")[-1]["git-protocol"] == "version=2") == (version == 2)

    head = commit(sandbox)
    rejected(sandbox, "origin", "main")
    sandbox.run("git", "push", "origin", "main:agent/é", cwd="r")
    assert forge.posts("receive-pack")[-1].body[4:12] == b"shallow "
    assert forge.refs()["refs/heads/agent/é"] == head != forge.refs()["refs/heads/main"]

    rejected(sandbox, "origin", ":b1")
    sandbox.run("git", "push", "origin", ":agent/é", cwd="r")
    assert "refs/heads/b1" in forge.refs() and "refs/heads/agent/é" not in forge.refs()


def test_signed_pushes_and_push_options_are_judged(sandbox, forge, clone):
    forge.git("-C", "r.git", "config", "receive.certNonceSeed", "seed")
    forge.git("-C", "r.git", "config", "receive.advertisePushOptions", "true")
    sandbox.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
    signing = {"gpg.format": "ssh", "user.signingKey": sandbox.home / "key"}
    signing |= {"user.name": "Test", "user.email": "test@git.test"}
    clone(*(f"--config={key}={value}" for key, value in signing.items()), options=["ci.*"])
    head, before = commit(sandbox), forge.refs()

    rejected(sandbox, "--signed", "origin", "main")
    said = rejected(sandbox, "--signed", f"{forge.origin.url}/other.git", "main:agent/x")
    assert "gatekeeper: path_not_allowed" in said
    for flags in ([], ["--signed"]):
        said = rejected(sandbox, *flags, "-o", "merge_request.create", "origin", "main:agent/x")
        assert "No rule allows option:merge_request.create" in said
    assert forge.refs() == before

    sandbox.run(
        "git", "push", "--signed", "-o", "ci.variable=A=b", "origin", "main:agent/x", cwd="r"
    )
    assert forge.posts("receive-pack")[-1].body[4:14] == b"push-cert\0"
    assert forge.refs()["refs/heads/agent/x"] == head


def test_sha256_repositories(sandbox, forge, clone):
    clone(repos=["r", "new"])
    forge.git("init", "--bare", "--object-format=sha256", "new.git")
    (sandbox.home / "r").rename(sandbox.home / "old")
    sandbox.run("git", "init", "--object-format=sha256", "--initial-branch=main", "r")
    head, url = commit(sandbox), f"{forge.origin.url}/new.git"
    rejected(sandbox, url, "main")
    sandbox.run("git", "push", url, "main:agent/x", cwd="r")
    rejected(sandbox, url, ":agent/x")
    assert forge.refs("new.git") == {"refs/heads/agent/x": head} and len(head) == 64


def test_dumb_http_is_refused(sandbox, forge, clone):
    clone()
    forge.git("-C", "r.git", "update-server-info")
    forge.origin.respond = lambda request: Reply((forge.root / "r.git/info/refs").read_bytes())
    done = sandbox.attempt("git", "clone", forge.url, "dumb")
    assert done.returncode != 0
    assert sandbox.gate.event(path="/r.git/HEAD")["reason"] == "path_not_allowed"
    assert all("/info/refs" in r.target or r.method == "POST" for r in forge.origin.requests)


def test_lfs_downloads_come_with_fetch_and_uploads_have_to_be_named(sandbox, forge, clone):
    require("git-lfs")
    sandbox.run("git", "lfs", "install")
    clone()
    sandbox.run("git", "lfs", "track", "*.bin", cwd="r")
    commit(sandbox, "model.bin", 30_000)

    done = sandbox.attempt("git", "push", "origin", "main:agent/x", cwd="r")
    assert done.returncode != 0 and "No rule allows lfs:upload" in done.stdout + done.stderr
    assert forge.storage.untouched

    clone("--mirror", lfs=True)
    sandbox.run("git", "push", "origin", "main:agent/x", cwd="r")
    (sandbox.home / "r").rename(sandbox.home / "first")
    clone("--branch=agent/x")
    assert (sandbox.home / "r/model.bin").read_bytes() == random.Random(30_000).randbytes(30_000)
    assert [request.method for request in forge.storage.requests] == ["PUT", "GET"]


def test_a_large_push_under_an_ask_rule_is_denied_in_gits_words_and_then_approved(
    sandbox, gate, forge, clone
):
    clone()
    sandbox.load(
        allow=[forge.origin.rule(git={"repos": ["r"], "push": [AGENT]})],
        ask=[forge.origin.rule(git={"repos": ["r"], "push": ["refs/heads/main"]})],
        secrets={"API_KEY": forge.origin.secret()},
    )
    head, person = commit(sandbox, size=2 * 2**20), Approver.of(gate)  # git sends it in chunks.
    asked = {"port": forge.origin.port, "actions": ["push:refs/heads/main"], "secrets": ["API_KEY"]}
    with ThreadPoolExecutor(1) as pool:
        said = pool.submit(rejected, sandbox, "origin", "main")
        person.answer(person.entry(**asked), "deny", reason="Use a branch")
        assert "Use a branch" in said.result() and forge.refs()["refs/heads/main"] != head
        pushed = pool.submit(sandbox.run, "git", "push", "origin", "main", cwd="r")
        person.answer(person.entry(**asked))
        pushed.result()
    assert forge.refs()["refs/heads/main"] == head
