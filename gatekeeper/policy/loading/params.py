"""Fills in `${name}`. This happens after the YAML is parsed, so a value cannot add structure."""

import re
from collections.abc import Mapping

from gatekeeper.policy.errors import Invalid, did_you_mean
from gatekeeper.policy.labels import LABEL_REFERENCE
from gatekeeper.policy.targets import Target, parse_target

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
REFERENCE = re.compile(r"\$\{([^{}]*)\}")

_LABELS = re.compile(r"[\w-]+(?:\.[\w-]+)*")
_PARTS = ("origin", "parent", "host", "path")


class Unset(Exception):
    """A declared param has no usable value. That is reported once, and not at each use."""


def check_value(name: str, value: str) -> str:
    value = value.strip()
    if not value or not value.isprintable():
        raise Invalid(f"the param {name!r} is empty or holds a control character")
    if "*" in value:
        raise Invalid(f"the param {name!r} holds a '*'", "A param is a literal, never a pattern.")
    if "://" in value:
        parse_target(value)
        return value.rstrip("/")
    return value


def referenced_params(text: str) -> list[str]:
    return [name.partition(".")[0] for name in REFERENCE.findall(text)]


def substitute(
    text: str, params: Mapping[str, str | None], in_host: bool = False, keep_labels: bool = False
) -> str:
    def replace(match: re.Match[str]) -> str:
        name, dot, part = match[1].partition(".")
        if name not in params and LABEL_REFERENCE.fullmatch(match[0]):
            if keep_labels:
                return match[0]
            raise Invalid(f"{match[0]} can stand only in a secret's from:", "Use a param here.")
        if name not in params:
            fix = did_you_mean(name, params) or f"Declare it: params: [{name}]."
            raise Invalid(f"{match[0]} is not a param of this file", fix)
        value = params[name]
        if value is None:
            raise Unset
        if dot:
            value = _url_part(value, part)
        if in_host:
            _check_host(name, value, whole=match[0] == text)
        return value

    if "${" in REFERENCE.sub("", text):
        raise Invalid(f"a '${{' in {text!r} is not closed", "Write ${name}.")
    return REFERENCE.sub(replace, text)


def _check_host(name: str, value: str, whole: bool) -> None:
    """A value must not turn the host that it lands in into a range or into another host."""
    if whole:
        written = parse_target(value)
        if written.host.is_single and all(low == high for low, high in written.ports or ()):
            return
    elif _LABELS.fullmatch(value):
        return
    what = "one host or URL" if whole else "part of a host name"
    raise Invalid(f"the param {name!r} is not {what}", "A param is a literal, never a pattern.")


def _url_part(url: str, part: str) -> str:
    scheme, host, ports, path = parse_target(url)
    if part in ("origin", "parent"):
        default = 80 if scheme == "http" else 443
        origin = str(Target(scheme or "https", host, ports or ((default, default),)))
        return origin + (path.rpartition("/")[0] if part == "parent" else "")
    if part == "host":
        return str(host)
    if part == "path":
        return path
    raise Invalid(f"a URL has no part {part!r}", did_you_mean(part, _PARTS))
