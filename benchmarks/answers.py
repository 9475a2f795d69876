"""What each job should give, by a batch computation that shares no code with any engine, and how a run compares."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

import msgspec

from benchmarks import schemas
from benchmarks.clicks import CLOSING, MINUTE, SECOND, Clicks, generate
from benchmarks.results import Verdict

Answer: TypeAlias = dict[Hashable, int]
"""A count for each window or key; or 1 for each record that should come out."""

Entry: TypeAlias = tuple[Hashable, int | None]
"""One result. `None` withdraws an earlier one."""

Message: TypeAlias = tuple[bytes, bytes]


@dataclass(frozen=True)
class Job:
    expected: Callable[[Clicks], Answer]
    entry: Callable[[str, Any], Entry]
    """From a result's key and decoded value."""
    decode: Callable[[bytes], Any] = msgspec.json.decode
    is_table: bool = False
    """Every engine may update such a job's results. Only some may update a window's."""

    def entries(self, messages: Iterable[Message]) -> Iterator[Entry]:
        closing = CLOSING.encode()
        return (self.entry(key.decode(), self.decode(data)) for key, data in messages if not key.startswith(closing))

    def judge(self, expected: Answer, messages: Iterable[Message], *, updates_windows: bool) -> Verdict:
        may_update = self.is_table or (updates_windows and self.entry is _window)
        return judge(expected, self.entries(messages), may_update=may_update)


def judge(expected: Answer, entries: Iterable[Entry], *, may_update: bool) -> Verdict:
    results = list(entries)
    latest = dict(results)
    if not may_update and len(latest) < len(results):
        return Verdict("wrong", f"{len(results) - len(latest):,} repeated")
    found = {name: count for name, count in latest.items() if count is not None}
    if found == expected:
        return Verdict("exact")
    if surplus := sum(count > expected.get(name, -1) for name, count in found.items()):
        return Verdict("wrong", f"{surplus:,} of {len(found):,} results")
    total = sum(expected.values())
    return Verdict("lossy", f"lost {100 * (total - sum(found.values())) / total:.3g}%")


def _windows(keys: list[str], times: list[int], minutes: int) -> Answer:
    """Counts in windows of that many minutes, one starting every minute."""
    counts: Answer = {}
    for (key, minute), count in Counter(zip(keys, (at // MINUTE for at in times), strict=True)).items():
        for first in range(minute - minutes + 1, minute + 1):
            window = key, first * MINUTE, (first + minutes) * MINUTE
            counts[window] = counts.get(window, 0) + count
    return counts


def _by_product(clicks: Clicks, minutes: int = 1) -> Answer:
    return _windows(generate(clicks).products, generate(clicks).times, minutes)


def _by_user(clicks: Clicks) -> Answer:
    return _windows(generate(clicks).users, generate(clicks).times, 1)


def _visits(clicks: Clicks) -> dict[str, list[tuple[int, int]]]:
    """Each user's times and ids."""
    columns = generate(clicks)
    visits = defaultdict(list)
    for number, (user, at) in enumerate(zip(columns.users, columns.times, strict=True)):
        visits[user].append((at, number))
    return visits


def _sessions(clicks: Clicks) -> Answer:
    sessions: Answer = {}
    for user, visits in _visits(clicks).items():
        times = sorted(at for at, _ in visits)
        first = 0
        for last, at in enumerate(times):
            if last + 1 == len(times) or times[last + 1] - at > 30 * SECOND:
                sessions[user, times[first], at] = last + 1 - first
                first = last + 1
    return sessions


def _pairs(clicks: Clicks) -> Answer:
    visits = _visits(clicks)
    return {
        (user, click, order): 1
        for user, orders in _visits(clicks.orders()).items()
        for ordered, order in orders
        for clicked, click in visits[user]
        if clicked <= ordered <= clicked + 10 * SECOND
    }


def _kept(clicks: Clicks, cheapest: int = 1000) -> Answer:
    columns = generate(clicks)
    rows = zip(columns.users, range(clicks.records), columns.products, columns.cents, strict=True)
    return {row: 1 for row in rows if row[3] >= cheapest}


def _totals(clicks: Clicks) -> Answer:
    return dict(Counter[Hashable](generate(clicks).users))


def _window(key: str, value: Any) -> Entry:
    return (key, value["start"], value["end"]), value["value"]


def _priced(key: str, value: Any) -> Entry:
    return (key, value["id"], value["product"], value["cents"]), 1


def _number(key: str, value: Any) -> Entry:
    return key, value


JOBS: Final = {
    "rekey": Job(_by_product, _window),
    "rekey-dataclass": Job(_by_product, _window),
    "rekey-pydantic": Job(_by_product, _window),
    "count": Job(_by_product, _window),
    "users": Job(_by_user, _window),
    "hop": Job(lambda clicks: _by_product(clicks, minutes=10), _window),
    "sessions": Job(_sessions, _window),
    "filter": Job(_kept, _priced),
    "deliver": Job(_kept, _priced),
    "avro": Job(_kept, _priced, schemas.decoder(schemas.PRICED)),
    "join": Job(_pairs, lambda key, pair: ((key, pair["click"], pair["order"]), 1)),
    "in-order": Job(lambda clicks: _kept(clicks, cheapest=0), _priced),
    "collect": Job(_by_user, _window),
    "consume": Job(lambda clicks: {"records": clicks.records}, _number),
    "totals": Job(_totals, _number, is_table=True),
    "exposed-totals": Job(_totals, _number, is_table=True),
    "profiles": Job(_totals, _number, is_table=True),
    "near-timers": Job(_totals, _number),
    "far-timers": Job(_totals, _number),
}
