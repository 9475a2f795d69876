"""What a worker says about itself. Plain data that is never changed, so any thread may read it.

Reports go between instances, which may run different releases: every field has a default.
"""

import math
from typing import Final

from msgspec import Struct, field
from msgspec.structs import replace

from thalweg.broker.interface import Partition
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.formats.progress import Progress, input_partition
from thalweg.runtime.metrics import Histogram

CURRENT_FOR: Final = 3.0
"""The seconds for which a measurement may stand for the present."""
PLOTTED_SECONDS: Final = 180
_WARM_FOR: Final = 8.0
"""The staleness at which a worker's word that its standby is warm lapses. Its notices come only every 5 seconds."""


class Timings(Struct, frozen=True):
    end_to_end: Histogram = field(default_factory=Histogram)
    topic_wait: Histogram = field(default_factory=Histogram)
    commit_wait: Histogram = field(default_factory=Histogram)
    commit: Histogram = field(default_factory=Histogram)
    steps: dict[str, Histogram] = {}
    step_seconds: dict[str, float] = {}


class StepCounts(Struct):
    """Committed rows, since the worker started."""

    entered: int = 0
    left: int = 0
    late: int = 0
    dead_lettered: int = 0
    dropped: dict[str, int] = {}
    """By reason."""

    def left_out(self) -> dict[str, int]:
        return {"late": self.late, "dead-lettered": self.dead_lettered, **self.dropped}


class SlotReport(Struct, frozen=True):
    progress: Progress = field(default_factory=Progress)
    """As committed."""
    inputs: list[str] = []
    """The `input_key` of each partition that it reads. Its progress may also hold those of another version."""
    watermarks: dict[str, int] = {}
    """By step."""

    def offsets(self, number: int) -> dict[Partition, int]:
        return {input_partition(key, number): self.progress.inputs[key].offset for key in self.inputs}


class PartitionLag(Struct, frozen=True):
    """The offsets from a slot's last commit to the end of one of its inputs."""

    topic: str = ""
    partition: int = 0
    lag: int = 0


class RestoreReport(Struct, frozen=True):
    slot: int = 0
    doing: str = ""
    done: int = 0
    total: int = 0


class DeliveryReport(Struct, frozen=True):
    delivered: int = 0
    """Rows, since the worker started."""
    waiting: int = 0
    outage_seconds: float = 0.0


class StandbyReport(Struct, frozen=True):
    """A worker's copy of a slot that another runs."""

    lag: int = 0
    staleness: int | None = None
    """In milliseconds."""
    warm: bool = False
    age: float = 0.0
    """Seconds since its worker said so."""

    @property
    def is_lag_known(self) -> bool:
        """A standby that hangs, or that cannot reach Kafka, does not see what its slot has committed since."""
        return self.age < _WARM_FOR and (self.lag > 0 or (self.staleness or 0) < 1000 * _WARM_FOR)

    @classmethod
    def of(cls, lag: int, stale_seconds: float | None, warm: bool, age: float = 0.0) -> "StandbyReport":
        staleness = None if stale_seconds is None else math.ceil(1000 * stale_seconds)
        return cls(lag, staleness, warm and (staleness or 0) < 1000 * _WARM_FOR, age)

    def aged(self, seconds: float) -> "StandbyReport":
        stale_seconds = None if self.staleness is None else self.staleness / 1000 + seconds
        return self.of(self.lag, stale_seconds, self.warm, self.age + seconds)


class Point(Struct, frozen=True):
    """One second, for plots. Latencies are end to end, in milliseconds."""

    time: int = 0
    in_per_second: float = 0.0
    out_per_second: float = 0.0
    lag: int = 0
    p50: float | None = None
    p99: float | None = None
    slots: int = 0
    """How many slots the lag covers."""
    aborts: int = 0


class Report(Struct, frozen=True):
    """All that the probes, the metrics and the status need to know of one worker.

    Its loop gives the part that takes a look at its slots and disks. Its counters are read from outside the loop, and
    the server adds the rates and the lags, so all of those stay current while the loop is blocked.
    """

    name: str = ""
    """As its group knows it. Empty until the worker has started."""
    zone: str | None = None
    leaving: bool = False
    age: float = 0.0
    """Seconds since its loop gave its part."""
    counted_ago: float = 0.0
    """Seconds since its counters were read. That is long only if its whole process is frozen."""
    uptime: float = 0.0
    """Seconds from its start until then."""
    silent_for: float = 0.0
    """Seconds since its loop last ran, not counting an outage."""
    stuck_in: str = ""
    """Where it is, once it has been silent for long."""
    stuck_step: str = ""
    """The id of that step, if it is in one."""
    unreachable_for: float = 0.0
    troubles: list[str] = []
    restarts: int = 0
    memory_budget: int = 0
    resident_bytes: int = 0

    slot_count: int = 0
    """Of the whole app."""
    owned: list[int] = []
    slots: dict[int, SlotReport] = {}
    restores: list[RestoreReport] = []
    restored: bool = False
    """It has taken up all that it was assigned, and is not leaving."""
    has_settled: bool = False
    """It has at some time run its share of the slots, with its standbys warm."""
    standbys: dict[int, StandbyReport] = {}
    standbys_wanted: int | None = None
    standbys_missing: int = 0
    """How many more warm standbys its own slots should have."""

    counts: dict[str, StepCounts] = {}
    deliveries: dict[str, DeliveryReport] = {}
    """By step."""
    commits: int = 0
    aborts: int = 0
    recent_aborts: int = 0
    last_abort: int = 0
    abort_cause: str = ""
    rebalances: int = 0
    restored_records: int = 0
    followed_records: int = 0
    hand_overs: int = 0
    takeovers: int = 0
    state_bytes: int = 0
    cache_bytes: int = 0
    cache_lookups: int = 0
    cache_misses: int = 0
    busy_seconds: float = 0.0
    backpressure_seconds: float = 0.0
    throttled_seconds: float = 0.0
    timings: Timings = field(default_factory=Timings)

    # What the server adds.
    lags: list[PartitionLag] = []
    """Those that are known."""
    last_commit: int = 0
    last_record: int = 0
    """When a commit last held a record."""
    rates: dict[str, tuple[float, float]] = {}
    """By step: rows in and out a second, lately."""
    average_rate: float = 0.0
    peak_rate: float = 0.0
    busy: float = 0.0
    backpressure: float = 0.0
    throttled: bool = False
    """Whether a quota has held it back lately."""
    recent: Timings = field(default_factory=Timings)
    """Of the last minute in which there were records."""
    history: list[Point] = []

    @property
    def is_ready(self) -> bool:
        return self.has_settled and self.restored and not self.unreachable_for

    @property
    def is_timed(self) -> bool:
        """Whether `busy` and `backpressure` are known. They are not for a frozen process, or an older release's."""
        return self.uptime > 0 and self.counted_ago < CURRENT_FOR

    def counts_of(self, step: str) -> StepCounts:
        return self.counts.get(step) or StepCounts()

    def aged(self, seconds: float) -> "Report":
        """Returns the report as it stands after so many seconds with no news."""
        standbys = {number: copy.aged(seconds) for number, copy in self.standbys.items()}
        return replace(self, age=self.age + seconds, counted_ago=self.counted_ago + seconds, standbys=standbys)

    def stuck_words(self) -> str:
        # A worker whose whole process is frozen, or whose code holds the interpreter's lock, cannot say where.
        where = f" in {self.stuck_in}" if self.stuck_in else ", and cannot say where. Its whole process may be frozen"
        return f"has been stuck for {self.silent_for:.0f} s{where}"


def step_ids(plan: Plan) -> dict[Step, str]:
    """A distinct word for each step: its name, a source's topic, or its kind and its number in `describe`."""
    taken = {step.name for step in plan.steps}
    ids = {}
    for number, step in enumerate(plan.steps, 1):
        word = step.name or (plan.sources[step].topic if step in plan.sources else f"{step.kind}-{number}")
        ids[step] = word if step.name or word not in taken else f"{word}#{number}"
        taken.add(word)
    return ids


def counted_ids(plan: Plan) -> dict[Step, str]:
    """`step_ids`, and a word for each global table, which is no step but can leave rows out as one does."""
    ids = step_ids(plan)
    taken = set(ids.values())
    return ids | {table.step: table.name + "#global" * (table.name in taken) for table in plan.global_sources}
