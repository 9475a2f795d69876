"""Session windows.

A session is stored as its first and last time, a third number, and its accumulator. Section 0 holds each key's
newest session under the key alone, so a row in order costs one look-up. Its third number is a time that none of the
key's other sessions reaches past. Section 1 holds those others, under the length-prefixed key and their last time.

Section 2 is a timer queue. A timer at `t + gap` stands for the session that holds time `t`. Extending a session leaves
the timer alone: when it falls due and the session has grown, it is put off to the session's new close.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.time import END_OF_TIME, NO_TIME
from thalweg.core.values import Windowed
from thalweg.operators.isolation import STOPS_THE_APP, RowsFailedError
from thalweg.operators.operator import Operator, Section, StepContext
from thalweg.operators.storage.keys import length_led_key, pack_key, pack_time, whole_key
from thalweg.operators.windows.base import WindowOperator, WindowSpec
from thalweg.operators.windows.formats import Headed, headed
from thalweg.operators.windows.timer_queue import TIMERS, TimerQueue
from thalweg.state.store import KeyValueStore


@dataclass(frozen=True)
class SessionWindowSpec(WindowSpec):
    """Sessions, each of which ends when its key has had no row for `gap`."""

    accumulator_sections, has_heads = (0, 1), True

    gap: int

    def build(self, ctx: StepContext) -> Operator:
        return SessionWindows(ctx, self)

    def window_sections(self, accumulator: Codec[Any]) -> Sequence[Section[Any]]:
        return Section(0, headed(accumulator), whole_key), Section(1, headed(accumulator), length_led_key), TIMERS


class SessionWindows(WindowOperator):
    """Opens, extends and merges each key's sessions as rows arrive, and closes them by timer."""

    def __init__(self, ctx: StepContext, spec: SessionWindowSpec) -> None:
        super().__init__(ctx, spec)
        self._gap = spec.gap
        self._newest: KeyValueStore[Headed] = self.stores[0]
        self._older: KeyValueStore[Headed] = self.stores[1]
        self._timers = TimerQueue(self.stores[2])
        self._changed: defaultdict[bytes, list[int]] = defaultdict(list)
        # For one call of `add`: the timers to set if it succeeds, and what `_older` held before, in case it fails.
        self._new_timers: list[tuple[int, bytes]] = []
        self._replaced: dict[bytes, Headed | None] = {}
        self._set_aside: list[Headed] = []

    def add(self, batch: Batch, items: Sequence[Any]) -> None:
        self._new_timers, self._replaced, self._set_aside = [], {}, []
        try:
            self._add_rows(batch, items)
        except Exception:
            self._older.delete_many(self._replaced)
            self._older.put_many((store_key, session) for store_key, session in self._replaced.items() if session)
            raise
        self._timers.add_all(self._new_timers)
        if self.early:
            for key, time in zip(batch.keys, batch.times, strict=True):
                self._changed[key].append(time)

    def on_watermark(self, limit: int) -> bool:
        done = self._timers.run(self.ctx.watermark, limit, self._close)
        self.flush()
        return self.sweep(limit) and done

    def before_commit(self) -> None:
        self._timers.save()
        changed, self._changed = self._changed, defaultdict(list)
        for key, times in changed.items():
            sent_until = NO_TIME
            for time in sorted(times):
                if time > sent_until and (session := self._holding(key, time)):
                    sent_until = session[1]
                    if sent_until + self._gap >= self.ctx.watermark:
                        self.post(key, self._so_far(key, session), sent_until + self._gap)
        super().before_commit()

    def kept_windows(self, key: bytes) -> list[Windowed[Any]]:
        sessions = [session for _, session in self._older.items(_store_key(key, NO_TIME), _store_key(key, END_OF_TIME))]
        if newest := self._newest.get(key):
            sessions.append(newest)
        return [self._so_far(key, session) for session in sessions]

    def drop_entry(self, store: str, section: Section[Any], key: bytes) -> None:
        super().drop_entry(store, section, key)
        if section.number == 0:
            # A key's other sessions are found through its newest, so the next takes its place.
            for store_key, older in self._older.scan(
                _store_key(key, NO_TIME), _store_key(key, END_OF_TIME), 1, reverse=True
            ):
                self._older.delete(store_key)
                self._newest.put(key, (older[0], older[1], older[0] - self._gap - 1, older[3]))

    def _add_rows(self, batch: Batch, items: Sequence[Any]) -> None:
        gap, (create, add) = self._gap, self.aggregator.adders()
        distinct = list(dict.fromkeys(batch.keys))
        newest: dict[bytes, Any] = dict(zip(distinct, self._newest.get_many(distinct), strict=True))
        errors: dict[int, Exception] = {}
        for row, key, time, item in zip(range(len(batch)), batch.keys, batch.times, items, strict=True):
            try:
                if (session := newest[key]) is None:
                    self._new_timers.append((time + gap, key))
                    newest[key] = (time, time, NO_TIME, create(item))
                    continue
                first, last, older_until, accumulator = session
                if time > last + gap:
                    self._put_older(key, session)
                    self._new_timers.append((time + gap, key))
                    newest[key] = (time, time, last, create(item))
                elif time >= first:
                    newest[key] = (first, time if time > last else last, older_until, add(accumulator, item))
                else:
                    newest[key] = self._add_before(session, key, time, item)
            except STOPS_THE_APP:
                raise
            except Exception as error:
                errors[row] = error
        if errors:
            raise RowsFailedError(errors)
        self.aggregator.check(map(itemgetter(3), chain(newest.values(), self._set_aside)))
        self._newest.put_many(newest.items())

    def _put_older(self, key: bytes, session: Headed) -> None:
        self._replaced.setdefault(store_key := _store_key(key, session[1]), None)
        self._older.put(store_key, session)
        self._set_aside.append(session)

    def _add_before(self, newest: Headed, key: bytes, time: int, item: Any) -> Headed:
        """Adds a row that is earlier than the key's newest session, and returns what the newest then is."""
        older_until, gap = newest[2], self._gap
        near = [*self._older_from(key, time - gap, 2), newest] if time - gap <= older_until else [newest]
        # Sessions are more than a gap apart, so a row is near two at most.
        near = [session for session in near if session[0] - gap <= time]
        if not near:
            self._new_timers.append((time + gap, key))
            self._put_older(key, (time, time, NO_TIME, self.aggregator.create(item)))
            return newest[0], newest[1], max(older_until, time), newest[3]
        first, last = min(time, near[0][0]), max(time, near[-1][1])
        accumulator = self.aggregator.add(near[0][3], item)
        if len(near) == 2:
            accumulator = self.aggregator.merge([accumulator, near[1][3]])
        for session in near:
            if session is not newest:
                self._replaced.setdefault(store_key := _store_key(key, session[1]), session)
                self._older.delete(store_key)
        if near[-1] is newest:
            return first, last, older_until, accumulator
        self._put_older(key, (first, last, NO_TIME, accumulator))
        return newest[0], newest[1], max(older_until, last), newest[3]

    def _close(self, due: int, key: bytes) -> int:
        newest, time = self._newest.get(key), due - self._gap
        session = newest if newest is None or newest[0] <= time else self._older_holding(key, time, newest)
        if session is None:
            return 1  # It was dropped as unreadable.
        first, last, _, accumulator = session
        if last + self._gap > due:
            self._timers.add(last + self._gap, key)
            return 1
        self.post(key, Windowed(first, last, self.result(accumulator, span := (key, first, last))), due)
        if session is newest:
            self._newest.delete(key)
        else:
            self._older.delete(_store_key(key, last))
        self.aggregator.forget([span])
        self.aggregator.discard([accumulator])
        return self.aggregator.cost(accumulator)

    def _holding(self, key: bytes, time: int) -> Headed | None:
        """Returns the session that a row of this time went into, unless it has closed."""
        newest = self._newest.get(key)
        return newest if newest is None or newest[0] <= time else self._older_holding(key, time, newest)

    def _older_holding(self, key: bytes, time: int, newest: Headed) -> Headed | None:
        # It is nearly always the one just before, and a look-up is far cheaper than a scan.
        if (previous := self._older.get(_store_key(key, newest[2]))) is not None and previous[0] <= time:
            return previous
        return next((session for session in self._older_from(key, time, 1) if session[0] <= time), None)

    def _older_from(self, key: bytes, time: int, limit: int) -> list[Headed]:
        return [session for _, session in self._older.scan(_store_key(key, time), _store_key(key, END_OF_TIME), limit)]

    def _so_far(self, key: bytes, session: Headed) -> Windowed[Any]:
        first, last, _, accumulator = session
        return Windowed(first, last, self.result_so_far([accumulator], (key, first, last)), "early")


def _store_key(key: bytes, last: int) -> bytes:
    return pack_key(key) + pack_time(last)
