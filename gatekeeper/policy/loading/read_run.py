"""The `run:` section."""

from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.loading.document import Node
from gatekeeper.policy.loading.params import NAME
from gatekeeper.policy.loading.reader import Reader, one_of
from gatekeeper.policy.presets import PROFILES
from gatekeeper.policy.run_section import (
    ANY_COMMAND,
    Discovery,
    RunSection,
    parse_port,
    parse_published,
)

RUN_KEYS = "home agent discover env read write hide publish host_ports args".split()


def read_run(reader: Reader, node: Node) -> RunSection:
    fields = {} if node.value is None else reader.mapping(node, "run:", RUN_KEYS)
    for key, value in fields.items():
        # A comparison for every value of the params could not tell what such a setting shares.
        if _has_param(value):
            reader.problem(value, f"{key}: takes no param", "Give that value as an option of run.")
            return RunSection()
    kinds = reader.values(fields.get("discover"), one_of(*Discovery))
    return RunSection(
        home=reader.value(fields.get("home"), _path) or "",
        agent=reader.value(fields.get("agent"), one_of(*PROFILES)) or "",
        discover=tuple(map(Discovery, kinds)),
        env=_variables(reader, fields.get("env")),
        read=tuple(reader.values(fields.get("read"), _path)),
        write=tuple(reader.values(fields.get("write"), _path)),
        hide=tuple(reader.values(fields.get("hide"), _path)),
        publish=tuple(reader.values(fields.get("publish"), parse_published)),
        host_ports=tuple(reader.values(fields.get("host_ports"), parse_port)),
        args=_arguments(reader, fields.get("args")),
        where=reader.where(node),
    )


def _has_param(node: Node) -> bool:
    if isinstance(node.value, str):
        return "${" in node.value
    inner = node.value.values() if isinstance(node.value, dict) else node.value or ()
    return any(map(_has_param, inner))


def _variables(reader: Reader, node: Node | None) -> tuple[str, ...]:
    """Reads a list of NAME or NAME=VALUE, or a mapping from names to values."""
    if node and isinstance(node.value, dict):
        values = {name: reader.value(value, str) for name, value in node.value.items()}
        items = [Node(f"{name}={value or ''}", node.line) for name, value in values.items()]
        node = Node(items, node.line)
    return tuple(reader.values(node, _variable))


def _arguments(reader: Reader, node: Node | None) -> tuple[tuple[str, str], ...]:
    """Reads a list for any command, or a mapping from commands' names to lists."""
    lists = node.value if node and isinstance(node.value, dict) else {ANY_COMMAND: node}
    return tuple((name, arg) for name, each in lists.items() for arg in reader.values(each, _text))


def _text(text: str) -> str:
    if not text.isprintable():
        raise Invalid(f"{text!r} holds a control character")
    return text


def _variable(text: str) -> str:
    if not NAME.fullmatch(text.partition("=")[0]):
        raise Invalid("an entry under env: is NAME or NAME=VALUE")
    return _text(text)


def _path(text: str) -> str:
    if not text:
        raise Invalid("a path is missing here")
    return _text(text)
