"""What a worker holds for many sandboxes."""

import asyncio
import gc
import itertools
import time
import weakref
from types import SimpleNamespace

from gatekeeper.broker.store import SecretStore
from gatekeeper.control import fleet
from gatekeeper.control.meters import QuotaTable
from gatekeeper.control.records import (
    PolicyInputs,
    PolicySet,
    PolicyTemplate,
    SandboxRecord,
    SandboxSpec,
    StateDelta,
    token_hash,
)
from gatekeeper.quota import Quota
from gatekeeper.server.gateway_worker import GatewayWorker


class Activities(list):
    def review(self, *sandboxes):
        pass


def fleet_of(count, repo):
    gate = SimpleNamespace(
        activities=Activities(),
        admission=SimpleNamespace(),
        secret_store=SecretStore(),
        asks_all=False,
    )
    template = PolicyTemplate("p", {"p": b"params: [repo]\nallow: ['${repo}.test']"}, ("repo",))

    def record(n):
        spec = SandboxSpec(PolicyInputs("p", (("repo", repo(n)),)), {}, (), Quota(), 0, "")
        return SandboxRecord(f"uid{n}", str(n), token_hash(str(n)), time.time() + 600, spec, {})

    made = fleet.Fleet(gate, b"key", 600, print, QuotaTable(1), 0)
    records = list(map(record, range(count)))
    made.apply(
        StateDelta(read_at=time.monotonic(), records=records, policies=PolicySet({"p": template}))
    )
    return gate, made, [made.by_token(str(n), str(n)) for n in range(count)]


def test_ten_thousand_sandboxes_on_the_same_terms_share_a_policy():
    *_, sandboxes = fleet_of(10_000, lambda n: f"r{n % 3}")
    assert len({id(sandbox.policy) for sandbox in sandboxes}) == 3


def test_an_idle_sandbox_gives_up_its_own_policy_and_gets_it_back(monkeypatch):
    gate, made, sandboxes = fleet_of(300, lambda n: f"r{n}")
    gate.activities.append(SimpleNamespace(sandbox=sandboxes[0]))
    policies = [weakref.ref(sandbox.policy) for sandbox in sandboxes]
    monkeypatch.setattr(fleet, "IDLE_SECONDS", -1)
    made.tick()
    made.tick()
    gc.collect()
    assert sandboxes[0].policy is policies[0]()
    assert sum(policy() is not None for policy in policies) < 100
    assert made.by_token("1", "1") is sandboxes[1]
    assert sandboxes[1].policy.lookup("r1.test").allowed


def test_a_reload_goes_in_slices_and_is_confirmed_after_the_last(monkeypatch):
    gate, made, sandboxes = fleet_of(300, lambda n: f"r{n}")
    gate.activities.extend(SimpleNamespace(sandbox=each) for each in sandboxes)
    slices = []
    gate.activities.review = lambda *reviewed: slices.append(reviewed)
    edited = PolicyTemplate("p", {"p": b"params: [repo]\nallow: ['${repo}.example']"}, ("repo",))
    clock = itertools.count(time.monotonic(), 0.001)
    monkeypatch.setattr(fleet, "time", SimpleNamespace(monotonic=lambda: next(clock)))

    async def scenario():
        order = StateDelta(policies=PolicySet({"p": edited}))
        worker = SimpleNamespace(_fleet=made, _apply_delta=made.apply)
        await GatewayWorker._reload(worker, order, order.policies)
        assert {each for reviewed in slices for each in reviewed} == set(sandboxes)

    asyncio.run(scenario())
    assert max(map(len, slices)) < 10
    assert not any(each.policy.lookup(f"r{each.name}.test").allowed for each in sandboxes)
