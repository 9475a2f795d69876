"""Joins, patterns and a processor's world, computed the slow and obvious way. They share no code with the engine."""

import math
from dataclasses import dataclass, field, replace

from tests.support import model


def _keyless(rows):
    return [row for row in rows if row.key is None and row.value is not None]


def _released(row, value):
    return replace(row, value=value, mark=model.NO_MARK)


def near(lefts, rights, before, after, how):
    """The results, whose values are pairs, and the late rows."""
    results = [replace(row, value=(row.value, None)) for row in _keyless(lefts) if how != "inner"]
    results += [replace(row, value=(None, row.value)) for row in _keyless(rights) if how == "outer"]
    (lefts, late_lefts), (rights, late_rights) = model.split_late(lefts), model.split_late(rights)

    def meet(left, right):
        return left.key == right.key and left.time - before <= right.time <= left.time + after

    for left in lefts:
        partners = [right for right in rights if meet(left, right)]
        results += [
            _released(right if right.time > left.time else left, (left.value, right.value)) for right in partners
        ]
        if not partners and how != "inner":
            results.append(_released(left, (left.value, None)))
    if how == "outer":
        results += [_released(right, (None, right.value)) for right in rights if not any(meet(x, right) for x in lefts)]
    return results, late_lefts + late_rights


def as_of(records, versions, how, ttl=math.inf):
    results = [replace(row, value=(row.value, None)) for row in _keyless(records) if how == "left"]
    records, late = model.split_late(records)
    for record in records:
        earlier = model.in_time_order(row for row in versions if row.key == record.key and row.time <= record.time)
        found = earlier[-1].value if earlier and record.time < earlier[-1].time + ttl else None
        if found is not None or how == "left":
            results.append(_released(record, (record.value, found)))
    return results, late


@dataclass
class Step:
    """Of a pattern whose streams are all filters of one. `forbids` has a (test, where) for each absence after it."""

    test: object
    where: object = None
    strict: bool = False
    times: int | None = None
    or_more: bool = False
    forbids: list = field(default_factory=list)


@dataclass
class _Attempt:
    """How a match that starts at one row fares if it is left alone."""

    rows: list
    """By step, the places of the rows taken."""
    ends_at: float = math.inf
    """The place of the row that decides it, unless time does."""
    matches: bool = False


def _parts(steps, rows, taken):
    values = [[rows[place].value for place in places] for places in taken]
    return tuple(got if step.times else got[0] for step, got in zip(steps, values, strict=False))


def _attempt(steps, rows, start, within):
    taken = [[start]]

    def fits(test, where, row, known):
        return test(row.value) and (where is None or where(*_parts(steps, rows, taken[:known]), row.value))

    def is_full():
        return len(taken[-1]) >= (steps[len(taken) - 1].times or 1)

    def is_done():
        return len(taken) == len(steps) and is_full()

    waits = steps[-1].or_more or steps[-1].forbids
    if is_done() and not waits:
        return _Attempt(taken, start, True)
    for place in range(start + 1, len(rows)):
        row, at = rows[place], len(taken) - 1
        if row.time - rows[start].time >= within:
            break
        if is_full() and any(fits(test, where, row, at + 1) for test, where in steps[at].forbids):
            return _Attempt(taken, place)
        options = [at + 1] * (is_full() and not is_done()) + [at] * (steps[at].or_more or not is_full())
        possible = [option for option in options if not steps[option].strict or taken[-1][-1] == place - 1]
        chosen = next(
            (option for option in possible if fits(steps[option].test, steps[option].where, row, option)), None
        )
        if chosen is None:
            if not is_done() and all(steps[option].strict for option in options):
                return _Attempt(taken, place)
        elif chosen == at:
            taken[-1].append(place)
        else:
            taken.append([place])
        if is_done() and not waits:
            return _Attempt(taken, place, True)
    return _Attempt(taken, matches=is_done())


def pattern(rows, steps, within, overlap, max_partial):
    """The matches, the time-outs and the late rows."""
    tests = [step.test for step in steps] + [test for step in steps for test, _ in step.forbids]
    rows, late = model.split_late([row for row in model.not_null(rows) if any(test(row.value) for test in tests)])
    matches, timed_out = [], []
    for own in model.by_key(rows).values():
        alive = []

        def settle(attempt, as_match, own=own, alive=alive):
            alive.remove(attempt)
            parts, first, last = _parts(steps, own, attempt.rows), attempt.rows[0][0], attempt.rows[-1][-1]
            if not as_match:
                timed_out.append(_released(own[first], parts[0]))
                return
            matches.append(_released(own[last], parts))
            if not overlap:
                alive[:] = [other for other in alive if other.rows[0][0] > last]

        for place, row in enumerate(own):
            while alive and row.time - own[alive[0].rows[0][0]].time >= within:
                settle(alive[0], alive[0].matches)
            if steps[0].test(row.value):
                alive.append(_attempt(steps, own, place, within))
            alive[:] = [attempt for attempt in alive if attempt.matches or attempt.ends_at != place]
            while finished := [attempt for attempt in alive if attempt.ends_at == place]:
                settle(finished[0], True)
            if len(alive) > max_partial:
                # It may have taken less by now than it would have in the end.
                alive[0].rows = [[taken for taken in alive[0].rows[0] if taken <= place]]
                settle(alive[0], False)
        while alive:
            settle(alive[0], alive[0].matches)
    return matches, timed_out, late


class Expiring:
    """A cell, a list and a map in one: a dict from a name to a value and the time of its writing."""

    def __init__(self, ttl):
        self.ttl, self.entries, self.time = ttl, {}, None

    def at(self, time):
        self.time = time
        self.entries = {name: entry for name, entry in self.entries.items() if time < entry[1] + self.ttl}
        return self

    def __setitem__(self, name, value):
        self.entries[name] = value, self.time

    def __len__(self):
        return len(self.entries)

    def __iter__(self):
        return iter([value for value, _ in self.entries.values()])

    def get(self):
        return next(iter(self), None)

    def set(self, value):
        self[None] = value

    def append(self, value):
        self[object()] = value

    def pop(self, name, default):
        return self.entries.pop(name, [default])[0]

    def items(self):
        return [(name, value) for name, (value, _) in self.entries.items()]

    def clear(self):
        self.entries = {}


class OneKey:
    """Stands in for `Context`, and plays one key's sorted rows and its timers to a processor."""

    def __init__(self, processor, rows, ttls):
        self.processor, self.timers, self.emitted = processor, {}, []
        self.states = {state: Expiring(ttl) for state, ttl in ttls.items()}
        for row in rows:
            self.fire_before(row.time)
            self.timestamp = self.watermark = self.reached = row.time
            processor.on_record(row.value, self)
        self.fire_before(math.inf)

    def fire_before(self, time):
        while due := sorted((at, name, reached) for name, (at, reached) in self.timers.items() if at < time):
            self.timestamp, name, reached = due[0]
            self.reached, self.watermark = max(reached, self.timestamp), max(reached, self.timestamp + 1)
            del self.timers[name]
            self.processor.on_timer(name, self)

    def state(self, state):
        return self.states[state].at(self.reached)

    def emit(self, value):
        self.emitted.append((value, self.timestamp))

    def set_timer(self, name, *, at):
        self.timers[name] = at, self.reached

    def cancel_timer(self, name):
        self.timers.pop(name, None)
