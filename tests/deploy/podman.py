"""Podman, standing in for Docker, with a store of its own.

No container here joins or changes this machine's network, and no registry is known.
"""

import shlex

from tests.deploy.files import run
from tests.deploy.offline import write_base
from tests.docs.manual import documented
from tests.support.programs import CHECKOUT, SEARCH_PATH, require
from tests.support.waiting import wait_for

IMAGE = "gatekeeper:0.2.0"
SETTINGS = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
netns = "none"
http_proxy = false
volumes = ["{wheels}:/wheels:ro"]
[network]
network_config_dir = "{folder}/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
compat_api_enforce_docker_hub = false
events_logger = "file"
tmp_dir = "{folder}/tmp"
"""


class Podman:
    def __init__(self, folder, wheels):
        require("runc")
        folder.mkdir(0o700)
        self.folder, self.pip_conf = folder, folder / "pip.conf"
        (folder / "containers.conf").write_text(SETTINGS.format(folder=folder, wheels=wheels))
        (folder / "registries.conf").touch()
        self.pip_conf.write_text("[global]\nno-index = true\nfind-links = /wheels\ncompile = no\n")
        self.env = {
            "PATH": SEARCH_PATH,
            "HOME": str(folder),
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
            "BUILDAH_LAYERS": "false",
        }
        self._program = [require("podman"), f"--root={folder}/store", f"--runroot={folder}/run"]
        # Even tidying up can change firewall rules, so each call has a namespace to do that in.
        self.command = [require("unshare"), "--net", *self._program]

    def serve_in(self, node):
        """Starts Docker's API, with its bridges and rules made in the node. Returns its URL."""
        socket = self.folder / f"api-{node.pid}.sock"
        enter = ["nsenter", f"--net=/proc/{node.pid}/ns/net", *self._program]
        node.lab.start([*enter, "system", "service", "--time=0", f"unix://{socket}"], self.env)
        wait_for(socket.exists)
        return f"unix://{socket}"

    def __call__(self, *arguments, **options):
        return run(*self.command, *arguments, env=self.env, **options)

    def remove_containers(self):
        self("rm", "--all", "--force", "--time=0")

    def build(self):
        """By the manual's command, with its option for a mirror."""
        write_base(self.folder / "base.tar")
        path = "--change=ENV PATH=/usr/local/bin"
        self("import", path, self.folder / "base.tar", "python:3.13-slim")
        self("tag", "python:3.13-slim", "python:3.13")
        _, *options, context = shlex.split(documented("docker build"))
        self(*options, f"--secret=id=pip,src={self.pip_conf}", context, cwd=CHECKOUT, timeout=600)
