"""Markdown tables from saved measurements."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import Final

from benchmarks.nexmark import leads
from benchmarks.nexmark.leads import Lead
from benchmarks.nexmark.suite import PEER, QUERIES, SCENARIO
from benchmarks.results import Verdict
from benchmarks.targets import NEXMARK_LOWEST, NEXMARK_MEAN, TARGETS, Target
from benchmarks.trial import Trial

COLUMNS: Final = {
    "speed": "Records a second",
    "cpu_us": "CPU a record, µs",
    "plain_cpu_us": "Without HTTP, µs",
    "follow_cpu_us": "To follow, µs",
    "busier_share": "The busier's share, %",
    "idle_cores": "Cores when idle",
    "trickle_cores": "Cores at 5 a second",
    "start_cpu_s": "CPU to start, s",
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
    "compiler_share": "Compiler, %",
    "collector_share": "Collector, %",
    "compiled_s": "Compiler in all, s",
}
SPEEDS: Final = {"speed": "Lead", "unburdened_speed": "Lead, were compiler and collector free"}
"""The JVM's figures that thalweg's speed on Nexmark is divided by."""
WITH_SPREAD: Final = {"speed", "cpu_us", "p99_ms", "empty_s", "kept_s", "out_s", "in_s", "roll_s", "kill_s"}


def render(found: Sequence[Trial]) -> str:
    sections = [f"### {_heading(trial)}\n\n{_figures(trial)}" for trial in found]
    rows = [row for target in TARGETS if (row := _target_row(target, found))]
    if queries := leads.leads(found):
        sections.append(f"### {SCENARIO}: thalweg's lead over {PEER}\n\n{_leads(queries)}")
        rows += _lead_target_rows(queries)
    if rows:
        sections.append("### Targets\n\n" + _table(["Scenario", "Ratio", "Measured", "Target", "Result"], rows))
    return "\n\n".join(sections)


def number(value: float) -> str:
    """To three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def _heading(trial: Trial) -> str:
    rounds, scale = len({each.round for each in trial.measurements}), trial.scale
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


def _leads(queries: Sequence[Lead]) -> str:
    def speed(lead: Lead, engine: str) -> str:
        kind = lead.verdict(engine).kind
        figure = _summary(lead.figures(engine, "speed"), with_spread=False)
        return figure if kind == "exact" else f"{figure} {kind}".strip()

    rows = [
        [
            f"{lead.query}, {QUERIES[lead.query].title}",
            *(speed(lead, engine) for engine in ("thalweg", PEER)),
            *(_summary(lead.ratios(figure)) for figure in SPEEDS),
        ]
        for lead in queries
    ]
    means = [number(mean) if (mean := leads.mean(queries, figure)) else "" for figure in SPEEDS]
    rows.append([f"Geometric mean of {len(leads.medians(queries))}", "", "", *means])
    return _table(["Query", "thalweg, a second", f"{PEER}, a second", *SPEEDS.values()], rows)


def _lead_target_rows(queries: Sequence[Lead]) -> list[list[str]]:
    """A target is met only on the whole suite. A query that Flink did not answer has no ratio, and is named."""
    ratios = leads.medians(queries)
    ours, theirs = (
        ", ".join(f"{lead.query} {kind}" for lead in queries if (kind := lead.verdict(engine).kind) != "exact")
        for engine in ("thalweg", PEER)
    )
    accounted = sum(lead.query in ratios or not lead.verdict(PEER).is_answered for lead in queries)

    def row(title: str, ratio: float | None, bound: float) -> list[str]:
        if ours:
            result = f"missed: {ours}"
        elif ratio is None:
            result = "not measured"
        elif accounted < len(QUERIES):
            result = f"only {len(ratios)} of {len(QUERIES)} queries measured"
        else:
            result = ("met" if ratio >= bound else "missed") + f" ({PEER}: {theirs})" * bool(theirs)
        return [SCENARIO, title, number(ratio) if ratio else "", f"at least {number(bound)}", result]

    lowest = min(ratios, key=lambda query: ratios[query], default="")
    return [
        row(f"speed over {PEER}, geometric mean", leads.mean(queries), NEXMARK_MEAN),
        row(f"speed over {PEER}, lowest{lowest and f' ({lowest})'}", ratios.get(lowest), NEXMARK_LOWEST),
    ]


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
