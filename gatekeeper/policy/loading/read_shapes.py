"""Reads `jwt:`, `files:` and `aws:`, which say how a secret appears in the sandbox."""

import json
from pathlib import PurePosixPath
from typing import Any

from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.loading.document import Node
from gatekeeper.policy.loading.read_sources import MappingReader, matching, region, variable
from gatekeeper.policy.loading.reader import Reader, boolean
from gatekeeper.policy.secret import (
    AWS_CREDENTIAL_ISSUERS,
    SECRET_KEY_SUFFIX,
    SLOT,
    LoginFile,
    Position,
)
from gatekeeper.policy.sources import HANDED_OVER, AwsKeys, Origin

FILE_KEYS = ["path", "template", "variable", "folder_variable"]
AWS_KEYS = ["services", "regions", "key_id", "session_token", "copy", "reveal_credentials"]

_MAX_CLAIMS = 2048  # The placeholder holds this JSON, and has to fit in a header.
_NEVER = 4102444800  # This is the year 2100, so that no client tries to renew its placeholder.


def read_claims(reader: Reader, node: Node | None) -> str | None:
    """Returns the payload of a placeholder that is shaped as a JWT."""
    if node is None:
        return None
    if isinstance(node.value, dict):
        claims = _tree(reader, node)
        for key in {"exp", "iat", "nbf"} & claims.keys():
            claims[key] = int(reader.value(node.value[key], matching(r"\d{1,12}", "seconds")) or 0)
    elif (claims := reader.value(node, _written_claims)) is None:
        return None
    text = json.dumps({"exp": _NEVER} | claims, sort_keys=True, separators=(",", ":"))
    if len(text) > _MAX_CLAIMS:
        reader.problem(node, f"the claims take more than {_MAX_CLAIMS} characters")
    return text


def _tree(reader: Reader, node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _tree(reader, item) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [_tree(reader, item) for item in node.value]
    return reader.value(node, str)


def _written_claims(text: str) -> Any:
    try:
        return json.loads(text) if text.startswith("{") else {} if boolean(text) else None
    except (ValueError, RecursionError):
        raise Invalid("jwt: is true, a mapping of claims, or a JSON object in quotes") from None


def read_files(reader: Reader, node: Node | None, signs: bool) -> tuple[LoginFile, ...]:
    files = []
    for item in reader.items(node):
        entry = MappingReader(reader, item, "a file", FILE_KEYS)
        entry.need("path", "template")
        reader.require_trusted(entry.fields, *FILE_KEYS)
        path, template = entry.text("path", _home_path), entry.text("template", _template)
        if "{key_id}" in template and not signs:
            reader.problem(item, "only a secret with aws: has a {key_id}")
        names = (entry.text(key, variable) for key in ("variable", "folder_variable"))
        files.append(LoginFile(path, template, *names))
    return tuple(files)


def _home_path(text: str) -> str:
    path = PurePosixPath(text.removeprefix("~/"))
    if path.is_absolute() or not path.parts or ".." in path.parts or not text.isprintable():
        raise Invalid("this is not a file in the sandbox's home", "Write ~/.config/tool/auth.json.")
    return str(path)


def _template(text: str) -> str:
    if not SLOT.search(text):
        raise Invalid("template: has to hold {secret}")
    return text + "\n"


def read_signing(
    reader: Reader, name: str, node: Node, source: Origin
) -> tuple[Origin, list[Position]]:
    """Returns the source of the whole login, and a position for each region and service."""
    entry = MappingReader(reader, node, "aws:", AWS_KEYS)
    entry.need("services", "regions")
    reader.require_trusted(entry.fields, *AWS_KEYS)
    if not name.endswith(SECRET_KEY_SUFFIX):
        fix = "Name it AWS_SECRET_ACCESS_KEY, which also sets AWS_ACCESS_KEY_ID."
        reader.problem(node, f"the name of a secret with aws: ends in {SECRET_KEY_SUFFIX}", fix)
    if "session_token" in entry.fields:
        entry.need("key_id")
    if "key_id" in entry.fields:
        if source == HANDED_OVER:
            reader.problem(node, "from: api hands over the whole login as JSON", "Remove key_id:.")
        source = AwsKeys(entry.source("key_id"), source, entry.source("session_token"))
    services = entry.texts("services", matching(r"[a-z0-9-]{1,64}", "a service, such as s3"))
    scopes = [f"{where}/{what}" for where in entry.texts("regions", region) for what in services]
    issuers = sorted(AWS_CREDENTIAL_ISSUERS.intersection(services))
    reveals = reader.value(entry.fields.get("reveal_credentials"), boolean)
    if issuers and reveals:
        scopes.append("reveal_credentials")
    elif issuers:
        cause = f"{issuers[0]} hands out credentials, so the gate refuses to sign for it"
        fix = "Remove it from services:, or let the sandbox get them with reveal_credentials: true."
        reader.no_effect(entry.fields["services"], cause, fix)
    elif reveals:
        cause = "reveal_credentials: is for a service that hands them out, and none is listed"
        reader.no_effect(entry.fields["reveal_credentials"], cause, "Remove it.")
    if reader.value(entry.fields.get("copy"), boolean):
        scopes.append("copy")
    return source, [Position("sigv4", scope) for scope in scopes]
