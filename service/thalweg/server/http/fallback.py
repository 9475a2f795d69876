"""A query that takes a stale answer: the owner's if that comes soon, and otherwise the first that anyone can give."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Final, TypeAlias

from thalweg.runtime.worker.query_queue import NotHereError
from thalweg.server.peers import Reply

Asking: TypeAlias = Callable[[], Coroutine[Any, Any, Reply]]

_ASK_AGAIN_AFTER: Final = 0.2


async def owner_or_standby(ask_owner: Asking, ask_standbys: Asking, head_start: float, patience: float) -> Reply:
    """Gives the owner `head_start` seconds, and then tries both for up to `patience`, or raises `NotHereError`.

    One try is not enough. In a hand-over the standby becomes the owner, and until it runs the slot neither can answer.
    """
    loop = asyncio.get_running_loop()
    give_up_at, owner = loop.time() + patience, asyncio.ensure_future(_answer_of(ask_owner))
    try:
        await asyncio.wait([owner], timeout=head_start)
        while not (reply := _result_of(owner)):
            try:
                return await ask_standbys()
            except NotHereError:
                if loop.time() >= give_up_at and not _result_of(owner):
                    raise
            # An owner that is only slow keeps its query, which would otherwise go to the back of the queue.
            if owner.done() and not _result_of(owner):
                await asyncio.sleep(_ASK_AGAIN_AFTER)
                owner = asyncio.ensure_future(_answer_of(ask_owner))
            await asyncio.wait([owner], timeout=_ASK_AGAIN_AFTER)
        return reply
    finally:
        owner.cancel()


async def _answer_of(ask: Asking) -> Reply | None:
    try:
        reply = await ask()
    except NotHereError:
        return None
    return None if reply.status == 503 else reply


def _result_of(asking: asyncio.Future[Reply | None]) -> Reply | None:
    return asking.result() if asking.done() else None
