from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from thalweg.core.errors import RecordError
from thalweg.dsl import DeadLetter, Skip, Topic, Topology
from thalweg.testing import Driver

IN, OUT = Topic("in", key=str, value=int), Topic("out", key=str, value=int)


@dataclass(frozen=True)
class Score:
    risk: float
    rank: int
    flagged: bool


def send_all(driver, values):
    with driver.batch():
        for value in values:
            driver.send(IN, f"key-{value}", value, timestamp=value, headers={"n": b"%d" % value})


def results_of(fn, values, *, max_size=1000, **options):
    app, seen = Topology("app"), []
    app.stream(IN, **options).map_batch(fn, max_size=max_size).peek(seen.append)
    with Driver(app, partitions=1) as driver:
        send_all(driver, values)
    return seen


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (tuple, [1, 2]),
        (np.array, [1, 2]),
        (lambda values: np.array(values, np.float32) / 2, [0.5, 1.0]),
        (lambda values: list(np.array(values) > 1), [False, True]),
        (lambda values: np.array([[value, 0] for value in values]), [[1, 0], [2, 0]]),
        (lambda values: np.array([np.int8(value) for value in values], object), [1, 2]),
        (lambda values: np.array(values, "M8[s]").astype("M8[ns]"), [datetime(1970, 1, 1, 0, 0, s) for s in (1, 2)]),
        (lambda values: pd.Series(values, index=[-value for value in values]), [1, 2]),
        (lambda values: pl.Series(values).replace(1, None), [None, 2]),
        (lambda values: pl.DataFrame({"n": values}).to_struct(), [{"n": 1}, {"n": 2}]),
    ],
)
def test_results_become_plain_values(fn, expected):
    assert repr(results_of(fn, [1, 2])) == repr(expected)


def test_numpy_scalars_inside_results_can_be_stored_and_written():
    def score(values) -> list[Score]:
        return [Score(np.float32(n / 2), n, n > 1) for n in np.array(values)]

    app, scores = Topology("app"), Topic("scores", key=str, value=Score)
    scored = app.stream(IN).map_batch(score)
    scored.merge(scored.in_order(name="stored")).to(scores)
    with Driver(app, partitions=1) as driver:
        send_all(driver, [1, 2])
        driver.finish()
        assert [value for _, value in driver.read(scores)] == [Score(0.5, 1, False), Score(1.0, 2, True)] * 2


def test_a_numpy_nan_is_not_written_as_null():
    app = Topology("app")
    app.stream(IN).map(lambda n: Score(np.float32("nan"), n, True)).to(Topic("scores", key=str, value=Score))
    with Driver(app) as driver, pytest.raises(RecordError, match="JSON has no way to write nan"):
        driver.send(IN, "a", 1)


def test_lists_are_as_long_as_max_size_allows():
    lengths = results_of(lambda values: [len(values)] * len(values), range(100), max_size=7)
    assert (len(lengths), max(lengths)) == (100, 7)


def raises_on_sevens(values):
    return [value + 0 // (value % 7) for value in values]


def omits_sevens(values):
    return [value for value in values if value % 7]


def empties_its_list(values):
    return raises_on_sevens([values.pop(0) for _ in range(len(values))])


@pytest.mark.parametrize("fn", [raises_on_sevens, omits_sevens, empties_its_list])
@pytest.mark.parametrize("max_size", [1, 4, 1000])
def test_a_bad_row_goes_to_the_policy_alone(fn, max_size):
    app = Topology("app")
    app.stream(IN, on_error=DeadLetter("dead")).map_batch(fn, max_size=max_size).to(OUT)
    with Driver(app, partitions=1) as driver:
        send_all(driver, range(20))
        found = [(each.key, each.value, each.timestamp, each.headers) for each in driver.read_records(OUT)]
        assert found == [(f"key-{n}", n, n, {"n": b"%d" % n}) for n in range(20) if n % 7]
        assert driver.read(Topic("dead", key=str, value=int)) == [(f"key-{n}", n) for n in (0, 7, 14)]


def test_the_error_names_the_record_at_fault():
    with pytest.raises(
        RecordError, match=r"map-batch \(test_map_batch.py:\d+\).*offset 2.*length 0 for a list of length 1"
    ):
        results_of(omits_sevens, [5, 6, 7, 8])


def test_a_function_that_mixes_rows_stops_the_app_whatever_the_policy():
    with pytest.raises(RecordError, match=r"no error policy applies.*length 1 for a list of length 2"):
        results_of(lambda values: [sum(values)], range(4), on_error=Skip())


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda values: pl.DataFrame({"n": values}), "gave a DataFrame; give one of its columns"),
        (lambda values: pd.DataFrame({"n": values}), "gave a DataFrame; give one of its columns"),
        (set, "gave a set; give a list"),
        (lambda values: "x", "gave a str; give a list"),
        (lambda values: None, "gave a NoneType; give a list"),
        (np.squeeze, r"gave a scalar.*reshape\(-1\)"),
        (np.sum, "gave a int64; give a list"),
    ],
)
def test_what_is_not_a_column_is_refused(fn, words):
    with pytest.raises(RecordError, match=words):
        results_of(fn, [1])
