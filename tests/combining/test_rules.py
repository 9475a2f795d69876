"""When rows are combined, when they go whole, and what becomes of combined rows that meet trouble."""

import random
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import pytest

from tests.aggregates.catalogue import together
from tests.combining.rig import Choosing, frames_in, row_counts, rows_sent
from tests.stored.test_garbage import damaged
from tests.telemetry.test_spans import parent, spans  # noqa: F401 (a fixture)
from thalweg.broker.interface import Records
from thalweg.core.batch import Batch
from thalweg.core.errors import FormatError, RecordError, RefusedError
from thalweg.dsl import (
    Calendar,
    DeadLetter,
    Session,
    Skip,
    Sliding,
    Topic,
    Topology,
    Tumbling,
    Windowed,
    agg,
    seconds,
)
from thalweg.operators.combining import combiner
from thalweg.runtime.formats import frames

IN, OUT = Topic("in", key=str, value=int), Topic("out", key=str, value=int)
WINDOWS, LATE = Topic("windows", key=str, value=Windowed[int]), Topic("late", key=str, value=int)
SECOND = Tumbling(seconds(1))
START = 1_800_000_000_000


def regrouped(then, key=lambda n: str(n % 2), **options):
    app = Topology("app")
    then(app.stream(IN, **options).group_by(key, key=str, name="shuffle"))
    return app


def send(driver, numbers, at=START, **options):
    with driver.batch():
        for number in numbers:
            driver.send(IN, "k", number, timestamp=at, **options)


def count_windows(rows):
    rows.window(SECOND).count(name="step").to(WINDOWS)


def total(rows, of=int):
    rows.sum(of, name="step").to(OUT)


def computing(name):
    return lambda rows: rows.compute(together(["n", name]).aggregator, name="step")


def leave_unread(driver, numbers):
    """Sends records, and crashes once their combined rows are committed."""
    worker = driver._worker()
    driver._producer.send(IN.name, Records([b"k"] * len(numbers), [b"%d" % n for n in numbers], [START] * len(numbers)))
    driver._producer.flush()
    before = rows_sent(driver._broker)[1]
    while rows_sent(driver._broker)[1] == before:
        worker.poll(may_wait=False)
    driver._crash()


@pytest.mark.parametrize(
    ("then", "options"),
    [
        (count_windows, {}),
        (count_windows, {"on_error": Skip()}),
        (count_windows, {"on_error": DeadLetter("dead")}),
        (count_windows, {"processing_time": True}),
        (total, {}),
        (lambda rows: rows.count(name="step"), {"on_error": Skip()}),
        (lambda rows: (count_windows(rows), rows.count(name="other")), {}),
        *((computing(name), {}) for name in ("first", "best", "distinct", "median")),
    ],
)
def test_these_are_combined_without_being_asked(then, options):
    with Choosing(regrouped(then, **options), None, partitions=1, now=START) as driver:
        send(driver, range(100))
        assert rows_sent(driver._broker) == (0, 2)


@pytest.mark.parametrize(
    ("then", "options"),
    [
        (lambda rows: rows.window(SECOND).count(name="step").late.to(LATE), {}),
        (lambda rows: (count_windows(rows), rows.to(OUT)), {}),
        (lambda rows: count_windows(rows.filter(bool)), {}),
        (lambda rows: rows.window(SECOND).aggregate(int, max, merge=max, name="step"), {}),
        (lambda rows: rows.window(SECOND).collect(name="step"), {}),
        *(
            (lambda rows, kind=kind: rows.window(kind).count(name="step"), {})
            for kind in (Session(seconds(1)), Sliding(seconds(1)), Calendar("day", zone="UTC"))
        ),
        (lambda rows: rows.count(name="step", ttl=seconds(1)), {}),
        (lambda rows: rows.to_table(name="step"), {}),
        (lambda rows: rows.count(name="step"), {"on_error": DeadLetter("dead")}),
        (total, {"on_error": Skip()}),
        (total, {"on_error": DeadLetter("dead")}),
        *((computing(name), {}) for name in ("own", "about_distinct", "about_median")),
    ],
)
def test_these_go_whole(then, options):
    with Choosing(regrouped(then, **options), True, partitions=1, now=START) as driver:
        send(driver, range(40))
        assert rows_sent(driver._broker) == (40, 0)


def test_a_light_load_goes_whole():
    with Choosing(regrouped(count_windows), None, now=START) as driver:
        send(driver, range(10))
        assert rows_sent(driver._broker) == (10, 0)


def test_the_users_functions_run_only_once_for_a_batch_whose_keys_rarely_repeat():
    seen = []
    app = regrouped(lambda rows: total(rows, lambda n: seen.append(n) or n), key=lambda n: str(n // 2))
    with Choosing(app, None, partitions=1, now=START) as driver:
        send(driver, range(40))
        assert (rows_sent(driver._broker), seen) == ((40, 0), list(range(40)))


def test_it_rests_ever_longer_while_keys_rarely_repeat_and_then_tries_again(monkeypatch):
    monkeypatch.setattr(combiner, "_TRIAL", 50)
    with Choosing(regrouped(count_windows, key=str), None, partitions=1, now=START) as driver:
        rests = [1, 2, 4, 8, 16, 32, 32]
        for _ in range(len(rests) + sum(rests)):
            send(driver, range(50))
        assert rows_sent(driver._broker) == (sum(rests) * 50, len(rests) * 50)
        send(driver, [1] * 50)
        assert rows_sent(driver._broker) == (sum(rests) * 50, len(rests) * 50 + 1)


def test_the_sender_folds_what_the_step_would_have_decoded():
    class Tens:
        def encode(self, number):
            return b"%d" % (number // 10)

        def decode(self, data):
            return 10 * int(data)

    app = Topology("app")
    total(app.stream(IN).typed(Tens()).group_by(lambda _: "all", key=str, name="shuffle"))
    with Choosing(app, True, now=START) as driver:
        send(driver, [19, 29])
        assert (driver.read(OUT), rows_sent(driver._broker)) == ([("all", 30)], (0, 1))


def test_a_failing_function_names_its_record_and_a_corrected_one_gets_it():
    with Choosing(regrouped(lambda rows: total(rows, lambda n: 6 // n)), True, partitions=1, now=START) as driver:
        with pytest.raises(RecordError, match=r"sum 'step'.* partition 0, offset 1: ZeroDivisionError"):
            send(driver, [2, 0, 6])
        driver.restart(app=regrouped(lambda rows: total(rows, lambda n: 6 // n if n else 100)))
        assert dict(driver.read(OUT)) == {"0": 104}


def test_a_merge_that_fails_stops_the_app_as_its_rows_would_and_can_be_skipped():
    def app(**options):
        return regrouped(lambda rows: rows.sum(lambda n: Decimal(n) if n < 4 else n / 2, name="step"), **options)

    with Choosing(app(), True, partitions=1, now=START) as driver:
        send(driver, [0, 2])
        with pytest.raises(RecordError, match=r"offset 3: .*cannot mix floats and Decimals"):
            send(driver, [4, 6])
        driver.restart(app=app(on_error=Skip()))
        assert driver._look_up("step", "0") == 2 and row_counts(driver)["step", "skipped", ""] == 1


def test_batches_that_cannot_be_merged_at_the_sender_are_sent_apart():
    app = regrouped(lambda rows: rows.compute(agg.max(lambda n: n if n < 4 else str(n)), name="step"))
    with Choosing(app, True, now=START) as driver:
        with pytest.raises(RecordError, match="cannot be compared"), driver.batch():
            for number in (0, 2, 4, 6):
                driver.send(IN, "k", number, partition=number // 4)
        assert rows_sent(driver._broker) == (0, 2)


@pytest.mark.parametrize(("size", "sent"), [(1000, (0, 1)), (100_000, (0, 2)), (200_000, (4, 0))])
def test_a_combined_row_is_never_large(size, sent):
    app, texts = Topology("app"), Topic("texts", key=str, value=str)
    rows = app.stream(texts).group_by(lambda _: "all", key=str, name="shuffle")
    rows.compute(agg.top(4, by=len), name="step").map(len).to(OUT)
    with Choosing(app, True, now=START) as driver:
        with driver.batch():
            for number in range(4):
                driver.send(texts, "k", "x" * size, partition=number % 2)
        assert (dict(driver.read(OUT)), rows_sent(driver._broker)) == ({"all": 4}, sent)


@pytest.mark.parametrize("then", [count_windows, total, computing("median")])
def test_combined_rows_are_sent_before_they_take_much_memory(then):
    app = Topology("app")
    then(app.stream(IN).flat_map(range).typed(int).group_by(str, key=str, name="shuffle"))
    with Choosing(app, True, partitions=1, now=START) as driver:
        outbox, held = driver._worker()._services.outbox, []
        (buffer,), add = outbox._shuffles.values(), outbox.shuffle
        outbox.shuffle = lambda *given: (add(*given), held.append(buffer.combiner.rows_held))
        send(driver, [20_000])
        assert rows_sent(driver._broker) == (0, 20_000) and max(held) < 10_000


def test_rows_that_idleness_has_made_late_are_counted_one_by_one():
    with Choosing(regrouped(count_windows), True, now=START) as driver:
        send(driver, [0], at=START + 5000, partition=0)
        driver.advance_clock(seconds(11))
        send(driver, range(30), partition=1)
        driver.finish()
        assert row_counts(driver)["step", "late", ""] == 30 and rows_sent(driver._broker) == (0, 3)
        assert driver.read(WINDOWS) == [("0", Windowed(START + 5000, START + 6000, 1))]


@pytest.mark.parametrize("then", [count_windows, total])
@pytest.mark.parametrize("traced", [3, 6])
def test_a_traced_record_goes_whole(then, traced, spans):  # noqa: F811
    with Choosing(regrouped(then, key=lambda _: "all"), True, partitions=1, now=START, trace_ratio=1e-9) as driver:
        with driver.batch():
            for number in range(7):
                driver.send(IN, "k", 1, timestamp=START + number, headers=parent(1) if number == traced else None)
        assert [span.name for span in spans()] == ["process in", "process shuffle"]
        assert rows_sent(driver._broker)[0] == 1 and row_counts(driver)["step", "in", ""] == 7
        if then is total:
            last = driver.read_records(OUT)[-1]
            assert (last.value, last.timestamp) == (7, START + 6)


def test_an_upgrade_passes_combined_rows_only_to_the_steps_that_they_were_made_for():
    def upgraded(rows):
        total(rows.filter(lambda n: n < 100))
        rows.count(name="new").to(LATE)

    with Choosing(regrouped(total), True, partitions=1, now=START) as driver:
        leave_unread(driver, [2, 4, 200])
        driver.restart(app=regrouped(upgraded))
        send(driver, [6, 400])
        assert (dict(driver.read(OUT)), dict(driver.read(LATE))) == ({"0": 212}, {"0": 2})


def test_an_upgrade_may_remove_a_step_whose_partial_results_are_unread():
    before = regrouped(lambda rows: (rows.count(name="gone"), total(rows)))
    with Choosing(before, True, partitions=1, now=START) as driver:
        leave_unread(driver, [2, 4])
        driver._settings = replace(driver._settings, accepted_changes=frozenset(["gone"]))
        driver.restart(app=regrouped(total))
        assert driver.read(OUT) == [("0", 6)]


def test_after_an_upgrade_to_dead_letters_a_combined_row_is_not_taken_for_a_record():
    def failing(rows):
        rows.sum(int, name="step").to_stream().map(lambda _: 1 // 0).to(OUT)

    dead = Topic("dead", key=bytes, value=bytes)
    with Choosing(regrouped(total), True, partitions=1, now=START) as driver:
        leave_unread(driver, [2, 4])
        driver.restart(app=regrouped(failing, on_error=DeadLetter("dead")))
        (letter,) = driver.read_records(dead.with_tombstones())
        assert letter.value not in frames_in(driver._broker)[-1].values
        driver.restart(app=regrouped(total, on_error=DeadLetter("dead")))
        with suppress(RefusedError):
            driver.replay("dead")
        assert driver._look_up("step", "0") == 6


def test_only_a_combined_frame_has_version_2():
    rows = Batch.released([b"k"], [(3, [b"\3"])], [0])
    assert [data[0] for data in frames.pack_combined(rows, {}, [], ["step"])] == [2]
    (whole,) = frames.pack(rows.with_values([b""]), {}, [], ["step"])
    assert whole[0] == 1 and b"combined" not in whole


def test_a_damaged_combined_frame_is_named_with_its_place_and_a_remedy():
    rng, refused = random.Random(1), 0
    (data,) = frames.pack_combined(Batch.released([b"a", b"b"], [(3, [b"\3", b"x"])] * 2, [0, 0]), {}, [], ["a", "b"])
    for _ in range(2000):
        try:
            frame = frames.unpack(damaged(rng, data), "that place")
        except FormatError as error:
            assert "that place" in str(error) and "thalweg reset" in str(error)
            refused += 1
        else:
            partials = map(frames.read_combined, frame.values) if frame.combined else ()
            assert all(rows > 0 and len(parts) == len(frame.only_for) for rows, parts in partials)
    assert refused > 1000
