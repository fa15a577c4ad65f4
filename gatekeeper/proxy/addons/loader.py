"""Loads addons, and calls the hooks of their own life. All of this runs on their thread."""

# mypy: allow-untyped-calls

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import mitmproxy.proxy.layers
import mitmproxy.proxy.server_hooks  # noqa: F401 (importing a hook lists it in all_hooks)
from mitmproxy import addonmanager, hooks, master

from gatekeeper.proxy.addons.builtin import BUILT_IN
from gatekeeper.proxy.addons.spec import AddonError, AddonSpec
from gatekeeper.proxy.addons.thread import await_if_needed

_TRAFFIC = (
    *("requestheaders", "request", "responseheaders", "response", "error"),
    *("websocket_start", "websocket_message", "websocket_end"),
)
_CALLED = ("load", "configure", "running", "done", *_TRAFFIC)
_RETIRED = ("clientconnect", "clientdisconnect", "serverconnect", "serverdisconnect")
# `update` and `add_log` serve mitmproxy's user interfaces, and decide nothing.
_NEVER_CALLED = sorted({*hooks.all_hooks, *_RETIRED} - {*_CALLED, "update", "add_log"})

Hook = Callable[..., Any]


class Addon(NamedTuple):
    """A module, or one of the objects in its `addons`."""

    spec: AddonSpec
    hooks: dict[str, Hook]


class AddonLoader:
    def __init__(self, state_dir: Path) -> None:
        self._master = master.Master(None)  # It is never run, but making it fills in `ctx`.
        self._master._legacy_log_events.uninstall()
        self._master.options.update(confdir=str(state_dir))
        # modifybody reads this option, which belongs to a part of mitmproxy that we do not load.
        self._master.options.add_option("stream_large_bodies", str, "", "")
        self._core_options = self._master.options.keys()
        self._loaded: list[tuple[AddonSpec, object]] = []

    async def load(self, spec: AddonSpec) -> None:
        if spec.path:
            module = _execute(spec.path, f"gatekeeper_addon_{len(self._loaded)}")
        else:
            source = import_module(f"mitmproxy.addons.{spec.name}")
            module = getattr(source, BUILT_IN[spec.name].class_name)()
        if getattr(module, "needs_hosts", False) and not spec.hosts:
            raise AddonError(f"it needs its hosts: --addon {spec.name}@HOST,...")
        for each in addonmanager.traverse([module]):
            self._loaded.append((spec, each))
            await _call(each, "load", addonmanager.Loader(self._master))

    def set_options(self, settings: Sequence[str]) -> None:
        options = self._master.options
        declared = options.keys() - self._core_options
        for name in (setting.partition("=")[0] for setting in settings):
            if name not in declared:
                known = ", ".join(sorted(declared)) or "none"
                raise AddonError(f"no addon declares {name!r}; they declare {known}")
        options.set(*settings)

    async def begin(self, spec: AddonSpec) -> list[Addon]:
        if spec.path is None:
            self._turn_on(BUILT_IN[spec.name].option)
        own = [each for owner, each in self._loaded if owner is spec]
        for each in own:
            await _call(each, "configure", self._master.options.keys())
        for each in own:
            await _call(each, "running")
        addons = [Addon(spec, _hooks_of(each)) for each in own]
        if not any(addon.hooks for addon in addons):
            raise AddonError("it defines no hook. An object's hooks need `addons = [TheObject()]`")
        return addons

    def _turn_on(self, option: str) -> None:
        options = self._master.options
        if options.default(option) is False:
            options.update(**{option: True})
        elif not getattr(options, option):
            raise AddonError(f"it does nothing without --addon-option {option}=...")

    def follow_options(self) -> None:
        self._master.options.changed.connect(self._configure)

    def _configure(self, updated: set[str]) -> None:
        for _, each in self._loaded:
            if hook := _hook(each, "configure"):
                hook(updated)


def _execute(path: Path, name: str) -> ModuleType:
    source = SourceFileLoader(name, str(path))
    found = spec_from_loader(name, source)
    assert found is not None
    module = sys.modules[name] = module_from_spec(found)
    # An addon may import modules beside it. Its folder comes last, and only for now, so that no
    # file there can stand in for one of ours.
    sys.path.append(folder := str(path.parent))
    try:
        source.exec_module(module)
    finally:
        sys.path.remove(folder)
    return module


def _hook(addon: object, name: str) -> Hook | None:
    found: Hook | None = getattr(addon, name, None)
    return found if callable(found) else None  # An imported module is not a hook.


async def _call(addon: object, name: str, *arguments: object) -> None:
    if hook := _hook(addon, name):
        await await_if_needed(hook(*arguments))


def _hooks_of(addon: object) -> dict[str, Hook]:
    if ignored := [name for name in _NEVER_CALLED if _hook(addon, name)]:
        raise AddonError(
            f"it defines {', '.join(ignored)}, which gatekeeper never calls. "
            f"The hooks for traffic are {', '.join(_TRAFFIC)}"
        )
    return {name: hook for name in _CALLED if (hook := _hook(addon, name))}
