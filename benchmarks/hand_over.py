"""Pauses: the longest that any partition of the output is silent while instances come and go under a steady load.

The job counts clicks by user, and emits only counts above one. Its state is built from an input that has each user
once. The load then clicks for users from all over that state, so every click has a result, which shows its count.
"""

import random
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from typing import Final

import msgspec

from benchmarks.answers import Answer, Message, judge
from benchmarks.backlog import every
from benchmarks.clicks import START, Row, user_name
from benchmarks.cluster import Reader, flush
from benchmarks.errors import BenchmarkError
from benchmarks.group import Group
from benchmarks.restore import SLOWER_TO_BUILD
from benchmarks.results import Outcome, Verdict
from benchmarks.rig import LIVE_COMMIT_MS, Case, Rig, output_of, with_closers

RATE: Final = 2000
STRIDE: Final = 1_000_003
"""A prime, so that the load reaches every user before it comes back to any."""
CALM: Final = 2.0
"""The seconds for which the output is still watched once the group has settled."""
_CLOSING_TIME: Final = 0.3
"""Enough for a commit that Kafka has already been asked for to end."""


def prepare(rig: Rig, case: Case) -> None:
    with _pair(rig, case):
        pass


def pauses(rig: Rig, case: Case) -> Outcome:
    """Takes two instances through a scale-out, a scale-in, a rolling restart and a kill."""
    output, partitions = output_of(_app(case)), case.input.partitions
    with _pair(rig, case) as group, closing(rig.cluster.reader(output, rig.cluster.ends(output, partitions))) as reader:

        def scale_out() -> None:
            rig.wipe_disk(f"{_app(case)}/c")
            group.start("c")

        def roll() -> None:
            for name in "ab":
                group.stop(name)
                group.start(name)
                group.settle()

        events: dict[str, Callable[[], object]] = {
            "steady_s": lambda: None,
            "out_s": scale_out,
            "in_s": lambda: group.stop("c"),
            "roll_s": roll,
            "kill_s": lambda: _kill_in_a_transaction(rig, case, group, "b"),
        }
        load, heard, spans = _Load(rig, case), _Heard(reader), {}
        with every(0.0, heard.poll) as check_reading:
            with every(0.005, load.send) as check_sending:
                time.sleep(CALM)
                for figure, event in events.items():
                    began = time.monotonic()
                    event()
                    group.settle()
                    group.wait_until("every partition to speak", heard.from_now_on())
                    time.sleep(CALM)
                    spans[figure] = began, time.monotonic()
                    check_reading()
                    check_sending()
            flush(load.producer)
            _wait_for_input(rig, case, group)
        reader.catch_up()
    figures = {figure: longest_silence(heard.times, *span) for figure, span in spans.items()}
    verdict = judge_counts(load.expected(), reader.messages)
    return Outcome(verdict, figures | {"rate": RATE, "records": case.input.records})


def longest_silence(times: Iterable[Sequence[float]], began: float, ended: float) -> float:
    """The longest gap that ends in a span, or is still open at its end, given when each partition was heard from."""
    gaps = (gap for heard in times for gap in pairwise([*(at for at in heard if at < ended), ended]))
    return max(end - start for start, end in gaps if end > began)


def judge_counts(expected: Answer, messages: Iterable[Message]) -> Verdict:
    """An engine may skip a count that a later one replaces. It may never give one twice, or go back."""
    counts: dict[str, int] = {}
    repeated = 0
    for key, value in messages:
        repeated += int(value) <= counts.get(key.decode(), 0)
        counts[key.decode()] = int(value)
    if repeated:
        return Verdict("wrong", f"{repeated:,} repeated")
    return judge(expected, counts.items(), may_update=False)


def _app(case: Case) -> str:
    """The same in every run, so that the state is built only once on a broker."""
    return f"hand-over-{case.engine}-{case.input.name}"


def _live(case: Case) -> str:
    return f"{_app(case)}-live"


@contextmanager
def _pair(rig: Rig, case: Case) -> Iterator[Group]:
    """Two instances that have read all their input, and have settled."""
    app = _app(case)
    for topic in {_live(case), output_of(app)} - rig.cluster.topics():
        rig.cluster.create(topic, case.input.partitions)
    with Group(rig, case, app, [rig.topic(case.input), _live(case)], LIVE_COMMIT_MS) as group:
        for name in "ab":
            group.start(name)
        _wait_for_input(rig, case, group, patience=SLOWER_TO_BUILD)
        group.settle()
        yield group
        # So that their disks serve the next round.
        for name in list(group.members):
            with suppress(BenchmarkError):
                group.stop(name)


def _wait_for_input(rig: Rig, case: Case, group: Group, patience: float = 1.0) -> None:
    partitions = case.input.partitions
    total = with_closers(case.input) + sum(rig.cluster.ends(_live(case), partitions))
    with rig.cluster.progress(_app(case), [rig.topic(case.input), _live(case)], partitions) as committed:
        group.wait_until("the input to be read", lambda: committed() == total, patience=patience)


def _kill_in_a_transaction(rig: Rig, case: Case, group: Group, name: str) -> None:
    """The worst moment, since readers then wait until that transaction is ended. It is found by freezing the victim."""
    output, partitions, victim = output_of(_app(case)), case.input.partitions, group.members[name]

    def holds_one_open() -> bool:
        time.sleep(random.uniform(0, LIVE_COMMIT_MS / 1000))
        victim.signal(signal.SIGSTOP)
        written = rig.cluster.ends(output, partitions, committed=False)
        time.sleep(_CLOSING_TIME)
        if any(map(int.__lt__, rig.cluster.ends(output, partitions), written)):
            return True
        victim.signal(signal.SIGCONT)
        return False

    group.wait_until("an open transaction", holds_one_open)
    group.members.pop(name).kill()


class _Load:
    """Clicks at a steady rate. Click number n, counted over all runs, has a user and a count that follow from n."""

    def __init__(self, rig: Rig, case: Case) -> None:
        self.producer = rig.cluster.producer()
        self._topic, self._users = _live(case), case.input.users
        self._first = self._next = sum(rig.cluster.ends(self._topic, case.input.partitions))
        self._began = time.monotonic()

    def send(self) -> None:
        due = self._first + int((time.monotonic() - self._began) * RATE)
        for number in range(self._next, due):
            click = Row(id=number, user=self._user(number), product="", page="", cents=0, at=START)
            self.producer.produce(self._topic, msgspec.json.encode(click), click["user"])
        self._next = due
        self.producer.poll(0)

    def expected(self) -> Answer:
        return {self._user(number): 2 + number // self._users for number in range(self._first, self._next)}

    def _user(self, number: int) -> str:
        return user_name(number * STRIDE % self._users)


class _Heard:
    """When a reader of committed records got something from each partition."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.times = [[time.monotonic()] for _ in reader.last_results]

    def poll(self) -> None:
        before = list(self._reader.last_results)
        self._reader.poll(0.01)
        for times, was, now in zip(self.times, before, self._reader.last_results, strict=True):
            if now != was:
                times.append(time.monotonic())

    def from_now_on(self) -> Callable[[], bool]:
        """Returns a function that says whether every partition has been heard from since this call."""
        now = time.monotonic()
        return lambda: all(times[-1] > now for times in self.times)
