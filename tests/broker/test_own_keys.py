"""No other name for one of the gate's keys or tokens makes it a secret."""

import json
import os

import pytest

from gatekeeper.broker.services.chain import RefreshTokenChain, _delete_idle
from gatekeeper.broker.sources import Unavailable, plain
from gatekeeper.net.ca import Authority
from gatekeeper.state import store_key


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("key", ["store.key", "ca-key.pem"])
def test_a_file_that_later_becomes_a_link_to_a_key(tmp_path, link, key):
    (state := tmp_path / "state").mkdir()
    (mounted := tmp_path / "mounted").write_text("made-up key")
    (state / key).symlink_to(mounted)
    (file := tmp_path / "secret").write_text("ordinary")
    source = plain(f"file:{file}", [state])
    assert source.current() == b"ordinary"
    file.unlink()
    link(mounted, file)
    with pytest.raises(Unavailable, match="its own keys"):
        source.current()


def test_a_copy_of_the_operators_token(tmp_path, monkeypatch):
    token = "operator-made-up-0123456789"
    for name in "GATEKEEPER_CONTROL_TOKEN", "COPY":
        monkeypatch.setenv(name, token)
    (tmp_path / "env").write_text(f"GATEKEEPER_CONTROL_TOKEN={token}\n")
    for origin in "env:COPY", f"file:{tmp_path}/env":
        with pytest.raises(Unavailable, match="own keys"):
            plain(origin).current()


@pytest.mark.parametrize("key", ["placeholder.key", "ca-key.pem"])
def test_a_command_that_prints_a_key(broker, gate, key):
    made = broker({"command": ["sh", "-c", f"cd {gate.state_dir} && cat {key} | tr -d '\\n'"]})
    assert "own keys" in made.refusal()


def test_a_copy_of_a_key(tmp_path, monkeypatch):
    state = tmp_path / "state"
    Authority.open(state), Authority.open(tmp_path / "other")
    monkeypatch.setenv("COPY", f"key={store_key(state).decode()}")
    (tmp_path / "copy").write_text(json.dumps({"key": (state / "ca-key.pem").read_text()}))
    for origin in "env:COPY", f"file:{tmp_path}/copy":
        with pytest.raises(Unavailable, match="own keys"):
            plain(origin, [state]).current()

    pem = (state / "ca-key.pem").read_bytes()
    public = pem[pem.index(b"-----BEGIN CERTIFICATE") :]
    (tmp_path / "client.pem").write_bytes((tmp_path / "other/ca-key.pem").read_bytes() + public)
    assert plain(f"file:{tmp_path}/client.pem", [state]).current().endswith(public.strip())


def test_only_idle_chains_of_handed_over_refresh_tokens_are_deleted(tmp_path):
    chains = [RefreshTokenChain(tmp_path, name, name != "own") for name in ("own", "idle", "used")]
    for chain in chains:
        with chain:
            chain.advance("next")
        os.utime(chain.path.with_suffix(".lock"), (0, 0))
    _delete_idle.cache_clear()
    with chains[2]:
        assert [chain.path.exists() for chain in chains] == [True, False, True]
    assert len(list(chains[0].path.parent.iterdir())) == 4
