"""`thalweg run` on a real broker: a backlog, clean stops, and what it refuses."""

import json
import random
import signal
import socket
import time
from collections import Counter

import pytest

from tests.support.commands import Commands
from tests.support.examples import MINUTE, NINE
from tests.support.shop import counts_of, write_shop
from thalweg.broker.interface import NewTopic, Partition, Records


def clicks(count, step):
    """Each is at most 2 s behind its place in the sequence."""
    rng = random.Random(3)
    return [
        (f"u{rng.randrange(999)}", f"p{rng.randrange(50)}", NINE + n * step - rng.randrange(2001)) for n in range(count)
    ]


def produce(thalweg, topic, clicks):
    values = [json.dumps({"product": product, "at": at}).encode() for _, product, at in clicks]
    thalweg.produce(topic, Records([user.encode() for user, _, _ in clicks], values, [now()] * len(clicks)))


def now():
    return int(time.time() * 1000)


def batch_count(clicks):
    return sorted(
        (*key, n) for key, n in Counter((product, at // MINUTE * MINUTE) for _, product, at in clicks).items()
    )


def one_message(process, *words):
    errors = [line for line in process.log.splitlines() if line.startswith("Error: ")]
    assert "Traceback" not in process.log, process
    assert len(errors) == 1, process
    assert [word for word in words if word not in process.log[process.log.index("Error: ") :]] == [], process


def test_a_backlog_loses_no_record_to_lateness(thalweg, shop):
    source = thalweg.folder / "shop.py"
    source.write_text(source.read_text().replace("seconds(10)", "seconds(2)"))
    backlog = clicks(200_000, step=6)
    produce(thalweg, shop.clicks, backlog)
    instances = [thalweg.instance("shop:app", name) for name in "ab"]
    thalweg.wait_until("the backlog to be read", lambda: thalweg.caught_up(shop.app, shop.clicks))
    thalweg.wait_until("both to have work", lambda: thalweg.shares(shop.app) == [2, 2])
    for instance in instances:
        instance.stop()
    thalweg.drain("shop:app")
    assert counts_of(thalweg.tail("shop:app", shop.counts)) == batch_count(backlog)


def test_signals_stop_it_cleanly_and_it_resumes(thalweg, shop):
    source = thalweg.folder / "shop.py"
    source.write_text(source.read_text().replace("out_of_order=", "idle_after=None, out_of_order="))
    everything = clicks(2000, step=200)
    # These outlast the waits below, so only a clean stop can empty the group and end the transaction.
    time_outs = "--kafka", "session.timeout.ms=120000", "--kafka", "transaction.timeout.ms=120000"
    for number, part in ((signal.SIGTERM, everything[:1000]), (signal.SIGINT, everything[1000:])):
        produce(thalweg, shop.clicks, part)
        instance = thalweg.instance("shop:app", "state", *time_outs)
        thalweg.wait_until("the clicks to be read", lambda: thalweg.caught_up(shop.app, shop.clicks))
        instance.stop(number)
        assert "Traceback" not in instance.log
        assert "assigned" in instance.log.lower()
        thalweg.wait_until("it to leave the group", lambda: thalweg.shares(shop.app) == [], timeout=30)
        changelog = thalweg.partitions(f"{shop.app}.clicks-per-minute.changelog")
        thalweg.wait_until(
            "no transaction to be open",
            lambda at=changelog: thalweg.broker.end_offsets(at, stable=True) == thalweg.broker.end_offsets(at),
            timeout=30,
        )
    assert "restor" in thalweg.drain("shop:app", "empty-disk").log.lower()
    assert counts_of(thalweg.tail("shop:app", shop.counts)) == batch_count(everything)
    one_message(thalweg("run", "shop:app", "--state-dir", "state", expect=2), "reset")


@pytest.mark.slow
def test_no_broker_at_the_address(tmp_path):
    names = write_shop(tmp_path, "shop")
    with socket.socket() as ours, Commands(tmp_path) as thalweg:
        ours.bind(("127.0.0.1", 0))  # Bound and not listening, so nothing else can be there.
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        started = time.monotonic()
        thalweg("run", "--help")
        allowance = 2 * (time.monotonic() - started)  # What a busy machine takes just to start two programs.
        started = time.monotonic()
        commands = (["run", "shop:app", "--state-dir", "state"], ["tail", "shop:app", names.counts])
        for process in [thalweg.start(*command, "--brokers", address) for command in commands]:
            one_message(process.wait(expect=2), address)
            assert len(process.log.splitlines()) == 1
        assert time.monotonic() - started < 15 + allowance


def test_a_missing_topic(thalweg, unique):
    names = write_shop(thalweg.folder, unique("shop"))
    one_message(thalweg("run", "shop:app", "--state-dir", "state", expect=2), names.clicks, "--create")
    one_message(thalweg("send", "shop:app", names.clicks, expect=2), names.clicks, "--create")
    one_message(thalweg("tail", "shop:app", names.counts, expect=2), names.counts, "--create")
    assert [name for name in thalweg.broker.topic_names() if name.startswith(names.app)] == []


def test_a_state_directory_in_use_or_not_writable(thalweg, shop):
    (thalweg.folder / "a-file").touch()  # Permissions would not stop root.
    one_message(thalweg("run", "shop:app", "--state-dir", "a-file/state", expect=2), "a-file/state")
    first = thalweg.instance("shop:app", "taken")
    thalweg.wait_until("the first to have work", lambda: thalweg.shares(shop.app) == [4])
    one_message(thalweg("run", "shop:app", "--state-dir", "taken", expect=2), "taken", "in use")
    first.stop()


@pytest.mark.parametrize(
    ("value", "cause"),
    [(b'{"product": "tea"', "decode"), (b'{"product": "tea", "at": 1709283600}', "seconds")],
    ids=["does not decode", "has a bad time"],
)
def test_a_bad_record_is_named_and_stays_uncommitted(thalweg, shop, value, cause):
    good = json.dumps({"product": "tea", "at": NINE}).encode()
    thalweg.produce(shop.clicks, Records([None] * 4, [good, good, value, good], [now()] * 4), partition=3)
    for _ in range(2):
        failed = thalweg("run", "shop:app", "--state-dir", "state", expect=1)
        one_message(failed, "source", shop.clicks, "partition 3", "offset 2", cause)
    committed = thalweg.broker.committed(shop.app, [Partition(shop.clicks, 3)])
    assert all(each.offset <= 2 for each in committed.values())
    assert thalweg.tail("shop:app", shop.counts) == []


def test_the_users_own_exception_shows_their_frames_only(thalweg, shop):
    source = thalweg.folder / "shop.py"
    source.write_text(source.read_text().replace("lambda c: c.product", "lambda c: c.product[99]"))
    produce(thalweg, shop.clicks, clicks(1, step=1))
    log = thalweg.drain("shop:app", expect=1).log
    frames = [line for line in log.splitlines() if line.startswith("  File ")]
    assert len(frames) == 1
    assert "shop.py" in frames[0]
    assert "IndexError" in log
    assert "offset 0" in log


@pytest.mark.parametrize("flags", [(), ("--http", "127.0.0.1:0")])
def test_the_last_line_of_a_drain_tells_of_late_records(thalweg, unique, flags):
    names = write_shop(thalweg.folder, unique("shop"))
    thalweg("topics", "shop:app", "--create", "--partitions", 1)
    values = [json.dumps({"product": "tea", "at": at}).encode() for at in (NINE + 60 * MINUTE, NINE, NINE)]
    thalweg.produce(names.clicks, Records([None] * 3, values, [now()] * 3), partition=0)
    last = thalweg("run", "shop:app", "--state-dir", "state", "--drain", *flags).log.splitlines()[-1]
    assert "WARNING drained" in last
    assert last.endswith("left out 2 records that came late")


def test_a_result_older_than_its_topics_retention_is_warned_of(thalweg, unique):
    names = write_shop(thalweg.folder, unique("shop"))
    thalweg.broker.create_topics([NewTopic(names.counts, 1)])
    thalweg("topics", "shop:app", "--create", "--partitions", 1)
    produce(thalweg, names.clicks, clicks(10, step=MINUTE))
    warnings = [line for line in thalweg.drain("shop:app").log.splitlines() if "retention" in line]
    assert len(warnings) == 1
    assert names.counts in warnings[0]
