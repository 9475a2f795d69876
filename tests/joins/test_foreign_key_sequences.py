"""Every output of a foreign-key join, in order, is held to a relational model. A right final table can hide a lot."""

import random
from collections import Counter, defaultdict

import pytest

from tests.support import harness
from thalweg.broker.partitioner import partition_for
from thalweg.dsl import Topic, Topology

Version = tuple[int, str | None]
"""A number that no other value has, and the key that the row refers to."""
LEFT, MIDDLE, RIGHT = (Topic(name, key=str, value=Version) for name in ("left", "middle", "right"))
OUT = Topic("out", key=str, value=tuple[Version, Version | None]).with_tombstones()
TARGETS = ["", "a", "a\0"]


def join(left, right, how, name, key=lambda row: row[1], fn=lambda row, partner: (row, partner)):
    return (left.join_on if how == "inner" else left.left_join_on)(right, key, fn, name=name)


def one_join(how, right=RIGHT):
    app = Topology("app")
    left = app.table(LEFT, name="left")
    joined = join(left, left if right is LEFT else app.table(right, name="right"), how, "joined")
    joined.to(OUT)
    return app, joined


def joined_rows(left, right, how):
    pairs = {key: (row, right.get(row[1])) for key, row in left.items()}
    return {key: pair for key, pair in pairs.items() if pair[1] or how == "left"}


def random_changes(rng, topics, partitions, count):
    """Few keys, so that a row often goes from A to B and back, or is deleted and set again, within one burst."""
    keys, sent = rng.sample(harness.KEYS, rng.randint(1, len(harness.KEYS))), []
    for number in range(count):
        topic = rng.choice(topics)
        key = rng.choice(keys if topic is LEFT else TARGETS)
        value = None if rng.random() < 0.25 else (number, rng.choice([None, *TARGETS, *TARGETS]))
        sent.append(harness.Sent(topic, key, value, number, partition_for(key.encode(), partitions)))
    return sent


def apply(tables, record):
    tables[record.topic.name][record.key] = record.value
    if record.value is None:
        del tables[record.topic.name][record.key]


@pytest.mark.parametrize("how", ["inner", "left"])
@pytest.mark.parametrize("seed", harness.seeds(quick=2, slow=6))
def test_each_record_causes_exactly_the_changes_of_the_relational_join(seed, how):
    rng = random.Random(seed)
    partitions, (app, joined), tables, before = rng.randint(1, 3), one_join(how), defaultdict(dict), {}
    with harness.TroubledDriver(app, rng, partitions=partitions) as driver:
        for record in random_changes(rng, [LEFT, RIGHT], partitions, 50):
            if rng.random() < 0.15:
                driver.restart(lose_disk=rng.random() < 0.5)
            headers = {"cause": str(record.time).encode()}
            driver.send(record.topic, record.key, record.value, timestamp=record.time, headers=headers)
            apply(tables, record)
            after = joined_rows(tables["left"], tables["right"], how)
            changed = [key for key in {*before, *after} if before.get(key) != after.get(key)]
            found = driver.read_records(OUT)
            assert Counter((each.key, each.value) for each in found) == Counter(
                (key, after.get(key)) for key in changed
            )
            assert all((each.timestamp, each.headers) == (record.time, headers) for each in found)
            before = after
        assert {key: row for key in harness.KEYS if (row := driver.query(joined, key))} == before


class Sequences:
    """Judges outputs when the changes of a burst may meet in any order that keeps each key's own."""

    def __init__(self, how, right):
        self.how, self.right = how, right.name
        self.tables, self.published, self.newest = defaultdict(dict), {}, {}

    def judge(self, burst, outputs):
        states = defaultdict(list)
        for record in burst:
            states[record.topic.name, record.key] = [self.tables[record.topic.name].get(record.key)]
        for record in burst:
            states[record.topic.name, record.key].append(record.value)
            apply(self.tables, record)

        def during(topic, key):
            return states.get((topic, key)) or [self.tables[topic].get(key)]

        for key, pair in outputs:
            assert pair != self.published.get(key), "a repeated result, or a needless deletion"
            rows = during("left", key)
            if pair is None:
                unmatched = any(row and None in during(self.right, row[1]) for row in rows)
                assert None in rows or (self.how == "inner" and unmatched), "a deletion that nothing caused"
                del self.published[key]
                continue
            row, partner = self.published[key] = pair
            assert row in rows
            assert partner in during(self.right, row[1])
            assert partner or self.how == "left"
            for of, version in ((key,), row), ((key, row[1]), partner):
                if version:
                    assert version[0] >= self.newest.get(of, 0), "an older row came back"
                    self.newest[of] = version[0]
        assert self.published == joined_rows(self.tables["left"], self.tables[self.right], self.how)


@pytest.mark.parametrize("how", ["inner", "left"])
@pytest.mark.parametrize("seed", harness.seeds(quick=3, slow=22))
def test_changes_that_race_and_crash_give_only_results_that_were_true_and_never_go_back(seed, how):
    rng = random.Random(seed)
    partitions, right = rng.randint(1, 3), rng.choice([RIGHT, RIGHT, LEFT])
    sent, model, done = random_changes(rng, [LEFT, LEFT, right], partitions, 150), Sequences(how, right), 0
    with harness.TroubledDriver(one_join(how, right)[0], rng, partitions=partitions) as driver:
        for count in driver.feed(sent):
            model.judge(sent[done:count], driver.read(OUT))
            done = count
        with driver.batch():
            for topic in (LEFT, right):
                for key in harness.KEYS:
                    driver.send(topic, key, None)
        assert [driver.entries_left(store) for store in ("joined", "joined-subscribers")] == [0, 0]


@pytest.mark.parametrize("seed", harness.seeds(quick=2, slow=12))
def test_a_chain_of_joins_with_a_regroup_after_it(seed):
    rng = random.Random(seed)
    hows, partitions = rng.choices(["inner", "left"], k=2), rng.randint(1, 3)
    app, sizes = Topology("app"), Topic("sizes", key=int, value=int).with_tombstones()
    left, middle, right = (app.table(topic, name=topic.name) for topic in (LEFT, MIDDLE, RIGHT))

    def onward(row, partner) -> Version:
        return row[0], partner and partner[1]

    if from_the_right := rng.random() < 0.5:
        joined = join(left, join(middle, right, hows[0], "first", fn=onward), hows[1], "second")
    else:
        joined = join(join(left, middle, hows[0], "first", fn=onward), right, hows[1], "second")
    joined.to(OUT)
    regrouped = joined.typed(tuple[Version, Version | None]).group_by(lambda pair: pair[0][0] % 3, key=int, name="by")
    regrouped.count(name="sizes").to(sizes)

    sent = random_changes(rng, [LEFT, MIDDLE, RIGHT], partitions, 90)
    tables, published, counted, done = defaultdict(dict), {}, {}, 0
    with harness.TroubledDriver(app, rng, partitions=partitions) as driver:
        for count in driver.feed(sent):
            for record in sent[done:count]:
                apply(tables, record)
            done = count
            for key, pair in driver.read(OUT):
                assert pair or published.get(key), "a needless deletion"
                published[key] = pair
            counted.update(driver.read(sizes))
            a, b, c = (tables[topic.name] for topic in (LEFT, MIDDLE, RIGHT))
            first = joined_rows(*((b, c) if from_the_right else (a, b)), hows[0])
            first = {key: onward(*pair) for key, pair in first.items()}
            expected = joined_rows(*((a, first) if from_the_right else (first, c)), hows[1])
            assert {key: pair for key, pair in published.items() if pair} == expected
            assert {key: n for key, n in counted.items() if n} == Counter(row[0] % 3 for row, _ in expected.values())
