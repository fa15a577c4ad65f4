"""The parts of mitmproxy that we embed. Many are internal to it, so contract tests hold them.

hello, http1  the complete parsers, for whatever the express parsers do not recognise
http2         the framing of an HTTP/2 connection

Importing mitmproxy takes a third of a start, and many gates never need it. So `mitm.hello` and
the others are imported when they are first used.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["hello", "http1", "http2"]

if TYPE_CHECKING:
    from gatekeeper.proxy.mitm import hello, http1, http2


def load() -> None:
    for name in __all__:
        import_module(f"{__name__}.{name}")


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
