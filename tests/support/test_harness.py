"""The harness's own alarms go off."""

import base64
import gzip
import json
import subprocess
from urllib.parse import quote

import httpx
import pytest

from tests.clients.sandbox import Sandbox
from tests.support.canary import SECRETS, RepeatedSearch, assert_clean
from tests.support.programs import require
from tests.support.wire import Reply


def test_the_sweep_finds_a_secret_that_a_client_received(make_gate, origins):
    leak = base64.b64encode(f"user:{SECRETS['API_KEY']}".encode())
    origin = origins.h2(lambda _: Reply(b"", {"X-Leak": leak.decode()}))
    gate = make_gate({"allow": [origin.rule()]}).start()  # no secret is bound, so none is masked
    for connect in (gate.open, gate.open_h2):
        connect(origin).request()
        with pytest.raises(AssertionError, match="what a client received"):
            gate.sweep()


def test_the_sweep_knows_each_spelling():
    odd = SECRETS["ODD_KEY"]
    spelt = [text.encode() for text in (quote(odd), json.dumps(odd), odd.encode().hex())]
    spelt += [base64.b64encode(bytes(shift) + odd.encode() + b"tail") for shift in range(3)]
    for data in [*spelt, gzip.compress(odd.encode() * 9)[:-8]]:
        with pytest.raises(AssertionError, match="a secret shows"):
            assert_clean(data, "here")


@pytest.mark.parametrize("cut", [0, 1, 30, 71])
def test_a_repeated_search_finds_a_secret_that_arrives_in_two_parts(cut):
    search, data = RepeatedSearch(), bytes(500) + SECRETS["API_KEY"].encode().hex().encode()
    search.assert_clean(data[: 500 + cut], "here", SECRETS.values())
    with pytest.raises(AssertionError, match="a secret shows"):
        search.assert_clean(data, "here", SECRETS.values())


@pytest.mark.parametrize(
    ("start", "secrets"),
    [(b"a-later-secret", ["a-later-secret"]), (SECRETS["API_KEY"].encode(), [])],
    ids=["a new secret", "a rewritten start"],
)
def test_a_repeated_search_looks_back_when_it_must(start, secrets):
    search = RepeatedSearch()
    search.assert_clean(b"a-later-secret" + bytes(500), "here", SECRETS.values())
    with pytest.raises(AssertionError, match="a secret shows"):
        search.assert_clean(start + bytes(600), "here", [*SECRETS.values(), *secrets])


def test_the_sweep_hears_other_clients_and_reads_all_that_a_gate_writes(
    sweep, make_gate, origins, tmp_path
):
    secret = SECRETS["API_KEY"]
    gate = make_gate().start()
    origin = origins.http(lambda _: Reply(secret.encode()))

    def into_a_file():
        with open(tmp_path / "out", "wb") as out:
            subprocess.run(["printenv"], env={"WITNESS_TOKEN": "a-decoy-0123456789"}, stdout=out)

    for leak in (
        lambda: subprocess.check_output(["echo", secret]),
        into_a_file,
        lambda: httpx.get(f"http://127.0.0.1:{origin.port}", trust_env=False),
        lambda: (gate.folder / "dump").write_text(secret),
    ):
        sweep()
        leak()
        with pytest.raises(AssertionError, match="a secret shows"):
            sweep()


def test_a_missing_program_skips_except_in_ci(monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    with pytest.raises(pytest.skip.Exception, match="no-such-program"):
        require("no-such-program")
    monkeypatch.setenv("CI", "true")
    with pytest.raises(pytest.fail.Exception, match="no-such-program"):
        require("no-such-program")


def test_the_sweep_reads_the_files_that_a_real_client_saves(sweep, origins, tmp_path):
    origin = origins.http(lambda _: Reply(SECRETS["API_KEY"].encode()))
    url = f"http://127.0.0.1:{origin.port}"
    Sandbox(None, tmp_path).run("curl", "-sS", "--create-dirs", "-o", ".cache/saved", url)
    with pytest.raises(AssertionError, match="which a client saved"):
        sweep()
