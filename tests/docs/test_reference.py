"""What the manual names exists, and what exists is in the manual or in `--help`."""

import re
from dataclasses import asdict

import pytest
from typer.main import get_command

from gatekeeper.cli.main import application
from gatekeeper.limits import KIB, MIB, Limits
from gatekeeper.policy.positions import CREDENTIAL_HEADERS, CREDENTIAL_KEYS
from gatekeeper.reasons import Reason
from gatekeeper.review.lint import CODES
from tests.docs.manual import CHANGELOG, PAGES
from tests.support.programs import CHECKOUT

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=repr)
GATEKEEPER = get_command(application())

# Other programs' options, where a page's prose names them.
FOREIGN = {
    "agents": "--device-auth",
    "clients": "--index-url",
    "deploy": "--build-arg",
    "protocols": "--dry-run",
    "run": "--no-sandbox",
    "serve": "--env-file",
}


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        yield path, command
    for name, below in getattr(command, "commands", {}).items():
        yield from leaves(below, (*path, name))


def options(command):
    names = [name for param in command.params for name in (*param.opts, *param.secondary_opts)]
    return {name for name in names if name.startswith("--")}


def named(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


LEAVES = dict(leaves(GATEKEEPER))


@pytest.mark.parametrize("path", LEAVES, ids=" ".join)
def test_help_explains_each_command_and_option(path):
    assert LEAVES[path].help
    for param in LEAVES[path].params:
        if spellings := {*param.opts, *param.secondary_opts} & options(LEAVES[path]):
            assert param.help, spellings
            assert param.metavar or param.type.name in ("boolean", "choice"), spellings


@pytest.mark.parametrize("name", GATEKEEPER.commands)
def test_the_manual_shows_when_to_use_each_command(name):
    assert any(f"gatekeeper {name}" in page.text for page in PAGES.values())


@each_page
def test_each_option_that_a_page_names_exists(page):
    known = options(GATEKEEPER).union({"--help"}, *map(options, LEAVES.values()))
    known.update(FOREIGN.get(page.name, "").split())
    if page.name in (
        "benchmarks",
        "performance",
        "sweep",
    ):  # they are also the manual of these programs
        for program in CHECKOUT.glob("benchmarks/*.py"):
            source = program.read_text()
            known |= named(source)
            known |= {"--" + n.replace("_", "-") for n in re.findall(r"(\w+): Annotated", source)}
    assert not named(" ".join(page.spans)) - known


@each_page
def test_a_command_in_prose_has_the_options_that_it_is_given(page):
    for span in page.spans:
        words = span.split("gatekeeper ")[-1].split()
        for path, command in LEAVES.items():
            if tuple(words[: len(path)]) == path:
                assert named(" ".join(words)) <= options(command) | {"--help"}, span
        if span.startswith("gatekeeper ") and not words[0].startswith("--"):
            assert words[0] in GATEKEEPER.commands, span


@each_page
def test_each_command_line_parses(page, monkeypatch):
    if page.name in ("deploy", "teams", "incidents"):  # it says that it is set
        monkeypatch.setenv("GATEKEEPER_CONTROL", "127.0.0.1:3129")
    for name, value in re.findall(r"(GATEKEEPER_\w+)='?([^\s']+)", "\n".join(page.blocks("sh"))):
        monkeypatch.setenv(name, value)
    for command in page.commands:
        for words in command.calls:
            [path] = [path for path in LEAVES if tuple(words[: len(path)]) == path]
            LEAVES[path].make_context(" ".join(path), words[len(path) :])


@each_page
def test_each_variable_that_a_page_names_is_read(page):
    known = {param.envvar for command in LEAVES.values() for param in command.params}
    known |= {"GATEKEEPER_CONTROL_TOKEN", "GATEKEEPER_PROXY"}  # no option stands for these
    known.add("GATEKEEPER_CONTROL_TOKEN_PREVIOUS")
    assert not set(re.findall(r"\bGATEKEEPER_[A-Z_]+", page.text)) - known


@pytest.mark.parametrize("page", [*PAGES.values(), CHANGELOG], ids=repr)
def test_each_link_and_anchor_resolves(page):
    for link in page.links:
        if link.startswith("https://"):
            continue
        file, _, anchor = link.partition("#")
        target = (page.path.parent / file).resolve() if file else page.path
        assert target.exists(), link
        assert not anchor or anchor in PAGES[target.stem].anchors, link


@each_page
def test_each_path_into_the_repository_exists(page):
    for span in page.spans:
        if re.fullmatch(r"(proxy|exchange|server)/[\w/]+\.py", span):
            assert (CHECKOUT / "gatekeeper" / span).exists(), span
        if re.fullmatch(r"(tests|scripts|deploy|benchmarks|addons|docs|\.ci)/[\w./-]*", span):
            assert (CHECKOUT / span).exists(), span


@each_page
def test_each_make_target_exists(page):
    targets = re.findall(r"^([a-z-]+):", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)
    for line in *page.spans, *(command.text for command in page.commands):
        assert not line.startswith("make ") or line.split()[1] in targets, line


def test_the_example_addon_is_the_shipped_one():
    assert PAGES["addons"].blocks("python")[0] in (CHECKOUT / "addons/example.py").read_text()


def test_the_readme_lists_each_page():
    listed = " ".join(pages for _, pages in PAGES["README"].table("To", "Read"))
    assert set(re.findall(r"/(\w+)\.md\)", listed)) == set(PAGES) - {"README", "SECURITY"}


def test_the_limits_table_gives_each_default():
    def value(text):
        number, _, unit = text.replace(",", "").partition(" ")
        return float(number) * {"": 1, "s": 1, "KiB": KIB, "MiB": MIB}[unit]

    rows = PAGES["limits"].table("Name", "Default")
    assert {name.strip("`"): value(default) for name, default, _ in rows} == asdict(Limits())


def test_the_credentials_that_are_looked_for_are_listed():
    listed = {span.lower().encode() for span in PAGES["secrets"].spans + PAGES["traffic"].spans}
    assert not (CREDENTIAL_HEADERS | CREDENTIAL_KEYS) - listed


def test_each_reason_code_is_explained():
    assert not set(Reason) - set(PAGES["events"].spans)


def test_each_finding_of_check_is_explained():
    assert not set(CODES) - set(PAGES["review"].spans)
