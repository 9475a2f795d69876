"""The guides' functions that need a broker."""

import asyncio
import json
import re
from types import SimpleNamespace

from fastapi.testclient import TestClient

from tests.docs.test_docs import ROOT, python_blocks
from thalweg import service
from thalweg.broker.interface import NewTopic

GUIDES = ROOT / "docs" / "how-to"


def guide(name, app, rig, monkeypatch):
    """Runs the page with a name for its app and its input that no other test has."""
    monkeypatch.setenv("BROKERS", rig.thalweg.address)
    monkeypatch.chdir(rig.thalweg.folder)
    code, names = "\n".join(block.content for block in python_blocks(GUIDES / name)), {}
    exec(code.replace(f'("{app}', f'("{rig.name}'), names)
    return SimpleNamespace(**names)


def test_embedding(rig, monkeypatch):
    page = guide("embedding.md", "takings", rig, monkeypatch)
    assert page.run_and_explain().startswith("It did not start")
    rig.thalweg.broker.create_topics([NewTopic(rig.input, 1)])
    rig.send([("north", 5)])
    with TestClient(page.api) as client:
        rig.wait_until("the takings", lambda: client.get("/shops/north").json() == 5)
        rig.wait_until("readiness", lambda: client.get("/thalweg/readyz").status_code == 200)
    assert page.look_at_it() == 5
    page.main()
    assert "thalweg reset" in page.run_and_explain()


def test_reading_state(rig, monkeypatch):
    page, routes = guide("reading-state.md", "sales", rig, monkeypatch), service.AsgiRoutes()
    rig.thalweg.broker.create_topics([NewTopic(rig.input, 2)])
    rig.send([("york", 9), ("bath", 7), ("leeds", 1)])
    with rig.embed(page.app, routes=routes) as running:
        rig.wait_until("the totals", lambda: page.report(running) == (9, 17))
        assert asyncio.run(page.first_two_from(running, "c")) == ["leeds", "york"]
        shown = re.findall(r"\$ curl 'localhost:8080(.*)'\n(.*)", (GUIDES / "reading-state.md").read_text())
        assert len(shown) == 2
        for target, answer in shown:
            assert TestClient(routes).get(target).json() == json.loads(answer)
