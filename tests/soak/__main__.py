"""`python -m tests.soak`: three instances with standbys, under a steady load and random faults."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.faults.rig import LedgerRig
from tests.soak import gauges
from tests.soak.chaos import MEMORY_MIB, Chaos
from tests.support.mortal_kafka import MortalKafka

WARM_AFTER_MINUTES = 15


def soak(folder, minutes, seed, rate):
    """Gives what went wrong."""
    with MortalKafka() as kafka, LedgerRig(folder, kafka.address, partitions=6, keys=1000, seed=seed) as rig:
        chaos = Chaos(rig, kafka, seed)
        rig.wait_for_members(3, standbys=1)
        survivor = chaos.instances["survivor"].popen.pid
        with rig.load(rate), gauges.sampling(rig, survivor, folder / "survivor") as samples:
            began = time.monotonic()
            while (seconds := time.monotonic() - began) < 60 * minutes:
                chaos.strike()
        figures = gauges.thirds(samples, seconds)
        print(f"\n{kafka.version}, seed {seed}: {len(rig.sent):,} records in {seconds / 60:.1f} minutes")
        print(f"{chaos.faults.total()} faults:", ", ".join(f"{name} {n}" for name, n in chaos.faults.most_common()))
        print(f"Median (highest) in each third of the run, from {len(samples)} samples:")
        for name, parts in figures.items():
            print(f"  {name:20}", *(f"{f'{middle:,.1f} ({top:,.1f})':>22}" for middle, top in parts), flush=True)
        level, since = gauges.settling(samples, seconds)
        print(f"Memory settles at {level:.0f} MiB of {MEMORY_MIB}; it was within 5% by minute {since / 60:.1f}")
        rig.wait_for_members(3, standbys=1)
        verdict = rig.finish(*chaos.instances.values())
        print(f"{verdict.lost} lost, {verdict.repeated} repeated, {len(verdict.wrong)} outputs wrong or out of order")
    if minutes < WARM_AFTER_MINUTES:
        print(f"Flatness is not judged: caches are still filling in a run of under {WARM_AFTER_MINUTES} minutes.")
        return verdict.wrong
    return verdict.wrong + [f"not flat: {name}" for name in gauges.growing(figures)]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1, help="chooses the records and the faults, but not their timing")
    parser.add_argument("--rate", type=int, default=200, help="records a second")
    given = parser.parse_args()
    # The instances run in sessions of their own, so they end only if this process unwinds.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="thalweg-soak-"))
    print(f"The instances' logs are in {folder}, which is kept if the soak fails.", flush=True)
    if wrong := soak(folder, given.minutes, given.seed, given.rate):
        sys.exit("\n".join(wrong))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
