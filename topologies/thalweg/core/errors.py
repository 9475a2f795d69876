"""Errors that are shown to people. Each message names the cause and the remedy."""


class ThalwegError(Exception):
    """A failure that its message explains in full. The command prints it with no traceback and exits with 1."""


class RefusedError(ThalwegError):
    """The usage was wrong or a start was refused, and nothing was changed. The command exits with 2."""


class TopologyError(RefusedError):
    """The topology has a mistake. It is raised by the call that adds the faulty step, before anything runs."""


class FormatError(ThalwegError):
    """Stored bytes are damaged, or were written in a format version that this release does not know."""


class RecordError(ThalwegError):
    """A step failed on a record. If the user's own code raised, that exception is the `__cause__`."""


class BadRecordError(ValueError):
    """Says why a record cannot be used, when no code of the user's is at fault and a traceback would not help."""


class OutageError(ThalwegError):
    """A destination, or a service that a serde needs, is down. The worker waits for it, and blames no record."""
