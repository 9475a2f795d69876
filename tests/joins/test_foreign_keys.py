"""Foreign-key joins among other steps: loading, draining, failures, upgrades and rows with many subscribers."""

import json
from dataclasses import replace

import pytest

from tests.runtime.rig import IN, OUT, Rig
from thalweg.broker.interface import NewTopic, Records
from thalweg.core.errors import RecordError, RefusedError, ThalwegError
from thalweg.dsl import DeadLetter, Skip, Topic, Topology
from thalweg.dsl import milliseconds as ms
from thalweg.operators.operator import BATCH_BYTES
from thalweg.operators.tables.subscriptions import LARGEST_SIDE
from thalweg.runtime.slot.outbox import Outbox
from thalweg.runtime.slot.slot import Slot
from thalweg.runtime.worker.clean_stop import CleanStop
from thalweg.runtime.worker.drain import Drain
from thalweg.testing import Driver

LEFT, MIDDLE, RIGHT = (Topic(name, key=str, value=int) for name in ("left", "middle", "right"))
CHANGES, DEAD = OUT.with_tombstones(), Topic("dead", key=bytes, value=bytes)
TOPICS = ("in", "out", "left", "middle", "right")


def plus(row: int, partner: int | None) -> int:
    return row + (partner or 0)


def joining(key=lambda row: str(row % 10), fn=plus, method="join_on", **options):
    app = Topology("app")
    left, right = app.table(LEFT, name="left", **options), app.table(RIGHT, name="right", **options)
    joined = getattr(left, method)(right, key, fn, name="joined")
    joined.to(OUT)
    return app, joined


def test_a_stream_waits_for_both_hops_of_each_join_in_a_chain():
    app = Topology("app")
    left, middle, right = (app.table(topic, name=topic.name) for topic in (LEFT, MIDDLE, RIGHT))
    joined = left.join_on(middle, lambda row: str(row % 7), plus, name="first")
    app.stream(IN).join(joined.join_on(right, lambda row: str(row % 5), plus, name="second"), max).to(OUT)
    rig = Rig(app, partitions=3, topics=TOPICS)
    for number in range(100):
        for topic, value in ("in", 0), ("left", number), ("middle", 1000), ("right", 50_000):
            rig.send(str(number), value, topic=topic)
    rig.start()
    rig.start()
    rig.run(12)
    assert sorted(rig.written()) == sorted((str(number), 51_000 + number) for number in range(100))


def test_a_left_join_loads_the_right_table_first_though_it_lies_behind_shuffles_and_has_fewer_partitions():
    app = Topology("app")
    right = app.stream(RIGHT).group_by(str, key=str, name="away").group_by(lambda n: n % 10, key=int, name="back")
    app.table(LEFT, name="left").left_join_on(right.to_table(name="right"), lambda n: n % 10, plus, name="j").to(OUT)
    rig = Rig(app, partitions=3, topics=("left", "out"))
    rig.broker.create_topics([NewTopic("right", 2)])
    for number in range(50):
        rig.send(str(number), number, topic="left")
    rig.send("any", *range(1000, 1010), topic="right")
    rig.start()
    rig.run(8)
    assert sorted(rig.written()) == sorted((str(number), number + 1000 + number % 10) for number in range(50))


def with_subscribers(count, **settings):
    """The left table has more partitions than the right, and all its rows refer to one row."""
    rig = Rig(joining(key=lambda _: "hot")[0], partitions=3, topics=("left", "out"), **settings)
    rig.broker.create_topics([NewTopic("right", 2)])
    keys = [b"%d" % number for number in range(count)]
    rig.broker.writer(2**24).send("left", Records(keys, [b"0"] * count, [rig.clock.now()] * count))
    rig.send("hot", 1, topic="right")
    return rig


def cursors(rig):
    return [record.value for record in rig.broker.written("app.joined-subscribers.changelog") if record.key[1] == 2]


def test_a_row_with_many_subscribers_changes_across_commits_and_another_worker_goes_on_from_the_cursor():
    rig = with_subscribers(9000)
    worker = rig.start()
    rig.run(4)
    assert len(rig.written()) == 9000
    rig.send("hot", 2, topic="right")
    while len(cursors(rig)) < 2:
        worker.poll(may_wait=False)
        worker.commit()
    assert None not in cursors(rig)
    rig.stop(worker)
    answered = rig.start().metrics
    rig.run(4)
    assert sorted(rig.written()[9000:]) == sorted((str(number), 2) for number in range(9000))
    assert cursors(rig)[-1] is None
    [sent] = [
        rows for (step, what, _), rows in answered.counts.items() if (step.name, what) == ("joined-answers", "in")
    ]
    assert 0 < sent < 9000


def test_a_drain_waits_for_the_last_subscriber():
    rig = with_subscribers(5000)
    worker = rig.start()
    rig.run(3)
    rig.stop(worker)
    rig.send("hot", 2, topic="right")
    rig.send("new", 10, topic="left")
    worker = rig.start(drain=True)
    drain = Drain(worker)
    while not drain.advance():
        rig.clock.advance(100)
        worker.poll(may_wait=False)
    assert rig.totals() == {**dict.fromkeys(map(str, range(5000)), 2), "new": 12}


def test_the_answers_about_a_large_row_leave_in_small_batches(monkeypatch):
    sizes, shuffle = [], Outbox.shuffle
    monkeypatch.setattr(
        Outbox, "shuffle", lambda *given: (sizes.append(sum(map(len, given[2].values))), shuffle(*given))
    )
    app, texts = Topology("app"), Topic("texts", key=str, value=str)
    left = app.table(LEFT, name="left")
    left.join_on(app.table(texts, name="texts"), str, lambda _, text: len(text), name="joined").to(OUT)
    with Driver(app, partitions=1) as driver:
        driver.send(texts, "0", "a" * 200_000)
        with driver.batch():
            for number in range(30):
                driver.send(LEFT, str(number), 0)
        driver.send(texts, "0", "b" * 200_001)
        assert [length for _, length in driver.read(OUT)] == [200_000] * 30 + [200_001] * 30
    assert max(sizes) < BATCH_BYTES + 201_000


def test_a_right_row_that_is_written_again_unchanged_causes_nothing():
    with Driver(joining()[0]) as driver:
        for topic, key, value in (RIGHT, "1", 100), (LEFT, "a", 1), (RIGHT, "1", 100):
            driver.send(topic, key, value)
        assert driver.read(OUT) == [("a", 101)]


def test_views_and_expiry_on_either_side_and_a_view_of_the_result():
    app = Topology("app")
    left = app.table(LEFT, name="left").filter(lambda row: row < 100)
    right = app.table(RIGHT, name="right", ttl=ms(50)).map(lambda row: row * 100).typed(int)
    joined = left.join_on(right, lambda row: str(row % 10), lambda a, b: a + b, name="joined")
    odd = joined.filter(lambda row: row % 2).join(left, lambda row, original: row - original)
    odd.to(OUT)
    app.expose(joined)
    with Driver(app) as driver:
        for topic, key, value in (RIGHT, "1", 5), (RIGHT, "2", 6), (LEFT, "a", 1), (LEFT, "b", 1), (LEFT, "c", 2):
            driver.send(topic, key, value, timestamp=0)
        assert (driver.query(joined, "a"), driver.query(odd, "a"), driver.query(odd, "c")) == (501, 500, None)
        driver.send(LEFT, "a", 101, timestamp=1)
        driver.advance_watermark(50)
        assert driver.read(CHANGES) == [("a", 500), ("b", 500), ("a", None), ("b", None)]


def test_a_row_whose_result_fails_has_none_until_either_side_changes():
    app, joined = joining(fn=lambda row, partner: 60 // (partner - row), on_error=DeadLetter("dead"))
    with Driver(app) as driver:
        for topic, key, value in (RIGHT, "1", 2), (LEFT, "a", 1), (LEFT, "b", 11):
            driver.send(topic, key, value)
        driver.read(CHANGES)
        driver.send(RIGHT, "1", 1)
        assert dict(driver.read(CHANGES)) == {"a": None, "b": -6}
        assert driver.query(joined, "a") is None
        [letter] = driver.read_records(DEAD)
        assert (letter.key, json.loads(letter.value), letter.headers["thalweg.topic"]) == (b"a", [1, 1], b"right")
        driver.send(RIGHT, "1", 31)
        assert dict(driver.read(CHANGES)) == {"a": 2, "b": 3}


@pytest.mark.parametrize("bad_key", [lambda: 1 / 0, lambda: 5])
def test_a_row_whose_key_fails_leaves_the_join_and_the_others_go_on(bad_key):
    app, _ = joining(key=lambda row: "1" if row else bad_key(), method="left_join_on", on_error=DeadLetter("dead"))
    with Driver(app, partitions=1) as driver:
        driver.send(LEFT, "a", 1)
        with driver.batch():
            for key, value in ("b", 2), ("a", 0), ("c", 3):
                driver.send(LEFT, key, value)
        driver.send(RIGHT, "1", 10)
        assert driver.read(CHANGES) == [("a", 1), ("a", None), ("b", 2), ("c", 3), ("b", 12), ("c", 13)]
        assert driver.read(DEAD) == [(b"a", b"0")]


def test_by_default_a_failure_stops_the_app_and_fixed_code_goes_on():
    with Driver(joining(fn=lambda row, partner: row // partner)[0]) as driver:
        driver.send(RIGHT, "1", 0)
        with pytest.raises(RecordError, match=r"foreign-key-join 'joined' \(test_foreign_keys.py:.*topic 'left'"):
            driver.send(LEFT, "a", 1)
        driver.restart(app=joining()[0])
        assert driver.read(OUT) == [("a", 1)]


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_row_that_is_too_large_goes_to_the_error_policy(side):
    def build(**options):
        app = Topology("app")
        left, right = (
            app.table(topic, name=topic.name, **options).map(lambda size: "x" * size).typed(str)
            for topic in (LEFT, RIGHT)
        )
        left.join_on(right, lambda _: "k", lambda a, b: len(a + b), name="joined").to(OUT)
        return app

    with Driver(build()) as driver:
        for size in LARGEST_SIDE - 2, LARGEST_SIDE - 1:
            driver.send(RIGHT, "k", size)
            driver.send(LEFT, "k", size)
        with pytest.raises(RecordError, match="map the table to the fields that the join needs"):
            driver.send(LEFT if side == "left" else RIGHT, "k", LARGEST_SIDE)
        driver.restart(app=build(on_error=Skip()))
        assert driver.read(CHANGES)[-2:] == [("k", 2 * LARGEST_SIDE - 2), ("k", None)]


def test_after_an_upgrade_a_row_leaves_the_key_that_the_old_code_gave_it():
    with Driver(joining()[0]) as driver:
        for topic, key, value in (RIGHT, "1", 100), (RIGHT, "2", 200), (LEFT, "a", 21):
            driver.send(topic, key, value)
        driver.restart(app=joining(key=lambda row: str(row // 10))[0], lose_disk=True)
        for topic, key, value in (RIGHT, "1", 300), (LEFT, "a", 21), (RIGHT, "1", 400), (RIGHT, "2", 500):
            driver.send(topic, key, value)
        assert [value for _, value in driver.read(OUT)] == [121, 321, 221, 521]


def test_an_upgrade_may_not_change_the_kind_of_join_or_add_one_unasked():
    with Driver(joining()[0]) as driver:
        with pytest.raises(RefusedError, match="'joined': its how was inner and is now left"):
            driver.restart(app=joining(method="left_join_on")[0])
        app, joined = joining()
        joined.join_on(joined, str, plus, name="more")
        with pytest.raises(RefusedError, match=r"(?s)'more-subscribers'.*rows from now on.*'more'.*rows from now on"):
            driver.restart(app=app)


class Picky:
    def __init__(self, refused=None):
        self.refused = refused

    def encode(self, value):
        return b"%d" % value

    def decode(self, data):
        if int(data) == self.refused:
            raise ValueError("refused")
        return int(data)


def test_a_stored_row_that_does_not_decode_is_named_and_can_be_dropped():
    def build(serde):
        app = Topology("app")
        left = app.table(LEFT, name="left").typed(serde)
        left.join_on(app.table(RIGHT, name="right"), lambda _: "k", plus, name="joined").to(OUT)
        return app

    rig = Rig(build(Picky()), topics=TOPICS)
    for topic, key, value in ("right", "k", 10), ("left", "a", 1), ("left", "b", 2):
        rig.send(key, value, topic=topic)
    worker = rig.start()
    rig.run(3)
    rig.stop(worker)
    rig.send("k", 20, topic="right")
    worker = rig.start(app=build(Picky(refused=1)))
    with pytest.raises(ThalwegError, match=r"for the key 'a' does not decode.*--drop-unreadable joined"):
        rig.run(3)
    worker.close(commit=False)
    rig.start(app=build(Picky(refused=1)), drop_unreadable=frozenset(["joined"]))
    rig.run(3)
    assert rig.totals() == {"a": 11, "b": 22}


def test_a_clean_stop_waits_for_the_last_subscriber():
    rig = with_subscribers(5000)
    worker = rig.start()
    rig.run(3)
    rig.send("hot", 2, topic="right")
    rig.send("new", 10, topic="left")
    while not (cursors(rig) and cursors(rig)[-1]):
        worker.poll(may_wait=False)
        worker.commit()
    rig.stop(worker)
    stop = CleanStop(worker := rig.start())
    while not stop.advance():
        rig.clock.advance(100)
        worker.poll(may_wait=False)
    assert rig.totals() == {**dict.fromkeys(map(str, range(5000)), 2), "new": 12}


@pytest.mark.parametrize(
    ("lost", "undone"), [(("a", 2, "left"), ("a", 1, "left")), (("1", 500, "right"), ("1", 100, "right"))]
)
def test_without_transactions_a_change_that_was_sent_but_not_committed_is_undone(lost, undone, monkeypatch):
    """The replay merges the change with the one that undoes it, and so finds the row as the store has it."""

    def send(key, value, topic):
        rig.send(key, value, topic=topic)

    rig = Rig(joining()[0], topics=TOPICS, guarantee="at-least-once")
    rig.tuning = replace(rig.tuning, starts_small=False)
    for record in ("1", 100, "right"), ("2", 200, "right"), ("a", 1, "left"):
        send(*record)
    worker = rig.start()
    rig.run(3)
    send(*lost)
    with monkeypatch.context() as patch:
        cut = Slot.checkpoint
        patch.setattr(Slot, "checkpoint", lambda slot: replace(cut(slot), changes={}, progress=slot.committed.progress))
        rig.run(3)
        assert rig.totals()["a"] != 101
        worker.close(commit=False)
    send(*undone)
    rig.start()
    rig.run(3)
    assert rig.totals() == {"a": 101}
    send("1", 300, "right")
    rig.run(3)
    assert rig.totals() == {"a": 301}
