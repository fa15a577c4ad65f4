"""Real clients trade a placeholder for a token or a session, with no opt-out in the policy."""

import gzip
import json
from hashlib import sha256

import pytest

from tests.clients.registry import REAL, basic, tarred
from tests.support.canary import issued
from tests.support.wire import Reply

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def described(kind, content):
    digest = f"sha256:{sha256(content).hexdigest()}"
    return {
        "mediaType": f"application/vnd.oci.image.{kind}",
        "digest": digest,
        "size": len(content),
    }


@pytest.mark.parametrize("anonymous", [False, True])
def test_skopeo_pulls_through_a_token_flow(sandbox, origins, anonymous):
    layer, config = tarred({"hello": "world"}), b'{"architecture": "amd64", "os": "linux"}'
    parts = described("config.v1+json", config), described("layer.v1.tar+gzip", layer)
    manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": parts[0], "layers": parts[1:]}
    files = {parts[0]["digest"]: config, parts[1]["digest"]: layer}

    def issue(request):
        assert request["authorization"] == (None if anonymous else basic("ci", REAL))
        body = json.dumps({"token": issued(), "expires_in": 300}).encode()
        return Reply(gzip.compress(body), {"Content-Encoding": "gzip"})

    def serve(request):
        if request["authorization"] != f"Bearer {issued()}":
            challenge = f'Bearer realm="{auth.url}/token",service="registry"'
            return Reply(b"", {"WWW-Authenticate": challenge}, 401)
        if "/manifests/" in request.target:
            return Reply(json.dumps(manifest).encode(), {"Content-Type": MANIFEST})
        return Reply(files[request.target.rpartition("/")[2]])

    auth, registry = origins.https(issue, name="auth.test"), origins.https(serve)
    secret = auth.secret(hosts=[auth.authority, registry.authority])
    sandbox.load(allow=[auth.rule(), registry.rule()], secrets={"API_KEY": secret})
    login = "--src-no-creds" if anonymous else f"--src-creds=ci:{sandbox.env['API_KEY']}"
    image = f"docker://{registry.authority}/acme/app:1"
    sandbox.run("skopeo", "--insecure-policy", "copy", login, image, "dir:image")
    assert (
        sandbox.home / "image" / parts[1]["digest"].removeprefix("sha256:")
    ).read_bytes() == layer
    assert sandbox.gate.events(1, port=auth.port, path="/token")[0]["sealed"] == ["token"]


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_curl_keeps_a_session_and_a_token(sandbox, origins, version):
    def serve(request):
        if request.target == "/me":
            return Reply(b"me" if request["cookie"] == f"sid={issued(1)}" else b"nobody")
        headers = {"Set-Cookie": f"sid={issued(1)}; Secure", "Content-Type": "application/json"}
        return Reply(json.dumps({"access_token": issued(2)}).encode(), headers)

    api = origins.h2(serve)
    key, curl = sandbox.broker(api), ("curl", "-fsS", version, "-b", "jar", "-c", "jar")
    answer = sandbox.run(*curl, "-H", f"X-Api-Key: {key}", "-d", "a=b", f"{api.url}/login")
    token = json.loads(answer)["access_token"]
    assert sandbox.run(*curl, "--oauth2-bearer", token, f"{api.url}/me") == "me"
    assert api.requests[-1]["authorization"] == f"Bearer {issued(2)}"
