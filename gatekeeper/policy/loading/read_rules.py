"""Reads the entries under `allow:` and `deny:`."""

import re
from functools import lru_cache
from typing import Any

from gatekeeper.policy.actions import KEYS
from gatekeeper.policy.addresses import classify
from gatekeeper.policy.errors import Invalid, printable
from gatekeeper.policy.forward import parse_forward
from gatekeeper.policy.loading.document import Node
from gatekeeper.policy.loading.params import REFERENCE
from gatekeeper.policy.loading.read_logins import LOGIN_KEYS, check_login_rule, read_logins
from gatekeeper.policy.loading.read_protocols import read_protocol
from gatekeeper.policy.loading.reader import Reader, boolean, one_of
from gatekeeper.policy.model import Rule
from gatekeeper.policy.paths import parse_pattern
from gatekeeper.policy.render import METHOD, flow
from gatekeeper.policy.targets import (
    ALL_PORTS,
    ANY_HOST,
    DEFAULT_PORT,
    LOGIN_SCHEMES,
    HostPattern,
    Ports,
    Target,
    Written,
    merge_ports,
    parse_network,
    parse_range,
    parse_target,
)

_SHARED_KEYS = ("host", "ports", "methods", "paths", *LOGIN_KEYS, "reason")
_INSPECTED = ("websocket", "http2", "foreign_credentials", *KEYS, "forward")
_ALLOW_ONLY = (*_INSPECTED, "tls", "ech", "private", "dns")
ALLOW_KEYS = (*_SHARED_KEYS, *_ALLOW_ONLY)
_NEVER_ASKED = ("tls", "ech", "dns", "forward")
ASK_KEYS = tuple(key for key in ALLOW_KEYS if key not in _NEVER_ASKED)
DENY_KEYS = (*_SHARED_KEYS, "except", "websocket")
DNS_TYPES = ("SRV", "TXT", "MX", "CAA", "NAPTR", "SSHFP", "TLSA", "URI")

_SCOPE_KEYS = frozenset(("host", "ports", "methods", "paths"))
_NEEDS_REQUESTS = ("methods", "paths", *_INSPECTED)
_HINTS = {
    "except": "It belongs on a deny rule.",
    "hosts": "Write host:, with one rule for each.",
    "<<": "YAML merge keys are not supported: write the keys out.",
} | dict.fromkeys(_ALLOW_ONLY, "It belongs on an allow rule.")
_BARE_PARAM = re.compile(r"\$(\w+)")
_DEFAULT_PORTS = {scheme: ((port, port),) for scheme, port in DEFAULT_PORT.items()}
_tls = one_of("inspect", "passthrough")
_foreign = one_of("allow", "deny")
_dns_type = one_of(*DNS_TYPES)


def read_allow(reader: Reader, node: Node, private: tuple[HostPattern, ...] = ()) -> Rule | None:
    """`private` is what an includer grants to the hosts that it passes as params."""
    before = reader.failures
    fields = _fields(reader, node, "an allow rule", ALLOW_KEYS)
    written, ports, methods, paths = _scope(reader, fields)
    options = {} if fields.keys() <= _SCOPE_KEYS else _options(reader, fields)
    if written is None:
        return None
    scheme, host = written.scheme or "https", written.host
    if private and _from_param(fields["host"]):
        options["private"] = tuple(sorted({*options.get("private", ()), *private}))
    if options or scheme in LOGIN_SCHEMES:
        check_login_rule(reader, fields, written, deny=False)
    if options or scheme == "tcp":
        _check_options(reader, node, fields, written, options)
    if not KEYS.keys().isdisjoint(fields):
        base = written.path if _from_param(fields["host"]) else ""
        if limited := read_protocol(reader, fields, base, methods, paths):
            options["protocol"], methods, paths = limited
    if options.setdefault("websocket", methods is None) and methods and "GET" not in methods:
        reader.problem(fields["websocket"], "a WebSocket opens with GET", "Add GET to methods:.")
    if host.kind == "network":
        try:
            _grantable(host)
        except Invalid as error:
            reader.problem(node, error.cause, error.fix)
    if reader.failures > before:
        return None
    target = Target(scheme, host, ports or _DEFAULT_PORTS[scheme])
    return Rule(target, methods, paths, where=reader.where(node), **options)


def read_ask(reader: Reader, node: Node, private: tuple[HostPattern, ...] = ()) -> Rule | None:
    """It has none of the options that act before there is a request to show to a person."""
    fields = node.value if isinstance(node.value, dict) else {}
    if misplaced := [key for key in fields if key.lower() in _NEVER_ASKED]:
        cause = f"{misplaced[0]}: would act before anybody is asked"
        reader.problem(fields[misplaced[0]], cause, "It belongs on an allow rule.")
        return None
    return read_allow(reader, node, private)


def _options(reader: Reader, fields: dict[str, Node]) -> dict[str, Any]:
    """Returns the options that are written, under their names in Rule."""
    reader.require_trusted(fields, "private", "forward")
    foreign = reader.value(fields.get("foreign_credentials"), _foreign)
    options = {
        "websocket": reader.value(fields.get("websocket"), boolean),
        "passthrough": reader.value(fields.get("tls"), _tls) == "passthrough",
        "ech": reader.value(fields.get("ech"), boolean),
        "http2": reader.value(fields.get("http2"), boolean),
        "foreign_credentials": foreign and foreign == "allow",
        "private": tuple(sorted(set(reader.values(fields.get("private"), parse_private)))),
        "dns": frozenset(reader.values(fields.get("dns"), _dns_type)),
        "forward": reader.value(fields.get("forward"), parse_forward, in_host=True),
        "reason": reader.value(fields.get("reason"), _sentence),
    }
    return {name: value for name, value in options.items() if value is not None}


def _check_options(
    reader: Reader, node: Node, fields: dict[str, Node], written: Written, options: dict[str, Any]
) -> None:
    scheme, host, ports, path = written
    if scheme == "tcp" and ports is None and "ports" not in fields:
        reader.problem(node, "a tcp:// rule needs a port", f"Write tcp://{host}:PORT.")
    if scheme == "tcp" and host.kind not in ("name", "network"):
        fix = "Nothing in opaque bytes says which name was meant: list each one."
        reader.problem(node, "a tcp:// rule takes an exact name or an address range", fix)
    if options.get("passthrough") and scheme not in (None, "https"):
        reader.problem(fields["tls"], "tls: passthrough is for https:// only", "Remove it.")
    elif options.get("passthrough") or scheme == "tcp":
        fix = "Remove it, or let the gate inspect this host."
        for key in filter(_NEEDS_REQUESTS.__contains__, fields):
            reader.problem(fields[key], f"{key}: cannot be enforced on opaque traffic", fix)
        if path:
            reader.problem(node, "a URL's path cannot be enforced on opaque traffic", fix)
    if "ech" in options and not options.get("passthrough"):
        fix = "Remove it: where the gate ends TLS, browsers work without it."
        reader.problem(fields["ech"], "ech: goes with tls: passthrough", fix)
    if options.get("forward") and reader.folder is None:
        # A rule from the control API could otherwise lead any name to a secret's host.
        reader.problem(
            fields["forward"], "forward: has to stand in a policy file", "Move it there."
        )
    if options.get("forward") and host.kind != "name":
        fix = "A mirror is not told which host was meant: give each one its own rule."
        reader.problem(fields["forward"], "forward: takes a rule for an exact name", fix)
    if options.get("forward") and options.get("foreign_credentials"):
        cause = "the client's own credentials never go to a mirror"
        reader.problem(fields["foreign_credentials"], cause, "Bind a secret to the mirror.")
    if options.get("dns") and host.kind != "name":
        fix = "Under a wildcard, a query could carry data out: list each name."
        reader.problem(fields["dns"], "dns: takes an exact name", fix)


def read_deny(reader: Reader, node: Node) -> Rule | None:
    before = reader.failures
    fields = _fields(reader, node, "a deny rule", DENY_KEYS)
    written, ports, methods, paths = _scope(reader, fields)
    reason = reader.value(fields.get("reason"), _sentence)
    if written is None:
        return None

    def exception(text: str) -> HostPattern:
        scheme, host, ports, path = parse_target(text)
        if ports or path or scheme not in (None, written.scheme or "https"):
            raise Invalid(f"except: takes a host alone, not {text!r}", f"Write {flow(str(host))}.")
        if host.contains(written.host):
            raise Invalid(f"the exception {text!r} leaves nothing of the rule", "Remove the rule.")
        if written.host != ANY_HOST and not written.host.contains(host):
            raise Invalid(f"the exception {text!r} is not within {written.host}", "Remove it.")
        return host

    exceptions = reader.values(fields.get("except"), exception, in_host=True)
    check_login_rule(reader, fields, written, deny=True)
    if written.scheme == "tcp" and (methods or paths):
        reader.problem(node, "tcp:// has no methods or paths", "Remove them, or the scheme.")
    websocket = reader.value(fields.get("websocket"), boolean)
    if websocket is not None and (not methods or "POST" not in methods or "GET" in methods):
        cause = "websocket: is for a deny that has POST, and not GET, among its methods"
        reader.problem(fields["websocket"], cause, "Remove it, or put it on the allow rule.")
    if reader.failures > before:
        return None
    scheme = written.scheme
    if methods == frozenset({"CONNECT"}):
        if paths or scheme == "http":
            cause = "a CONNECT has no path and opens no http:// request, so this denies nothing"
            reader.no_effect(fields["methods"], cause, "Remove methods:, or list others.")
        else:
            # No request within a tunnel has this method, so the rule can only mean the tunnel.
            scheme, methods = "https", None
            reason = reason or "A deny of only CONNECT refuses all HTTPS to its host."
    return Rule(
        Target(scheme, written.host, ports or ALL_PORTS),
        methods,
        paths,
        websocket=websocket is not False,
        exceptions=frozenset(exceptions),
        reason=reason or "",
        where=reader.where(node),
    )


def _fields(reader: Reader, node: Node, what: str, keys: tuple[str, ...]) -> dict[str, Node]:
    if not isinstance(node.value, dict):
        return {"host": node}
    fields = reader.mapping(node, what, keys, _HINTS)
    if "host" not in fields and len(fields) == len(node.value):
        fix = "Add host:, or remove the '-' if these keys belong to the rule above."
        reader.problem(node, f"{what} needs a host", fix)
    return fields


def _scope(
    reader: Reader, fields: dict[str, Node]
) -> tuple[Written | None, Ports | None, frozenset[str] | None, tuple[str, ...] | None]:
    written = reader.value(fields.get("host"), parse_target, in_host=True)
    base, ports = (written.path, written.ports) if written else ("", None)
    if len(fields) == 1 and written and not base:
        return written, ports, None, None
    if base and not _from_param(fields["host"]):
        origin = flow(str(fields["host"].value).strip().rstrip("/").removesuffix(base))
        fix = f"Write {{host: {origin}, paths: [{flow(base + '/**')}]}}, or the host alone."
        reader.problem(fields["host"], f"the host has a path, {base!r}", fix)
        base = ""
    if "ports" in fields and (listed := reader.limit(fields, "ports", parse_range)):
        if ports:
            reader.problem(fields["ports"], "the host has a port already", "Keep one of the two.")
        ports = merge_ports(listed)
    if written and written.scheme == "postgres":
        return written, ports, None, read_logins(reader, fields)
    methods = read_methods(reader, fields)
    if base and "paths" not in fields:
        fields = {"paths": Node("/**", fields["host"].line)}
    return written, ports, methods, read_paths(reader, fields, base)


def _from_param(node: Node) -> bool:
    return isinstance(node.value, str) and bool(REFERENCE.fullmatch(node.value.strip()))


def read_methods(reader: Reader, fields: dict[str, Node]) -> frozenset[str] | None:
    methods = reader.limit(fields, "methods", parse_method)
    return None if methods is None else frozenset(methods)


def read_paths(reader: Reader, fields: dict[str, Node], base: str = "") -> tuple[str, ...] | None:
    def pattern(text: str) -> str:
        for name in _BARE_PARAM.findall(text) if "$" in text else ():
            if name in reader.params:
                raise Invalid(f"${name} is not filled in", f"Write ${{{name}}}, or %24 for a '$'.")
        return parse_pattern(base + parse_pattern(text) if base else text)

    paths = reader.limit(fields, "paths", pattern)
    return None if paths is None or "/**" in paths else tuple(sorted(set(paths)))


@lru_cache(64)
def parse_method(text: str) -> str:
    method = text.upper()
    if method in ("*", "ANY", "ALL"):
        raise Invalid(f"{text!r} is not a method", "For every method, leave methods: out.")
    if not text.isascii() or not METHOD.fullmatch(method):
        raise Invalid(f"{text!r} is not a method", "Write several as a list: [GET, HEAD].")
    return method


def parse_private(text: str) -> HostPattern:
    return _grantable(parse_network(text))


def _grantable(host: HostPattern) -> HostPattern:
    if host.is_single and classify(host.name).forbidden:
        raise Invalid(f"{host} is a cloud metadata or non-unicast address", "No rule can allow it.")
    return host


def _sentence(text: str) -> str:
    return printable(" ".join(text.split()))
