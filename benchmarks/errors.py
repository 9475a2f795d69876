"""The one error that the benchmark raises itself."""


class BenchmarkError(Exception):
    """A run gave no figures. The others go on."""
