"""Has the kernel drop the datagrams of clients that flood the DNS port.

All clients share one socket, whose buffer a flood fills faster than any reader could empty it.
"""

import asyncio
import ctypes
import socket
import struct
import sys
from contextlib import suppress
from ipaddress import ip_address

BLOCK_SECONDS = 1.0
_MOST_BLOCKED = 100  # The kernel limits the size of a filter.

# These come from linux/filter.h. An instruction has a code, two jumps and a constant.
_SO_ATTACH_FILTER = 26
_LOAD_WORD, _LOAD_PROTOCOL, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x28, 0x15, 0x06
_IP_HEADER, _PROTOCOL = 2**32 - 0x100000, 2**32 - 0x1000
_ETHER_TYPES, _SOURCE_OFFSETS = {4: 0x0800, 6: 0x86DD}, {4: 12, 6: 8}

type _Instruction = tuple[int, int, int, int]


def _drop_from(client: str) -> list[_Instruction]:
    """Each comparison that fails skips the rest of these instructions."""
    address = ip_address(client)
    source = _IP_HEADER + _SOURCE_OFFSETS[address.version]
    checks = [(_LOAD_PROTOCOL, _PROTOCOL, _ETHER_TYPES[address.version])]
    for index, (word,) in enumerate(struct.iter_unpack("!I", address.packed)):
        checks.append((_LOAD_WORD, source + 4 * index, word))
    program = [(_RETURN, 0, 0, 0)]
    for load, offset, wanted in reversed(checks):
        program[:0] = [(load, 0, 0, offset), (_JUMP_IF_EQUAL, 0, len(program), wanted)]
    return program


class FloodFilter:
    """Workers that share the socket replace each other's filter, and each blocks a flood anew."""

    def __init__(self, udp: socket.socket) -> None:
        self._udp = udp
        self._blocked: set[str] = set()

    def block(self, client: str) -> bool:
        """Returns False if the client is blocked already."""
        if client in self._blocked or len(self._blocked) >= _MOST_BLOCKED:
            return False
        self._blocked.add(client)
        self._attach()
        asyncio.get_running_loop().call_later(BLOCK_SECONDS, self._unblock, client)
        return True

    def _unblock(self, client: str) -> None:
        self._blocked.discard(client)
        self._attach()

    def _attach(self) -> None:
        program = [each for client in self._blocked for each in _drop_from(client)]
        program.append((_RETURN, 0, 0, 2**32 - 1))
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
        if sys.platform == "linux":
            with suppress(OSError):  # Without a filter, the flood is dropped as it is read.
                pointer = struct.pack("HP", len(program), ctypes.addressof(code))
                self._udp.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, pointer)
