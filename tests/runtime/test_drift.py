from datetime import timedelta

import pytest

from thalweg.core.errors import RefusedError
from thalweg.core.time import HOUR
from thalweg.dsl import Topic, Topology, Tumbling, Windowed, minutes
from thalweg.testing import Driver

IN, OTHER = Topic("in", key=str, value=int), Topic("other", key=str, value=int)
OUT = Topic("out", key=str, value=Windowed[int])
NOW = 1_800_000_000_000
MINUTE = Tumbling(minutes(1))


def test_a_partition_that_drifts_days_behind_does_not_hold_live_ones_back():
    app = Topology("app")
    counts = app.stream(IN, advance_when_idle=True).window(MINUTE).count(name="each")
    counts.group_by(lambda _: "all", key=str, name="by").window(MINUTE).count(name="all").to(OUT)
    with Driver(app, now=NOW) as driver:
        driver.send(IN, "old", 1, timestamp=NOW - 72 * HOUR, partition=0)
        for _ in range(40):
            driver.send(IN, "live", 1, partition=1)
            driver.advance_clock(timedelta(seconds=5))
        assert [window.start for _, window in driver.read(OUT) if window.start >= NOW] == [
            NOW,
            NOW + 60_000,
            NOW + 120_000,
        ]


def test_one_source_that_asks_for_it_is_enough_for_time_to_move_on():
    app = Topology("app")
    app.stream(IN, advance_when_idle=True).merge(app.stream(OTHER)).window(MINUTE).count(name="count").to(OUT)
    with Driver(app, now=NOW) as driver:
        driver.send(IN, "k", 1)
        driver.advance_clock(minutes(2))
        assert driver.read(OUT) == [("k", Windowed(NOW, NOW + 60_000, 1))]


def test_a_partition_stops_being_idle_when_the_code_no_longer_lets_it():
    def version(**options):
        app = Topology("app")
        rows = app.stream(IN, **options).group_by(lambda _: "all", key=str, name="by")
        rows.window(MINUTE).count(name="count").to(OUT)
        return app

    with Driver(version(), now=NOW) as driver:
        driver.advance_clock(minutes(1))
        driver.restart(app=version(idle_after=None))
        driver.send(IN, "k", 1, timestamp=NOW + 60_000, partition=0)
        driver.advance_clock(minutes(1))
        driver.send(IN, "k", 1, timestamp=NOW - 60_000, partition=1)
        driver.finish()
        assert [window.start for _, window in driver.read(OUT)] == [NOW - 60_000, NOW + 60_000]


def test_an_app_that_reads_its_own_output_refuses_to_drain():
    app = Topology("app")
    app.stream(IN).window(MINUTE).count(name="count").to(OUT)
    app.stream(OUT).count(name="again")
    with Driver(app) as driver, pytest.raises(RefusedError, match="reads 'out', which it also writes"):
        driver.finish()
