"""Google service accounts and GitHub Apps."""

import asyncio

import pytest

from gatekeeper.broker.service_client import ServiceClient
from gatekeeper.broker.sources import Pending, Unavailable
from gatekeeper.broker.store import SecretStore
from gatekeeper.identity import SandboxIdentity
from gatekeeper.net.tls import origin_context
from gatekeeper.policy import loads, parse_authority
from tests.broker.services import GitHubServer, GoogleServer
from tests.support.gate import policy_text
from tests.support.waiting import wait_for
from tests.support.wire import Reply


@pytest.fixture
def github(origins):
    return GitHubServer(origins)


def test_a_service_account_gets_a_token_for_its_scopes(broker, origins, tmp_path):
    google = GoogleServer(origins)
    made = broker(
        {"google": google.key_file(tmp_path), "scopes": ["a", "b"], "subject": "x@y.test"}
    )
    assert [made.received(), made.received()] == google.issued * 2
    claims = [google.claims[name] for name in ("iss", "scope", "sub")]
    assert claims == ["bot@project.test", "a b", "x@y.test"]


def test_a_bad_service_account_is_explained(broker, origins, tmp_path):
    google = GoogleServer(origins)
    made = broker({"google": google.key_file(tmp_path, "wrong"), "scopes": ["a"]})
    assert made.refusal() == "TOKEN: google: the endpoint gave no token (invalid_grant)"
    (tmp_path / "account.json").write_text('{"type": "authorized_user"}')
    wait_for(lambda: "not a service account's JSON key" in made.refusal())


def test_an_installation_token_follows_the_policy_and_is_revoked_at_the_end(
    broker, github, tmp_path
):
    made = broker(github.source(tmp_path, repos=["acme/app", "acme/docs"]), own=True)
    assert made.ask("API_KEY").status == 200 and github.server.untouched
    assert [made.received(), made.received()] == github.issued * 2
    assert github.grants == [
        {"repositories": ["app", "docs"], "permissions": {"contents": "write"}}
    ]
    assert not github.revoked
    made.gate.load(made.gate.policy_file.read_text().replace("write", "read"))
    assert made.received() == github.issued[1]
    assert github.grants[1]["permissions"] == {"contents": "read"}
    assert made.gate.stop() == 0
    assert sorted(github.revoked) == sorted(github.issued)


def test_renewal_follows_githubs_clock_and_every_workers_tokens_end(broker, github, tmp_path):
    github.life, github.skew = 1, 7200
    made = broker(github.source(tmp_path), "--workers", "2")
    wait_for(lambda: made.received() and len(github.issued) > 2)
    made.gate.stop()
    assert sorted(github.revoked) == sorted(github.issued)


def test_a_token_that_cannot_be_revoked_is_reported(broker, github, tmp_path):
    made = broker(github.source(tmp_path), own=True)
    made.received()
    github.override = Reply(status=500)
    made.gate.stop()
    assert "a token for acme/app was not revoked" in made.gate.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"repos": ["acme/other"]}, "404: the app is not installed"),
        ({"private_key": "env:OTHER_KEY"}, "not an unencrypted RSA key"),
    ],
)
def test_githubs_refusals_are_explained(broker, github, tmp_path, options, cause):
    assert cause in broker(github.source(tmp_path, **options)).refusal()


def test_a_replaced_private_key_is_used(broker, github, tmp_path):
    made = broker(github.source(tmp_path, key="wrong"))
    assert "401: check the app's ID" in made.refusal()
    github.source(tmp_path)
    wait_for(lambda: made.ask().status == 200)


def sandboxes(source, *names):
    policy = loads(policy_text(secrets={"T": {"from": source, "hosts": ["api.test"]}}))
    return policy.secrets["T"], *(SandboxIdentity(name, policy, b"key") for name in names)


def test_each_sandbox_has_its_own_token_until_it_ends(github, tmp_path, pki, resolver):
    secret, one, two, brief = sandboxes(github.source(tmp_path), "one", "two", "brief")
    server = parse_authority(resolver.address, None)
    vault = SecretStore(ServiceClient(tmp_path / "state", origin_context(pki.file), server))

    assert not vault.problems(one.keyring)

    def start(sandbox):
        with pytest.raises(Pending) as pending:
            vault.value(sandbox, secret)
        return pending.value.done

    async def live():
        assert vault.known(one, [secret]) == ()
        await asyncio.wait([start(one), start(two)])
        first, second = (vault.value(sandbox, secret) for sandbox in (one, two))
        assert first != second and vault.known(two, [secret]) == (second,)
        start(brief)  # it ends while its token is being minted
        vault.forget(brief)
        vault.forget(one)
        await asyncio.to_thread(wait_for, lambda: len(github.revoked) == 2)
        assert set(github.issued) - set(github.revoked) == {second.decode()}
        await vault.close()
        assert len(github.revoked) == 3

    asyncio.run(live())


def test_a_handed_over_value_stays_known_after_it_is_replaced():
    secret, one, other = sandboxes("api", "one", "other")
    vault = SecretStore()
    one.values = {"T": b"first"}
    assert vault.value(one, secret) == b"first"
    one.values = {"T": b"second"}
    assert vault.known(one, [secret]) == (b"second", b"first")
    assert vault.known(other, [secret]) == ()
    one.values = {}
    with pytest.raises(Unavailable):
        vault.value(one, secret)
    assert vault.known(one, [secret]) == (b"second", b"first")
