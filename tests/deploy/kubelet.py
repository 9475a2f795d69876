"""Runs a Pod from the API server as a real container, with what a kubelet would give it and no more."""

import base64
import os
import re

from tests.deploy.engine import podman


class Kubelet:
    def __init__(self, release, network, folder):
        self._release = release
        self._network = network
        self._folder = folder
        self._started = []

    def start(self, pod):
        name, spec = pod["metadata"]["name"], pod["spec"]
        (container,) = spec["containers"]
        identity, limits = spec["securityContext"], container["securityContext"]
        flags = [
            f"--hostname={name}",
            f"--network={self._network}",
            f"--user={identity['runAsUser']}:{identity['runAsGroup']}",
            f"--group-add={identity['fsGroup']}",
            f"--read-only={limits['readOnlyRootFilesystem']}",
            "--read-only-tmpfs=false",
            "--image-volume=ignore",
            f"--memory={_bytes(container['resources']['limits']['memory'])}",
            f"--stop-timeout={spec['terminationGracePeriodSeconds']}",
            *(f"--cap-drop={capability}" for capability in limits["capabilities"]["drop"]),
            *(f"--publish=127.0.0.1::{port['containerPort']}" for port in container.get("ports", [])),
        ]
        if not limits["allowPrivilegeEscalation"]:
            flags.append("--security-opt=no-new-privileges")
        if "subdomain" in spec:
            flags.append(f"--network-alias={spec['hostname']}.{spec['subdomain']}.{self._release.namespace}.svc")
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in container["volumeMounts"]:
            source = self._volume(pod, volumes[mount["name"]])
            flags.append(f"--volume={source}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}")
        environment = _environment(pod, container, self._release.secret_variables(pod))
        flags += [f"--env={name}={value}" for name, value in environment.items()]
        program, *args = [_expand(word, environment) for word in container["command"] + container["args"]]
        started = podman("run", "--detach", *flags, f"--entrypoint={program}", container["image"], *args)
        self._started.append(RunningPod(started.stdout.strip(), container))
        return self._started[-1]

    def finish(self, pod):
        """Runs a Job's Pod to its end, and tells the API server how it went."""
        running = self.start(pod)
        self._release.report(pod, {"phase": "Failed" if running.wait() else "Succeeded"})
        return running

    def close(self):
        for running in self._started:
            print(running.log())
            podman("rm", "--force", "--time=0", running.id)

    def _volume(self, pod, volume):
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        folder = self._folder / (claim or f"{pod['metadata']['uid']}-{volume['name']}")
        folder.mkdir(exist_ok=True)
        os.chown(folder, 0, pod["spec"]["securityContext"]["fsGroup"])
        folder.chmod(0o2770)
        for source in volume.get("projected", {}).get("sources", []):
            (secret,) = self._release.get("secrets", f"--field-selector=metadata.name={source['secret']['name']}")
            for item in source["secret"]["items"]:
                (folder / item["path"]).parent.mkdir(exist_ok=True)
                (folder / item["path"]).write_bytes(base64.b64decode(secret["data"][item["key"]]))
        return folder


class RunningPod:
    def __init__(self, id, container):
        self.id = id
        self.container = container

    def port(self, name="http"):
        (number,) = [port["containerPort"] for port in self.container["ports"] if port["name"] == name]
        return int(podman("port", self.id, number).stdout.rpartition(":")[2])

    def wait(self):
        return int(podman("wait", self.id).stdout)

    def stop(self):
        podman("stop", self.id)
        return self.wait()

    def log(self):
        done = podman("logs", self.id)
        return done.stdout + done.stderr


def _environment(pod, container, secrets):
    values = {}
    for variable in container["env"]:
        match variable:
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                value = pod["metadata"]["name"]
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                value = pod["metadata"]["labels"].get(re.fullmatch(r"metadata\.labels\['(.+)'\]", path)[1], "")
            case {"valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}:
                value = str(_bytes(container["resources"]["limits"]["memory"]))
            case {"valueFrom": {"secretKeyRef": _}}:
                value = secrets[variable["name"]]
            case _:
                value = _expand(variable["value"], values)
        values[variable["name"]] = value
    return values


def _expand(text, values):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: values.get(found[1], found[0]) if found[1] else "$", text)


def _bytes(quantity):
    return int(quantity[:-2]) * {"Mi": 2**20, "Gi": 2**30}[quantity[-2:]]
