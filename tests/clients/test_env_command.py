"""`gatekeeper env` and the exported folder. No gate runs here."""

import json
import os
import re
import ssl
import stat
import subprocess
from pathlib import Path, PurePath

import certifi
import pytest
import trustme

from gatekeeper.environment import ExportError, GateAddress, export, placeholders_for, variables
from gatekeeper.net.ca import Authority
from gatekeeper.policy import loads
from tests.support.gate import GATEKEEPER, policy_text
from tests.support.programs import SEARCH_PATH, require

URL = "http://gate.test:3128"
SMALL_POLICY = ("--allow", "api.test", "--secret", "API_KEY@api.test")
HOSTILE_NAME = """it's "$(touch run)" `touch run` \\ #é"""


def policy_with(**secrets):
    entries = {name: {"from": f"env:{name}", **entry} for name, entry in secrets.items()}
    return loads(policy_text(secrets=entries))


POLICY = policy_with(API_KEY={"hosts": ["api.test"], "aliases": ["SAME_KEY"]})


def run(*command, env=(), **options):
    env = {"PATH": SEARCH_PATH, "LANG": "C.UTF-8", **dict(env)}
    return subprocess.run(command, env=env, capture_output=True, text=True, **options)


@pytest.fixture
def gatekeeper_env(tmp_path):
    return lambda *flags: run(*GATEKEEPER, "env", *flags, env={"HOME": str(tmp_path)}, cwd=tmp_path)


def after_sourcing(script, folder):
    shown = run("sh", "-c", script + "env -0", cwd=folder, check=True).stdout
    return dict(line.split("=", 1) for line in shown.split("\0")[:-1])


def test_every_format_holds_the_same_variables_and_needs_no_secret(gatekeeper_env, tmp_path):
    found = json.loads(gatekeeper_env(*SMALL_POLICY, "--format", "json").stdout)
    dotenv = gatekeeper_env(*SMALL_POLICY, "--format", "dotenv").stdout

    assert found.items() <= after_sourcing(gatekeeper_env(*SMALL_POLICY).stdout, tmp_path).items()
    assert dict(line.split("=", 1) for line in dotenv.splitlines()) == found
    assert found["HTTPS_PROXY"] == found["http_proxy"] == "http://127.0.0.1:3128"
    assert found["NO_PROXY"] == found["no_proxy"] == "localhost,127.0.0.1,::1"
    assert re.fullmatch(r"\w{22,}", found["API_KEY"])
    beside_the_bundle = {file.name for file in Path(found["SSL_CERT_FILE"]).parent.iterdir()}
    assert beside_the_bundle == {
        *"bundle.pem ca.pem truststore.p12 cert9.db wgetrc apt.conf".split(),
        *("ssh_known_hosts", "ssh-connect"),
    }


def test_an_odd_folder_name_stays_text_for_the_shell_and_for_java(gatekeeper_env, tmp_path):
    script = gatekeeper_env(*SMALL_POLICY, "--state-dir", HOSTILE_NAME).stdout
    found = after_sourcing(script, tmp_path)
    assert found["SSL_CERT_FILE"] == f"{tmp_path}/{HOSTILE_NAME}/trust/bundle.pem"
    assert not (tmp_path / "run").exists()
    settings = run(require("java"), "-XshowSettings:properties", "-version", env=found).stderr
    assert f"trustStore = {tmp_path}/{HOSTILE_NAME}/trust/truststore.p12\n" in settings


@pytest.mark.parametrize(
    ("flags", "url"),
    [
        (("--listen", "[::1]:8080"), "http://[::1]:8080"),
        (("--listen", "0.0.0.0:1", "--advertise", "HTTP://Gate.Test:3128/"), URL),
        (("--advertise", "gate.test:3128"), URL),
    ],
)
def test_the_gates_address_is_read_as_people_type_it(gatekeeper_env, flags, url):
    found = json.loads(gatekeeper_env(*SMALL_POLICY, "--format", "json", *flags).stdout)
    assert found["HTTPS_PROXY"] == url


def test_trust_files_can_be_mounted_at_another_path(gatekeeper_env):
    printed = gatekeeper_env(*SMALL_POLICY, "--trust-mount", "/gate", "--format", "dotenv").stdout
    assert "\nSSL_CERT_FILE=/gate/bundle.pem\n" in printed
    assert "trustStore=/gate/truststore.p12 " in printed


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--listen", "0.0.0.0:3128"), "--advertise http://HOST:3128"),
        (("--listen", "127.0.0.1:0"), "no address for the gate"),
        (("--advertise", "https://me:hunter2@gate.test:1"), "starts with http://"),
        (("--advertise", "http://me:hunter2@gate.test:1/path"), "no address for the gate"),
        (("--upstream-ca", "missing.pem"), "cannot read missing.pem"),
        (("--upstream-ca", os.devnull), "no readable PEM certificate"),
        (("--secret", "HTTPS_PROXY@api.test"), "needs the variable HTTPS_PROXY"),
        (("--state-dir", "a$b", "--format", "dotenv"), "'$'"),
        (("--policy", "missing.yaml"), "missing.yaml"),
    ],
)
def test_bad_input_prints_its_cause_and_no_variables(gatekeeper_env, flags, cause):
    done = gatekeeper_env(*SMALL_POLICY, *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and "hunter2" not in done.stderr


def test_yarn_gets_a_gateways_login_as_it_reads_no_common_variable():
    found = variables(POLICY, {"API_KEY": "ph"}, "http://job:token@gate:3128", PurePath("/gate"))
    assert found["YARN_HTTPS_PROXY"] == found["HTTPS_PROXY"] == "http://job:token@gate:3128"


def test_without_a_proxy_url_no_variable_names_a_proxy():
    found = variables(POLICY, {"API_KEY": "ph"}, None, PurePath("/gate"))
    assert not any("proxy" in f"{name}={value}".lower() for name, value in found.items())
    assert (found["API_KEY"], found["SAME_KEY"]) == ("ph", "ph")


def test_a_login_in_the_proxy_url_reaches_java_decoded():
    url = "http://box:p%40ss@gate.test:3128"
    found = variables(POLICY, {"API_KEY": "ph"}, url, PurePath("/gate"))
    assert found["https_proxy"] == url
    options = found["JAVA_TOOL_OPTIONS"].split()
    assert {"-Dhttps.proxyUser=box", "-Dhttps.proxyPassword=p@ss"} <= set(options)


def test_a_login_is_in_no_tools_own_proxy_setting():
    proxy = GateAddress("gate.test", 3130, "box", "hunter2", tls=True)
    found = variables(POLICY, {"API_KEY": "ph"}, proxy, PurePath("/gate"))
    holders = {name.lower() for name, value in found.items() if "gate.test" in value}
    assert holders == {"http_proxy", "https_proxy", "all_proxy"}


class TestExportedFolder:
    @pytest.fixture
    def state(self, tmp_path):
        return tmp_path / "state"

    def test_it_is_readable_by_all_and_holds_no_key(self, tmp_path, state):
        corporate, roots, out = trustme.CA(), tmp_path / "roots.pem", tmp_path / "a/out"
        roots.write_bytes(corporate.private_key_pem.bytes() + corporate.cert_pem.bytes())
        umask = os.umask(0o077)
        try:
            export(out, policy=POLICY, state=state, proxy_url=URL, extra_roots=roots)
        finally:
            os.umask(umask)

        assert {stat.S_IMODE(path.stat().st_mode) for path in (out, out.parent)} == {0o755}
        assert {stat.S_IMODE(file.stat().st_mode) for file in out.iterdir()} == {0o644}
        everything = b"".join(file.read_bytes() for file in out.iterdir())
        assert b"PRIVATE KEY" not in everything
        assert (state / "placeholder.key").read_bytes().strip() not in everything

        def trusted(**source):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(**source)
            return set(context.get_ca_certs(binary_form=True))

        ours = Authority.open(state).certificate_pem + corporate.cert_pem.bytes()
        expected = trusted(cafile=certifi.where(), cadata=ours.decode())
        assert trusted(cafile=out / "bundle.pem") == expected

    def test_a_link_left_by_the_sandbox_is_replaced_and_not_followed(self, tmp_path, state):
        out, victim = tmp_path / "out", tmp_path / "victim"
        victim.write_text("mine")
        out.mkdir()
        (out / "env.json").symlink_to(victim)
        export(out, policy=POLICY, state=state, proxy_url=URL)
        assert victim.read_text() == "mine"
        found = json.loads((out / "env.json").read_text())
        assert found["API_KEY"] == placeholders_for(POLICY, state)["API_KEY"]

    @pytest.mark.parametrize("folder", [".", "state"])
    def test_it_cannot_be_a_folder_that_holds_the_keys(self, tmp_path, state, folder):
        with pytest.raises(ExportError, match="holds the gate's keys"):
            export(tmp_path / folder, policy=POLICY, state=state, proxy_url=URL)
        assert not (tmp_path / folder / "env.sh").exists()


GIT_SECRETS = {
    "TEAM": {"hosts": ["git.test"], "paths": ["/team/**"]},
    "ONE_REPO": {"hosts": ["git.test"], "paths": ["/team/app.git/info/refs"]},
    "READ": {"hosts": ["git.test"], "methods": ["GET"]},
    "ANY": {"hosts": ["git.test", "git.test:8443-8444", "[::1]:8443"]},
    "EXACT": {"hosts": ["eu.corp.test"]},
    "WILD": {"hosts": ["*.corp.test"]},
    "NARROW": {"hosts": ["narrow.test"], "paths": ["/only/*.git/**"]},
    "IN_QUERY": {"hosts": ["maps.test"], "in": ["query:key"]},
}


@pytest.mark.parametrize(
    ("url", "offered"),
    [
        ("https://git.test/other/r.git", "ANY"),
        ("https://git.test:443/teammate/r.git", "ANY"),
        ("https://git.test:8444/team/r.git", "ANY"),
        ("https://[::1]:8443/r.git", "ANY"),
        ("https://git.test/team/r.git", "TEAM"),
        ("https://git.test/team/app.git", "ONE_REPO"),
        ("https://eu.corp.test/r.git", "EXACT"),
        ("https://git.eu.corp.test/r.git", "WILD"),
        ("https://narrow.test/only/r.git", "NARROW"),
        ("https://narrow.test/else/r.git", "own"),
        ("https://corp.test/r.git", "own"),
        ("https://git.test.other.test/r.git", "own"),
        ("https://git.test:9000/r.git", "own"),
        ("http://git.test/r.git", "own"),
        ("https://maps.test/r.git", "own"),
    ],
)
def test_git_offers_each_placeholder_in_its_scope_and_the_users_own_login_elsewhere(
    tmp_path, url, offered
):
    (tmp_path / ".gitconfig").write_text(
        "[credential]\nusername = me\nhelper = !echo password=own && true\n"
    )
    named = {name: name for name in GIT_SECRETS}
    env = variables(policy_with(**GIT_SECRETS), named, URL, PurePath("/gate"))
    env |= {"HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
    done = run(require("git"), "credential", "fill", input=f"url={url}\n", env=env, cwd=tmp_path)
    assert f"password={offered}" in done.stdout.splitlines(), done.stderr
