"""The manual's chart: a group of bars for each job, each group to a scale of its own."""

from collections.abc import Sequence
from html import escape
from statistics import median
from typing import Final

from benchmarks.report import Trial, number

WIDTH: Final = 720
JOB_X: Final = 12
BAR_X: Final = 200
LONGEST_BAR: Final = 380
ROW: Final = 20
GAP: Final = 14
TITLE: Final = "Records a second on one core, exactly once. Each job has its own scale."


def draw(trials: Sequence[Trial]) -> str:
    shapes = [_text(JOB_X, 22, TITLE)]
    y = 40
    for trial in trials:
        rounds = {label: trial.by_round(label, "speed") for label in trial.labels if label != "consume"}
        speeds = {label: median(found.values()) for label, found in rounds.items() if found}
        if "thalweg" not in speeds or len(speeds) == 1:
            continue
        shapes.append(_text(JOB_X, y + 13, trial.scenario, 'font-weight="bold"'))
        for label, speed in speeds.items():
            shapes += _bar(y, label, speed, LONGEST_BAR * speed / max(speeds.values()), trial.worst(label).kind)
            y += ROW
        y += GAP
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" width="{WIDTH}" role="img"'
            ' font-family="sans-serif" font-size="13" fill="#1f2328">',
            f"<title>{TITLE}</title>",
            f'<rect width="{WIDTH}" height="{y}" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bar(y: int, label: str, speed: float, length: float, verdict: str) -> list[str]:
    colour = "#0b6e99" if label.startswith("thalweg") else "#a9b1ba"
    return [
        _text(BAR_X - 8, y + 13, label, 'text-anchor="end"'),
        f'<rect x="{BAR_X}" y="{y}" width="{length:.1f}" height="{ROW - 4}" fill="{colour}"/>',
        _text(BAR_X + length + 6, y + 13, number(speed) + ("" if verdict == "exact" else f" ({verdict})")),
    ]


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(words)}</text>'
