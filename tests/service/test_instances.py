"""Look-ups and scans across instances and worker processes, in Python and over HTTP, on a real broker."""

from urllib.parse import quote

import pytest

from tests.server.rig import now
from tests.service.rig import PATIENCE
from thalweg import service
from thalweg.dsl import Windowed
from thalweg.runtime.inspection.excerpts import Scan
from thalweg.server.http.reading import packed

BODY = """
class Total:
    '''No serde knows this class.'''
    def __init__(self, amount):
        self.amount = amount

class Summing(Aggregator[int, Total]):
    def initial(self) -> int: return 0
    def add(self, total, value): return total + value
    def result(self, total): return Total(total)

class Remember(Processor[str, int, int]):
    seen = ListState("seen", int)
    def on_record(self, value, ctx):
        ctx.state(self.seen).append(1 // (value + 1) + value)

numbers = app.stream(IN, idle_after=None)
totals = numbers.sum(int, name="totals")
daily = numbers.window(Tumbling(days(1))).compute(Summing(), name="daily")
seen = numbers.process(Remember(), name="remember").store(Remember.seen)
names = app.global_table(Topic(app.name + "-names", key=str, value=int), name="names")
hidden = numbers.count(name="hidden")
for store in (totals, daily, seen, names):
    app.expose(store)
"""
DAY = 86_400_000
LONG = "z" * 20_000
ROWS = dict(sorted({**{f"key {number}": number + 1 for number in range(1500)}, "a" + LONG: 5, "b&" + LONG: 6}.items()))


def pages(instance, store, query):
    page = instance.answer(f"/stores/{store}?{query}").json
    yield page["items"]
    while page["cursor"]:
        page = instance.answer(f"/stores/{store}?limit=700&cursor={page['cursor']}").json
        yield page["items"]


def over_http(instance, store, query):
    return [(item["key"], item["value"]) for page in pages(instance, store, query) for item in page]


def test_state_is_read_from_every_instance(rig, monkeypatch):
    served, sent_at = rig.module(BODY, monkeypatch, partitions=4, more_topics=["names"]), now()
    other, day = rig.start("other"), sent_at // DAY * DAY
    with rig.embed(served.app, http="127.0.0.1:0") as running:
        rig.shared_as(2, 2)
        rig.send(list(ROWS.items()), at=sent_at)
        rig.send([("b", 2), ("a", 1)], topic="names")
        totals, daily, seen, names = (
            running.store(store, timeout=PATIENCE) for store in (served.totals, served.daily, served.seen, served.names)
        )
        rig.wait_until(
            "all the rows",
            lambda: rig.thalweg.caught_up(rig.name, rig.input) and len(dict(totals.items())) == len(ROWS),
        )
        rig.wait_until("the global table", lambda: list(names.items()) == [("a", 1), ("b", 2)])

        assert list(totals.items()) == list(ROWS.items())
        within = [row for row in ROWS.items() if "key 2" <= row[0] < "key 4"]
        assert list(totals.items(start="key 2", end="key 4", limit=150)) == within[:150]
        assert [totals.get(f"key {number}") for number in range(8)] == list(range(1, 9))
        assert (totals.get("absent"), daily.get("absent"), seen.get("absent"), names.get("b")) == (None, [], [], 2)
        assert list(seen.items(start="key 2", end="key 4")) == [(key, [value]) for key, value in within]
        windows = dict(daily.items(start="key 2", end="key 4"))
        assert [(key, window.value.amount) for key, (window,) in windows.items()] == within
        assert {(type(each), type(each.value), each.start) for (each,) in windows.values()} == {
            (Windowed, served.Total, day)
        }
        doubled = running.store(served.totals.filter(lambda total: total > 1490).map(lambda total: 2 * total))
        assert list(doubled.items(limit=3)) == [("key 1490", 2982), ("key 1491", 2984), ("key 1492", 2986)]

        def refusal():
            # While the other instance is out of the group, as after a missed heartbeat, all of the store is here.
            try:
                assert running.store(served.hidden, timeout=PATIENCE).get("key 1") == 1
            except service.RefusedError as error:
                return str(error)
            return None

        assert "app.expose" in rig.wait_until("a refusal", refusal)

        assert over_http(other, "totals", "start=&end=&limit=1") == list(ROWS.items())
        assert over_http(other, "totals", f"start=key+2&end={quote('key 4')}&limit=7") == within
        assert over_http(other, "remember.seen", "start=key+999") == [("key 999", [1000])]
        assert len(over_http(other, "daily", f"start=key+99&from={day}")) == 11
        assert over_http(other, "daily", f"start=key+99&to={day}") == []
        rig.wait_until("its global table", lambda: over_http(other, "names", "limit=1") == [("a", 1), ("b", 2)])
        cursor = other.answer("/stores/totals?limit=1").json["cursor"]
        for target, status, words in [
            ("/stores/totals?limit=0", 400, "from 1 to 1000"),
            ("/stores/totals?limit=1001", 400, "follow the cursor"),
            ("/stores/totals?cursor=%FF", 400, "the cursor is not one"),
            (f"/stores/daily?cursor={cursor}", 400, "the cursor is not one"),
            ("/stores/totals?start=%FF", 400, "start: the key is not"),
            ("/stores/totals?key=a&limit=1", 400, "takes no key"),
            ("/stores/totals?limit=1&from=0", 400, "holds none"),
            ("/stores/hidden?limit=1", 404, "is exposed"),
            (f"/peer/scan?{packed(Scan(('hidden',), (0,)))}", 404, "not exposed"),
        ]:
            response = other.answer(target)
            assert response.status == status and words in response.json["error"], (target, response)

        # A scan that has begun goes on while the other instance's slots move here.
        scan = totals.items()
        first = next(scan)
        other.process.stop()
        assert [first, *scan] == list(ROWS.items())
        rig.shared_as(4)
        assert running.store(served.hidden, timeout=PATIENCE).get("key 1") == 1


def test_several_workers_are_read_and_their_failure_is_raised(rig, monkeypatch):
    served = rig.module(BODY, monkeypatch, partitions=2, more_topics=["names"])
    rows = [(f"key {number}", number + 1) for number in range(10)]
    with rig.embed(served.app, workers=2, memory="600MiB") as running:
        running.wait_until_ready(PATIENCE)
        rig.shared_as(1, 1)
        rig.send(rows)
        view = running.store(served.totals, timeout=PATIENCE)
        rig.wait_until("the rows", lambda: list(view.items()) == rows)
        assert running.store(served.daily, timeout=PATIENCE).get("key 3")[0].value.amount == 4
        rig.send([("a", -1)])
        with pytest.raises(service.ThalwegError, match="ZeroDivisionError"):
            running.wait_until_stopped()
