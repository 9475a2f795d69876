"""`thalweg rescale` and `thalweg snapshot`, as the guides use them."""

import json

from tests.support.commands import SHORT_TIME_OUTS

APPS = """
from thalweg.dsl import Topic, Topology

def summing(name):
    app = Topology(name)
    numbers = app.stream(Topic("NAME-in", key=str, value=int))
    totals = numbers.group_by(lambda number: str(number % 10), key=str, name="by-digit").sum(int, name="totals")
    totals.to(Topic("NAME-out", key=str, value=int))
    return app

blue, green = summing("NAME-blue"), summing("NAME-green")
"""


def test_a_snapshot_goes_to_another_name_and_that_app_is_rescaled_on_request(thalweg, unique):
    name = unique("moved")
    (thalweg.folder / "apps.py").write_text(APPS.replace("NAME", name))

    def add_the_numbers(app):
        thalweg("send", f"apps:{app}", f"{name}-in", stdin="\n".join(map(str, range(100))))
        instance = thalweg.instance(f"apps:{app}", app)
        thalweg.wait_until("the numbers", lambda: thalweg.caught_up(f"{name}-{app}", f"{name}-in", markers=1))
        instance.stop()

    thalweg("topics", "apps:blue", "--create", "--partitions", 2)
    add_the_numbers("blue")
    assert "Saved 10 entries" in thalweg("snapshot", "apps:blue", "save", "backup", *SHORT_TIME_OUTS).output
    assert "has state or offsets already" in thalweg("snapshot", "apps:blue", "load", "backup", expect=2).log
    assert "now has them in 3 slots" in thalweg("snapshot", "apps:green", "load", "backup", "--slots", 3).output
    add_the_numbers("green")

    # The words and the variables that the chart gives its Jobs.
    env = {"THALWEG_APP": "apps:green", "THALWEG_GUARANTEE": "exactly-once", "THALWEG_REPLICATION_FACTOR": "1"}
    plan = thalweg("rescale", "--slots=5", env=env).output
    assert "step by-digit: read by 3 -> 5 slots; stores totals" in plan
    assert "Nothing was changed. Add --yes" in plan
    for words in ("Moved and verified 10 entries", "Nothing was changed: the request 'helm'"):
        assert words in thalweg("rescale", "--slots=5", "--yes", env=env | {"THALWEG_REQUEST": "helm"}).output

    rows = map(json.loads, thalweg("store", "apps:green", "totals").output.splitlines())
    assert {row["key"]: row["value"] for row in rows} == {str(n): 2 * sum(range(n, 100, 10)) for n in range(10)}
