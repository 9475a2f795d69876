"""thalweg beside its peers, on a real broker. See docs/performance.md, and `python -m benchmarks --help`."""
