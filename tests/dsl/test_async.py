"""`map_async` and resources."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from thalweg.core.errors import RecordError, ThalwegError
from thalweg.dsl import Skip, Topic, Topology, milliseconds, minutes
from thalweg.testing import Driver

IN = Topic("in", key=str, value=int)
OUT = Topic("out", key=str, value=int)


def answers(fn, count, source=None, **options):
    app = Topology("app")
    app.stream(IN, **source or {}).flat_map(range).map_async(fn, **options).to(OUT)
    with Driver(app, partitions=1) as driver:
        driver.send(IN, "k", count)
        return [value for _, value in driver.read(OUT)]


def test_calls_overlap_up_to_the_limit_and_results_keep_their_order():
    running, most, finished = set(), [], []

    async def call(n):
        running.add(n)
        most.append(len(running))
        for _ in range(20 - n):
            await asyncio.sleep(0)
        running.remove(n)
        finished.append(n)
        return n

    assert answers(call, 20, concurrency=4, timeout=minutes(1)) == list(range(20))
    assert max(most) == 4
    assert finished != sorted(finished)


def test_a_fork_further_on_does_not_stop_calls_overlapping():
    barrier = asyncio.Barrier(3)

    async def call(n):
        await barrier.wait()
        return n

    app = Topology("app")
    odd, even = app.stream(IN).flat_map(range).map_async(call).branch(lambda n: n % 2)
    odd.merge(even).to(OUT)
    with Driver(app) as driver:
        driver.send(IN, "k", 3)
        assert driver.read(OUT) == [("k", 0), ("k", 1), ("k", 2)]


def test_retries_and_then_the_fallback():
    tries = Counter()

    async def call(n):
        tries[n] += 1
        if tries[n] <= n:
            raise ConnectionError(n)
        return n

    assert answers(call, 4, retries=2, fallback=lambda n, error: -error.args[0]) == [0, 1, 2, -3]
    assert tries == {0: 1, 1: 2, 2: 3, 3: 3}


async def one_hangs(n):
    if n == 1:
        await asyncio.Event().wait()
    return n


def test_a_time_out_names_the_record_and_the_remedy():
    with pytest.raises(RecordError, match=r"offset 0.*no answer in 5 ms; raise timeout="):
        answers(one_hangs, 3, timeout=milliseconds(5))
    assert answers(one_hangs, 3, {"on_error": Skip()}, timeout=milliseconds(5)) == [0, 2]


def test_a_cancelled_call_is_a_failure_and_not_a_missing_result():
    async def call(n):
        if n == 1:
            raise asyncio.CancelledError
        return n

    assert answers(call, 3, concurrency=1, fallback=lambda n, error: -1) == [0, -1, 2]


def test_a_resource_is_open_on_the_loop_of_the_calls():
    events = []

    @asynccontextmanager
    async def connect():
        events.append("open")
        try:
            yield asyncio.get_running_loop()
        finally:
            events.append("close")

    async def call(n):
        return n if loop.value is asyncio.get_running_loop() else -1

    app = Topology("app")
    loop = app.resource(connect)
    app.stream(IN).map_async(call).to(OUT)
    with Driver(app) as driver:
        driver.send(IN, "k", 1)
        driver.restart()
        driver.send(IN, "k", 2)
        assert driver.read(OUT) == [("k", 1), ("k", 2)]
    assert events == ["open", "close", "open", "close"]
    with pytest.raises(ThalwegError, match="only while the app runs"):
        _ = loop.value
