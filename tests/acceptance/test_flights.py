"""A year of real flights, against batch computations that read the package's files by themselves."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from bisect import bisect_right
from collections import Counter, defaultdict
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

import pytest
from confluent_kafka.admin import AdminClient, NewPartitions

from tests.support.commands import SHORT_TIME_OUTS, Commands
from tests.support.shop import counts_of
from thalweg.broker.interface import Records
from thalweg.broker.partitioner import partition_for
from thalweg.examples.nycflights import data_folder
from thalweg.testing import LocalKafka

APP = "thalweg.examples.flights:app"
MINUTE, HOUR = 60_000, 3_600_000
OLDEST_KAFKA = "3.3.1"  # The first release that was declared fit for production without ZooKeeper.


@pytest.fixture(scope="module")
def flights():
    """In order of departure. The time comes from the date and the local schedule, not from the loader's columns."""
    new_york, found = ZoneInfo("America/New_York"), []
    with zipfile.Path(data_folder() / "flights.csv.zip", "flights.csv").open() as file:
        for row in csv.DictReader(file):
            if row["dep_time"] != "NA":
                day = int(row["year"]), int(row["month"]), int(row["day"])
                scheduled = int(datetime(*day, *divmod(int(row["sched_dep_time"]), 100), tzinfo=new_york).timestamp())
                found.append(
                    {
                        "aircraft": row["tailnum"],
                        "number": row["carrier"] + row["flight"],
                        "origin": row["origin"],
                        "destination": row["dest"],
                        "scheduled": scheduled * 1000,
                        "departed": scheduled * 1000 + int(row["dep_delay"]) * MINUTE,
                    }
                )
    assert len(found) == 328_521
    return sorted(found, key=lambda flight: flight["departed"])


@pytest.fixture(scope="module")
def batch(flights):
    return computed(flights)


def computed(flights, grows_at=None):
    """The counts and the late flights. One is late if its own partition had already moved past its hour."""
    partition = cache(lambda aircraft, partitions: partition_for(aircraft.encode(), partitions))
    highest, counts, late, partitions = Counter(), Counter(), [], 4
    for index, flight in enumerate(flights):
        if index == grows_at:
            highest, partitions = {number: highest[number % 4] for number in range(8)}, 8
        number, hour = partition(flight["aircraft"], partitions), flight["scheduled"] // HOUR * HOUR
        if highest[number] - 30 * MINUTE >= hour + HOUR:
            late.append(flight)
        else:
            counts[flight["destination"], hour] += 1
        highest[number] = max(highest[number], flight["scheduled"])
    assert len(late) > 10_000
    return sorted((*key, count) for key, count in counts.items()), sorted(map(repr, late))


@pytest.fixture
def fresh(thalweg):
    thalweg.forget("flights", "flights", "departures-per-hour", "late-flights")
    thalweg("topics", APP, "--create", "--partitions", 4)


def produce(thalweg, topic, flights):
    keys, values = [each["aircraft"].encode() for each in flights], [json.dumps(each).encode() for each in flights]
    thalweg.produce(topic, Records(keys, values, [int(time.time() * 1000)] * len(flights)))


def same(found, expected):
    """Says briefly how two long lists differ, where pytest would take minutes to."""
    extra, missing = Counter(found) - Counter(expected), Counter(expected) - Counter(found)
    assert (extra.total(), missing.total(), list(extra)[:3], list(missing)[:3]) == (0, 0, [], [])


def finish_and_compare(thalweg, instances, batch):
    thalweg.wait_until("the flights to be read", lambda: thalweg.caught_up("flights", "flights", markers=1))
    for instance in instances:
        instance.stop()
    thalweg.drain(APP, "a")
    same(counts_of(thalweg.tail(APP, "departures-per-hour")), batch[0])
    same([repr(record["value"]) for record in thalweg.tail(APP, "late-flights")], batch[1])


def test_one_instance_fed_as_the_guide_says(thalweg, fresh, batch):
    loader = subprocess.run([sys.executable, "-m", "thalweg.examples.nycflights"], capture_output=True, check=True)
    assert "328,521" in thalweg("send", APP, "flights", "--key", "aircraft", stdin=loader.stdout).output
    finish_and_compare(thalweg, [thalweg.instance(APP, "a")], batch)


def run_three_instances(thalweg, flights, batch, *, kill):
    instances = [thalweg.instance(APP, name) for name in "abc"]
    thalweg.wait_until("all three to have work", lambda: thalweg.shares("flights") == [1, 1, 2])
    produce(thalweg, "flights", flights[:200_000])
    if kill:
        thalweg.wait_until("a good part to be read", lambda: thalweg.committed("flights", "flights") > 160_000)
        produce(thalweg, "flights", flights[200_000:220_000])
        instances.pop().kill()
        shutil.rmtree(thalweg.folder / "c")
    produce(thalweg, "flights", flights[220_000 if kill else 200_000 :])
    finish_and_compare(thalweg, instances, batch)


@pytest.mark.parametrize("kill", [False, True], ids=["undisturbed", "one killed and its disk deleted"])
def test_three_instances(thalweg, fresh, flights, batch, kill):
    run_three_instances(thalweg, flights, batch, kill=kill)


@pytest.mark.broker
def test_three_instances_with_a_kill_on_the_oldest_kafka(tmp_path, flights, batch):
    with LocalKafka(release=OLDEST_KAFKA) as kafka, Commands(tmp_path, kafka.address) as thalweg:
        assert kafka.version == f"Apache Kafka {OLDEST_KAFKA}"
        thalweg("topics", APP, "--create", "--partitions", 4)
        run_three_instances(thalweg, flights, batch, kill=True)


KILLED_BEFORE_IT_VERIFIES = """
import os, signal
from thalweg.cli.main import main
from thalweg.runtime.scaling.changelogs import NewChangelogs

NewChangelogs.verify = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def test_growth_to_eight_partitions_and_then_a_rescale_that_is_killed(thalweg, fresh, flights):
    """To have an earlier release write the first state, set THALWEG_TEST_RELEASE to its `thalweg` program."""

    def feed(part):
        produce(thalweg, "flights", part)
        thalweg.wait_until("the flights to be read", lambda: thalweg.caught_up("flights", "flights"))

    ours, release = thalweg.program, os.environ.get("THALWEG_TEST_RELEASE")
    thalweg.program = [release] if release else ours
    instance, thalweg.program = thalweg.instance(APP, "a"), ours
    feed(flights[:100_000])
    if release:
        instance.stop()
        instance = thalweg.instance(APP, "a")
        thalweg.wait_until("it to take over", lambda: thalweg.shares("flights") == [4])
    admin = AdminClient({"bootstrap.servers": thalweg.address})
    admin.create_partitions([NewPartitions("flights", 8)])["flights"].result()
    thalweg.wait_until("the new partitions", lambda: len(thalweg.partitions("flights")) == 8)
    feed(flights[100_000:200_000])
    produce(thalweg, "flights", flights[200_000:220_000])
    instance.kill()

    rescale = "rescale", APP, "--slots", 8, "--yes", *SHORT_TIME_OUTS
    thalweg.program = [sys.executable, "-c", KILLED_BEFORE_IT_VERIFIES]
    thalweg(*rescale, expect=-signal.SIGKILL)
    thalweg.program = ours
    assert "is under way, or was cut short" in thalweg("run", APP, "--state-dir", "a", expect=2).log
    assert "'flights' now has 8 slots" in thalweg(*rescale).output

    instances = [thalweg.instance(APP, name) for name in "ab"]
    thalweg.wait_until("both to have work", lambda: thalweg.shares("flights") == [4, 4])
    produce(thalweg, "flights", flights[220_000:])
    finish_and_compare(thalweg, instances, computed(flights, grows_at=100_000))


WEATHER_APP = """
from dataclasses import dataclass
from thalweg.dsl import Session, Topic, Topology, Windowed, days, hours
from thalweg.examples.flights import Flight

@dataclass(frozen=True)
class Weather:
    temp: float | None
    time_hour: int

app = Topology("NAME")
flights = app.stream(Topic("NAME-flights", key=str, value=Flight), event_time=lambda f: f.departed, idle_after=None)
weather = app.table(
    Topic("NAME-weather", key=str, value=Weather),
    name="weather", history=days(2), event_time=lambda w: w.time_hour, idle_after=None,
)
by_origin = flights.group_by(lambda f: f.origin, key=str, name="by-origin")
joined = by_origin.as_of(weather).left_join(
    lambda f, w: (f.number, f.departed, w and w.time_hour, w and w.temp), name="at-departure"
)
joined.to(Topic("NAME-joined", key=str, value=tuple[str, int, int | None, float | None]))
flights.window(Session(gap=hours(12))).count(name="duties").to(Topic("NAME-duties", key=str, value=Windowed[int]))
"""


def weather_at_departure(flights, weather):
    times, temperatures = defaultdict(list), defaultdict(list)
    for row in weather:
        times[row["origin"]].append(int(datetime.fromisoformat(row["time_hour"]).timestamp()) * 1000)
        temperatures[row["origin"]].append(None if row["temp"] == "NA" else float(row["temp"]))
    for flight in flights:
        origin = flight["origin"]
        row = bisect_right(times[origin], flight["departed"]) - 1
        found = (times[origin][row], temperatures[origin][row]) if row >= 0 else (None, None)
        yield (origin, flight["number"], flight["departed"], *found)


def duties(flights):
    found = defaultdict(list)
    for flight in flights:
        own, at = found[flight["aircraft"]], flight["departed"]
        first, _, count = own.pop() if own and at - own[-1][1] <= 12 * HOUR else (at, at, 0)
        own.append((first, at, count + 1))
    return [(aircraft, *duty) for aircraft, own in found.items() for duty in own]


def test_weather_as_of_departure_and_sessions_per_aircraft(thalweg, unique, flights):
    name = unique("weather")
    (thalweg.folder / "weather.py").write_text(WEATHER_APP.replace("NAME", name))
    header, *lines = (data_folder() / "weather.csv").read_text().splitlines()
    lines = [header, *sorted(lines, key=lambda line: line.rpartition(",")[2])]
    thalweg("topics", "weather:app", "--create", "--partitions", 4)
    thalweg("send", "weather:app", f"{name}-weather", "--key", "origin", stdin="\n".join(lines))
    produce(thalweg, f"{name}-flights", flights)

    thalweg.drain("weather:app")

    joined = [(record["key"], *record["value"]) for record in thalweg.tail("weather:app", f"{name}-joined")]
    same(joined, weather := list(weather_at_departure(flights, csv.DictReader(lines))))
    assert sum(row[-1] is not None for row in weather) > 300_000
    sessions = [(record["key"], *record["value"].values()) for record in thalweg.tail("weather:app", f"{name}-duties")]
    same(sessions, duties(flights))
