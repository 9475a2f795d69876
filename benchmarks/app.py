"""What `thalweg run` is pointed at. The BENCH_* variables say which job, and where."""

import os

from benchmarks.nexmark.suite import QUERIES

job, name, source, second_source, output = (
    os.environ[f"BENCH_{setting}"] for setting in ("JOB", "APP", "INPUT", "SECOND_INPUT", "OUTPUT")
)

# Each suite's memory is measured without the other's modules.
if job in QUERIES:
    from benchmarks.nexmark import queries

    app = queries.build(job, name, source, second_source, output, os.environ["BENCH_FILES"])
else:
    from benchmarks import topologies

    app = topologies.build(job, name, source, second_source, output, os.environ["BENCH_DATABASE"])
