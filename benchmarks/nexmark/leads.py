"""thalweg's lead over Flink SQL on each query, and what the leads come to."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from benchmarks.nexmark.suite import PEER, QUERIES, SCENARIO, label
from benchmarks.results import Verdict
from benchmarks.trial import Trial


@dataclass(frozen=True)
class Lead:
    """One query, on both engines in one run."""

    query: str
    trial: Trial

    def verdict(self, engine: str) -> Verdict:
        return self.trial.worst(label(engine, self.query))

    def figures(self, engine: str, name: str) -> list[float]:
        return list(self.trial.by_round(label(engine, self.query), name).values())

    def ratios(self, their_figure: str = "speed") -> list[float]:
        """One for each round in which both were timed."""
        return self.trial.ratios((label("thalweg", self.query), "speed"), (label(PEER, self.query), their_figure))


def leads(trials: Sequence[Trial]) -> list[Lead]:
    """Each query from the latest run that has it on both engines, among those at the scale of the latest."""
    found = [
        Lead(query, trial)
        for trial in trials
        if trial.scenario == SCENARIO
        for query in QUERIES
        if {label("thalweg", query), label(PEER, query)} <= set(trial.labels)
    ]
    latest = {lead.query: lead for lead in found if lead.trial.scale == found[-1].trial.scale}
    return [latest[query] for query in QUERIES if query in latest]


def medians(found: Sequence[Lead], their_figure: str = "speed") -> dict[str, float]:
    """By query, without those that have no ratio."""
    return {lead.query: median(ratios) for lead in found if (ratios := lead.ratios(their_figure))}


def mean(found: Sequence[Lead], their_figure: str = "speed") -> float | None:
    """The geometric mean over the queries that have a ratio."""
    ratios = medians(found, their_figure)
    return geometric_mean(ratios.values()) if ratios else None
