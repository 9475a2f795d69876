"""The interface through which the server reaches a worker, and its form for a worker in the same process."""

import math
import os
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, cast

from msgspec.structs import replace

from thalweg.runtime.inspection.excerpts import Excerpt, Scan
from thalweg.runtime.worker.query_queue import NotHereError
from thalweg.runtime.worker.scans import answer_scan
from thalweg.runtime.worker.watchdog import find_stuck
from thalweg.runtime.worker.worker import Worker
from thalweg.server.hot_keys import WorkerKeys
from thalweg.server.lookups import Found, KeyLookup, render
from thalweg.server.telemetry.report import Report, step_ids
from thalweg.server.telemetry.reporter import Reporter


class WorkerHandle(Protocol):
    """What the server may ask of a worker. It is safe on any thread, and no call waits for the worker."""

    def report(self) -> Report: ...

    def ask(self, lookup: KeyLookup) -> Future[Found]:
        """It fails with `NotHereError` when asking again may help."""

    def scan(self, scan: Scan) -> Future[Excerpt]:
        """It fails as `ask` does."""

    def sampled_keys(self) -> Future[WorkerKeys]:
        """It fails as `ask` does, but needs no commit."""


class LocalHandle:
    """A handle on the worker of this process. It also answers before that worker exists."""

    def __init__(self) -> None:
        self._watched: tuple[Worker, Reporter] | None = None
        self._outage_seen_at = 0.0

    def watch(self, worker: Worker) -> Reporter:
        self._watched = worker, Reporter(worker)
        return self._watched[1]

    def release(self) -> None:
        self._watched = None

    def report(self) -> Report:
        if (watched := self._watched) is None:
            return Report()
        (worker, reporter), now = watched, time.monotonic()
        if unreachable_for := worker.broker.unreachable_for():
            self._outage_seen_at = now
        stuck = find_stuck(worker)
        return replace(
            reporter.report(),
            silent_for=max(0.0, min(stuck.seconds, now - self._outage_seen_at)),
            stuck_in=stuck.where,
            stuck_step=_step_named(worker, stuck.where) if stuck.where else "",
            unreachable_for=unreachable_for,
            resident_bytes=_resident_bytes(),
        )

    def ask(self, lookup: KeyLookup) -> Future[Found]:
        if (watched := self._watched) is None:
            return refused("the worker is not running")
        worker, plan = watched[0], watched[0].layout.plan

        def from_owner(found: object) -> Found:
            return Found(render(plan, lookup, found))

        def from_standby(stale: Any) -> Found:
            found, seconds = stale
            if (staleness := math.ceil(1000 * seconds)) > (lookup.max_staleness or 0):
                raise NotHereError(f"the standby of slot {lookup.slot} is {staleness} ms stale")
            return Found(render(plan, lookup, found), staleness)

        is_stale = lookup.max_staleness is not None
        queue, show = (worker.standby_queries, from_standby) if is_stale else (worker.queries, from_owner)
        return cast("Future[Found]", queue.ask(lookup.store, lookup.key, lookup.slot, show))

    def scan(self, scan: Scan) -> Future[Excerpt]:
        if (watched := self._watched) is None:
            return refused("the worker is not running")
        return watched[0].queries.submit(lambda _: answer_scan(watched[0], scan))

    def sampled_keys(self) -> Future[WorkerKeys]:
        if (watched := self._watched) is None:
            return refused("the worker is not running")
        worker, answer = watched[0], Future[WorkerKeys]()
        ids, sampler = step_ids(worker.layout.plan), worker.key_sampler
        steps = {ids[step]: counts for step, counts in sampler.counts().items()}
        answer.set_result(WorkerKeys(worker.name, sampler.seconds(), steps))
        return answer


def refused(reason: str) -> Future[Any]:
    answer: Future[Any] = Future()
    answer.set_exception(NotHereError(reason))
    return answer


def _step_named(worker: Worker, where: str) -> str:
    """Returns the id of the step that `where` names, if any. Steps on one line may share a label."""
    ids = step_ids(worker.layout.plan)
    steps = (worker.tasks.running_step(), *ids)
    return next((ids[step] for step in steps if step and step in ids and step.label in where), "")


def _resident_bytes() -> int:
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0
