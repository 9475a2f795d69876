"""The errors that the benchmark raises itself."""


class BenchmarkError(Exception):
    """A run gave no figures. The others go on."""


class OutOfTimeError(BenchmarkError):
    """An engine was still at work on a backlog when the time limit came."""
