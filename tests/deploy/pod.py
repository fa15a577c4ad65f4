"""Runs a pod's containers with podman, as its manifest describes them, in a lab's namespace."""

import os
from itertools import count, permutations

_numbers = count()


class Pod:
    def __init__(self, podman, node, spec, cluster):
        """Its ConfigMaps and Secrets come from the cluster."""
        self.podman, self.node, self.spec, self.cluster = podman, node, spec, cluster
        self.name = f"pod{next(_numbers)}"
        self.folder = node.lab.folder / self.name
        self.containers = {
            each["name"]: each for each in (*spec.get("initContainers", ()), *spec["containers"])
        }
        for volume in spec["volumes"]:
            self._fill(self.folder / volume["name"], volume)
        for container in self.containers.values():
            self._make_nested_mount_points(container.get("volumeMounts", ()))
        node.lab.callback(podman.remove_containers)

    def _make_nested_mount_points(self, mounts):
        """The kubelet makes them too, since a runtime cannot in a read-only volume."""
        for outer, inner in permutations(mounts, 2):
            if (below := inner["mountPath"].removeprefix(f"{outer['mountPath']}/"))[0] != "/":
                (self.folder / outer["name"] / below).mkdir(parents=True, exist_ok=True)

    def _fill(self, folder, volume):
        folder.mkdir(parents=True)
        folder.chmod(0o777 if volume.keys() & {"emptyDir", "persistentVolumeClaim"} else 0o755)
        if source := volume.get("configMap") or volume.get("secret"):
            # Links through ..data, as the kubelet lays them out.
            (folder / "..1").mkdir()
            (folder / "..data").symlink_to("..1")
            kind = "secrets" if "secret" in volume else "configmaps"
            files = self.cluster.contents(kind, source.get("name") or source["secretName"])
            for name, content in files.items():
                (folder / name).symlink_to(f"..data/{name}")
                (folder / name).write_bytes(content)
                (folder / name).chmod(source.get("defaultMode", 0o644))
                os.chown(folder / name, 0, self.spec["securityContext"].get("fsGroup", 0))

    def _arguments(self, name, args=None, more=(), image=None):
        container = self.containers[name]
        security = self.spec["securityContext"] | container["securityContext"]
        flags = [
            f"--network=ns:/proc/{self.node.pid}/ns/net",
            f"--volume={self.node.resolv_conf}:/etc/resolv.conf:ro",
            f"--user={security['runAsUser']}:{security['runAsGroup']}",
            f"--read-only={security.get('readOnlyRootFilesystem', False)}",
            "--read-only-tmpfs=false",
            *(f"--cap-drop={each}" for each in security["capabilities"]["drop"]),
            *(f"--cap-add={each}" for each in security["capabilities"].get("add", ())),
        ]
        if not security["allowPrivilegeEscalation"]:
            flags.append("--security-opt=no-new-privileges")
        for mount in container.get("volumeMounts", ()):
            mode = "ro" if mount.get("readOnly") else "rw"
            flags.append(f"--volume={self.folder / mount['name']}:{mount['mountPath']}:{mode}")
        for source in container.get("envFrom", ()):
            variables = self.cluster.contents("secrets", source["secretRef"]["name"])
            flags += (f"--env={name}={value.decode()}" for name, value in variables.items())
        flags += (
            f"--env={v['name']}={v['value']}" for v in container.get("env", ()) if "value" in v
        )
        program, *start = container.get("command", [None])
        if program:
            flags.append(f"--entrypoint={program}")
        return [*flags, *more, image or container["image"], *start, *(args or container["args"])]

    def run(self, name, *args, image=None):
        """To its end. `args` and `image` replace the manifest's."""
        return self.podman("run", "--rm", *self._arguments(name, args, image=image))

    def start(self, name, *more):
        arguments = self._arguments(name, more=more)
        command = [*self.podman.command, "run", f"--name={self.name}-{name}", *arguments]
        return self.node.lab.start(command, self.podman.env)

    def start_detached(self, name):
        self.podman("run", "--detach", f"--name={self.name}-{name}", *self._arguments(name))

    def exec(self, name, *command, **options):
        return self.podman("exec", "--interactive", f"{self.name}-{name}", *command, **options)

    def stop(self, name):
        self.podman("stop", f"{self.name}-{name}")
