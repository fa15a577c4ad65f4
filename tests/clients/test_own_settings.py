"""A company's proxy and roots, in a tool's own settings, give way to the gate's variables."""

from pathlib import Path

import pytest

from tests.clients.sandbox import require_version
from tests.support.origins import Pki
from tests.support.wire import Reply

SETTINGS = {
    ".npmrc": 'cafile={ca}\nca="{pem}"\nproxy={proxy}\nhttps-proxy={proxy}\nnoproxy=.invalid\n',
    ".gitconfig": "[http]\nproxy = {proxy}\nsslCAInfo = {ca}\n",
    ".cargo/config.toml": '[http]\nproxy = "{proxy}"\ncainfo = "{ca}"\n[net]\nretry = 0\n',
}
COMMANDS = {
    "npm": "view --fetch-retries 0 --registry {}/ sample",
    "git": "ls-remote {}/r.git",
    "cargo": "search --index sparse+{}/ sample",
}


def missing(request):
    return Reply(b"", status=404)


@pytest.fixture
def company(origins, tmp_path, tmp_path_factory):
    """Its proxy."""
    proxy = origins.http(missing)
    ca = Path(Pki(tmp_path_factory.mktemp("company")).file)
    pem = ca.read_text().replace("\n", "\\n")
    for name, text in SETTINGS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        filled = text.format(ca=ca, pem=pem, proxy=f"http://127.0.0.1:{proxy.port}")
        (tmp_path / name).write_text(filled)
    return proxy


def ask(sandbox, tool, url):
    program = require_version("cargo", 1, 74) if tool == "cargo" else tool
    return sandbox.attempt(program, *COMMANDS[tool].format(url).split()).stderr


@pytest.mark.parametrize("tool", COMMANDS)
def test_the_tool_goes_through_the_gate_and_localhost_does_not(sandbox, origins, company, tool):
    origin, local = origins.https(missing, name="pkgs.test"), origins.http(missing)
    sandbox.load(allow=[origin.rule()])
    said = ask(sandbox, tool, origin.url) + ask(sandbox, tool, f"http://127.0.0.1:{local.port}")
    assert origin.requests and local.requests and company.untouched, said
