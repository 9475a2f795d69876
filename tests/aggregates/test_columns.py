"""A column of plain values takes a quicker way than other values do, to the same bytes and results."""

import pytest

from tests.aggregates.test_failures import DEAD, IN
from thalweg.dsl import DeadLetter, Topology, agg
from thalweg.operators.aggregators.ordered import from_ordered, identities, identity, number_order, to_ordered
from thalweg.operators.aggregators.sums import TOTAL
from thalweg.testing import Driver


@pytest.mark.parametrize("number", [-1, 0, 1, 2**53 - 1, 2**53, 2**53 + 2])
def test_an_int_that_a_float_holds_is_ordered_as_that_float(number):
    assert to_ordered(number) == b"n" + number_order(float(number)) + b"i"
    assert repr(from_ordered(to_ordered(number))) == repr(number)


def test_a_text_that_ends_as_an_int_does_stays_a_text():
    assert from_ordered(to_ordered("éééé\2i")) == "éééé\2i"


@pytest.mark.parametrize("totals", [[0, -5], [2**63 - 1, 2**63], [-(2**63), -(2**63) - 1], []])
def test_totals_are_stored_together_as_they_are_alone(totals):
    assert TOTAL.encode_all(totals) == list(map(TOTAL.encode, totals))
    assert TOTAL.decode_all(TOTAL.encode_all(totals)) == totals


@pytest.mark.parametrize("values", [[1, None, "1", "null", 1, ""], [10**60, "x" * 47, "x" * 46, None], [1, True, 1.0]])
def test_identities_are_the_same_together_as_alone(values):
    assert identities(values) == list(map(identity, values))


def test_a_text_that_cannot_be_spelt_fails_alone():
    app, texts = Topology("app"), ["a", "\ud800", "b", "a"]
    table = app.stream(IN, on_error=DeadLetter("dead")).compute(agg.distinct(texts.__getitem__), name="it")
    with Driver(app) as driver:
        with driver.batch():
            for value in range(len(texts)):
                driver.send(IN, "k", value)
        assert driver.query(table, "k") == 2
        assert driver.read(DEAD) == [(b"k", b"1")]
