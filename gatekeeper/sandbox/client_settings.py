"""Variables that lead package managers and git to where the policy lets them go."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from gatekeeper.policy import Policy, parse_request
from gatekeeper.policy.asking import if_approved
from gatekeeper.policy.errors import Invalid
from gatekeeper.review.registry_settings import Machine, settings_as_variables

_SSH_PORT = 22


def mirror_variables(policy: Policy) -> dict[str, str]:
    """Carries over the user's choice of registries, as the files that make it are hidden inside.

    Only a registry that the policy allows is named, and never with its login.
    """
    found, cleartext = {}, []
    for name, settings in settings_as_variables(
        Machine(os.environ, Path.home(), Path("/"))
    ).items():
        urls = [url for written, _ in settings if (url := _allowed(policy, written))]
        if urls and name == "GOPROXY":
            found[name] = ",".join(urls)
        elif urls:
            found[name] = " ".join(urls) if "EXTRA" in name else urls[0]
        if name.startswith("PIP_"):
            cleartext += [urlsplit(url).netloc for url in urls if url.startswith("http:")]
    return found | ({"PIP_TRUSTED_HOST": " ".join(cleartext)} if cleartext else {})


def _allowed(policy: Policy, written: str) -> str | None:
    from gatekeeper.review.registries import TokenInPath, without_credentials

    with suppress(Invalid, TokenInPath):
        url = without_credentials(written)[0] + "/"
        if policy.decide(parse_request(f"GET {url}name")).allowed:
            return url
    return None


def with_ssh_over_https(policy: Policy, variables: Mapping[str, str]) -> dict[str, str]:
    """Adds git settings that use HTTPS for an SSH remote, at each host with a token or git rule."""
    targets = [target for secret in policy.secrets.values() for target in secret.hosts]
    targets += (r.target for r in policy.allow if r.protocol and r.protocol.name == "git")
    web = (t for t in targets if t.scheme != "ssh" and t.has_port(443))
    names = (t.host.name for t in web if t.host.kind == "name")
    result, count = dict(variables), int(variables.get("GIT_CONFIG_COUNT", 0))
    for host in dict.fromkeys(names):
        if any(r.target.scheme == "ssh" for r in if_approved(policy).rules_for(host)[0]):
            continue
        if policy.site("tcp", host, _SSH_PORT).decision.allowed:
            continue
        for prefix in (f"git@{host}:", f"ssh://git@{host}/", f"ssh://git@{host}:{_SSH_PORT}/"):
            result[f"GIT_CONFIG_KEY_{count}"] = f"url.https://{host}/.insteadOf"
            result[f"GIT_CONFIG_VALUE_{count}"] = prefix
            result["GIT_CONFIG_COUNT"] = str(count := count + 1)
    return result


def with_lasting_helpers(variables: Mapping[str, str]) -> dict[str, str]:
    """Repeats the helpers that offer a placeholder in the variable that git reads last.

    Gemini CLI appends a setting that drops every helper, to keep real logins from its shell.
    """
    numbers = range(int(variables.get("GIT_CONFIG_COUNT", 0)))
    settings = ([variables[f"GIT_CONFIG_{part}_{n}"] for part in ("KEY", "VALUE")] for n in numbers)
    helpers = ["=".join(map(_quoted, each)) for each in settings if each[0].endswith(".helper")]
    return {**variables, **({"GIT_CONFIG_PARAMETERS": " ".join(helpers)} if helpers else {})}


def _quoted(text: str) -> str:
    return "'" + text.replace("'", r"'\''") + "'"
