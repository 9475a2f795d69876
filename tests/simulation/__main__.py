"""`python -m tests.simulation FIRST COUNT [GUARANTEE]` runs many seeds, or replays one with its log."""

import argparse
import logging
import os
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.world import simulate

_SEEDS_A_JOB = 50


def run(asked, seeds):
    logging.basicConfig(level=logging.DEBUG if asked.count == 1 else logging.ERROR)
    totals, began = Counter(), time.process_time()
    for seed in seeds:
        try:
            verdict, world = simulate(seed, asked.guarantee, churn=asked.churn)
        except Exception:
            totals["failed"] += 1
            print(f"seed {seed}: {traceback.format_exc(limit=None if asked.count == 1 else -2)}", flush=True)
            continue
        totals.update(records=len(world.scenario.sent), lost=verdict.lost, repeated=verdict.repeated)
        totals.update(world.moves())
        for (kind, _, _), times in world.faults.items():
            totals[kind] += times
        for (_, phase, *_), times in world.struck.items():
            totals[f"faults in {phase or 'other work'}"] += times
        totals["faults with work ahead of a commit"] += world.struck_in_flight.total()
        if verdict.wrong:
            totals["failed"] += 1
            print(f"seed {seed}, {world.layout.plan.app}: {verdict.wrong}", flush=True)
    totals["seconds"] = time.process_time() - began
    return totals


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("guarantee", nargs="?", default="exactly-once")
    parser.add_argument("--churn", action="store_true", help="a small app whose slots change hands often")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    asked = parser.parse_args()
    seeds, totals = range(asked.first, asked.first + asked.count), Counter()
    jobs = [seeds[start : start + _SEEDS_A_JOB] for start in range(0, len(seeds), _SEEDS_A_JOB)]
    with ProcessPoolExecutor(asked.processes) as pool:
        for each in (pool.map if len(jobs) > 1 else map)(partial(run, asked), jobs):
            totals.update(each)
    failed, each = totals.pop("failed", 0), 1000 * totals.pop("seconds") / asked.count
    print(f"{asked.count} seeds, {asked.guarantee}, {each:.0f} ms of CPU each: {failed} failed; {dict(totals)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
