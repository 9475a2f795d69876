"""Async calls and slow code keep the worker neither from its other work nor from committing what is finished."""

import asyncio
import ctypes
import os
import sys
import threading
import time
from contextlib import asynccontextmanager, closing

import pytest

from tests.runtime.rig import IN, OUT, Rig
from thalweg.cli.failures import traceback_of
from thalweg.core.errors import RecordError
from thalweg.dsl import Processor, Topic, Topology, Tumbling, days, milliseconds, minutes
from thalweg.runtime.worker import watchdog
from thalweg.runtime.worker.watchdog import find_stuck, logging_when_stuck

OTHER_IN, OTHER_OUT = Topic("other-in", key=str, value=int), Topic("other-out", key=str, value=int)
TOPICS = ("in", "out", "other-in", "other-out")


class Service:
    """Answers at once, but for the numbers in `slow`, which wait until they are taken out."""

    def __init__(self, slow=()):
        self.slow, self.asked, self.waiting, self.most_waiting = set(slow), [], 0, 0

    async def call(self, number):
        self.asked.append(number)
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        try:
            while number in self.slow:
                await asyncio.sleep(0.002)
        finally:
            self.waiting -= 1
        return number


class AsyncRig(Rig):
    tuning = None

    def __init__(self, app, partitions=1, **settings):
        super().__init__(app, partitions, TOPICS, **settings)

    def until(self, reached):
        """The calls run on a real thread, so this gives them real time."""
        deadline = time.monotonic() + 60
        while not reached():
            assert time.monotonic() < deadline
            time.sleep(0.001)
            self.run(0.1)

    def numbers(self, topic="out"):
        return [number for _, number in self.written(topic)]

    def close(self):
        for worker in self.workers:
            worker.close_local()


def ask(worker, store, key):
    return worker.queries.ask(store, key.encode(), 0, lambda found: found)


def test_while_a_call_waits_other_steps_commit_and_queries_get_the_committed_state():
    app, service = Topology("app"), Service(slow=[7])
    totals = app.stream(IN).sum(int, name="total")
    totals.to_stream().map_async(service.call, timeout=minutes(5)).to(OUT)
    app.stream(OTHER_IN).to(OTHER_OUT)
    with closing(AsyncRig(app)) as rig:
        worker = rig.start()
        rig.send("k", 3)
        rig.until(lambda: rig.numbers() == [3])
        rig.send("k", 4)
        rig.until(lambda: 7 in service.asked)
        rig.send("k", 1, topic="other-in")
        answer = ask(worker, "total", "k")
        rig.run(120)  # Twice the poll time-out.
        assert (rig.numbers(), rig.numbers("other-out"), answer.result(0)) == ([3], [1], 3)
        service.slow.clear()
        rig.until(lambda: rig.numbers() == [3, 7])
        assert (service.asked, worker.metrics.aborts, worker.metrics.rebalances) == ([3, 7], 0, 1)


def test_a_crash_during_a_call_leaves_no_trace_of_its_batch_although_the_slot_was_committed():
    app, service = Topology("app"), Service(slow=[4])
    totals = app.stream(IN).sum(int, name="total")
    totals.to(OUT)
    totals.to_stream().map_async(service.call, timeout=minutes(5)).to(OUT)
    app.stream(OTHER_IN).sum(int, name="other").to(OTHER_OUT)
    with closing(AsyncRig(app)) as rig:
        first = rig.start()
        rig.send("k", 4)
        rig.until(lambda: service.asked)
        rig.send("k", 1, topic="other-in")
        rig.until(lambda: rig.numbers("other-out") == [1])
        assert not any(step.name == "total" for step, *_ in first.metrics.counts)
        first.broker.kill()
        rig.workers.pop().close_local()
        service.slow.clear()
        rig.start()
        rig.until(rig.numbers)
        assert (rig.numbers(), rig.numbers("other-out")) == ([4, 4], [1])


def test_a_fan_out_into_calls_is_committed_a_few_records_at_a_time():
    app, service = Topology("app"), Service(slow=[5000])
    items = app.stream(IN).flat_map(lambda number: range(100 * number, 100 * number + 100))
    items.map_async(service.call, timeout=minutes(5)).to(OUT)
    with closing(AsyncRig(app)) as rig:
        rig.start()
        rig.send("k", *range(100))
        rig.until(lambda: 5000 in service.asked)
        rig.run(2)
        assert 0 < len(rig.numbers()) <= 5000 < len(service.asked) <= 5400
        service.slow.clear()
        rig.until(lambda: len(rig.numbers()) >= 10_000)
        assert rig.numbers() == list(range(10_000)) == sorted(service.asked)


def test_records_before_a_sudden_fan_out_into_slow_calls_are_committed():
    app, service = Topology("app"), Service(slow=[-1])
    app.stream(IN).flat_map(lambda n: [n] * (1 if n >= 0 else 1000)).map_async(service.call, timeout=minutes(5)).to(OUT)
    with closing(AsyncRig(app)) as rig:
        rig.start()
        rig.send("k", *range(30), -1)
        rig.until(lambda: len(rig.numbers()) >= 30)
        service.slow.clear()
        rig.until(lambda: len(rig.numbers()) >= 1030)
        assert rig.numbers() == [*range(30), *[-1] * 1000]


def test_concurrency_is_a_limit_for_the_worker_and_not_for_each_slot():
    app, service = Topology("app"), Service(slow=[1])
    app.stream(IN).map_async(service.call, concurrency=3, timeout=minutes(5)).to(OUT)
    with closing(AsyncRig(app, partitions=8)) as rig:
        rig.start()
        for partition in range(8):
            rig.send("k", 1, partition=partition)
        rig.until(lambda: service.waiting >= 3)
        rig.run(2)
        service.slow.clear()
        rig.until(lambda: len(rig.numbers()) == 8)
        assert service.most_waiting == 3


def test_early_results_that_go_through_calls_are_committed():
    async def value_of(window):
        await asyncio.sleep(0.01)
        return window.value

    app = Topology("app")
    app.stream(IN).window(Tumbling(days(1)), emit="updates").count(name="count").map_async(value_of).to(OUT)
    with closing(AsyncRig(app)) as rig:
        rig.start()
        for count in (1, 2):
            rig.send("k", 0)
            rig.until(lambda count=count: len(rig.numbers()) == count)
        assert rig.numbers() == [1, 2]


def test_a_slot_is_handed_over_in_the_middle_of_a_call():
    app, service = Topology("app"), Service(slow=[1])
    app.stream(IN).map_async(service.call, timeout=minutes(5)).to(OUT)
    with closing(AsyncRig(app, partitions=2)) as rig:
        first = rig.start()
        for partition in range(2):
            rig.send("k", 1, partition=partition)
        rig.until(lambda: service.waiting == 2)
        second = rig.start()
        rig.until(lambda: second.slots.running and len(service.asked) == 3)
        service.slow.clear()
        rig.until(lambda: len(rig.numbers()) == 2)
        rig.run(2)
        assert (rig.numbers(), first.metrics.aborts) == ([1, 1], 0)


class Calling(Processor[str, int, int]):
    def __init__(self, fn):
        self.fn = fn

    def on_record(self, value, ctx):
        ctx.emit(self.fn(value))


CALLERS = {
    "map": lambda app, fn: app.stream(IN).map(fn),
    "processor": lambda app, fn: app.stream(IN).process(Calling(fn), name="calling"),
}


@pytest.mark.parametrize("caller", CALLERS)
def test_code_that_turns_slow_in_a_large_batch_is_committed_bit_by_bit(caller):
    app = Topology("app")
    CALLERS[caller](app, lambda number: rig.clock.advance(number) or number).to(OUT)
    rig = Rig(app)
    worker = rig.start()
    rig.send("k", *[0] * 6000, *[100] * 3000)  # One batch of these would outlast the poll time-out.
    rig.run(40)
    assert 6100 < len(rig.written()) < 6400
    rig.run(320)
    assert (len(rig.written()), worker.metrics.rebalances) == (9000, 1)


def test_during_one_long_record_the_worker_stays_in_the_group_and_answers_with_committed_state():
    answers = []

    def slowly(number):
        for item in range(number):
            if item % 4000 == 3999:
                rig.clock.advance(1000)
                answers.append(ask(worker, "count", "k"))
            yield item

    app = Topology("app")
    app.stream(IN).flat_map(slowly).count(name="count")
    rig = Rig(app, poll_timeout=15)
    worker = rig.start()
    rig.send("k", 5)
    rig.run()
    rig.send("k", 100_001)
    rig.run(30)
    assert [answer.result(0) for answer in answers] == [5] * 25
    assert (worker.look_up("count", b"k", 0), worker.metrics.rebalances) == (100_006, 1)


@pytest.mark.parametrize("how", ["in the call", "in a task of its own", "in a resource"])
def test_an_exit_in_async_code_reaches_the_worker(how):
    async def leave():
        sys.exit(0)

    async def call(number):
        await (leave() if how == "in the call" else asyncio.create_task(leave()))

    @asynccontextmanager
    async def resource():
        yield await leave()

    app = Topology("app")
    if how == "in a resource":
        app.resource(resource)
    app.stream(IN).map_async(call, retries=2, fallback=lambda *_: 0).to(OUT)
    with closing(AsyncRig(app)) as rig, pytest.raises((SystemExit, RecordError)) as raised:
        rig.start()
        rig.send("k", 1)
        rig.until(rig.numbers)
    assert isinstance(raised.value.__cause__ or raised.value, SystemExit)


def test_a_worker_that_is_stuck_in_a_function_says_where():
    def look_up_price(number):
        rig.clock.advance(70_000)
        looking = threading.Thread(target=lambda: seen.append(find_stuck(worker)))
        looking.start()
        looking.join()

    app, seen = Topology("app"), []
    app.stream(IN).peek(look_up_price).to(OUT)
    rig = Rig(app)
    worker = rig.start()
    rig.send("k", 1)
    rig.run(5)
    [(seconds, where)] = seen
    assert seconds == pytest.approx(70)
    assert where.startswith("peek (test_long_work.py:") and where.endswith(" in look_up_price")


def test_a_stuck_worker_that_is_asked_to_stop_says_how_to_end_it(monkeypatch, caplog):
    def wait_for(words):
        deadline = time.monotonic() + 30
        while words not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)

    def look_up_price(number):
        rig.clock.advance(20_000)
        wait_for("has been stuck")
        worker.stop()
        wait_for("kill -9")

    monkeypatch.setattr(watchdog, "_LOOK_EVERY", 0.01)
    app = Topology("app")
    app.stream(IN).peek(look_up_price).to(OUT)
    rig = Rig(app)
    worker = rig.start()
    rig.send("k", 1)
    with logging_when_stuck(worker):
        rig.run(5)
    first, second = (message for message in caplog.messages if "has been stuck" in message)
    assert "kill" not in first and second.endswith(f"`kill -9 {os.getpid()}`")


def test_the_time_for_which_the_whole_process_stood_still_is_not_blamed_on_a_call(monkeypatch, caplog):
    def wait_for(words):
        deadline = time.monotonic() + 30
        while words not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)

    def look_up_price(number):
        time.sleep(0.05)
        hold_the_lock = ctypes.PyDLL(None).usleep
        rig.clock.advance(42_000)
        hold_the_lock(2_500_000)
        wait_for("stood still")
        rig.clock.advance(12_000)
        wait_for("has been stuck")

    monkeypatch.setattr(watchdog, "_LOOK_EVERY", 0.5)
    monkeypatch.setattr(watchdog, "_STANDSTILL", 1.5)
    app = Topology("app")
    app.stream(IN).peek(look_up_price).to(OUT)
    rig = Rig(app)
    worker = rig.start()
    rig.run(5)
    rig.send("k", 1)
    with logging_when_stuck(worker):
        rig.run(5)
    first, second = (message for message in caplog.messages if "stood still" in message or "stuck" in message)
    assert first.startswith("the whole process stood still for at least ")
    assert second.startswith("the worker has been stuck for 12 s in peek ")


def test_the_traceback_of_a_call_that_timed_out_has_none_of_thalweg_s_frames():
    async def look_up_price(number):
        await asyncio.Event().wait()

    app = Topology("app")
    app.stream(IN).map_async(look_up_price, timeout=milliseconds(5)).to(OUT)
    with closing(AsyncRig(app)) as rig, pytest.raises(RecordError) as raised:
        rig.start()
        rig.send("k", 1)
        rig.until(rig.numbers)
    shown = traceback_of(raised.value)
    assert "in look_up_price" in shown and "map_async.py" not in shown


def test_a_call_that_blocks_the_event_loop_is_stuck_once_it_outlasts_its_timeout(monkeypatch):
    async def look_up_price(number):
        released.wait()
        return number

    monkeypatch.setattr(watchdog, "NOTABLE_AFTER", 0.2)
    app, released = Topology("app"), threading.Event()
    app.stream(IN).map_async(look_up_price, timeout=milliseconds(50), fallback=lambda *_: 0).to(OUT)
    with closing(AsyncRig(app)) as rig:
        worker = rig.start()
        rig.send("k", 1)
        rig.until(lambda: find_stuck(worker).where.endswith(" in look_up_price"))
        assert "map-async (test_long_work.py:" in find_stuck(worker).where
        released.set()
        rig.until(rig.numbers)
        # The loop's thread forgets a call only after the worker can see its result.
        rig.until(lambda: find_stuck(worker).where == "")
