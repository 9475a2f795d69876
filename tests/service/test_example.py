"""The example service, as uvicorn runs it, on real Kafka and PostgreSQL, and as the type checkers see it."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.server.rig import now, program
from tests.support.commands import Commands
from thalweg.broker.interface import NewTopic, Records

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "docker" / "orders"
EXAMPLE = FOLDER / "order_service.py"


class Service:
    def __init__(self, uvicorn, state_dir):
        self.process = uvicorn.start("order_service:api", env={"THALWEG_STATE_DIR": state_dir})
        self._wait_until, self._url = uvicorn.wait_until, None

    def get(self, target):
        def listening():
            assert self.process.popen.poll() is None, self.process
            return re.search(r"running on (http://\S+)", self.process.log)

        self._url = self._url or self._wait_until("its port", listening)[1]
        try:
            with build_opener(ProxyHandler({})).open(self._url + target, timeout=60) as response:
                return response.status, response.read()
        except HTTPError as error:
            return error.code, error.read()

    def all_orders(self):
        """Follows the pages, and gives `None` if it was told to try again."""
        found, query = [], ""
        while (answer := self.get(f"/orders?limit=7{query}"))[0] == 200:
            page = json.loads(answer[1])
            assert len(page["orders"]) <= 7
            found += [tuple(order.values()) for order in page["orders"]]
            if page["next"] is None:
                return sorted(found)
            query = f"&start={page['next']}"
        assert answer[0] == 503, (answer, self.process)
        return None


def test_changes_reach_postgresql_and_the_pages_of_two_instances(rig, postgres):
    postgres((FOLDER / "reports.sql").read_text())
    tables = {"customers": {}, "orders": {}}
    rig.thalweg.broker.create_topics([NewTopic(f"{rig.name}.public.{table}", 2) for table in tables])

    def change(table, rows, *, valid=True):
        events = [
            {"op": "u", "before": None, "after": {"id": id_, **row}}
            if row
            else {"op": "d", "before": {"id": id_}, "after": None}
            for id_, row in rows.items()
        ]
        keys, values = [b'{"id":%d}' % id_ for id_ in rows], [json.dumps(event).encode() for event in events]
        rig.thalweg.produce(f"{rig.name}.public.{table}", Records(keys, values, [now()] * len(keys)))
        tables[table] |= rows if valid else {}

    def agreed():
        expected = [
            (id_, order["cents"], customer["name"], customer["country"])
            for id_, order in sorted(tables["orders"].items())
            if order and (customer := tables["customers"].get(order["customer_id"]))
        ]
        rig.wait_until("the table", lambda: postgres("SELECT * FROM order_details ORDER BY id") == expected)
        for service in services:
            rig.wait_until("the pages", lambda service=service: service.all_orders() == expected)
        return len(expected)

    command = [sys.executable, "-m", "uvicorn", "--app-dir", FOLDER, "--host", "127.0.0.1", "--port", "0"]
    with Commands(rig.thalweg.folder, rig.thalweg.address, command) as uvicorn:
        uvicorn.env |= {"SHOP": rig.name, "DATABASE_URL": postgres.url, "THALWEG_HTTP": "127.0.0.1:0"}
        services = [Service(uvicorn, name) for name in ("first", "second")]
        # Asked before any key shows how the connector spells them, which must not settle where keys are looked for.
        rig.wait_until("an answer", lambda: services[1].get("/orders/3")[0] == 404)
        change("orders", {id_: {"customer_id": id_ % 4, "cents": 100 * id_} for id_ in range(40)})
        change("customers", {id_: {"name": f"O'Shop {id_}", "country": "IE"} for id_ in range(3)})
        assert [service.get("/thalweg/healthz")[0] for service in services] == [200, 200]
        rig.wait_until("a slot each", lambda: rig.thalweg.shares(f"{rig.name}-order-details") == [1, 1])
        assert agreed() == 30

        change("customers", {2: {"name": "Nowhere", "country": "not a code"}}, valid=False)
        change("customers", {0: {"name": "Moved", "country": "FR"}, 1: None})
        change("orders", {2: None, 3: {"customer_id": 0, "cents": 1}})
        assert agreed() == 20
        status, order = services[1].get("/orders/3")
        assert (status, json.loads(order)) == (200, {"id": 3, "cents": 1, "customer": "Moved", "country": "FR"})
        assert [services[1].get(f"/orders/{id_}")[0] for id_ in range(9)] == [
            200,
            404,
            404,
            200,
            200,
            404,
            200,
            404,
            200,
        ]

        leaving = services.pop().process
        leaving.popen.send_signal(signal.SIGTERM)
        assert "Application shutdown complete" in leaving.wait(expect=None).log
        change("customers", {3: {"name": "Late", "country": "JP"}})
        assert agreed() == 29
    rejected = rig.thalweg.partitions(f"{rig.name}-rejected")
    assert sum(rig.thalweg.broker.end_offsets(rejected).values()) > 0


def checked(checker, file, folder):
    """Runs a type checker at its strictest, away from the project's own settings."""
    if checker == "mypy":
        words = ["--strict", "--config-file=", f"--cache-dir={ROOT / '.mypy_cache'}"]
    else:
        program("node")  # Or pyright would download one.
        (folder / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')
        words = ["--pythonpath", sys.executable, "--outputjson"]  # With JSON, it does not look for a newer release.
    return subprocess.run([sys.executable, "-m", checker, *words, file], cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_it_passes_a_strict_type_checker_that_knows_our_types(checker, tmp_path):
    code = EXAMPLE.read_text()
    assert not re.search(r"ignore|cast\(|\bAny\b|noqa", code)
    (tmp_path / "order_service.py").write_text(code)
    # One run for both: each mistake is an error only if the types come through, and the example itself has none.
    mistakes = [
        "service.start(app, brokers='', state_dir='', standbys='two')",
        "service.start(app, brokers='', state_dir='').store(details).get('one')",
        "number: int = next(service.start(app, brokers='', state_dir='').store(details).items())[1]",
    ]
    head = ["from order_service import app, details", "from thalweg import service"]
    (tmp_path / "mistakes.py").write_text("\n".join([*head, *mistakes, ""]))
    done = checked(checker, ".", tmp_path)
    if checker == "mypy":
        errors = {(file, int(line)) for file, line in re.findall(r"^(\S+):(\d+): error", done.stdout, re.MULTILINE)}
    else:
        found = json.loads(done.stdout)["generalDiagnostics"]
        errors = {(Path(each["file"]).name, each["range"]["start"]["line"] + 1) for each in found}
    assert errors == {("mistakes.py", line) for line in (3, 4, 5)}, done.stdout + done.stderr
