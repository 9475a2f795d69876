"""How two instances share the CPU that one backlog takes: an owner and its standby, or two owners with a hot key."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Final

import msgspec

from benchmarks.answers import JOBS
from benchmarks.clicks import CLOSING
from benchmarks.cluster import TIMEOUT, Reader
from benchmarks.group import Group
from benchmarks.results import Outcome, Verdict
from benchmarks.rig import Case, Rig, output_of, records_of

_REPORTED_WITHIN: Final = 1.5
"""Seconds after which a standby's metrics know of the last commit."""


def following(rig: Rig, case: Case) -> Outcome:
    """The input has one partition, so one instance only runs, and the other only follows."""
    with _pair(rig, case, standbys=1) as pair:
        group = pair.group
        follower, owner = sorted(group.members, key=lambda name: group.share(name).running)
        pair.answer_backlog()
        running = pair.cpu_us(owner)
        time.sleep(_REPORTED_WITHIN)
        group.wait_until("the standby to catch up", lambda: group.share(follower)[1:] == (1, 0))
        figures = {"cpu_us": running, "follow_cpu_us": pair.cpu_us(follower), "records": case.input.records}
    return Outcome(pair.verdict(), figures)


def busier_of_two(rig: Rig, case: Case) -> Outcome:
    """Each instance runs half of the slots."""
    with _pair(rig, case, standbys=0) as pair:
        pair.answer_backlog()
        each = [pair.cpu_us(name) for name in pair.group.members]
    figures = {"cpu_us": sum(each), "busier_share": 100 * max(each) / sum(each), "records": case.input.records}
    return Outcome(pair.verdict(), figures)


class _Pair:
    """Two instances that have shared out the slots of an empty input."""

    def __init__(self, rig: Rig, case: Case, source: str, group: Group, reader: Reader) -> None:
        self.group = group
        self._rig, self._case, self._source, self._reader = rig, case, source, reader
        self._cpu_before: dict[str, float] = {}

    def answer_backlog(self) -> None:
        # In one transaction, so that the input is a backlog from the moment at which any of it can be read.
        expected, source = self._rig.expected(self._case), self._source
        producer = self._rig.cluster.producer(50, {"transactional.id": source, "transaction.timeout.ms": 900_000})
        producer.init_transactions(TIMEOUT)
        producer.begin_transaction()
        for key, value, at, _ in records_of(self._case.input, msgspec.json.encode):
            producer.produce(source, value, key, timestamp=at)
        producer.flush(TIMEOUT)
        self._cpu_before = {name: running.cpu_seconds() for name, running in self.group.members.items()}
        producer.commit_transaction(TIMEOUT)

        def is_answered() -> bool:
            while self._reader.poll(0.01):
                pass
            closers = CLOSING.encode()
            return sum(not key.startswith(closers) for key, _ in self._reader.messages) >= len(expected)

        self.group.wait_until("the answer", is_answered)

    def cpu_us(self, name: str) -> float:
        """For each record, since the backlog appeared."""
        return 1e6 * (self.group.members[name].cpu_seconds() - self._cpu_before[name]) / self._case.input.records

    def verdict(self) -> Verdict:
        return JOBS[self._case.job].judge(self._rig.expected(self._case), self._reader.messages, updates_windows=False)


@contextmanager
def _pair(rig: Rig, case: Case, standbys: int) -> Iterator[_Pair]:
    with rig.fresh_app(case) as app:
        rig.cluster.create(source := f"{app}-clicks", case.input.partitions)
        with (
            closing(rig.cluster.reader(output_of(app), [0] * case.input.partitions)) as reader,
            Group(rig, case, app, [source], rig.commit_ms, standbys) as group,
        ):
            for name in "ab":
                group.start(name)
            group.settle()
            yield _Pair(rig, case, source, group, reader)
