"""Waits for a call to an embedded instance, by blocking or on the caller's event loop."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from thalweg.server.http.serving import Serving
from thalweg.service.background import Background, StoppedError

T = TypeVar("T")


def call(background: Background, work: Callable[[Serving], Coroutine[Any, Any, T]], timeout: float | None = None) -> T:
    background.refuse_own_thread()
    with _submitted(background, work) as outcome:
        return outcome.result(timeout)


async def acall(
    background: Background, work: Callable[[Serving], Coroutine[Any, Any, T]], timeout: float | None = None
) -> T:
    with _submitted(background, work) as outcome:
        return await asyncio.wait_for(asyncio.wrap_future(outcome), timeout)


@contextmanager
def _submitted(background: Background, work: Callable[[Serving], Coroutine[Any, Any, T]]) -> Iterator[Future[T]]:
    """If the instance has failed, the caller gets that failure."""
    outcome = background.submit(work)
    try:
        yield outcome
    except StoppedError:
        if not background.failure:
            raise
    else:
        return
    finally:
        outcome.cancel()
    background.raise_failure()
