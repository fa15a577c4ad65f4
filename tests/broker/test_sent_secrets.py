"""What one worker has sent, every worker masks; and what no policy names is let go."""

import asyncio
import multiprocessing
import os
import signal
import weakref

import psutil
import pytest

from gatekeeper.broker.sent import SentSecrets
from gatekeeper.broker.service_client import ServiceClient
from gatekeeper.broker.sources import Pending
from gatekeeper.broker.store import SecretStore
from gatekeeper.identity import SandboxIdentity
from gatekeeper.net.tls import origin_context
from gatekeeper.policy import loads, parse_authority
from tests.broker.conftest import ENV
from tests.broker.services import GitHubServer, OAuthServer
from tests.support.gate import policy_text
from tests.support.waiting import wait_for
from tests.support.wire import Reply

# A program that prints a new token each time, as a cloud's CLI may.
MINT = ["sh", "-c", "echo made-up-$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')"]


def test_every_worker_masks_what_one_has_sent(make_gate, origins, tmp_path):
    def show_log(request):
        return Reply(" ".join(each["x-api-key"] or "" for each in api.requests).encode())

    api, file = origins.https(show_log), tmp_path / "key"
    file.write_text("made-up-before-rotation")
    sources = {
        "OAUTH": OAuthServer(origins).source(),
        "GITHUB": GitHubServer(origins).source(tmp_path),
        "COMMAND": {"command": MINT},
        "FILE": f"file:{tmp_path / 'key'}",
    }
    secrets = {name: {"from": each, "hosts": [api.authority]} for name, each in sources.items()}
    policy = {"allow": [api.rule()], "secrets": secrets}
    gate = make_gate(policy, "--workers", "2", env=ENV).start()
    file.write_text("made-up-while-in-force")
    first = gate.open(api)
    for name in sources:
        assert first.request(headers={"X-Api-Key": gate.placeholder(name)}).status == 200
    sent = [request["x-api-key"] for request in api.requests]
    gate.secrets += sent
    file.write_text("made-up-after-rotation")
    masked = " ".join("*" * len(value) for value in sent).encode()

    def workers_with_clients():
        busy = (psutil.Process(pid).net_connections("tcp") for pid in gate.children())
        return sum(any(each.raddr for each in held) for held in busy)

    def ask_anew():
        clients.append(gate.open(api))
        assert clients[-1].request().body.strip() == masked
        return workers_with_clients()

    clients = []
    wait_for(lambda: ask_anew() == 2)
    before = set(gate.children())
    for pid in before:
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not before & set(gate.children()))
    assert gate.open(api).request().body.strip() == masked


def in_other_processes(*jobs):
    processes = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(30)
    assert {process.exitcode for process in processes} == {0}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_last_values_of_each_process_outlast_any_number_of_others():
    sent = SentSecrets()
    sent.add("ours", b"kept")

    def rotate(name):
        for number in range(700):
            sent.add("theirs", b"%b%d" % (name, number))
            sent.add(f"brief {name}", b"value")
            sent.drop([f"brief {name}"])

    in_other_processes(lambda: rotate(b"a"), lambda: rotate(b"b"))
    last = {b"%b%d" % (name, number) for name in (b"a", b"b") for number in range(696, 700)}
    found = {key: set(values) for key, values in sent.by_key().items()}
    assert found == {"ours": {b"kept"}, "theirs": last}
    assert os.fstat(sent._file).st_size < 200_000


def policy_with(**sources):
    secrets = {name: {"from": each, "hosts": ["api.test"]} for name, each in sources.items()}
    return loads(policy_text(secrets=secrets))


def test_a_handed_over_value_is_masked_for_its_sandbox_until_that_ends():
    policy, vault = policy_with(T="api"), SecretStore()
    one, other = (SandboxIdentity(name, policy, b"key") for name in ("one", "other"))
    secrets = [policy.secrets["T"]]
    one.values = {"T": b"value"}
    vault.value(one, secrets[0])
    assert (vault.sent(one, secrets), vault.sent(other, secrets)) == ((b"value",), ())
    vault.forget(one)
    assert vault.sent(one, secrets) == ()


def test_a_source_that_no_policy_names_is_let_go(tmp_path):
    for name in ("old", "kept"):
        (tmp_path / name).write_text(f"made-up-{name}")
    kept = f"file:{tmp_path}/kept"
    before, vault = policy_with(OLD=f"file:{tmp_path}/old", KEPT=kept), SecretStore()
    sandbox, secrets = SandboxIdentity("one", before, b"key"), list(before.secrets.values())
    for secret in secrets:
        vault.value(sandbox, secret)
    source = weakref.ref(vault._shared[before.secrets["OLD"].source])
    for name in ("old", "kept"):
        (tmp_path / name).unlink()
    vault.keep([policy_with(), policy_with(RENAMED=kept)])
    assert source() is None and vault.known(sandbox, secrets) == (b"made-up-kept",)


def test_a_token_that_no_policy_would_mint_is_revoked(origins, tmp_path, pki, resolver):
    github = GitHubServer(origins)
    policy = policy_with(T=github.source(tmp_path))
    sandbox = SandboxIdentity("one", policy, b"key")
    server = parse_authority(resolver.address, None)
    vault = SecretStore(ServiceClient(tmp_path / "state", origin_context(pki.file), server))
    assert not vault.problems(sandbox.keyring)

    async def live():
        with pytest.raises(Pending) as pending:
            vault.value(sandbox, policy.secrets["T"])
        await pending.value.done
        vault.keep([policy_with(T=github.source(tmp_path, repos=["acme/docs"]))])
        assert [vault.value(sandbox, policy.secrets["T"]).decode()] == github.issued
        vault.keep([policy_with(T=github.source(tmp_path, permissions={"contents": "read"}))])
        await asyncio.to_thread(wait_for, lambda: github.revoked == github.issued)

    asyncio.run(live())
