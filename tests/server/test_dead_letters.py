"""The search for the latest dead letters, on the broker in memory. `test_exposed_data.py` has it on a real one."""

import asyncio
import json

import pytest

from thalweg.broker.errors import RejectedError, UnavailableError
from thalweg.broker.interface import NewTopic, Records
from thalweg.broker.memory import MemoryBroker
from thalweg.core.clock import ManualClock
from thalweg.dsl import DeadLetter, Topic, Topology
from thalweg.dsl.topology import plan_of
from thalweg.runtime.formats.tickets import TICKET_HEADER, Ticket
from thalweg.runtime.inspection import latest_letters
from thalweg.server.http.dead_letters import DeadLetterRoute
from thalweg.server.status.cluster import ClusterView


class Letters:
    def __init__(self):
        app = Topology("ours")
        app.stream(Topic("in", key=str, value=int), on_error=DeadLetter("dead")).count(name="counts")
        app.expose_dead_letters()
        self.plan, self.broker, self._time = plan_of(app), MemoryBroker(ManualClock(0)), 0
        self.broker.create_topics([NewTopic("dead", 2)])
        self._route = DeadLetterRoute(ClusterView(self.broker, self.plan, 1.0))

    def write(self, values, partition=0, app="ours", writer=None, **notes):
        headers = {f"thalweg.{name}": text.encode() for name, text in notes.items()}
        headers |= {TICKET_HEADER: Ticket(app).header()} if app else {}
        times = list(range(self._time + 1, self._time + 1 + len(values)))
        self._time = times[-1]
        records = Records([None] * len(values), [str(each).encode() for each in values], times, [headers] * len(values))
        writer = writer or self.broker.writer(2**26)
        writer.send("dead", records, partition)
        writer.flush()

    def answer(self):
        reply = asyncio.run(self._route.answer())
        return {"status": reply.status, **json.loads(reply.body)}

    def values(self):
        return [letter["value"] for letter in self.answer()["letters"]]


@pytest.fixture
def letters():
    return Letters()


def test_the_latest_of_all_partitions_come_newest_first(letters):
    assert letters.values() == []
    letters.write(range(100))
    letters.write(range(100, 105), partition=1)
    letters.write(range(105, 108))
    assert letters.values() == [str(number) for number in range(107, 87, -1)]
    assert letters.answer()["problems"] == []


def test_only_committed_letters_are_shown(letters):
    writer = letters.broker.writer(2**20, "a worker")
    for values, end in [(["committed"], writer.commit), (range(600), writer.abort), (["open"], writer.flush)]:
        writer.begin()
        letters.write(values, writer=writer)
        end()
    assert letters.values() == ["committed"]
    writer.commit()
    assert letters.values() == ["open", "committed"]


def test_a_shared_topic_shows_nothing_of_other_apps(letters):
    label = letters.plan.steps[0].label
    letters.write(["ours"])
    letters.write(["ours, cut"], app=None, step=label, topic="in", cut="9000000")
    letters.write(["theirs"], app="theirs", step=label, topic="in")
    letters.write(["theirs, cut"], app=None, step=label, topic="their-input")
    letters.write(["no letter"], app=None)
    letters.write(["damaged"], app=None, replay="1 {", partition=1)
    assert [(each["value"], each["cut"]) for each in letters.answer()["letters"]] == [
        ("ours, cut", ["value"]),
        ("ours", []),
    ]


@pytest.mark.parametrize(("others", "size"), [(5000, 1), (100, 5000)], ids=["many", "large"])
def test_a_search_that_gives_up_says_so(letters, others, size, monkeypatch):
    monkeypatch.setattr(latest_letters, "_MOST_BYTES", 300_000)
    letters.write(["buried"])
    letters.write(["x" * size] * others, app="theirs")
    letters.write(["recent"])
    assert letters.values() == ["recent"]
    assert letters.answer()["problems"] == ["Only the end of 'dead' was searched. `thalweg tail` reads all of it."]


def test_an_unchanged_topic_is_not_read_again(letters, monkeypatch):
    letters.write(["first"])
    first = letters.answer()
    monkeypatch.setattr(letters.broker, "reader", None)
    assert letters.answer() == first


@pytest.mark.parametrize(
    ("error", "words"),
    [(RejectedError("not authorized"), "needs the ACL Read on dead"), (UnavailableError("no broker"), "no broker")],
)
def test_a_failure_is_not_shown_as_no_letters(letters, error, words, monkeypatch):
    def fail(_):
        raise error

    letters.write(["first"])
    with monkeypatch.context() as patch:
        patch.setattr(letters.broker, "reader", fail)
        answer = letters.answer()
    assert (answer["status"], words in answer["error"]) == (503, True)
    assert letters.values() == ["first"]
