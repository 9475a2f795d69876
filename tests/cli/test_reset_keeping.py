"""`reset --to` keeps named stores, and refuses where they would then be wrong."""

import pytest

from tests.cli.in_memory import Deployed
from tests.cli.test_requests import fail_at
from tests.cli.test_store import rows
from tests.runtime.rig import CHANGELOG, IN, OUT
from tests.runtime.test_cluster_quirks import no_ids  # noqa: F401
from thalweg.broker.interface import Records, partitions_in
from thalweg.dsl import Topic, Topology, Tumbling, minutes
from thalweg.runtime.deployment.manifest import set_phase
from thalweg.runtime.formats.topic_io import append
from thalweg.state.memory import MemoryDisks
from thalweg.state.stores import changelog_key

RATES = Topic("rates", key=str, value=int)
TOPICS = ("in", "out", "rates")
OLD, YESTERDAY = 1_799_000_040_000, 1_799_900_040_000


def converting(fn, *, as_table=False):
    app = Topology("app")
    rates = app.table(RATES, name="rates") if as_table else app.stream(RATES).map(abs).typed(int).to_table(name="rates")
    app.stream(IN).join(rates, fn).typed(int).sum(int, name="total").to(OUT)
    return app


def with_a_bug(monkeypatch, **options):
    app = Deployed(monkeypatch, converting(lambda amount, rate: amount, **options), 2, TOPICS)
    app.send("a", 10, topic="rates", time=OLD)
    app.send("b", 20, topic="rates", time=YESTERDAY)
    app.catch_up()
    app.send("a", 1, time=OLD)
    app.send("a", 2, time=YESTERDAY)
    app.send("b", 3, time=YESTERDAY)
    app.catch_up()
    app.app = converting(lambda amount, rate: amount * rate, **options)
    return app


RESET = ("reset", "--to", YESTERDAY, "--keep", "rates")


@pytest.mark.parametrize("as_table", [False, True])
def test_yesterday_is_processed_again_with_a_table_that_keeps_its_older_rows(monkeypatch, as_table):
    app = with_a_bug(monkeypatch, as_table=as_table)
    told = app.thalweg(*RESET)
    assert "Would keep the stores rates" in told and "app.total.changelog" in told and "rates.changelog" not in told
    assert rows(app, "total") == [("a", 3), ("b", 3)]
    app.broker.purge(app.broker.offsets_at(app.broker.end_offsets(_partitions(app, "rates")), YESTERDAY))
    app.thalweg(*RESET, "--yes")
    app.catch_up()
    assert rows(app, "total") == [("a", 20), ("b", 60)]


def _partitions(app, topic):
    return partitions_in(app.broker.topics([topic]))


@pytest.mark.parametrize(
    ("call", "after"), [("delete_topics", 0), ("create_topics", 0), *(("writer", n) for n in range(3))]
)
def test_a_reset_that_is_cut_short_loses_nothing_that_it_keeps(monkeypatch, call, after):
    app = with_a_bug(monkeypatch, as_table=True)
    fail_at(app, call, *RESET, "--yes", after=after)
    if (call, after) != ("writer", 0):
        assert "has no store 'total'" in app.thalweg("reset", "--to", "latest", "--keep", "total", expect=2)
    app.thalweg(*RESET, "--yes")
    app.catch_up()
    assert rows(app, "total") == [("a", 20), ("b", 60)]


@pytest.mark.parametrize("has_ids", [True, False])
def test_an_old_disk_keeps_nothing_else(monkeypatch, request, has_ids):
    topology, disks = Topology("app"), MemoryDisks()
    numbers = topology.stream(IN)
    numbers.sum(int, name="total")
    numbers.count(name="count").to(OUT)
    app = Deployed(monkeypatch, topology)
    if not has_ids:
        request.getfixturevalue("no_ids")
    for _ in range(2):
        worker = app.start(disks)
        app.send("k", 5)
        app.run()
        app.stop(worker)
        assert app.totals() == {"k": 1}
        app.thalweg("reset", "--yes", "--to", "latest", "--keep", "total")
    assert rows(app, "total") == [("k", 10)]


def test_an_aggregate_is_kept_when_records_are_skipped_but_not_when_they_are_read_again(monkeypatch):
    app = Deployed(monkeypatch, guarantee="at-least-once")
    app.work()
    append(app.broker, {CHANGELOG: Records([changelog_key(0, b"k")], [b"99"], [0])})  # A crash left it uncommitted.
    assert "take records in twice" in app.thalweg("reset", "--yes", "--to", "earliest", "--keep", "total", expect=2)
    app.send("k", 1000)
    app.thalweg("reset", "--yes", "--to", "latest", "--keep", "total")
    app.work()
    assert app.totals() == {"k": 2}


def windowed():
    app = Topology("app")
    regrouped = app.stream(IN, idle_after=None).group_by(lambda _: "all", key=str, name="all")
    regrouped.window(Tumbling(minutes(1))).sum(int, name="sums").map(lambda window: window.value).to(OUT)
    return app


def test_windows_keep_their_time_and_get_the_records_that_were_on_their_way(monkeypatch):
    app = Deployed(monkeypatch, windowed())
    app.send("k", 1, time=OLD)
    app.send("k", 2, time=YESTERDAY)
    app.catch_up()
    worker = app.start()
    app.run()
    app.send("k", 40, time=YESTERDAY)
    while not worker.poll(may_wait=False):
        app.clock.advance(10)
    app.stop(worker)
    assert "on their way" in app.thalweg("reset", "--yes", "--to", "latest", "--keep", "sums")
    app.send("k", 7, time=OLD)
    app.send("k", 0, time=YESTERDAY + 60_000)
    app.catch_up()
    assert app.written() == [("all", 1), ("all", 42)]
    set_phase(app.broker, "app", "sealed", 0)
    assert "ended time" in app.thalweg("reset", "--to", "latest", "--keep", "sums", expect=2)


def test_stores_that_build_on_each_other_are_kept_together(monkeypatch):
    topology = Topology("app")
    totals = topology.stream(IN).sum(int, name="total")
    totals.group_by(lambda total: "all", key=str, name="all").sum(int, name="grand").to(OUT)
    app = Deployed(monkeypatch, topology)
    app.send("a", 5)
    app.work()
    assert "Add --keep total" in app.thalweg("reset", "--to", "latest", "--keep", "grand", expect=2)
    keep = ["--keep", "total"]
    while "Add --keep" in (told := app.thalweg("reset", "--yes", "--to", "latest", *keep, expect=None)):
        keep += ["--keep", told.split("Add --keep ")[1].split(",")[0]]
    assert "Kept the stores all-members, grand, total" in told
    app.work()
    assert app.totals() == {"all": 7}


def test_a_store_is_kept_only_if_this_code_fits_it_whatever_else_has_changed(monkeypatch):
    app = with_a_bug(monkeypatch, as_table=True)
    assert "needs --to" in app.thalweg("reset", "--keep", "rates", expect=2)
    assert "has no store 'rate'" in app.thalweg("reset", "--to", "latest", "--keep", "rate", expect=2)
    app.app = Topology("app")
    app.app.stream(IN).join(app.app.table(RATES, name="rates"), max).typed(int).count(name="total").to(OUT)
    assert "would misread" in app.thalweg("reset", "--yes", "--to", "latest", "--keep", "total", expect=2)
    app.thalweg(*RESET, "--yes")
    app.catch_up()
    assert rows(app, "total") == [("a", 1), ("b", 1)]
