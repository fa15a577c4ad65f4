"""The addons of mitmproxy itself that `--addon` loads by name."""

from typing import NamedTuple


class BuiltIn(NamedTuple):
    class_name: str
    option: str  # It does nothing until this is set. If it is a switch, loading turns it on.


# The key is the name of its module in `mitmproxy.addons`.
BUILT_IN = {
    "anticache": BuiltIn("AntiCache", "anticache"),
    "anticomp": BuiltIn("AntiComp", "anticomp"),
    "blocklist": BuiltIn("BlockList", "block_list"),
    "maplocal": BuiltIn("MapLocal", "map_local"),
    "mapremote": BuiltIn("MapRemote", "map_remote"),
    "modifybody": BuiltIn("ModifyBody", "modify_body"),
    "modifyheaders": BuiltIn("ModifyHeaders", "modify_headers"),
    "serverplayback": BuiltIn("ServerPlayback", "server_replay"),
}

_SHARES_LOGINS = "it would send one sandbox's login with the requests of another"
_USE_RECORD = "use --addon record, which leaves credentials out"
NOT_OFFERED = {
    "stickyauth": _SHARES_LOGINS,
    "stickycookie": _SHARES_LOGINS,
    "save": _USE_RECORD,
    "savehar": _USE_RECORD,
}
