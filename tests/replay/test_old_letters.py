"""Letters of release 0.1.0 are replayed where that is exact, and the formats of this one stay readable."""

import json
from pathlib import Path

import pytest

from tests.cli.in_memory import Deployed
from tests.replay import old_app
from tests.replay.apps import OUT, source
from thalweg.broker.interface import NewTopic, Records
from thalweg.runtime.worker.drain import Drain

LETTERS = json.loads((Path(__file__).parent / "old_letters.json").read_text())
TICKET = (
    b'1 {"app":"app","origin":"topic in","missed":{"topic out":null},"items":["283ad0e40d5d5ec85dbe5d39"],'
    b'"width":1,"time":500,"timestamp":500,"source":["in",0],"offset":4}'
)
ENTRY = bytes.fromhex(
    "0183a5746f706963a4676f6e65a76c6574746572739192a8746f70696320696e8aa3617070a3617070a66f726967696ea8746f7069632069"
    "6ea66d697373656481a9746f706963206f7574c0a56974656d7391b8323833616430653430643564356563383564626535643339a3726f77"
    "93c4016bc401339192a36f776ec40131a5776964746801a474696d65cd01f4a974696d657374616d70cd01f4a6736f7572636592a2696e00"
    "a66f666673657404a5676976656e81a7676f6e6520302091920001"
)


def put(rig, topic, key, value, headers):
    rig.broker.writer(2**20).send(topic, Records([key], [value], [rig.clock.now()], [headers]))


@pytest.fixture
def rig(monkeypatch):
    """The app has met the same records and bugs as under the release, whose letters are in the topic `old`."""
    monkeypatch.setattr(old_app, "BAD", set(range(1, 7)))
    rig = Deployed(monkeypatch, old_app.app, 2, ("in", "out", "all", "sums"))
    for key, value in old_app.SENT:
        put(rig, "in", key, value, {"own": value})
    rig.catch_up()
    old_app.BAD.clear()
    rig.broker.create_topics([NewTopic("old", 1)])
    for letter in LETTERS:
        headers = {name: text.encode() for name, text in letter["headers"].items()}
        put(rig, "old", letter["key"].encode(), letter["value"].encode(), headers)
    return rig


def test_those_that_are_exact_are_given_and_the_others_refused(rig):
    told = rig.thalweg("replay", "old", expect=1)
    for step in ("source 'in' (old_app.py:22)", "window-aggregate 'sums' (old_app.py:29)"):
        assert f"gave 1 letter back to {step}" in told
    assert "peek (old_app.py:26), the first at partition 0, offset 3: release 0.1.0 wrote it, without saying" in told
    assert "map (old_app.py:31), the first at partition 0, offset 6: release 0.1.0 wrote it as JSON" in told
    assert "--step old_app.py:24=FILE:LINE; there is one at old_app.py:24, old_app.py:25" in told

    same = [word for line in (24, 25) for word in ("--step", f"old_app.py:{line}=old_app.py:{line}")]
    told = rig.thalweg("replay", "old", *same, expect=1)
    assert told.count("gave 1 letter") == 2 and "skipped 2 letters" in told
    rig.catch_up()
    rig.workers = []
    drain = Drain(rig.start())
    while not drain.advance():
        rig.run(0.1)
    assert rig.written("sums") == [("all", 21)]
    assert sorted(n for _, n in rig.written("all")) == [1, 2, 3, 4, 5, 6]
    out = sorted((each.value, each.timestamp, each.headers) for each in rig.broker.written("out"))
    assert out == [(b"%d" % n, 100 + n, {"own": b"%d" % n}) for n in (1, 2, 3)]


def test_they_are_not_given_to_another_apps_steps(rig):
    rig.app, numbers = source("other")
    numbers.map(abs).to(OUT)
    rig.catch_up()
    told = rig.thalweg("replay", "old", expect=1)
    assert "gave" not in told and "If it is this app's, say where the step is now with --step old_app.py:22=" in told


def test_a_ticket_and_a_log_of_version_1_are_read(monkeypatch):
    app, numbers = source()
    numbers.flat_map(lambda n: [n, -n]).to(OUT)
    rig = Deployed(monkeypatch, app)
    rig.catch_up()
    put(rig, "dead", b"k", b"3", {"thalweg.replay": TICKET, "own": b"1"})
    rig.broker.create_topics([NewTopic("app.thalweg-replays", 1)])
    put(rig, "app.thalweg-replays", None, ENTRY, None)
    rig.thalweg("replay", "dead")
    rig.catch_up()
    written = [(each.key, each.value, each.timestamp, each.headers) for each in rig.broker.written("out")]
    assert written == [(b"k", b"-3", 500, {"own": b"1"})] * 2
