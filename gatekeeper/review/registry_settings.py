"""Finds the registries that this machine's package managers are set to use.

Each reader yields a URL as it is written, and where it is set. No reader contacts a registry.
"""

import configparser
import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

type RegistryUrls = Iterator[tuple[str, str]]
type Settings = dict[str, list[tuple[str, str]]]  # The key is the variable that carries them.

ASK_SECONDS = 10
# Asking a tool for a setting must not make it fetch another version of itself, or write a log.
_OFFLINE = {
    "GOTOOLCHAIN": "local",
    "COREPACK_ENABLE_NETWORK": "0",
    "npm_config_update_notifier": "false",
    "npm_config_logs_max": "0",
}
_URL = r"\S+://\S+"


@dataclass
class Machine:
    env: Mapping[str, str]
    home: Path
    root: Path
    project: Path | None = None  # This is read only on request, as a sandbox can write there.
    unread: list[str] = field(default_factory=list)
    trusts: Callable[[Path], bool] = lambda path: True  # Other files are not read.

    @property
    def config(self) -> Path:
        return self.named("XDG_CONFIG_HOME") or self.home / ".config"

    def named(self, variable: str, *below: str) -> Path | None:
        return Path(value, *below) if (value := self.env.get(variable)) else None

    def in_project(self, name: str) -> Path | None:
        return self.project / name if self.project else None

    def variables(self, *names: str) -> RegistryUrls:
        return ((url, name) for name in names for url in self.env.get(name, "").split())

    def files[T](self, parse: Callable[[str], T], *paths: Path | None) -> Iterator[tuple[T, str]]:
        for path in filter(None, paths):
            shown = f"~/{path.relative_to(self.home)}" if self.home in path.parents else str(path)
            try:
                if os.path.exists(path) and not self.trusts(path):
                    self.unread.append(f"{shown}, which a sandbox could have written")
                    continue
                yield parse(path.read_text(encoding="utf-8-sig")), shown
            except (FileNotFoundError, NotADirectoryError):
                pass
            except (OSError, ValueError, SyntaxError, configparser.Error):
                self.unread.append(shown)  # The error is left out, as it may quote a password.

    def ask(self, pattern: str, tool: str, *args: str) -> RegistryUrls:
        """Asks a tool for its built-in registry, which no file names."""
        if program := shutil.which(tool, path=self.env.get("PATH", "")):
            try:
                answer = subprocess.run(
                    [program, *args],
                    env={**self.env, **_OFFLINE, "COLUMNS": "1000"},
                    cwd=self.root,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    errors="replace",
                    timeout=ASK_SECONDS,
                ).stdout
            except (OSError, subprocess.TimeoutExpired):
                self.unread.append(f"the answer of {tool}")
            else:
                yield from ((url, f"{tool}'s default") for url in re.findall(pattern, answer))


def _ini(text: str) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    sections = {name.lower(): parser[name] for name in parser.sections()}
    wanted = (sections[name] for name in ("global", "install") if name in sections)
    return {key.replace("_", "-"): value for section in wanted for key, value in section.items()}


def _assignments(text: str) -> dict[str, str]:
    pairs = re.findall(r"^[ \t]*([^\s=#;]+)[ \t]*=[ \t]*(\S*)", text, re.MULTILINE)
    return {key.lower(): value.strip("\"'") for key, value in pairs}


def _values_at(data: Any, *keys: str) -> Iterator[Any]:
    """Yields the values at a path of keys, looking into any lists. "*" matches every key."""
    if isinstance(data, list):
        for item in data:
            yield from _values_at(item, *keys)
    elif not keys:
        yield data
    elif isinstance(data, dict):
        for item in data.values() if keys[0] == "*" else filter(None, [data.get(keys[0])]):
            yield from _values_at(item, *keys[1:])


def python_indexes(machine: Machine) -> RegistryUrls:
    found = _python_settings(machine)
    yield from found["PIP_INDEX_URL"] + found["UV_DEFAULT_INDEX"] or _pips_default(machine)
    yield from found["PIP_EXTRA_INDEX_URL"] + found["UV_EXTRA_INDEX_URL"]


def _python_settings(machine: Machine) -> Settings:
    etc, config = machine.root / "etc", machine.config
    settings: dict[str, list[tuple[str, str]]] = {}
    for values, origin in machine.files(
        _ini,
        *(folder / "pip.conf" for folder in (etc / "xdg/pip", etc, machine.home / ".pip")),
        machine.home / "Library/Application Support/pip/pip.conf",
        config / "pip/pip.conf",
        machine.named("VIRTUAL_ENV", "pip.conf"),
        machine.named("PIP_CONFIG_FILE"),
    ):
        settings |= {key: [(url, origin) for url in text.split()] for key, text in values.items()}
    of_pip = {
        name: list(machine.variables(name)) or settings.get(key, [])
        for name, key in (
            ("PIP_INDEX_URL", "index-url"),
            ("PIP_EXTRA_INDEX_URL", "extra-index-url"),
        )
    }
    found, extra = list(machine.variables("UV_DEFAULT_INDEX", "UV_INDEX_URL")), []
    for url, origin in machine.variables("UV_INDEX", "UV_EXTRA_INDEX_URL"):
        extra.append((re.sub(r"^[\w.-]+=", "", url), origin))
    for data, origin in machine.files(
        tomllib.loads,
        etc / "uv/uv.toml",
        config / "uv/uv.toml",
        machine.named("UV_CONFIG_FILE"),
        machine.in_project("uv.toml"),
        machine.in_project("pyproject.toml"),
    ):
        tables = [data, *_values_at(data, "tool", "uv")]
        tables += list(_values_at(tables, "pip"))
        found += [(str(url), origin) for url in _values_at(tables, "index-url")]
        extra += [(str(url), origin) for url in _values_at(tables, "extra-index-url")]
        for index in _values_at(tables, "index"):
            listed = found if any(_values_at(index, "default")) else extra
            listed += [(str(url), origin) for url in _values_at(index, "url")]
    return of_pip | {"UV_DEFAULT_INDEX": found, "UV_EXTRA_INDEX_URL": extra}


def _pips_default(machine: Machine) -> list[tuple[str, str]]:
    # Python is asked first, as pip is ten times slower to start. But that Python may have no pip.
    code = "from pip._internal.models.index import PyPI; print(PyPI.simple_url)"
    in_help = r"--index-url <url>[^(]*\(default\s+(\S+?)\)"
    found = list(machine.ask(_URL, "python3", "-I", "-c", code))
    found = found or list(machine.ask(in_help, "pip3", "download", "--help"))
    return [(url, "pip's default") for url, _ in found]


def npm_registries(machine: Machine) -> RegistryUrls:
    found = _npm_settings(machine)
    if "npm_config_registry" not in found:
        yield from machine.ask(_URL, "npm", "config", "get", "registry")
    yield from chain(*found.values())


def _npm_settings(machine: Machine) -> Settings:
    variables = {name.lower(): name for name in machine.env}
    settings: dict[str, tuple[str, str]] = {}
    for values, origin in machine.files(
        _assignments,
        machine.root / "etc/npmrc",
        machine.root / "usr/etc/npmrc",
        machine.root / "usr/local/etc/npmrc",
        machine.named(variables.get("npm_config_userconfig", "")) or machine.home / ".npmrc",
        machine.in_project(".npmrc"),
    ):
        settings |= {key: (url, origin) for key, url in values.items()}
    for found in machine.variables(variables.get("npm_config_registry", "")):
        settings["registry"] = found
    keys = (key for key in settings if re.fullmatch("(@.+:)?registry", key))
    return {f"npm_config_{key}": [settings[key]] for key in keys}


def cargo_registries(machine: Machine) -> RegistryUrls:
    home = machine.named("CARGO_HOME") or machine.home / ".cargo"
    names = [name for name in machine.env if re.fullmatch(r"CARGO_REGISTRIES_\w+_INDEX", name)]
    found = list(machine.variables(*sorted(names)))
    files = (home / "config.toml", home / "config", machine.in_project(".cargo/config.toml"))
    for data, origin in machine.files(tomllib.loads, *files):
        urls = (
            *_values_at(data, "source", "*", "registry"),
            *_values_at(data, "registries", "*", "index"),
        )
        found += [(str(url), origin) for url in urls]
    for url, origin in found:
        if url.lower().startswith("sparse+"):
            yield url[len("sparse+") :], origin
        else:
            machine.unread.append(f"a git index in {origin}")


def go_proxies(machine: Machine, ask: bool = True) -> RegistryUrls:
    file = machine.named("GOENV") or machine.config / "go/env"
    stored = [(v["goproxy"], at) for v, at in machine.files(_assignments, file) if v.get("goproxy")]
    found = list(machine.variables("GOPROXY")) or stored
    for listed, origin in found or (machine.ask(r"\S+", "go", "env", "GOPROXY") if ask else ()):
        for url in re.split("[,|]", listed):
            if url.lower() not in ("direct", "off", ""):
                yield (url if "://" in url else f"https://{url}"), origin


def settings_as_variables(machine: Machine) -> Settings:
    """Returns the registries of pip, uv, npm and Go that the user has set. No tool is asked."""
    of_go = {"GOPROXY": list(go_proxies(machine, ask=False))}
    return _python_settings(machine) | _npm_settings(machine) | of_go


def maven_repositories(machine: Machine) -> RegistryUrls:
    for root, origin in machine.files(
        lambda text: ElementTree.fromstring(text.lstrip()),
        machine.home / ".m2/settings.xml",
        machine.named("MAVEN_HOME", "conf/settings.xml") or machine.root / "etc/maven/settings.xml",
        machine.in_project("pom.xml"),
    ):
        for kind in ("mirrors", "repositories", "pluginRepositories"):
            for item in root.findall(f".//{{*}}{kind}/*"):
                url = item.findtext("{*}url", "").strip()
                if url and item.findtext("{*}blocked", "").strip().lower() != "true":
                    yield url, origin


def apt_archives(machine: Machine) -> RegistryUrls:
    folder = machine.root / "etc/apt/sources.list.d"
    one_line = re.compile(r"^[ \t]*deb(?:-src)?[ \t]+(?:\[[^\]\n]*\][ \t]*)?(\S+)", re.I | re.M)
    lists = (folder.with_suffix(""), *sorted(folder.glob("*.list")))
    for urls, origin in machine.files(one_line.findall, *lists):
        yield from ((url, origin) for url in urls)
    for text, origin in machine.files(str, *sorted(folder.glob("*.sources"))):
        for stanza in re.split(r"\n[ \t]*\n", re.sub(r"(?m)^#.*\n?", "", text)):
            uris = re.search(r"(?im)^URIs:(.*(?:\n[ \t].*)*)", stanza)
            if uris and not re.search(r"(?im)^Enabled:\s*no", stanza):
                yield from ((url, origin) for url in uris[1].split())
