"""Running one of thalweg's jobs under a profiler, and saying where its time went."""

import io
import pstats
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Final

LINES: Final = 35


@dataclass(frozen=True)
class Profiler:
    suffix: str
    wrap: Callable[[Path, list[str]], list[str]]
    """Makes a Python command write its profile to the file."""
    summarise: Callable[[Path], str]


def _under_py_spy(file: Path, command: list[str]) -> list[str]:
    py_spy = str(Path(sys.executable).with_name("py-spy"))
    return [py_spy, "record", "--format", "raw", "--function", "--subprocesses", "--output", str(file), "--", *command]


def _hottest_frames(file: Path) -> str:
    """The file has a line for each stack: its frames between semicolons, and then how often it was seen."""
    own: Counter[str] = Counter()
    within: Counter[str] = Counter()
    for line in file.read_text().splitlines():
        stack, _, samples = line.rpartition(" ")
        frames = stack.split(";")
        own[frames[-1]] += int(samples)
        within.update(dict.fromkeys(frames, int(samples)))
    total = own.total()
    rows = (f"{n / total:6.1%} {within[frame] / total:8.1%}  {frame}" for frame, n in own.most_common(LINES))
    return "\n".join([f"   own   within  function ({total:,} samples)", *rows])


def _hottest_functions(file: Path) -> str:
    text = io.StringIO()
    pstats.Stats(str(file), stream=text).strip_dirs().sort_stats("tottime").print_stats(LINES)
    return text.getvalue()


PROFILERS: Final = {
    "py-spy": Profiler(".stacks", _under_py_spy, _hottest_frames),
    "cprofile": Profiler(
        ".pstats",
        lambda file, command: [command[0], "-m", "cProfile", "-o", str(file), *command[1:]],
        _hottest_functions,
    ),
}
