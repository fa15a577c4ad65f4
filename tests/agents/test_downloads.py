"""`gh` and the Hugging Face client under the read-only presets and the pull request example."""

import io
import json
import sys
import zipfile

import pytest
import yaml

from tests.support.programs import CHECKOUT
from tests.support.wire import Reply

STORAGE = "productionresultssa7.blob.core.windows.net"
TOKEN = {"GH_TOKEN": {"from": "env:API_KEY", "hosts": ["api.github.com"]}}
QUIET = {"GH_NO_UPDATE_NOTIFIER": 1, "GH_TELEMETRY": 0, "GH_REPO": "acme/app"}


def answer(value, **headers):
    return Reply(json.dumps(value).encode(), {"Content-Type": "application/json", **headers})


def github_api(request):
    path, _, query = request.target.partition("?")
    if path == "/graphql":
        pulls = {"nodes": [{"title": "Fix it"}], "totalCount": 1, "pageInfo": {}}
        return answer({"data": {"repository": {"pullRequests": pulls}}})
    if path.endswith("/artifacts"):
        url = "https://api.github.com/repos/acme/app/actions/artifacts/1/zip"
        return answer({"artifacts": [{"name": "build", "archive_download_url": url}]})
    if path.endswith("/zip"):
        return Reply(b"", {"Location": f"https://{STORAGE}/results/1.zip?sig=abc&se=2030"}, 302)
    if "page=2" in query:
        return answer([{"title": "second"}])
    link = '<https://api.github.com/repositories/42/pulls?page=2>; rel="next"'
    return answer([{"title": "first"}], Link=link)


@pytest.fixture
def github(internet, origins):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("report.txt", "passed")
    internet.hosts[STORAGE] = origins.https(lambda request: Reply(archive.getvalue()))
    internet.hosts["api.github.com"] = origins.https(github_api)
    return internet.hosts["api.github.com"]


def test_gh_lists_pull_requests_and_downloads_an_artifact_but_cannot_write(internet, github):
    script = """
        gh pr list --json title --jq '.[].title'
        gh run download 1 --name build && cat report.txt
        gh api graphql -f 'query=mutation { updateRef }'
        gh api /copilot_internal/v2/token
    """
    policy = {"include": ["github-read"], "secrets": TOKEN}
    done = internet.run(policy, "sh", "-c", script, env=QUIET)
    assert done.stdout.startswith("Fix it\npassed"), done.stderr
    assert "No rule allows mutation:updateRef" in done.stderr
    assert b"updateRef" not in github.received and b"copilot" not in github.received


def test_gh_follows_a_list_to_its_next_page_under_the_example(internet, github):
    example = (CHECKOUT / "policies/examples/pull-request.yaml").read_text()
    allow = yaml.safe_load(example.replace("${repo}", "acme/app"))["allow"]
    listing = ("gh", "api", "--paginate", "repos/acme/app/pulls", "--jq", ".[].title")
    done = internet.run({"allow": allow, "secrets": TOKEN}, *listing, env=QUIET)
    assert done.stdout == "first\nsecond\n", done.stderr


HUB_CLIENT = """
from huggingface_hub import hf_hub_download
from huggingface_hub.utils import get_session
from huggingface_hub.utils._xet import XetTokenType, xet_connection_info_refresh_url

print(open(hf_hub_download("acme/model", "config.json")).read())
for kind in XetTokenType:
    place = {"repo_id": "acme/model", "repo_type": "model", "revision": "main"}
    url = xet_connection_info_refresh_url(token_type=kind, **place)
    print(kind.value, get_session().get(url).status_code)
"""


def test_the_hub_client_downloads_but_gets_no_token_for_uploads(internet, origins):
    headers = {"ETag": '"0a1b"', "X-Repo-Commit": "c" * 40, "X-Linked-Size": "2"}
    hub = internet.hosts["huggingface.co"] = origins.https(lambda request: Reply(b"{}", headers))
    done = internet.run({"include": ["huggingface"]}, sys.executable, "-c", HUB_CLIENT)
    assert done.stdout == "{}\nread 200\nwrite 403\n", done.stderr
    assert b"xet-read-token" in hub.received and b"xet-write-token" not in hub.received
