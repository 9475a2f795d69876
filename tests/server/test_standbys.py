"""What status, metrics, queries and the page say of standbys, on a real broker."""

import json
import signal
import time
from functools import partial

from tests.server.rig import APP
from thalweg.broker.partitioner import partition_for

BODY = """
numbers = app.stream(IN, idle_after=None)
app.expose(numbers.count(name="counts"))
app.expose(numbers.window(Tumbling(days(1))).count(name="daily"))
"""
KEYS = [f"key-{number}&max_staleness=1" for number in range(12)]
# Long enough that a frozen owner stays the owner while the test asks.
FLAGS = ("--standbys", 1, "--kafka", "session.timeout.ms=30000")


def settled_slots(instance, since):
    """The slots, if each has an owner of its own and a standby that holds all that was committed at `since`."""
    elapsed_ms = 1000 * (time.monotonic() - since)
    status = instance.status_when("an answer", bool)

    def is_current(standby):
        # Its lag alone is not enough, since that is as of its latest round, which may be older than the counts.
        return standby["warm"] and standby["lag"] == 0 and standby["staleness"] < elapsed_ms

    owners = {slot["owner"] for slot in status["slots"]}
    standbys = [list(map(is_current, slot["standbys"])) for slot in status["slots"]]
    is_spread = len(owners - {None}) == len(status["workers"]) > 1
    return status["slots"] if is_spread and all(each == [True] for each in standbys) else None


def started(rig, names):
    rig.write_app(BODY, partitions=len(names))
    instances = {name: rig.start(name, "--instance-id", name, "--zone", f"zone-{name}", *FLAGS) for name in names}
    rig.send([(key, 1) for key in KEYS])
    rig.wait_until("the counts", lambda: rig.thalweg.caught_up(rig.name, rig.input))
    counted = time.monotonic()
    for instance in instances.values():
        instance.ready()
    return instances, rig.wait_until("current standbys", partial(settled_slots, instances["a"], counted))


def test_a_standby_answers_only_when_asked_to_and_while_the_owner_is_away(rig):
    instances, slots = started(rig, "abc")
    key = KEYS[0]
    slot = slots[partition_for(key.encode(), 3)]
    owner, standby = instances.pop(slot["owner"]), instances.pop(slot["standbys"][0]["worker"])
    [bystander] = instances.values()
    absent = next(key for key in map(str, range(100)) if partition_for(key.encode(), 3) == slot["slot"])
    target = f"/stores/counts/{key}?max_staleness=20000"

    for instance in (owner, standby, bystander):
        rig.wait_until("the owner's answer", lambda each=instance: each.get(target).json == {"key": key, "value": 1})
    assert standby.get(f"/stores/counts/{key}?max_staleness=5s").status == 400

    owner.process.popen.send_signal(signal.SIGSTOP)
    for instance in (standby, bystander):
        answer = rig.wait_until("a standby's answer", lambda each=instance: each.get(target).json.get("value") and each)
        answer = answer.get(target).json
        assert 0 < answer.pop("staleness") <= 20_000
        assert answer == {"key": key, "value": 1}
    [window] = bystander.get(f"/stores/daily/{key}?max_staleness=20000&from=0").json["value"]
    assert window["value"] == 1
    nothing = bystander.get(f"/stores/counts?max_staleness=20000&key={absent}")
    assert (nothing.status, "staleness" in nothing.json) == (404, True)
    too_stale = bystander.get(f"/stores/counts/{key}?max_staleness=0")
    assert (too_stale.status, "no standby is within max_staleness" in too_stale.json["error"]) == (503, True)

    owner.process.kill()
    assert standby.get(f"/stores/counts/{key}").status == 503
    assert standby.get(target).json["value"] == 1


def test_owners_and_standbys_are_shown_everywhere(rig, tab):
    instances, slots = started(rig, "ab")
    a, b = instances.values()
    [mine] = [slot["slot"] for slot in slots if slot["owner"] == "a"]
    assert [(slot["owner"], slot["standbys"][0]["worker"]) for slot in slots][mine] == ("a", "b")

    status = rig.status()
    assert [slot["owner"] for slot in status["slots"]] == [slot["owner"] for slot in slots]
    assert [(each["name"], each["zone"]) for each in status["workers"]] == [("a", "zone-a"), ("b", "zone-b")]
    assert f"\n  {mine}   a      b (warm, lag 0, " in rig.thalweg("status", APP).output

    assert (a.metric("thalweg_slot_owned", slot=str(mine)), b.metric("thalweg_slot_owned", slot=str(mine))) == ([1], [])
    assert b.metric("thalweg_standby_lag_records", slot=str(mine)) == [0]
    assert len(b.metric("thalweg_standby_staleness_seconds", slot=str(mine))) == 1
    assert a.metric("thalweg_standbys") == a.metric("thalweg_standbys_warm") == [1]
    rig.wait_until("no standby to be missing", lambda: a.metric("thalweg_standbys_missing") == [0])
    assert sum(each.metric("thalweg_followed_records_total")[0] for each in (a, b)) > 0

    tab.open(a.port)
    rig.wait_until("the slots", lambda: tab.texts("#slots .pill") == ["warm", "warm"])
    row = tab.rows("#slots")[mine]
    assert (row["Owner"], row["Standbys"][:12], row["Hand-over"]) == ("a", "b warm lag 0", "none")

    key = next(key for key in KEYS if partition_for(key.encode(), 2) != mine)
    b.process.popen.send_signal(signal.SIGSTOP)
    tab.type("max_staleness", "20000")
    tab.type("key", key + "\n")
    [answer] = tab.shown("#answer pre")
    tab.shown("#workers .pill", "not reporting")
    assert [row["Busy"] for row in tab.rows("#workers") if row["Name"] == "b"] == ["\N{EN DASH}"]
    tab.shown("#throughput .figure", "in the workers that report")
    tab.shown("#costs .age", "only the workers that report")
    tab.shown("#lag .note", "dead-lettered, only in the workers that report")
    tab.shown("#aborts .note", "unknown in 1 worker")
    tab.shown("#slots td", "lag unknown")
    tab.shown("#losses", "Unknown for the workers that do not report")
    b.process.popen.send_signal(signal.SIGCONT)
    assert json.loads(answer).keys() == {"key", "value", "staleness"}

    b.process.stop()
    rig.wait_until("both standbys to be missed", lambda: a.metric("thalweg_standbys_missing") == [2])
    rig.wait_until("the page to say so", lambda: tab.texts("#slots .pill") == ["1 missing"] * 2)
    assert a.ready().answer(f"/stores/counts/{key}").json == {"key": key, "value": 1}
