"""The restore of one slot: its last progress, and then the tails of its changelogs."""

from collections.abc import Callable, Generator
from typing import TypeAlias

from msgspec.structs import replace

from thalweg.broker.interface import Partition
from thalweg.core.watermarks import NO_WATERMARK, Watermark, WatermarkStatus
from thalweg.runtime.deployment.growth import SWITCHING_TIME
from thalweg.runtime.formats.progress import InputProgress, Progress, input_key, last_progress
from thalweg.runtime.formats.topic_io import LogReader
from thalweg.runtime.restore.audit import StoreAudit
from thalweg.runtime.restore.bounds import LogBounds
from thalweg.runtime.restore.follower import ChangelogFollower
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.slot import Committed, Restored

Gate: TypeAlias = Callable[[int, list[str], int], bool]
"""Is given a slot, its heirs, and the end of its progress partition. Returns whether the slot is this worker's."""


class SlotRestore:
    """One attempt to bring a slot to its last commit. It waits for `begin`, and then does a little at each `step`."""

    def __init__(self, number: int, services: Services, logs: LogReader, admit: Gate, *, is_retry: bool) -> None:
        self.number = number
        self.is_retry = is_retry
        """Whether the attempt before this one ended in an error."""
        self.began = services.clock.elapsed()
        self.doing = "waiting for the brokers, or for the last owner's transaction to end"
        self.follower = ChangelogFollower(number, services, logs)
        self.audit = StoreAudit(number, services, logs)
        self.unanswered = 0
        """How many requests for its bounds have timed out."""
        self.ask_at = 0.0
        self._layout = services.layout
        self._clock = services.clock
        self._logs = logs
        self._admit = admit
        self._steps: Generator[None, None, Restored] | None = None

    @property
    def has_begun(self) -> bool:
        return self._steps is not None

    def put_off(self, until: float) -> None:
        self.unanswered, self.ask_at = self.unanswered + 1, until

    def begin(self, bounds: LogBounds) -> None:
        self.doing, self._steps = "reading its progress", self._restore(bounds)

    def step(self) -> Restored | None:
        """Applies what has been fetched for it. Returns what the slot starts from, once that is complete."""
        try:
            return None if self._steps is None else next(self._steps)
        except StopIteration as finished:
            restored: Restored = finished.value
            return restored

    def _restore(self, bounds: LogBounds) -> Generator[None, None, Restored]:
        progress_log, progress = Partition(self._layout.names.progress, self.number), Progress()
        for found in last_progress(self._logs, bounds.starts, {progress_log: bounds.ends[progress_log]}):
            if found is None:
                yield
            else:
                _, progress = found
        self.doing = "waiting to learn whether it is this worker's"
        while not self._admit(self.number, progress.heirs, bounds.ends[progress_log]):
            yield
        progress = self._with_every_input(progress, bounds)
        self.doing = "restoring its stores"
        stores, repairs = yield from self.follower.follow(bounds, progress.changelog_ends)
        self.doing = "checking its stores"
        progress = replace(progress, placed=(yield from self.audit.placement(stores, progress)))
        yield from self.audit.deletions(stores, progress, bounds)
        logs = (progress_log, *self._layout.changelogs(self.number).values())
        return Restored(stores, Committed(progress, {log: bounds.ends[log] for log in logs}), bounds.ends, repairs)

    def _with_every_input(self, progress: Progress, bounds: LogBounds) -> Progress:
        """Checks the saved offset of each input, and gives a new input its first."""
        layout, inputs = self._layout, dict(progress.inputs)
        for partition, step in layout.inputs(self.number).items():
            bounds.check(partition, inputs.get(key := input_key(partition, self.number)))
            if key in inputs:
                continue
            first = InputProgress(bounds.starts[partition])
            if partition.topic in progress.inputs:
                # The topic has gained it since the last commit, so none of it may be missing.
                bounds.check(partition, first := InputProgress(0))
            elif step in layout.plan.sources and layout.plan.sources[step].start == "latest":
                first = InputProgress(bounds.ends[partition])
            if older := layout.older_partitions(step, partition):
                # Its keys may have been in any of those, so time stands for them where it stood in the slowest.
                saved = {each.number: inputs[input_key(each, self.number)] for each in older}
                time = min(at.watermarks.get(number, NO_WATERMARK).time for number, at in saved.items())
                first = replace(
                    first,
                    watermarks={partition.number: Watermark(time, WatermarkStatus.ACTIVE)},
                    written_at=min(at.written_at for at in saved.values()),
                    new_until=self._clock.now() + SWITCHING_TIME,
                )
            inputs[key] = first
        return replace(progress, inputs=inputs)
