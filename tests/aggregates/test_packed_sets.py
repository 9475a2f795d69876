"""A table counts distinct values without decoding their sets, to the same results and bytes."""

from random import Random

import pytest
from msgspec import Struct, msgpack

from tests.aggregates.test_failures import IN
from tests.combining.rig import Choosing
from thalweg.dsl import Topic, Topology, agg
from thalweg.operators.aggregators import choices
from thalweg.operators.aggregators.elements import BAG
from thalweg.operators.aggregators.packed_sets import with_packed_sets
from thalweg.operators.aggregators.sets import MOST_HELD
from thalweg.operators.tables import writer
from thalweg.testing import Driver


class Seen(Struct):
    values: int
    odd: int
    rows: int = -1


class SeenByName(Seen, kw_only=True):
    texts: int


def changelog(driver):
    topics = [name for name in driver._broker.topic_names() if "changelog" in name]
    return {(topic, record.key): record.value for topic in topics for record in driver._broker.written(topic)}


def counted(combines):
    """Holds the table to a model while its sets grow until they spill, and returns what it has stored."""
    app, random, model = Topology("app"), Random(1), {}
    fields = agg.fields(
        SeenByName,
        values=agg.distinct(lambda n: n),
        odd=agg.distinct(lambda n: n if n % 2 else None),
        texts=agg.distinct(lambda n: "x" * (n % 70)),
    )
    table = app.stream(IN).group_by(lambda n: n % 3, key=int, name="by").compute(fields, name="it")
    with Choosing(app, combines) as driver:
        for turn in range(24):
            with driver.batch():
                for n in random.choices(range(300), k=random.choice([1, 5, 40])):
                    driver.send(IN, "k", n)
                    model.setdefault(n % 3, set()).add(n)
            if turn % 10 == 9:
                driver.restart()
            for key, seen in model.items():
                expected = SeenByName(len(seen), sum(n % 2 for n in seen), texts=len({n % 70 for n in seen}))
                assert driver.query(table, key) == expected
        assert min(map(len, model.values())) > MOST_HELD
        return changelog(driver)


@pytest.mark.parametrize("combines", [False, True])
def test_packed_sets_store_what_decoded_ones_do(combines, monkeypatch):
    packed = counted(combines)
    monkeypatch.setattr(writer, "with_packed_sets", lambda aggregator: aggregator)
    assert packed
    assert packed == counted(combines)


def test_each_change_has_the_count_so_far():
    app, out = Topology("app"), Topic("out", key=str, value=int)
    app.stream(IN).compute(agg.distinct(lambda n: n), name="it").to_stream().to(out.with_tombstones())
    with Driver(app) as driver:
        for n in range(4 * MOST_HELD):
            driver.send(IN, "k", n // 2)
        assert [count for _, count in driver.read(out)] == [n // 2 + 1 for n in range(4 * MOST_HELD)]


def test_an_element_that_is_spelt_inside_another_is_new():
    packed, outer = with_packed_sets(choices.distinct(int, subtracts=False)), b"#" + msgpack.encode(b"7") + b"\1"
    assert BAG.decode(packed.add(packed.create((b"k", outer)), (b"k", b"7"))).counts == {outer: 1, b"7": 1}


def test_other_bytes_are_not_taken_for_a_set():
    with pytest.raises(ValueError, match="not a set"):
        with_packed_sets(choices.distinct(int, subtracts=False)).codec.decode(msgpack.encode(7))


def test_a_struct_gets_its_fields_in_its_own_order():
    app, out = Topology("app"), Topic("out", key=str, value=Seen)
    fields = agg.fields(Seen, odd=agg.count(lambda n: n % 2 == 1), values=agg.sum(lambda n: n))
    app.stream(IN).compute(fields, name="it").to_stream().to(out.with_tombstones())
    with Driver(app) as driver:
        driver.send(IN, "k", 7)
        assert driver.read(out) == [("k", Seen(values=7, odd=1))]
