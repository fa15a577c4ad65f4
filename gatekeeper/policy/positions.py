"""The places in a request that hold credentials."""

from collections.abc import Iterable, Iterator

from gatekeeper.policy.secret import Position, Secret

# A placeholder is swapped in these, unless its secret says otherwise.
DEFAULT_HEADERS = frozenset(
    b"authorization x-api-key api-key apikey x-goog-api-key x-auth-token x-api-token "
    b"x-access-token private-token".split()
)
# Someone else's credential is looked for in these, beside the declared positions.
CREDENTIAL_HEADERS = DEFAULT_HEADERS | frozenset(
    b"x-authorization x-apikey x-auth-key job-token deploy-token x-vault-token x-nuget-apikey "
    b"x-amz-security-token ocp-apim-subscription-key".split()
)
CREDENTIAL_KEYS = frozenset(
    b"access_token api_key api-key apikey auth_token client_secret key oauth_token token "
    b"bearer_token private_token job_token subscription-key awsaccesskeyid googleaccessid "
    b"x-amz-credential x-goog-credential $key".split()
)
# A browser can set no header on a WebSocket, so these APIs take a login as a subprotocol.
CREDENTIAL_SUBPROTOCOLS = (b"openai-insecure-api-key.", b"base64url.bearer.authorization.k8s.io.")


def cgi_name(header: str) -> bytes:
    """Returns a lower-case header's name as CGI compares it, where `_` and `-` are the same."""
    return header.encode().replace(b"_", b"-")


def also_watched(secrets: Iterable[Secret]) -> Iterator[Position]:
    """Yields the positions at which only these secrets make the gate look for a foreign
    credential."""
    usual = {"header": CREDENTIAL_HEADERS, "query": CREDENTIAL_KEYS, "form": (), "json": ()}
    for secret in secrets:
        injected = [Position("header", secret.inject.header)] if secret.inject else []
        for place in (*secret.positions, *injected):
            if place.kind in usual and place.name.lower().encode() not in usual[place.kind]:
                yield place
