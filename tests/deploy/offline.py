"""A base image and wheels made from what is installed here, so that installs need no network."""

import re
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import zipfile
from functools import cache
from importlib.metadata import distribution
from importlib.util import cache_from_source
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.programs import CHECKOUT, require

PROGRAMS = (
    "sh",
    "bash",
    "cat",
    "curl",
    "env",
    "install",
    "kill",
    "nft",
    "rm",
    "sleep",
    "systemctl",
)
SYSTEMD = "/usr/lib/systemd/systemd"
# Where they exist: what a newer systemd starts services with, and Debian's pip.
_FILES = (
    *(
        SYSTEMD,
        f"{SYSTEMD}-executor",
    ),
    sysconfig.get_config_var("WHEEL_PKG_DIR"),
)
_UNUSED = re.compile(r"/(site-packages|dist-packages|test|idlelib|config-[^/]*)$|\.opt-\d\.pyc$")


def write_base(archive):
    """A root file system with this Python, PROGRAMS, systemd, and the libraries that they link."""
    programs = {name: Path(require(name)).resolve() for name in PROGRAMS}
    programs["python3"] = Path(sys.executable).resolve()
    library = Path(sysconfig.get_path("stdlib"))
    files = {*programs.values(), *(Path(f) for f in _FILES if f and Path(f).exists())}
    linked = _linked(*files, *library.glob("lib-dynload/*.so"), *_installed_extensions())
    links = {f"/usr/local/bin/{name}": path for name, path in programs.items()}
    links |= {f"/bin/{name}": programs[name] for name in ("sh", "kill")}
    links |= {f"/usr/lib/{path.name}": path for path in linked if _placed(path) != path}
    with tarfile.open(archive, "w", dereference=True) as tar:
        for path in {library, *files, *linked}:
            tar.add(path, _placed(path), filter=lambda f: None if _UNUSED.search(f.name) else f)
        for name, target in links.items():
            if Path(name) != _placed(target):
                link = tarfile.TarInfo(name[1:])
                link.type, link.linkname = tarfile.SYMTYPE, str(_placed(target))
                tar.addfile(link)
        folder = tarfile.TarInfo("tmp")
        folder.type, folder.mode = tarfile.DIRTYPE, 0o1777
        tar.addfile(folder)


def _linked(*files):
    listed = subprocess.run(["ldd", *files], capture_output=True, text=True).stdout
    found = map(Path, re.findall(r"(/\S+) \(0x", listed))
    return {
        path.parent.resolve() / path.name if ".." in path.parts else path
        for path in found
        if not path.is_relative_to(sysconfig.get_path("platlib"))
    }


def _placed(path):
    """A private Python moves to /usr/local, since a service cannot see home folders."""
    for prefix in Path(sys.base_prefix), Path(sys.base_prefix).resolve():
        if path.is_relative_to(prefix) and prefix != Path("/usr"):
            return "/usr/local" / path.relative_to(prefix)
    return path


@cache
def _needed():
    """The distributions that the image installs, with their files."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wanted = [
        *project["build-system"]["requires"],
        *project["project"]["dependencies"],
        *chain.from_iterable(project["project"]["optional-dependencies"].values()),
    ]
    pending, found = set(map(Requirement, wanted)), {}
    while pending:
        need = pending.pop()
        found[need] = installed = distribution(need.name)
        for each in map(Requirement, installed.requires or ()):
            extras = need.extras or {""}
            applies = not each.marker or any(each.marker.evaluate({"extra": e}) for e in extras)
            if applies and each not in found:
                pending.add(each)
    return [(each, each.files) for each in {each.name: each for each in found.values()}.values()]


def _installed_extensions():
    return [file.locate() for _, files in _needed() for file in files if file.suffix == ".so"]


def write_wheels(folder):
    """They bring their bytecode, as compiling it would be half of each install's cost."""
    for installed, files in _needed():
        tag = re.findall(r"Tag: (\S+)", installed.read_text("WHEEL"))[-1]
        name = f"{re.sub(r'[-.]', '_', installed.name)}-{installed.version}-{tag}.whl"
        with zipfile.ZipFile(folder / name, "w", strict_timestamps=False) as wheel:
            for file in files:
                if file.parts[0] == ".." or file.suffix == ".pyc":
                    continue
                wheel.write(file.locate(), str(file))
                if (
                    file.suffix == ".py"
                    and (code := Path(cache_from_source(file.locate()))).exists()
                ):
                    wheel.writestr(cache_from_source(file), _unchecked(code.read_bytes()))


def _unchecked(bytecode):
    """Sets the flag of PEP 552 with which the source's time does not matter."""
    return bytecode[:4] + (1).to_bytes(4, "little") + bytecode[8:]
