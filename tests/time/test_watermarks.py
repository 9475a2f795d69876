"""Each rule for marks and watermarks, on the case that goes wrong without it."""

import random
from collections import Counter

import pytest

from tests.support import harness
from tests.time.apps import IN, LAST_YEAR, LATE, MINUTE, NOW, OUT, counting, counts, send
from thalweg.dsl import Topic, Topology, Tumbling, Windowed, days, minutes, seconds
from thalweg.testing import Driver


def test_the_slowest_partition_holds_the_window_open():
    with Driver(counting(out_of_order=seconds(10))) as driver:
        send(driver, 0, 1_000)
        send(driver, 0, 60 * MINUTE)
        send(driver, 1, 2_000)
        send(driver, 1, MINUTE + 9_999, "jam")
        assert counts(driver) == []
        send(driver, 1, MINUTE + 10_000, "jam")
        assert counts(driver) == [("tea", 0, 2)]
        assert driver.read(LATE) == []


@pytest.mark.parametrize("slow_partition_first", [True, False])
def test_a_record_is_late_by_its_own_partition_whichever_is_read_first(slow_partition_first):
    records = [(0, MINUTE), (0, 1_000), (1, 2_000), (1, MINUTE)]
    with Driver(counting()) as driver:
        for partition, time in sorted(records, key=lambda record: record[0], reverse=slow_partition_first):
            send(driver, partition, time)
        assert [record.timestamp for record in driver.read_records(LATE)] == [1_000]
        assert counts(driver) == [("tea", 0, 1)]


def test_a_mark_is_taken_record_by_record_inside_a_batch():
    with Driver(counting(), partitions=1) as driver:
        with driver.batch():
            for time in (1_000, 2 * MINUTE, 2_000):
                send(driver, 0, time)
        assert [record.timestamp for record in driver.read_records(LATE)] == [2_000]


def test_what_is_made_from_a_record_inherits_its_mark_through_two_shuffles():
    app = Topology("app")
    words = app.stream(IN).flat_map(str.split).typed(str)
    moved = words.group_by(len, key=int, name="by-length").group_by(lambda word: word, key=str, name="by-word")
    moved.window(Tumbling(minutes(1))).count(name="counts").late.to(LATE)
    with Driver(app) as driver:
        send(driver, 0, MINUTE, "on time")
        send(driver, 0, 1_000, "too late")
        assert sorted(driver.read(LATE)) == [("late", "late"), ("too", "too")]


def test_a_partition_that_sends_no_data_to_another_still_tells_it_the_time():
    with Driver(counting(), partitions=4) as driver:
        values = [f"value-{number}" for number in range(12)]
        for value in values:
            send(driver, 0, 1_000, value)
        for partition in range(4):
            assert counts(driver) == []
            send(driver, partition, MINUTE)
        assert counts(driver) == sorted((value, 0, 1) for value in values)


def test_records_that_a_filter_takes_out_still_move_time():
    app = Topology("app")
    teas = app.stream(IN).filter(lambda value: value == "tea").group_by(str, key=str, name="by-value")
    teas.window(Tumbling(minutes(1))).count(name="counts").to(OUT)
    with Driver(app, partitions=1) as driver:
        send(driver, 0, 1_000)
        send(driver, 0, MINUTE, "jam")
        assert counts(driver) == [("tea", 0, 1)]


def test_results_cross_a_shuffle_before_the_watermark_that_released_them():
    app = Topology("app")
    each = app.stream(IN).group_by(str, key=str, name="by-value").window(Tumbling(minutes(1))).count(name="each")
    together = each.group_by(lambda _: "all", key=str, name="together").window(Tumbling(minutes(1)))
    total = together.sum(lambda window: window.value, name="total")
    total.to(OUT)
    total.late.map(str).to(LATE)
    with Driver(app, partitions=3) as driver:
        for number in range(9):
            send(driver, number % 3, 1_000, f"value-{number}")
        driver.advance_watermark(MINUTE)
        assert counts(driver) == [("all", 0, 9)]
        assert driver.read(LATE) == []


def test_a_left_join_that_feeds_a_window_holds_that_windows_watermark_back():
    payments = Topic("payments", key=str, value=str)
    app = Topology("app")
    near = app.stream(IN).near(app.stream(payments), before=minutes(0), after=minutes(10))
    unpaid = near.left_join(lambda order, payment: order, name="paid").window(Tumbling(minutes(1))).count(name="counts")
    unpaid.to(OUT)
    unpaid.late.to(LATE)
    with Driver(app) as driver:
        driver.send(IN, "order", "tea", timestamp=1_000)
        for minute in range(1, 13):
            driver.advance_watermark(minute * MINUTE)
        assert counts(driver) == [("order", 0, 1)]
        assert driver.read(LATE) == []


def test_one_topic_does_not_hold_back_a_step_that_does_not_read_it():
    app = counting()
    app.stream(Topic("silent", key=str, value=str)).window(Tumbling(minutes(1))).count(name="other")
    with Driver(app, partitions=1) as driver:
        send(driver, 0, 1_000)
        send(driver, 0, MINUTE)
        assert counts(driver) == [("tea", 0, 1)]


def test_a_plain_table_has_no_say_in_the_watermark():
    users = Topic("users", key=str, value=str)
    app = Topology("app")
    joined = app.stream(IN).join(app.table(users, name="users"), lambda value, user: user)
    joined.window(Tumbling(minutes(1))).count(name="counts").to(OUT)
    with Driver(app, partitions=1) as driver:
        driver.send(users, "key", "ann", timestamp=5)
        send(driver, 0, 1_000)
        send(driver, 0, MINUTE)
        assert counts(driver) == [("key", 0, 1)]


@pytest.mark.parametrize("lose_disk", [False, True])
def test_a_partitions_highest_time_outlives_a_restart(lose_disk):
    with Driver(counting()) as driver:
        send(driver, 0, MINUTE)
        driver.restart(lose_disk=lose_disk)
        send(driver, 0, 1_000)
        assert driver.read(LATE) == [("tea", "tea")]


@pytest.mark.parametrize("lose_disk", [False, True])
def test_what_an_upstream_partition_last_reported_outlives_a_restart(lose_disk):
    with Driver(counting()) as driver:
        send(driver, 1, 1_000)
        send(driver, 0, MINUTE, "jam")
        driver.restart(lose_disk=lose_disk)
        send(driver, 1, MINUTE, "jam")
        assert counts(driver) == [("tea", 0, 1)]


def test_a_null_key_moves_the_watermark_and_a_tombstone_does_not():
    topic = IN.with_tombstones()
    app = Topology("app")
    app.stream(topic).window(Tumbling(minutes(1))).count(name="counts").to(OUT)
    with Driver(app, partitions=1) as driver:
        driver.send(topic, "key", "tea", timestamp=1_000)
        driver.send(topic, "key", None, timestamp=MINUTE)
        assert counts(driver) == []
        driver.send(topic, None, "tea", timestamp=MINUTE)
        assert counts(driver) == [("key", 0, 1)]


def test_a_result_that_lies_ahead_is_stamped_with_the_clock_and_keeps_its_bounds():
    app = Topology("app")
    app.stream(IN).window(Tumbling(days(365)), emit="updates").count(name="counts").to(OUT)
    with Driver(app, partitions=1, now=NOW) as driver:
        send(driver, 0, NOW)
        [record] = driver.read_records(OUT)
        year = 365 * 24 * 60 * MINUTE
        assert record.value == Windowed(NOW - NOW % year, NOW - NOW % year + year, 1, "early")
        assert record.timestamp == NOW


@pytest.mark.parametrize("seed", harness.seeds(quick=0, slow=3))
def test_a_day_replayed_with_one_partition_an_hour_behind_equals_the_batch_answer(seed):
    rng = random.Random(seed)
    sent = [
        harness.Sent(IN, "key", rng.choice("abc"), LAST_YEAR + minute * MINUTE - rng.randrange(2_000), partition)
        for minute in range(0, 24 * 60, 15)
        for partition in range(4)
    ]
    sent.sort(key=lambda record: record.time + (60 * MINUTE if record.partition == 3 else 0))
    with harness.TroubledDriver(counting(out_of_order=seconds(2)), rng, partitions=4, now=NOW) as driver:
        for _ in driver.feed(sent):
            driver.advance_clock(seconds(1))
        driver.finish()
        expected = Counter((record.value, record.time - record.time % MINUTE) for record in sent)
        assert counts(driver) == sorted((*window, count) for window, count in expected.items())
        assert driver.read(LATE) == []


def test_rows_far_ahead_in_a_shuffle_do_not_block_the_watermark_that_is_behind_them():
    with Driver(counting()) as driver:
        send(driver, 1, 1_000)
        with driver.batch():
            for hour in range(1, 25):
                send(driver, 0, hour * 60 * MINUTE)
        send(driver, 1, MINUTE)
        assert counts(driver) == [("tea", 0, 1)]
