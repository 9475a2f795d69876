"""An app in which no fault can hide, and the oracle that judges what it wrote.

Each key's records are numbered, and folded into a hash that depends on their order, so a loss and a repeat cannot
cancel. The same fold runs before and after a shuffle. A window and a wall-clock timer cover what time releases.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from thalweg.broker.partitioner import partition_for
from thalweg.dsl import Processor, Topic, Topology, Tumbling, ValueState, Windowed, milliseconds

WINDOW = 100
OUT_OF_ORDER = 30


@dataclass(frozen=True)
class Event:
    key: str
    number: int
    at: int


@dataclass(frozen=True)
class Ledger:
    count: int = 0
    hash: int = 0


def fold(ledger, event):
    return Ledger(ledger.count + 1, (ledger.hash * 1_000_003 + event.number + 1) % (2**61 - 1))


class Book(Processor[str, Event, Ledger]):
    """Unlike a table, it shows every state that a ledger goes through."""

    ledger = ValueState("ledger", Ledger)

    def on_record(self, event, ctx):
        cell = ctx.state(self.ledger)
        cell.set(ledger := fold(cell.get() or Ledger(), event))
        ctx.emit(ledger)


class Remind(Processor[str, Event, int]):
    """Its output comes in transactions that consume no input."""

    def on_record(self, event, ctx):
        ctx.set_timer(str(event.number), at=ctx.now + 1500, wall_clock=True)

    def on_timer(self, name, ctx):
        ctx.emit(int(name))


EVENTS = Topic("events", key=str, value=Event)
OUTPUTS = {
    "ledgers": Topic("ledgers", key=str, value=Ledger),
    "moved": Topic("moved", key=str, value=int),
    "moved-ledgers": Topic("moved-ledgers", key=str, value=Ledger),
    "windows": Topic("windows", key=str, value=Windowed[int]),
    "late": Topic("late", key=str, value=Event),
    "reminders": Topic("reminders", key=str, value=int),
}

app = Topology("ledger")
events = app.stream(EVENTS, event_time=lambda event: event.at, out_of_order=milliseconds(OUT_OF_ORDER), idle_after=None)
events.process(Book(), name="ledger").to(OUTPUTS["ledgers"])
events.process(Remind(), name="remind").to(OUTPUTS["reminders"])
moved = events.group_by(lambda event: f"moved-{event.key}", key=str, name="move")
moved.map(lambda event: event.number).to(OUTPUTS["moved"])
moved.process(Book(), name="moved-ledger").to(OUTPUTS["moved-ledgers"])
windows = (
    moved.group_by(lambda event: str(event.number % 2), key=str, name="parity")
    .window(Tumbling(milliseconds(WINDOW)))
    .count(name="window")
)
windows.to(OUTPUTS["windows"])
windows.late.to(OUTPUTS["late"])


class Verdict(NamedTuple):
    lost: int
    repeated: int
    wrong: list[str]


def expected(sent, partitions):
    """Every output as a list of (key, value), by plain batch computation."""
    outputs = {name: [] for name in OUTPUTS}
    ledgers, highest, counts = defaultdict(Ledger), {}, Counter()
    for event in sent:
        ledgers[event.key] = fold(ledgers[event.key], event)
        outputs["ledgers"].append((event.key, ledgers[event.key]))
        outputs["moved-ledgers"].append((f"moved-{event.key}", ledgers[event.key]))
        outputs["moved"].append((f"moved-{event.key}", event.number))
        outputs["reminders"].append((event.key, event.number))
        partition, start = partition_for(event.key.encode(), partitions), event.at // WINDOW * WINDOW
        if highest.get(partition, 0) - OUT_OF_ORDER >= start + WINDOW:
            outputs["late"].append((str(event.number % 2), event))
        else:
            counts[str(event.number % 2), start] += 1
        highest[partition] = max(highest.get(partition, 0), event.at)
    outputs["windows"] = [(key, Windowed(start, start + WINDOW, count)) for (key, start), count in counts.items()]
    return outputs


def judge(guarantee, want, got):
    lost = {name: Counter(want[name]) - Counter(got[name]) for name in OUTPUTS}
    twice = {name: [row for row, times in Counter(got[name]).items() if times > 1] for name in OUTPUTS}
    wrong = []
    if guarantee == "exactly-once":
        for name in OUTPUTS:
            in_order = name in ("ledgers", "moved", "moved-ledgers")
            if (
                lost[name]
                or len(got[name]) != len(want[name])
                or (in_order and _by_key(got[name]) != _by_key(want[name]))
            ):
                wrong.append(f"{name}: lost {list(lost[name])[:3]}, repeated {twice[name][:3]}")
    elif guarantee == "at-least-once":
        wrong += [
            f"{name}: lost {list(lost[name])[:3]}" for name in ("ledgers", "moved", "late", "reminders") if lost[name]
        ]
        wrong += [f"{name} counts too few" for name in ("windows", "moved-ledgers") if _short(name, want, got)]
    else:
        wrong += [f"{name}: repeated {twice[name][:3]}" for name in OUTPUTS if twice[name]]
        if len({(key, window.start) for key, window in got["windows"]}) < len(got["windows"]):
            wrong.append("a window was emitted twice")
        wrong += [f"{name} counts too many" for name in ("windows", "moved-ledgers") if _short(name, got, want)]
    # Whatever becomes of the outputs, the state that a source feeds directly stays exact.
    if set(got["ledgers"]) - set(want["ledgers"]):
        wrong.append("a ledger went through a state that no prefix of its input gives")
    return Verdict(lost["moved"].total() + lost["ledgers"].total(), len(twice["moved"] + twice["ledgers"]), wrong)


def _by_key(rows):
    return sorted(rows, key=lambda row: row[0])


def _short(name, bound, rows):
    """Whether the highest count of some key or window is lower in `rows` than in `bound`."""

    def highest(outputs):
        counts = Counter()
        for key, value in outputs[name]:
            place, count = ((key, value.start), value.value) if name == "windows" else (key, value.count)
            counts[place] = max(counts[place], count)
        return counts

    return bool(highest(bound) - highest(rows))
