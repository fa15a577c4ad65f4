"""Parses YAML into a tree of text, lists and mappings, each with its line number.

The tree is built from the parser's events, so that size and nesting are bounded as they grow. Every
scalar stays text: the key says what it means, and `no` or `1.10` never turn into something else.
"""

import re
from functools import cached_property
from typing import Any

import yaml

from gatekeeper.policy.errors import PolicyError, Problem

MAX_DEPTH = 16
MAX_TEXT = 4096
MAX_ALIASED = 1_000_000  # Aliases may add this many characters to one file.

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_BARE_STAR = re.compile(r"(?:^\s*+-\s++|:\s++|[\[,]\s*+)(\*(?![\w-]++(?:[\s,\]}]|$))[^\s,\]}]*)")
_TIGHT_DASH = re.compile(r"\s*+-[^\s-]")
_SECOND_COLON = re.compile(r"\w:\s++(\w++:)\s")
# This matches a line that was meant as a list's item, or as a key that narrows a rule.
_ENTRY = re.compile(
    rb"\s*+(?:-\s*+(?:\{|host:|(?P<bare>(?=\S*[./*])\S++)\s*+(?:#|$))"
    rb"|(?:deny|except|ports|methods|paths|websocket|foreign_credentials|git|graphql|mcp|llm"
    rb"|forward):(?!//|\s++[a-z](?-i:[a-z]*+) ++\w))",  # A URL or a sentence is not such a key.
    re.IGNORECASE,
)


class Node:
    __slots__ = ("line", "plain", "value")

    def __init__(
        self, value: "str | list[Node] | dict[str, Node] | None", line: int, plain: bool = False
    ) -> None:
        self.value = value
        self.line = line  # For a value in a mapping, this is the line of its key.
        self.plain = plain  # The text was written without quotes.


class _FatalProblem(Exception):
    """Reading cannot go on. Its arguments are the line, the cause and the fix."""


def parse(data: bytes, name: str, problems: list[Problem]) -> Node:
    """Adds what can be read past to `problems`, and raises PolicyError for the rest."""
    parser = yaml.CSafeLoader(data)
    try:
        return _TreeBuilder(parser, data, name, problems).document()
    except _FatalProblem as stop:
        line, cause, fix = stop.args
        raise PolicyError([Problem(f"{name}:{line}", cause, fix)]) from None
    except yaml.MarkedYAMLError as error:
        raise PolicyError(_explain(error, data, name)) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        cause = f"this is not UTF-8 text ({error.reason})"
        raise PolicyError([Problem(f"{name}:{line}", cause, "Save the file as UTF-8.")]) from None
    finally:
        parser.dispose()


class _TreeBuilder:
    def __init__(self, parser: Any, data: bytes, name: str, problems: list[Problem]) -> None:
        self._next = parser.get_event
        self._data = data
        self._name = name
        self._problems = problems
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._aliased = 0

    def document(self) -> Node:
        root = Node(None, 1)
        while type(event := self._next()) is not yaml.StreamEndEvent:
            if type(event) is yaml.DocumentStartEvent:
                node = self._node(self._next(), 1)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise _FatalProblem(
                        node.line, "a second YAML document starts here", "Use include:."
                    )
        return root

    def _node(self, event: Any, depth: int, is_reason: bool = False) -> Node:
        kind, line = type(event), event.start_mark.line + 1
        if kind is yaml.AliasEvent:
            return self._alias(event.anchor, line)
        if event.tag is not None:
            raise _FatalProblem(
                line, f"YAML reads {event.tag!r} as a tag", "To exclude a host, use deny:."
            )
        aliased_before = self._aliased
        if kind is yaml.ScalarEvent:
            text = event.value
            if len(text) > MAX_TEXT:
                raise _FatalProblem(line, f"a value has at most {MAX_TEXT} characters", "")
            node = Node(None if text in _NULLS and not event.style else text, line, not event.style)
            # Other quoted text is not checked, since it may be a login file with its own keys.
            if event.end_mark.line >= line and (node.plain or is_reason):
                self._check_continuation(line, event.end_mark, event.style in ("|", ">"))
            end = event
        elif depth > MAX_DEPTH:
            raise _FatalProblem(line, f"a policy nests at most {MAX_DEPTH} levels deep", "")
        elif kind is yaml.SequenceStartEvent:
            items = []
            while type(end := self._next()) is not yaml.SequenceEndEvent:
                items.append(self._node(end, depth + 1))
            node = Node(items, line)
        else:
            pairs: dict[str, Node] = {}
            while type(end := self._next()) is not yaml.MappingEndEvent:
                key = self._node(end, depth + 1)
                is_reason = isinstance(key.value, str) and key.value.lower() == "reason"
                self._pair(pairs, key, self._node(self._next(), depth + 1, is_reason))
            node = Node(pairs, line)
        if event.anchor is not None:
            size = end.end_mark.index - event.start_mark.index + self._aliased - aliased_before
            self._anchors[event.anchor] = node, size
        return node

    @cached_property
    def _lines(self) -> list[bytes]:
        return self._data.splitlines()

    def _check_continuation(self, first: int, end: Any, is_block: bool) -> None:
        """A line that is indented too far, or follows an open quote, joins the text above it."""
        for number, text in enumerate(self._lines[first : end.line + bool(end.column)], first + 1):
            # A block may hold prose that lists hosts, so such lines are accepted there.
            if (entry := _ENTRY.match(text)) and not (is_block and entry["bare"]):
                cause = f"YAML reads this line as more of the text on line {first}"
                fix = "Indent it less, or close the quote above."
                fix += " For text with a list, write reason: |." if entry["bare"] else ""
                self._problems.append(Problem(f"{self._name}:{number}", cause, fix))
                return

    def _pair(self, pairs: dict[str, Node], key: Node, value: Node) -> None:
        if not isinstance(key.value, str):
            raise _FatalProblem(key.line, "a key has to be text", "Put the value in quotes.")
        if key.value in pairs:
            cause = f"the key {key.value!r} is already on line {pairs[key.value].line}"
            self._problems.append(Problem(f"{self._name}:{key.line}", cause, "Merge the two."))
        else:
            value.line = key.line
            pairs[key.value] = value

    def _alias(self, anchor: str, line: int) -> Node:
        if anchor not in self._anchors:
            raise _FatalProblem(
                line, f"YAML reads *{anchor} as an alias, and there is none", "Quote it."
            )
        node, size = self._anchors[anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED:
            raise _FatalProblem(line, f"aliases expand to more than {MAX_ALIASED:,} characters", "")
        return Node(node.value, line, node.plain)


def _explain(error: yaml.MarkedYAMLError, data: bytes, name: str) -> list[Problem]:
    lines = data.decode(errors="replace").split("\n")
    at = error.problem_mark.line if error.problem_mark else 0
    if "alias" in (error.context or ""):
        cause = "YAML reads a value that starts with * as an alias"
        stars = [
            Problem(f"{name}:{number}", cause, f'Quote it: "{star[:MAX_TEXT]}".')
            for number, line in enumerate(lines[at : at + 1000], at + 1)
            for star in _BARE_STAR.findall(line[:MAX_TEXT].partition("#")[0])
        ]
        return stars or [Problem(f"{name}:{at + 1}", cause, "Quote it.")]
    line = lines[at] if at < len(lines) else ""
    # The parser notices a no-break space only on a later line, if at all.
    pasted = [n for n, text in enumerate(lines[: at + 1], 1) if "\xa0" in text.partition("#")[0]]
    near = (error.context_mark.line if error.context_mark else at, at - 1, at)
    dashed = [n for n in near if 0 <= n < len(lines) and _TIGHT_DASH.match(lines[n])]
    ended = [n for n, text in enumerate(lines[:at], 1) if text.rstrip() == "..."]
    if ended:
        fix = f"The `...` on line {ended[0]} ends the policy: move it to the last line."
    elif pasted:
        fix = f"Line {pasted[-1]} has a no-break space: type a plain one."
    elif line.lstrip("\ufeff").startswith("```"):
        fix = "Remove the ``` lines of Markdown."
    elif "\t" in line:
        fix = "Indent with spaces, not tabs."
    elif dashed:
        fix = f"Line {dashed[0] + 1} needs a space after its dash."
    elif colon := _SECOND_COLON.search(line[:MAX_TEXT]):
        fix = f"Remove the space after {colon[1]!r}, or put the value in quotes."
    elif "${" in line:
        fix = "Inside [...] or {...}, quote a value that holds ${...}."
    elif "::" in line:
        fix = "Quote an IPv6 address."
    else:
        fix = "Check the indentation, brackets and quotes."
    cause = f"this is not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f", {error.context} from line {error.context_mark.line + 1}"
    return [Problem(f"{name}:{at + 1}", cause, fix)]
