"""Loads Nexmark's topics, and measures one engine on one query."""

import hashlib
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

import msgspec

from benchmarks import backlog
from benchmarks.clicks import START
from benchmarks.cluster import Reader, Record
from benchmarks.nexmark import answers
from benchmarks.nexmark.events import Events, closing_events, generate
from benchmarks.nexmark.folder import Folder
from benchmarks.results import Outcome, Verdict
from benchmarks.rig import Case, Rig, with_closers


def drain(rig: Rig, case: Case[Events]) -> Outcome:
    source, side_input = load(rig, case)
    query = answers.QUERIES[case.job]
    expected = rig.answer(case, lambda events: query.expected(generate(events)))

    def judge_topic(reader: Reader) -> Verdict:
        return query.judge(expected, ((key, None if value == b"null" else value) for key, value in reader.messages))

    def judge_files(folder: Folder) -> Verdict:
        return query.judge(expected, answers.filed(folder.path))

    backlogs = {source: case.input}
    if case.job == "q10":
        to_files = backlog.Work(backlogs, lambda app: nullcontext(Folder(rig.files_of(app))), judge_files)
        return backlog.measure(rig, case, to_files)
    to_topic = backlog.Work(backlogs, partial(backlog.output_topic, rig, case), judge_topic, [side_input])
    return backlog.measure(rig, case, to_topic)


def load(rig: Rig, case: Case[Events]) -> tuple[str, str]:
    """Returns the topic of the events, and that of q13's side input."""
    events = case.input
    rig.cluster.load(events.name, events.partitions, with_closers(events), _records(events))
    rows = [
        Record(str(key), msgspec.json.encode({"key": key, "value": value}), START)
        for key, value in answers.SIDE_INPUT.items()
    ]
    side_input = f"nexmark-side-{hashlib.sha256(repr(rows).encode()).hexdigest()[:10]}"
    rig.cluster.load(side_input, events.partitions, len(rows), rows)
    return events.name, side_input


def _records(events: Events) -> Iterator[Record]:
    for number, event in enumerate(generate(events)):
        yield Record(None, msgspec.json.encode(event), event.date_time, number % events.partitions)
    for partition in range(events.partitions):
        for event in closing_events(events, partition):
            yield Record(None, msgspec.json.encode(event), event.date_time, partition)
