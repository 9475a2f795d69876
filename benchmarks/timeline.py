"""A run as seen from outside, and the figures that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean


@dataclass(frozen=True)
class Sample:
    at: float
    read: int
    """The sum of the committed offsets on the input topics."""
    visible: Sequence[int]
    """For each output partition, how far a reader of committed records can see."""
    cpu: float


def figures(samples: Sequence[Sample], last_results: Sequence[int], *, skip: int, warms_up: bool) -> dict[str, float]:
    """Times from the first commit past `skip` records to the moment that the last result could be read.

    There are no figures for a run that was over in one commit.
    """
    total = samples[-1].read
    commits = [now for before, now in pairwise(samples) if now.read > before.read]
    end = next(
        sample
        for sample in samples
        if sample.read == total and all(seen > last for seen, last in zip(sample.visible, last_results, strict=True))
    )
    spans = []
    for threshold in (skip, max(skip, total // 2)) if warms_up else (skip,):
        if start := next((commit for commit in commits if threshold < commit.read < total), None):
            spans.append(_span(start, end))
    if not spans:
        return {}
    # Weighted by length, since Faust commits its partitions one after another, which makes many short gaps.
    gaps = [later.at - earlier.at for earlier, later in pairwise(commits)]
    interval = fmean(gaps, weights=gaps)
    return max(spans, key=lambda span: span["speed"]) | {"commit_s": interval}


def _span(start: Sample, end: Sample) -> dict[str, float]:
    records, seconds = end.read - start.read, end.at - start.at
    return {"speed": records / seconds, "cpu_us": 1e6 * (end.cpu - start.cpu) / records, "timed_s": seconds}
