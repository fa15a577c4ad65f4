"""Follows the modes that a program sets in the terminal, so that they can be undone.

Only what was set is undone. A blanket reset would move the cursor or clear the screen.
"""

import re

_SEQUENCE = re.compile(
    rb"\x1b(?:\[\?(?P<private>[0-9;]{1,60})(?P<switch>[hl])"
    rb"|\[(?P<stack>[<>])(?P<number>[0-9]{0,5})u"
    rb"|(?P<style>\[[0-9;:]{0,60}m)"
    rb"|(?P<keypad>[=>])"
    rb"|(?P<charset>\([0B])"
    rb"|(?P<insert>\[4[hl])"
    rb"|(?P<margins>\[[0-9;]{0,11}r)"
    rb"|(?P<cursor>\[[0-9]?\ q)"
    rb"|(?P<other_keys>\[>4(?:;[0-9]?)?m)"
    rb"|(?P<keys>\[=[0-9;]{1,8}u))"
)
_LONGEST = 64
# Each setting has the sequence that undoes it, and then those that also leave it at its default.
_DEFAULTS = {
    "style": (b"\x1b[m", b"\x1b[0m", b"\x1b[00m"),
    "keypad": (b"\x1b>",),
    "charset": (b"\x1b(B",),
    "insert": (b"\x1b[4l",),
    "margins": (b"\x1b7\x1b[r\x1b8", b"\x1b[r", b"\x1b[;r"),  # Setting margins moves the cursor.
    "cursor": (b"\x1b[0 q", b"\x1b[ q"),
    "other_keys": (b"\x1b[>4m", b"\x1b[>4;m", b"\x1b[>4;0m"),
    "keys": (b"\x1b[=0u", b"\x1b[=0;1u"),
}
# These DEC private modes are for cursor keys, reverse video, the origin, screens, the mouse, focus,
# pasting, synchronised output, and reports of the theme and size.
_OFF_BY_DEFAULT = {1, 5, 6, 9, 47, 66, 69, *range(1000, 1007), 1015, 1016, 1047, 1049}
_OFF_BY_DEFAULT |= {2004, 2026, 2031, 2048}
_ON_BY_DEFAULT = {7, 25}  # These wrap lines and show the cursor.
_MOST_PUSHES = 16


class TerminalModes:
    def __init__(self) -> None:
        # In the order of the changes, this has the sequences that make and that undo each.
        self._changed: dict[object, tuple[bytes, bytes]] = {}
        self._pushes = 0
        self._tail = b""

    def feed(self, output: bytes) -> None:
        data, end = self._tail + output, 0
        for found in _SEQUENCE.finditer(data):
            self._note(found)
            end = found.end()
        start = data.rfind(b"\x1b", max(end, len(data) - _LONGEST))
        self._tail = data[start:] if start >= 0 else b""

    def undo(self) -> bytes:
        return b"".join(undo for _, undo in reversed(self._changed.values()))

    def redo(self) -> bytes:
        return b"".join(change for change, _ in self._changed.values())

    def _note(self, found: re.Match[bytes]) -> None:
        if found["private"]:
            for mode in map(int, filter(None, found["private"].split(b";"))):
                self._note_private(mode, found["switch"])
        elif found["stack"] == b">":  # Kitty's keyboard protocol keeps a stack of flags.
            self._pushes = min(self._pushes + 1, _MOST_PUSHES)
            self._changed["push", self._pushes] = found[0], b"\x1b[<u"
        elif found["stack"]:
            for _ in range(min(int(found["number"] or 1), self._pushes)):
                del self._changed["push", self._pushes]
                self._pushes -= 1
        elif found[0] in (defaults := _DEFAULTS[found.lastgroup or ""]):
            self._changed.pop(found.lastgroup, None)
        else:
            self._changed[found.lastgroup] = found[0], defaults[0]

    def _note_private(self, mode: int, switch: bytes) -> None:
        default = b"h" if mode in _ON_BY_DEFAULT else b"l"
        if switch == default:
            self._changed.pop(mode, None)
        elif mode in _ON_BY_DEFAULT or mode in _OFF_BY_DEFAULT:
            self._changed[mode] = b"\x1b[?%d%s" % (mode, switch), b"\x1b[?%d%s" % (mode, default)
