"""Aggregates, views, joins and regrouping, record by record."""

from dataclasses import dataclass, field
from decimal import Decimal

import pytest

from thalweg.core.errors import RecordError
from thalweg.dsl import Skip, Topic, Topology
from thalweg.testing import Driver

IN = Topic("in", key=str, value=int)
OTHER = Topic("other", key=str, value=int)
OUT = Topic("out", key=str, value=int).with_tombstones()
LISTS = Topic("lists", key=str, value=list[int]).with_tombstones()


@dataclass
class Basket:
    items: list[int] = field(default_factory=list)


def append(items, item):
    items.append(item)
    return items


def changes(app, *sent, out=OUT):
    """Each of `sent` is a key and a value, led by its topic if that is not IN."""
    with Driver(app) as driver:
        for record in sent:
            driver.send(*(record if len(record) == 3 else (IN, *record)))
        return driver.read(out)


def test_each_record_sent_gives_an_update_with_its_time_and_headers():
    app = Topology("app")
    counts = app.stream(IN).count(name="counts")
    counts.to(OUT)
    with Driver(app) as driver:
        driver.send(IN, "a", 0, timestamp=9)
        driver.restart(lose_disk=True)
        driver.send(IN, "a", 0, timestamp=5, headers={"h": b"1"})
        assert [(r.value, r.timestamp, r.headers) for r in driver.read_records(OUT)] == [
            (1, 9, {}),
            (2, 5, {"h": b"1"}),
        ]
        assert (driver.query(counts, "a"), driver.query(counts, "b")) == (2, None)


@pytest.mark.parametrize(("of", "keys"), [(int, [0]), (bool, [False]), (str, [""]), (bytes, [b""])])
def test_only_none_is_keyless(of, keys):
    app, topic = Topology("app"), Topic("in", key=of, value=of)
    stream = app.stream(topic)
    counts, latest = stream.count(name="counts"), stream.to_table(name="latest")
    with Driver(app) as driver:
        for key in [*keys, None, *keys]:
            driver.send(topic, key, keys[0])
        driver.restart(lose_disk=True)
        assert (driver.query(counts, keys[0]), driver.query(latest, keys[0])) == (2, keys[0])


@pytest.mark.parametrize(
    ("of", "expected"),
    [(lambda n: n << 62, 6 << 62), (lambda n: n / 10, 0.6), (lambda n: Decimal(n) / 10, Decimal("0.6"))],
)
def test_sums_are_exact_across_restarts(of, expected):
    app = Topology("app")
    sums = app.stream(IN).sum(of, name="sums")
    with Driver(app) as driver:
        for value in (1, 2, 3):
            driver.send(IN, "a", value)
            driver.restart(lose_disk=True)
        assert repr(driver.query(sums, "a")) == repr(expected)


def test_an_emitted_accumulator_and_the_state_share_nothing():
    app, seen = Topology("app"), []
    lists = app.stream(IN).aggregate(list[int], append, name="lists")
    lists.to_stream().peek(seen.append)
    with Driver(app) as driver:
        driver.send(IN, "a", 1)
        driver.send(IN, "a", 2)
        assert seen == [[1], [1, 2]]
        seen[1].append(99)
        driver.query(lists, "a").append(99)
        driver.send(IN, "a", 3)
        assert driver.query(lists, "a") == [1, 2, 3]
        driver.restart(lose_disk=True)
        assert driver.query(lists, "a") == [1, 2, 3]


def test_an_add_that_keeps_the_value_does_not_change_it_for_another_branch():
    app = Topology("app")
    stream = app.stream(IN).flat_map(lambda n: [[1], [2]])
    stream.aggregate(list[int], lambda items, more: append(items, *more) if items else more, name="lists")
    stream.to(LISTS)
    assert changes(app, ("a", 0), out=LISTS) == [("a", [1]), ("a", [2])]


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_row_that_a_join_changes_stays_as_it_was(everywhere):
    app, baskets = Topology("app"), Topic("baskets", key=str, value=Basket)

    def spoil(n, basket):
        return append(basket.items, n)

    if everywhere:
        app.stream(IN).lookup(app.global_table(baskets, name="baskets"), lambda n: "a", spoil).to(LISTS)
    else:
        app.stream(IN).join(app.table(baskets, name="baskets"), spoil).to(LISTS)
    got = changes(app, (baskets, "a", Basket([0])), ("a", 1), ("a", 2), out=LISTS)
    assert got == [("a", [0, 1]), ("a", [0, 2])]


def test_a_row_that_fails_half_way_leaves_no_trace():
    def add(items, n):
        items.append(n)
        return items if n != 3 else 1 / 0

    app = Topology("app")
    app.stream(IN, on_error=Skip()).flat_map(range).aggregate(list[int], add, name="lists").to(LISTS)
    assert changes(app, ("a", 6), out=LISTS)[-1] == ("a", [0, 1, 2, 4, 5])


def test_an_add_that_forgets_to_return_is_told_so():
    app = Topology("app")
    app.stream(IN).aggregate(list[int], lambda items, n: items.append(n), name="lists").to(LISTS)
    with pytest.raises(RecordError, match=r"aggregate 'lists'.*offset 0.*must return the accumulator"):
        changes(app, ("a", 1))


def test_a_view_deletes_only_rows_that_it_had():
    app = Topology("app")
    view = app.table(IN, name="rows").filter(lambda n: n > 5).map(lambda n: n * 10)
    view.to(OUT)
    sent = [("a", 1), ("a", 6), ("a", 2), ("a", None), ("a", 7), ("a", None)]
    assert changes(app, *sent) == [("a", 60), ("a", None), ("a", 70), ("a", None)]


def test_an_inner_join_is_silent_until_both_sides_have_the_key():
    app = Topology("app")
    joined = app.table(IN, name="left").join(app.table(OTHER, name="right"), lambda a, b: a + b)
    joined.to(OUT)
    with Driver(app) as driver:
        driver.send(IN, "a", 1)
        assert (driver.read(OUT), driver.query(joined, "a")) == ([], None)
        driver.send(OTHER, "a", 10)
        assert (driver.read(OUT), driver.query(joined, "a")) == ([("a", 11)], 11)
        driver.send(IN, "a", None)
        driver.send(OTHER, "a", None)
        assert driver.read(OUT) == [("a", None)]


def test_a_self_join_gives_one_update():
    app = Topology("app")
    table = app.table(IN, name="rows")
    table.map(lambda n: -n).outer_join(table, lambda a, b: [a, b]).to(LISTS)
    assert changes(app, ("a", 1), ("a", 2), ("a", None), out=LISTS) == [("a", [-1, 1]), ("a", [-2, 2]), ("a", None)]


def test_two_aggregates_of_one_stream_are_joined_in_step():
    app = Topology("app")
    stream = app.stream(IN).group_by(lambda n: "all", key=str, name="all")
    stream.sum(lambda n: n, name="sums").join(stream.count(name="counts"), lambda a, b: [a, b]).to(LISTS)
    assert changes(app, ("a", 10), ("b", 20), out=LISTS) == [("all", [10, 1]), ("all", [30, 2])]


def test_a_stream_meets_its_own_table_record_by_record():
    app = Topology("app")
    stream = app.stream(IN).flat_map(lambda n: [n] * 3)
    stream.join(stream.count(name="counts"), lambda n, count: count).to(OUT)
    assert changes(app, ("a", 0)) == [("a", 1), ("a", 2), ("a", 3)]


def test_lookup():
    app, names = Topology("app"), Topic("names", key=int, value=int)
    table = app.global_table(names, name="names")
    app.stream(IN).lookup(table, lambda n: n or None, lambda n, found: -1 if found is None else found).to(OUT)
    sent = [(names, 1, 10), ("a", 1), (None, 1), ("b", 2), ("c", 0), (names, 1, None), ("d", 1)]
    assert changes(app, *sent) == [("a", 10), (None, 10), ("b", -1), ("c", -1), ("d", -1)]


def test_regrouping_moves_a_row_and_deletes_an_empty_group():
    app = Topology("app")
    groups = app.table(IN, name="rows").group_by(lambda n: "odd" if n % 2 else "even", key=str, name="parity")
    groups.aggregate(list[int], append, lambda items, n: [i for i in items if i != n], name="lists").to(LISTS)
    with Driver(app) as driver:
        for value, expected in [(1, {"odd": [1]}), (3, {"odd": [3]}), (2, {"odd": None, "even": [2]})]:
            driver.send(IN, "a", value)
            assert sorted(driver.read(LISTS)) == sorted(expected.items())


def test_regrouping_takes_back_what_it_sent_even_after_the_code_has_changed():
    def build(least):
        app = Topology("app")
        view = app.table(IN, name="rows").filter(lambda n: n >= least)
        view.group_by(lambda n: "all", key=str, name="all").sum(lambda n: n, name="sums").to(OUT)
        return app

    with Driver(build(0)) as driver:
        driver.send(IN, "a", 1)
        driver.send(IN, "b", 10)
        driver.restart(app=build(5))
        driver.send(IN, "a", 2)
        assert driver.read(OUT)[-1] == ("all", 10)


def test_a_skipped_row_is_not_subtracted():
    app = Topology("app")
    groups = app.table(IN, name="rows", on_error=Skip()).group_by(lambda n: "all", key=str, name="all")
    groups.sum(lambda n: 12 // n, name="sums").to(OUT)
    assert changes(app, ("a", 1), ("b", 0), ("b", 4), ("a", None))[-1] == ("all", 3)
