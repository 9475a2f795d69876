"""What `thalweg run` is pointed at. The BENCH_* variables say which job, and where."""

import os

from benchmarks.topologies import build

app = build(*(os.environ[f"BENCH_{name}"] for name in ("JOB", "APP", "INPUT", "SECOND_INPUT", "OUTPUT", "DATABASE")))
