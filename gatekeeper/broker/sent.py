"""The values that any worker has sent, so that every worker can mask them.

An origin can keep what one request gave it and show it to another, which any worker may carry.
So a value is posted before it is sent, and the board is read before a response is passed on.
"""

import fcntl
import mmap
import os
import struct
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec
from cryptography.fernet import Fernet

from gatekeeper.broker.sources import REMEMBERED, Unavailable
from gatekeeper.state import nameless_file

# A header says where the log of notes lies. It is written last, and at once, so a worker that is
# killed leaves the log as it was.
_HEADER = struct.Struct("QQQ")  # how often it has been rewritten, its start, its end
_SLACK = 256  # outdated notes that are put up with, beyond one for each that counts
_MOST = 64 * REMEMBERED  # for one topic: the workers that have been replaced count too

type _Post = tuple[int, bytes]  # by which process
type _Note = tuple[str, list[_Post]]  # all of a topic's posts, newest first


class SentSecrets:
    """Made before the workers are forked, and used by one thread in each."""

    def __init__(self) -> None:
        self._file = nameless_file("board")
        weakref.finalize(self, os.close, self._file)
        self._cipher = Fernet(Fernet.generate_key())  # off Linux, the file is on a disk
        self._read_to = _HEADER.pack(0, _HEADER.size, _HEADER.size)
        os.write(self._file, self._read_to)
        self._header = mmap.mmap(self._file, _HEADER.size, access=mmap.ACCESS_READ)
        self._posts: dict[str, list[_Post]] = {}
        self._values: dict[str, tuple[bytes, ...]] = {}
        self._notes = 0

    def topics(self) -> dict[str, tuple[bytes, ...]]:
        """The last few values from each worker. Quick, unless there is news."""
        if self._header[:] != self._read_to:
            with self._locked():
                pass
        return self._values

    def post(self, topic: str, value: bytes) -> None:
        if value in self.topics().get(topic, ()):
            return
        me = os.getpid()
        try:
            with self._locked():
                posts = [(me, value), *self._posts.get(topic, ())]
                surplus = [post for post in posts if post[0] == me][REMEMBERED:]
                self._write([(topic, [post for post in posts if post not in surplus][:_MOST])])
        except OSError as error:
            raise Unavailable(f"cannot tell the other workers of it: {error.strerror}") from None

    def drop(self, topics: Iterable[str]) -> None:
        if notes := [(topic, list[_Post]()) for topic in topics if topic in self.topics()]:
            with self._locked():
                self._write(notes)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Up to date, and alone. The kernel frees the lock of a process that dies."""
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            self._catch_up()
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)

    def _catch_up(self) -> None:
        header = self._header[:]
        edition, start, end = _HEADER.unpack(header)
        known_edition, _, known_end = _HEADER.unpack(self._read_to)
        if edition == known_edition:
            start = known_end
        else:
            self._posts, self._values, self._notes = {}, {}, 0
        for line in os.pread(self._file, end - start, start).splitlines():
            notes = msgspec.msgpack.decode(self._cipher.decrypt(line), type=list[_Note])
            self._notes += len(notes)
            for topic, posts in notes:
                self._posts[topic] = posts
                self._values[topic] = tuple(dict.fromkeys(value for _, value in posts))
                if not posts:
                    del self._posts[topic], self._values[topic]
        self._read_to = header

    def _write(self, notes: list[_Note]) -> None:
        edition, start, end = _HEADER.unpack(self._read_to)
        rewrite = self._notes > 2 * len(self._posts) + _SLACK
        notes = [*self._posts.items(), *notes] if rewrite else notes
        line = self._cipher.encrypt(msgspec.msgpack.encode(notes)) + b"\n"
        at = _HEADER.size if rewrite and _HEADER.size + len(line) <= start else end
        with open(self._file, "wb", closefd=False) as file:
            file.seek(at)
            file.write(line)
        header = _HEADER.pack(edition + rewrite, at if rewrite else start, at + len(line))
        os.pwrite(self._file, header, 0)
        os.ftruncate(self._file, at + len(line))
        self._catch_up()
