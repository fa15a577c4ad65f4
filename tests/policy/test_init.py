import os

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.cli.policy import app
from gatekeeper.policy import load, loads
from gatekeeper.review.init import initial_policy
from gatekeeper.review.registry_settings import Machine
from gatekeeper.review.testing import run_tests
from tests.support.programs import require

KEY = "Zx81kQp02mNv74Lw"
SETTINGS = {
    "home/.config/pip/pip.conf": f"[global]\nindex-url = https://me:{KEY}@py.example/simple/\n"
    "extra_index_url =\n  https://extra.example/simple\n  file:///wheels\n",
    "etc/pip.conf": "[global]\nindex-url = https://overridden.example/simple\n",
    "home/.config/uv/uv.toml": '[[index]]\nurl = "https://uv.example/simple"\n',
    "home/.npmrc": "; ours\nregistry=https://npm.example/\n@team:registry = https://team.example/js\n"
    f"//npm.example/:_authToken={KEY}\n",
    "home/.cargo/config.toml": '[source.m]\nregistry = "sparse+https://rust.example/index/"\n'
    f'[registries.r]\ntoken = "{KEY}"\n',
    "home/.config/go/env": "GOPROXY=https://go.example|http://localhost:3000,direct\n",
    "home/.m2/settings.xml": '<settings xmlns="urn:settings">\n<mirrors>\n'
    "<mirror><url>https://java.example/m2</url></mirror>\n"
    "<mirror><url>http://0.0.0.0/</url><blocked>true</blocked></mirror></mirrors></settings>",
    "etc/apt/sources.list": "# deb http://old.example/ x\ndeb [arch=all] http://apt.example/a x y",
    "etc/apt/sources.list.d/a.sources": "URIs: https://apt.example/b\nSuites: x\n\n"
    "Enabled: no\nURIs: https://off.example/\n",
    "project/.npmrc": "@own:registry=https://project.example/\n",
}
EXPECTED = {
    ("python-index", "https://py.example/simple"),
    ("python-index", "https://extra.example/simple"),
    ("python-index", "https://uv.example/simple"),
    ("npm", "https://npm.example"),
    ("npm", "https://team.example/js"),
    ("cargo", "https://rust.example/index"),
    ("go", "https://go.example"),
    ("go", "http://localhost:3000"),
    ("maven", "https://java.example/m2"),
    ("apt", "http://apt.example/a"),
    ("apt", "https://apt.example/b"),
}


@pytest.fixture
def init(tmp_path):
    def init(files, project=None, **env):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
            (tmp_path / name).chmod(0o755)
        text, notes = initial_policy(Machine(env, tmp_path / "home", tmp_path, project))
        outcomes = run_tests(loads(text))
        assert outcomes
        assert all(outcome.passed for outcome in outcomes)
        assert KEY.lower() not in (text + str(notes)).lower()
        found = {(each["preset"], each["url"]) for each in yaml.safe_load(text)["include"] or ()}
        return found, "\n".join(notes)

    return init


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff\r\n" + text.replace("\n", "\r\n")])
def test_registries_come_from_the_package_managers_settings(init, save):
    found, notes = init({name: save(text) for name, text in SETTINGS.items()})
    assert found == EXPECTED
    assert "~/.config/pip/pip.conf holds credentials" in notes


def test_a_projects_settings_are_read_only_on_request(init, tmp_path):
    assert init(SETTINGS, tmp_path / "project")[0] - EXPECTED == {
        ("npm", "https://project.example")
    }


def test_variables_outrank_files(init):
    urls = {"PIP_INDEX_URL": "https://p.example/s", "NPM_CONFIG_REGISTRY": "https://n.example"}
    found, _ = init(SETTINGS, **urls, GOPROXY="off")
    assert {url for _, url in found - EXPECTED} == set(urls.values())
    assert {preset for preset, _ in EXPECTED - found} == {"python-index", "npm", "go"}


def test_a_tool_without_settings_is_asked_for_its_default(init, tmp_path):
    answers = {
        "pip3": "-i, --index-url <url>  Base URL of the index (default https://py.example/simple).",
        "npm": "https://npm.example/",
        "go": "https://go.example,direct",
    }
    tools = {f"bin/{tool}": f"#!/bin/sh\necho '{answer}'\n" for tool, answer in answers.items()}
    found, _ = init(tools, PATH=str(tmp_path / "bin"))
    assert found <= EXPECTED
    assert {preset for preset, _ in found} == {"python-index", "npm", "go"}


def test_the_real_npms_global_settings_count_and_it_leaves_no_log(init, tmp_path):
    path = os.pathsep.join(os.path.dirname(require(tool)) for tool in ("npm", "node"))
    env = {"PATH": path, "HOME": str(tmp_path / "home"), "PREFIX": str(tmp_path / "prefix")}
    found, _ = init({"prefix/etc/npmrc": "registry=https://global.example/"}, **env)
    assert ("npm", "https://global.example") in found
    assert not list(tmp_path.glob("home/.npm/**/*.log"))


def test_pip_is_not_started_when_its_python_can_say_the_default(init, tmp_path):
    tools = {
        "bin/python3": "#!/bin/sh\necho https://py.example/simple\n",
        "bin/pip3": f"#!/bin/sh\necho >{tmp_path}/started\n",
    }
    assert init(tools, PATH=str(tmp_path / "bin"))[0] == {
        ("python-index", "https://py.example/simple")
    }
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        (f"https://{KEY}@py.example/simple", "https://py.example/simple"),
        (f"https://me:a@{KEY}@py.example/simple", "https://py.example/simple"),
        (f"https://py.example/simple?token={KEY}", "https://py.example/simple"),
        (f"https://py.example/t/{KEY}/team/simple", None),
        (f"https://py.example/t/a%20{KEY}/simple", None),
        ("https://py.example/aB3dE-fG7hI_jK9lM-nP2/simple", None),
        ("https://py.example/qzkwhvbnrtplmxcd/simple", None),
        ("https://py.example/${TOKEN}/simple", None),
        (f"https://{KEY}/rest@py.example/simple", None),
        (f"https://me:{KEY}#@py.example/simple", None),
        ("https://*.example/simple", None),
        ("https://169.254.169.254/simple", None),
    ],
)
def test_credentials_and_patterns_in_a_url_are_never_copied(init, url, kept):
    found, notes = init({}, PIP_INDEX_URL=url)
    assert found == ({("python-index", kept)} if kept else set())
    assert "PIP_INDEX_URL" in notes


@pytest.mark.parametrize(
    "path",
    [
        "MyOrganization/_packaging/EngineeringFeed/npm/registry",
        "repository/npm%20group",
        "PlatformTeamPackages/internal-releases-2024",
    ],
)
def test_ordinary_words_in_a_path_are_kept(init, path):
    found, notes = init({}, npm_config_registry=f"https://npm.example/{path}/")
    assert (found, notes) == ({("npm", f"https://npm.example/{path}")}, "")


def test_a_broken_file_is_named_and_the_rest_is_read(init):
    found, notes = init(SETTINGS | {"home/.cargo/config.toml": f"token = {KEY}"})
    assert found == {each for each in EXPECTED if each[0] != "cargo"}
    assert "~/.cargo/config.toml" in notes


def test_init_writes_a_new_file_and_never_replaces_one(tmp_path):
    file = tmp_path / "gatekeeper.yaml"
    env = {"HOME": str(tmp_path), "PATH": "", "PIP_INDEX_URL": "https://py.example/simple"}
    assert (
        CliRunner().invoke(app, ["policy", "init", "--offline", str(file)], env=env).exit_code == 0
    )
    assert load(file).lookup("py.example").allowed
    file.write_text("mine")
    assert (
        CliRunner().invoke(app, ["policy", "init", "--offline", str(file)], env=env).exit_code == 2
    )
    assert file.read_text() == "mine"
