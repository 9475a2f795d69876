"""The shortcuts of a batch give what the plain way would."""

import random
from dataclasses import replace
from itertools import product

import pytest

from thalweg.broker.limits import record_size, rows_over
from thalweg.core.batch import Batch
from thalweg.operators.nulls import apply_present
from thalweg.operators.storage.portions import rows_that_fit


def numbered(count):
    rows = list(range(count))
    headers = [{"row": b"%d" % row} for row in rows]
    return Batch(*([f"{column}{row}" for row in rows] for column in "kvtwso"), headers, rows[::-1], rows)


@pytest.mark.parametrize("share", [0, 0.1, 0.9, 1])
def test_where_keeps_every_column_of_the_rows_that_pass(share):
    rng, batch = random.Random(1), numbered(50)
    passed = [rng.random() < share for _ in range(50)]
    kept, expected = batch.where(passed), batch.take([row for row in range(50) if passed[row]])
    assert replace(kept, lineage=list(kept.lineage)) == replace(expected, lineage=list(expected.lineage))


def test_what_a_batch_has_measured_is_not_taken_over_by_one_with_other_rows():
    batch = Batch.released([b"a", b"bb", None], [None, b"ccc", b"d"], [5, 9, 1])
    assert (batch.time_span(), batch.encoded_size()) == ((1, 9), 7)
    assert (batch.slice(0, 2).time_span(), batch.where([True, False, True]).time_span()) == ((5, 9), (1, 5))
    assert replace(batch, times=[2, 3, 4]).time_span() == (2, 4)
    emptied = batch.with_values([b""] * 3)
    assert (emptied.time_span(), emptied.encoded_size()) == ((1, 9), 3)


@pytest.mark.parametrize("headers", [None, {"n" * 200: b""}])
def test_a_lone_row_is_over_a_limit_by_a_single_byte(headers):
    batch = replace(Batch.released([b"key"], [b"v" * 300], [1]), headers=headers and [headers])
    size = record_size(b"key", b"v" * 300, headers)
    assert (rows_over(size, batch), rows_over(size - 1, batch)) == ({}, {0: size})


COLUMNS = [list(column) for column in product([None, b"", b"ab"], repeat=3)]


def test_a_portion_ends_with_the_row_that_fills_it():
    for keys, values, headers in product(COLUMNS, COLUMNS, [None, [None] * 3, [None, {"a": b"x", "b": None}, {}]]):
        rows = zip(keys, values, headers or [None] * 3, strict=True)
        sizes = [sum(len(part or b"") for part in (key, value, *(own or {}).values())) for key, value, own in rows]
        for room in range(1, sum(sizes) + 2):
            filled = (count for count in (1, 2, 3) if sum(sizes[:count]) >= room)
            expected = 3 if sum(sizes) <= room else next(filled)
            assert rows_that_fit(keys, values, headers, room) == expected, (keys, values, headers, room)


def test_only_nulls_are_kept_from_a_function():
    for column in [[], *COLUMNS]:
        batch = Batch.released(column, column, [0] * len(column))
        expected = [None if item is None else len(item) for item in column]
        assert apply_present(None, len, batch, column) == (batch, expected)
