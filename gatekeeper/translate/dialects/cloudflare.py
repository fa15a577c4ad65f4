"""Cloudflare Containers keep their lists in the fields of a JavaScript class."""

import json

from gatekeeper.policy.targets import ANY_HOST
from gatekeeper.translate.code_parsers import from_javascript
from gatekeeper.translate.model import AclEntry, ExportedAcl
from gatekeeper.translate.ranges import (
    WEB_PORTS,
)
from gatekeeper.translate.vendor_policy import VendorPolicy

_FIELDS = "enableInternet interceptHttps allowedHosts deniedHosts"
_HANDLERS = (
    "outbound outboundByHost outboundHandlers outboundProxy outboundProxies setOutboundHandler"
    " setOutboundByHost setOutboundByHosts interceptOutboundHttp interceptOutboundHttps"
    " interceptAllOutboundHttp"
)
# allowHost is among them because it starts an allowlist where there was none.
_SETTERS = "setAllowedHosts setDeniedHosts allowHost denyHost removeAllowedHost"


def read(vendor: VendorPolicy) -> None:
    names = f"{_FIELDS} {_HANDLERS} {_SETTERS}"
    root = vendor.parse(from_javascript, "", names, "Container Sandbox").needs(_FIELDS)
    uncertainty = ""
    if root.has(_SETTERS):
        uncertainty = "the code changes its lists as it runs"
    elif root.has(_HANDLERS):
        uncertainty = "an outbound handler may refuse it"
    root.ignore(f"{_HANDLERS} {_SETTERS}", because="they make the allows uncertain")
    # Code that calls interceptOutboundHttps filters HTTPS whatever the field says.
    https = root["interceptHttps"].flag() or root.has("interceptOutboundHttps")
    ports = WEB_PORTS if https else WEB_PORTS[:1]
    vendor.hosts(root["deniedHosts"].items(), False, ports=ports)
    allowed = root["allowedHosts"]
    vendor.hosts(allowed.items(), True, ports=None if https else ports, uncertainty=uncertainty)
    if allowed or uncertainty:
        rest = AclEntry(False, ANY_HOST, ports, where=root.where)
        vendor.add(rest if allowed else rest._replace(uncertainty=uncertainty))
    if root["enableInternet"].flag(default=True):
        why = "With enableInternet, Cloudflare allows what it does not intercept"
        vendor.allow_everything_else(root, why)


def write(acl: ExportedAcl) -> str:
    fields = {
        "enableInternet": False,
        "interceptHttps": True,
        "allowedHosts": acl.hosts(True),
        "deniedHosts": acl.hosts(False),
    }
    lines = [f"{name} = {json.dumps(value, indent=2)};\n" for name, value in fields.items()]
    return "// Fields of your Container subclass. Export ContainerProxy as well.\n" + "".join(lines)
