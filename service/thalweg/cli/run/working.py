"""One worker's loop, in this process."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

from thalweg.broker.interface import Broker
from thalweg.cli.progress import progress_bar
from thalweg.cli.run.job import Job
from thalweg.operators.plan import Plan
from thalweg.runtime.worker.collector import Collector
from thalweg.runtime.worker.drain import Drain, refuse_loops
from thalweg.runtime.worker.guest import Guest
from thalweg.runtime.worker.host import started_worker
from thalweg.runtime.worker.worker import Worker

if TYPE_CHECKING:
    from thalweg.server.handles.local import LocalHandle


def work(
    plan: Plan, job: Job, broker: Broker, handle: LocalHandle | None, *, show_progress: bool, guest: Guest | None = None
) -> None:
    """Returns when the worker is stopped, or has drained. With no `handle`, no report is ever made."""
    if job.settings.drain:
        refuse_loops(plan)  # Before anything is created.
    registry, directory = job.connection.registry(), job.directory(plan.app)
    with started_worker(plan, job.settings, broker, registry, directory, guest) as worker:
        reporter = handle.watch(worker) if handle else None
        collector = None if guest else Collector(worker)

        def poll() -> None:
            worker.poll()
            if collector:
                collector.after_poll()
            if reporter:
                reporter.after_poll()

        try:
            if job.settings.drain:
                _drain(worker, poll, show_progress)
            else:
                _run(worker, poll, show_progress)
        finally:
            if handle:
                handle.release()


def _run(worker: Worker, poll: Callable[[], None], show_progress: bool) -> None:
    while not worker.stopping:
        poll()
        if show_progress and worker.slots.restorer.restores:
            _show_restores(worker, poll)


def _show_restores(worker: Worker, poll: Callable[[], None]) -> None:
    with progress_bar("Restoring") as bar:
        while worker.slots.restorer.restores and not worker.stopping:
            poll()
            restores = worker.slots.restorer.restores.values()
            bar.update(worker.metrics.restored_records - bar.n)
            bar.total = bar.n + sum(restore.follower.total - restore.follower.done for restore in restores)


def _drain(worker: Worker, poll: Callable[[], None], show_progress: bool) -> None:
    drain = Drain(worker)
    with progress_bar("Draining") if show_progress else nullcontext() as bar:
        while not (worker.stopping or drain.advance()):
            poll()
            if bar is not None and not bar.disable:
                read, bar.total = drain.extent()
                bar.update(read - bar.n)
