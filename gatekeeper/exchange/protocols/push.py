"""The commands at the head of a git push (gitprotocol-pack), read as they arrive."""

import re
import zlib
from collections.abc import Generator
from hashlib import sha256

from gatekeeper.exchange.protocols.strict import MAX_NAME, Unreadable
from gatekeeper.policy.actions import GIT_HANDSHAKE, Actions

MAX_LINES = 10_000
MAX_BYTES = 2 * 2**20  # This counts inflated bytes, because judging them holds up the worker.
_MAX_PACKET = 65520
_STEP = 65536

_LENGTH = re.compile(rb"[0-9a-f]{4}").fullmatch
_SHALLOW = re.compile(rb"shallow [0-9a-f]{40}(?:[0-9a-f]{24})?\n?").fullmatch
_COMMAND = re.compile(
    rb"(?:[0-9a-f]{40} ([0-9a-f]{40})|[0-9a-f]{64} ([0-9a-f]{64})) (refs/[^\n]+)\n?"
).fullmatch
_LIKE_A_COMMAND = re.compile(rb"\s*[0-9a-fA-F]{40,}\s").match
# These are the names that git-check-ref-format refuses.
_BAD_REF = re.compile(r"[ ~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(?:/|$)|[./]$").search

type _Lines = Generator[None, bytes | None]  # It is sent each line, and None for a flush.


class Push:
    def __init__(self, gzipped: bool, limit: int) -> None:
        self.refs: dict[str, str] = {}  # The key is the action.
        self.capabilities = b""
        self._options: list[str] = []
        self._inflater = zlib.decompressobj(31) if gzipped else None
        self._room = min(limit, MAX_BYTES)
        self._buffer = b""
        self._count = 0
        self._over = False
        self._hash = sha256()
        self._parser = self._parse()
        next(self._parser)

    @property
    def digest(self) -> str:
        """Covers the commands, whose object ids fix the content. It is empty until all are read."""
        return self._hash.hexdigest() if self._over and self.refs else ""

    def feed(self, data: bytes, last: bool) -> Actions | None:
        """Returns the push's actions once all its commands have arrived, and None until then."""
        if self._inflater is None:
            self._take(data)
        else:
            self._inflate(self._inflater, data)
        if self._over and self.refs:
            return (*self.refs, *dict.fromkeys(self._options))
        if self._over and (self._buffer or (self._inflater and self._inflater.unused_data)):
            raise Unreadable("it goes on after an empty list of commands")
        if last and not self._over:
            raise Unreadable("it ends within its commands")
        # Before a large push, git tries its login with an empty list.
        return (GIT_HANDSHAKE,) if last else None

    def _inflate(self, inflater: "zlib._Decompress", data: bytes) -> None:
        while not (self._over and self._buffer):
            try:
                plain = inflater.decompress(data, _STEP)
            except zlib.error:
                raise Unreadable("its compression is damaged") from None
            if not plain:
                return
            self._take(plain)
            data = inflater.unconsumed_tail

    def _take(self, data: bytes) -> None:
        buffer, at = self._buffer + data, 0
        while not self._over and len(buffer) - at >= 4:
            size = int(buffer[at : at + 4], 16) if _LENGTH(buffer, at, at + 4) else 1
            if 0 < size <= 4 or size > _MAX_PACKET:
                raise Unreadable("it is not in git's packet format")
            if at + size > len(buffer):
                break
            self._count += 1
            self._room -= size
            if self._count > MAX_LINES or self._room < 0:
                raise Unreadable(f"its commands are too long, or more than {MAX_LINES:,}")
            self._hash.update(buffer[at : at + (size or 4)])
            try:
                self._parser.send(buffer[at + 4 : at + size] if size else None)
            except StopIteration:
                self._over = True
            at += size or 4
        self._buffer = buffer[at:]

    def _parse(self) -> _Lines:
        line = yield
        while line and _SHALLOW(line):
            line = yield
        if line is None:
            return
        line, _, self.capabilities = line.partition(b"\0")
        if line == b"push-cert":
            yield from self._certificate()
        else:
            while line is not None:
                self._command(line)
                line = yield
        if b"push-options" in self.capabilities:
            while (line := (yield)) is not None:
                self._option(line)

    def _certificate(self) -> _Lines:
        """Servers differ on where its commands end, so whatever looks like one counts."""
        while (line := (yield)) != b"push-cert-end\n":
            if line is None or b"\0" in line or line.find(b"\n") != len(line) - 1:
                raise Unreadable("its certificate is malformed")
            if _LIKE_A_COMMAND(line):
                self._command(line)
            # A server may take an option from here, although git repeats them after the
            # certificate.
            elif line.startswith(b"push-option "):
                self._option(line.partition(b" ")[2])
        if (yield) is not None or not self.refs:
            raise Unreadable("its certificate is malformed")

    def _option(self, line: bytes) -> None:
        self._options.append("option:" + _text(line.removesuffix(b"\n").partition(b"=")[0]))

    def _command(self, line: bytes) -> None:
        command = _COMMAND(line)
        if not command or _BAD_REF(ref := _text(command[3])):
            raise Unreadable("a command is malformed, or names no valid ref")
        kind = "push" if (command[1] or command[2]).strip(b"0") else "delete"
        self.refs[f"{kind}:{ref}"] = ref


def _text(name: bytes) -> str:
    text = name.decode(errors="surrogateescape")
    if not (text and text.isprintable() and len(text) <= MAX_NAME):
        raise Unreadable(f"a name is not plain UTF-8 text of at most {MAX_NAME:,} characters")
    return text
