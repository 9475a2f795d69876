"""Growth while slots move: between rescales, with standbys, and along a chain of apps."""

import random
from collections import Counter

import pytest

from tests.cli.in_memory import Deployed
from tests.runtime.rig import IN, OUT, Rig, summing
from tests.scaling.grown import KEYS, RATES, copying, histories, regrouped, reset, send
from tests.scaling.moving import everything_in, rescaled, saved, sizing_of
from tests.steps.test_following import Chain, passing_on, reading, regrouping, windowing, writing
from tests.support import harness, model
from thalweg.broker.interface import NewTopic
from thalweg.core.errors import RefusedError
from thalweg.dsl import Topology, Tumbling
from thalweg.dsl import milliseconds as ms

SOME = KEYS[:40]


def catch_up(rig):
    rig.workers = []
    worker = rig.start()
    rig.run(3)
    rig.stop(worker)


def grown_and_rescaled(rig):
    """Each key has had 100 with 2 partitions and 10 with 4, and there are 4 slots. Returns the time in between."""
    send(rig, SOME, 100)
    catch_up(rig)
    rig.broker.add_partitions("in", 4)
    between = rig.clock.now()
    send(rig, SOME, 10)
    rescaled(rig, 4)
    return between


@pytest.mark.parametrize(("app", "last"), [(summing, 111), (regrouped, 111), (copying, 1)])
def test_an_input_grows_again_after_a_rescale_and_is_then_read_from_its_start(app, last):
    grown_and_rescaled(rig := Rig(app(), partitions=2))
    worker = rig.start()
    rig.run()
    rig.broker.add_partitions("in", 8)
    send(rig, SOME, 1)
    rig.run(7)
    rig.stop(worker)
    assert (rig.totals(), sizing_of(rig.broker).slots) == (dict.fromkeys(SOME, last), 4)
    before = len(rig.written())
    reset(rig)
    catch_up(rig)
    assert dict(rig.written()[before:]) == dict.fromkeys(SOME, last)


@pytest.mark.parametrize("remedy", ["later", "fewer slots"])
def test_a_reset_that_keeps_the_slots_does_not_go_back_to_before_they_were_split(monkeypatch, remedy):
    app = Topology("app")
    app.table(RATES, name="rates")
    app.stream(IN).sum(int, name="total").to(OUT)
    rig = Deployed(monkeypatch, app, 2, ("in", "out", "rates"))
    between, keeping = grown_and_rescaled(rig), ("--keep", "rates", "--yes")
    assert "`thalweg rescale APP --slots 2 --yes`" in rig.thalweg("reset", "--to", "earliest", *keeping, expect=2)
    if remedy == "fewer slots":
        rescaled(rig, 2)
    before = len(rig.written())
    rig.thalweg("reset", "--to", between if remedy == "later" else "earliest", *keeping)
    catch_up(rig)
    assert dict(rig.written()[before:]) == dict.fromkeys(SOME, 10 if remedy == "later" else 110)


def test_a_reset_does_not_advise_a_rescale_that_would_have_to_merge_watermarks(monkeypatch):
    app = Topology("app")
    app.table(RATES, name="rates")
    app.stream(IN).window(Tumbling(ms(10))).count(name="counts")
    grown_and_rescaled(rig := Deployed(monkeypatch, app, 2, ("in", "out", "rates")))
    said = rig.thalweg("reset", "--to", "earliest", "--keep", "rates", "--yes", expect=2)
    assert "leave out --keep" in said and "thalweg rescale" not in said


@pytest.mark.parametrize("history", ["split", "split, with few keys", "started after the growth"])
def test_a_snapshot_does_not_go_back_to_records_that_would_miss_its_state(monkeypatch, tmp_path, history):
    rig, keys = Deployed(monkeypatch, summing(), 2, ("in", "out")), SOME[:8] if "few" in history else SOME
    send(rig, keys, 100)
    if "split" in history:
        catch_up(rig)
    rig.broker.add_partitions("in", 4)
    rig.clock.advance(1000)
    if "split" in history:
        rescaled(rig, 4)
    else:
        rig.thalweg("reset", "--to", "latest", "--yes")
    if "few" not in history:
        send(rig, keys, 10)
    catch_up(rig)
    totals = rig.totals()
    saved(rig, tmp_path)
    reset(rig)
    before = everything_in(rig)
    assert "Give a later --to" in rig.thalweg("snapshot", "load", tmp_path, "--to", "earliest", expect=2)
    assert everything_in(rig) == before
    assert "Warning" not in rig.thalweg("snapshot", "load", tmp_path, "--to", "latest")
    send(rig, keys, 1)
    catch_up(rig)
    assert rig.totals() == {key: total + 1 for key, total in totals.items()}


def test_a_snapshot_goes_back_to_before_a_growth_in_the_slots_that_it_had_then(monkeypatch, tmp_path):
    grown_and_rescaled(rig := Deployed(monkeypatch, summing(), 2, ("in", "out")))
    catch_up(rig)
    saved(rig, tmp_path)
    reset(rig)
    assert "--slots 2 works too" in rig.thalweg("snapshot", "load", tmp_path, "--to", "earliest", expect=2)
    assert "count twice" in rig.thalweg("snapshot", "load", tmp_path, "--to", "earliest", "--slots", 2)
    catch_up(rig)
    assert rig.totals() == dict.fromkeys(SOME, 220)


@pytest.mark.parametrize(("partitions", "warned"), [((0, 1), True), ((1, 1), False)])
def test_a_first_start_warns_of_an_empty_key_that_a_producer_has_spread(caplog, partitions, warned):
    rig = Rig(summing(), partitions=2)
    for partition in partitions:
        rig.send("", 1, partition=partition)
    catch_up(rig)
    assert ("the key b'' lies in partitions 0 and 1" in caplog.text) == warned


def test_a_load_at_other_offsets_warns_of_what_would_spoil_its_results(monkeypatch, tmp_path):
    rig = Deployed(monkeypatch, summing(), 2, ("in", "out"))
    send(rig, SOME, 100)
    catch_up(rig)
    saved(rig, tmp_path)
    reset(rig)
    assert "will count twice" in rig.thalweg("snapshot", "load", tmp_path, "--to", "earliest")
    for slots, warned in [(2, True), (1, False)]:
        elsewhere = Deployed(monkeypatch, summing(), 2, ("in", "out"))
        elsewhere.broker.delete_topics(["in"])
        elsewhere.broker.create_topics([NewTopic("in", 2)])
        said = elsewhere.thalweg("snapshot", "load", tmp_path, "--to", "earliest", "--slots", slots)
        assert ("must use the same partitioner" in said, "twice" in said) == (warned, False)


@pytest.mark.parametrize("seconds", [0, 0.2, 3])
@pytest.mark.parametrize("ending", ["killed", "leaves"])
def test_a_standby_takes_over_with_the_new_partitions(ending, seconds):
    """The owner goes before it has noticed the growth, while it takes it up, or afterwards."""
    rig = Rig(summing(), partitions=2, standbys=1)
    first, second = rig.start(), rig.start()
    send(rig, SOME, 100)
    rig.run(10)
    assert len(first.slots.running) == len(second.standbys.copies) == 1
    rig.broker.add_partitions("in", 4)
    send(rig, SOME, 10)
    rig.run(seconds)
    if ending == "leaves":
        first.leave()
        rig.run(10)
        rig.stop(first)
    else:
        first.broker.kill()
        first.close_local()
    rig.workers.remove(first)
    send(rig, SOME, 1)
    rig.run(rig.settings.session_timeout + rig.settings.transaction_timeout + 10)
    assert rig.totals() == dict.fromkeys(SOME, 111)
    assert all(results in ([100, 110, 111], [100, 111]) for results in histories(rig).values())


@pytest.mark.parametrize("seed", harness.seeds(quick=4, slow=12))
def test_a_follower_misses_nothing_whichever_topic_grows_and_whichever_app_is_rescaled(seed):
    rng = random.Random(seed)
    # No record is more than `out_of_order` behind any other, so none is late, whatever its partition.
    sent = [harness.Sent(IN, rng.choice(KEYS[:8]), rng.randint(1, 49), 3 * n + rng.randint(1, 9), 0) for n in range(60)]
    link, rows = rng.choice([passing_on, regrouping, windowing]), []

    def build(stream):
        stream, rows[:] = link(stream, model.read(sent, IN, 10))
        return stream

    apps = {"a": writing(build, out_of_order=ms(10)), "b": reading()}
    counts = {"in": rng.randint(1, 2), "mid": rng.randint(1, 2)}
    chain = Chain(*counts.values())

    def start(name):
        return chain.start(app=apps[name], name=name, instance_id=name)

    workers, changes = {name: start(name) for name in apps}, rng.sample(sent, 6)
    chain.run(1)
    for record in sent:
        chain.send(record.key, record.value, time=record.time)
        chain.run(rng.choice([0, 0, 0.1, 0.1, 1.2]))
        if record in changes:
            name, topic = rng.choice([("a", "in"), ("b", "mid")])
            if counts[topic] < 4 and rng.random() < 0.7:
                counts[topic] *= rng.choice([2, 3])
                chain.broker.add_partitions(topic, counts[topic])
                continue
            chain.kill(workers[name])
            try:
                rescaled(chain, counts[topic], app=apps[name], hook=lambda *_: chain.clock.advance(1))
            except RefusedError as error:
                # The writer's producer may not have heard of the new partitions yet.
                assert topic == "mid" and "before its producer knew" in str(error)
            workers[name] = start(name)
    chain.drain(workers["a"])
    chain.run(7)
    windows, _ = model.hopping(rows, 10, 10)
    expected = Counter((each.key, sum(row.value for row in each.rows), each.time) for each in windows)
    assert (Counter(chain.sums()), chain.sums("late")) == (expected, [])

    chain.start(app=reading(name="replay"))
    chain.run(7)
    assert (Counter(chain.sums()), chain.sums("late")) == (expected + expected, [])
