"""The contract between an operator and the runtime."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Final, Generic, Protocol, TypeAlias, TypeVar

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec, Registry
from thalweg.operators.owners import KeyOwned, SlotWide
from thalweg.state.store import KeyValueStore

T = TypeVar("T")

MAIN: Final = 0
LATE: Final = 1
FIRST_USERS_OUTPUT: Final = 2
"""Outputs of a step. A step may give those after `LATE` a meaning of its own."""

BATCH_ROWS: Final = 4000
"""An operator that makes more rows than this in one call emits them in several batches."""
BATCH_BYTES: Final = 2**20
"""A batch also ends with the row that brings its encoded keys, values and headers to this size."""


@dataclass(frozen=True)
class Section(Generic[T]):
    """One key space of a store: its number, the codec of its entries, and whom an entry belongs to."""

    number: int
    """From 0 to 255. It is stored, as the second byte of each changelog key."""
    codec: Codec[T]
    owner: KeyOwned[T] | SlotWide[T]
    """Says how the entries move to other slots. `owners.py` has the choices."""

    def __post_init__(self) -> None:
        if not isinstance(self.owner, KeyOwned | SlotWide):
            raise TypeError(f"section {self.number} needs an owner from `owners.py`, or its entries cannot be moved")

    @property
    def user_keys(self) -> Callable[[bytes, T], Iterable[bytes | None]] | None:
        """Finds the encoded user's keys in an entry's key and value. It is `None` if the entries are the slot's own."""
        return self.owner.user_keys if isinstance(self.owner, KeyOwned) else None


Sections: TypeAlias = Mapping[str, Sequence[Section[Any]]]
"""The sections that a step writes, by the name of their store."""


Reads: TypeAlias = Callable[[Callable[[bytes], object], bytes | None], bool]
"""Takes a decoder and a stored value of the user's, and says whether the value decodes. A null one does."""


class Rejecting(Protocol):
    def reject(self, batch: Batch, row: int, error: Exception) -> None:
        """Hands a row to its error policy. No state may have been changed for that row.

        Raises if the app must stop. If it returns, the row is dealt with and the caller leaves it out.
        """


class StepContext(Rejecting, Protocol):
    """All that an operator can reach of the runtime. Each step has one in each slot."""

    registry: Registry | None
    values_are_read: bool
    """False if this step feeds a shuffle after which rows are only counted."""
    exactly_once: bool
    """False if a crash can leave more or less emitted than the committed state says."""

    @property
    def watermark(self) -> int:
        """This step's watermark. It is constant during a call, never falls, and survives restarts."""

    def now(self) -> int:
        """Returns the time on the worker's clock."""

    def emit(self, batch: Batch, output: int = MAIN) -> None:
        """Runs the later steps on `batch` before returning, so keep it outside any `try` around user code.

        Rows sent to `LATE` are counted as late. An empty batch is ignored.
        """

    def defer_work(self) -> None:
        """Has `on_watermark` called even if the watermark stays as it is, for work that is too much for one batch.

        The work must be noted in a store, since a commit may come before it is done.
        """

    def write(self, topic: str, batch: Batch) -> None:
        """Adds rows to the transaction, with their keys and values encoded as the topic holds them."""

    def store(self, name: str, section: Section[T]) -> KeyValueStore[T]:
        """Opens a section of a store that some step of the plan declares, or of a global table.

        Every caller in the slot gets the same object.
        """

    def upstream(self, name: str) -> Operator | None:
        """Returns the operator of an earlier named step, or `None` if that step does not run in this slot."""

    def call(self, method: Callable[..., T], *arguments: object) -> T:
        """Calls a method of this step's operator on another's behalf, so that its time and errors are this step's."""

    def identity(self) -> str:
        """Returns words for a step with no name, which stay the same for as long as it feeds the same readers."""

    def drop(self, reason: str, count: int) -> None:
        """Counts rows that a rule or a limit leaves out. Each reason, such as "null-key", has words in `losses.py`."""

    def call_permits(self) -> AbstractAsyncContextManager[None]:
        """Returns what each async call enters, so that all the worker's slots together keep to `Step.concurrency`."""

    def wait_for(self, calls: Coroutine[Any, Any, T], rows: int) -> T:
        """Runs the calls for so many rows on the worker's event loop. The worker goes on with other tasks meanwhile."""


class Operator:
    """What one step does in one slot. After an abort it is thrown away, and built again on the committed state.

    So whatever it keeps on `self` must be derivable from its stores. Its results must not depend on where batches are
    cut, nor on how many steps the watermark took. When the user's code fails on a row, it undoes that row's changes
    and calls `ctx.reject`; any exception that it lets out stops the app. An entry that it changes in place must be
    `put` before the call returns, or the change is not committed.
    """

    def __init__(self, ctx: StepContext) -> None:
        self.ctx = ctx

    def process(self, batch: Batch, port: int) -> None:
        """Handles rows from the input numbered `port`. The batch is never empty."""
        raise NotImplementedError

    def merge_partials(self, batch: Batch) -> int:
        """Handles combined rows, whose values are `PartialResult`s. Returns how many rows the late ones stood for.

        Only the kinds of step that `combining/readers.py` names get any.
        """
        raise NotImplementedError

    def on_watermark(self, limit: int) -> bool:
        """Emits and deletes what `ctx.watermark` has passed, stopping after about `limit` entries.

        Returns whether all is done. Until then it is called again, perhaps after a commit or a restart, and
        meanwhile no input comes, the watermark stands still, and later steps do not see it. It is called once after
        the operator is built, and whenever the watermark has risen, so make it cheap when nothing is due.
        """
        return True

    def next_processing_time(self) -> int | None:
        """Returns the time on the clock at which `on_processing_time` will have work. It is called often."""
        return None

    def on_processing_time(self, limit: int) -> None:
        """Does about `limit` of the work that the clock has made due."""

    def before_commit(self) -> None:
        """Emits what is sent once a commit. Steps are called upstream first, and only if their task has done work."""

    def drop_entry(self, store: str, section: Section[Any], key: bytes) -> None:
        """Deletes an entry that does not decode, with whatever refers to it. It is called before any other method."""
        self.ctx.store(store, section).delete(key)

    def present_rows(self, batch: Batch) -> list[Any]:
        """Returns the value that each row's key now has in the step's table, or `None`."""
        raise NotImplementedError

    def query(self, store: str, key: bytes) -> object:
        """Returns what `Driver.query` and `expose` give for a key. It is called only when all is committed.

        A scan finds its keys in section 0 of the store, and runs the query again on only the entries that it read. So
        the answer must follow from the stores and the watermark.
        """
        raise NotImplementedError


class OperatorSpec(ABC):
    """The description of a step, as a frozen dataclass from which each slot builds its operator.

    Other layers learn what a step does from the traits below, never from its name or from its operator's class.
    """

    waits_for_watermark: ClassVar[bool] = False
    """Whether the step keeps results back until its watermark has passed them."""
    needs_old_rows: ClassVar[bool] = False
    """Whether the step builds on the whole of a table, so that it cannot be added once the table has been read."""
    sorts_by_time: ClassVar[bool] = False
    """Whether the step's main output is in time order, and in the same order in every run."""
    reorders_ties: ClassVar[bool] = False
    """Whether results that have the same time and origin can leave the step in a different order from run to run."""
    replaces_keys: ClassVar[bool] = False
    """Whether the step replaces each encoded key with an object of the user's, which may have no hash."""
    keeps_latest_rows: ClassVar[bool] = False
    """Whether the step is a table of each key's latest row, which is whole only if it has read all its input."""
    holds_windows: ClassVar[bool] = False
    """Whether a query of the step's store gives a list of windows."""
    holds_collections: ClassVar[bool] = False
    """Whether a query may give a list or a map of state, for which being empty is the same as being absent."""
    takes_back: ClassVar[bool] = False
    """Whether a row that it rejects as it arrives has had no effect at all, so that its dead letter can be replayed."""
    keeps_nothing: ClassVar[bool] = False
    """Whether the step only passes on what it makes of each row, so that a replayed row may go through it again."""
    fans_out: ClassVar[bool] = False
    """Whether such a step can make several rows of one."""
    emits_changes: ClassVar[bool] = False
    """Whether the step's main output is a table's changes, and its operator has `present_rows`."""
    loads_first: ClassVar[frozenset[int]] = frozenset()
    """Ports that are first read to the end, as `Step.table_ports` are, but that keep their say in the watermark."""
    output_names: ClassVar[Mapping[int, str]] = {}
    """What `thalweg describe` calls the outputs other than `MAIN` and `LATE`."""

    @property
    def goes_by_watermark(self) -> bool:
        """Whether the step's results can depend on how far its watermark has come."""
        return self.waits_for_watermark

    @property
    def users_outputs(self) -> Mapping[int, str]:
        """The outputs that the user has named. Their numbers may change with the code, so only the names are stored."""
        return {}

    @abstractmethod
    def build(self, ctx: StepContext) -> Operator: ...

    def sections(self) -> Sections:
        """Returns, by store name, every section that the operator writes."""
        return {}

    def live_keys(self, entries: Sequence[tuple[bytes, bytes]]) -> Iterable[bytes]:
        """For a step that `keeps_latest_rows`: the keys that have a row, among these entries of its section 0."""
        raise NotImplementedError

    def entry_check(self, store: str) -> Callable[[bytes], str | None] | None:
        """Returns a function that says how a value in section 0 contradicts the step's settings, if one can."""
        return None

    def readable_part(self, store: str, section: Section[Any], key: bytes, entry: Any, reads: Reads) -> Any:
        """Returns an entry without the user's values that do not decode, or `None` if it must go as a whole.

        A step that keeps such values as bytes inside its entries passes each to `reads`.
        """
        return entry

    def next_window_end(self, watermark: int) -> int | None:
        """Returns when the next window closes, if that follows from the watermark alone.

        Of a step that has an answer, only watermarks that pass such a time are hurried through shuffles.
        """
        return None
