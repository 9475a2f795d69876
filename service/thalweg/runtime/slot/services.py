"""What all the slots of a worker share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from thalweg.core.clock import Clock
from thalweg.core.codec import Registry
from thalweg.core.destination import Destination
from thalweg.operators.operator import BATCH_ROWS
from thalweg.operators.plan import Step
from thalweg.runtime.commit_size import CommitSize
from thalweg.runtime.deployment.topic_changes import MISSING_PATIENCE, TopicGuard
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.memory import BatchSizer, MemoryBudget
from thalweg.runtime.metrics import WorkerMetrics
from thalweg.runtime.settings import Settings
from thalweg.runtime.slot.agenda import Agenda
from thalweg.runtime.slot.error_handler import ErrorHandler
from thalweg.runtime.slot.event_loop import EventLoop
from thalweg.runtime.slot.followed import FollowedApps
from thalweg.runtime.slot.global_tables import GlobalTables
from thalweg.runtime.slot.key_sampler import KeySampler
from thalweg.runtime.slot.outbox import Outbox
from thalweg.runtime.slot.replay_feed import ReplayFeed
from thalweg.runtime.slot.row_limit import RowLimit
from thalweg.state.open_disks import OpenDisks

if TYPE_CHECKING:
    from thalweg.runtime.slot.tracing import Tracing


@dataclass(frozen=True)
class Tuning:
    """Choices that change when and in what portions work is done, but never its results. Tests vary them."""

    prompt: bool = False
    """Whether the worker waits for no interval, as under `Driver`."""
    cache_bytes: int | None = None
    """Takes the place of the cache's share of the memory budget."""
    batch_sizer: Callable[[int, int, float, int], BatchSizer] = BatchSizer
    call_polls: Callable[[], int] | None = None
    """If given, the worker blocks until async calls have ended, and then acts as if they took this many polls more."""
    starts_small: bool = True
    """Whether the first batches and commits are small, in case there is a quota."""
    combines: bool | None = None
    """Whether rows are combined before a shuffle wherever they may be, or never. By default, they are if it pays."""
    missing_patience: float = MISSING_PATIENCE
    destination: Callable[[Step], Destination[Any, Any]] | None = None
    """If given, it makes a stand-in for the destination of each `deliver` step."""


@dataclass(frozen=True)
class Services:
    """The parts of a worker that outlive its slots, and that every slot and restore uses."""

    layout: Layout
    settings: Settings
    tuning: Tuning
    budget: MemoryBudget
    clock: Clock
    registry: Registry | None
    metrics: WorkerMetrics
    disks: OpenDisks
    outbox: Outbox
    errors: ErrorHandler
    global_tables: GlobalTables
    followed: FollowedApps
    event_loop: EventLoop
    topic_guard: TopicGuard
    commit_size: CommitSize
    replays: ReplayFeed
    row_limits: dict[tuple[int, Step], RowLimit] = field(default_factory=dict)
    """By slot, and by the first step of the task."""

    @cached_property
    def key_sampler(self) -> KeySampler:
        return KeySampler(self.layout.plan, self.clock)

    @cached_property
    def agenda(self) -> Agenda:
        return Agenda(self.clock)

    @cached_property
    def tracing(self) -> "Tracing | None":
        if not self.settings.trace_ratio:
            return None
        from thalweg.runtime.slot.tracing import Tracing

        return Tracing(self.layout.plan, self.settings.trace_ratio)

    def batch_sizer(self, steps: Sequence[Step], most: int = BATCH_ROWS) -> BatchSizer:
        # Async calls overlap only within a batch.
        least = max(step.concurrency for step in steps)
        return self.tuning.batch_sizer(least, most, 0.08, self.budget.cache // 6)
