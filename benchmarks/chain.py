"""A light load through three `group_by`s, with every engine at its defaults: its latency, and its cost when wide.

The clicks are in order, go to the partitions in turn, and are as far apart in event time as they are sent. So time
passes a window's end in every partition within a few clicks of that end.
"""

import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Final

import msgspec

from benchmarks.answers import JOBS, Answer, judge
from benchmarks.clicks import SECOND, START, Row, generate
from benchmarks.latency import percentiles
from benchmarks.live import Live, Sent, live
from benchmarks.results import Outcome, Verdict
from benchmarks.rig import Case, Rig

RATE: Final = 100
TRICKLE: Final = 5
WINDOW: Final = SECOND // 2
"""As in the job `chain-windows`."""


def row_latency(rig: Rig, case: Case, *, seconds: float) -> Outcome:
    """The case's clicks warm the engine up."""
    burst = case.input.records
    rows = _clicks(case, burst + round(RATE * seconds))
    records = _in_turn(case, rows)
    with live(rig, case, records[:burst], None) as run:
        run.wait_for(burst)
        start = run.send(records[burst:], RATE)
        run.wait_for(len(rows))
    due_after = ((msgspec.json.decode(value)["id"] - burst) / RATE for _, value in run.reader.messages)
    return Outcome(_judge_rows(rows, run), {"rate": RATE} | percentiles(start, due_after, run.arrivals, seconds))


def window_latency(rig: Rig, case: Case, *, seconds: float) -> Outcome:
    """Times each count from the end of its window."""
    burst = case.input.records
    rows = _clicks(case, burst + round(RATE * seconds))
    records = _in_turn(case, rows)

    def closed_by(clicks: int) -> Answer:
        reached = rows[clicks - case.input.partitions]["at"]
        windows = ((row["product"], row["at"] - row["at"] % WINDOW) for row in rows[:clicks])
        return dict(Counter[Hashable]((key, at, at + WINDOW) for key, at in windows if at + WINDOW <= reached))

    warming, expected = closed_by(burst), closed_by(len(rows))
    with live(rig, case, records[:burst], None) as run:
        run.wait_for(len(warming))
        start = run.send(records[burst:], RATE)
        run.wait_for(len(expected))
    due_after = ((msgspec.json.decode(value)["end"] - rows[burst]["at"]) / SECOND for _, value in run.reader.messages)
    verdict = judge(expected, JOBS["count"].entries(run.reader.messages), may_update=False)
    return Outcome(verdict, {"rate": RATE} | percentiles(start, due_after, run.arrivals, seconds))


def cost_at_rest(rig: Rig, case: Case, *, seconds: float) -> Outcome:
    """The share of a core that it takes with no input, and then with a trickle."""
    burst = case.input.records
    rows = _clicks(case, burst + round(TRICKLE * seconds))
    records = _in_turn(case, rows)
    with live(rig, case, records[:burst], None) as run:
        run.wait_for(burst)
        time.sleep(seconds)  # The partitions go idle, and say so through every shuffle.
        idle = run.running.cores_during(lambda: time.sleep(seconds))
        trickle = run.running.cores_during(lambda: run.send(records[burst:], TRICKLE))
        run.wait_for(len(rows))
    return Outcome(_judge_rows(rows, run), {"idle_cores": idle, "trickle_cores": trickle})


def cost_to_start(rig: Rig, case: Case) -> Outcome:
    """The CPU from joining the group until every empty slot runs. Python's own start would hide how that grows."""
    rows = _clicks(case, case.input.records)
    with live(rig, case, [], None) as run:
        worker = run.running
        rig.wait_until("slots to be assigned", lambda: "assigned slots" in worker.log(), [worker])
        before, slots = worker.cpu_seconds(), case.input.partitions
        rig.wait_until("every slot to run", lambda: worker.log().count("restored slot") >= slots, [worker])
        cpu = worker.cpu_seconds() - before
        run.send(_in_turn(case, rows), len(rows))
        run.wait_for(len(rows))
    return Outcome(_judge_rows(rows, run), {"start_cpu_s": cpu})


def _clicks(case: Case, count: int) -> list[Row]:
    rows = list(generate(replace(case.input, records=count)).rows())
    for row in rows:
        row["at"] = START + row["id"] * SECOND // RATE
    return rows


def _in_turn(case: Case, rows: list[Row]) -> list[Sent]:
    return [Sent(msgspec.json.encode(row), row["user"], row["id"] % case.input.partitions) for row in rows]


def _judge_rows(rows: list[Row], run: Live) -> Verdict:
    expected: Answer = {(row["product"], row["id"], row["product"], row["cents"]): 1 for row in rows}
    return JOBS["filter"].judge(expected, run.reader.messages, updates_windows=False)
