"""Calls a destination: off the worker's thread, and with its failures put into words."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, Final, TypeVar

from thalweg.core.destination import Delivery, RowsRefusedError
from thalweg.core.errors import OutageError, RefusedError, ThalwegError
from thalweg.operators.plan import DeliveryTarget, Plan, Step
from thalweg.runtime.slot.dead_letters import reason_for

T = TypeVar("T")

_PATIENCE_AT_CLOSE: Final = 1.0


def check_destinations(plan: Plan) -> list[OutageError]:
    """Refuses an app whose destinations cannot take its rows. Returns the outages of those that could not be asked."""
    outages = []
    for step, target in plan.targets.items():
        try:
            _check(step, target)
        except OutageError as outage:
            outages.append(OutageError(f"{step.label} cannot check its destination: {outage}"))
        finally:
            _close(target)
    return outages


class DestinationCalls:
    """Makes one step's calls in order, on a thread of its own unless `inline`. Each gives the lane's position."""

    def __init__(self, step: Step, target: DeliveryTarget, *, inline: bool) -> None:
        self._step, self._target = step, target
        self._checked = False
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        # A daemon, unlike an executor's thread, so that a call which hangs cannot keep the process alive.
        self._thread = None if inline else threading.Thread(target=self._run, name=step.label, daemon=True)
        if self._thread:
            self._thread.start()

    def position(self, lane: str) -> Future[int]:
        return self._submit(lambda: self._position(lane))

    def write(self, delivery: Delivery[Any, Any]) -> Future[int]:
        def write() -> int:
            self._target.destination.write(delivery)
            return self._position(delivery.lane)

        return self._submit(write)

    def close(self) -> None:
        if self._thread is None:
            _close(self._target)
        else:
            self._queue.put(None)
            self._thread.join(_PATIENCE_AT_CLOSE)

    def _position(self, lane: str) -> int:
        if not self._checked:  # It may have been down at the start.
            _check(self._step, self._target)
            self._checked = True
        position = self._target.destination.position(lane)
        if not isinstance(position, int) or position < 0:
            raise ThalwegError(f"its position gave {position!r:.80}; it must give the last delivery's end, or 0")
        return position

    def _submit(self, call: Callable[[], int]) -> Future[int]:
        future: Future[int] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    with _blaming(self._step):
                        future.set_result(call())
                except Exception as error:
                    future.set_exception(error)

        if self._thread is None:
            run()
        else:
            self._queue.put(run)
        return future

    def _run(self) -> None:
        for call in iter(self._queue.get, None):
            call()
        _close(self._target)


def _check(step: Step, target: DeliveryTarget) -> None:
    try:
        if check := getattr(target.destination, "check", None):
            check(target.row_type)
    except OutageError:
        raise
    except Exception as error:
        reason = str(error) if isinstance(error, ThalwegError) else reason_for(error)
        raise RefusedError(f"{step.label} cannot deliver: {reason}") from None


def _close(target: DeliveryTarget) -> None:
    with suppress(Exception):
        if close := getattr(target.destination, "close", None):
            close()


@contextmanager
def _blaming(step: Step) -> Iterator[None]:
    try:
        yield
    except (OutageError, RowsRefusedError, RefusedError):
        raise
    except BaseException as error:
        ours = isinstance(error, ThalwegError)
        reason = str(error) if ours else reason_for(error) if isinstance(error, Exception) else repr(error)
        raise ThalwegError(
            f"the destination of {step.label} failed: {reason:.1000}. Its rows wait in Kafka for the next start"
        ) from (None if ours else error)
