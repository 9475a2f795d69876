"""What it costs a worker that has a backlog when a client pages through one of its stores without a pause."""

import json
import urllib.request
from contextlib import suppress
from dataclasses import replace

from benchmarks import backlog
from benchmarks.errors import BenchmarkError
from benchmarks.results import Outcome
from benchmarks.rig import Case, Rig
from thalweg.testing.kafka import free_ports


def drain_serving(rig: Rig, case: Case, *, scanned: bool) -> Outcome:
    """The server is on either way. A scan that reaches the store's end starts again."""
    address = f"127.0.0.1:{free_ports(1)[0]}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    cursor, rows = "", 0

    def fetch_page() -> None:
        nonlocal cursor, rows
        url = f"http://{address}/stores/totals?limit=1000&cursor={cursor}"
        with suppress(OSError), direct.open(url, timeout=30) as response:  # It is refused until the slots run.
            page = json.load(response)
            cursor, rows = page["cursor"] or "", rows + len(page["items"])

    rig.topic(case.input)
    rig.expected(case)
    with backlog.every(0.01, fetch_page if scanned else lambda: None):
        outcome = backlog.drain(rig, replace(case, flags=(*case.flags, "--http", address)))
    if scanned and not rows:
        raise BenchmarkError("no page had any rows")
    return Outcome(outcome.verdict, outcome.figures | {"scanned_rows": rows})
