"""A real Vault, in its development mode."""

import os
import subprocess
import time

import hvac
import jwt
import pytest
import requests
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from gatekeeper.broker.service_client import ServiceClient
from gatekeeper.broker.services import vault, vault_login
from gatekeeper.broker.services.vault import VaultSecret
from gatekeeper.broker.sources import Unavailable
from gatekeeper.policy.sources import VaultPath
from tests.broker.services import answer, pem, rsa_key
from tests.support.canary import SECRETS
from tests.support.ports import reserved_port
from tests.support.programs import require
from tests.support.waiting import wait_for

ROOT, VALUE = SECRETS["OTHER_KEY"], SECRETS["ODD_KEY"]


@pytest.fixture(scope="module")
def address():
    with reserved_port() as port:
        yield f"127.0.0.1:{port}"


@pytest.fixture(scope="module")
def server(tmp_path_factory, address):
    folder = tmp_path_factory.mktemp("vault")
    flags = ["-dev", "-dev-no-store-token", f"-dev-root-token-id={ROOT}"]
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(
            [require("vault"), "server", *flags, f"-dev-listen-address={address}"],
            env={"PATH": os.defpath, "HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"},
            stdout=log,
            stderr=log,
        )
    try:
        wait_for(lambda: "Root Token" in (folder / "log").read_text(), (folder / "log").read_text)
        with requests.Session() as session:
            session.trust_env = False
            client = hvac.Client(f"http://{address}", ROOT, session=session)
            client.secrets.kv.v2.create_or_update_secret("app", {"key": VALUE, "user": "bot"})
            client.sys.create_or_update_policy("app", 'path "secret/*" {capabilities = ["read"]}')
            yield client
    finally:
        process.kill()
        process.wait()


def source(server, **options):
    found = {"vault": server.url, "path": "secret/data/app", "field": "key"}
    found |= {"token": "env:OTHER_KEY", **options}
    return {key: value for key, value in found.items() if value}


def test_a_new_version_reaches_a_running_sandbox(broker, server):
    put = server.secrets.kv.v2.create_or_update_secret
    put("rotating", {"key": VALUE})
    made = broker(source(server, path="secret/data/rotating", field=None, refresh="1s"))
    assert made.received() == VALUE
    put("rotating", {"key": "made-up-second-version"})
    wait_for(lambda: made.received() == "made-up-second-version")


def test_a_version_1_store_is_read(broker, server):
    server.sys.enable_secrets_engine("kv", "old")
    server.secrets.kv.v1.create_or_update_secret("app", {"key": VALUE}, mount_point="old")
    assert broker(source(server, path="old/app")).received() == VALUE


@pytest.fixture
def approle(server, tmp_path):
    """Makes a role, and returns its ID and a secret ID."""
    if "approle/" not in server.sys.list_auth_methods():
        server.sys.enable_auth_method("approle")

    def make(**options):
        roles, name = server.auth.approle, tmp_path.name
        roles.create_or_update_approle(name, token_policies=["app"], token_ttl=600, **options)
        secret_id = roles.generate_secret_id(name)["data"]["secret_id"]
        return roles.read_role_id(name)["data"]["role_id"], secret_id

    return make


def read(server, state, role, secret_id, path="secret/data/app"):
    """Each call has a source and a client of its own, as another worker would."""
    spec = VaultPath(server.url, path, "key", role=role, refresh=9000)
    return VaultSecret(spec, {}, ServiceClient(state, None)).fetch({"secret_id": secret_id})


def logins(server):
    return set(server.auth.token.list_accessors()["data"]["keys"])


def test_it_logs_in_with_an_approle(broker, server, approle, tmp_path):
    role, secret_id = approle()
    (tmp_path / "id").write_text(secret_id)
    made = broker(source(server, token=None, role=role, secret_id=f"file:{tmp_path}/id"))
    assert made.received() == VALUE


def test_one_login_is_shared_and_renewed(server, approle, tmp_path, monkeypatch):
    login, before = approle(secret_id_num_uses=1), logins(server)
    for _ in range(2):
        assert 500 < read(server, tmp_path, *login).seconds < 610
    with pytest.raises(Unavailable, match="permission denied"):
        read(server, tmp_path, *login, path="sys/mounts")
    later = time.time() + 400
    for module in (vault, vault_login):
        monkeypatch.setattr(module, "time", lambda: later)
    assert 500 < read(server, tmp_path, *login).seconds < 610
    assert len(logins(server) - before) == 1


@pytest.mark.parametrize("state", ["", "cannot/be/written"])
def test_a_revoked_login_is_replaced(server, approle, tmp_path, state):
    login, before = approle(), logins(server)
    read(server, tmp_path / state, *login)
    server.auth.token.revoke_accessor(*(logins(server) - before))
    assert read(server, tmp_path / state, *login).value == VALUE.encode()


def test_it_logs_in_with_a_jwt(broker, server, tmp_path):
    public = (
        rsa_key("right").public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    server.sys.enable_auth_method("jwt")
    server.write_data("auth/jwt/config", data={"jwt_validation_pubkeys": [public.decode()]})
    role = {"role_type": "jwt", "user_claim": "sub", "bound_subject": "gate", "policies": ["app"]}
    server.write_data("auth/jwt/role/gate", data=role)
    claims, file = {"sub": "gate", "iat": 1, "exp": int(time.time()) + 300}, tmp_path / "jwt"
    file.write_text(jwt.encode(claims, pem(), "RS256"))
    made = broker(source(server, token=None, role="gate", jwt=f"file:{file}", auth_mount="jwt"))
    assert made.received() == VALUE


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"token": "env:API_KEY"}, "permission denied"),
        ({"path": "secret/app"}, "MOUNT/data/NAME"),
        ({"field": "nope"}, "no field 'nope'"),
        ({"field": None}, "choose one with field:"),
    ],
)
def test_mistakes_are_explained(broker, server, options, cause):
    assert cause in broker(source(server, **options)).refusal()


def test_a_login_is_kept_for_the_lease_that_it_took(broker, origins):
    def respond(request):
        if request.target.endswith("/login"):
            return answer({"auth": {"client_token": "made-up-login", "lease_duration": 600}})
        return answer({"lease_id": "creds/1", "lease_duration": 600, "data": {"key": VALUE}})

    mock = origins.https(respond, name="vault.test")
    login = {"token": None, "role": "gate", "secret_id": "env:OTHER_KEY"}
    assert broker(source(mock, path="engine/creds/app", **login)).received() == VALUE
    calls = [request.target for request in mock.requests]
    assert calls == ["/v1/auth/approle/login", "/v1/engine/creds/app"]


def test_a_leased_secret_is_used_for_its_lease(broker, origins):
    def lease(request):
        data = {"key": f"made-up-lease-{len(mock.requests)}-{request['x-vault-namespace']}"}
        return answer({"lease_id": "creds/1", "lease_duration": 1, "data": data})

    mock = origins.https(lease, name="vault.test")
    made = broker(source(mock, path="engine/creds/app", namespace="team", refresh="1h"))
    assert made.received() == "made-up-lease-1-team"
    wait_for(lambda: made.received() != "made-up-lease-1-team")
