"""Decides when a worker's watermarks go to the partitions of a repartition topic.

A frame of rows takes them along for nothing. A broadcast, which sends them to all the other partitions too, wakes every
task after the shuffle. So it is made at once if it can release a result, and otherwise seldom.
"""

from collections.abc import Iterator, Mapping
from typing import Final, TypeAlias

from thalweg.core.clock import Clock
from thalweg.core.watermarks import NO_WATERMARK, Watermark, WatermarkStatus
from thalweg.operators.plan import Plan, Step

_FRAMES_FOR_WINDOWS: Final = 256
"""The most frames a second that are broadcast because a window has ended."""
_FRAMES_ON_CHANCE: Final = 64
"""The same for steps that may or may not have something due, such as a session or a timer."""
_FRAMES_OTHERWISE: Final = 16
_SOON: Final = 1.0
_LONGEST_WAIT: Final = 5.0

_Lows: TypeAlias = dict[WatermarkStatus, int]
"""The lowest time among the slots that have each status. A reader's watermark moves when one of these does."""


class WatermarkSender:
    """The latest watermark of each of a worker's slots at one shuffle, and what each partition has been told."""

    def __init__(self, shuffle: Step, plan: Plan, partitions: int, clock: Clock) -> None:
        self._clock = clock
        self._partitions = range(partitions)
        self._followers = _Followers(shuffle, plan)
        starts = plan.stage_inputs[shuffle.inputs[0].step]
        self._is_clock = any(plan.sources[step].processing_time for step in starts if step in plan.sources)
        self._broadcast_at = clock.elapsed()
        self._hurried_at = -_SOON
        self.clear()

    def clear(self) -> None:
        self._latest: dict[int, Watermark] = {}
        self._active: set[int] = set()
        self._version = 0
        self._changed_in: dict[int, int] = {}
        """By slot, the version in which its watermark last changed."""
        self._told = [0] * len(self._partitions)
        """By partition, the version that it has."""
        self._news: dict[int, dict[int, Watermark]] = {}
        """By version, what has changed since. Most partitions have the same."""
        self._lows: _Lows | None = None
        self._told_lows: _Lows = {NO_WATERMARK.status: NO_WATERMARK.time}
        """No partition has been told of lower ones since the last broadcast."""
        self._not_waiting = set(self._partitions)
        """The partitions that know of no active slot here, and so may run ahead of this worker."""
        self._is_waking = False
        """Whether a slot has become active since the partitions that are not waiting were last told."""
        self._has_newcomer = False
        """Whether a slot has woken, or come to this worker with a time or a status, since the last broadcast."""

    def set(self, slot: int, watermark: Watermark) -> None:
        if self._latest.get(slot) == watermark:
            return
        is_active = watermark.status is WatermarkStatus.ACTIVE
        wakes = is_active and slot not in self._active
        self._is_waking |= wakes
        self._has_newcomer |= wakes if slot in self._latest else watermark != NO_WATERMARK
        (self._active.add if is_active else self._active.discard)(slot)
        self._version += 1
        self._latest[slot], self._changed_in[slot] = watermark, self._version
        self._news, self._lows = {}, None

    def forget(self, slot: int) -> None:
        if self._latest.pop(slot, None):
            del self._changed_in[slot]
            self._active.discard(slot)
            self._news, self._lows = {}, None
            # It may be the only slot here that a partition waits for, and its next owner will move it on.
            self._not_waiting = set(self._partitions)
            self._is_waking |= self._has_newcomer

    def take_waking(self, *, before_rows: bool) -> list[int]:
        """Returns the partitions that must hear that a slot has woken, before any partition gets that slot's rows.

        The others wait for some slot of this worker, and the frame that moves that one on will bring them the news.
        """
        if not (self._is_waking and (before_rows or self._has_newcomer)):
            return []
        self._is_waking = False
        return sorted(self._not_waiting)

    @property
    def is_behind(self) -> bool:
        return min(self._told) < self._version

    @property
    def is_due(self) -> bool:
        """Whether the next commit should broadcast."""
        if not self.is_behind:
            return False
        now, width = self._clock.elapsed(), len(self._partitions)
        is_wanted_soon = self._has_newcomer or self._followers.go_by_any_time
        wait = _SOON if is_wanted_soon else min(max(_SOON, width / _FRAMES_OTHERWISE), _LONGEST_WAIT)
        if now - self._broadcast_at >= wait:
            return True
        rate = self._urgent_rate()
        return rate is not None and now - self._hurried_at >= min(width / rate, _SOON)

    def broadcast(self) -> list[int]:
        """Returns the partitions that lack some watermark. Each must now be sent its `news_for`."""
        self._broadcast_at = self._clock.elapsed()
        if self._urgent_rate() is not None:
            self._hurried_at = self._broadcast_at
        self._told_lows = dict(self._present_lows())
        self._has_newcomer = self._is_waking = False
        return [partition for partition, told in enumerate(self._told) if told < self._version]

    def news_for(self, partition: int) -> Mapping[int, Watermark]:
        """Returns the watermarks that a partition lacks, and counts them as sent."""
        told, self._told[partition] = self._told[partition], self._version
        if self._active:
            self._not_waiting.discard(partition)
        else:
            self._not_waiting.add(partition)
        if told not in self._news:
            self._news[told] = {slot: self._latest[slot] for slot, at in self._changed_in.items() if at > told}
            for status, time in self._present_lows().items():
                if time < self._told_lows.get(status, time):
                    self._told_lows[status] = time
        return self._news[told]

    def _present_lows(self) -> _Lows:
        if self._lows is None:
            self._lows = {status: time for time, status in sorted(self._latest.values(), reverse=True)}
        return self._lows

    def _urgent_rate(self) -> int | None:
        """Returns how many frames a second a broadcast is worth, if it could release a result."""
        followers = self._followers
        if not (followers.wait_for_ends or followers.wait_for_any_time):
            return None
        before, lows = self._told_lows, self._present_lows()
        if before.keys() != lows.keys():
            return _FRAMES_FOR_WINDOWS
        risen = [status for status, time in lows.items() if time > before[status]]
        if any(followers.has_end_between(before[status], lows[status]) for status in risen):
            return _FRAMES_FOR_WINDOWS
        # What the clock moves has always risen, and would keep an app with no input committing.
        by_records = not self._is_clock and any(status is not WatermarkStatus.DRIFTING for status in risen)
        return _FRAMES_ON_CHANCE if by_records and followers.wait_for_any_time else None


class _Followers:
    """What the steps after a shuffle, in any later stage, do with its watermark."""

    def __init__(self, shuffle: Step, plan: Plan) -> None:
        self.wait_for_ends: list[tuple[Step, int]] = []
        """The steps whose windows end at known times, each with how far its watermark stays behind the shuffle's."""
        self.wait_for_any_time = self.go_by_any_time = False
        """Whether some step holds results back until, or expires state at, times that only its own slot knows."""
        for step, lag in _following(shuffle, plan):
            if spec := step.spec:
                if spec.next_window_end(0) is not None:
                    self.wait_for_ends.append((step, lag))
                else:
                    self.wait_for_any_time |= spec.waits_for_watermark or step in plan.publishing_sinks
                    self.go_by_any_time |= spec.goes_by_watermark or self.wait_for_any_time

    def has_end_between(self, before: int, after: int) -> bool:
        for step, lag in self.wait_for_ends:
            if step.spec and (end := step.spec.next_window_end(before - lag)) is not None and end <= after - lag:
                return True
        return False


def _following(shuffle: Step, plan: Plan) -> Iterator[tuple[Step, int]]:
    """Yields each step whose watermark follows the shuffle's, with how far behind it is on the slowest path."""
    passed_on = {shuffle: 0}
    for step in plan.steps:
        if lags := [passed_on[edge.step] for edge in step.timed_inputs if edge.step in passed_on]:
            yield step, max(lags)
            passed_on[step] = max(lags) + step.hold_back
