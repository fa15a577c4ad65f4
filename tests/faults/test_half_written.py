"""A policy that is written in place, slowly. Its first half is valid, and wider than the whole."""

import re
import signal
from contextlib import closing

import pytest

from tests.fleet.gateway import Gateway
from tests.support.gate import policy_text
from tests.support.waiting import wait_for


def write_slowly(gate, client, file, origin, anew=False):
    text = policy_text(
        allow=[origin.rule(), f"n{len(gate.stderr)}.test"],
        deny=[{"host": origin.authority, "paths": ["/private"]}],
    )
    said, half = len(gate.stderr), text.index("deny:")
    if anew:
        file.unlink()
    with file.open("w") as writer:
        print(text[:half], end="", file=writer, flush=True)
        gate.says("is still being written", after=said)
        said = len(gate.stderr)
        gate.process.send_signal(signal.SIGHUP)
        gate.says("is still being written", after=said)
        assert client.open(origin).request("GET", "/private").status == 403
        assert client.open(origin).request("GET", "/public").status == 200
        said = len(gate.stderr)
        writer.write(text[half:] + "...\n")
    wait_for(lambda: re.search("policy (p )?reloaded", gate.stderr[said:]))
    assert client.open(origin).request("GET", "/private").reason == "denied"
    assert {request.target for request in origin.requests} == {"/public"}


@pytest.mark.parametrize("workers", [1, 2])
def test_a_policy_or_an_include_counts_only_once_its_writer_has_closed_it(
    make_gate, engine, api, workers
):
    gate = make_gate({"include": ["./team.yaml"]}, f"--workers={workers}", engine=engine)
    team = gate.folder / "team.yaml"
    team.write_text(policy_text(allow=[api.rule(paths=["/public"])]))
    write_slowly(gate.start(), gate, team, api)
    write_slowly(gate, gate, team, api, anew=True)
    write_slowly(gate, gate, gate.policy_file, api)


def test_so_does_a_named_policy_of_a_gateway(tmp_path, resolver, pki, api):
    with closing(Gateway(tmp_path, resolver=resolver, pki=pki)) as gateway:
        gateway.write_named("p", allow=[api.rule(paths=["/public"])])
        inside = gateway.start().inside(gateway.create("p"))
        write_slowly(gateway, inside, gateway.policies / "p.yaml", api)


def stop_halfway(gate, client, file, origin):
    whole = policy_text(
        allow=[origin.rule()], deny=[{"host": origin.authority, "paths": ["/private"]}]
    )
    said = len(gate.stderr)
    file.write_text(whole[: whole.index("deny:")])
    gate.says("may be cut short", after=said)
    assert client.open(origin).request("GET", "/private").status == 403
    assert not re.search("policy (p )?reloaded", gate.stderr[said:]) and origin.untouched
    file.write_text(whole)
    gate.process.send_signal(signal.SIGHUP)
    wait_for(lambda: client.open(origin).request("GET", "/other").status == 200)
    assert client.open(origin).request("GET", "/private").reason == "denied"


@pytest.mark.parametrize("workers", [1, 2])
def test_a_writer_that_stops_halfway_widens_nothing(make_gate, api, workers):
    gate = make_gate({"allow": [api.rule(paths=["/public"])]}, f"--workers={workers}").start()
    stop_halfway(gate, gate, gate.policy_file, api)


def test_nor_does_it_on_a_gateway(tmp_path, resolver, pki, api):
    with closing(Gateway(tmp_path, resolver=resolver, pki=pki)) as gateway:
        gateway.write_named("p", allow=[api.rule(paths=["/public"])])
        inside = gateway.start().inside(gateway.create("p"))
        stop_halfway(gateway, inside, gateway.policies / "p.yaml", api)
