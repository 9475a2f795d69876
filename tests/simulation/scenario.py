"""What the simulation needs to know of an app, and the rules by which each kind of output is judged."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tests.simulation.ledger import OUT_OF_ORDER, Event, Verdict
from thalweg.broker.partitioner import partition_for
from thalweg.dsl import milliseconds

TIMED = {"event_time": lambda event: event.at, "out_of_order": milliseconds(OUT_OF_ORDER), "idle_after": None}


class Scenario:
    """One run's input for an app, and its batch answer. A record is a (topic, key, value)."""

    app = None
    inputs = ()
    outputs = ()
    churns = False
    """Whether its workers come and go often, and end by settling down rather than by a drain."""

    def __init__(self, rng, partitions):
        self.rng, self.partitions = rng, partitions
        self.sent = []
        self._numbers = Counter()

    def preloaded(self):
        """The records that are there before the app first starts."""
        return []

    def next_record(self):
        raise NotImplementedError

    def rules(self):
        """For each output topic, a rule that holds its batch answer."""
        raise NotImplementedError

    def judge(self, guarantee, got):
        rules = self.rules()
        assert rules.keys() == got.keys()
        wrong = [f"{name}: {fault}" for name, rule in rules.items() for fault in rule.faults(guarantee, got[name])]
        rows = [(Counter(rule.want), Counter(got[name])) for name, rule in rules.items() if isinstance(rule, Rows)]
        return Verdict(
            sum((want - had).total() for want, had in rows), sum((had - want).total() for want, had in rows), wrong
        )

    def event(self, topic, delays=(0, 0, 20, 150)):
        """A record that is numbered within its key. The longest of the usual delays can make it late."""
        key = self.rng.choice("abcde")
        number, at = self._numbers[topic.name, key], 1000 + 12 * len(self.sent) - self.rng.choice(delays)
        self._numbers[topic.name, key] += 1
        return topic, key, Event(key, number, at)

    def sent_to(self, wanted):
        return [(key, value) for topic, key, value in self.sent if topic is wanted]

    def watermarked(self, topic):
        """Each event of a topic, with its partition's watermark from just before it."""
        highest = Counter()
        for key, event in self.sent_to(topic):
            partition = partition_for(key.encode(), self.partitions)
            yield event, highest[partition] - OUT_OF_ORDER
            highest[partition] = max(highest[partition], event.at)


class Rows(NamedTuple):
    """Distinct results that no shuffle of state lies before, so no guarantee lets a wrong one out."""

    want: list
    in_order: bool = False

    def faults(self, guarantee, got):
        want, had = Counter(self.want), Counter(got)
        if invented := had.keys() - want.keys():
            yield f"invented {sorted(invented, key=repr)[:3]}"
        if guarantee != "at-most-once" and (lost := want - had):
            yield f"lost {list(lost)[:3]}"
        if guarantee != "at-least-once" and (repeated := had - want):
            yield f"repeated {list(repeated)[:3]}"
        if guarantee == "exactly-once" and self.in_order and by_key(got) != by_key(self.want):
            yield "a key's results are out of order"


class Changes(NamedTuple):
    """The changes of a table that is fed with no shuffle. It may skip any value but a key's last."""

    history: list
    """Every value that a key may have on the way, with its final one last."""

    def faults(self, guarantee, got):
        final = present(self.history)
        if invented := set(got) - set(self.history):
            yield f"invented {sorted(invented, key=repr)[:3]}"
        if guarantee == "exactly-once" and present(got) != final:
            yield f"ends as {present(got)}, not {final}"
        # Without transactions nothing fences a zombie's output, so its repeat may be the last in the topic.
        if guarantee == "at-least-once" and (lost := final.items() - set(got)):
            yield f"lost {sorted(lost)[:3]}"


@dataclass
class Counts:
    """Counts that only grow, after a shuffle. Without transactions, a record may count twice or not at all."""

    want: list
    measure: Callable = lambda key, count: (key, count)
    """Gives what a result counts, and how many."""
    every_result: bool = False
    """Whether `want` has every result, and not only the last for what it counts."""

    def faults(self, guarantee, got):
        want, had = self._highest(self.want), self._highest(got)
        if guarantee != "at-most-once" and want - had:
            yield f"counts too few of {list(want - had)[:3]}"
        if guarantee != "at-least-once" and had - want:
            yield f"counts too many of {list(had - want)[:3]}"
        if guarantee == "exactly-once" and self.every_result:
            yield from Rows(self.want).faults(guarantee, got)

    def _highest(self, rows):
        counts = Counter()
        for place, count in (self.measure(*row) for row in rows):
            counts[place] = max(counts[place], count)
        return counts


class Totals(NamedTuple):
    """A regrouped table whose rows also leave groups. A move that is lost or repeated can put a total either way."""

    want: dict
    groups: set

    def faults(self, guarantee, got):
        if invented := dict(got).keys() - self.groups:
            yield f"invented {sorted(invented)}"
        if guarantee == "exactly-once" and present(got) != self.want:
            yield f"ends as {present(got)}, not {self.want}"


def window_count(key, window):
    return (key, window.start), window.value


def present(changes):
    return {key: value for key, value in dict(changes).items() if value is not None}


def by_key(rows):
    found = defaultdict(list)
    for key, value in rows:
        found[key].append(value)
    return found
