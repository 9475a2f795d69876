"""How a step's watermark follows those of its inputs."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import cycle
from typing import Final, NamedTuple

from thalweg.core.clock import Clock, elapsed_millis
from thalweg.core.time import END_OF_TIME, HOUR, NO_TIME


class WatermarkStatus(IntEnum):
    """What moves a watermark. The numbers are stored."""

    ACTIVE = 0
    IDLE = 1
    DRIFTING = 2
    """Idle, but moving at the pace of the clock. Later steps wait for it, or the fastest would make the rest late."""


class Watermark(NamedTuple):
    """How far event time has come, as a source partition or a step tells the steps after it."""

    time: int
    status: WatermarkStatus


NO_WATERMARK: Final = Watermark(NO_TIME, WatermarkStatus.ACTIVE)
"""Stands for an input that has not reported yet. It holds every later step back."""

_REVIEW_LIVE_AFTER: Final = 5000
"""With no news from the inputs, which of them are live seldom changes, unless the clock steps."""


def is_live(watermark: int, delay: int, now: int) -> bool:
    """Whether an input may leave idle ones behind. Old data says nothing about why another is silent.

    The records' own times decide, and those are `delay` ahead of the input's watermark.
    """
    return watermark + delay >= now - HOUR


class WatermarkTracker:
    """The watermark of one step in one slot. It never falls."""

    def __init__(
        self,
        start: Watermark,
        all_count_until: int,
        idle_after: int,
        delays: Sequence[int],
        clock: Clock,
        *,
        drifts: bool,
    ) -> None:
        """`delays` says how far each input's watermark stays behind its records. A single delay stands for all."""
        self.time, self.status = start
        self.all_count_until = all_count_until
        """`grace_ends` as a time of day, which is the form in which another process can take it over."""
        self.grace_ends = elapsed_millis(clock) + min(all_count_until - clock.now(), idle_after)
        """Until this reading of `elapsed_millis`, idle inputs hold the watermark back as active ones do."""
        self.moves_at: int | None = None
        """The reading of `elapsed_millis` from which the clock alone may move it, if there is one."""
        self._idle_after = idle_after
        self._delays = delays or [0]
        self._clock = clock
        self._drifts = drifts
        self._drifted_at: int | None = None

    def follow(self, inputs: Sequence[Watermark], now: int) -> None:
        """Raises the watermark as far as the inputs allow."""
        self.moves_at = None
        if len(inputs) == 1 and inputs[0].status is self.status is WatermarkStatus.ACTIVE:
            self.time = max(self.time, inputs[0].time)
            return
        times, elapsed = [time for time, _ in inputs], elapsed_millis(self._clock)
        drifting = [time for time, status in inputs if status is WatermarkStatus.DRIFTING]
        if active := [time for time, status in inputs if status is WatermarkStatus.ACTIVE]:
            if self.status is not WatermarkStatus.ACTIVE:
                # The first partition to wake may be the start of a load that the others will soon get too.
                self.all_count_until, self.grace_ends = now + self._idle_after, elapsed + self._idle_after
            if elapsed >= self.grace_ends and len(active) < len(inputs):
                live = [each for each, delay in zip(inputs, cycle(self._delays)) if is_live(each.time, delay, now)]
                if sum(status is WatermarkStatus.ACTIVE for _, status in live) == len(active):
                    # A drift never gains on the clock, so one that is not live would hold live inputs back for ever.
                    times = [time for time, status in live if status is not WatermarkStatus.IDLE]
            self._rise(min(times), WatermarkStatus.ACTIVE)
            if self.time < min(active):
                self.moves_at = self.grace_ends if elapsed < self.grace_ends else elapsed + _REVIEW_LIVE_AFTER
        elif keeping_up := [time for time in drifting if time >= self.time] or drifting:
            self._rise(min(keeping_up), WatermarkStatus.DRIFTING)
        elif self._drifts and NO_TIME < (highest := max(self.time, *times)) < END_OF_TIME:
            silence = 0 if self._drifted_at is None else elapsed - self._drifted_at
            self._rise(highest + silence, WatermarkStatus.DRIFTING)
            self._drifted_at = self.moves_at = elapsed
        else:
            self._rise(max(times), WatermarkStatus.IDLE)

    def skip_stall(self) -> None:
        """Keeps the time since the last call from counting as silence, because the worker was not listening."""
        self._drifted_at = None

    def output(self, hold_back: int) -> Watermark:
        """Returns the watermark for later steps, which is `hold_back` behind this step's own."""
        return Watermark(self.time - hold_back if NO_TIME < self.time < END_OF_TIME else self.time, self.status)

    def _rise(self, time: int, status: WatermarkStatus) -> None:
        self.time = max(self.time, time)
        self.status = status
        self._drifted_at = None
