"""Each letter counts once, whatever happens to the command or to the app."""

from collections import Counter
from itertools import count

import pytest

from tests.cli.in_memory import Deployed
from tests.replay.apps import ALL, OUT, Bugs, Total, source
from tests.scaling.moving import KeyedRig, at_change, killed_at, loaded, mover, rescaled, saved
from thalweg.broker.errors import RejectedError
from thalweg.broker.interface import Partition, Records
from thalweg.dsl import Topic
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment.reset import forget
from thalweg.runtime.replay import giving
from thalweg.runtime.replay.giving import Giver, ReplayOptions
from thalweg.runtime.worker.drain import Drain

MOVED, MADE = Topic("moved", key=str, value=int), Topic("made", key=str, value=int)
LOG = Partition("app.thalweg-replays", 0)


class Failing(KeyedRig):
    """Each round fails before a sum at the source, in one behind a shuffle, and after a processor."""

    def __init__(self, partitions=2, **settings):
        self.bugs = bugs = Bugs(source=[1], moved=[1], made=[1])
        app, numbers = source()
        numbers.to(ALL)
        numbers.map(bugs.at("source")).sum(abs, name="sums").to(OUT)
        keyed = numbers.records().map(lambda record: record.key).typed(str)
        moved = keyed.group_by(str.upper, key=str, name="moved")
        moved.aggregate(int, lambda total, _: total + bugs.at("moved")(1), name="moved-sums").to(MOVED)
        numbers.process(Total(abs), name="total").map(bugs.at("made")).sum(abs, name="made-sums").to(MADE)
        super().__init__(app, partitions, ("in", "out", "all", "moved", "made"), **settings)
        self.round()
        self.catch_up()
        bugs.fix()

    def replay(self, hook=None, **options):
        command = mover(self, hook=hook)
        return Giver(command.broker, command.plan, "dead", self.settings, self.clock, ReplayOptions(**options)).run()

    def assert_counted_once(self, rounds=1):
        self.catch_up()
        for topic in ("out", "moved", "made"):
            assert {key.lower(): n for key, n in self.written(topic)} == dict.fromkeys(self.KEYS, rounds)
        assert Counter(key for key, _ in self.written("all")) == dict.fromkeys(self.KEYS, rounds)


@pytest.fixture(autouse=True)
def small_entries(monkeypatch):
    monkeypatch.setattr(giving, "_ENTRY_BYTES", 12_000)


def test_a_command_that_is_killed_at_any_moment_can_be_run_again():
    for moment in count():
        rig = Failing()
        if not killed_at(at_change(moment), rig.replay):
            break
        rig.catch_up()
        rig.replay()
        rig.assert_counted_once()
    assert moment > 4


def test_a_command_that_is_killed_as_it_purges_forgets_nothing():
    for moment in count():
        rig = Failing()
        rig.replay()
        rig.catch_up()
        was_killed = killed_at(at_change(moment), rig.replay)
        assert rig.replay().given_before == 72
        rig.assert_counted_once()
        start = rig.broker.start_offsets([LOG])[LOG]
        assert not any(b"key-1" in each.value for each in rig.broker.written(LOG.topic) if each.offset >= start)
        if not was_killed:
            break
    assert moment > 1


@pytest.mark.parametrize("overtaken_at", range(2))
def test_two_commands_at_once_give_each_letter_once(overtaken_at):
    rig, sends, outcomes = Failing(), count(), []

    def overtake(_, call):
        if call == "before writer.send" and next(sends) == overtaken_at:
            outcomes.append(rig.replay())

    outcomes.append(rig.replay(overtake))
    assert len(outcomes) == 2
    assert sum(outcome.given.total() for outcome in outcomes) == 72
    rig.assert_counted_once()


def test_a_dry_run_writes_nothing():
    rig = Failing()
    assert rig.replay(dry_run=True).given.total() == 72
    assert not rig.broker.topics([LOG.topic])


@pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once"])
def test_running_workers_take_letters_while_slots_move(guarantee):
    rig = Failing(4, guarantee=guarantee)
    rig.workers = []
    first = rig.start()
    rig.run(2)
    rig.replay()
    second = rig.start()
    rig.run(8)
    assert len(rig.totals()) == len(rig.KEYS)
    for worker in (first, second):
        rig.stop(worker)
    rig.assert_counted_once()


@pytest.mark.parametrize("given", ["and taken before", "before", "after"])
@pytest.mark.parametrize(("partitions", "slots"), [(4, None), (4, 4), (2, 1)], ids=["grown", "split", "merged"])
def test_letters_follow_their_keys_through_growth_and_a_rescale(partitions, slots, given):
    rig = Failing()
    if given != "after":
        rig.replay()
    if given == "and taken before":
        rig.catch_up()
    if partitions > 2:
        rig.broker.add_partitions("in", partitions)
    if slots:
        rescaled(rig, slots)
    rig.round()
    assert rig.replay().given.total() == (72 if given == "after" else 0)
    rig.assert_counted_once(2)


def test_a_letter_for_a_followed_topic_loses_the_header_that_gave_its_time():
    bugs = Bugs(map=[1])
    app, numbers = source(follow="writer")
    numbers.map(bugs.at("map")).to(OUT)
    rig = KeyedRig(app)
    records = Records([b"k"], [b"1"], [rig.clock.now()], [{"thalweg.timing": b"1 500", "own": b"1"}])
    rig.broker.writer(2**20).send("in", records)
    rig.catch_up()
    bugs.fix()
    Giver(rig.broker, plan_of(app), "dead", rig.settings, rig.clock, ReplayOptions()).run()
    rig.catch_up()
    assert [(each.timestamp, each.headers) for each in rig.broker.written("out")] == [(500, {"own": b"1"})]


def test_a_drain_takes_the_letters_before_it_ends():
    rig = Failing()
    rig.replay()
    rig.workers = []
    drain = Drain(rig.start())
    while not drain.advance():
        rig.run(0.1)
    assert len(rig.totals()) == len(rig.written("moved")) == len(rig.KEYS)


def test_an_app_that_may_not_read_the_log_says_so_and_goes_on(caplog):
    rig = Failing()
    rig.replay()
    rig.round()
    rig.workers = []
    worker = rig.start()
    real = worker.broker.start_offsets

    def start_offsets(partitions, *rest):
        if LOG in partitions:
            raise RejectedError("not authorized")
        return real(partitions, *rest)

    worker.broker.start_offsets = start_offsets
    rig.run(3)
    assert set(rig.totals().values()) == {1} and caplog.text.count("must wait") == 1
    worker.broker.start_offsets = real
    rig.run(7)
    assert set(rig.totals().values()) == {2}


@pytest.mark.parametrize("flags", [(), ("--keep", "kept", "--to", "earliest")], ids=["whole", "partial"])
def test_letters_from_before_a_reset_are_not_given_unless_asked_for(monkeypatch, flags):
    bugs = Bugs(map=[1, 2])
    app, numbers = source()
    numbers.map(bugs.at("map")).sum(abs, name="sums").to(OUT)
    app.table(ALL, name="kept")
    rig = Deployed(monkeypatch, app, topics=("in", "out", "all"))
    rig.work()
    rig.thalweg("replay", "dead")  # It is still on its way at the reset.
    bugs.fix()
    rig.thalweg("reset", "--yes", *flags)
    bugs.bad = {"map": [2]}
    rig.send("k", 2)
    rig.catch_up()
    assert rig.totals() == {"k": 1}
    bugs.fix()
    rig.thalweg("reset", "--yes", *flags)
    rig.catch_up()
    assert "give --before-reset" in rig.thalweg("replay", "dead", expect=1)
    rig.catch_up()
    assert rig.totals() == {"k": 3}
    assert "gave 1 letter" in rig.thalweg("replay", "dead", "--before-reset")
    rig.catch_up()
    assert rig.totals() == {"k": 5}


def test_a_snapshot_holds_what_was_given_and_is_not_given_it_again(tmp_path):
    rig = Failing()
    rig.replay()
    saved(rig, tmp_path / "snapshot")
    forget(rig.broker, plan_of(rig.app), rig.clock)
    loaded(rig, tmp_path / "snapshot")
    rig.round()
    assert rig.replay().given_before == 72
    rig.assert_counted_once(2)
