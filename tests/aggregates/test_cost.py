"""A record costs no more in a large set than in a small one, counted in what the store reads and writes."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from thalweg.dsl import Calendar, Count, Hopping, Session, Sliding, Topic, Topology, Tumbling, agg, hours
from thalweg.state.memory import MemoryDisk
from thalweg.testing import Driver

IN = Topic("in", key=str, value=int)
SETS = agg.fields(dict, distinct=agg.distinct(int), median=agg.quantile(int, 0.5), best=agg.top(3, by=int))
SKETCHES = agg.fields(dict, n=agg.distinct(int, approximate=True), median=agg.quantile(int, 0.5, approximate=True))


class CacheDriver(Driver):
    cache_bytes = 10**8

    def _tuning(self):
        return replace(super()._tuning(), cache_bytes=self.cache_bytes)


@pytest.fixture
def traffic(monkeypatch):
    """The entries and bytes that go to and from the disks."""
    moved, get, scan, write = Counter(), MemoryDisk.get, MemoryDisk.scan, MemoryDisk.write

    def counted(entries):
        moved.update(entries=len(entries), bytes=sum(len(key) + len(value or b"") for key, value in entries))
        return entries

    monkeypatch.setattr(MemoryDisk, "get", lambda disk, key: counted([(key, get(disk, key))])[0][1])
    monkeypatch.setattr(MemoryDisk, "get_many", lambda disk, keys: list(map(disk.get, keys)))
    monkeypatch.setattr(MemoryDisk, "scan", lambda *given, **named: counted(scan(*given, **named)))
    monkeypatch.setattr(MemoryDisk, "write", lambda d, changes, **named: write(d, counted(list(changes)), **named))
    return moved


def in_windows(kind, **options):
    return lambda app: app.stream(IN).window(kind, **options).compute(SETS, name="it")


def in_groups(app):
    ends = {"low": agg.min(int), "high": agg.max(int), "first": agg.first(int), "last": agg.last(int)}
    groups = app.table(IN, name="rows").group_by(lambda _: "all", key=str, name="by")
    return groups.compute(agg.fields(dict, sets=SETS, **ends), name="it")


PLACES = {
    "stream": lambda app: app.stream(IN).compute(SETS, name="it"),
    "tumbling": in_windows(Tumbling(hours(1)), emit="updates"),
    "hopping": in_windows(Hopping(hours(2), hours(1)), emit="updates"),
    "calendar": in_windows(Calendar("day", zone="UTC"), emit="updates"),
    "session": in_windows(Session(hours(1)), emit="updates"),
    "count": in_windows(Count(10**6), emit="updates"),
    "sliding": in_windows(Sliding(hours(1))),
    "look-back": lambda app: app.stream(IN).look_back(hours(1), SETS, lambda _, recent: recent, name="it"),
    "groups": in_groups,
}


def cost_of_more_records(place, size, traffic):
    app, rng = Topology("app"), random.Random(1)
    PLACES[place](app)

    def send(time):
        driver.send(IN, f"{time % size:05}" if place == "groups" else "k", rng.randrange(10**9), timestamp=time)

    with CacheDriver(app, partitions=1) as driver:
        with driver.batch():
            for time in range(size):
                send(time)
        driver.cache_bytes = 1  # So that every read reaches the disk.
        driver.restart()
        send(size)
        traffic.clear()
        for time in range(size + 1, size + 31):
            send(time)
    return traffic.copy()


@pytest.mark.parametrize("place", PLACES)
def test_four_times_the_elements_cost_a_record_no_more(place, traffic):
    """Both sizes are enough to fill the pages in which a sliding window reads its timers ahead."""
    small, large = (cost_of_more_records(place, size, traffic) for size in (1000, 4000))
    assert 0 < large["entries"] < 1.25 * small["entries"]
    assert large["bytes"] < 1.25 * small["bytes"]


def test_sketches_stay_small_and_close():
    app, size = Topology("app"), 30_000
    table = app.stream(IN).compute(SKETCHES, name="it")
    with Driver(app, partitions=1) as driver:
        with driver.batch():
            for value in random.Random(1).sample(range(size), size):
                driver.send(IN, "k", value)
        found, written = driver.query(table, "k"), driver._broker.written("app.it.changelog")
    assert found["n"] == pytest.approx(size, rel=0.05)
    assert found["median"] == pytest.approx(size / 2, abs=0.03 * size)  # Twice the usual error, as it is not seeded.
    assert len({record.key for record in written}) == 1
    assert max(len(record.value) for record in written) < 10_000
