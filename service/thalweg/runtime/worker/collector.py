"""When a worker's process collects its garbage."""

import ctypes
import gc
import sys

from thalweg.runtime.worker.worker import Worker


def collect_rarely() -> None:
    """At the default thresholds, every batch of Kafka's messages would set off several collections."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


class Collector:
    """Tunes Python's garbage collector, which at its default thresholds spends up to half the time walking the cache.

    At these thresholds it all but never looks at old objects. The steps of a slot refer to each other, so a
    slot that was dropped would keep its cache for good unless a collection is asked for.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._dropped = worker.slots.dropped
        collect_rarely()

    def after_poll(self) -> None:
        if self._worker.slots.dropped > self._dropped:
            self._dropped = self._worker.slots.dropped
            gc.collect()
            # glibc keeps what each of the clients' threads has freed, until it is told to give it back.
            if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
                trim(0)
