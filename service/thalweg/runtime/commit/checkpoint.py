"""A checkpoint: everything that one commit writes, as a value that nothing changes once it is cut."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from thalweg.broker.interface import Generation, GroupOffset, Partition
from thalweg.runtime.slot.outbox import Outgoing
from thalweg.runtime.slot.slot import SlotCheckpoint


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
