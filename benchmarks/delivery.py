"""Delivery: how fast an engine takes a backlog through `filter` and into a table in PostgreSQL."""

import time
from typing import Any, Final

from benchmarks import timeline
from benchmarks.answers import judge
from benchmarks.backlog import SAMPLE_EVERY, Watch
from benchmarks.errors import OutOfTimeError
from benchmarks.results import Outcome
from benchmarks.rig import Case, Rig, with_closers
from tests.support.postgres import Postgres

_TABLE: Final = "CREATE TABLE clicks (n BIGSERIAL, buyer TEXT, id BIGINT, product TEXT, cents INTEGER)"


def measure(rig: Rig, case: Case) -> Outcome:
    """The server shares the broker's core. The run ends when the last row can be read."""
    inputs, expected = [rig.topic(case.input)], rig.expected(case)
    total = with_closers(case.input)
    with (
        Postgres(fsync=True) as server,
        server.database() as database,
        database.connect(autocommit=True) as connection,
        rig.fresh_app(case) as app,
        rig.cluster.progress(app, inputs, case.input.partitions) as committed,
    ):
        connection.execute(_TABLE)
        with rig.start(case, app, inputs, rig.commit_ms, database=database.url) as running:
            watch = Watch(committed, lambda: [_rows(connection, len(expected))], running, is_jvm=False)
            deadline = time.monotonic() + rig.time_limit
            while watch.samples[-1].read < total or watch.samples[-1].visible[0] < len(expected):
                if time.monotonic() > deadline:
                    raise OutOfTimeError(f"{watch.samples[-1].visible[0]:,} rows in {rig.time_limit:g} s")
                time.sleep(SAMPLE_EVERY)
                running.check()
                watch.sample()
            peak = running.peak_mib()
        rows = connection.execute("SELECT buyer, id, product, cents FROM clicks").fetchall()
    verdict = judge(expected, ((row, 1) for row in rows), may_update=False)
    samples = timeline.until_last_result(watch.samples, [len(expected) - 1], total=total, exact=verdict.kind == "exact")
    figures = timeline.figures(samples, skip=0, warms_up=False)
    return Outcome(verdict, figures | {"peak_mib": peak, "records": case.input.records})


def _rows(connection: Any, wanted: int) -> int:
    """Counting would slow the server, so until the end the sequence stands in for the committed rows."""
    (begun,) = connection.execute("SELECT last_value FROM clicks_n_seq").fetchone()
    return int(begun if begun < wanted else connection.execute("SELECT count(*) FROM clicks").fetchone()[0])
