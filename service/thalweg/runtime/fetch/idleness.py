"""Decides when a source partition is idle: silent for long enough, and really at its end."""

from collections.abc import Iterable
from typing import Final

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Broker
from thalweg.core.clock import Clock, elapsed_millis
from thalweg.core.watermarks import WatermarkStatus
from thalweg.runtime.slot.agenda import Agenda
from thalweg.runtime.slot.inputs import SourceInput

_ASK_EVERY: Final = 500
_MILLIS_A_SOURCE: Final = 5
"""The more partitions there are, the less often all are looked at."""
_TIMEOUT: Final = 2.0


class IdlenessDetector:
    """Asks the brokers, now and then, whether the silent partitions really have nothing more to read."""

    def __init__(self, broker: Broker, clock: Clock, agenda: Agenda) -> None:
        self._broker = broker
        self._clock = clock
        self._agenda = agenda
        self._ask_at = elapsed_millis(clock)

    def check(self, sources: Iterable[SourceInput], *, at_once: bool) -> None:
        now = elapsed_millis(self._clock)
        if now < self._ask_at and not at_once:
            return
        sources = list(sources)
        silent = [source for source in sources if _in_question(source, now)]
        if not silent:
            self._ask_at = now + min(_MILLIS_A_SOURCE * len(sources), _ASK_EVERY)
            return
        self._ask_at = now + _ASK_EVERY
        try:
            # The true end, not the stable one: behind an open transaction there is more to come.
            ends = self._broker.end_offsets([source.partition for source in silent], _TIMEOUT)
        except UnavailableError:
            ends = {}
        for source in silent:
            before = source.status
            if source.partition in ends:
                source.note_log_end(ends[source.partition])
            else:
                source.mark_active()
            if source.status is not before:
                self._agenda.wake_reader(source)


def _in_question(source: SourceInput, now: int) -> bool:
    if source.status is WatermarkStatus.IDLE:
        # While time drifts on this partition's silence, an outage must be noticed.
        return source.source.advance_when_idle
    return (deadline := source.idle_at()) is not None and deadline <= now
