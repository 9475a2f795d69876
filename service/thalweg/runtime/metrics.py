"""What a worker counts and times, a batch at a time. Other threads only copy from it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import ceil, log2
from typing import Final, Literal, TypeAlias

from thalweg.operators.plan import Step
from thalweg.runtime.activity import Activity
from thalweg.runtime.staging import stageable

RowOutcome: TypeAlias = Literal["in", "out", "late", "dropped", "skipped", "dead-lettered"]

BUCKETS_PER_DOUBLING: Final = 8
"""So a percentile is off by 9% at most."""
_SHORTEST: Final = 1e-8


@dataclass
class Histogram:
    """Seconds, in geometric buckets: bucket `n` ends at `2 ** (n / BUCKETS_PER_DOUBLING)`."""

    buckets: dict[int, float] = field(default_factory=dict)
    total: float = 0.0

    def observe(self, seconds: float, records: float) -> None:
        seconds = max(seconds, _SHORTEST)
        bucket = ceil(log2(seconds) * BUCKETS_PER_DOUBLING)
        self.buckets[bucket] = self.buckets.get(bucket, 0.0) + records
        self.total += seconds * records


@dataclass
class WorkerMetrics:
    """A worker's counters and histograms. Counts of rows take effect at the commit, so a replay adds nothing."""

    counts: Counter[tuple[Step, RowOutcome, str]] = field(default_factory=Counter)
    """Committed rows by step, by what became of them, and for a drop by its reason."""
    uncommitted: Counter[tuple[Step, RowOutcome, str]] = field(default_factory=Counter)
    examples: dict[tuple[Step, str], str] = field(default_factory=dict)
    """By step and outcome, one row that failed and its error, until the log has shown it."""
    step_time: defaultdict[Step, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    """Each step's time for one row, without the steps after it."""
    step_seconds: defaultdict[Step, float] = field(default_factory=lambda: defaultdict(float))
    """All of each step's own time, also for windows that close and timers that fire."""
    end_to_end: Histogram = field(default_factory=Histogram)
    """The time from a source record's Kafka timestamp to the commit that follows its last step."""
    topic_wait: Histogram = field(default_factory=Histogram)
    commit_wait: Histogram = field(default_factory=Histogram)
    commit_time: Histogram = field(default_factory=Histogram)
    handled: list[tuple[list[int], int, float]] = field(default_factory=list)
    cut_counts: Counter[tuple[Step, RowOutcome, str]] = field(default_factory=Counter)
    cut_handled: list[tuple[list[int], int, float]] = field(default_factory=list)
    """These two are what `uncommitted` and `handled` held when the commit in flight was cut."""
    commits: int = 0
    aborts: int = 0
    rebalances: int = 0
    restored_records: int = 0
    followed_records: int = 0
    """The changelog records that it has applied to copies of other workers' slots."""
    hand_overs: int = 0
    """The slots that it has given to a warm successor."""
    takeovers: int = 0
    """The slots that it has claimed from an owner that had left the group."""
    activity: Activity = field(default_factory=Activity)
    nested_seconds: float = 0.0
    """A running sum from which each step finds the time that the steps after it took."""

    @stageable
    def count(self, step: Step, outcome: RowOutcome, rows: int, reason: str = "") -> None:
        self.uncommitted[step, outcome, reason] += rows

    def count_for_good(self, step: Step, outcome: RowOutcome, rows: int, reason: str = "") -> None:
        """Counts rows of a global table, which no commit covers and no abort replays."""
        self.counts[step, outcome, reason] += rows

    def note_example(self, step: Step, outcome: RowOutcome, example: str) -> None:
        self.examples[step, outcome] = example

    def take_example(self, step: Step, outcome: str) -> str | None:
        return self.examples.pop((step, outcome), None)

    def note_read(self, source: Step, records: int, ingest_times: list[int], now: int) -> None:
        self.count(source, "in", records)
        for time in ingest_times:
            self.topic_wait.observe((now - time) / 1000, records / len(ingest_times))

    @stageable
    def note_handled(self, ingest_times: list[int], records: int, elapsed: float) -> None:
        """Notes records that have passed their last step, with a sample of their Kafka timestamps at the source."""
        self.handled.append((ingest_times, records, elapsed))

    def note_restored(self, records: int) -> None:
        self.restored_records += records

    def note_followed(self, records: int) -> None:
        self.followed_records += records

    def note_hand_over(self) -> None:
        self.hand_overs += 1

    def note_takeover(self) -> None:
        self.takeovers += 1

    def note_rebalance(self) -> None:
        self.rebalances += 1

    def note_step(self, step: Step, rows: int, seconds: float, nested_before: float) -> None:
        own = seconds - (self.nested_seconds - nested_before)
        self.nested_seconds = nested_before + seconds
        self.step_seconds[step] += own
        if rows:
            self.step_time[step].observe(own / rows, rows)

    @contextmanager
    def interrupted(self) -> Iterator[None]:
        """Keeps the steps that run inside this block from counting as nested in the step that is suspended."""
        nested = self.nested_seconds
        yield
        self.nested_seconds = nested

    def note_blocked(self, seconds: float) -> None:
        """Keeps a wait for the producer out of the time of the step that wrote."""
        self.nested_seconds += seconds

    def note_cut(self) -> None:
        self.cut_counts, self.cut_handled, self.uncommitted, self.handled = (
            self.uncommitted,
            self.handled,
            Counter(),
            [],
        )

    def note_commit(self, now: int, began: float, ended: float) -> None:
        self.commits += 1
        self.commit_time.observe(ended - began, 1)
        self.counts.update(self.cut_counts)
        for ingest_times, records, at in self.cut_handled:
            self.commit_wait.observe(ended - at, records)
            for time in ingest_times:
                self.end_to_end.observe((now - time) / 1000, records / len(ingest_times))
        self.cut_counts, self.cut_handled = Counter(), []

    def note_abort(self) -> None:
        self.aborts += 1
        self.uncommitted.clear()
        self.handled.clear()


def sample(times: list[int], size: int = 4) -> list[int]:
    """Returns evenly spaced times, from the middle of each stretch."""
    every = -(-len(times) // size) or 1
    return [time for time in times[every // 2 :: every] if time > 0]
