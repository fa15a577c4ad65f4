"""Runs the operator's mitmproxy addons. A gate without any never imports this.

Addons are two steps of an `HttpTransaction`, so they see placeholders and never secrets:

    judge ──> request hooks ──> judge again ──> swap in secrets ──> origin
    client <── response hooks <── scrub <─────────────────────────────┘

spec        what --addon says; `builtin` lists mitmproxy's own addons
loader      modules, options, and the hooks of an addon's own life
thread      where addon code runs, and its deadline
manager     `Addons`: all of the above for one process
steps       the two steps of one transaction, which read their bodies from a `body_queue` each
hooks       the calls of the hooks for one flow
flows       mitmproxy's messages from ours, and ours from theirs
bodies      bodies that addons read whole; `codings` bounds what they decode to
websocket   a WebSocket's messages
"""

from gatekeeper.proxy.addons.hooks import Observer
from gatekeeper.proxy.addons.manager import Addons
from gatekeeper.proxy.addons.spec import AddonError

__all__ = ["AddonError", "Addons", "Observer"]
