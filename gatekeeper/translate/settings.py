"""A vendor's file as a tree of settings, each of which a dialect has to account for.

A key that nobody reads may be the one that closes something. So a dialect reads each key, or
ignores it and gives the reason, and `check_all_read` stops the import at any other key.

No error repeats a value, because a value may be a secret.
"""

import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import cached_property
from typing import Any, NoReturn

from gatekeeper.policy.errors import Invalid, PolicyError, Problem
from gatekeeper.policy.loading.reader import boolean

COMPUTED = object()  # This stands for a value that only running the code would give.

_ABOUT_THE_NETWORK = re.compile(r"network|egress|outbound|firewall|internet|cidr|domain|allowlist")


# Users choose the keys of these maps, so a key there is no misplaced setting.
_USER_MAPS = frozenset(("labels", "matchlabels", "annotations", "selector", "env"))


def fail(where: str, cause: str, fix: str = "") -> NoReturn:
    raise PolicyError([Problem(where, cause, fix)]) from None


def _fold(key: str) -> str:
    return key.lower().replace("_", "")


class _KeyState(Enum):
    UNREAD = auto()
    READ = auto()  # The keys under it have to be accounted for in their turn.
    IGNORED = auto()  # Only a misplaced network setting under it stops the import.


class Setting:
    """A part of a document. Keys match in any case, so allowOut is also allow_out."""

    def __init__(
        self, data: Any, file: str, path: str = "", parent: "Setting | None" = None
    ) -> None:
        self.data = data
        self.file = file
        self.path = path
        self._state = _KeyState.UNREAD
        self._takes_other_keys = False
        self._known_keys: tuple[str, ...] = ()
        # The whole document shares this map from a key to the section where it is looked for.
        self._sections: dict[str, str] = {} if parent is None else parent._sections

    def __bool__(self) -> bool:
        return self.data is not None

    @property
    def where(self) -> str:
        return f"{self.file}: {self.path}" if self.path else self.file

    def fail(self, cause: str, fix: str = "") -> NoReturn:
        fail(self.where, cause, fix)

    def replaced(self, data: Any) -> "Setting":
        """Returns other data, such as a part of this text, with the same place in the file."""
        return Setting(data, self.file, self.path)

    def _as[T](self, kind: type[T], what: str) -> T:
        if self.data is COMPUTED:
            self.fail("the code computes this value", "Write it out.")
        if not isinstance(self.data, kind):
            found = ", not a list" if isinstance(self.data, list) else ""
            self.fail(f"{what} belongs here{found}")
        return self.data

    def _child(self, key: str, data: Any) -> "Setting":
        return Setting(data, self.file, f"{self.path}.{key}" if self.path else key, self)

    @cached_property
    def _pairs(self) -> list[tuple[str, "Setting"]]:
        mapping = self._as(dict, "a mapping") if self else {}
        return [(key, self._child(key, data)) for key, data in mapping.items()]

    @cached_property
    def _items(self) -> list["Setting"]:
        listed = self._as(list, "a list") if self else []
        return [
            Setting(item, self.file, f"{self.path}[{n}]", self) for n, item in enumerate(listed)
        ]

    @cached_property
    def _by_folded_key(self) -> dict[str, list["Setting"]]:
        found: dict[str, list[Setting]] = {}
        for key, value in self._pairs:
            found.setdefault(_fold(key), []).append(value)
        return found

    def __getitem__(self, key: str) -> "Setting":
        self._sections.setdefault(_fold(key), self.path)
        if key not in self._known_keys:
            self._known_keys += (key,)
        found = self._by_folded_key.get(_fold(key), [])
        if len(found) > 1:
            self.fail(f"{key} is given twice", "Merge the two.")
        value = found[0] if found else self._child(key, None)
        if value._state is _KeyState.UNREAD:
            value._state = _KeyState.READ
        return value

    def has(self, keys: str) -> bool:
        """Tells whether any of these keys is set. That does not count as reading it."""
        return any(any(self._by_folded_key.get(key, ())) for key in _fold(keys).split())

    def pairs(self) -> list[tuple[str, "Setting"]]:
        for _, value in self._pairs:
            value._state = _KeyState.READ
        return self._pairs

    def by_host(self) -> Iterator[tuple["Setting", "Setting"]]:
        """Reads a mapping whose keys are hosts. Errors number them, as a URL may hold a secret."""
        for number, (key, value) in enumerate(self.pairs()):
            if _fold(key) in self._sections:
                value._refuse(key, self)
            value.path = f"{self.path}[{number}]"
            yield value.replaced(key), value

    def items(self) -> list["Setting"]:
        return self._items

    def ignore(self, keys: str = "", *, because: str) -> "Setting":
        """Declares that these keys, or this whole setting, close nothing that a policy opens.

        The reason is for whoever checks the dialect against its vendor.
        """
        for value in [self[key] for key in keys.split()] if keys else [self]:
            value._state = _KeyState.IGNORED
        return self

    def ignore_other_keys(self, *, because: str) -> "Setting":
        """Declares a section that is mostly about other things, and gains keys with each release.

        An unread key there stops the import only if its name suggests a network setting.
        """
        self._takes_other_keys = True
        return self

    def inside(self, wrapper: str, *, beside: str) -> "Setting":
        """Returns the section under `wrapper`, or this one if the file holds the section alone.

        `beside` says what the wrapper's neighbours are about.
        """
        if isinstance(self.data, dict) and self.has(wrapper):
            return self.ignore_other_keys(because=beside)[wrapper]
        return self

    def needs(self, keys: str) -> "Setting":
        """Refuses a file that says nothing, because many platforms would read it as open."""
        if self.has(keys):
            return self
        for value in self._find(set(_fold(keys).split())):
            value.fail("this key is nested too deep", f"Move it to {_place(self.path)}.")
        what = f"none of {', '.join(keys.split())} is" if " " in keys else f"{keys!r} is not"
        fail(self.where, f"{what} here", "Check --from and the file.")

    def _find(self, keys: set[str]) -> Iterator["Setting"]:
        """Yields the settings with these folded keys, at any depth."""
        pending = [self]
        while pending:
            value = pending.pop()
            if isinstance(value.data, list):
                pending += value._items
            elif isinstance(value.data, dict):
                yield from (child for key, child in value._pairs if child and _fold(key) in keys)
                pending += (child for key, child in value._pairs if _fold(key) not in _USER_MAPS)

    def check_all_read(self, network_keys: str) -> None:
        """Stops at a key that the dialect has not accounted for.

        `network_keys` are those that cannot be meant for anything else, wherever they stand.
        """
        self._check(set(_fold(network_keys).split()))

    def _check(self, network_keys: set[str]) -> None:
        if self._state is _KeyState.IGNORED:
            is_user_map = _fold(self.path.rpartition(".")[2]) in _USER_MAPS
            for value in () if is_user_map else self._find(network_keys):
                value._refuse(value.path.rpartition(".")[2], None)
        elif isinstance(self.data, list):
            for item in self._items:
                item._check(network_keys)
        elif isinstance(self.data, dict):
            for key, value in self._pairs:
                if value and value._state is _KeyState.UNREAD:
                    suspect = _fold(key) in network_keys or _ABOUT_THE_NETWORK.search(_fold(key))
                    if suspect or not self._takes_other_keys:
                        value._refuse(key, self)
                    value._state = _KeyState.IGNORED
                value._check(network_keys)

    def _refuse(self, key: str, section: "Setting | None") -> NoReturn:
        expected = self._sections.get(_fold(key))
        # A place inside a list may be in another item than the one that was meant.
        if expected is not None and "[" not in expected:
            self.fail("this key is in the wrong place", f"Move it to {_place(expected)}.")
        if section is None or section._takes_other_keys:
            fix = "If it limits nothing, remove it from a copy of the file."
            self.fail("this may limit the network, and the import cannot read it here", fix)
        self.fail("this key is not known", f"The keys here: {', '.join(section._known_keys)}.")

    def text(self) -> str:
        return str(self.data) if type(self.data) is int else self._as(str, "text").strip()

    def parse[T](self, parser: Callable[[str], T], what: str) -> T:
        try:
            return parser(self.text())
        except Invalid:
            self.fail(f"this is not {what}")

    def flag(self, default: bool = False) -> bool:
        if isinstance(self.data, bool):
            return self.data
        return self.parse(boolean, "true or false") if self else default

    def word(self, *choices: str, default: str | None = None) -> str:
        word = self.text().lower() if self else default
        if word is None or word not in choices:
            self.fail(f"this has to be one of: {', '.join(choices)}")
        return word


def _place(path: str) -> str:
    return path or "the top level"
