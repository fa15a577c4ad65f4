"""AWS Secrets Manager, through botocore."""

import re
from io import BytesIO
from time import time
from typing import Any

import botocore.session  # type: ignore[import-untyped]
from botocore.awsrequest import AWSResponse  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]
from botocore.exceptions import ClientError, NoCredentialsError  # type: ignore[import-untyped]
from botocore.httpsession import URLLib3Session  # type: ignore[import-untyped]
from botocore.loaders import create_loader  # type: ignore[import-untyped]
from urllib3 import HTTPResponse

from gatekeeper.broker.fetched import FetchedSource, Inputs, Lease, field_of, json_object
from gatekeeper.broker.sources import Unavailable
from gatekeeper.policy.sources import AwsSecret

# A code of plain words cannot be a secret's value, so it may be shown.
_CODE = re.compile(r"(?:[A-Z][a-z]{2,15}){1,6}").fullmatch
_METADATA_SECONDS = 1
# Sources share one loader, or each would read and keep AWS's models for itself.
_LOADER = create_loader()


class ManagedSecret(FetchedSource[AwsSecret]):
    def _new_session(self) -> Any:
        """A session keeps the first login that it finds, so each fetch has its own."""
        session = botocore.session.Session()
        session.register_component("data_loader", _LOADER)
        # These are set on the session, so that they also hold for the default login's STS calls.
        session.register("before-send", self._send)
        session.set_config_variable("region", self.spec.region)
        session.set_default_client_config(
            Config(
                proxies={},
                retries={"total_max_attempts": 1},
                defaults_mode="legacy",  # The mode "auto" would ask the metadata service.
                ignore_configured_endpoint_urls=True,
            )
        )
        if not self.spec.key_id:
            # botocore would ask for an instance's role through HTTP_PROXY, and has no switch.
            role = session.get_component("credential_provider").get_provider("iam-role")
            role._role_fetcher._session = URLLib3Session(timeout=_METADATA_SECONDS)
        return session

    def _send(self, request: Any, **_: Any) -> Any:
        answer = self.services.send(request.method, request.url, request.headers, request.body)
        raw = HTTPResponse(BytesIO(answer.body), preload_content=False)
        return AWSResponse(request.url, answer.status, answer.headers, raw)

    def fetch(self, inputs: Inputs) -> Lease:
        spec, start = self.spec, time()
        try:
            client = self._new_session().create_client(
                "secretsmanager",
                endpoint_url=spec.url or None,
                verify=True,
                aws_access_key_id=inputs.get("key_id"),
                aws_secret_access_key=inputs.get("secret_key"),
                aws_session_token=inputs.get("session_token"),
            )
            answer = client.get_secret_value(SecretId=spec.name)
        except NoCredentialsError:
            raise Unavailable("the gate has no AWS login; add key_id: and secret_key:") from None
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code") or ""
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            raise Unavailable(f"AWS answered {code if _CODE(code) else status}") from None
        value = answer.get("SecretBinary") or answer.get("SecretString", "").encode()
        if spec.field:
            value = field_of(json_object(value, "the secret"), spec.field)
        return Lease(value, start, spec.refresh)
