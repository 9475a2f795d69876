"""What a restore must know of the cluster before it reads anything, and whether a slot's offsets agree with it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from thalweg.broker.interface import Broker, GroupOffset, Partition
from thalweg.core.errors import ThalwegError
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.progress import InputProgress, group_offset
from thalweg.runtime.formats.topic_io import Offsets


@dataclass(frozen=True)
class LogBounds:
    """Where some slots' inputs, changelogs and progress start and end, once their last owner's commit has ended."""

    group: str
    group_offsets: Mapping[Partition, GroupOffset]
    starts: Offsets
    ends: Offsets

    @classmethod
    def fetch(cls, broker: Broker, layout: Layout, slots: Collection[int], timeout: float) -> "LogBounds":
        """Asks the brokers, with as many requests for one slot as for all. Their order matters."""
        inputs = [partition for slot in slots for partition in layout.inputs(slot)]
        changelogs = [partition for slot in slots for partition in layout.changelogs(slot).values()]
        progress = [Partition(layout.names.progress, slot) for slot in slots]
        # This waits out a commit that the last owner has under way. Log ends read before it could miss that commit.
        group_offsets = broker.committed(layout.plan.app, inputs, timeout)
        starts = broker.start_offsets([*inputs, *changelogs, *progress], timeout)
        # High-water marks: the stable offset stops at any open transaction, and committed records may follow that.
        # Progress goes first, so that the other logs reach at least as far as it says.
        ends = broker.end_offsets(progress, timeout) | broker.end_offsets([*inputs, *changelogs], timeout)
        return cls(layout.plan.app, group_offsets, starts, ends)

    def check(self, partition: Partition, saved: InputProgress | None) -> None:
        """Raises if the slot cannot resume an input where its progress says."""
        where = f"{partition.topic!r} partition {partition.number}"
        start, end, found = self.starts[partition], self.ends[partition], self.group_offsets.get(partition)
        # The group's offset may lag the progress or have expired, but may not contradict it.
        if found is not None and (saved is None or found.offset != saved.offset):
            if found != group_offset(found.offset):
                back = f"Move it back to {saved.offset}, or delete it" if saved else "Delete it, or rename the app"
                raise ThalwegError(
                    f"the offset of group {self.group!r} in {where} was set to {found.offset} from outside, and the "
                    f"app's state does not match it. {back}; to start from another place, use `thalweg reset --to TIME`"
                )
            if saved is None or found.offset > saved.offset:
                raise ThalwegError(
                    f"the app {self.group!r} has committed offset {found.offset} in {where}, but its progress topic "
                    "has lost that commit. Run `thalweg reset` to compute everything again from the inputs"
                )
        if saved is not None and not start <= saved.offset <= end:
            deleted = "deleted before it was read (is its retention too short?)"
            raise ThalwegError(
                f"the app stands at offset {saved.offset} of {where}, which now holds offsets {start} to {end}. Input "
                f"was {deleted if saved.offset < start else 'lost by the brokers'}, so results would be wrong. Run "
                "`thalweg reset` to start again from what is there"
            )
