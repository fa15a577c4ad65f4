"""Builds a Policy from files and flags. It follows includes, and reports all problems at once."""

import gc
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path

from gatekeeper.policy.errors import Invalid, PolicyError, Problem
from gatekeeper.policy.loading.conflicts import conflicts, overridden_inspection, unknown_secrets
from gatekeeper.policy.loading.document import Node, parse
from gatekeeper.policy.loading.file_context import INCLUDE_KEYS, FileContext, bind_params
from gatekeeper.policy.loading.params import NAME
from gatekeeper.policy.loading.read_rules import parse_private, read_allow, read_ask, read_deny
from gatekeeper.policy.loading.read_run import read_run
from gatekeeper.policy.loading.read_secrets import read_secret
from gatekeeper.policy.loading.read_tests import read_test
from gatekeeper.policy.loading.reader import MAX_PROBLEMS, Reader
from gatekeeper.policy.model import Expectation, Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.presets import preset_path
from gatekeeper.policy.run_section import RunSection
from gatekeeper.policy.secret import Secret
from gatekeeper.policy.tokens import looks_like_token

MAX_BYTES = 16 * 1024 * 1024  # This counts all files together.
MAX_INCLUDES = 256
MAX_INCLUDE_DEPTH = 16
POLICY_KEYS = ("version", "params", "include", "allow", "ask", "deny", "secrets", "run", "tests")

type Read = Callable[[Path], bytes]


def read_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def load(
    path: Path,
    params: Mapping[str, str | None] = {},
    read: Read = read_file,
    spare_params: bool = False,
    untrusted: bool = False,
    ignored: list[Problem] | None = None,
) -> Policy:
    """`read` fetches the file and its includes, but not presets.

    `spare_params` is for params that are shared among files: this one need not take them all.
    `untrusted` params cannot choose an include, a secret's source or hosts, or a private range.
    They are a gateway's, so `run:` is refused with them.
    `ignored` receives the settings that do nothing, and that leave no trace in the Policy.
    """
    return Loader(read).load(path, params, spare_params, untrusted, ignored)


def declared_params(path: Path, read: Read = read_file) -> tuple[str, ...]:
    """Returns the names under a file's `params:`. Its problems are left for `load` to report."""
    with suppress(OSError, PolicyError):
        root = parse(read(path), str(path), []).value
        fields = {key.lower(): node for key, node in root.items()} if isinstance(root, dict) else {}
        nodes = Reader.items(fields.get("params"))
        return tuple(node.value.strip() for node in nodes if isinstance(node.value, str))
    return ()


def loads(text: str, name: str = "policy", params: Mapping[str, str] = {}) -> Policy:
    loader = Loader(read_file)
    with loader.loading():
        data = text.encode(errors="surrogatepass")
        loader.document(data, name, None, FileContext(name, dict(params)))
        return loader.finish()


def compose(
    file: Path | None,
    params: Mapping[str, str],
    allow: Sequence[str],
    secrets: Sequence[str],
    read: Read = read_file,
) -> Policy:
    """Loads a file, and adds the flags --allow HOST and --secret NAME@HOST to it."""
    loader = Loader(read)
    with loader.loading():
        if file is not None:
            loader.file(Path(file), str(file), FileContext(str(file), dict(params)), read)
        elif params:
            loader.problems.append(Problem("--param", "there is no policy file to take it"))
        loader.flags(allow, secrets)
        return loader.finish()


class Loader:
    """Loads once. `template` overrides the steps whose results can be kept for the next time."""

    def __init__(self, read: Read) -> None:
        self.read = read
        self.real_path: Callable[[Path], str] = os.path.realpath
        self.preset_path: Callable[[str], Path] = preset_path
        self.read_preset: Read = read_file
        self.problems: list[Problem] = []
        self.ignored: list[Problem] = []
        self.allow: list[Rule] = []
        self.inspected: list[Rule] = []  # These allows say `tls: inspect`.
        self.ask: list[Rule] = []
        self.deny: list[Rule] = []
        self.secrets: list[Secret] = []
        self.secret_names: set[str] = set()  # This includes the secrets that have problems.
        self.run = RunSection()
        self.tests: list[Expectation] = []
        self.files: dict[Path, None] = {}
        self.seen: set[Hashable] = set()
        self.size = 0

    @contextmanager
    def loading(self) -> Iterator[None]:
        # Loading makes no garbage, yet the collector's passes would take a third of the time.
        # If it is already off, another thread is loading, and that thread will turn it on again.
        if collects := gc.isenabled():
            gc.disable()
        try:
            yield
        except PolicyError as error:
            raise PolicyError(dict.fromkeys(self.problems + error.problems), self.files) from None
        finally:
            if collects:
                gc.enable()

    def load(
        self,
        path: Path,
        params: Mapping[str, str | None],
        spare_params: bool = False,
        untrusted: bool = False,
        ignored: list[Problem] | None = None,
    ) -> Policy:
        context = FileContext(
            str(path), dict(params), frozenset(params if untrusted else ()), spare=spare_params
        )
        with self.loading():
            self.file(Path(path), str(path), context, self.read)
            if untrusted and self.run:
                cause = (
                    "run: describes the sandbox of `gatekeeper run`, which a gateway does not make"
                )
                fix = "Remove it, or the profile that brings it."
                self.problems.append(Problem(self.run.where, cause, fix))
            if ignored is not None:
                ignored += (*self.ignored, *overridden_inspection(self.inspected, self.allow))
            return self.finish()

    def parse(self, data: bytes, name: str) -> Node:
        return parse(data, name, self.problems)

    def section[T](self, key: str, node: Node | None, read: Callable[[Node], T | None]) -> list[T]:
        return list(filter(None, map(read, Reader.items(node))))

    def read_allow(self, reader: Reader, context: FileContext, node: Node) -> Rule | None:
        rule = read_allow(reader, node, context.private)
        if rule and _sets_tls(node) and not rule.passthrough:
            self.inspected.append(rule)
        return rule

    def read_secret(self, reader: Reader, name: str, node: Node) -> Secret | None:
        return read_secret(reader, name, node)

    def conflicts(self) -> Iterator[Problem]:
        return conflicts(self.allow, self.deny, self.secrets)

    def _ask_conflicts(self, policy: Policy) -> Iterator[Problem]:
        """An approved tcp:// connection hides as much as an allowed one."""
        if opaque := [rule for rule in self.ask if rule.opaque]:
            mirrors = [rule for rule in policy.allow if rule.forward]
            yield from conflicts([*opaque, *mirrors], policy.deny, self.secrets)

    def finish(self) -> Policy:
        self.problems += islice(self.conflicts(), MAX_PROBLEMS)
        self.problems += islice(unknown_secrets(self.tests, self.secret_names), MAX_PROBLEMS)
        if self.problems:
            raise PolicyError(self.problems)
        policy = self.build()
        if problems := list(islice(self._ask_conflicts(policy), MAX_PROBLEMS)):
            raise PolicyError(problems)
        return policy

    def build(self) -> Policy:
        return Policy(
            self.allow, self.deny, self.secrets, self.tests, self.files, self.run, ask=self.ask
        )

    def flags(self, allow: Sequence[str], secrets: Sequence[str]) -> None:
        reader = Reader("--allow", None, self.problems)
        self.allow += filter(None, (read_allow(reader, Node(host, 0)) for host in allow))
        reader = Reader("--secret", None, self.problems)
        hosts: dict[str, list[Node]] = {}
        for flag in secrets:
            name, at, host = flag.partition("@")
            if at and _names_a_variable(name):
                hosts.setdefault(name, []).append(Node(host, 0))
            else:
                fix = "NAME is the variable that holds the secret, never its value."
                reader.problem(Node(None, 0), "this flag takes NAME@HOST", fix)
        for name, nodes in hosts.items():
            fields = {"from": Node(f"env:{name}", 0), "hosts": Node(nodes, 0)}
            self.secret(reader, name, Node(fields, 0))

    def secret(self, reader: Reader, name: str, node: Node) -> None:
        repeated = name in self.secret_names
        self.secret_names.add(name)
        if secret := self.read_secret(reader, name, node):
            # A profile's optional secret gives way to a later one of the same name.
            if repeated:
                self.secrets = [s for s in self.secrets if not (s.optional and s.name == name)]
            self.secrets.append(secret)

    def file(self, path: Path, name: str, context: FileContext, read: Read) -> None:
        self.files[path] = None
        real = self.real_path(path)
        if real in context.chain:
            cycle = " -> ".join(Path(each).name for each in (*context.chain, real))
            self.problems.append(Problem(context.where, f"the includes form a cycle: {cycle}"))
            return
        key = (real, frozenset(context.params.items()), context.untrusted, context.private)
        if key in self.seen:
            return
        self.seen.add(key)
        if len(self.seen) > MAX_INCLUDES + 1 or len(context.chain) > MAX_INCLUDE_DEPTH:
            cause = f"a policy has at most {MAX_INCLUDES} includes, {MAX_INCLUDE_DEPTH} deep"
            raise PolicyError([Problem(context.where, cause)])
        try:
            data = read(path)
        except OSError as error:
            what = str(path) if context.included else "the file"
            cause = f"cannot read {what}: {error.strerror or error}"
            self.problems.append(Problem(context.where, cause))
            return
        self.document(data, name, path.parent, context._replace(chain=(*context.chain, real)))

    def document(self, data: bytes, name: str, folder: Path | None, context: FileContext) -> None:
        self.size += len(data)
        if self.size > MAX_BYTES:
            cause = f"a policy and its includes are at most {MAX_BYTES >> 20} MiB together"
            raise PolicyError([Problem(name, cause)])
        try:
            root = self.parse(data, name)
        except PolicyError as error:
            self.problems += error.problems
            return
        reader = Reader(name, folder, self.problems)
        fields = {} if root.value is None else reader.mapping(root, "a policy", POLICY_KEYS)
        reader.value(fields.get("version"), _version)
        bind_params(reader, fields.get("params"), context)
        for node in reader.items(fields.get("include")):
            self.include(reader, node, context)
        one_allow = partial(self.read_allow, reader, context)
        self.allow += self.section("allow", fields.get("allow"), one_allow)
        one_ask = partial(read_ask, reader, private=context.private)
        self.ask += self.section("ask", fields.get("ask"), one_ask)
        self.deny += self.section("deny", fields.get("deny"), partial(read_deny, reader))
        secrets = fields.get("secrets")
        if secrets and isinstance(secrets.value, dict):
            for secret_name, node in secrets.value.items():
                self.secret(reader, secret_name, node)
        elif secrets and secrets.value:
            fix = "Write NAME: {from: env:NAME, hosts: [HOST]}, without a '-'."
            reader.problem(secrets, "secrets: has to be a mapping", fix)
        if "run" in fields:
            self.run = self.run.extended(read_run(reader, fields["run"]))
        tests = self.section("tests", fields.get("tests"), partial(read_test, reader))
        if not context.included:  # An included file's tests describe that file alone.
            self.tests += tests
        for param in sorted(reader.params.keys() - reader.used_params):
            fix = f"Write ${{{param}}} where it belongs, or remove it."
            reader.no_effect(fields["params"], f"the param {param!r} is never used", fix)
        self.ignored += reader.ignored

    def include(self, reader: Reader, node: Node, context: FileContext) -> None:
        if isinstance(node.value, dict):
            fields = node.value
        else:
            is_file = isinstance(node.value, str) and any(char in node.value for char in "./")
            fields = {"file" if is_file else "preset": node}
        if ("preset" in fields) == ("file" in fields):
            fix = "Write {preset: NAME} or {file: PATH}, with its params beside it."
            reader.problem(node, "an include names one preset or one file", fix)
            return
        if not reader.require_trusted(fields, *INCLUDE_KEYS):
            return
        params = {k: reader.value(v, str) for k, v in fields.items() if k not in INCLUDE_KEYS}
        private = granted = tuple(reader.values(fields.get("private"), parse_private))
        if any("${" in value.value for value in fields.values() if isinstance(value.value, str)):
            private += context.private  # The grant follows a URL that is passed on.
        untrusted = frozenset(name for name in params if not reader.is_trusted(fields[name]))
        inner = FileContext(
            reader.where(node), params, untrusted, private, context.chain, included=True
        )
        if path := reader.value(fields.get("preset"), self.preset_path):
            self.file(path, f"preset:{path.stem}", inner, self.read_preset)
        elif path := reader.value(fields.get("file"), reader.path):
            self.file(path, str(path), inner, self.read)
        if granted and not any(set(granted) <= set(rule.private) for rule in reversed(self.allow)):
            cause = "private: goes to the included rules whose host is a param, and there is none"
            reader.no_effect(fields["private"], cause, "Put it on a rule of your own.")


def _sets_tls(node: Node) -> bool:
    return isinstance(node.value, dict) and "tls" in map(str.lower, node.value)


def _names_a_variable(text: str) -> bool:
    """Rejects a token that was typed in place of a name, since messages repeat the name."""
    usual = len(text) < 20 or (text.isupper() and "_" in text) or text in os.environ
    return bool(NAME.fullmatch(text)) and (usual or not looks_like_token(text))


def _version(text: str) -> int:
    if text != "1":
        raise Invalid(
            f"version {text!r} is not one that this gatekeeper reads", "Write version: 1."
        )
    return 1
