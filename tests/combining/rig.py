"""Drivers that always or never combine, and what they have sent."""

from collections import Counter
from dataclasses import replace

from tests.support.harness import TroubledDriver
from thalweg.operators.operator import BATCH_ROWS
from thalweg.runtime.formats.frames import unpack
from thalweg.testing import Driver


class _FullBatches:
    rows = BATCH_ROWS

    def took(self, *measured):
        pass


class Choosing(Driver):
    """`combines` is as in `Tuning`. What is sent together to one partition is one batch."""

    def __init__(self, app, combines, **options):
        super().__init__(app, **options)
        self._combines = combines

    def _tuning(self):
        return replace(super()._tuning(), combines=self._combines, batch_sizer=lambda *_: _FullBatches())


class TroubledCombining(TroubledDriver):
    def _tuning(self):
        return replace(super()._tuning(), combines=True)


def frames_in(broker):
    topics = [name for name in broker.topic_names() if name.endswith(".repartition")]
    return [unpack(record.value, topic) for topic in topics for record in broker.written(topic)]


def rows_sent(broker):
    """How many whole and how many combined rows are in the repartition topics."""
    sent = Counter()
    for frame in frames_in(broker):
        sent[frame.combined] += len(frame.keys)
    return sent[False], sent[True]


def row_counts(driver):
    """What the metrics say of the named steps, by name, outcome and reason."""
    counts = driver._worker().metrics.counts
    return {(step.name, *rest): rows for (step, *rest), rows in counts.items() if step.name and rows}
