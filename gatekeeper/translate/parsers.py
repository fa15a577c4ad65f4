"""Parses JSON, TOML and YAML into settings."""

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gatekeeper.policy.errors import PolicyError, Problem
from gatekeeper.policy.loading import document
from gatekeeper.policy.loading.loader import MAX_BYTES, read_file
from gatekeeper.translate.settings import Setting, fail

_YAML_DOCUMENT_START = re.compile(r"(?<=[\r\n])(?=---(?:\s|$))")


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


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("a key is given twice in one mapping")
    return found


def parse_with(parser: Callable[[str], Any], language: str, text: str, file: str) -> Setting:
    try:
        return Setting(parser(text), file)
    except SyntaxError as error:
        fail(f"{file}:{error.lineno or 1}", f"this is not valid {language}")
    except ValueError as error:
        fail(file, f"this is not valid {language}: {error}")
    except (RecursionError, MemoryError):
        fail(file, "this nests too deeply")


def from_json(text: str, file: str) -> Setting:
    decoder = json.JSONDecoder(object_pairs_hook=unique_keys)
    return parse_with(decoder.decode, "JSON", text, file)


def from_toml(text: str, file: str) -> Setting:
    return parse_with(tomllib.loads, "TOML", text, file)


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


def from_yaml_stream(text: str, file: str) -> Setting:
    """Returns the file's only document, or a list if it has several."""
    documents = []
    lines_before = 0
    for part in _YAML_DOCUMENT_START.split(text):
        try:
            documents.append(from_yaml(part, file).data)
        except PolicyError:
            # Parsing it again behind empty lines puts the file's own line numbers in the error.
            from_yaml("\n" * lines_before + part, file)
            raise
        lines_before += part.count("\n")
    documents = [each for each in documents if each is not None]
    return Setting(documents[0] if len(documents) == 1 else documents or None, file)
