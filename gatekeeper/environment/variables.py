"""Computes a sandbox's environment variables."""

from collections.abc import Mapping
from pathlib import PurePath

from gatekeeper.environment.address import GateAddress
from gatekeeper.environment.errors import ExportError
from gatekeeper.environment.git import git_variables
from gatekeeper.environment.java import java_options
from gatekeeper.environment.logins import login_variables
from gatekeeper.environment.ssh import ssh_command
from gatekeeper.environment.trust import BUNDLE, JAVA_STORE
from gatekeeper.policy import Policy
from gatekeeper.policy.asking import if_approved

LOOPBACK = "localhost,127.0.0.1,::1"

BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",  # OpenSSL, Go, uv and httpx read this one.
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "AWS_CA_BUNDLE",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "DENO_CERT",
    "CONDA_SSL_VERIFY",
    "MAMBA_SSL_VERIFY",
)
AWS_REGION_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION")  # boto3 reads only the second.


def variables(
    policy: Policy,
    placeholders: Mapping[str, str],
    proxy_url: str | GateAddress | None,
    trust_dir: PurePath,
) -> dict[str, str]:
    """Returns everything that a sandbox's tools need to know.

    `placeholders` is keyed by secret name. Without `proxy_url`, traffic is taken to be captured
    transparently. `trust_dir` is where the sandbox sees the trust files.
    """
    proxy = GateAddress.parse(proxy_url) if isinstance(proxy_url, str) else proxy_url
    found = _proxy_variables(proxy) if proxy else {}
    found |= dict.fromkeys(BUNDLE_VARIABLES, str(trust_dir / BUNDLE))
    found |= _npm(cafile=str(trust_dir / BUNDLE))
    # The TLS port is for platforms that do the proxying themselves. They remove only the common
    # proxy variables, so no tool gets a proxy setting of its own there.
    url = proxy.url if proxy and not proxy.tls else None
    if url:
        found |= _own_proxy_settings(url)
    if proxy and proxy.tls:
        found["GIT_PROXY_SSL_CAINFO"] = str(trust_dir / BUNDLE)
    found["JAVA_TOOL_OPTIONS"] = java_options(proxy, trust_dir / JAVA_STORE)
    found |= git_variables(policy.secrets.values(), placeholders, url)
    logins = if_approved(policy).login_schemes
    if "ssh" in logins:
        found["GIT_SSH_COMMAND"] = ssh_command(trust_dir, through_proxy=url is not None)
    if "postgres" in logins:
        found["PGSSLROOTCERT"] = str(trust_dir / BUNDLE)
    for secret in policy.secrets.values():
        for name, value in login_variables(secret, placeholders[secret.name], trust_dir):
            if found.setdefault(name, value) != value:
                raise ExportError(
                    f"{secret.where}: the sandbox needs the variable {name} for something else. "
                    "Give the secret another name"
                )
    return found | {name: value for name, value in _aws(policy).items() if name not in found}


def _aws(policy: Policy) -> dict[str, str]:
    """Completes the login that AWS's tools take from the standard variables."""
    for secret in policy.secrets.values():
        if secret.signs and "AWS_SECRET_ACCESS_KEY" in (secret.name, *secret.aliases):
            # A token that is left from another login would be sent as someone else's credential.
            found = {"AWS_SESSION_TOKEN": "", "AWS_SECURITY_TOKEN": ""}
            scopes = (position.name.partition("/") for position in secret.positions)
            regions = {region for region, _, service in scopes if service}
            if len(regions) == 1:
                found |= dict.fromkeys(AWS_REGION_VARIABLES, regions.pop())
            return found
    return {}


def _proxy_variables(proxy: GateAddress) -> dict[str, str]:
    upper = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), proxy.url)
    upper["NO_PROXY"] = LOOPBACK
    # Tools disagree on which spelling they read, and on which one wins.
    lower = {name.lower(): value for name, value in upper.items()}
    return upper | lower | {"NODE_USE_ENV_PROXY": "1"}


def _own_proxy_settings(url: str) -> dict[str, str]:
    """Sets the proxy for tools whose own settings override the common variables.

    PIP_PROXY is left out, because it would send localhost to the gate too. These settings cannot
    be turned off instead, because other programs read npm's and take its "false" for a host.
    """
    others = dict.fromkeys(("CARGO_HTTP_PROXY", "pnpm_config_https_proxy", "YARN_HTTPS_PROXY"), url)
    return _npm(proxy=url, https_proxy=url, noproxy=LOOPBACK) | others


def _npm(**settings: str) -> dict[str, str]:
    """Returns both spellings of each setting, because npm takes whichever comes last."""
    lower = {f"npm_config_{key}": value for key, value in settings.items()}
    return lower | {name.upper(): value for name, value in lower.items()}
