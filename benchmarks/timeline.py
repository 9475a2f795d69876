"""A run as seen from outside, and the figures that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple


class Upkeep(NamedTuple):
    """The CPU seconds that a JVM has spent on itself."""

    compiler: float
    collector: float

    @classmethod
    def of(cls, threads: Mapping[str, float]) -> "Upkeep":
        """From HotSpot's threads, by name. The serial collector runs on the VM thread, which does little else."""
        compilers = (seconds for name, seconds in threads.items() if name.startswith(("C1 Compiler", "C2 Compiler")))
        return cls(sum(compilers), threads.get("VM Thread", 0.0))


@dataclass(frozen=True)
class Sample:
    at: float
    read: int
    """The sum of the committed offsets on the input topics."""
    visible: Sequence[int]
    """For each output partition, how far a reader of committed records can see."""
    cpu: float
    upkeep: Upkeep | None = None
    """Only of a JVM."""


def until_last_result(
    samples: Sequence[Sample], last_results: Sequence[int], *, total: int, exact: bool
) -> list[Sample]:
    """Cuts a finished run of `total` records where its last result could first be read.

    An exact answer shows that all input was read, even if the offsets come later, as Flink's last do by 10 s.
    An engine that drops records must also have committed them all.
    """
    end = next(
        index
        for index, sample in enumerate(samples)
        if (exact or sample.read == total)
        and all(seen > last for seen, last in zip(sample.visible, last_results, strict=True))
    )
    return [*samples[:end], replace(samples[end], read=total)]


def figures(samples: Sequence[Sample], *, skip: int, warms_up: bool) -> dict[str, float]:
    """Times from the first commit past `skip` records to the end. A run that was over in one commit has no figures."""
    end = samples[-1]
    total = end.read
    commits = [now for before, now in pairwise(samples) if now.read > before.read]
    spans = []
    for threshold in (skip, max(skip, total // 2)) if warms_up else (skip,):
        if start := next((commit for commit in commits if threshold < commit.read < total), None):
            spans.append(_span(start, end))
    if not spans:
        return {}
    # Weighted by length, since Faust commits its partitions one after another, which makes many short gaps.
    gaps = [later.at - earlier.at for earlier, later in pairwise(commits)]
    interval = fmean(gaps, weights=gaps)
    best = max(spans, key=lambda span: span["speed"]) | {"commit_s": interval}
    return (best | _warming(commits)) if warms_up else best


def _warming(commits: Sequence[Sample]) -> dict[str, float]:
    """CPU a record in the third quarter of the input over that in the fourth. Well above 1, a JVM was not yet warm."""
    last = commits[-1]
    half, late = (min(commits, key=lambda commit: abs(commit.read - share * last.read)) for share in (0.5, 0.75))
    if half.read < late.read < last.read and late.cpu < last.cpu:
        return {"warming": _span(half, late)["cpu_us"] / _span(late, last)["cpu_us"]}
    return {}


def _span(start: Sample, end: Sample) -> dict[str, float]:
    records, seconds = end.read - start.read, end.at - start.at
    cpu = end.cpu - start.cpu
    found = {"speed": records / seconds, "cpu_us": 1e6 * cpu / records, "timed_s": seconds}
    if start.upkeep and end.upkeep and cpu:
        compiler, collector = ((now - before) / cpu for before, now in zip(start.upkeep, end.upkeep, strict=True))
        found |= {"compiler_share": 100 * compiler, "collector_share": 100 * collector}
        found["compiled_s"] = end.upkeep.compiler
        if (job := 1 - compiler - collector) > 0:
            found["unburdened_speed"] = found["speed"] / job
    return found
