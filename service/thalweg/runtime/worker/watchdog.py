"""Finds out where a worker is stuck, from outside its thread."""

import logging
import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Final, NamedTuple

from thalweg.runtime.worker.worker import Worker

log = logging.getLogger("thalweg")

NOTABLE_AFTER: Final = 10.0
_LOOK_EVERY: Final = 2.0
_REPEAT_EVERY: Final = 60.0
_STANDSTILL: Final = 5.0
"""A look that is this late shows that no thread could run."""
_LIBRARIES: Final = frozenset({*sys.stdlib_module_names, "confluent_kafka"})


class Stuck(NamedTuple):
    """For how long a worker has been in one call or one batch, and, once that is notable, where."""

    seconds: float
    where: str = ""


def find_stuck(worker: Worker) -> Stuck:
    seconds, loop = worker.clock.elapsed() - worker.alive_at, worker.event_loop
    overdue, call = loop.stuck()
    if max(seconds, overdue) < NOTABLE_AFTER:
        return Stuck(max(seconds, overdue))
    if overdue > seconds:
        return Stuck(overdue, call + _users_lines(loop.thread))
    running = worker.tasks.running_step()
    return Stuck(seconds, (running.label if running else "a call to Kafka or the disk") + _users_lines(worker.thread))


@contextmanager
def logging_when_stuck(worker: Worker) -> Iterator[None]:
    """Watches the worker from a thread of its own, since a worker that is stuck cannot say so itself."""
    ended = threading.Event()

    def watch() -> None:
        quiet_until, told_of_stop = -math.inf, False
        looked_at, resumed_at = time.monotonic(), -math.inf
        while not ended.wait(_LOOK_EVERY):
            stuck, now, stopping = find_stuck(worker), worker.clock.elapsed(), worker.stopping
            before, looked_at = looked_at, time.monotonic()
            if (late := looked_at - before - _LOOK_EVERY) >= _STANDSTILL:
                resumed_at = now
                log.warning(
                    "the whole process stood still for at least %.0f s: it was suspended or starved of CPU or memory, "
                    "or native code held the interpreter's lock",
                    late,
                )
            if now < quiet_until and stopping == told_of_stop:
                continue
            # The call in which a standstill found the worker is not to blame for it.
            seconds = min(stuck.seconds, now - resumed_at)
            if seconds >= NOTABLE_AFTER and not worker.broker.unreachable_for():
                way_out = (
                    f". It is trying to stop; if it cannot, end it with `kill -9 {os.getpid()}`" if stopping else ""
                )
                log.warning("the worker has been stuck for %.0f s in %s%s", seconds, stuck.where, way_out)
                quiet_until, told_of_stop = now + _REPEAT_EVERY, stopping

    threading.Thread(target=watch, name="thalweg-watchdog", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _users_lines(thread: threading.Thread | None) -> str:
    """Names the innermost and the outermost line of the user's code that the thread is running, if it is in any."""
    lines = []
    frame = sys._current_frames().get(thread.ident or 0) if thread else None
    for each, line in traceback.walk_stack(frame) if frame else ():
        module = str(each.f_globals.get("__name__"))
        if module.startswith("thalweg.") and not module.startswith("thalweg.examples."):
            break
        if module.partition(".")[0] not in _LIBRARIES:
            lines.append(f"{PurePath(each.f_code.co_filename).name}:{line} in {each.f_code.co_name}")
    return ", at " + ", called from ".join(dict.fromkeys([lines[0], lines[-1]])) if lines else ""
