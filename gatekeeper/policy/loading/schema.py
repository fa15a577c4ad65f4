"""Describes the policy file as a JSON Schema, for editors. The loader checks more than this."""

from typing import Any

from gatekeeper.policy.llm import APIS
from gatekeeper.policy.loading.read_rules import ALLOW_KEYS, ASK_KEYS, DENY_KEYS, DNS_TYPES
from gatekeeper.policy.loading.read_secrets import MIN_RANDOM
from gatekeeper.policy.loading.read_shapes import AWS_KEYS, FILE_KEYS
from gatekeeper.policy.loading.read_sources import SOURCE_KEYS
from gatekeeper.policy.presets import PROFILES, preset_names
from gatekeeper.policy.run_section import Discovery
from gatekeeper.policy.shapes import MAX_LENGTH
from gatekeeper.reasons import POLICY_REASONS

type Schema = dict[str, Any]

_TEXT: Schema = {"type": "string", "minLength": 1}
_FLAG: Schema = {"type": "boolean"}
_VARIABLE: Schema = {"type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_]*$"}


def _about(description: str, schema: Schema = _TEXT) -> Schema:
    return {"description": description, **schema}


def _several(item: Schema, may_be_empty: bool = True) -> Schema:
    """Accepts a list, or a single value in place of a list of one."""
    if may_be_empty:
        return {"anyOf": [{"type": "array", "items": item}, item, {"type": "null"}]}
    return {"anyOf": [{"type": "array", "items": item, "minItems": 1}, item]}


def _mapping(properties: Schema, *required: str) -> Schema:
    closed = {"type": "object", "properties": properties, "additionalProperties": False}
    return {**closed, "required": list(required)}


def _closed(keys: list[str], *required: str) -> Schema:
    """Accepts a mapping that has only these keys, whatever their values are."""
    return _mapping(dict.fromkeys(keys, True), *required)


def _source_and_shapes() -> Schema:
    sources = [_closed([kind, *keys], kind) for kind, keys in SOURCE_KEYS.items()]
    file = _closed(FILE_KEYS, "path", "template")
    return {
        "from": {
            "description": "env:NAME, file:PATH, api, ssh-agent, or a service. Never the value.",
            "anyOf": [_TEXT, *sources],
        },
        "jwt": {
            "description": "Shapes the placeholder as a JWT: true, or its claims.",
            "type": ["boolean", "object", "string"],
        },
        "files": {
            "description": "Login files that hold the placeholder.",
            **_several(file),
        },
        "aws": {
            "description": "Signs AWS requests again, for these services and regions.",
            **_closed(AWS_KEYS, "services", "regions"),
        },
    }


def _rule_keys() -> Schema:
    port = {"anyOf": [{"type": "integer", "minimum": 1, "maximum": 65535}, _TEXT]}
    method = {**_TEXT, "examples": ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]}
    path = {"type": "string", "pattern": r"^(/|\$\{)"}
    return {
        "host": _about("[scheme://]host[:port]. A name, *.name, .name, *, an address or a range."),
        "ports": _about("Ports and ranges, such as 8000-8100.", _several(port, False)),
        "methods": _about("Default: every method.", _several(method, False)),
        "paths": _about("* stays within a segment; ** spans any number.", _several(path, False)),
        "users": _about("For postgres://. Default: any user.", _several(_TEXT, False)),
        "databases": _about("For postgres://. Default: any database.", _several(_TEXT, False)),
        "reason": _about("Why the rule is there. A deny's reason is shown to the client."),
        "except": _about("Hosts that this one rule leaves out.", _several(_TEXT)),
        "websocket": _about(
            "On an allow, the default is true unless the rule has methods. On a deny of POST, "
            "false leaves WebSockets out.",
            _FLAG,
        ),
        "tls": _about(
            "passthrough relays without decrypting.", {"enum": ["inspect", "passthrough"]}
        ),
        "ech": _about("With passthrough, also relay an encrypted ClientHello.", _FLAG),
        "http2": _about("Prefer HTTP/2 for this host.", _FLAG),
        "foreign_credentials": _about(
            "Other people's credentials. Default: deny at a secret's hosts, allow elsewhere.",
            {"enum": ["allow", "deny"]},
        ),
        "private": _about("The non-public ranges that the name may resolve to.", _several(_TEXT)),
        "dns": _about("Record types to ask upstream.", _several({"enum": list(DNS_TYPES)})),
        "forward": _about("The URL of a mirror that gets this host's requests."),
        **_protocols(),
    }


def _protocols() -> Schema:
    def names(description: str, item: Schema = _TEXT) -> Schema:
        return _about(description, {"anyOf": [_FLAG, _several(item)]})

    git = {
        "repos": _about("owner/name. * stays within a segment.", _several(_TEXT, False)),
        "fetch": _about("Default: true.", _FLAG),
        "push": names("Refs that may be made or moved, such as refs/heads/agent/**."),
        "delete": names("Refs that may be deleted. true: those of push."),
        "options": names("Push options, by the name before '='."),
        "lfs": names("Default: download, with fetch.", {"enum": ["download", "upload"]}),
    }
    graphql = {
        "queries": names("Root fields. Default: true."),
        "mutations": names("Root fields. Default: none."),
        "subscriptions": names("Root fields, over HTTP only. Default: none."),
    }
    mcp = {
        "tools": names("Tools that may be called. Default: none."),
        "methods": names("Further JSON-RPC methods, such as resources/read."),
    }
    api = _about("The model API.", {"enum": list(APIS)})
    llm = {"api": api, "tools": names("Hosted tools that may reach any host. Default: none.")}
    return {
        "llm": _about(
            "Judges the URLs and hosted tools in each prompt.",
            {"anyOf": [api, _mapping(llm, "api")]},
        ),
        "git": _about("Only git, over HTTP or SSH, within these limits.", _mapping(git, "repos")),
        "graphql": _about("Only GraphQL. paths defaults to /graphql.", _mapping(graphql)),
        "mcp": _about("Only MCP. paths defaults to /mcp.", _mapping(mcp)),
    }


def _secret(shared: Schema) -> Schema:
    length = {"type": "integer", "minimum": MIN_RANDOM, "maximum": MAX_LENGTH}
    places = ["header:X-Token", "query:key", "path", "json:auth.token", "tls"]
    position = {**_TEXT, "examples": places}
    inject = _mapping({"header": _TEXT, "value": _about("Holds {secret}.")}, "header")
    keys = {
        **_source_and_shapes(),
        "optional": _about("The gate starts even if it has no value.", _FLAG),
        "hosts": _about("Where it may go. This grants no access.", _several(_TEXT, False)),
        "methods": shared["methods"],
        "paths": shared["paths"],
        "aliases": _about("More variables with the same placeholder.", _several(_VARIABLE)),
        "prefix": _about("What the placeholder starts with.", {"type": "string"}),
        "length": _about("The whole placeholder's length.", length),
        "shape": _about("The whole placeholder, as in {digits:9}:{letters:35} or {uuid}."),
        "in": _about("Positions, in place of the default headers.", _several(position, False)),
        "issues": _about(
            "Fields of a response to seal, beside cookies and OAuth tokens.",
            _several({**_TEXT, "examples": ["json:auth.token", "header:X-Session"]}, False),
        ),
        "inject": _about("Sets a header, with no placeholder needed.", inject),
    }
    return _mapping(keys, "from", "hosts")


def _run() -> Schema:
    def list_or_mapping(item: Schema, value: Schema) -> Schema:
        return {"anyOf": [_several(item), {"type": "object", "additionalProperties": value}]}

    port = {"anyOf": [{"type": "integer", "minimum": 1, "maximum": 65535}, _TEXT]}
    word = {"type": ["string", "number", "boolean"]}
    keys = {
        "home": _about("A home that lasts: a folder, or project for one for each project."),
        "agent": _about("Gives that home your settings for this agent.", {"enum": [*PROFILES]}),
        "discover": _about(
            "Also allows your registries, or the project's git host.",
            _several({"enum": [*map(str, Discovery)]}),
        ),
        "env": _about("Variables to pass: NAME or NAME=VALUE.", list_or_mapping(_TEXT, word)),
        "read": _about("Paths to show, read-only.", _several(_TEXT)),
        "write": _about("Paths to show, writable.", _several(_TEXT)),
        "hide": _about("Paths to hide.", _several(_TEXT)),
        "publish": _about("[HOST_PORT:]PORT inside that the host can reach.", _several(port)),
        "host_ports": _about("Ports of the host's loopback to reach.", _several(port)),
        "args": _about(
            "Arguments that go before the command's own, for any command or by its name.",
            list_or_mapping(word, _several(word)),
        ),
    }
    return {**_mapping(keys), "type": ["object", "null"]}


def _test() -> Schema:
    keys = {
        "allow": _about("[METHOD] URL [ACTION...] of a request that must pass."),
        "ask": _about("[METHOD] URL [ACTION...] of a request that a person must be asked about."),
        "deny": _about("[METHOD] URL [ACTION...] of a request that must be refused."),
        "secret": _about("The request carries this secret."),
        "reason": _about("The reason code to expect.", {"enum": [*map(str, POLICY_REASONS)]}),
        "address": _about("What the name resolves to."),
        "foreign_credential": _about("The request carries someone else's credential.", _FLAG),
    }
    return {**_mapping(keys), "oneOf": [{"required": [k]} for k in ("allow", "ask", "deny")]}


def schema() -> Schema:
    keys = _rule_keys()

    def rules(names: tuple[str, ...]) -> Schema:
        return _several({"anyOf": [keys["host"], _mapping({n: keys[n] for n in names}, "host")]})

    name = {**_TEXT, "examples": [*preset_names(), *PROFILES.values()]}
    include = {
        "type": "object",
        "properties": {"preset": name, "file": _TEXT, "private": keys["private"]},
        "additionalProperties": _about("A param.", {"type": ["string", "number", "boolean"]}),
        "oneOf": [{"required": ["preset"]}, {"required": ["file"]}],
    }
    secrets = {"propertyNames": _VARIABLE, "additionalProperties": _secret(keys)}
    sections = {
        "version": {"const": 1},
        "params": _about("Names that this file may use as ${name}.", _several(_VARIABLE)),
        "include": _about(
            "Presets and files that add to it.", _several({"anyOf": [name, include]})
        ),
        "allow": _about("One of these must permit all of a request.", rules(ALLOW_KEYS)),
        "ask": _about("A person decides on what only one of these permits.", rules(ASK_KEYS)),
        "deny": _about("None of these may match a request.", rules(DENY_KEYS)),
        "secrets": _about("By placeholder variable.", {"type": ["object", "null"], **secrets}),
        "run": _about("The sandbox that gatekeeper run makes.", _run()),
        "tests": _about("Run by gatekeeper policy test.", _several(_test())),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "gatekeeper policy",
        **_mapping(sections),
        "type": ["object", "null"],
    }
