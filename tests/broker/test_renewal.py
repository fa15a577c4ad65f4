"""What a service says of a value's life, and of when to ask again."""

import asyncio
import json
import time
from datetime import UTC, datetime
from email.utils import formatdate

import pytest

from gatekeeper.broker import fetched
from gatekeeper.broker.service_client import ServiceClient
from gatekeeper.broker.services import session
from gatekeeper.broker.services.aws_secret import ManagedSecret
from gatekeeper.broker.services.command import CommandOutput
from gatekeeper.broker.services.github_app import InstallationToken
from gatekeeper.broker.services.oauth2 import AccessToken
from gatekeeper.broker.services.vault import VaultSecret
from gatekeeper.broker.sources import Pending, Unavailable, plain
from gatekeeper.policy import loads
from gatekeeper.policy.sources import AwsSecret, Command, GitHubApp, OAuth2, VaultPath
from tests.broker.services import answer, pem
from tests.support.gate import policy_text

CLIENT = {"client_secret": "made-up"}


@pytest.fixture
def services(tmp_path):
    return ServiceClient(tmp_path, None)


@pytest.fixture
def serve(origins):
    return lambda respond: origins.http(respond, name="127.0.0.1")


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def printed(document, field=""):
    return CommandOutput(Command(("echo", json.dumps(document)), field), {}, None).fetch({})


@pytest.mark.parametrize(
    ("field", "document"),
    [
        ("", lambda end: {"Version": 1, "Expiration": iso(end)}),
        ("", lambda end: {"Credentials": {"Expiration": iso(end)}}),
        ("status.token", lambda end: {"status": {"token": "t", "expirationTimestamp": iso(end)}}),
        ("a.token", lambda end: {"a": {"token": "t", "token_expiry": iso(end)}}),
        ("accessToken", lambda end: {"accessToken": "t", "expires_on": int(end)}),
        ("token", lambda end: {"token": "t", "expires_at": iso(end)}),
        ("token", lambda end: {"token": "t", "expires_in": round(end - time.time())}),
    ],
)
def test_a_commands_value_ends_when_its_output_says(field, document):
    assert 50 < printed(document(time.time() + 100), field).seconds <= 101
    assert printed(document(time.time() + 9000), field).seconds == 300
    with pytest.raises(Unavailable, match="expired"):
        printed(document(time.time() - 100), field)


@pytest.mark.parametrize("end", [None, 0, "never", [], True, "0001-01-01T00:00:00Z"])
def test_an_expiry_that_names_no_time_is_ignored(end):
    assert printed({"token": "t", "expires_at": end}, "token").seconds == 300


@pytest.mark.parametrize("more", [{"error": None}, {"error": ""}, {"expires_at": None}])
@pytest.mark.parametrize("inputs", [CLIENT, {"refresh_token": "made-up"}])
def test_an_empty_error_is_no_failure(serve, services, more, inputs):
    issuer = serve(lambda request: answer({"access_token": "t", "expires_in": "90.5", **more}))
    lease = AccessToken(OAuth2(issuer.url, "app"), {}, services).fetch(inputs)
    assert (lease.value, lease.seconds) == (b"t", 90.5)


def test_the_sdks_login_is_read_again_for_each_fetch(serve, services, tmp_path, monkeypatch):
    manager, file = serve(lambda request: answer({"SecretString": "v"})), tmp_path / "credentials"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    source = ManagedSecret(AwsSecret("name", "eu-west-1", url=manager.url), {}, services)
    for key in ("MADEUPFIRST", "MADEUPSECOND"):
        file.write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=made-up\n")
        source.fetch({})
        assert f"Credential={key}/" in manager.requests[-1]["authorization"]


async def failure(source):
    with pytest.raises(Unavailable) as error:
        try:
            source.current()
        except Pending as pending:
            await pending.done
            source.current()
    return str(error.value)


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, lambda now: {"Retry-After": "600"}),
        (503, lambda now: {"retry-after": formatdate(now + 600, usegmt=True)}),
        (403, lambda now: {"x-ratelimit-remaining": "0", "x-ratelimit-reset": f"{now + 600:.0f}"}),
    ],
)
def test_a_service_is_left_alone_for_as_long_as_it_asks(
    serve, services, monkeypatch, status, headers
):
    now = time.time()
    issuer = serve(lambda request: answer({}, status, headers(now)))
    source = AccessToken(OAuth2(issuer.url, "app"), {}, services)

    async def ask():
        for later, calls in ((0, 1), (500, 1), (700, 2)):
            monkeypatch.setattr(fetched, "time", lambda later=later: now + later)
            assert "asks for a pause" in await failure(source)
            assert len(issuer.requests) == calls

    asyncio.run(ask())


@pytest.mark.parametrize(
    "reply",
    [answer({}, 403, {"Retry-After": "60"}), answer({"message": "A secondary rate limit"}, 403)],
)
def test_an_apps_rate_limit_holds_for_all_its_sandboxes(serve, services, reply):
    github, key = serve(lambda request: reply), {"private_key": plain("env:KEY")}
    for app, calls in (("1", 1), ("1", 1), ("2", 2)):
        spec = GitHubApp(app, "env:KEY", ("acme/app",), (), github.url)
        with pytest.raises(Unavailable, match="asks for a pause"):
            InstallationToken(spec, key, services).fetch({"private_key": pem()})
        assert len(github.requests) == calls


def test_a_dynamic_secret_ends_with_the_token_that_leased_it(serve, services):
    leased = {"lease_id": "creds/1", "lease_duration": 9000, "data": {"key": "v"}}
    vault = serve(lambda r: answer({"data": {"ttl": 40}} if "lookup-self" in r.target else leased))
    source = VaultSecret(VaultPath(vault.url, "db/creds/app"), {}, services)
    assert source.fetch({"token": "made-up"}).seconds == 40


def test_a_static_roles_password_ends_when_vault_rotates_it(serve, services):
    data = {"password": "v", "last_vault_rotation": iso(0), "ttl": 40}
    vault = serve(lambda request: answer({"data": data}))
    source = VaultSecret(VaultPath(vault.url, "db/static-creds/app", "password"), {}, services)
    assert source.fetch({"token": "made-up"}).seconds == 40


def test_a_standby_that_lags_is_asked_again(serve, services, monkeypatch):
    monkeypatch.setattr(session, "sleep", lambda seconds: None)
    replies = [answer({"data": {"key": "v"}}), answer({}, 412), answer({}, 412)]
    vault = serve(lambda request: replies.pop() if replies else answer({}, 412))
    source = VaultSecret(VaultPath(vault.url, "kv/app"), {}, services)
    assert source.fetch({"token": "made-up"}).value == b"v"
    with pytest.raises(Unavailable, match="standby"):
        source.fetch({"token": "made-up"})


def test_refresh_is_the_life_of_a_token_that_states_none(serve, services):
    issuer = serve(lambda request: answer({"access_token": "t"}))
    source = {"oauth2": issuer.url, "client_id": "a", "client_secret": "env:A", "refresh": "20s"}
    policy = loads(policy_text(secrets={"KEY": {"from": source, "hosts": ["api.test"]}}))
    assert AccessToken(policy.secrets["KEY"].spec, {}, services).fetch(CLIENT).seconds == 20
