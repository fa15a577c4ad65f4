"""Reads typed values from one file's YAML tree. A bad value is recorded, and reading goes on."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from gatekeeper.policy.errors import Invalid, PolicyError, Problem, did_you_mean
from gatekeeper.policy.loading.document import Node
from gatekeeper.policy.loading.params import Unset, referenced_params, substitute

MAX_PROBLEMS = 100

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_CURLY_QUOTES = tuple("\u2018\u2019\u201c\u201d\u201e\xab")
_DASH_FIX = "Put a space after a list's dash."


class Reader:
    def __init__(self, name: str, folder: Path | None, problems: list[Problem]) -> None:
        self.name = name
        self.folder = folder  # This is None for a policy that is not a file.
        self.problems = problems
        self.params: dict[str, str | None] = {}
        self.untrusted: frozenset[str] = frozenset()  # The operator did not set these params.
        self.in_source = False  # Only a secret's source may use a sandbox's labels.
        self.used_params: set[str] = set()
        # These settings do nothing, which `policy check` reports. They do not stop the loading.
        self.ignored: list[Problem] = []
        self.failures = 0

    def where(self, node: Node) -> str:
        return f"{self.name}:{node.line}" if node.line else self.name

    def problem(self, node: Node, cause: str, fix: str = "") -> None:
        self.failures += 1
        self.problems.append(Problem(self.where(node), cause, fix))
        if len(self.problems) >= MAX_PROBLEMS:
            raise PolicyError([Problem(self.name, f"stopped after {MAX_PROBLEMS} problems")])

    def no_effect(self, node: Node, cause: str, fix: str) -> None:
        self.ignored.append(Problem(self.where(node), cause, fix))

    def mapping(
        self, node: Node, what: str, keys: Collection[str], hints: Mapping[str, str] = {}
    ) -> dict[str, Node]:
        if not isinstance(node.value, dict):
            self.problem(node, f"{what} has to be a mapping", f"Its keys are: {', '.join(keys)}.")
            return {}
        if all(key in keys for key in node.value):
            return node.value
        known: dict[str, Node] = {}
        for key, value in node.value.items():
            if key.lower() not in keys:
                fix = _DASH_FIX if key.startswith("-") else hints.get(key.lower())
                fix = fix or did_you_mean(key, keys)
                self.problem(value, f"{key!r} is not a key of {what}", fix)
            elif known.setdefault(key.lower(), value) is not value:
                self.problem(value, f"the key {key.lower()!r} is repeated", "Keep one of them.")
        return known

    @staticmethod
    def items(node: Node | None) -> list[Node]:
        """Returns a list's items. A single value counts as a list of one."""
        if node is None or node.value is None:
            return []
        return node.value if isinstance(node.value, list) else [node]

    def value[T](
        self, node: Node | None, parse: Callable[[str], T], in_host: bool = False
    ) -> T | None:
        """Fills in a scalar's params and parses it. Returns None if it is absent or bad."""
        if node is None:
            return None
        text = node.value
        if not isinstance(text, str):
            if text is None:
                self.problem(node, "a value is missing here", "Write one, or remove the line.")
            else:
                found = "list" if isinstance(text, list) else "mapping"
                fix = "Check the indentation, and quote text that holds ': ' or starts with '['."
                self.problem(node, f"one value belongs here, not a {found}", fix)
            return None
        if in_host and self._mistyped(node, dash=True):
            return None
        try:
            text = text.strip()
            if "${" in text:
                self.used_params.update(referenced_params(text))
                text = substitute(text, self.params, in_host, self.in_source)
            return parse(text)
        except Invalid as error:
            self.problem(node, error.cause, error.fix)
        except Unset:
            self.failures += 1
        return None

    def values[T](
        self, node: Node | None, parse: Callable[[str], T], in_host: bool = False
    ) -> list[T]:
        # Within a real list, a dash may start a command's argument.
        items = (item for item in self.items(node) if not self._mistyped(item, dash=item is node))
        return [got for item in items if (got := self.value(item, parse, in_host)) is not None]

    def _mistyped(self, node: Node, dash: bool) -> bool:
        """Reports punctuation that was meant as YAML syntax, but became part of the text."""
        text = node.value
        if not node.plain or not isinstance(text, str):
            return False
        if dash and text.startswith("-"):
            fix = f"{_DASH_FIX} If it is part of a name, quote the name."
            self.problem(node, "this value starts with a dash", fix)
        elif text.startswith(_CURLY_QUOTES):
            self.problem(node, "this value is in curly quotes", 'Type straight ones: ".')
        else:
            return False
        return True

    def limit[T](
        self, fields: dict[str, Node], key: str, parse: Callable[[str], T]
    ) -> list[T] | None:
        """Reads a list that narrows a rule. An empty one is an error: it could mean none or all."""
        node = fields.get(key)
        if node is None:
            return None
        if not node.value:
            self.problem(node, f"{key}: is empty", "List at least one, or remove the key.")
            return None
        return self.values(node, parse)

    def is_trusted(self, node: Node | None) -> bool:
        texts = (item.value for item in self.items(node) if isinstance(item.value, str))
        return all(self.untrusted.isdisjoint(referenced_params(text)) for text in texts)

    def require_trusted(self, fields: dict[str, Node], *keys: str) -> bool:
        tainted = [key for key in keys if not self.is_trusted(fields.get(key))]
        for key in tainted:
            cause = f"{key}: cannot take a param whose value comes from the control API"
            self.problem(fields[key], cause, "Write the value in the policy.")
        return not tainted

    def path(self, text: str) -> Path:
        try:
            path = Path(text).expanduser()
        except RuntimeError:
            raise Invalid(f"there is no home folder for {text!r}") from None
        if not text or not text.isprintable():
            raise Invalid(f"{text!r} is not a file name")
        if path.is_absolute():
            return path
        if self.folder is None:
            raise Invalid(f"{text!r} is relative, and this policy is not a file", "Start at '/'.")
        return self.folder / path


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise Invalid(f"{text!r} is not true or false")
    return _BOOLEANS[text.lower()]


def one_of(*choices: str) -> Callable[[str], str]:
    known = {choice.lower(): choice for choice in choices}

    def parse(text: str) -> str:
        if text.lower() not in known:
            raise Invalid(f"{text!r} is not a value of this key", did_you_mean(text, choices))
        return known[text.lower()]

    return parse
