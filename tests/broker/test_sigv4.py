"""Real boto3 with placeholder keys, against a server that checks the real ones."""

import hashlib
import io
import json
from datetime import UTC, datetime
from functools import partial
from urllib.parse import urlsplit

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from gatekeeper.broker.placeholders import key_id
from gatekeeper.exchange.message import RequestHead, pack, unpack
from gatekeeper.exchange.sigv4 import Signing, SigningKey
from gatekeeper.limits import Limits
from tests.broker import aws
from tests.support.checks import assert_refused
from tests.support.wire import Reply

NAME = "AWS_SECRET_ACCESS_KEY"
SCOPE = {"services": ["s3", "dynamodb", "lambda", "monitoring"], "regions": ["eu-west-1"]}


class Cloud:
    def __init__(self, gate, server, folder):
        self.gate, self.server, self.folder = gate, server, folder
        (folder / "key-id").write_text(aws.KEY_ID)
        self.load()

    def load(self, scope=(), **options):
        parts = {"key_id": f"file:{self.folder}/key-id", "session_token": "env:OTHER_KEY"}
        options = {"aws": SCOPE | parts | dict(scope), **options}
        secrets = {NAME: self.server.secret("ODD_KEY", **options)}
        self.gate.load(allow=[self.server.rule()], secrets=secrets)

    def client(self, service="s3", region="eu-west-1", key=None, **config):
        held = self.gate.placeholder(NAME)
        config = Config(proxies={"https": self.gate.url}, retries={"max_attempts": 0}, **config)
        return boto3.client(
            service,
            region,
            endpoint_url=self.server.url,
            verify=str(self.gate.ca_file),
            aws_access_key_id=key or key_id(held),
            aws_secret_access_key=held,
            config=config,
        )

    def login(self, algorithm="AWS4-HMAC-SHA256", service="s3"):
        scope = f"{key_id(self.gate.placeholder(NAME))}/20260101/eu-west-1/{service}/aws4_request"
        signature = f"SignedHeaders=host, Signature={'0' * 64}"
        return {"Authorization": f"{algorithm} Credential={scope}, {signature}"}

    def refuses(self, call, reason):
        before = len(self.server.requests)
        self.gate.forget_events()
        with pytest.raises(ClientError) as error:
            call()
        assert error.value.response["ResponseMetadata"]["HTTPStatusCode"] == 403
        assert error.value.response["Error"]["Code"] == reason
        assert f"gatekeeper: {reason}" in error.value.response["Error"]["Message"]
        assert len(self.server.requests) == before
        return self.gate.event(reason=reason).get("detail")

    @property
    def last(self):
        assert aws.is_signed(self.server.requests[-1])
        return self.server.requests[-1]


@pytest.fixture
def cloud(gate, origins, tmp_path):
    return Cloud(gate, origins.h2(aws.checking(), name="store.test"), tmp_path)


@pytest.mark.parametrize("key", ["plain", "a b+c/ü=&?%.txt", "two//slashes/", "~tilde*'()"])
def test_a_download_is_signed_again(cloud, key):
    cloud.client().get_object(Bucket="mine", Key=key, VersionId="a b/+", Range="bytes=0-1")
    assert cloud.last["x-amz-security-token"] == aws.SESSION_TOKEN
    assert "range" in cloud.last["authorization"]
    assert aws.SECRET_KEY.encode() not in cloud.server.received
    assert cloud.gate.event(port=cloud.server.port)["secrets"] == [NAME]


@pytest.mark.parametrize(
    ("config", "declared"),
    [
        ({}, "STREAMING-UNSIGNED-PAYLOAD-TRAILER"),
        ({"s3": {"payload_signing_enabled": False}}, "UNSIGNED-PAYLOAD"),
        ({"s3": {"payload_signing_enabled": True}}, None),
    ],
)
def test_an_upload_larger_than_can_be_held_streams(cloud, config, declared):
    data = bytes(Limits().held_body_bytes + 1)
    config = config and config | {"request_checksum_calculation": "when_required"}
    upload = {"Body": io.BytesIO(data), "Metadata": {"note": "two  spaces"}}
    cloud.client(**config).put_object(Bucket="mine", Key="big", **upload)
    assert cloud.last.body.count(0) == len(data)
    assert cloud.last["x-amz-content-sha256"] == (declared or hashlib.sha256(data).hexdigest())


def test_other_services_have_their_body_hashed_and_their_path_encoded_twice(cloud):
    cloud.client("dynamodb").list_tables(Limit=3)
    assert json.loads(cloud.last.body) == {"Limit": 3}
    cloud.client("lambda").invoke(FunctionName="123456789012:function:f", Payload=b"{}")
    assert "%3A" in cloud.last.target


def test_a_compressed_body_is_hashed_as_it_is(cloud):
    client = cloud.client("cloudwatch", request_min_compression_size_bytes=1)
    client.put_metric_data(Namespace="n", MetricData=[{"MetricName": "m", "Value": 1}])
    assert cloud.last["content-encoding"] == "gzip"


def test_http2_is_signed_too(cloud):
    login = {"authorization": cloud.login(service="dynamodb")["Authorization"]}
    assert cloud.gate.open_h2(cloud.server).request("POST", "/", login, b"{}").status == 200


def test_only_the_policys_services_regions_and_paths_are_signed(cloud):
    cloud.load(paths=["/mine/**"])
    cloud.client().head_object(Bucket="mine", Key="k")
    for client, bucket in ((cloud.client(region="us-east-1"), "mine"), (cloud.client(), "theirs")):
        cloud.refuses(lambda: client.get_object(Bucket=bucket, Key="k"), "secret_out_of_scope")  # noqa: B023
    cloud.load()
    detail = cloud.refuses(cloud.client("kms").list_keys, "secret_out_of_scope")
    assert "may not sign for kms in eu-west-1" in detail


@pytest.mark.parametrize(
    ("service", "call"),
    [
        ("s3", "list_buckets"),
        ("route53", "list_hosted_zones"),
        ("sts", "get_caller_identity"),
        ("ec2", "describe_regions"),
        ("dynamodb", "list_tables"),
        ("lambda", "list_functions"),
        ("cloudwatch", "list_metrics"),
    ],
)
def test_the_sdk_shows_the_reason_in_each_of_awss_protocols(cloud, service, call):
    cloud.refuses(getattr(cloud.client(service, "us-east-1"), call), "secret_out_of_scope")


def test_the_sdk_shows_the_policys_reason_too(cloud):
    deny = "deny: [{host: store.test, methods: [DELETE], reason: Keep <this> & that.}]"
    cloud.gate.load(cloud.gate.policy_file.read_text() + deny)
    with pytest.raises(ClientError, match="Keep <this> & that"):
        cloud.client().delete_object(Bucket="mine", Key="k")


def test_a_copy_has_to_be_allowed(cloud):
    def copy():
        cloud.client().copy_object(Bucket="mine", Key="k", CopySource="payroll/all")

    cloud.server.respond = aws.checking(lambda request: Reply(b"<CopyObjectResult/>"))
    assert "copy: true" in cloud.refuses(copy, "secret_out_of_scope")
    cloud.load({"copy": True})
    copy()
    assert cloud.last["x-amz-copy-source"] == "payroll/all"


def test_a_rename_has_to_be_allowed_like_a_copy(cloud):
    client, names = cloud.client(), {"Key": "k", "RenameSource": "payroll/all"}
    rename = partial(client.rename_object, Bucket="mine", **names)
    assert "copy: true" in cloud.refuses(rename, "secret_out_of_scope")
    cloud.load({"copy": True})
    rename()
    assert cloud.last["x-amz-rename-source"] == "payroll/all"


def test_a_service_that_hands_out_credentials_loads_and_has_to_be_allowed(cloud):
    cloud.load({"services": ["ecr"]})
    login = cloud.client("ecr").get_authorization_token
    assert "reveal_credentials: true" in cloud.refuses(login, "secret_out_of_scope")
    cloud.load({"services": ["ecr"], "reveal_credentials": True})
    login()
    assert "/ecr/" in cloud.last["authorization"]


def test_a_service_whose_signing_name_has_capitals_is_signed(cloud):
    cloud.load({"services": ["iotsecuredtunneling"]})
    cloud.client("iotsecuretunneling").list_tunnels()
    assert "/IoTSecuredTunneling/" in cloud.last["authorization"]


def test_someone_elses_key_is_refused(cloud):
    cloud.refuses(cloud.client(key="MADEUPSTRANGER000001").list_buckets, "foreign_credential")


def test_the_key_signs_at_no_other_host(cloud, origins):
    other = origins.https()
    secrets = {NAME: cloud.server.secret("ODD_KEY", aws=SCOPE | {"key_id": "env:API_KEY"})}
    cloud.gate.load(allow=[other.rule()], secrets=secrets)
    reply = cloud.gate.open(other).request(headers=cloud.login())
    assert_refused(cloud.gate, reply, "secret_out_of_scope")
    assert other.untouched


def test_the_secret_key_is_never_swapped_in(cloud):
    held = cloud.gate.placeholder(NAME)
    cloud.gate.open(cloud.server).request(headers={"Authorization": f"Bearer {held}"})
    assert cloud.server.requests[-1]["authorization"] == f"Bearer {held}"


def test_an_echoed_session_token_is_masked_but_the_key_id_is_not(cloud):
    cloud.server.respond = lambda request: Reply(f"{aws.KEY_ID} {aws.SESSION_TOKEN}".encode())
    body = cloud.client().get_object(Bucket="mine", Key="k")["Body"].read()
    assert body.decode() == f"{aws.KEY_ID} {'*' * len(aws.SESSION_TOKEN)}"


def test_the_session_token_is_masked_in_s3s_dump_of_a_request(cloud):
    """Its SignatureDoesNotMatch, which a sandbox can provoke, has CanonicalRequestBytes."""
    dump = aws.SESSION_TOKEN.encode().hex(" ")
    cloud.server.respond = lambda request: Reply(f"3a {dump} 0a".encode(), status=403)
    reply = cloud.gate.open(cloud.server).request(headers=cloud.login())
    assert reply.body.decode() == f"3a {'*' * len(dump)} 0a"


@pytest.mark.parametrize("version", ["s3v4", "s3"])
def test_a_presigned_url_is_refused_with_the_reason(cloud, version):
    client = cloud.client(signature_version=version)
    url = urlsplit(client.generate_presigned_url("get_object", {"Bucket": "mine", "Key": "k"}))
    reply = cloud.gate.open(cloud.server).request("GET", f"{url.path}?{url.query}")
    assert_refused(cloud.gate, reply, "signature_unsupported")
    assert b"presigned" in reply.body and cloud.server.untouched


@pytest.mark.parametrize(
    ("algorithm", "payload", "cause"),
    [
        ("AWS4-HMAC-SHA256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD", b"signed chunks"),
        ("AWS4-HMAC-SHA256", "STREAMING-AWS4-HMAC-SHA256-EVENTS", b"signed chunks or events"),
        ("AWS4-ECDSA-P256-SHA256", "UNSIGNED-PAYLOAD", b"SigV4a"),
    ],
)
def test_what_cannot_be_signed_again_is_refused_with_the_reason(cloud, algorithm, payload, cause):
    headers = cloud.login(algorithm) | {"X-Amz-Content-SHA256": payload}
    reply = cloud.gate.open(cloud.server).request("PUT", "/mine/k", headers, b"data")
    assert_refused(cloud.gate, reply, "signature_unsupported")
    assert cause in reply.body and cloud.server.untouched


def test_a_whole_login_can_come_from_one_command(cloud):
    login = {"AccessKeyId": aws.KEY_ID, "SecretAccessKey": aws.SECRET_KEY}
    (cloud.folder / "login").write_text(json.dumps(login))
    cloud.load(aws=SCOPE, **{"from": {"command": ["cat", f"{cloud.folder}/login"]}})
    cloud.client().head_bucket(Bucket="mine")
    assert cloud.last["x-amz-security-token"] is None


def test_a_value_that_is_no_login_is_explained(cloud):
    cloud.load(aws=SCOPE)
    assert cloud.gate.open(cloud.server).request(headers=cloud.login()).status == 503
    assert "has no key_id:" in cloud.gate.event(reason="secret_unavailable")["detail"]


@pytest.mark.parametrize(
    ("target", "signature"),
    [
        (b"/", "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31"),
        (b"//example/..", "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31"),
        (
            b"/?Param2=value2&Param1=value1",
            "b97d918cfa904a5beff61c982a1b6f458b799221646efd99d3219ec94cdf2500",
        ),
    ],
)
def test_signatures_match_awss_published_examples(target, signature):
    login = b"AKIDEXAMPLE", b"wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY", b""
    request = RequestHead(b"GET", target, "1.1", pack([(b"Host", b"example.amazonaws.com")]))
    signing = Signing(None, b"us-east-1", b"service", frozenset(), None, False)
    now = datetime(2015, 8, 30, 12, 36, tzinfo=UTC)
    fields = signing.sign(request, None, SigningKey(*login, now))
    assert unpack(fields)[-1][1].decode().endswith(f"Signature={signature}")
