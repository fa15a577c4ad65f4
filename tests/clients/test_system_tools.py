"""Tools that need more than the common variables."""

import json

import pytest

from tests.support.programs import require
from tests.support.wire import Reply


@pytest.fixture
def site(sandbox, origins):
    empty_channel = {"info": {}, "packages": {}, "packages.conda": {}}
    origin = origins.https(lambda request: Reply(json.dumps(empty_channel).encode()))
    sandbox.load(allow=[origin.rule()])
    return origin


def test_wget_trusts_the_gate_and_keeps_the_users_settings(sandbox, site):
    sandbox.write(".wgetrc", "output_document = -\n")
    assert "packages" in sandbox.run("wget", site.url)
    assert sandbox.attempt("wget", site.url, SYSTEM_WGETRC="/dev/null").returncode == 5


def test_apt_trusts_the_gate(sandbox, site):
    require("apt-get")
    # The machine's own settings may name a proxy or roots.
    own = "-o", "APT::Sandbox::User=root", "-o", f"Acquire::https::Proxy={sandbox.gate.url}"
    fetch = "/usr/lib/apt/apt-helper", *own, "download-file", site.url, sandbox.home / "got"
    assert sandbox.attempt(*fetch, APT_CONFIG="/dev/null").returncode
    sandbox.run(*fetch)
    assert "packages" in (sandbox.home / "got").read_text()


def test_micromamba_trusts_the_gate(sandbox, site):
    search = "search", "--no-rc", "--override-channels", "-c", f"{site.url.rstrip('/')}/c", "x"
    sandbox.attempt("micromamba", *search)
    assert not site.untouched


def test_boto3_finds_its_region_and_no_stale_token(sandbox):
    host = "reports.s3.eu-west-1.amazonaws.com"
    aws = {"key_id": "env:API_KEY", "services": ["s3"], "regions": ["eu-west-1"]}
    secret = {"from": "env:API_KEY", "hosts": [host], "aws": aws}
    sandbox.env["AWS_SESSION_TOKEN"] = "stale"
    sandbox.load(allow=[host], secrets={"AWS_SECRET_ACCESS_KEY": secret})
    code = "import boto3; s = boto3.Session(); print(s.region_name, s.get_credentials().token)"
    assert sandbox.python(code) == "eu-west-1 None\n"
