"""Windows give Kafka Streams' answers where the rules agree, and ours where they differ on purpose."""

from pathlib import Path

import pytest

from tests.support import cases
from thalweg.dsl import Hopping, Session, Sliding, Topic, Topology, Tumbling, Windowed
from thalweg.dsl import milliseconds as ms
from thalweg.testing import Driver

OUT = Topic("out", key=str, value=Windowed[int])
LATE = Topic("late", key=str, value=int)

KINDS = {
    "tumbling": lambda params: Tumbling(ms(params["size"]), offset=ms(params.get("offset", 0))),
    "hopping": lambda params: Hopping(ms(params["size"]), ms(params["step"])),
    "sliding": lambda params: Sliding(ms(params["size"])),
    "session": lambda params: Session(ms(params["gap"])),
}


@pytest.mark.parametrize("case", cases.load(*KINDS, folder=Path(__file__).parent) + cases.load(*KINDS))
def test_case(case):
    params = case["params"]
    app = Topology("app")
    windows = app.stream(cases.TOPICS["in"], out_of_order=ms(params["out_of_order"])).window(
        KINDS[case["kind"]](params)
    )
    results = {"count": windows.count, "sum": lambda name: windows.sum(int, name=name)}[params["aggregate"]](name="w")
    results.to(OUT)
    results.late.to(LATE)
    with Driver(app, partitions=1) as driver:
        cases.play(driver, case)
        rows = [(key, window.start, window.end, window.value) for key, window in driver.read(OUT)]
        assert cases.in_any_order(rows) == cases.in_any_order(case["expect"])
        assert len(driver.read(LATE)) == case.get("late", 0)
