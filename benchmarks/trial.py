"""Saved measurements, grouped by scenario and by run. No ratio is ever taken across two runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from benchmarks.results import Measurement, Verdict
from benchmarks.targets import Figure

BEST_FIRST: Final = ("exact", "lossy", "wrong", "out of time", "failed")


@dataclass(frozen=True)
class Trial:
    """One scenario in one run."""

    scenario: str
    measurements: list[Measurement]

    @property
    def labels(self) -> list[str]:
        """In the order of the first round."""
        return list(dict.fromkeys(each.label for each in self.measurements))

    @property
    def scale(self) -> float:
        return self.measurements[0].scale

    def by_round(self, label: str, name: str) -> dict[int, float]:
        figures = ((each.round, each.outcome.figures) for each in self.measurements if each.label == label)
        return {number: found[name] for number, found in figures if name in found}

    def verdicts(self, label: str) -> list[Verdict]:
        return [each.outcome.verdict for each in self.measurements if each.label == label]

    def worst(self, label: str) -> Verdict:
        return max(self.verdicts(label), key=lambda verdict: BEST_FIRST.index(verdict.kind))

    def ratios(self, ours: Figure, theirs: Figure | float) -> list[float]:
        """One for each round that has the figures, since the machine drifts less within a round than between two."""
        above = self.by_round(*ours)
        below = self.by_round(*theirs) if isinstance(theirs, tuple) else dict.fromkeys(above, theirs)
        return [above[n] / below[n] for n in above if below.get(n)]


def trials(runs: Sequence[list[Measurement]]) -> list[Trial]:
    """Oldest first, without those whose every cell a later run has measured again."""
    found: list[Trial] = []
    for run in runs:
        for scenario in dict.fromkeys(each.scenario for each in run):
            trial = Trial(scenario, [each for each in run if each.scenario == scenario])
            found = [old for old in found if old.scenario != scenario or not set(old.labels) <= set(trial.labels)]
            found.append(trial)
    return found
