"""Podman behind the Docker API, inside the namespaces that run.sh made, and the images that the tests run."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.deploy.tools import HERE, REPO, eventually, installed, run, serving

# Under `localhost/`, a name that is missing is never looked for in a registry.
BASE_IMAGE = "localhost/debian-python:test"
KAFKA_IMAGE = "localhost/kafka:test"
THALWEG_IMAGE = "localhost/thalweg:test"
ORDERS_IMAGE = "localhost/thalweg-orders:test"
POSTGRES_IMAGE = "localhost/postgres:test"
SHOP_IMAGE = "localhost/shop:test"

STORAGE = """
[storage]
driver = "overlay"
graphroot = "{folder}/images"
runroot = "/run/containers/storage"
"""
# runc works with either version of cgroups, and Podman's own limits are above what some hosts allow.
CONTAINERS = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
pull_policy = "never"
image_copy_tmp_dir = "{folder}"
[network]
network_backend = "netavark"
network_config_dir = "{folder}/networks"
"""


@contextmanager
def podman_service():
    installed("podman")
    folder = Path(os.environ["THALWEG_DEPLOY_SCRATCH"])
    (folder / "networks").mkdir()
    (folder / "storage.conf").write_text(STORAGE.format(folder=folder))
    (folder / "containers.conf").write_text(CONTAINERS.format(folder=folder))
    socket = folder / "podman.sock"
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("CONTAINERS_STORAGE_CONF", str(folder / "storage.conf"))
        environment.setenv("CONTAINERS_CONF", str(folder / "containers.conf"))
        environment.setenv("DOCKER_HOST", f"unix://{socket}")
        with serving(folder / "podman.log", "podman", "system", "service", "--time=0", f"unix://{socket}"):
            eventually(socket.exists, "Podman's socket")
            try:
                yield
            finally:
                # Their cgroups are the one thing that would outlast the namespaces.
                podman("rm", "--all", "--force", "--time=0", check=False)


def podman(*words, **options):
    return run("podman", *words, **options)


def import_base():
    podman("import", "--change=ENV=PATH=/usr/local/bin:/usr/bin:/bin", installed("base") / "root.tar", BASE_IMAGE)


def build_kafka():
    parts = f"--volume={installed('kafka')}:/parts:ro"
    _build(KAFKA_IMAGE, BASE_IMAGE, parts, HERE / "kafka_image")


def build_postgres():
    _build(POSTGRES_IMAGE, BASE_IMAGE, f"--volume={installed('postgres')}:/parts:ro", HERE / "postgres_image")


def build_thalweg(tag=THALWEG_IMAGE, *arguments):
    offline = [f"--volume={installed('wheels')}:/wheels:ro", "--build-arg=PIP_FIND_LINKS=/wheels"]
    dockerfile = REPO / "docker" / "Dockerfile"
    _build(tag, BASE_IMAGE, *offline, *arguments, "--build-arg=PIP_NO_INDEX=true", f"--file={dockerfile}", REPO)


def build_shop():
    _build(SHOP_IMAGE, THALWEG_IMAGE, HERE / "shop_image")


def _build(tag, base, *words):
    options = ["--pull-never", "--isolation=chroot", "--layers=false", "--format=docker"]
    podman("build", *options, f"--tag={tag}", f"--build-arg=BASE={base}", *words)
