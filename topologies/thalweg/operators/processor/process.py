"""Runs a user's `Processor`: its records, its timers and the sweeping of its state.

The step's store has the `Timers` in sections 0 to 2. Section 3 holds the highest time of any record, under the empty
key, while there are event-time timers: at a drain it tells the timers that the input called for from those after it.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache, partial
from itertools import count
from types import MappingProxyType, NoneType
from typing import Any, Final, NamedTuple, TypeAlias

from thalweg.core.batch import Batch, Headers, SourcePartition
from thalweg.core.codec import Codec
from thalweg.core.headers import HeaderList
from thalweg.core.pausing import PAUSE, with_pauses
from thalweg.core.time import END_OF_TIME, LATEST_TIME, NO_TIME, Time, epoch_millis, format_time, millis
from thalweg.core.verify import shown_key
from thalweg.operators.nulls import drop_nulls
from thalweg.operators.operator import (
    BATCH_ROWS,
    FIRST_USERS_OUTPUT,
    MAIN,
    Operator,
    OperatorSpec,
    Reads,
    Section,
    Sections,
    StepContext,
)
from thalweg.operators.owners import HIGHEST
from thalweg.operators.plan import GlobalSource
from thalweg.operators.processor.global_rows import GlobalRows
from thalweg.operators.processor.handles import open_state
from thalweg.operators.processor.in_order import Follower, InOrder
from thalweg.operators.processor.state import Collections, StateSpec, Values
from thalweg.operators.processor.timers import EVENT_TIME, TIMER_SECTIONS, WALL_CLOCK, Timer, Timers
from thalweg.operators.storage.codecs import INTEGER
from thalweg.operators.storage.rows import emit_all
from thalweg.operators.storage.time_queue import NEVER
from thalweg.state.store import UndoLog

MOST_STALLS: Final = 10_000
"""More timers in a row than this, each set by the last for no later a time, are taken for an endless loop."""
MOST_TIMERS_AFTER_END: Final = 100

_NO_HEADERS: Final[Headers] = MappingProxyType({})
_HIGHEST_TIME: Final = Section(3, INTEGER, HIGHEST)

_Result: TypeAlias = tuple[bytes, Any, int, int, SourcePartition | None, int, Headers | None]
"""One row, with the fields of a `Batch`."""


class _SideValue(NamedTuple):
    """Stands among the results for a value that goes to a side output, so that one undo serves all outputs."""

    output: int
    value: object


@dataclass(frozen=True)
class ProcessSpec(OperatorSpec):
    """A step that runs a user's `Processor`."""

    takes_back = True
    waits_for_watermark = holds_collections = True

    name: str
    key: Codec[Any]
    on_record: Callable[[Any, Any], object]
    on_timer: Callable[[str, Any], object] | None
    states: Mapping[object, StateSpec]
    """Each state, under the object that the user passes to `ctx.state`."""
    sorted_by: str | None
    """The name of the `in_order` step whose rows reach this one in time order, if there is one."""
    side_outputs: Mapping[object, str]
    """The name of each side output, under the object that the user passes to `ctx.emit_to`."""
    tables: Mapping[object, GlobalSource]
    """Each global table, under the object that the user passes to `ctx.table`."""

    @property
    def users_outputs(self) -> Mapping[int, str]:
        return dict(enumerate(self.side_outputs.values(), FIRST_USERS_OUTPUT))

    @property
    def output_numbers(self) -> dict[object, int]:
        return dict(zip(self.side_outputs, self.users_outputs, strict=True))

    def build(self, ctx: StepContext) -> Operator:
        return ProcessOperator(ctx, self)

    def sections(self) -> Sections:
        states = {state.store: state.sections() for state in self.states.values()}
        return {self.name: (*TIMER_SECTIONS, _HIGHEST_TIME), **states}

    def entry_check(self, store: str) -> Callable[[bytes], str | None] | None:
        return next((state.contradiction for state in self.states.values() if state.store == store), None)

    def readable_part(self, store: str, section: Section[Any], key: bytes, entry: Any, reads: Reads) -> Any:
        state = next((state for state in self.states.values() if state.store == store), None)
        return entry if state is None or state.is_readable(section, key, entry, reads) else None


class ProcessOperator(Operator):
    """Calls a processor for each record and each due timer, and passes on what it emits in batches.

    If a call raises, all that it did is undone, and its record or its timer goes to the error policy.
    """

    def __init__(self, ctx: StepContext, spec: ProcessSpec) -> None:
        super().__init__(ctx)
        self.spec = spec
        self._undo = UndoLog()
        """What the present call has changed in the timers and the states. It is emptied after every call."""
        self.timers = Timers(ctx, spec.name, self._undo)
        self._event_timers, self._clock_timers = self.timers.queues
        self.states = {
            declared: (Values if state.kind == "value" else Collections)(ctx, state, spec.key, self._undo)
            for declared, state in spec.states.items()
        }
        self.tables = {declared: GlobalRows(ctx, table) for declared, table in spec.tables.items()}
        self.output_numbers = spec.output_numbers
        self._results: list[_Result] = []
        self.add_result = self._results.append
        self._highest = ctx.store(spec.name, _HIGHEST_TIME)
        if spec.sorted_by and spec.on_timer and isinstance(leader := ctx.upstream(spec.sorted_by), InOrder):
            leader.add_follower(Follower(partial(ctx.call, self.catch_up), self.horizon))

    def process(self, batch: Batch, port: int) -> None:
        batch = drop_nulls(self.ctx, batch, values=False)
        spec, watermark, undo, results = self.spec, self.ctx.watermark, self._undo, self._results
        rejected = []
        headers = batch.headers or [None] * len(batch)
        origins = zip(batch.source_watermarks, batch.sources, batch.offsets, headers, strict=True)
        for row, key, value, time, origin in zip(count(), batch.keys, with_pauses(batch.values), batch.times, origins):
            # A sorted record's time serves as the watermark, so results do not depend on how the real one moved.
            passed = time if spec.sorted_by else watermark
            if self.timers.earliest < passed:
                self._fire_timers(passed, sys.maxsize)
            emitted = len(results)
            try:
                spec.on_record(value, CallContext(self, key, time, max(time, origin[0], passed), passed, origin))
            except Exception as error:
                undo.roll_back()
                del results[emitted:]
                self.ctx.reject(batch, row, error)
                rejected.append(row)
            undo.clear()
            if len(results) >= BATCH_ROWS:
                self._flush()
        # A timer that the last record set in the past does not wait for the watermark to move.
        self._fire_timers(watermark, sys.maxsize)
        times = batch.without(rejected).times if rejected else batch.times
        if times and self._event_timers.next_time() != NEVER:
            highest = self._highest.get(b"")
            if highest is None or max(times) > highest:
                self._highest.put(b"", max(times))
        self._flush()

    def on_watermark(self, limit: int) -> bool:
        watermark = self.ctx.watermark
        if not self.catch_up(watermark, limit):
            return False
        if self._event_timers.next_time() == NEVER and self._highest.get(b"") is not None:
            self._highest.delete(b"")
        done = all(state.sweep(watermark, limit) for state in self.states.values())
        self._undo.clear()
        return done

    def catch_up(self, time: int, limit: int) -> bool:
        """Fires up to `limit` of the event-time timers under `time`, and returns whether that was all."""
        done = self._fire_timers(time, limit)
        self._flush()
        return done

    def horizon(self, limit: int) -> int:
        """Returns a time such that at most `limit` of the event-time timers now set are earlier."""
        return self._event_timers.horizon(limit)

    def next_processing_time(self) -> int | None:
        time = self._clock_timers.next_time()
        return None if time == NEVER else time

    def on_processing_time(self, limit: int) -> None:
        now = self.ctx.now()
        for _ in range(limit):
            if self._clock_timers.next_time() > now:
                break
            self._fire(WALL_CLOCK)
        self._fire_timers(self.ctx.watermark, sys.maxsize)
        self._flush()

    def query(self, store: str, key: bytes) -> object:
        state = next((state for state in self.states.values() if state.spec.store == store), None)
        return super().query(store, key) if state is None else state.snapshot(key, self.ctx.watermark)

    def drop_entry(self, store: str, section: Section[Any], key: bytes) -> None:
        state = next((state for state in self.states.values() if state.spec.store == store), None)
        if state is None or section is not state.spec.sections()[0]:
            super().drop_entry(store, section, key)
        else:
            state.drop_entry(key)
        self._undo.clear()

    def is_after_end(self, time: int) -> bool:
        """Whether the input has ended, and did so before `time`."""
        if self.ctx.watermark < END_OF_TIME // 2:
            return False
        highest = self._highest.get(b"")
        return highest is None or time > highest

    def _fire_timers(self, before: int, limit: int) -> bool:
        """Fires up to `limit` event-time timers, and returns whether none is left under `before`."""
        while self.timers.has_due(before):
            if limit == 0:
                return False
            limit -= 1
            self._fire(EVENT_TIME)
            if limit > BATCH_ROWS:  # Otherwise the caller has sized this run by what timers cost.
                PAUSE.get()()
        return True

    def _fire(self, clock: int) -> None:
        spec = self.spec
        key, name, at, timer = self.timers.pop(clock)
        self._undo.clear()  # The timer has fired, whatever becomes of the call.
        if spec.on_timer is None:
            self.ctx.drop("timer-without-handler", 1)  # An upgrade took `on_timer` away.
            return
        watermark, source_watermark = self.ctx.watermark, NO_TIME
        reached = max(timer.reached, at if clock == EVENT_TIME else watermark)
        if spec.sorted_by and clock == EVENT_TIME:
            watermark = max(reached, at + 1)
            if at < reached:
                # It was set in the past. Without this, chance would decide whether later steps find its results late.
                source_watermark = reached
        origin, emitted = (source_watermark, None, -1, None), len(self._results)
        try:
            spec.on_timer(name, CallContext(self, key, at, reached, watermark, origin, (name, clock, timer)))
        except Exception as error:
            self._undo.roll_back()
            del self._results[emitted:]
            error.add_note(f"in the timer {name!r} of the key {shown_key(spec.key, key)}, set for {format_time(at)}")
            self.ctx.reject(Batch.released([key], [{"timer": name}], [at]), 0, error)
        self._undo.clear()
        if len(self._results) >= BATCH_ROWS:
            self._flush()

    def _flush(self) -> None:
        if self._results:
            outputs = _by_output(self._results) if self.output_numbers else {MAIN: self._results}
            batches = {output: Batch(*map(list, zip(*rows, strict=True))) for output, rows in outputs.items()}
            self._results.clear()
            for output, batch in sorted(batches.items()):
                emit_all(self.ctx, batch if any(batch.headers or ()) else replace(batch, headers=None), output)


def _by_output(results: list[_Result]) -> dict[int, list[_Result]]:
    outputs: defaultdict[int, list[_Result]] = defaultdict(list)
    for row in results:
        if type(side := row[1]) is _SideValue:
            outputs[side.output].append((row[0], side.value, *row[2:]))
        else:
            outputs[MAIN].append(row)
    return outputs


@dataclass(slots=True, eq=False, repr=False)
class CallContext:
    """The `Context` of one call of `on_record` or `on_timer`."""

    _step: ProcessOperator
    _key: bytes
    _time: int
    _reached: int
    """The time by which TTLs are judged: the call's own, unless that is late."""
    _watermark: int
    _origin: tuple[int, SourcePartition | None, int, Headers | None]
    """The source watermark, source, offset and headers of what is emitted."""
    _fired: tuple[str, int, Timer] | None = None
    """In `on_timer`, that timer's name, clock and entry."""

    @property
    def key(self) -> Any:
        return self._step.spec.key.decode(self._key)

    @property
    def timestamp(self) -> int:
        return self._time

    @property
    def headers(self) -> Headers:
        headers = self._origin[3]
        return dict(headers) if isinstance(headers, HeaderList) else headers or _NO_HEADERS

    @property
    def watermark(self) -> int | None:
        return None if self._watermark <= NO_TIME // 2 else self._watermark

    @property
    def now(self) -> int:
        return self._step.ctx.now()

    def emit(self, value: object) -> None:
        # Results leave in batches, by when the caller may have changed the object.
        cls: type = type(value)
        self._step.add_result((self._key, value if _is_frozen(cls) else deepcopy(value), self._time, *self._origin))

    def emit_to(self, output: object, value: object) -> None:
        number = self._step.output_numbers.get(output)
        if number is None:
            raise ValueError(f"{output!r} is not declared by this processor; make it an attribute of the class")
        cls: type = type(value)
        side = _SideValue(number, value if _is_frozen(cls) else deepcopy(value))
        self._step.add_result((self._key, side, self._time, *self._origin))

    def table(self, table: object) -> GlobalRows:
        found = self._step.tables.get(table)
        if found is None:
            raise ValueError("this processor does not declare that table; keep it in one of its attributes")
        return found

    def state(self, state: object) -> object:
        found = self._step.states.get(state)
        if found is None:
            raise ValueError(f"{state!r} is not declared by this processor; make it an attribute of the class")
        return open_state(found, self._key, self._reached)

    def set_timer(
        self, name: str, *, at: Time | None = None, after: timedelta | None = None, wall_clock: bool = False
    ) -> None:
        if at is not None and after is None:
            time = epoch_millis(at)
        elif at is None and isinstance(after, timedelta):
            time = (self.now if wall_clock else self._time) + millis(after)
        else:
            raise ValueError(f"the timer {name!r} needs either at= a time or after= a timedelta, such as seconds(10)")
        step = self._step
        if step.spec.on_timer is None:
            raise ValueError(f"the timer {name!r} has nothing to call; give the processor an on_timer method")
        if not 0 <= time <= LATEST_TIME:
            raise ValueError(f"the timer {name!r} is set for {time}, not in the years 1970 to 9999; give milliseconds")
        clock, timer = WALL_CLOCK if wall_clock else EVENT_TIME, Timer(self._reached)
        if self._fired is not None:
            fired_name, fired_clock, fired = self._fired
            timer.after_end = fired.after_end
            if clock != fired_clock or time <= self._time:
                timer.stalls = fired.stalls + 1 if clock == fired_clock else fired.stalls
            if timer.stalls > MOST_STALLS:
                raise ValueError(
                    f"{MOST_STALLS} timers in a row have set the next for no later a time, so time cannot move on; "
                    "set it for after ctx.timestamp"
                )
            if clock == EVENT_TIME and step.is_after_end(self._time):
                timer.after_end += (fired_name,)
                if name in timer.after_end or len(timer.after_end) >= MOST_TIMERS_AFTER_END:
                    step.ctx.drop("timer-after-drain", 1)
                    step.timers.cancel(self._key, name)
                    return
        step.timers.set(self._key, name, clock, time, timer)

    def cancel_timer(self, name: str) -> None:
        self._step.timers.cancel(self._key, name)


@cache
def _is_frozen(cls: type) -> bool:
    """A frozen dataclass or Struct is taken at its word."""
    options = getattr(cls, "__dataclass_params__", None) or getattr(cls, "__struct_config__", None)
    return cls in (str, bytes, int, float, bool, NoneType, Decimal, date, datetime, timedelta) or (
        options is not None and bool(options.frozen)
    )
