"""Finds settings in Python and JavaScript. The code is parsed and never run."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from gatekeeper.translate.parsers import parse_with, unique_keys
from gatekeeper.translate.settings import COMPUTED, Setting, fail

MAX_CODE = 1024 * 1024  # A syntax tree takes some hundred times the memory of its text.

_JS_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?"""
    r"|`(?:\\.|[^`\\])*+`?|[\w$]+|\S",
    re.DOTALL,
)


def _check_size(text: str, file: str) -> None:
    if len(text) > MAX_CODE:
        fail(file, f"code is read up to {MAX_CODE >> 20} MiB", "Pass the policy alone.")


def from_python(text: str, file: str, names: str) -> Setting:
    """Returns what the code gives to these names, as keyword arguments, keys or variables."""
    wanted = names.split()

    def find(text: str) -> dict[str, Any]:
        given, passed_on, changed = [], [], []
        for node in ast.walk(ast.parse(text)):
            for name, value in _python_bindings(node, file):
                if name.lower() not in wanted:
                    continue
                if value is None:
                    changed.append(name.lower())
                elif isinstance(value, ast.Name) and value.id == name:
                    passed_on.append(name.lower())
                else:
                    given.append((name.lower(), _python_literal(value)))
        # A variable that is passed on without being assigned here has an unknown value.
        unassigned = dict.fromkeys(passed_on, COMPUTED)
        return unassigned | unique_keys(given) | dict.fromkeys(changed, COMPUTED)

    _check_size(text, file)
    return parse_with(find, "Python", text, file)


def _python_bindings(node: ast.AST, file: str) -> Iterator[tuple[str, ast.expr | None]]:
    """Yields each name that the node sets with its value, or with None if it may change it."""
    match node:
        case (
            ast.keyword(str(name), value)
            | ast.Assign([ast.Name(name) | ast.Subscript(_, ast.Constant(str(name)))], value)
            | ast.AnnAssign(ast.Name(name), _, ast.expr() as value)
        ):
            yield name, value
        case ast.Dict(keys, values):
            for key, value in zip(keys, values, strict=True):
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    yield key.value, value
        case ast.Attribute(ast.Name(name), attribute):
            yield from ((name, None), (attribute, None))
        case ast.Attribute(_, name) | ast.Subscript(ast.Name(name)) | ast.AugAssign(ast.Name(name)):
            yield name, None
        case ast.Call(
            ast.Name("create")
            | ast.Attribute(_, "create")
            | ast.Attribute(ast.Attribute(_, "create"), "aio"),
            keywords=keywords,
        ) if any(word.arg is None for word in keywords):
            fail(f"{file}:{node.lineno}", "** may pass network settings", "Write them out.")


def _python_literal(node: ast.expr | None) -> Any:
    """A call becomes a mapping of its keywords, with its name under "call"."""
    match node:
        case ast.Constant(value):
            return value
        case ast.List(items) | ast.Tuple(items):
            return list(map(_python_literal, items))
        case ast.Dict(keys, values) if all(isinstance(_python_literal(key), str) for key in keys):
            pairs = zip(map(_python_literal, keys), map(_python_literal, values), strict=True)
            return unique_keys(list(pairs))
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [], keywords):
            return {"call": name} | {str(w.arg): _python_literal(w.value) for w in keywords}
    return COMPUTED


def from_javascript(text: str, file: str, names: str, base_classes: str) -> Setting:
    """Returns what the code assigns to these names: true, false, strings in a list, or COMPUTED.

    They have to stand in one class, and that has to extend one of `base_classes`.
    """
    _check_size(text, file)
    tokens = [token for token in _JS_TOKEN.findall(text) if not token.startswith(("//", "/*"))]
    words = [token.lower().strip("\"'`") for token in tokens]
    wanted, bases = names.lower().split(), base_classes.lower().split()
    # A field can have a type before its "=".
    types = {":", "?", "readonly", "string", "boolean", "array", "<", ">", "[", "]"}
    found: dict[str, Any] = {}
    superclass_at: int | None = None
    owners = set()
    for at, word in enumerate(words[:-1]):
        if word == "as" and words[at - 1] in bases:
            bases.append(words[at + 1])
        elif word == "extends":
            superclass_at = at + 1
        elif word in wanted:
            end = at + 1
            while end < len(words) and words[end] in types:
                end += 1
            assigned = tokens[end : end + 1] == ["="] and word not in found
            found[word] = _js_literal(tokens, end + 1) if assigned else COMPUTED
            if found[word] is not COMPUTED:
                owners.add(superclass_at)
    if len(owners) > 1:
        fail(file, "several classes have network settings", "Pass one class at a time.")
    if any(at is not None and words[at] not in bases for at in owners):
        fail(file, "the class may inherit network settings", "Put all the fields in one class.")
    return Setting(found, file)


def _js_literal(tokens: list[str], at: int) -> Any:
    def token(index: int) -> str:
        return tokens[index] if index < len(tokens) else ";"

    value: Any = {"true": True, "false": False}.get(token(at).lower(), COMPUTED)
    if token(at) == "[":
        value = []
        while (item := token(at := at + 1)) != "]":
            if re.fullmatch(r"""(["'`])[^\\$]*\1""", item):
                value.append(item[1:-1])
            elif item != ",":
                return COMPUTED
    return value if re.fullmatch(r"[;}\w$@#]+", token(at + 1)) else COMPUTED
