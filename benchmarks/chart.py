"""The manual's charts: the speeds on each job, and thalweg's lead on each of Nexmark's queries."""

from collections.abc import Sequence
from html import escape
from statistics import median
from typing import Final

from benchmarks.nexmark import leads
from benchmarks.nexmark.leads import Lead
from benchmarks.nexmark.suite import PEER, QUERIES
from benchmarks.report import number
from benchmarks.trial import Trial

WIDTH: Final = 720
JOB_X: Final = 12
BAR_X: Final = 200
LONGEST_BAR: Final = 380
ROW: Final = 20
GAP: Final = 14
TITLE: Final = "Records a second on one core, exactly once. Each job has its own scale."
LEADS_TITLE: Final = "Nexmark: thalweg's speed as a multiple of Flink SQL's. One core each, exactly once."
LEADS_X: Final = 240
YARDSTICKS: Final = ("consume", "thalweg, no shuffle")
"""Rows that do another job than their scenario's."""
OURS: Final = "#0b6e99"
GREY: Final = "#a9b1ba"


def draw(trials: Sequence[Trial]) -> str:
    """A group of bars for each job, each group to a scale of its own."""
    shapes = []
    y = 40
    for trial in trials:
        rounds = {label: trial.by_round(label, "speed") for label in trial.labels if label not in YARDSTICKS}
        speeds = {label: median(found.values()) for label, found in rounds.items() if found}
        if "thalweg" not in speeds or len(speeds) == 1:
            continue
        shapes.append(_text(JOB_X, y + 13, trial.scenario, 'font-weight="bold"'))
        for label, speed in speeds.items():
            kind, colour = trial.worst(label).kind, OURS if label.startswith("thalweg") else GREY
            caption = number(speed) + ("" if kind == "exact" else f" ({kind})")
            shapes += _bar(BAR_X, y, label, LONGEST_BAR * speed / max(speeds.values()), colour, caption)
            y += ROW
        y += GAP
    return _svg(TITLE, y, shapes)


def draw_leads(queries: Sequence[Lead]) -> str:
    """A bar for each query and one for their geometric mean, with a line where the two engines are equal."""
    ratios = leads.medians(queries)
    unit = (WIDTH - LEADS_X - 200) / max([1, *ratios.values()])
    shapes = []
    y = 56
    for lead in queries:
        ratio = ratios.get(lead.query, 0)
        kinds = {engine: lead.verdict(engine).kind for engine in ("thalweg", PEER)}
        faults = ", ".join(f"{engine}: {kind}" for engine, kind in kinds.items() if kind != "exact")
        caption = f"{number(ratio) if ratio else 'no ratio'}{faults and f' ({faults})'}"
        label = f"{QUERIES[lead.query].title}, {lead.query}"
        shapes += _bar(LEADS_X, y, label, unit * ratio, GREY if faults else OURS, caption, clear=unit)
        y += ROW
    if mean := leads.mean(queries):
        y += GAP
        shapes += _bar(LEADS_X, y, f"Geometric mean of {len(ratios)}", unit * mean, "#08415a", number(mean), clear=unit)
        y += ROW
    equal = LEADS_X + unit
    shapes.append(f'<path d="M{equal:.1f} 50V{y}" stroke="#d1862b" stroke-width="1.5"/>')
    shapes.append(_text(equal, 45, "Flink SQL", 'text-anchor="middle" fill="#9a5b0c"'))
    return _svg(LEADS_TITLE, y + GAP, shapes)


def _svg(title: str, height: int, shapes: Sequence[str]) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img"'
            ' font-family="sans-serif" font-size="13" fill="#1f2328">',
            f"<title>{title}</title>",
            f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
            _text(JOB_X, 22, title),
            *shapes,
            "</svg>\n",
        ]
    )


def _bar(x: int, y: int, label: str, length: float, colour: str, caption: str, clear: float = 0) -> list[str]:
    """The caption starts past the bar's end, and at least `clear` from its start."""
    return [
        _text(x - 8, y + 13, label, 'text-anchor="end"'),
        f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{ROW - 4}" fill="{colour}"/>',
        _text(x + max(length, clear) + 6, y + 13, caption),
    ]


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(words)}</text>'
