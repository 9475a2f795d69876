"""What a worker needs of its process: its disk, its share of the open files, and a way to be stopped."""

import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final, cast

from thalweg.broker.interface import Broker
from thalweg.core.clock import SystemClock
from thalweg.core.codec import Registry, SerdeContext
from thalweg.core.errors import RecordError, RefusedError
from thalweg.operators.plan import Output, Plan, Source
from thalweg.runtime.delivery.calls import check_destinations
from thalweg.runtime.deployment.members import wait_until_stopped
from thalweg.runtime.deployment.startup import prepare_patiently
from thalweg.runtime.memory import MemoryBudget
from thalweg.runtime.settings import Settings
from thalweg.runtime.worker.clean_stop import merge_the_rest
from thalweg.runtime.worker.guest import Guest
from thalweg.runtime.worker.watchdog import logging_when_stuck
from thalweg.runtime.worker.worker import Worker
from thalweg.state.directory import claim
from thalweg.state.disk import DiskUnusableError
from thalweg.state.rocks import RocksDisks

log = logging.getLogger("thalweg")

_HANDLES_FOR_THE_REST: Final = 256
_HANDLES_A_DATABASE: Final = 6


@contextmanager
def started_worker(
    plan: Plan,
    settings: Settings,
    broker: Broker,
    registry: Registry | None,
    directory: Path,
    guest: Guest | None = None,
) -> Iterator[Worker]:
    """A worker that SIGTERM and Ctrl-C, or else its `guest`, ask to leave. Unless it failed, it commits at its end."""
    clock = SystemClock()
    _refuse_missing_registry(plan, registry)
    check_destinations(plan)  # The worker waits out an outage, and checks again after it.
    with ExitStack() as stack:
        try:
            identity = stack.enter_context(claim(directory))
        except DiskUnusableError as error:
            raise RefusedError(str(error)) from None
        if settings.drain:
            wait_until_stopped(broker, plan.app, guest or clock)
        layout = prepare_patiently(broker, plan, settings, guest or clock)
        files = open_files(layout.slots, may_raise_limit=guest is None)
        disks = RocksDisks(directory, MemoryBudget.of(settings.memory).disks, files)
        worker = Worker(layout, settings, broker, disks, clock, settings.instance_id or identity, registry)
        stack.enter_context(guest.running(worker) if guest else _on_signals(worker))
        if not settings.debug:
            stack.enter_context(logging_when_stuck(worker))
        log.info("running %r, %s, with %d slots and state in %s", plan.app, settings.guarantee, layout.slots, directory)
        try:
            yield worker
            merge_the_rest(worker)
        except BaseException as error:
            worker.close(commit=False)
            if isinstance(error, Exception):
                raise
            # Signals raise nothing here, so this came from the app's code, which must not end the app without a word.
            what = " ".join([repr(error), *getattr(error, "__notes__", ())])
            raise RecordError(
                f"the app's code raised {what:.1000}. No error policy applies to that: catch it, or raise an Exception"
            ) from error
        was_asked = worker.stopping
        worker.close(commit=True)
        if was_asked:  # Otherwise a drain has ended, and its summary is to be the last line.
            log.info("stopped")


def _refuse_missing_registry(plan: Plan, registry: Registry | None) -> None:
    """A codec that needs one says so when it is placed, and that should be before anything is created."""
    used = [*plan.sources.values(), *(table.source for table in plan.global_sources), *plan.outputs.values()]
    for topic in cast("list[Source | Output]", used):
        topic.key.on_topic(SerdeContext(topic.topic, "key", registry))
        topic.value.on_topic(SerdeContext(topic.topic, "value", registry))


@contextmanager
def _on_signals(worker: Worker) -> Iterator[None]:
    """A second Ctrl-C ends the wait for successors. SIGTERM often comes twice unasked, as when it is passed on."""
    interrupted = False

    def handle(number: int, _: object) -> None:
        # A handler that raised would make the Kafka client drop the records that it has in hand.
        nonlocal interrupted
        worker.leave()
        if number == signal.SIGINT:
            if interrupted:
                worker.stop()
            interrupted = True

    before = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def open_files(slots: int, *, may_raise_limit: bool = True) -> int:
    """How many table files each database may keep open. If it may, it first raises the limit as far as that goes."""
    limit = 1024
    with suppress(ImportError):
        import resource

        limit, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
        if may_raise_limit:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))
                limit = ceiling
    return max(1, min((limit - _HANDLES_FOR_THE_REST) // slots - _HANDLES_A_DATABASE, 1000))
