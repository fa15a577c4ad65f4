"""`${label.NAME}` in a secret's source. It stays as written until a sandbox's labels fill it in."""

import re
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.secret import Secret
from gatekeeper.policy.sources import Spec

LABEL_REFERENCE = re.compile(r"\$\{label\.([A-Za-z0-9][A-Za-z0-9._/-]*)\}")
# It cannot leave its folder, be hidden, pass for an option, or end a part of a URL.
_SEGMENT = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


def labels_in(secret: Secret) -> list[str]:
    return LABEL_REFERENCE.findall(secret.source)


def with_labels(secret: Secret, labels: Mapping[str, str]) -> Secret:
    """Raises Invalid for a label that is missing, or that is not one path segment."""
    if not (names := labels_in(secret)):
        return secret
    for name in names:
        if name not in labels:
            fix = "Only the operator can set it, or a token that forces it."
            raise Invalid(f"the secret {secret.name} needs the label {name}", fix)
        if not _SEGMENT.fullmatch(labels[name]):
            fix = "Use letters, digits, '.', '_' and '-', and begin with no sign."
            raise Invalid(f"the label {name} has to be one path segment", fix)
    origin = _filled(secret.origin, labels)
    return replace(secret, source=str(origin), spec=origin if secret.spec else None)


def _filled(value: Any, labels: Mapping[str, str]) -> Any:
    if isinstance(value, Spec):
        parts = {each.name: _filled(getattr(value, each.name), labels) for each in fields(value)}
        return replace(value, **parts)
    if isinstance(value, tuple):
        return tuple(_filled(item, labels) for item in value)
    if isinstance(value, str):
        return LABEL_REFERENCE.sub(lambda found: labels[found[1]], value)
    return value
