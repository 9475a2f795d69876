"""The rules of time, computed the slow and obvious way over whole lists. It shares no code with the engine."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from fractions import Fraction

from thalweg.dsl import Stats

NO_MARK = -math.inf


@dataclass(frozen=True)
class Row:
    key: object
    value: object
    time: int
    mark: float = NO_MARK
    origin: tuple = ("", -1, -1)
    """Topic, partition and place in it."""


@dataclass(frozen=True)
class Window:
    key: object
    start: int
    end: int
    time: int
    """The timestamp of its result."""
    rows: list
    """By time, then origin, then value as text."""


def read(sent, topic, out_of_order):
    """The rows that a source makes of what was sent to `topic`, each with its mark."""
    highest, offsets, rows = defaultdict(lambda: NO_MARK), defaultdict(int), []
    for record in sent:
        if record.topic.name == topic.name:
            partition = record.partition
            origin = (topic.name, partition, offsets[partition])
            rows.append(Row(record.key, record.value, record.time, highest[partition] - out_of_order, origin))
            offsets[partition] += 1
            if record.value is not None:
                highest[partition] = max(highest[partition], record.time)
    return rows


def mapped(rows, fn):
    return [replace(row, value=fn(row.value)) for row in rows]


def rekeyed(rows, fn):
    return [replace(row, key=fn(row.value)) for row in rows]


def not_null(rows):
    return [row for row in rows if row.key is not None and row.value is not None]


def split_late(rows, is_late=lambda row: row.time < row.mark):
    """The rows that a keyed step takes, and the late ones. Nulls are neither."""
    rows = not_null(rows)
    return [row for row in rows if not is_late(row)], [row for row in rows if is_late(row)]


def in_time_order(rows):
    return sorted(rows, key=lambda row: (row.time, row.origin, str(row.value)))


def by_key(rows):
    groups = defaultdict(list)
    for row in in_time_order(rows):
        groups[row.key].append(row)
    return groups


def hopping(rows, size, step, offset=0, lateness=0):
    """The windows and the late rows. So are `sliding` and `sessions`."""

    def starts(time):
        return [start for start in range(time - size + 1, time + 1) if (start - offset) % step == 0]

    rows, late = split_late(rows, lambda row: row.mark >= starts(row.time)[0] + size + lateness)
    windows = defaultdict(list)
    for row in in_time_order(rows):
        for start in starts(row.time):
            windows[row.key, start].append(row)
    return [Window(key, start, start + size, start + size - 1, held) for (key, start), held in windows.items()], late


def sliding(rows, size):
    rows, late = split_late(rows)
    windows = []
    for key, own in by_key(rows).items():
        for start in {row.time - size for row in own} | {row.time + 1 for row in own}:
            if held := [row for row in own if start <= row.time <= start + size]:
                windows.append(Window(key, start, start + size, start + size, held))
    return windows, late


def sessions(rows, gap):
    rows, late = split_late(rows)
    windows = []
    for key, own in by_key(rows).items():
        runs = [[own[0]]]
        for row in own[1:]:
            if row.time - runs[-1][-1].time > gap:
                runs.append([])
            runs[-1].append(row)
        windows += [Window(key, run[0].time, run[-1].time, run[-1].time + gap, run) for run in runs]
    return windows, late


def counted(rows, n):
    """Full windows of `n` rows of a key, in the order given."""
    waiting, windows = defaultdict(list), []
    for row in not_null(rows):
        waiting[row.key].append(row)
        if len(waiting[row.key]) == n:
            held = in_time_order(waiting.pop(row.key))
            windows.append(Window(row.key, held[0].time, held[-1].time, held[-1].time, held))
    return windows


def exact_sum(numbers):
    return type(numbers[0])(sum(map(Fraction, numbers)))


def stats(numbers):
    mean = float(sum(map(Fraction, numbers)) / len(numbers))
    return Stats(len(numbers), exact_sum(numbers), mean, min(numbers), max(numbers), numbers[0], numbers[-1])
