"""Speed: how fast an engine drains a backlog."""

import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Final

from benchmarks import timeline
from benchmarks.answers import JOBS
from benchmarks.clicks import CLOSERS
from benchmarks.cluster import Reader
from benchmarks.engines import ENGINES
from benchmarks.errors import BenchmarkError
from benchmarks.process import Running
from benchmarks.results import Outcome, Verdict
from benchmarks.rig import Case, Rig, output_of
from benchmarks.timeline import Sample
from thalweg.testing.kafka import free_ports

SAMPLE_EVERY: Final = 0.05
SCRAPE_EVERY: Final = 2.0
"""With half of a core, that is once for each second of the worker's own."""


class Watch:
    """Samples a run."""

    def __init__(self, committed: Callable[[], int], visible: Callable[[], list[int]], running: Running) -> None:
        self._committed, self._visible, self._running = committed, visible, running
        self.samples = [Sample(time.monotonic(), 0, visible(), 0.0)]
        self.moved_at = time.monotonic()
        """When the engine last committed anything new."""

    def sample(self) -> None:
        read, visible, last = self._committed(), self._visible(), self.samples[-1]
        now = time.monotonic()
        if (read, visible) != (last.read, last.visible):
            self.moved_at = now
        self.samples.append(Sample(now, read, visible, self._running.cpu_seconds()))

    def is_busy(self) -> bool:
        """Whether the engine used much of the last second, as one does that has a long commit in hand."""
        last = self.samples[-1]
        earlier = next((sample for sample in reversed(self.samples) if last.at - sample.at >= 1), self.samples[0])
        return last.cpu - earlier.cpu > 0.3 * (last.at - earlier.at)


def drain(rig: Rig, case: Case, *, skip: int = 0) -> Outcome:
    """The first `skip` records are not timed."""
    inputs = [rig.topic(clicks) for clicks in case.inputs]
    rig.expected(case)
    with (
        rig.fresh_app(case) as app,
        closing(rig.cluster.reader(output_of(app), [0] * case.clicks.partitions)) as reader,
        rig.cluster.progress(app, inputs, case.clicks.partitions) as committed,
        rig.start(case, app, inputs, rig.commit_ms) as running,
    ):
        watch = Watch(committed, lambda: rig.cluster.ends(output_of(app), case.clicks.partitions), running)
        with every(SAMPLE_EVERY, watch.sample) as check_sampling:
            verdict = _await_answer(rig, case, watch, reader, [running.check, check_sampling])
        watch.sample()
        peak = running.peak_mib()
    samples = timeline.until_last_result(watch.samples, reader.last_results, exact=verdict.kind == "exact")
    figures = timeline.figures(samples, skip=skip, warms_up=ENGINES[case.engine].warms_up)
    if "speed" in figures:
        rig.speeds[case.engine, case.job] = figures["speed"]
    return Outcome(verdict, figures | {"peak_mib": peak, "records": sum(clicks.records for clicks in case.inputs)})


def drain_scraped(rig: Rig, case: Case) -> Outcome:
    """With thalweg's HTTP server on and its metrics fetched, beside the same job without.

    The two share the core, so that both meet the same drift, which is far larger than their difference.
    """
    address = f"127.0.0.1:{free_ports(1)[0]}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    pages = []

    def scrape() -> None:
        with suppress(OSError), direct.open(f"http://{address}/metrics", timeout=5) as page:  # refused until it is up
            pages.append(page.read())

    rig.topic(case.clicks)
    rig.expected(case)
    with every(SCRAPE_EVERY, scrape), ThreadPoolExecutor(1) as pool:
        beside = pool.submit(drain, rig, case)
        scraped, plain = drain(rig, replace(case, flags=(*case.flags, "--http", address))), beside.result()
    if not any(pages):
        raise BenchmarkError("/metrics never answered")
    if plain.verdict.kind != "exact" or "cpu_us" not in plain.figures:
        return Outcome(plain.verdict)
    return Outcome(scraped.verdict, scraped.figures | {"plain_cpu_us": plain.figures["cpu_us"], "scrapes": len(pages)})


def _await_answer(rig: Rig, case: Case, watch: Watch, reader: Reader, checks: list[Callable[[], None]]) -> Verdict:
    """Waits until all input is committed, and then for an exact answer or for the engine to fall silent."""
    engine = ENGINES[case.engine]
    total = sum(clicks.records + CLOSERS * clicks.partitions for clicks in case.inputs)
    deadline = time.monotonic() + rig.time_limit
    while time.monotonic() < deadline:
        time.sleep(SAMPLE_EVERY)
        for check in checks:
            check()
        silence = time.monotonic() - watch.moved_at
        # Results are read only once a commit is overdue, so that reading them does not slow the broker during a run.
        if watch.samples[-1].read < total or silence < 1.2 * rig.commit_ms / 1000:
            continue
        reader.catch_up()
        verdict = JOBS[case.job].judge(rig.expected(case), reader.messages, updates_windows=engine.updates_windows)
        if verdict.kind == "exact" or (silence > engine.patience and not watch.is_busy()):
            return verdict
    raise BenchmarkError(f"not done in {rig.time_limit:g} s, with {watch.samples[-1].read / total:.0%} committed")


@contextmanager
def every(seconds: float, action: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Repeats the action on a thread. Gives a function that raises the error that stopped it, if one has."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            action()

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield lambda: repeating.result() if repeating.done() else None
        finally:
            stop.set()
    repeating.result()
