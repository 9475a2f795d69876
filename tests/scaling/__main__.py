"""`python -m tests.scaling FIRST COUNT` runs more seeds of the random chains that are grown, rescaled and saved."""

import argparse
import logging
import sys
import traceback

from tests.scaling.test_chains import test_a_random_chain_with_random_changes

parser = argparse.ArgumentParser(prog="python -m tests.scaling")
parser.add_argument("first", type=int)
parser.add_argument("count", type=int)
asked, failed = parser.parse_args(), 0
logging.basicConfig(level=logging.INFO if asked.count == 1 else logging.ERROR)
for seed in range(asked.first, asked.first + asked.count):
    try:
        test_a_random_chain_with_random_changes(seed)
    except Exception:
        failed += 1
        print(f"seed {seed}: {traceback.format_exc(limit=None if asked.count == 1 else -2)}", flush=True)
print(f"{asked.count} seeds: {failed} failed")
sys.exit(bool(failed))
