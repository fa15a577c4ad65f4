"""Vendors' files as data. Nothing in them is run, and no error repeats a value: it may be a key."""

import ast
import json
import re
import tomllib
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from gatekeeper.policy.errors import Invalid, PolicyError, Problem
from gatekeeper.policy.loading import document
from gatekeeper.policy.loading.loader import MAX_BYTES, read_file
from gatekeeper.policy.loading.reader import boolean

MAX_CODE = 1024 * 1024  # a syntax tree takes some hundred times the memory of its text
COMPUTED = object()  # stands for a value that only running the code would give

_JS_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?"""
    r"|`(?:\\.|[^`\\])*+`?|[\w$]+|\S",
    re.DOTALL,
)


def fail(where: str, cause: str, fix: str = "") -> NoReturn:
    raise PolicyError([Problem(where, cause, fix)]) from None


def read_text(path: Path) -> str:
    try:
        data = read_file(path)
        if len(data) > MAX_BYTES:
            fail(str(path), f"the file is larger than {MAX_BYTES >> 20} MiB")
        return data.decode("utf-8-sig")
    except OSError as error:
        fail(str(path), f"cannot read the file: {error.strerror}")
    except UnicodeError:
        fail(str(path), "this is not UTF-8 text", "Save the file as UTF-8.")


def _fold(key: str) -> str:
    return key.lower().replace("_", "")


class Setting:
    """A part of a document. Keys match in any case, so allowOut is also allow_out."""

    def __init__(self, data: Any, file: str, path: str = "") -> None:
        self.data = data
        self.file = file
        self.path = path

    def __bool__(self) -> bool:
        return self.data is not None

    @property
    def where(self) -> str:
        return f"{self.file}: {self.path}" if self.path else self.file

    def fail(self, cause: str, fix: str = "") -> NoReturn:
        fail(self.where, cause, fix)

    def _as[T](self, kind: type[T], what: str) -> T:
        if self.data is COMPUTED:
            self.fail("the code computes this value", "Write it out.")
        if not isinstance(self.data, kind):
            self.fail(f"{what} belongs here")
        return self.data

    def _child(self, key: str, data: Any) -> "Setting":
        return Setting(data, self.file, f"{self.path}.{key}" if self.path else key)

    def pairs(self) -> list[tuple[str, "Setting"]]:
        mapping = self._as(dict, "a mapping") if self else {}
        return [(key, self._child(key, data)) for key, data in mapping.items()]

    def by_host(self) -> Iterator[tuple["Setting", "Setting"]]:
        """A mapping from hosts. A key is located by number, as it is yet to be checked."""
        for number, (key, value) in enumerate(self.pairs()):
            path = f"{self.path}[{number}]"
            yield Setting(key, self.file, path), Setting(value.data, self.file, path)

    @cached_property
    def _folded(self) -> dict[str, list["Setting"]]:
        found: dict[str, list[Setting]] = {}
        for key, value in self.pairs():
            found.setdefault(_fold(key), []).append(value)
        return found

    def __getitem__(self, key: str) -> "Setting":
        found = self._folded.get(_fold(key), [])
        if len(found) > 1:
            self.fail(f"{key} is given twice", "Merge the two.")
        return found[0] if found else self._child(key, None)

    def inside(self, *wrappers: str) -> "Setting":
        """The policy, whether the file holds it alone or within these keys."""
        value = self
        for key in wrappers:
            if isinstance(value.data, dict) and (inner := value[key]):
                value = inner
        return value

    def only(self, keys: str) -> "Setting":
        """Refuses other keys: one that is misspelt, or new, may be what closes something."""
        known = _fold(keys).split()
        for key, (value, *_) in self._folded.items():
            if key not in known:
                value.fail("this key is not known", f"The keys here: {', '.join(keys.split())}.")
        return self

    def needs(self, keys: str) -> "Setting":
        """Refuses a file that says nothing: many platforms would read it as open."""
        if not any(self[key] for key in keys.split()):
            what = f"none of {', '.join(keys.split())} is" if " " in keys else f"{keys!r} is not"
            self.fail(f"{what} here", "Check --from and the file.")
        return self

    def items(self) -> list["Setting"]:
        listed = self._as(list, "a list") if self else []
        return [Setting(data, self.file, f"{self.path}[{n}]") for n, data in enumerate(listed)]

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


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("a key is given twice in one mapping")
    return found


def _parsed(parser: Callable[[str], Any], language: str, text: str, file: str) -> Setting:
    try:
        return Setting(parser(text), file)
    except SyntaxError as error:
        fail(f"{file}:{error.lineno or 1}", f"this is not valid {language}")
    except ValueError as error:
        fail(file, f"this is not valid {language}: {error}")
    except (RecursionError, MemoryError):
        fail(file, "this nests too deeply")


def from_json(text: str, file: str) -> Setting:
    return _parsed(lambda text: json.loads(text, object_pairs_hook=_unique), "JSON", text, file)


def from_toml(text: str, file: str) -> Setting:
    return _parsed(tomllib.loads, "TOML", text, file)


def to_json(data: object) -> str:
    return json.dumps(data, indent=2) + "\n"


def from_yaml(text: str, file: str) -> Setting:
    def plain(node: document.Node) -> Any:
        if isinstance(node.value, dict):
            return {key: plain(item) for key, item in node.value.items()}
        return list(map(plain, node.value)) if isinstance(node.value, list) else node.value

    problems: list[Problem] = []
    root = document.parse(text.encode(), file, problems)
    if problems:
        raise PolicyError(problems)
    return Setting(plain(root), file)


def _check_size(text: str, file: str) -> None:
    if len(text) > MAX_CODE:
        fail(file, f"code is read up to {MAX_CODE >> 20} MiB", "Pass the policy alone.")


def from_python(text: str, file: str, names: str) -> Setting:
    """What the code gives to these names, as keyword arguments or variables."""

    def given(text: str) -> dict[str, Any]:
        found = []
        for node in ast.walk(ast.parse(text)):
            match node:
                case (
                    ast.keyword(str(name), value)
                    | ast.Assign([ast.Name(name)], value)
                    | ast.AnnAssign(ast.Name(name), _, ast.expr() as value)
                ) if name.lower() in names.split():
                    passed_on = isinstance(value, ast.Name) and value.id == name
                    found += [] if passed_on else [(name.lower(), _literal(value))]
        return _unique(found)

    _check_size(text, file)
    return _parsed(given, "Python", text, file)


def _literal(node: ast.expr | None) -> Any:
    """A call becomes a mapping of its keywords, with its name under "call"."""
    match node:
        case ast.Constant(value):
            return value
        case ast.List(items) | ast.Tuple(items):
            return list(map(_literal, items))
        case ast.Dict(keys, values) if all(isinstance(_literal(key), str) for key in keys):
            return _unique([(_literal(k), _literal(v)) for k, v in zip(keys, values, strict=True)])
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [], keywords):
            return {"call": name, **{str(word.arg): _literal(word.value) for word in keywords}}
    return COMPUTED


def from_javascript(text: str, file: str, names: str) -> Setting:
    """What the code assigns to these names: true, false, lists of strings, or COMPUTED."""
    _check_size(text, file)
    tokens = [token for token in _JS_TOKEN.findall(text) if not token.startswith(("//", "/*"))]
    wanted = names.lower().split()
    # A field can have a type before its "=".
    types = {":", "?", "readonly", "string", "boolean", "array", "<", ">", "[", "]"}
    found: dict[str, Any] = {}
    for at, token in enumerate(tokens):
        if (name := token.lower()) in wanted:
            end = at + 1
            while end < len(tokens) and tokens[end].lower() in types:
                end += 1
            assigned = tokens[end : end + 1] == ["="] and name not in found
            found[name] = _js_literal(tokens, end + 1) if assigned else COMPUTED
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
