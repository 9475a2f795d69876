"""Queries with `max_staleness` while a slot changes hands."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from threading import Event

import pytest

from tests.server.test_standbys import KEYS, started
from thalweg.runtime.worker.query_queue import NotHereError
from thalweg.server.http import fallback
from thalweg.server.peers import Reply

OWNERS, STANDBYS, MOVING = Reply(200, b"owner"), Reply(200, b"standby"), Reply(503, b"moving")
AWAY, HANGS = NotHereError("away"), object()


def script(*outcomes):
    """Each call has the next outcome, and the last one repeats."""
    left = list(outcomes)

    async def ask():
        outcome = left.pop(0) if len(left) > 1 else left[0]
        if outcome is HANGS:
            await asyncio.Event().wait()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return ask


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(fallback, "_ASK_AGAIN_AFTER", 0.001)


@pytest.mark.parametrize(
    ("owner", "standbys", "answer"),
    [
        ([OWNERS], [STANDBYS], OWNERS),
        ([HANGS], [STANDBYS], STANDBYS),
        ([MOVING, AWAY, OWNERS], [AWAY], OWNERS),
        ([AWAY], [AWAY, AWAY, STANDBYS], STANDBYS),
    ],
    ids=["the owner first", "a frozen owner", "the standby becomes the owner", "the owner becomes a standby"],
)
def test_whoever_can_answer_does(owner, standbys, answer):
    assert asyncio.run(fallback.owner_or_standby(script(*owner), script(*standbys), 0.01, 60)) == answer


def test_a_slow_owner_is_asked_once_and_waited_for():
    calls, tries = [], []

    async def owner():
        calls.append(1)
        while len(tries) < 5:
            await asyncio.sleep(0.001)
        return OWNERS

    async def standbys():
        tries.append(1)
        raise AWAY

    assert (asyncio.run(fallback.owner_or_standby(owner, standbys, 0.001, 60)), calls) == (OWNERS, [1])


@pytest.mark.parametrize("owner", [AWAY, HANGS], ids=["away", "frozen"])
def test_it_gives_up_in_the_end(owner):
    with pytest.raises(NotHereError, match="too stale"):
        asyncio.run(fallback.owner_or_standby(script(owner), script(NotHereError("too stale")), 0.001, 0.02))


def test_no_query_fails_while_an_instance_leaves(rig):
    instances, _ = started(rig, "ab")
    done = Event()

    def keep_asking(keys):
        values, keys = [], cycle(keys)
        while not (values and done.is_set()):
            answer = instances["a"].get(f"/stores/counts/{next(keys)}?max_staleness=60000").json
            values.append(answer.get("value", answer))
        return values

    with ThreadPoolExecutor(4) as pool:
        asking = [pool.submit(keep_asking, KEYS[first::4]) for first in range(4)]
        try:
            instances["b"].process.stop()
            rig.shared_as(2)
        finally:
            done.set()
    assert [value for each in asking for value in each.result() if value != 1] == []
