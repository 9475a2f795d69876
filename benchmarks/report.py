"""Markdown tables from saved measurements. No ratio is ever taken across two runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Final

from benchmarks.results import Measurement, Verdict
from benchmarks.targets import TARGETS, Figure, Target

COLUMNS: Final = {
    "speed": "Records a second",
    "cpu_us": "CPU a record, µs",
    "plain_cpu_us": "Without HTTP, µs",
    "follow_cpu_us": "To follow, µs",
    "peak_mib": "Peak MiB",
    "state_mib": "State MiB",
    "budget_mib": "Budget MiB",
    "rate": "Sent a second",
    "p50_ms": "p50 ms",
    "p99_ms": "p99 ms",
    "empty_s": "Empty disk, s",
    "kept_s": "Disk kept, s",
    "rescale_s": "Rescale, s",
    "restore_s": "Restore, s",
    "scanned_rows": "Rows scanned",
    "startup_s": "Start-up, s",
    "steady_s": "Steady, s",
    "out_s": "Scale-out, s",
    "in_s": "Scale-in, s",
    "roll_s": "Rolling restart, s",
    "kill_s": "Kill, s",
    "records": "Input",
    "timed_s": "Timed, s",
    "commit_s": "Commit, s",
    "warming": "Warming",
}
WITH_SPREAD: Final = {"speed", "cpu_us", "p99_ms", "empty_s", "kept_s", "out_s", "in_s", "roll_s", "kill_s"}
BEST_FIRST: Final = ("exact", "lossy", "wrong", "failed")


@dataclass(frozen=True)
class Trial:
    """One scenario in one run."""

    scenario: str
    measurements: list[Measurement]

    @property
    def labels(self) -> list[str]:
        """In the order of the first round."""
        return list(dict.fromkeys(each.label for each in self.measurements))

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


def render(found: Sequence[Trial]) -> str:
    sections = [f"### {_heading(trial)}\n\n{_figures(trial)}" for trial in found]
    if rows := [row for target in TARGETS if (row := _target_row(target, found))]:
        sections.append("### Targets\n\n" + _table(["Scenario", "Ratio", "Measured", "Target", "Result"], rows))
    return "\n\n".join(sections)


def number(value: float) -> str:
    """To three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def _heading(trial: Trial) -> str:
    rounds, scale = len({each.round for each in trial.measurements}), trial.measurements[0].scale
    return f"{trial.scenario} ({rounds} round{'s' * (rounds > 1)}{'' if scale == 1 else f', scale {scale:g}'})"


def _figures(trial: Trial) -> str:
    names = [name for name in COLUMNS if any(trial.by_round(label, name) for label in trial.labels)]
    compared = "speed" in names and "thalweg" in trial.labels and len(trial.labels) > 1
    rows = []
    for label in trial.labels:
        row = [label, _answer(trial, label)]
        if compared:
            row.append("" if label == "thalweg" else _summary(trial.ratios(("thalweg", "speed"), (label, "speed"))))
        rows.append(row + [_summary(trial.by_round(label, name).values(), name in WITH_SPREAD) for name in names])
    return _table(["", "Answer", *["thalweg's lead"] * compared, *(COLUMNS[name] for name in names)], rows)


def _answer(trial: Trial, label: str) -> str:
    verdicts, worst = trial.verdicts(label), trial.worst(label)
    alike = [verdict for verdict in verdicts if verdict.kind == worst.kind]
    details = ", ".join(dict.fromkeys(verdict.detail for verdict in alike))
    how_often = f" ({len(alike)} of {len(verdicts)})" * (len(alike) < len(verdicts))
    return " ".join(f"{Verdict(worst.kind, details)}{how_often}".replace("|", "/").split())


def _target_row(target: Target, found: Sequence[Trial]) -> list[str] | None:
    other = target.theirs[0] if isinstance(target.theirs, tuple) else target.ours[0]
    labels = {target.ours[0], other}
    trial = next((t for t in reversed(found) if t.scenario == target.scenario and labels <= set(t.labels)), None)
    if trial is None:
        return None
    ratios = trial.ratios(target.ours, target.theirs)
    if (ours := trial.worst(target.ours[0])).kind != "exact":
        result = f"missed: {ours.kind}"
    elif not ratios:
        result = "not measured"
    else:
        result = "met" if target.is_met(median(ratios)) else "missed"
        if (theirs := trial.worst(other)).kind != "exact":
            result += f" ({other}: {theirs.kind})"
    return [target.scenario, target.title, _summary(ratios), f"{target.sense} {number(target.bound)}", result]


def _summary(values: Iterable[float], with_spread: bool = True) -> str:
    """The median, then the lowest and the highest."""
    ordered = sorted(values)
    if not ordered:
        return ""
    spread = f" ({number(ordered[0])} to {number(ordered[-1])})" if with_spread and len(ordered) > 1 else ""
    return number(median(ordered)) + spread


def _table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
