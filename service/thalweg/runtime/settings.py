"""What a worker can be told, apart from where Kafka and its disk are."""

from dataclasses import dataclass, field
from typing import Final, Literal, TypeAlias

from thalweg.core.errors import RefusedError
from thalweg.core.extras import require_extra

Guarantee: TypeAlias = Literal["exactly-once", "at-least-once", "at-most-once"]

MIB: Final = 2**20


@dataclass(frozen=True)
class Settings:
    """Durations are in seconds."""

    guarantee: Guarantee = "exactly-once"
    commit_interval: float = 0.1
    memory: int = 512 * MIB
    instance_id: str | None = None
    """Makes the worker a static member of the group. Unique among live workers."""
    advertise: str | None = None
    """Where peers reach this worker over HTTP, as HOST:PORT."""
    standbys: int = 0
    """How many other instances keep a current copy of each slot."""
    zone: str | None = None
    instance: str | None = None
    """What the workers of one supervisor have in common. A worker that has none is an instance by itself."""
    grace_period: float = 20.0
    """The longest that a worker which is asked to leave waits for others to take its slots warm."""
    session_timeout: float = 10.0
    transaction_timeout: float = 10.0
    poll_timeout: float = 60.0
    """Also how long a rebalance waits for a member. After a broker's restart, Kafka may wait all of it."""
    replication: int | None = None
    """For internal topics. `None` takes the broker's default."""
    topic_config: dict[str, str] = field(default_factory=dict)
    """The user's settings for the topics that the app creates."""
    drain: bool = False
    moving: bool = False
    """Whether this is the worker with which a rescale empties the repartition topics, while no other may start."""
    debug: bool = False
    """Whether someone may keep the worker at a breakpoint."""
    accepted_changes: frozenset[str] = frozenset()
    """Names whose stored data this code may drop."""
    drop_unreadable: frozenset[str] = frozenset()
    """The stores from which a slot, as it starts, drops the values that do not decode."""
    trace_ratio: float = 0.0
    """The share of the records that get OpenTelemetry spans."""

    def __post_init__(self) -> None:
        if not 0 <= self.trace_ratio <= 1:
            raise RefusedError(f"the trace ratio is {self.trace_ratio}; give a share from 0 to 1, such as 0.01")
        if self.trace_ratio:
            require_extra("tracing", "tracing", "opentelemetry", "opentelemetry.trace")
