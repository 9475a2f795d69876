"""Speed: how fast an engine drains a backlog."""

import threading
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Final, Generic, Protocol, TypeVar

from benchmarks import timeline
from benchmarks.answers import JOBS
from benchmarks.cluster import Reader
from benchmarks.engines import ENGINES
from benchmarks.errors import BenchmarkError, OutOfTimeError
from benchmarks.process import Running
from benchmarks.results import Outcome, Verdict
from benchmarks.rig import Case, Input, Rig, output_of, with_closers
from benchmarks.timeline import Sample, Upkeep
from thalweg.testing.kafka import free_ports

SAMPLE_EVERY: Final = 0.05
SCRAPE_EVERY: Final = 2.0
"""With half of a core, that is once for each second of the worker's own."""


class Output(Protocol):
    """Where an engine's results arrive: a topic, or a folder."""

    @property
    def last_results(self) -> Sequence[int]:
        """For each partition, the position of the last result that has been read."""

    def visible(self) -> list[int]:
        """For each partition, how far it can be read. Called from the sampling thread."""

    def catch_up(self) -> None:
        """Reads all that has arrived."""


OutputT = TypeVar("OutputT", bound=Output)


@dataclass(frozen=True)
class Work(Generic[OutputT]):
    """What an engine is given, and how its answer is read and judged."""

    backlogs: Mapping[str, Input]
    """By topic."""
    open_output: Callable[[str], AbstractContextManager[OutputT]]
    """From the app's name."""
    judge: Callable[[OutputT], Verdict]
    side_inputs: Sequence[str] = ()
    """Further topics, which count towards neither speed nor progress."""

    @property
    def total(self) -> int:
        """The records of the backlogs, with their closing records."""
        return sum(map(with_closers, self.backlogs.values()))


class Watch:
    """Samples a run."""

    def __init__(
        self, committed: Callable[[], int], visible: Callable[[], list[int]], running: Running, *, is_jvm: bool
    ) -> None:
        self._committed, self._visible, self._running = committed, visible, running
        self.samples = [Sample(time.monotonic(), 0, visible(), 0.0, Upkeep(0, 0) if is_jvm else None)]
        self.moved_at = time.monotonic()
        """When the engine last committed anything new."""

    def sample(self) -> None:
        read, visible, last = self._committed(), self._visible(), self.samples[-1]
        now, cpu, upkeep = time.monotonic(), self._running.cpu_seconds(), last.upkeep
        if (read, visible) != (last.read, last.visible):
            self.moved_at = now
            # A JVM has many threads to read, and a timed span starts and ends only at a sample such as this.
            upkeep = upkeep and Upkeep.of(self._running.thread_seconds())
        self.samples.append(Sample(now, read, visible, cpu, upkeep))

    def is_busy(self) -> bool:
        """Whether the engine used much of the last second, as one does that has a long commit in hand."""
        last = self.samples[-1]
        earlier = next((sample for sample in reversed(self.samples) if last.at - sample.at >= 1), self.samples[0])
        return last.cpu - earlier.cpu > 0.3 * (last.at - earlier.at)


def drain(rig: Rig, case: Case, *, skip: int = 0) -> Outcome:
    """Measures a job on clicks. The first `skip` records are not timed."""
    backlogs, expected = rig.topics(case), rig.expected(case)

    def judge(reader: Reader) -> Verdict:
        return JOBS[case.job].judge(expected, reader.messages, updates_windows=ENGINES[case.engine].updates_windows)

    return measure(rig, case, Work(backlogs, partial(output_topic, rig, case), judge), skip=skip)


def output_topic(rig: Rig, case: Case[Input], app: str) -> AbstractContextManager[Reader]:
    return closing(rig.cluster.reader(output_of(app), [0] * case.input.partitions))


def measure(rig: Rig, case: Case[Input], work: Work[OutputT], *, skip: int = 0) -> Outcome:
    """Runs the engine until it has answered. Raises `OutOfTimeError` if it has not by the time limit."""
    is_jvm = ENGINES[case.engine].warms_up
    with (
        rig.fresh_app(case) as app,
        work.open_output(app) as output,
        rig.cluster.progress(app, work.backlogs, case.input.partitions) as committed,
        rig.start(case, app, [*work.backlogs, *work.side_inputs], rig.commit_ms) as running,
    ):
        watch = Watch(committed, output.visible, running, is_jvm=is_jvm)
        with every(SAMPLE_EVERY, watch.sample) as check_sampling:
            verdict = _await_answer(rig, case, work, watch, output, [running.check, check_sampling])
        watch.sample()
        peak = running.peak_mib()
    samples = timeline.until_last_result(
        watch.samples, output.last_results, total=work.total, exact=verdict.kind == "exact"
    )
    figures = timeline.figures(samples, skip=skip, warms_up=is_jvm)
    if "speed" in figures:
        rig.speeds[case.engine, case.job] = figures["speed"]
    records = sum(backlog.records for backlog in work.backlogs.values())
    return Outcome(verdict, figures | {"peak_mib": peak, "records": records})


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

    rig.topic(case.input)
    rig.expected(case)
    with every(SCRAPE_EVERY, scrape), ThreadPoolExecutor(1) as pool:
        beside = pool.submit(drain, rig, case)
        scraped, plain = drain(rig, replace(case, flags=(*case.flags, "--http", address))), beside.result()
    if not any(pages):
        raise BenchmarkError("/metrics never answered")
    if plain.verdict.kind != "exact" or "cpu_us" not in plain.figures:
        return Outcome(plain.verdict)
    return Outcome(scraped.verdict, scraped.figures | {"plain_cpu_us": plain.figures["cpu_us"], "scrapes": len(pages)})


def _await_answer(
    rig: Rig, case: Case[Input], work: Work[OutputT], watch: Watch, output: OutputT, checks: list[Callable[[], None]]
) -> Verdict:
    """Waits for an exact answer, or for the engine to commit all input and fall silent."""
    total, deadline = work.total, time.monotonic() + rig.time_limit
    while time.monotonic() < deadline:
        time.sleep(SAMPLE_EVERY)
        for check in checks:
            check()
        read, silence = watch.samples[-1].read, time.monotonic() - watch.moved_at
        # Flink sits idle for 10 s before it commits its last offsets.
        may_be_done = read >= total or (read > total / 2 and not watch.is_busy())
        # Results are read only once a commit is overdue, so that reading them does not slow the broker during a run.
        if not may_be_done or silence < 1.2 * rig.commit_ms / 1000:
            continue
        output.catch_up()
        verdict = work.judge(output)
        has_given_up = read >= total and silence > ENGINES[case.engine].patience and not watch.is_busy()
        if verdict.kind == "exact" or has_given_up:
            return verdict
    raise OutOfTimeError(f"{watch.samples[-1].read / total:.0%} committed in {rig.time_limit:g} s")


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
