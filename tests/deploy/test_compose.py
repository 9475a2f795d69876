"""The Compose file, as a newcomer would use it."""

import json

import pytest

from tests.deploy.shop import get
from tests.deploy.tools import REPO, eventually, kubernetes_tool, run

pytestmark = pytest.mark.containers

PAGE_PORT = 8080


@pytest.fixture
def compose(thalweg_image, kafka_image, monkeypatch):
    monkeypatch.setenv("THALWEG_IMAGE", thalweg_image)
    monkeypatch.setenv("THALWEG_KAFKA_IMAGE", kafka_image)
    command = [kubernetes_tool("docker-compose"), "--file", REPO / "docker" / "compose.yaml"]
    yield lambda *words: run(*command, *words).stdout
    print(run(*command, "logs", "--tail=30", check=False).stdout)
    run(*command, "down", "--volumes", "--timeout=0", check=False)


def instances():
    status, body = get(PAGE_PORT, "/status")
    return len(json.loads(body)["workers"]) if status == 200 else 0


def test_it_comes_up_produces_results_and_scales(compose):
    compose("up", "--detach", "--no-build")
    eventually(lambda: instances() == 2, "two instances")
    assert "<html" in get(PAGE_PORT, "/")[1]

    def products_counted():
        lines = compose("exec", "--no-tty", "page", "thalweg", "tail", "click-counts")
        return {result["key"] for result in map(json.loads, lines.splitlines()) if result["value"]["value"] > 0}

    eventually(lambda: products_counted() == {"tea", "coffee", "cocoa", "kettle", "mug"}, "a count of each product")

    compose("up", "--detach", "--no-recreate", "--scale", "app=2")
    eventually(lambda: instances() == 3, "a third instance")
