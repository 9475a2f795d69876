"""The sampling of keys, and what is made of the samples. `test_exposed_data.py` has the route on a real broker."""

import json
from base64 import b64decode
from dataclasses import dataclass
from random import Random

import pytest

from thalweg.core.batch import Batch
from thalweg.core.clock import ManualClock
from thalweg.dsl import Topic, Topology
from thalweg.dsl.topology import plan_of
from thalweg.runtime.slot.key_sampler import KeySampler
from thalweg.server.display import as_json
from thalweg.server.hot_keys import WorkerKeys, hot_keys_of
from thalweg.server.telemetry.report import step_ids
from thalweg.testing import Driver

IN = Topic("in", key=bytes, value=int)


def counting(*, exposed=True):
    app = Topology("hot")
    app.stream(IN).count(name="counts")
    if exposed:
        app.expose_hot_keys()
    return plan_of(app)


PLAN = counting()


class Sampled:
    """One worker's sampler, on the step `counts`."""

    def __init__(self, clock, seed=0):
        self.sampler = KeySampler(PLAN, clock, Random(seed))
        self._receive = self.sampler.watching(PLAN.stores["counts"][0], 0, lambda batch, port: None)

    def feed(self, keys):
        self._receive(Batch(keys, [], [], [], [], []), 0)


def shown(plan, *samplers):
    ids = step_ids(plan)
    workers = [
        WorkerKeys("", each.seconds(), {ids[step]: counts for step, counts in each.counts().items()})
        for each in samplers
    ]
    return {step["step"]: step for step in json.loads(as_json(hot_keys_of(plan, workers, [])))["steps"]}


def counts_of(*workers):
    return shown(PLAN, *(each.sampler for each in workers))["counts"]


def shares(step):
    return [(each["key"], each["share"]) for each in step["keys"]]


@pytest.mark.parametrize("batch", [7, 4000])
def test_shares_are_within_their_margins_across_unequal_workers(batch):
    # The keys come in a fixed rhythm, which would mislead a sampler that took every nth row.
    busy_keys = [b"hot" if row % 4 == 0 else b"warm" if row % 8 == 1 else b"%d" % row for row in range(8000)]
    truth, misses = {"hot": 0.2, "local": 0.2, "warm": 0.1}, 0
    for seed in range(10):
        clock = ManualClock(0)
        busy, quiet = Sampled(clock, seed), Sampled(clock, seed + 100)
        for _ in range(6):
            for start in range(0, len(busy_keys), batch):
                busy.feed(busy_keys[start : start + batch])
            quiet.feed([b"local"] * 2000)
            clock.sleep(5)
        step = counts_of(busy, quiet)
        assert step["per_second"] == 2000
        assert {each["key"] for each in step["keys"]} == truth.keys()
        for each in step["keys"]:
            assert 0 < each["margin"] < 0.03
            assert each["per_second"] == pytest.approx(2000 * each["share"], abs=0.2)
            misses += abs(each["share"] - truth[each["key"]]) > each["margin"]
    assert misses <= 2


@pytest.mark.parametrize("hot_first", [True, False])
def test_rows_count_alike_wherever_in_a_period_they_come(hot_first):
    worker, parts = Sampled(ManualClock(0)), [[b"a"] * 10_000, [b"b"] * 30_000]
    for part in parts if hot_first else reversed(parts):
        worker.feed(part)
    assert shares(counts_of(worker)) == [("b", pytest.approx(0.75, abs=0.05)), ("a", pytest.approx(0.25, abs=0.05))]


def test_no_key_stands_out_among_equals():
    worker = Sampled(ManualClock(0))
    worker.feed([b"%d" % (row % 1000) for row in range(50_000)])
    assert counts_of(worker) == {"step": "counts", "per_second": 50_000, "keys": [], "stores": []}


def test_a_key_that_has_cooled_is_forgotten_even_if_no_row_follows():
    worker = Sampled(clock := ManualClock(0))
    worker.feed([b"old"] * 300)
    clock.sleep(25)
    worker.feed([b"new"] * 100)
    assert shares(counts_of(worker)) == [("old", 0.75), ("new", 0.25)]
    clock.sleep(15)
    assert shares(counts_of(worker)) == [("new", 1)]
    clock.sleep(20)
    assert counts_of(worker) == {"step": "counts", "per_second": 0, "keys": [], "stores": []}


def test_a_worker_that_takes_over_does_not_double_the_rate():
    first = Sampled(clock := ManualClock(0))

    def run(worker, seconds):
        for _ in range(seconds):
            worker.feed([b"key"] * 10)
            clock.sleep(1)
        return worker

    assert counts_of(run(first, 57), run(Sampled(clock), 3))["per_second"] == 10


def test_few_rows_are_looked_at_and_little_is_kept():
    class Watched(list):
        reads = 0

        def __getitem__(self, index):
            found = super().__getitem__(index)
            Watched.reads += len(found) if isinstance(index, slice) else 1
            return found

    worker, keys = Sampled(ManualClock(0)), Watched(b"%d" % row * 500 for row in range(4000))
    for _ in range(250):
        worker.feed(keys)
    [counts] = worker.sampler.counts().values()
    assert (counts.rows, Watched.reads < 5000) == (1_000_000, True)
    assert sum(len(key) for key, _ in counts.keys) < 110_000


def test_nothing_is_sampled_unless_it_is_exposed():
    plan = counting(exposed=False)
    sampler = KeySampler(plan, ManualClock(0))
    assert sampler.watching(plan.stores["counts"][0], 0, print) is print
    assert sampler.counts() == {}


def test_awkward_keys_are_shown_as_text_and_kept_apart():
    worker, long = Sampled(ManualClock(0)), ("x" + "é" * 100_000).encode()
    keys = [b"<img src=x>", b"\0\n\x1b", b"\xff\xfe", None, b"", long + b"1", long + b"2", b"\xff" * 1001]
    worker.feed([key for place, key in enumerate(keys) for _ in range(10 - place)])
    assert [(each["key"], each["cut"], each["margin"]) for each in counts_of(worker)["keys"]] == [
        ("<img src=x>", False, 0),
        ("\0\n\x1b", False, 0),
        ({"base64": "//4="}, False, 0),
        (None, False, 0),
        ("", False, 0),
        ("x" + "é" * 499, True, 0),
        ("x" + "é" * 499, True, 0),
        ({"base64": "/" * 1333 + "w=="}, True, 0),
    ]
    for field, expected in {
        "encoded_key": [*keys[:5], None, None, None],
        "encoded_start": [None] * 5 + [key[:1000] for key in keys[5:]],
    }.items():
        encoded = [each[field] for each in counts_of(worker)["keys"]]
        assert [None if each is None else b64decode(each) for each in encoded] == expected


@dataclass(frozen=True)
class Parity:
    odd: bool


def test_each_keyed_step_counts_its_own_rows_once():
    app, names = Topology("hot"), Topic("names", key=bytes, value=str)
    numbers = app.stream(IN)
    numbers.join(app.table(names, name="named"), lambda number, name: name)
    grouped = numbers.group_by(lambda number: Parity(number % 2 == 1), key=Parity, name="by-parity")
    grouped.count(name="all")
    grouped.filter(lambda number: number > 2).count(name="large")
    app.expose_hot_keys()
    with Driver(app) as driver:
        driver.send(names, b"b", "Bea")
        with driver.batch():
            for number in (1, 1, 2, 3):
                driver.send(IN, b"a", number)
        worker = driver._worker()
        steps = shown(worker.layout.plan, worker.key_sampler)
    assert {word.partition("-")[0]: (step["per_second"], shares(step)) for word, step in steps.items()} == {
        "named": (1, [("b", 1)]),
        "join": (5, [("a", 0.8), ("b", 0.2)]),
        "all": (4, [({"odd": True}, 0.75), ({"odd": False}, 0.25)]),
        "large": (1, [({"odd": True}, 1)]),
    }
