"""A function that gives a key of another type than the declared one gets an error that says so."""

import pytest

from thalweg.dsl import RecordError, Topic, Topology
from thalweg.testing import Driver

IN = Topic("in", key=str, value=int)


def other(declared):
    return Topic("other", key=declared, value=int)


STEPS = {
    "group_by": lambda app, of, key: app.stream(IN).group_by(key, key=of, name="by").count(name="n"),
    "lookup": lambda app, of, key: app.stream(IN).lookup(app.global_table(other(of), name="r"), key, max).peek(print),
    "join_on": lambda app, of, key: app.table(IN, name="l").join_on(app.table(other(of), name="r"), key, max, name="j"),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("declared", "key", "words"),
    [
        (str, 1, "declared as str is of type int; convert it"),
        (bytes, "1", "declared as bytes is of type str; convert it"),
        (int, "1", "got `str` in a key that is declared as int; convert it"),
    ],
)
def test_the_error_names_both_types(step, declared, key, words):
    STEPS[step](app := Topology("app"), declared, lambda _: key)
    with Driver(app) as driver, pytest.raises(RecordError, match=words):
        driver.send(IN, "a", 0)
