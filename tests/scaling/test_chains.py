"""A random chain of steps gives the answer of an unbroken run, whatever happens to the app's size on the way.

A change is a class in `CHANGES`. It is made from the random generator, the plan and the partition counts so far, which
it may alter. It has `keeps` and `moved`, which say what becomes of the records after it, and `apply`.
"""

import random
from collections import Counter, defaultdict
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from inspect import isabstract
from math import lcm
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.scaling.links import SIDE_BRANCHES
from tests.scaling.moving import at_change, sizing_of
from tests.support import harness
from tests.windows import test_chains
from tests.windows.test_chains import LATE, OUT, Chain, windowing
from thalweg.broker.memory.process import Killed
from thalweg.broker.partitioner import partition_for
from thalweg.core.errors import RefusedError
from thalweg.core.time import HOUR
from thalweg.dsl import Topic, Topology
from thalweg.dsl.topology import plan_of
from thalweg.operators.operator import OperatorSpec
from thalweg.runtime.deployment.reset import forget
from thalweg.runtime.deployment.startup import users_topics
from thalweg.runtime.scaling import rescale, snapshot
from thalweg.runtime.scaling.filling import widths_for
from thalweg.runtime.scaling.image import Mover
from thalweg.state.memory import MemoryDisks
from thalweg.testing import Driver

TOTALS = Topic("totals", key=str, value=int)


class Change:
    """Something that happens to an app between two records. The records before it may still be unread."""

    def __init__(self, rng, plan, counts):
        self.rng, self.plan = rng, plan

    def keeps(self, before, after):
        """Returns those of the records `after` it that both runs get."""
        return after

    def moved(self, record):
        """Returns a later record as its producer now sends it."""
        return record

    def apply(self, driver):
        raise NotImplementedError


class Growth(Change):
    """Some inputs' partition counts are multiplied, under the running app or while it is down."""

    def __init__(self, rng, plan, counts):
        super().__init__(rng, plan, counts)
        names = rng.sample(sorted(counts), rng.randint(1, len(counts)))
        self.counts = {name: counts[name] * rng.choice([2, 2, 3]) for name in names}
        counts.update(self.counts)

    def keeps(self, before, after):
        """Leaves out the records whose fate depends on their partition, as it does for any app.

        Those are the ones that are behind its watermark, and the ones whose order is decided by its number.
        """
        lead = {source.topic: source.out_of_order for source in self.plan.sources.values()}
        highest, keys_at, kept = defaultdict(int), defaultdict(set), []
        for index, record in enumerate([*before, *after]):
            name, time = record.topic.name, record.time
            if index >= len(before):
                behind = time < highest[name, record.partition] - lead.get(name, 0)
                if name in self.counts and (behind or keys_at[name, time] - {record.key}):
                    continue
                kept.append(record)
            keys_at[name, time].add(record.key)
            if record.value is not None:
                highest[name, record.partition] = max(highest[name, record.partition], time)
        return kept

    def moved(self, record):
        if record.key is None or record.topic.name not in self.counts:
            return record
        return replace(record, partition=partition_for(record.key.encode(), self.counts[record.topic.name]))

    def apply(self, driver):
        if self.rng.random() < 0.3:
            driver._crash()
        for name, count in self.counts.items():
            driver.add_partitions(Topic(name, key=str, value=int), to=count)


class Rescale(Change):
    """The app is killed and given other slots: more, fewer, or more than its inputs have partitions.

    The first attempt may be killed too.
    """

    def __init__(self, rng, plan, counts):
        super().__init__(rng, plan, counts)
        widest = max(counts.values())
        self.slots = rng.choice([widest, 2 * widest, max(widest - 1, 1), rng.randint(1, widest), rng.randint(1, 7)])

    def apply(self, driver):
        driver._crash()
        self.move(driver, self.slots)

    def move(self, driver, slots):
        command, old = self.command(driver), sizing_of(driver._broker)
        disks = self.rng.choice([driver._disks, MemoryDisks()])
        with self.unless_slots_cannot_merge(command, old, slots):
            if self.rng.random() < 0.4:
                doomed, hook = self.command(driver), at_change(self.rng.randrange(120))
                doomed.broker.set_hook(lambda call, _: hook(doomed.broker, call))
                with suppress(Killed):
                    rescale.rescale(doomed, rescale.propose(doomed, slots), nullcontext(disks))
                driver._clock.advance(60_000)  # A transaction that it left open times out.
            rescale.rescale(command, rescale.propose(command, slots), nullcontext(disks))
            assert sizing_of(driver._broker).slots == slots

    def command(self, driver):
        connection = driver._broker.connect(f"command-{self.rng.random()}")
        settings = replace(driver._settings, instance_id=None)
        return Mover(connection, self.plan, settings, driver._clock, driver._registry, tuning=driver._tuning())

    @contextmanager
    def unless_slots_cannot_merge(self, command, old, slots):
        """Only a merge may be refused. The run then goes on, and so shows that the refusal did no harm."""
        try:
            yield
        except RefusedError as error:
            new = widths_for(self.plan, users_topics(command.broker, self.plan), slots)
            if "Choose a number of slots" not in str(error) or not any(new[at] % old.widths[at] for at in new):
                raise


class GrowthAndRescale(Growth):
    """Every input grows, and its new partitions get slots, so that state which is keyed by the source is split."""

    def __init__(self, rng, plan, counts):
        super().__init__(rng, plan, counts)
        self.counts = dict.fromkeys(counts, lcm(*counts.values()))
        counts.update(self.counts)
        self.rescale = Rescale(rng, plan, counts)

    def apply(self, driver):
        super().apply(driver)
        driver._crash()
        self.rescale.move(driver, max(self.counts.values()))


class Snapshot(Rescale):
    """The app is saved, reset and loaded, into the same slots or into others."""

    def move(self, driver, slots):
        command, old = self.command(driver), sizing_of(driver._broker)
        with TemporaryDirectory() as folder:
            snapshot.save(command, Path(folder), nullcontext(self.rng.choice([driver._disks, MemoryDisks()])))
            forget(command.broker, self.plan, command.clock)
            if self.rng.random() < 0.7:
                with self.unless_slots_cannot_merge(command, old, slots):
                    assert snapshot.load(command, Path(folder), slots).slots == slots
                    return
            assert snapshot.load(command, Path(folder)).slots == old.slots


CHANGES = [Growth, Rescale, GrowthAndRescale, Snapshot]
LINKS = [*test_chains.LINKS, *SIDE_BRANCHES]


def random_chain(rng, links):
    chain = Chain(Topology("app"), rng, rng.randint(1, 3), [], [])
    stream, rows = chain.source()
    for link in [*links, windowing]:
        stream, rows = link(chain, stream, rows)
    stream.to(OUT)
    stream.sum(int, name="totals").to(TOTALS)
    return chain


def send(driver, records):
    for record in records:
        driver.send(record.topic, record.key, record.value, timestamp=record.time, partition=record.partition)


def answer(driver):
    driver.finish()
    rows = [Counter((r.key, r.value, r.timestamp) for r in driver.read_records(topic)) for topic in (OUT, LATE)]
    return *rows, dict(driver.read(TOTALS))


def check(rng, links, kinds, *, replay=False):
    """Runs the chain with one change of each of these kinds, in this order, and then with none.

    With `replay`, the changed app is also reset at the end, and reads its topics as they have become.
    """
    chain = random_chain(rng, links)
    plan, ahead, sent = plan_of(chain.app), harness.interleaved(rng, chain.sent), []
    counts, changes = {record.topic.name: chain.partitions for record in ahead}, []

    def as_sent(records):
        for change in changes:
            records = list(map(change.moved, records))
        return records

    with harness.TroubledDriver(chain.app, rng, partitions=chain.partitions) as driver:
        for kind in kinds:
            cut = rng.randint(0, len(ahead) * 2 // 3)
            read = rng.choice([cut, rng.randint(0, cut)])
            list(driver.feed(as_sent(ahead[:read])))
            change, sent = kind(rng, plan, counts), sent + ahead[:cut]
            backlog, ahead = as_sent(ahead[read:cut]), change.keeps(sent, ahead[cut:])
            changes.append(change)
            with driver.batch():
                send(driver, backlog)
                change.apply(driver)
                # These lie in the topics together with the backlog.
                soon = rng.randint(0, len(ahead) // 2)
                send(driver, as_sent(ahead[:soon]))
                sent, ahead = sent + ahead[:soon], ahead[soon:]
        list(driver.feed(as_sent(ahead)))
        found = answer(driver)
        if replay:
            driver._crash()
            driver._clock.advance(HOUR)  # For the group to notice.
            forget(driver._broker, plan, driver._clock)
            assert answer(driver) == found
    with Driver(chain.app, partitions=chain.partitions) as unbroken:
        with unbroken.batch():
            send(unbroken, sent + ahead)
        assert found == answer(unbroken)


@pytest.mark.parametrize("seed", harness.seeds(quick=3, slow=20))
def test_a_random_chain_with_random_changes(seed):
    rng = random.Random(seed)
    check(rng, rng.choices(LINKS, k=rng.randint(1, 3)), rng.choices(CHANGES, k=rng.randint(1, 3)), replay=True)


@pytest.mark.parametrize("link", dict.fromkeys(LINKS))
@pytest.mark.parametrize("kinds", [[Growth], [GrowthAndRescale, Snapshot]], ids=["grown", "moved"])
def test_each_link_with_each_change(link, kinds):
    check(random.Random(f"{link.__name__} {kinds[0].__name__}"), [link], kinds)


def test_every_operator_with_state_is_in_some_link():
    def kinds_of(base):
        return {each for child in base.__subclasses__() for each in (child, *kinds_of(child))}

    chains = (random_chain(random.Random(seed), [link]) for link in LINKS for seed in range(8))
    drawn = {type(step.spec) for chain in chains for step in plan_of(chain.app).steps}
    ours = {kind for kind in kinds_of(OperatorSpec) if kind.__module__.startswith("thalweg.") and not isabstract(kind)}
    assert {kind.__name__ for kind in ours - drawn if kind.sections is not OperatorSpec.sections} == set()
