"""A checkpoint: everything that one commit writes, as a value that nothing changes once it is cut."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from thalweg.broker.interface import Generation, GroupOffset, Partition
from thalweg.core.sizes import size_of
from thalweg.runtime.slot.outbox import Outgoing
from thalweg.runtime.slot.slot import SlotCheckpoint

_CHANGE_OVERHEAD: Final = 120
"""Bytes for a dict slot and the headers of an encoded key and value."""


@dataclass(frozen=True)
class Checkpoint:
    """What a worker has done since its last commit. It refers to no live slot, store or outbox."""

    outputs: Sequence[Outgoing]
    """The results and repartition frames that the outbox has not sent early."""
    slots: Sequence[SlotCheckpoint]
    offsets: Mapping[Partition, GroupOffset]
    """The offset of every input of those slots, or else of some slot. A commit with none would fence no zombie."""
    generation: Generation
    """The generation of the group under which the worker may write all this."""

    def state_bytes(self) -> int:
        """Returns the memory that its changes of state take."""
        stores = [changes for slot in self.slots for changes in slot.changes.values()]
        return sum(size_of([*each], [*each.values()], None) + _CHANGE_OVERHEAD * len(each) for each in stores)

    def partitions_written(self) -> int:
        """Returns about how many commit markers it costs the brokers."""
        outputs = {(each.topic, each.partition) for each in self.outputs}
        return len(outputs) + sum(len(slot.changes) + 1 for slot in self.slots)
