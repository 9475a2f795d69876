"""Recovery: how long after its start an engine answers from state that it first had to restore.

The job counts clicks by user, and emits only counts above one. The input has each user once. So a probe, which is a
second click for users from all over the input, is answered with twos only by an engine that has its state back.
"""

import time
from contextlib import closing
from dataclasses import replace
from typing import Final

import msgspec

from benchmarks.answers import judge
from benchmarks.clicks import START, Row, user_name
from benchmarks.cluster import flush
from benchmarks.errors import BenchmarkError
from benchmarks.results import Outcome, Verdict
from benchmarks.rig import LIVE_COMMIT_MS, Case, Rig, output_of, with_closers

PROBED: Final = 200
FEW_KEYS: Final = 10_000
SLOWER_TO_BUILD: Final = 10


def prepare(rig: Rig, case: Case) -> None:
    for each in (_with_few_keys(case), case):
        build(rig, each)


def restore(rig: Rig, case: Case, *, then_kill: bool) -> Outcome:
    """Start-up is the time that the same job takes with few keys, and is left out."""
    prepare(rig, case)
    starts = {"startup_s": _with_few_keys(case), "empty_s": case} | ({"kept_s": case} if then_kill else {})
    seconds = {}
    for figure, each in starts.items():
        if figure != "kept_s":
            rig.wipe_disk(app_of(each))
        seconds[figure], verdict = probe(rig, each)
        if verdict.kind != "exact":
            return Outcome(verdict)
    startup = seconds.pop("startup_s")
    net = {figure: max(taken - startup, 0.0) for figure, taken in seconds.items()}
    return Outcome(verdict, net | {"startup_s": startup, "records": case.input.records})


def _with_few_keys(case: Case) -> Case:
    return replace(case, input=replace(case.input, records=FEW_KEYS, users=FEW_KEYS))


def app_of(case: Case) -> str:
    """The same in every run, so that a broker that is kept needs the state built only once."""
    return f"{case.job}-{case.engine}-{case.input.name}"


def _probes(case: Case) -> str:
    return f"{app_of(case)}-probes"


def inputs_of(rig: Rig, case: Case) -> list[str]:
    return [rig.topic(case.input), _probes(case)]


def build(rig: Rig, case: Case) -> None:
    app, source = app_of(case), rig.topic(case.input)
    total = with_closers(case.input)
    for topic in {_probes(case), output_of(app)} - rig.cluster.topics():
        rig.cluster.create(topic, case.input.partitions)
    with rig.cluster.progress(app, [source], case.input.partitions) as committed:
        if committed() == total:
            return
        deadline = time.monotonic() + SLOWER_TO_BUILD * rig.time_limit
        with rig.start(case, app, [source, _probes(case)], rig.commit_ms) as running:
            while committed() < total:
                running.check()
                if time.monotonic() > deadline:
                    raise BenchmarkError("out of time while building the state")
                time.sleep(0.2)


def _send_probe(rig: Rig, case: Case) -> list[str]:
    """Returns the users, none of whom an earlier probe has had."""
    earlier = sum(rig.cluster.ends(_probes(case), case.input.partitions)) // PROBED
    stride = case.input.users // PROBED
    if earlier >= stride:
        raise BenchmarkError("every key has been probed; start a new broker")
    users = [user_name(case.input.users - 1 - earlier - stride * number) for number in range(PROBED)]
    producer = rig.cluster.producer()
    for user in users:
        click = Row(id=0, user=user, product="", page="", cents=0, at=START)
        producer.produce(_probes(case), msgspec.json.encode(click), user)
    flush(producer)
    return users


def probe(rig: Rig, case: Case, *, gently: bool = False) -> tuple[float, Verdict]:
    """Starts the engine with a probe waiting, and ends it, with SIGKILL unless `gently`, once it has answered."""
    app = app_of(case)
    inputs = inputs_of(rig, case)
    users = _send_probe(rig, case)
    unanswered = {user.encode() for user in users}
    with (
        closing(rig.cluster.reader(output_of(app), rig.cluster.ends(output_of(app), case.input.partitions))) as reader,
        rig.start(case, app, inputs, LIVE_COMMIT_MS) as running,
    ):
        start = time.monotonic()
        while unanswered:
            running.check()
            if time.monotonic() - start > rig.time_limit:
                raise BenchmarkError(f"{len(unanswered)} of {PROBED} keys were not back in {rig.time_limit:g} s")
            if reader.poll(0.02):
                unanswered -= {key for key, _ in reader.messages}
        seconds = time.monotonic() - start
        if gently:
            running.interrupt()
    # The probe of a run that failed may be answered now, too.
    answers = ((key.decode(), int(value)) for key, value in reader.messages if key.decode() in users)
    return seconds, judge(dict.fromkeys(users, 2), answers, may_update=False)
