"""Broker errors, named for the recovery that they need."""

from thalweg.core.errors import ThalwegError


class BrokerError(ThalwegError):
    pass


class UnavailableError(BrokerError):
    """No answer in time, or "not now". The call may have taken effect: repeat it unchanged."""


class AbortError(BrokerError):
    """What was written since the last commit cannot be committed. Abort, and replay from the last commit."""


class WriterLostError(BrokerError):
    """The writer is fenced or broken for good. Close it, open another, and trust only Kafka."""


class RejectedError(BrokerError):
    """Repeating cannot help: a wrong password, a missing ACL or topic, a record too large, a twin of this member."""


class OutOfRangeError(BrokerError):
    """A reader's position is no longer in the log."""

    def __init__(self, topic: str, partition: int) -> None:
        super().__init__(f"the position to read in {topic!r} partition {partition} is outside the log")
        self.topic = topic
        self.partition = partition
