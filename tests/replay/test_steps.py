"""A replayed letter reaches what it missed, once, and nothing else."""

import asyncio
import logging
import random
from collections import Counter
from datetime import timedelta

import pytest

from tests.replay.apps import ALL, IN, LETTERS, OUT, PLACES, RAW, SECOND, Bugs, Total, everywhere, source
from tests.support.harness import Sent, TroubledDriver, seeds
from thalweg.broker.partitioner import partition_for
from thalweg.dsl import DeadLetter, Processor, Topic, Topology, Tumbling
from thalweg.testing import Driver

HEADERS = {"trace": b"1", "thalweg.step": b"another app's"}


def records(driver, topic):
    return [(each.key, each.value, each.timestamp, each.headers) for each in driver.read_records(topic)]


@pytest.mark.parametrize("seed", seeds(quick=2, slow=2))
def test_after_fixes_and_replays_the_results_are_those_of_code_that_never_failed(seed):
    def results(bugs):
        app, outputs = everywhere(bugs)
        with TroubledDriver(app, random.Random(seed), partitions=3) as driver:
            list(driver.feed(sent))
            # One bug at a time, so that letters fail again, at the same step or further on.
            for place in rng.sample(sorted(bugs.bad), len(bugs.bad)):
                del bugs.bad[place]
                with driver.batch():
                    given[place] = driver.replay("dead")
                    rng.choice([driver._crash_part_way, driver._abort_part_way])()
            assert driver.replay("dead") == 0
            driver.finish()
            found = {
                name: Counter(map(repr, records(driver, topic))) for name, topic in outputs.items() if name != "sums"
            }
            return found, dict(driver.read(outputs["sums"]))

    rng, given = random.Random(seed), {}
    keys = [rng.choice("abcde") for _ in range(30)]
    headers = [rng.choice([None, {"n": b"%d" % n}, HEADERS]) for n in range(30)]
    sent = [
        Sent(IN, key, rng.randrange(12), rng.randrange(3000), partition_for(key.encode(), 3), own)
        for key, own in zip(keys, headers, strict=True)
    ]
    assert results(Bugs(**{place: rng.sample(range(12), 2) for place in PLACES})) == results(Bugs())
    assert sum(given.values()) > 30


def test_a_record_that_did_not_decode_reaches_every_branch_with_its_time_and_headers():
    def build(kind):
        app = Topology("app")
        numbers = app.stream(Topic("in", key=str, value=kind), on_error=DeadLetter("dead")).map(int)
        numbers.to(ALL)
        numbers.map(lambda n: -n).to(OUT)
        return app

    with Driver(build(int)) as driver:
        driver.send(RAW, b"k", b"1.5", timestamp=500, headers=HEADERS)
        assert driver.replay("dead") == 1
        assert [each.value for each in driver.read_records(LETTERS)] == [b"1.5", b"1.5"]
        driver.restart(app=build(float))
        assert (driver.replay("dead"), driver.replay("dead")) == (1, 0)
        assert records(driver, ALL) == [("k", 1, 500, HEADERS)]
        assert records(driver, OUT) == [("k", -1, 500, HEADERS)]


def test_the_fix_may_add_and_remove_steps_on_the_way():
    async def slowly(n):
        await asyncio.sleep(0)
        return n + 100

    broken, numbers = source()
    numbers.to(ALL)
    numbers.map(lambda n: n).map(lambda n: 1 // n).to(OUT)
    fixed, numbers = source()
    numbers.map_async(slowly).records().map(lambda record: record.value + record.origin.offset).to(OUT)
    numbers.map(abs).to(ALL)
    with Driver(broken, partitions=1) as driver:
        for n in (1, 0, 0):
            driver.send(IN, "k", n)
        driver.restart(app=fixed)
        assert driver.replay("dead") == 2
        assert (driver.read(OUT), driver.read(ALL)) == (
            [("k", 1), ("k", 101), ("k", 102)],
            [("k", n) for n in (1, 0, 0)],
        )


NEW = Topic("new", key=str, value=int)


def divert(numbers):
    zeros, others = numbers.branch(lambda n: n == 0)
    zeros.to(NEW)
    others.map(lambda n: 1 // n).to(OUT)


def choosing(test):
    def steps(numbers):
        first, second = numbers.flat_map(lambda n: [n]).branch(test)
        first.map(lambda n: 1 // n).to(OUT)
        second.to(NEW)

    return steps


@pytest.mark.parametrize(
    ("broken", "fixed"),
    [
        (lambda s: s.route(lambda _: "new", to=[OUT]), lambda s: s.route(lambda _: "new", to=[OUT, NEW])),
        (lambda s: s.map(lambda n: 1 // n).to(OUT), divert),
        (choosing(lambda _: True), choosing(bool)),
    ],
    ids=["a topic is added to a route", "a branch is added", "a branch chooses otherwise"],
)
def test_the_fix_may_send_the_row_elsewhere(broken, fixed):
    def build(steps, copies):
        app, numbers = source()
        steps(numbers)
        copies(numbers).to(ALL)
        return app

    with Driver(build(broken, lambda numbers: numbers)) as driver:
        driver.send(IN, "k", 0)
        # The other branch now ends at a step that is new too, but it has had the record.
        driver.restart(app=build(fixed, lambda numbers: numbers.group_by(str, key=str, name="moved")))
        assert driver.replay("dead") == 1
        assert (driver.read(NEW), driver.read(OUT), driver.read(ALL)) == ([("k", 0)], [], [("k", 0)])


def test_a_letter_whose_window_has_closed_is_late_and_moves_no_watermark(caplog):
    bugs = Bugs(add=[2, 3])
    app, numbers = source()
    check = bugs.at("add")
    numbers.window(Tumbling(SECOND)).aggregate(int, lambda total, n: total + check(n), name="sums").map(
        lambda window: window.value
    ).to(OUT)
    with Driver(app, partitions=1) as driver, caplog.at_level(logging.WARNING, "thalweg"):
        for n, time in [(1, 100), (2, 200), (3, 1100), (4, 1100)]:
            driver.send(IN, "k", n, timestamp=time)
        bugs.fix()
        assert driver.replay("dead") == 2
        driver.finish()
        assert driver.read(OUT) == [("k", 1), ("k", 7)]
    assert "left out 1 record that came late" in caplog.text


def test_letters_given_to_a_stopped_app_go_before_its_backlog():
    bugs = Bugs(map=[2])
    app, numbers = source()
    sums = numbers.map(bugs.at("map")).window(Tumbling(SECOND)).sum(lambda n: n, name="sums")
    sums.map(lambda window: window.value).to(OUT)
    with Driver(app, partitions=1) as driver:
        driver.send(IN, "k", 2, timestamp=100)
        bugs.fix()
        with driver.batch():
            driver.send(IN, "k", 5, timestamp=9000)
            driver.replay("dead")
            driver._crash()
        assert driver.read(OUT) == [("k", 2)]


class Untyped(Processor):
    def on_record(self, value, ctx):
        ctx.emit(value)


@pytest.mark.parametrize("made_by", ["source", "window", "processor", "processor with no serde"])
def test_a_refused_output_is_written_once_its_topic_takes_it(made_by):
    app, numbers = source()
    made = {
        "source": lambda: numbers,
        "window": lambda: numbers.window(Tumbling(SECOND)).sum(abs, name="made").map(lambda window: window.value),
        "processor": lambda: numbers.process(Total(abs), name="made"),
        "processor with no serde": lambda: numbers.process(Untyped(), name="made"),
    }[made_by]()
    made.to(ALL)
    made.with_key(lambda n: f"key {n}").map(lambda n: n + 1).to(OUT)
    limit = "message.timestamp.before.max.ms"
    with Driver(app, topic_config={"out": {limit: "1000"}}) as driver:
        driver.send(IN, "k", 7, timestamp=100, headers={"own": b"1"})
        driver.advance_watermark(1000)
        assert (driver.replay("dead"), driver.read(OUT)) == (1, [])
        driver._broker.configure("out", {limit: str(2**62)})
        driver.restart()
        assert (driver.replay("dead"), driver.replay("dead")) == (1, 0)
        [(key, value, time, headers)] = records(driver, ALL)
        assert (key, value) == ("k", 7)
        assert records(driver, OUT) == [("key 7", 8, time, headers)]


@pytest.mark.parametrize("through", ["table", "view"])
def test_a_tables_change_is_replayed_as_the_keys_present_row(through):
    bugs = Bugs(out=[1])
    app, numbers = source()
    sums = numbers.sum(abs, name="sums")
    (sums if through == "table" else sums.map(abs)).to_stream().map(bugs.at("out")).to(OUT)
    with Driver(app) as driver:
        for key, n in [("a", 1), ("a", 2), ("b", 1)]:
            driver.send(IN, key, n)
        bugs.fix()
        assert driver.replay("dead") == 2
        assert sorted(driver.read(OUT)) == [("a", 3), ("a", 3), ("b", 1)]


def test_a_processor_after_in_order_gets_its_record_though_the_watermark_has_passed():
    bugs = Bugs(process=[2])
    app, numbers = source()
    ordered = numbers.in_order(name="sorted")
    ordered.to(ALL)
    ordered.process(Total(bugs.at("process")), name="total").to(OUT)
    with Driver(app) as driver:
        driver.send(IN, "k", 2, timestamp=100)
        driver.advance_watermark(5000)
        bugs.fix()
        driver.replay("dead")
        assert records(driver, OUT) == records(driver, ALL) == [("k", 2, 100, {})]


def test_a_letter_that_fails_again_is_kept_whatever_the_policy_has_become():
    def build(policy):
        app = Topology("app")
        app.stream(IN, on_error=policy).map(lambda n: 1 // n).to(OUT)
        return app

    with Driver(build(DeadLetter("dead"))) as driver:
        for _ in range(3):
            driver.send(IN, "k", 0)
        first = driver.read_records(LETTERS)
        driver.restart(app=build(DeadLetter("dead", per_minute=1)))
        assert driver.replay("dead") == 3
        assert [each.headers for each in driver.read_records(LETTERS)] == [each.headers for each in first]


def test_an_item_that_its_flat_map_no_longer_gives_is_kept_for_the_old_function():
    bugs, offset = Bugs(item=[1]), [0]
    app, numbers = source()
    numbers.flat_map(lambda n: [n + offset[0], 5]).map(bugs.at("item")).to(OUT)
    with Driver(app) as driver:
        driver.send(IN, "k", 1)
        bugs.fix()
        offset[0] = 1
        driver.replay("dead")
        assert b"no longer gives" in driver.read_records(LETTERS)[1].headers["thalweg.error"]
        offset[0] = 0
        driver.replay("dead")
        assert driver.read(OUT) == [("k", 5), ("k", 1)]


def test_a_letter_waits_for_the_table_that_it_joins_and_for_a_compacted_topic_keeps_no_key():
    prices, bugs = Topic("prices", key=str, value=int), Bugs(map=[1])
    app, numbers = source()
    numbers.map(bugs.at("map")).left_join(app.table(prices, name="prices"), lambda n, price: price or -1).to(OUT)
    with Driver(app, topic_config={"dead": {"cleanup.policy": "compact"}}) as driver:
        driver.send(IN, "k", 1)
        driver.send(IN, None, 1)
        bugs.fix()
        with driver.batch():
            driver.replay("dead")
            driver.send(prices, "k", 9)
            driver._crash()
        assert dict(driver.read(OUT)) == {"k": 9, None: -1}


def test_a_record_under_processing_time_keeps_the_time_that_it_was_given():
    bugs = Bugs(map=[1])
    app, numbers = source(processing_time=True)
    numbers.map(bugs.at("map")).to(OUT)
    with Driver(app, now=1_800_000_000_000) as driver:
        driver.send(IN, "k", 1)
        driver.advance_clock(timedelta(minutes=1))
        bugs.fix()
        driver.replay("dead")
        assert records(driver, OUT) == [("k", 1, 1_800_000_000_000, {})]
