"""Whatever the results leave out is told in the log, in the status, in the metrics and at the end of a drain."""

import logging
import re
from pathlib import Path

import pytest

from tests.runtime.rig import IN, OUT, Rig
from thalweg.broker.interface import Records
from thalweg.cli.status import _text
from thalweg.core.errors import RecordError, ThalwegError
from thalweg.dsl import DeadLetter, Skip, Topic, Topology, Tumbling, hours, seconds
from thalweg.operators import operator
from thalweg.runtime.losses import CAUSES
from thalweg.runtime.worker.drain import Drain
from thalweg.server.status.status import Facts, status_of
from thalweg.server.telemetry.metrics import PrometheusMetrics
from thalweg.server.telemetry.reporter import Reporter

SIDE = Topic("side", key=str, value=int)
T = 1_799_999_000_000


class Watched(Rig):
    """One worker, and what it tells."""

    def __init__(self, app, caplog):
        super().__init__(app, topics=("in", "side", "out"))
        caplog.set_level(logging.INFO)
        self.caplog, self.worker = caplog, self.start()
        self.reporter = Reporter(self.worker)

    def raw(self, topic, key, value):
        self.broker.writer(2**20).send(topic, Records([key], [value], [self.clock.now()]))

    def report(self):
        self.run(1.1)
        self.reporter.after_poll()
        return self.reporter.report()

    def status(self, workers=1):
        return status_of(self.worker.layout.plan, Facts(reports=[self.report()] * workers), self.clock.now())

    def losses(self):
        return [(loss.step, loss.reason, loss.count) for loss in self.status().losses]

    def warnings(self):
        found = [record.getMessage() for record in self.caplog.records if record.levelno == logging.WARNING]
        return [re.sub(r" \(test_losses.py:\d+\)", "", line) for line in found]

    def drain(self):
        drain = Drain(self.worker)
        while not drain.advance():
            self.run(0.1)
        return self.caplog.records[-1]


def counting(*, takes_late=False, **options):
    app = Topology("app")
    counts = app.stream(IN, idle_after=None, **options).window(Tumbling(seconds(1))).count(name="w")
    if takes_late:
        counts.late.to(OUT)
    return app


def send_late(rig, count):
    rig.send("a", 0, time=T + 5000)
    rig.send("a", *range(count), time=T)
    rig.run()


def test_the_first_loss_is_logged_at_once_and_the_rest_each_minute_and_at_the_end(caplog):
    rig = Watched(counting(), caplog)
    for count in (1, 2, 3):
        send_late(rig, count)
    remedy = "Raise the source's out_of_order, or take late records from the step's .late"
    assert rig.warnings() == [f"window-count 'w' left out 1 record that came late. {remedy}"]
    rig.run(180)
    send_late(rig, 4)
    send_late(rig, 7)
    rig.stop(rig.worker)
    assert rig.warnings()[1:] == [
        f"window-count 'w' left out {count} records that came late ({total} since the start). {remedy}"
        for count, total in [(5, 6), (4, 10), (7, 17)]
    ]


def test_the_status_adds_up_the_workers_and_a_drain_ends_with_the_totals(caplog):
    rig = Watched(counting(on_error=DeadLetter("letters")), caplog)
    rig.raw("in", b"a", b"{")
    send_late(rig, 3)
    status = rig.status(workers=2)
    assert (status.state, rig.losses()) == ("running", [("in", "dead-lettered", 1), ("w", "late", 3)])
    assert any("left out 6 records that came late. Raise" in line for line in _text(status))
    assert any("offset 0: its value does not decode" in line for line in rig.warnings())
    last = rig.drain()
    assert last.levelname == "WARNING"
    assert re.match("drained.* dead-lettered 1 record .* left out 3 records that came late$", last.getMessage())


@pytest.mark.parametrize("remedy", [{"takes_late": True}, {"out_of_order": seconds(6)}])
def test_either_remedy_for_late_records_leaves_nothing_to_tell(remedy, caplog):
    rig = Watched(counting(**remedy), caplog)
    send_late(rig, 2)
    assert rig.losses() == []
    assert rig.drain().getMessage().endswith("no record was left out")
    assert rig.warnings() == []


def test_late_rows_that_older_code_regrouped_without_values_are_told(caplog):
    def regrouping(*, takes_late):
        app = Topology("app")
        groups = app.stream(IN, idle_after=None).group_by(lambda _: "all", key=str, name="g")
        counts = groups.window(Tumbling(seconds(1))).count(name="w")
        if takes_late:
            counts.late.to(OUT)
        return app

    rig = Watched(regrouping(takes_late=False), caplog)
    rig.run()
    rig.send("a", 0, time=T + 5000)
    rig.send("a", 1, time=T)
    while rig.worker.slots.running[0].sources[0].offset < 2:
        rig.worker.poll(may_wait=False)
    rig.stop(rig.worker)
    rig.worker = rig.start(app=regrouping(takes_late=True))
    rig.reporter = Reporter(rig.worker)
    assert (rig.losses(), rig.written()) == ([("w", "late-without-value", 1)], [])


@pytest.mark.parametrize(("most", "alerts", "losses"), [(2, 2, [("p", "max-partial", 3)]), (5, 5, [])])
def test_partial_matches_over_the_limit_are_told(most, alerts, losses, caplog):
    app = Topology("app")
    unpaid = app.stream(IN).pattern().not_followed_by(app.stream(SIDE))
    unpaid.within(hours(1), name="p", overlap=True, max_partial=most).map(lambda match: match[0]).to(OUT)
    rig = Watched(app, caplog)
    rig.send("shop", *range(5), time=T)
    rig.drain()
    assert (len(rig.written()), rig.losses()) == (alerts, losses)


def test_old_and_late_versions_are_told(caplog):
    app = Topology("app")
    rates = app.table(SIDE, name="rates", history=hours(1), idle_after=None)
    app.stream(IN, idle_after=None).as_of(rates).join(lambda amount, rate: amount * rate, name="j").to(OUT)
    rig = Watched(app, caplog)
    rig.send("a", 2, topic="side", time=T + 10)
    rig.send("b", 0, topic="side", time=T + 100)
    rig.send("a", 10, time=T + 50)
    rig.send("b", 0, time=T + 100)
    rig.run()
    rig.send("a", 3, topic="side", time=T + 20)
    rig.send("a", 1, topic="side", time=T)
    assert rig.losses() == [("rates", "old-version", 1), ("j", "late-version", 2)]
    assert rig.written() == [("a", 20)]


def test_every_reason_that_a_step_gives_has_its_words():
    code = "".join(path.read_text() for path in Path(operator.__file__).parent.rglob("*.py"))
    reasons = set(re.findall(r'\.drop\("([\w-]+)"', code))
    assert "max-partial" in reasons and reasons <= CAUSES.keys()


def looking_up(name="rates", **options):
    app = Topology("app")
    rates = app.global_table(SIDE, name=name, **options)
    app.stream(IN).lookup(rates, str, lambda number, rate: rate or 0).to(OUT)
    return app


@pytest.mark.parametrize(("name", "word"), [("rates", "rates"), ("in", "in#global")])
def test_a_global_table_skips_within_its_limit_and_counts_without_a_commit(name, word, caplog):
    rig = Watched(looking_up(name, on_error=Skip(per_minute=2)), caplog)
    rig.raw("side", None, b"1")
    for _ in range(3):
        rig.run(61)
        rig.raw("side", b"a", b"{")
    assert sorted(rig.losses()) == [(word, "null-key", 1), (word, "skipped", 3)]
    assert rig.status().throughput.dropped == 4
    families = PrometheusMetrics(rig.worker.layout.plan, [rig.report()]).collect()
    dropped = next(family for family in families if family.name == "thalweg_records_dropped").samples
    assert {(each.labels["step"], each.labels["reason"]): each.value for each in dropped}[word, "skipped"] == 3
    rig.raw("side", b"a", b"{")
    rig.raw("side", b"a", b"{")
    with pytest.raises(RecordError, match="more than the 2 errors a minute"):
        rig.run()


def test_a_global_table_is_not_advised_the_policy_that_it_refuses(caplog):
    with pytest.raises(ThalwegError, match="same dead letter"):
        looking_up(on_error=DeadLetter("letters"))
    rig = Watched(looking_up(), caplog)
    rig.raw("side", b"a", b"{")
    with pytest.raises(RecordError, match=r"give the table on_error=Skip\(\)$"):
        rig.run()


def test_a_limit_of_one_is_spelt_in_the_singular(caplog):
    rig = Watched(counting(on_error=Skip(per_minute=1)), caplog)
    rig.raw("in", b"a", b"{")
    rig.raw("in", b"a", b"{")
    with pytest.raises(RecordError, match="more than the 1 error a minute"):
        rig.run()
