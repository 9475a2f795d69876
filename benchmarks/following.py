"""The CPU that it takes to follow a slot as its standby, beside the CPU that it takes to run that slot."""

import time
from contextlib import closing
from typing import Final

import msgspec

from benchmarks.answers import JOBS
from benchmarks.clicks import CLOSING, closing_rows, generate
from benchmarks.cluster import TIMEOUT
from benchmarks.group import Group
from benchmarks.results import Outcome
from benchmarks.rig import Case, Rig, output_of

_REPORTED_WITHIN: Final = 1.5
"""Seconds after which a standby's metrics know of the last commit."""


def beside_running(rig: Rig, case: Case) -> Outcome:
    """The input has one partition, so one instance only runs, and the other only follows."""
    expected = rig.expected(case)
    rows = [*generate(case.input).rows(), *closing_rows(case.input, 0)]
    with rig.fresh_app(case) as app:
        rig.cluster.create(source := f"{app}-clicks", 1)
        with (
            closing(rig.cluster.reader(output_of(app), [0])) as reader,
            Group(rig, case, app, [source], rig.commit_ms) as group,
        ):
            for name in "ab":
                group.start(name)
            group.settle()
            follower, owner = sorted("ab", key=lambda name: group.share(name).running)
            # In one transaction, so that the input is a backlog from the moment at which any of it can be read.
            producer = rig.cluster.producer(50, {"transactional.id": source, "transaction.timeout.ms": 900_000})
            producer.init_transactions(TIMEOUT)
            producer.begin_transaction()
            for row in rows:
                producer.produce(source, msgspec.json.encode(row), row["user"], timestamp=row["at"])
            producer.flush(TIMEOUT)
            before = {name: running.cpu_seconds() for name, running in group.members.items()}
            producer.commit_transaction(TIMEOUT)

            def is_answered() -> bool:
                while reader.poll(0.01):
                    pass
                closers = CLOSING.encode()
                return sum(not key.startswith(closers) for key, _ in reader.messages) >= len(expected)

            group.wait_until("the answer", is_answered)
            running = group.members[owner].cpu_seconds() - before[owner]
            time.sleep(_REPORTED_WITHIN)
            group.wait_until("the standby to catch up", lambda: group.share(follower)[1:] == (1, 0))
            following = group.members[follower].cpu_seconds() - before[follower]
    records = case.input.records
    figures = {"cpu_us": 1e6 * running / records, "follow_cpu_us": 1e6 * following / records, "records": records}
    return Outcome(JOBS[case.job].judge(expected, reader.messages, updates_windows=False), figures)
