"""The threads on which the server makes its blocking calls."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class LastingPool(ThreadPoolExecutor):
    """Python shuts every pool when the main thread ends, but an embedded instance runs on until the program does.

    From then on, each call has a thread of its own.
    """

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        with suppress(RuntimeError):
            return super().submit(fn, *args, **kwargs)
        outcome: Future[T] = Future()
        threading.Thread(target=_settle, args=(outcome, partial(fn, *args, **kwargs)), daemon=True).start()
        return outcome


def _settle(outcome: Future[T], call: Callable[[], T]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)
