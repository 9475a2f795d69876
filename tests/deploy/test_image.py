"""The image by itself."""

import json

import pytest

from tests.deploy.engine import podman
from tests.deploy.tools import REPO, python_tool, run

pytestmark = pytest.mark.containers

USES_ITS_LIBRARIES = """
import os, pathlib, rocksdict, fastavro, confluent_kafka
store = rocksdict.Rdict(os.environ["THALWEG_STATE_DIR"] + "/store")
store[b"key"] = b"value"
print(os.getuid(), store[b"key"].decode(), pathlib.Path("/source").exists())
"""


def test_hadolint_passes():
    done = run(python_tool("hadolint"), REPO / "docker" / "Dockerfile", check=False)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(("flags", "user"), [([], 10001), (["--user=54321:0"], 54321)])
def test_it_keeps_state_under_a_read_only_root_as_any_user(thalweg_image, flags, user):
    confined = ["--network=none", "--read-only", "--read-only-tmpfs=false", "--cap-drop=ALL"]
    done = podman("run", "--rm", *confined, *flags, "--entrypoint=python", thalweg_image, "-c", USES_ITS_LIBRARIES)
    assert done.stdout.split() == [str(user), "value", "False"]


def test_a_module_copied_in_is_the_app(shop_image):
    done = podman("run", "--rm", "--network=none", "--env=SHOP=tea", shop_image, "describe", "--format=json")
    assert "tea.by-product.repartition" in json.dumps(json.loads(done.stdout))
