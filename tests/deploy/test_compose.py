"""The Compose file, as a newcomer would use it."""

import json

import pytest
import yaml

from tests.deploy import engine
from tests.deploy.shop import get
from tests.deploy.tools import REPO, eventually, kubernetes_tool, run

pytestmark = pytest.mark.containers

PAGE_PORT = 8080
ORDERS_PORT = 8000
FILE = REPO / "docker" / "compose.yaml"


@pytest.fixture
def compose(kafka_image, monkeypatch):
    monkeypatch.setenv("THALWEG_KAFKA_IMAGE", kafka_image)
    command = [kubernetes_tool("docker-compose"), "--file", FILE]
    yield lambda *words: run(*command, *words).stdout
    print(run(*command, "--profile=orders", "logs", "--tail=30", check=False).stdout)
    run(*command, "--profile=orders", "down", "--volumes", "--timeout=0", check=False)


def instances():
    status, body = get(PAGE_PORT, "/status")
    return len(json.loads(body)["workers"]) if status == 200 else 0


def test_it_comes_up_produces_results_and_scales(compose, thalweg_image, monkeypatch):
    monkeypatch.setenv("THALWEG_IMAGE", thalweg_image)
    compose("up", "--detach", "--no-build")
    eventually(lambda: instances() == 2, "two instances")
    assert "<html" in get(PAGE_PORT, "/")[1]

    def products_counted():
        lines = compose("exec", "--no-tty", "page", "thalweg", "tail", "click-counts")
        return {result["key"] for result in map(json.loads, lines.splitlines()) if result["value"]["value"] > 0}

    eventually(lambda: products_counted() == {"tea", "coffee", "cocoa", "kettle", "mug"}, "a count of each product")

    compose("up", "--detach", "--no-recreate", "--scale", "app=2")
    eventually(lambda: instances() == 3, "a third instance")


def test_the_order_service_fills_its_table_and_serves_pages(compose, monkeypatch):
    extras = yaml.safe_load(FILE.read_text())["services"]["order-topics"]["build"]["args"]["EXTRAS"]
    engine.build_thalweg(engine.ORDERS_IMAGE, f"--build-arg=EXTRAS={extras}")
    engine.build_postgres()
    monkeypatch.setenv("THALWEG_ORDERS_IMAGE", engine.ORDERS_IMAGE)
    monkeypatch.setenv("THALWEG_POSTGRES_IMAGE", engine.POSTGRES_IMAGE)
    compose("up", "--detach", "--no-build", "orders")

    def page():
        status, body = get(ORDERS_PORT, "/orders?limit=3")
        return json.loads(body) if status == 200 else {}

    first = eventually(lambda: (found := page()).get("next") and found, "more than a page")["orders"][0]
    assert "<html" in get(ORDERS_PORT, "/thalweg/")[1]
    query = f"SELECT cents, customer FROM order_details WHERE id = {first['id']}"
    psql = ("exec", "--no-tty", "postgres", "psql", "-U", "postgres", "reports", "-At", "-c", query)
    eventually(lambda: compose(*psql) == f"{first['cents']}|{first['customer']}\n", "the order's row")
