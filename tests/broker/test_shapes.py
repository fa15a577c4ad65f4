"""Placeholders as JWTs and in login files."""

import base64
import json
import re
import subprocess
from pathlib import Path

import jwt
import pytest

from gatekeeper.broker.placeholders import placeholder
from gatekeeper.environment import ExportError, export
from gatekeeper.policy import loads
from gatekeeper.verify.credentials import scan_credentials
from gatekeeper.verify.tokens import is_placeholder
from tests.support.canary import SECRETS
from tests.support.gate import GATEKEEPER, policy_text
from tests.support.programs import require

LOGIN = {"path": "~/.config/tool/auth.json", "template": '{"token": "{secret}"}'}


def one_secret(name="KEY", **options):
    return policy_text(secrets={name: {"from": "env:KEY", "hosts": ["api.test"], **options}})


def exported(folder, text):
    export(folder / "out", policy=loads(text), state=folder / "state", proxy_url="127.0.0.1:1")
    return json.loads((folder / "out" / "env.json").read_text())


def test_a_plain_placeholder_keeps_its_derivation():
    assert (
        placeholder(b"key", "local", loads(one_secret()).secrets["KEY"])
        == "gk_yIqbfGheU2fe2TTZsMUynP3Gf29Ah2tFdd00"
    )


@pytest.mark.parametrize("write", [dict, json.dumps])
def test_a_jwt_placeholder_decodes_and_is_swapped(gate, origins, write):
    api, claims = origins.https(), {"iat": 1, "https://tool.test/auth": {"account": "007"}}
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret(jwt=write(claims))})
    held = gate.placeholder()
    read = jwt.decode(held, options={"verify_signature": False, "verify_exp": True})
    assert read.pop("exp") and read == claims
    assert is_placeholder(held)
    assert gate.open(api).request(headers={"Authorization": f"Bearer {held}"}).status == 200
    assert api.requests[0]["authorization"] == f"Bearer {SECRETS['API_KEY']}"


def test_curl_logs_in_from_an_exported_file(make_gate, origins, tmp_path):
    api = origins.https()
    netrc = {"path": "~/.netrc", "template": "machine api.test login bot password {secret}"}
    policy = {"allow": [api.rule()], "secrets": {"API_KEY": api.secret(files=[netrc])}}
    make_gate(policy, "--export-dir", tmp_path).start()
    env = json.loads((tmp_path / "env.json").read_text()) | {"HOME": str(tmp_path / "home")}
    subprocess.run([require("curl"), "-fsS", "--netrc", api.url], env=env, check=True)
    basic = base64.b64encode(f"bot:{SECRETS['API_KEY']}".encode()).decode()
    assert api.requests[0]["authorization"] == f"Basic {basic}"


def test_env_writes_the_file_and_points_at_it(tmp_path):
    file = LOGIN | {"variable": "TOOL_AUTH", "folder_variable": "TOOL_HOME"}
    (tmp_path / "policy.yaml").write_text(one_secret(files=[file]))
    flags = ["--policy", tmp_path / "policy.yaml", "--state-dir", tmp_path / "state"]
    found = json.loads(subprocess.check_output([*GATEKEEPER, "env", "--format=json", *flags]))
    assert json.loads(Path(found["TOOL_AUTH"]).read_text()) == {"token": found["KEY"]}
    assert Path(found["TOOL_HOME"], "auth.json") == Path(found["TOOL_AUTH"])


def test_a_template_can_hold_a_basic_login(tmp_path):
    found = exported(tmp_path, one_secret(files=[{"path": "auth", "template": "{basic:bot}"}]))
    login = base64.b64decode((tmp_path / "out/home/auth").read_text())
    assert login.decode() == f"bot:{found['KEY']}"


def test_aws_placeholders_have_awss_shape_but_alarm_no_scanner(tmp_path):
    aws = {"services": ["s3"], "regions": ["eu-west-1"]}
    files = [{"path": "keys", "template": "{key_id} {secret}"}]
    found = exported(tmp_path, one_secret("AWS_SECRET_ACCESS_KEY", aws=aws, files=files))
    pair = f"{found['AWS_ACCESS_KEY_ID']} {found['AWS_SECRET_ACCESS_KEY']}\n"
    assert re.fullmatch(r"[A-Z2-7]{20} [A-Za-z0-9]{40}\n", pair)
    assert (tmp_path / "out/home/keys").read_text() == pair
    rows = scan_credentials(found | {"HOME": str(tmp_path / "out/home")}, [])
    assert {row.outcome for row in rows} == {"blocked"}


@pytest.mark.parametrize("path", [LOGIN["path"], "~/.config"])
def test_two_files_cannot_take_one_place(tmp_path, path):
    with pytest.raises(ExportError, match="collides"):
        exported(tmp_path, one_secret(files=[LOGIN, LOGIN | {"path": path}]))


def test_a_link_in_the_shared_folder_is_not_followed(tmp_path):
    (tmp_path / "out/home").mkdir(parents=True)
    (tmp_path / "private").mkdir()
    (tmp_path / "out/home/.config").symlink_to(tmp_path / "private")
    with pytest.raises(ExportError, match="cannot write"):
        exported(tmp_path, one_secret(files=[LOGIN]))
    assert not any((tmp_path / "private").iterdir())
