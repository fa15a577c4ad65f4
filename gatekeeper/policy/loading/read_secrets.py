"""Reads the entries under `secrets:`."""

import re
from functools import partial

from gatekeeper.policy.errors import Invalid, did_you_mean
from gatekeeper.policy.loading.document import Node
from gatekeeper.policy.loading.read_logins import check_login_secret
from gatekeeper.policy.loading.read_rules import read_methods, read_paths
from gatekeeper.policy.loading.read_shapes import read_claims, read_files, read_signing
from gatekeeper.policy.loading.read_sources import read_source, variable
from gatekeeper.policy.loading.reader import Reader, boolean
from gatekeeper.policy.secret import Inject, Position, Secret
from gatekeeper.policy.shapes import KEY_CHARACTER, MARKS, MAX_LENGTH, parse_shape
from gatekeeper.policy.sources import Spec
from gatekeeper.policy.suffixes import public_suffix_under
from gatekeeper.policy.targets import DEFAULT_PORT, LOGIN_SCHEMES, Target, parse_target

SECRET_KEYS = (
    "from optional hosts methods paths aliases prefix length shape jwt files in inject issues aws"
).split()
MIN_RANDOM = 22  # This many characters of base 62 hold 128 bits.

_HINTS = {"value": "A policy holds no secret values: write from: env:NAME or from: file:PATH."}
_PREFIX = re.compile(KEY_CHARACTER + "{0,64}")
_ALL_BUCKETS = re.compile(
    r"s3(-[a-z0-9-]+)?(\.dualstack)?(\.[a-z]+(-[a-z]+)+-\d)?\.amazonaws\.com(\.cn)?"
).fullmatch
_HEADER = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_NEXT_POSITION = re.compile(r",\s|,$|[\s,](?:(?:header|query|form|json):|(?:path|websocket|tls)$)")
# A secret in one of these would change how a request is framed or routed, or be dropped.
_RESERVED_HEADERS = frozenset(
    {"host", "content-length", "transfer-encoding", "content-encoding", "accept-encoding"}
    | {"connection", "keep-alive", "upgrade", "te", "trailer", "expect"}
    | {"x-http-method-override", "x-http-method", "x-method-override"}
)


def read_secret(reader: Reader, name: str, node: Node) -> Secret | None:
    before = reader.failures
    reader.value(Node(name, node.line), variable)
    fields = reader.mapping(node, "a secret", SECRET_KEYS, _HINTS)
    if not isinstance(node.value, dict):
        return None
    if "from" not in fields:
        reader.problem(node, f"the secret {name} has no source", f"Add from: env:{name}.")
    if not reader.items(fields.get("hosts")):
        reader.problem(node, f"the secret {name} has no hosts", "List where it may go in hosts:.")
    reader.require_trusted(fields, "from", "hosts")
    reader.in_source = True
    source = read_source(reader, fields.get("from"))
    reader.in_source = False
    hosts = reader.values(fields.get("hosts"), _host, in_host=True)
    check_login_secret(reader, fields, hosts, source)
    methods, paths = read_methods(reader, fields), read_paths(reader, fields)
    aliases = reader.values(fields.get("aliases"), variable)
    prefix = reader.value(fields.get("prefix"), _prefix) or ""
    length = reader.value(fields.get("length"), partial(_length, prefix))
    positions = reader.limit(fields, "in", _position) or []
    if Position("tls", "") in positions:
        _check_certificate(reader, fields, positions)
    inject = _inject(reader, fields["inject"]) if "inject" in fields else None
    issues = reader.limit(fields, "issues", _issued) or []
    claims = read_claims(reader, fields.get("jwt"))
    if claims and length:
        reader.problem(fields["length"], "length: does not go with jwt:")
    shape = reader.value(fields.get("shape"), parse_shape) or ""
    for key in ("prefix", "length", "jwt", "aws") if shape else ():
        if key in fields:
            reader.problem(fields[key], f"{key}: does not go with shape:", "Remove one of them.")
    if signs := "aws" in fields:
        _check_signing(reader, fields, hosts, paths)
        source, positions = read_signing(reader, name, fields["aws"], source)
    files = read_files(reader, fields.get("files"), signs)
    optional = bool(reader.value(fields.get("optional"), boolean))
    if reader.failures > before:
        return None
    return Secret(
        name,
        str(source),
        tuple(sorted(set(hosts))),
        methods,
        paths,
        aliases=tuple(alias for alias in dict.fromkeys(aliases) if alias != name),
        prefix=prefix,
        length=length,
        positions=tuple(dict.fromkeys(positions)),
        inject=inject,
        where=reader.where(node),
        spec=source if isinstance(source, Spec) else None,
        claims=claims,
        files=files,
        signs=signs,
        issues=tuple(dict.fromkeys(issues)),
        shape=shape,
        optional=optional,
    )


def _check_certificate(reader: Reader, fields: dict[str, Node], positions: list[Position]) -> None:
    if len(set(positions)) > 1:
        reader.problem(fields["in"], "tls goes with no other position", "Use two secrets.")
    for key in ("inject", "aliases", "prefix", "length", "shape", "jwt", "files"):
        if key in fields:
            cause = f"{key}: does not go with in: tls, whose key never leaves the gate"
            reader.problem(fields[key], cause, "Remove it.")


def _check_signing(
    reader: Reader, fields: dict[str, Node], hosts: list[Target], paths: tuple[str, ...] | None
) -> None:
    for key in ("in", "inject", "prefix", "length", "jwt"):
        if key in fields:
            reader.problem(fields[key], f"{key}: does not go with aws:, whose key only signs")
    for target in hosts if paths is None else ():
        if _ALL_BUCKETS(target.host.name):
            cause = f"{target.host} serves every bucket, strangers' too"
            fix = f"Write BUCKET.{target.host}, or add paths: [/BUCKET, /BUCKET/**]."
            reader.problem(fields["hosts"], cause, fix)


def _host(text: str) -> Target:
    scheme, host, ports, path = parse_target(text)
    scheme = scheme or "https"
    if scheme not in ("https", *LOGIN_SCHEMES):
        cause = f"a secret goes over HTTPS, SSH or PostgreSQL's TLS only, not to {text!r}"
        raise Invalid(cause, "Remove the scheme.")
    if path:
        raise Invalid(f"the host has a path, {path!r}", "Narrow a secret with paths:.")
    if host.kind == "any" or (host.kind == "network" and not host.is_single):
        raise Invalid(f"a secret cannot go to all of {text!r}", "List its hosts.")
    if not host.is_single and (suffix := public_suffix_under(host.name)):
        cause = f"{text!r} covers the public suffix {suffix}, where strangers register names"
        raise Invalid(cause, "List the exact hosts.")
    return Target(scheme, host, ports or ((DEFAULT_PORT[scheme],) * 2,))


def _prefix(text: str) -> str:
    if not _PREFIX.fullmatch(text):
        raise Invalid(f"a prefix is up to 64 letters, digits and {MARKS}")
    return text


def _length(prefix: str, text: str) -> int:
    least = len(prefix) + MIN_RANDOM
    if not (text.isascii() and text.isdigit() and least <= int(text) <= MAX_LENGTH):
        fix = f"A placeholder needs {MIN_RANDOM} characters after its prefix to be unguessable."
        raise Invalid(f"length: has to be a number from {least} to {MAX_LENGTH}", fix)
    return int(text)


def _position(text: str) -> Position:
    if _NEXT_POSITION.search(text):
        raise Invalid(f"{text!r} is not one position", "Write several as a list: [query:a, path].")
    kind, _, name = (part.strip() for part in text.partition(":"))
    match kind.lower():
        case "header" if name:
            return Position("header", _header(name))
        case "path" if not name:
            return Position("path", "")
        case "websocket" if not name:
            return Position("websocket", "")
        case "tls" if not name:
            return Position("tls", "")
        case "query" if name:
            return Position("query", name)
        case "form" if name:
            return Position("form", name)
        case "json" if all(name.split(".")):
            return Position("json", name)
    forms = ("header:NAME", "query:NAME", "path", "form:NAME", "json:KEY.KEY", "websocket", "tls")
    raise Invalid(f"{text!r} is not a position", did_you_mean(text, forms))


def _issued(text: str) -> Position:
    if text.partition(":")[0].strip().lower() not in ("json", "header"):
        raise Invalid(
            f"{text!r} is not a field of a response", "Write json:KEY.KEY or header:NAME."
        )
    place = _position(text)
    if place == Position("header", "set-cookie"):
        raise Invalid("cookies are always sealed", "Remove header:Set-Cookie.")
    return place


def _header(text: str) -> str:
    name = text.lower()
    if not _HEADER.fullmatch(text):
        raise Invalid(f"{text!r} is not a header name")
    if name in _RESERVED_HEADERS or name.startswith("proxy-"):
        raise Invalid(f"the header {text} frames or routes a request", "It cannot carry a secret.")
    return name


def _template(text: str) -> str:
    if "{secret}" not in text or not (text.isascii() and text.isprintable()):
        raise Invalid("value: has to be ASCII and hold {secret}", 'Write "Bearer {secret}".')
    return text


def _inject(reader: Reader, node: Node) -> Inject | None:
    fields = reader.mapping(node, "inject:", ("header", "value"))
    if isinstance(node.value, dict) and "header" not in fields:
        reader.problem(node, "inject: needs a header", "Add header: Authorization.")
    header = reader.value(fields.get("header"), _header)
    value = reader.value(fields.get("value"), _template)
    return Inject(header, value or "{secret}") if header else None
