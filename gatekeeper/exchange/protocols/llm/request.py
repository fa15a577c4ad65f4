"""The head, the content type and the coding of one request to a model API."""

import re

import zstandard
from zlib_ng import zlib_ng

from gatekeeper.exchange import multipart
from gatekeeper.exchange.credentials import pairs
from gatekeeper.exchange.protocols.llm import vocabulary as keys
from gatekeeper.exchange.protocols.llm.prompt import read_prompt
from gatekeeper.exchange.protocols.strict import MAX_NAME, Head, Unreadable
from gatekeeper.limits import Limits
from gatekeeper.policy.actions import Actions
from gatekeeper.policy.llm import Endpoint, endpoint_at

_CODINGS: tuple[list[bytes], ...] = ([], [b"gzip"], [b"zstd"])
_WORDS = re.compile(r"[^.\[\]]+").findall
# Google takes options from keys that start with `$`. Others could replace the body or its type.
_SYSTEM_KEYS = (b"$alt", b"$fields", b"$prettyPrint", b"$.xgafv")
_ACTING = keys.TOOL_KEYS | {"agent", "environment", "inputconfig", "inputfileid", "method"}


class ModelRequest:
    def __init__(
        self, api: str, head: Head, credential_keys: frozenset[bytes], limits: Limits
    ) -> None:
        self.api = api
        self._head = head
        self._credential_keys = credential_keys
        self._limits = limits
        self._is_form = False

    @property
    def is_compressed(self) -> bool:
        return bool(self._head.codings)

    def read_head(self, websocket: bool) -> Actions | None:
        """None when the body will tell."""
        head = self._head
        if has_prompt_fields(head.query):
            raise Unreadable("its URL has a part of a prompt")
        if not (head.has_body or websocket or head.method in ("POST", "PUT", "PATCH")):
            return (f"llm:{self.api}",)
        endpoint = endpoint_at(self.api, head.path)
        if endpoint is None or (websocket and endpoint is not Endpoint.PROMPT):
            raise Unreadable(f"llm: {self.api} does not know this endpoint")
        if not head.has_body or endpoint is Endpoint.UPLOAD:
            return (f"llm:{self.api}",)
        self._is_form = endpoint is Endpoint.FORM and head.content_type.startswith(b"multipart/")
        if not self._is_form:
            head.require_type("application/json")
        if head.codings not in _CODINGS:
            raise Unreadable("its Content-Encoding is neither gzip nor zstd")
        return None

    def read_body(self, body: bytes) -> Actions:
        if self.is_compressed:
            body = self._decompress(body)
        if body and not self._is_form:
            return self.read_message(body)
        for name, _, _ in multipart.fields(body, self._head.content_type) if body else ():
            if _is_acting(name):
                raise Unreadable("its form has a field for a URL or a tool")
        return (f"llm:{self.api}",)

    def read_message(self, text: bytes) -> Actions:
        return (f"llm:{self.api}", *read_prompt(self.api, text, self._credential_keys))

    def inflate(self, body: bytes, most: int) -> bytes | None:
        """Servers differ on what follows the first frame or member, so nothing may."""
        try:
            return _unzstd(body, most) if self._head.codings == [b"zstd"] else _gunzip(body, most)
        except (zstandard.ZstdError, zlib_ng.error):  # type: ignore[misc]  # stubs miss its base
            return None

    def _decompress(self, body: bytes) -> bytes:
        limits = self._limits
        most = min(limits.prompt_bytes, limits.inflate_bytes + limits.inflate_ratio * len(body))
        if (plain := self.inflate(body, most)) is None:
            raise Unreadable(f"it is not one compressed stream of at most {most:,} bytes")
        return plain


def has_prompt_fields(query: bytes) -> bool:
    """Google's servers fill in a request's fields from its query too."""
    return any(
        _is_acting(key) or (key.startswith(b"$") and key not in _SYSTEM_KEYS)
        for key, _, _ in pairs(query)
    )


def _is_acting(key: bytes) -> bool:
    """Whether the key of a query or a form, such as `mask[image_url]`, leads to a URL or a tool."""
    if len(key) > MAX_NAME:
        return True  # It is refused unread, since `name_of` would keep it in memory.
    names = map(keys.name_of, _WORDS(key.decode(errors="replace")))
    return any(keys.is_url_key(name) or name in _ACTING for name in names)


def _gunzip(body: bytes, most: int) -> bytes | None:
    inflater = zlib_ng.decompressobj(16 + zlib_ng.MAX_WBITS)
    plain = inflater.decompress(body, most)
    return plain if inflater.eof and not inflater.unused_data else None


def _unzstd(body: bytes, most: int) -> bytes | None:
    # Only a streaming reader can stop at a size, and only a plain one tells where a frame ends.
    reader, size = zstandard.ZstdDecompressor().stream_reader(body), 0
    while piece := reader.read(zstandard.DECOMPRESSION_RECOMMENDED_OUTPUT_SIZE):
        if (size := size + len(piece)) > most:
            return None
    inflater = zstandard.ZstdDecompressor().decompressobj()
    plain = inflater.decompress(body)
    return plain if inflater.eof and not inflater.unused_data else None
