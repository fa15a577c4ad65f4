"""What the first release stored opens whole, also while that release is still serving."""

import json
import subprocess
import sys

import pytest

from gatekeeper.client import ControlError, TokenScope
from tests.fleet.gateway import HANDED_OVER, unique
from tests.support.canary import SECRETS
from tests.support.gate import GATEKEEPER
from tests.support.programs import CHECKOUT

RELEASE = "63f17af"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """That commit's package, from git's history, which a shallow clone lacks."""
    folder = tmp_path_factory.mktemp("released")
    archive = folder / "release.tar"
    subprocess.run(["git", "-C", CHECKOUT, "archive", "-o", archive, RELEASE], check=True)
    subprocess.run(["tar", "-C", folder, "-xf", archive], check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_store_a_state_folder_and_a_log_survive(
    kind, released, make_gateway, request, origins, api
):
    store = request.getfixturevalue("postgres").new_database() if kind == "postgresql" else None
    old = make_gateway(store=store, env={"PYTHONPATH": str(released)})
    where = [sys.executable, "-c", "import gatekeeper; print(gatekeeper.__file__)"]
    assert str(released) in subprocess.check_output(where, env=old.env, cwd=old.folder, text=True)
    other = origins.https(name="other.test")
    for name, origin in ("here", api), ("there", other):
        secrets = {"API_KEY": origin.secret(), "TASK_KEY": origin.secret(**{"from": "api"})}
        old.write_named(name, version=1, allow=[origin.rule()], secrets=secrets)
    terms = {"labels": {"team": "red"}, "values": {"TASK_KEY": HANDED_OVER}, "deny": ["b.test"]}
    grant, ended = old.start().create("here", **terms), old.create("here")
    keys = {"X-Api-Key": grant.env["TASK_KEY"], "Authorization": grant.env["API_KEY"]}

    def works_on(gateway):
        path = "/" + unique("request")
        assert gateway.inside(grant).get(api, keys, path).status == 200
        [sent] = (each for each in api.requests if each.target == path)
        return (sent["x-api-key"], sent["authorization"]) == (HANDED_OVER, SECRETS["API_KEY"])

    assert works_on(old)
    ca, before = old.ca_pem, old.client.show(grant.name)
    new = make_gateway(store=store, beside=old).start()
    assert works_on(new) and works_on(old) and new.ca_pem == ca
    new.client.update(ended.name, deny=["c.test"])
    old.client.update(ended.name, deny=["d.test"])
    new.client.revoke(ended.name)
    assert old.inside(ended).get(api).status == 407
    # The old replica would go on serving a suspended sandbox.
    with pytest.raises(ControlError, match="earlier release"):
        new.client.suspend(labels={"team": "red"})
    old.hang_up()
    old.process.terminate()
    assert old.process.wait() == 0

    assert new.client.show(grant.name) == before
    repeated = new.client.create(grant.name, "here", **terms)
    assert (repeated.token, repeated.env["API_KEY"]) == (grant.token, grant.env["API_KEY"])
    assert new.client.create_token("red", TokenScope(labels={"team": "red"})).token
    assert new.client.suspend(labels={"team": "red"}).sandboxes == [grant.name]
    new.client.resume(grant.name)
    assert works_on(new)
    new.client.update(grant.name, "there")
    assert new.inside(grant).get(other, keys)["x-gatekeeper-reason"] == "secret_unavailable"

    log = [*GATEKEEPER, "log", old.audit_file, "--secret=TASK_KEY", "--label=team=red"]
    done = subprocess.run([*log, "--format=json"], capture_output=True, text=True, check=True)
    logged = list(map(json.loads, done.stdout.splitlines()))
    assert len(logged) == 2 and logged == old.events(sandbox=grant.name) and not done.stderr
