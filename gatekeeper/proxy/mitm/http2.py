"""mitmproxy's buffered HTTP/2 connection, with bounded windows and tables."""

import logging
from collections.abc import Iterator
from typing import Any

import h2.config
import h2.connection
import h2.events
import h2.frame_buffer
import hpack
from hyperframe.frame import Frame, HeadersFrame
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection

from gatekeeper.limits import MIB

STREAM_WINDOW = MIB
_TABLE = 4096
_FRAMES_AT_ONCE = 16
_PIECE_OVERHEAD = 128  # Python takes this many bytes to keep a piece of data in a queue.
_HEADERS_FRAME = b"\x01"


def _ignore(*_: object) -> None:
    return None


# hpack traces every field. That would show secrets, and takes time even while logging is off.
for _name in ("hpack.hpack", "hpack.table"):
    logging.getLogger(_name).debug = _ignore  # type: ignore[method-assign,assignment]


class _Encoder(hpack.Encoder):
    def __setattr__(self, name: str, value: Any) -> None:
        # The peer's setting is only a ceiling (RFC 7541 section 4.2), and the memory is ours.
        super().__setattr__(name, min(value, _TABLE) if name == "header_table_size" else value)

    def encode(self, headers: Any, huffman: bool = False) -> bytes:
        # Huffman coding is optional, and hpack's takes time as the square of a value's length.
        return super().encode(headers, huffman)


class _FewFrames(h2.frame_buffer.FrameBuffer):
    """Gives h2 a few frames at a time, since one read can hold thousands."""

    has_more = False
    bytes_at_once = 0  # Once it has given this many, the next head is its last frame.

    def __iter__(self) -> Iterator[Frame]:  # type: ignore[override]
        self.has_more, size = False, len(self._data)
        for _ in range(_FRAMES_AT_ONCE):
            if (frame := next(self, None)) is None:
                return
            yield frame
            if isinstance(frame, HeadersFrame) and size - len(self._data) >= self.bytes_at_once:
                break
        self.has_more = bool(self._data)


class H2Connection(BufferedH2Connection):
    incoming_buffer: _FewFrames

    def __init__(self, client_side: bool, window: int, frame_size: int, head_bytes: int) -> None:
        # We check fields ourselves, so that one bad request fails alone and is explained.
        super().__init__(
            h2.config.H2Configuration(
                client_side,
                header_encoding=False,
                validate_inbound_headers=False,
                validate_outbound_headers=False,
                normalize_inbound_headers=False,
                normalize_outbound_headers=False,
            )
        )
        self.encoder = _Encoder()
        self.incoming_buffer = _FewFrames(server=not client_side)
        settings = self.local_settings
        settings.initial_window_size = STREAM_WINDOW
        settings.max_frame_size = self.max_inbound_frame_size = frame_size
        settings.max_header_list_size = self.decoder.max_header_list_size = head_bytes
        settings.enable_push = 0
        settings.acknowledge()
        h2.connection.H2Connection.initiate_connection(self)
        self.increment_flow_control_window(window - self.inbound_flow_control_window)

    def local_flow_control_window(self, stream_id: int) -> int:
        # New settings can leave a window below zero (RFC 9113 section 6.9.2).
        return max(0, super().local_flow_control_window(stream_id))

    def _begin_new_stream(self, stream_id: int, allowed_ids: Any) -> Any:
        # We count bodies ourselves: h2 would end the connection for one stream's wrong length.
        stream = super()._begin_new_stream(stream_id, allowed_ids)
        stream._initialize_content_length = _ignore  # type: ignore[method-assign,assignment]
        return stream

    def _receive_frame(self, frame: Any) -> list[h2.events.Event]:
        frame._body_repr = str  # Otherwise h2 spells each frame in hex, for a trace that is off.
        return super()._receive_frame(frame)

    def buffered(self) -> int:
        frames = self.incoming_buffer
        unsent = (piece for queue in self.stream_buffers.values() for piece in queue)
        size = sum(len(piece.data) + _PIECE_OVERHEAD for piece in unsent)
        return size + len(frames._data) + sum(len(each.data) for each in frames._headers_buffer)

    @property
    def in_head(self) -> bool:
        """Says whether a header block has begun to arrive, and not ended."""
        frames = self.incoming_buffer
        return bool(frames._headers_buffer) or frames._data[3:4] == _HEADERS_FRAME

    def _receive_goaway_frame(self, frame: Any) -> tuple[list[Any], list[h2.events.Event]]:
        # Streams that have begun may finish (RFC 9113 section 6.8); h2 would end them all.
        event = GoAwayReceived()
        event.last_stream_id = frame.last_stream_id
        return [], [event]


class GoAwayReceived(h2.events.Event):
    last_stream_id: int
