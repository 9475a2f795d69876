"""State that time has passed leaves the disk and the changelog, wherever it was written."""

import random

import pytest

from tests.support import harness
from thalweg.dsl import Hopping, Session, Sliding, Topic, Topology, Tumbling, Windowed, days
from thalweg.dsl import milliseconds as ms

IN = Topic("in", key=str, value=int)
OUT = Topic("out", key=str, value=Windowed[int])


@pytest.mark.parametrize("windows", [50, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("kind", "lateness", "results_each"),
    [(Tumbling(ms(10)), 0, 1), (Hopping(ms(10), ms(5)), 30, 2), (Sliding(ms(10)), 0, 1), (Session(ms(10)), 0, 1)],
)
def test_windows_opened_on_another_disk_all_fire_and_drain(kind, lateness, results_each, windows):
    app = Topology("app")
    app.stream(IN, out_of_order=days(1)).window(kind, lateness=ms(lateness)).count(name="w").to(OUT)
    with harness.TroubledDriver(app, random.Random(0)) as driver:
        with driver.batch():
            for number in range(windows):
                driver.send(IN, f"key-{number % 20}", 1, timestamp=100 * (number + 1))
        assert driver.entries_left("w") >= windows
        driver.restart(lose_disk=True)
        driver.advance_watermark(100 * (windows + 1))
        assert [window.value for _, window in driver.read(OUT)] == [1] * windows * results_each
        assert driver.entries_left("w") == 0
