"""Holds /status, /metrics and the alerts to outside measurements on a real broker, in health and in trouble."""

import signal
import sys
import time
from contextlib import closing, contextmanager

import pytest

from tests.server.alerting import check_alerts
from tests.server.observing import Link, Looks, load
from tests.server.rig import APP

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="left out: CPU time is read from /proc")

BODY = """
from pathlib import Path

def work(n):
    done = time.thread_time() + 0.0004
    while time.thread_time() < done:
        pass
    if Path("slow").exists():
        time.sleep(0.02)
    while Path("hang").exists():
        time.sleep(0.1)
    return n

app.stream(IN).map(work).to(OUT)
"""
PATIENT = ("--kafka", "session.timeout.ms=60000", "--kafka", "transaction.timeout.ms=20000")


@pytest.fixture
def link(kafka):
    with closing(Link(kafka.address)) as link:
        yield link


@contextmanager
def loaded(rig, rate, *flags):
    """Gives an instance that has begun to commit, and its load."""
    rig.write_app(BODY)
    instance = rig.start("a", *PATIENT, *flags).ready()
    with load(rig, rate) as sender:
        instance.status_when("a first commit", lambda status: status["throughput"]["records_in"])
        yield instance, sender


def assert_lags_are_the_brokers(looks, unheard=0):
    """A lag lies between the least and the most that the broker's offsets allow, in the time for which it may stand."""
    look, after = looks[-2:]
    plotted = [point["lag"] for point in look.status["history"][-2:] if point["lag_known"]]
    assert plotted[-1] == look.status["lag"]
    assert look.status["time"] - look.status["history"][-1]["time"] < 1000
    for lag, seconds in ((look.status["lag"], 1), (look.metric("lag_records"), 4), (plotted[0], 6)):
        before = looks.before(look, seconds)
        assert before.end - after.committed <= lag <= after.end - before.committed + unheard


def assert_rate_is_the_brokers(looks):
    """Commits come in lumps, so the rate is held between those of a shorter and a longer stretch than its 10 s."""
    earlier, look, after = looks[-3:]
    least, most = (
        earlier.committed - looks.before(look, 8).committed,
        after.committed - looks.before(look, 12).committed,
    )
    assert 0.9 * least <= 10 * look.status["throughput"]["in_per_second"] <= 1.1 * most


def assert_nothing_flows(look):
    status = look.status
    rates = [
        each[rate] for rate in ("in_per_second", "out_per_second") for each in (*status["steps"], status["throughput"])
    ]
    assert set(rates) == {0}
    assert (status["history"][-1]["in_per_second"], status["history"][-1]["p99"]) == (0, None)
    assert status["time"] - status["history"][-1]["time"] < 1000
    assert min(status["latency"]["age"], look.worker["last_commit_age"]) > 7000
    assert status["state"] == "troubled"


def test_busy_rises_with_the_load_until_a_sleeping_map_fills_the_worker(rig, tmp_path):
    with loaded(rig, 20) as (instance, sender):
        busy = []
        for sender.rate in (20, 200):
            looks = Looks(rig, instance, sender).lasting(12)
            last = looks[-1]
            print(sender.rate, "a second:", last.worker, "CPU", looks.rate("cpu"), looks.rate("cpu_wanted"))
            # On a crowded machine, a worker that waits for a core is busy too.
            for share in (last.worker["busy"], last.metric("busy_ratio")):
                assert share == pytest.approx(looks.rate("cpu_wanted"), rel=0.3, abs=0.03)
            assert last.worker["backpressure"] < 0.3
            assert_rate_is_the_brokers(looks)
            assert looks.before(last, 5).sent <= last.metric("records_in_total") <= sender.sent
            assert_lags_are_the_brokers(looks)
            assert {look.status["state"] for look in looks} == {"running"}
            assert min(look.status["age"] for look in looks) < 3000
            check_alerts(looks, tmp_path)
            busy.append(last.worker["busy"])
        assert busy[1] > busy[0] + 0.05

        (tmp_path / "slow").touch()
        looks = Looks(rig, instance, sender).lasting(12)
        last = looks[-1]
        print("saturated:", last.worker, "CPU", looks.rate("cpu"))
        assert (last.worker["busy"] > 0.7, looks.rate("cpu") < 0.3) == (True, True)
        assert_rate_is_the_brokers(looks)
        assert last.status["lag"] > 1200
        assert_lags_are_the_brokers(looks)
        check_alerts(looks[2:], tmp_path, fire=["ThalwegFallingBehind"])


def test_in_a_hang_rates_fall_to_nothing_and_the_lag_goes_on_growing(rig, tmp_path):
    with loaded(rig, 200) as (instance, sender):
        (tmp_path / "hang").touch()
        looks = Looks(rig, instance, sender)
        looks.until("the hang", lambda look: look.worker["stuck"] and not look.status["throughput"]["in_per_second"])
        look = looks.lasting(1)[-1]
    assert_nothing_flows(look)
    # A commit that was in flight as the worker hung has landed without its knowing. It holds less than a second's load.
    unheard = look.committed - look.metric("records_in_total")
    assert 0 <= unheard < 200
    assert_lags_are_the_brokers(looks, unheard)
    assert look.status["lag"] > 1500
    assert "in work" in look.worker["stuck"]["where"]
    assert min(look.status["age"], look.worker["age"], 1000 * look.metric("report_age_seconds")) > 10_000
    assert (look.worker["busy"] > 0.95, look.worker["backpressure"] < 0.05) == (True, True)
    check_alerts(looks[-7:], tmp_path, fire=["ThalwegStuck", "ThalwegStalled", "ThalwegFallingBehind"])


def test_while_the_broker_is_frozen_the_lag_is_unknown_and_the_worker_is_not_busy(rig, link, tmp_path):
    with loaded(rig, 100, "--brokers", link.address, "--kafka", "transaction.timeout.ms=5000") as (instance, sender):
        link.is_open.clear()
        looks = Looks(rig, instance, sender, with_offsets=False).lasting(11)
        look = looks.until("the worker to notice", lambda look: look.metric("brokers_unreachable_seconds"))[-1]
        assert_nothing_flows(look)
        status = look.status
        assert (status["brokers_reachable"], status["lag"], look.metric("lag_records")) == (False, None, None)
        assert {each["lag"] for each in status["partitions"]} == {None}
        assert not any(point["lag_known"] for point in status["history"][-5:])
        assert min(status["age"], status["kafka_age"]) > 10_000
        assert look.worker["busy"] < looks.rate("cpu_wanted") + 0.15
        check_alerts(
            looks.lasting(2)[-3:],
            tmp_path,
            fire=["ThalwegWaiting"],
            may_fire=["ThalwegBackpressure", "ThalwegAborting"],
        )
    link.is_open.set()
    status = instance.status_when("the end of it", lambda status: (status["state"], status["lag"]) == ("running", 0))
    assert (status["history"][-1]["lag_known"], rig.thalweg.committed(rig.name, rig.input)) == (True, sender.sent)


def test_transactions_that_keep_timing_out_are_trouble(rig, link, tmp_path):
    with loaded(rig, 100, "--brokers", link.address, "--kafka", "transaction.timeout.ms=2000") as (instance, sender):
        link.slow_topic, link.delay = rig.output, 2.5
        looks = Looks(rig, instance, sender).until("two aborts", lambda look: look.worker["aborts"]["recent"] >= 2)
        looks.until("word of them", lambda look: "keeps aborting" in "".join(look.status["problems"]))
        first, total = len(looks) - 1, looks[-1].worker["aborts"]["total"]
        look = looks.until("two more", lambda look: look.worker["aborts"]["total"] >= total + 2).lasting(1)[-1]
    assert {each.status["state"] for each in looks[first:]} == {"troubled"}
    aborts = look.worker["aborts"]
    assert abs(aborts["total"] - instance.process.log.count("replaying from the last commit")) <= 1
    assert aborts["total"] - 1 <= sum(point["aborts"] for point in look.status["history"]) <= aborts["total"]
    assert "timed out" in aborts["last_cause"]
    assert look.worker["backpressure"] > 0.3
    assert look.worker["busy"] < looks.rate("cpu_wanted") + 0.15
    assert_lags_are_the_brokers(looks)
    may_fire = ["ThalwegBackpressure", "ThalwegStalled", "ThalwegFallingBehind", "ThalwegRestoreStuck"]
    check_alerts(looks[first:], tmp_path, fire=["ThalwegAborting", "ThalwegWaiting"], may_fire=may_fire)


def test_a_stream_that_waits_for_its_table_has_its_lag(rig):
    rig.write_app(
        """
        rows = app.stream(Topic(app.name + "-rows", key=str, value=int)).map(lambda n: time.sleep(0.05) or n).typed(int)
        app.stream(IN).join(rows.to_table(name="rows"), max).to(OUT)
        """,
        partitions=1,
        more_topics=["rows"],
    )
    rig.send([(f"k{number}", 1) for number in range(5000)], topic="rows")
    rig.send([("k", 1)] * 50_000)
    instance = rig.start("a", *PATIENT)
    rig.wait_until("its lag", lambda: instance.metric("thalweg_lag_records", topic=rig.input) == [50_000])
    # The plot has its lags though nobody has asked for the status. They begin only now, however many rows are in.
    time.sleep(3)
    rig.wait_until("some rows", lambda: instance.metric("thalweg_records_in_total", topic=f"{rig.name}-rows")[0] > 80)
    status = instance.get("/status").json
    assert sum(point["lag_known"] for point in status["history"]) > 2
    assert [each["lag"] for each in status["partitions"] if each["topic"] == rig.input] == [50_000]
    assert all(50_000 < point["lag"] <= 55_000 for point in status["history"] if point["lag_known"])


def test_a_standby_that_is_missing_or_frozen_is_shown_so(rig):
    rig.write_app('app.stream(IN).count(name="counts")', partitions=1)
    a = rig.start("a", "--instance-id", "a", "--standbys", 1, *PATIENT).ready()
    status = a.status_when(
        "word of the standby", lambda status: "--standbys asks for: 0." in "".join(status["problems"])
    )
    assert (status["state"], status["standbys_wanted"], status["slots"][0]["standbys_missing"]) == ("troubled", 1, 1)

    b = rig.start("b", "--instance-id", "b", "--standbys", 1, *PATIENT).ready()
    a.status_when(
        "a warm one", lambda status: (status["state"], status["slots"][0]["standbys_missing"]) == ("running", 0)
    )
    rig.wait_until("the owner to hear of it", lambda: a.metric("thalweg_standbys_missing") == [0])
    b.process.popen.send_signal(signal.SIGSTOP)
    status = a.status_when("it to fall behind", lambda status: status["slots"][0]["standbys_missing"])
    [standby] = status["slots"][0]["standbys"]
    assert (standby["worker"], standby["warm"], standby["staleness"] > 5000) == ("b", False, True)
    assert (status["partial"], [each["reporting"] for each in status["workers"]]) == (True, [True, False])
    rig.wait_until("the owner to miss it", lambda: a.metric("thalweg_standbys_missing") == [1])
    assert "b (behind, lag unknown, " in rig.thalweg("status", APP).output
