"""The command line. With no command, it runs everything."""

import re
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import partial, wraps
from pathlib import Path
from typing import Any, Final

import click
from confluent_kafka import KafkaException

from benchmarks import chart, report, results, runner, trial
from benchmarks.engines import CACHE, ENGINES
from benchmarks.nexmark import suite
from benchmarks.nexmark.leads import leads
from benchmarks.profilers import PROFILERS
from benchmarks.rig import Rig
from benchmarks.scenarios import Cell, scenarios
from thalweg.core.errors import ThalwegError

POSITIVE: Final = click.FloatRange(0, min_open=True)


@dataclass(frozen=True)
class Selection:
    names: Sequence[str]
    engines: Sequence[str]
    rows: Sequence[str]
    scale: float
    brokers: str | None
    time_limit: float
    commit_ms: int

    def cells(self) -> dict[str, list[Cell]]:
        known = scenarios(self.scale)
        wanted = {name: [cell for cell in known[name] if self._includes(cell)] for name in self.names or known}
        if not any(wanted.values()):
            raise click.UsageError("None of those engines runs such a row of those scenarios.")
        return {name: cells for name, cells in wanted.items() if cells}

    def _includes(self, cell: Cell) -> bool:
        has_row = not self.rows or any(re.search(rf"(?<!\w){re.escape(row)}(?!\w)", cell.label) for row in self.rows)
        return has_row and cell.case.engine in (self.engines or ENGINES)

    @contextmanager
    def rig(self) -> Iterator[Rig]:
        with runner.open_rig(self.brokers, time_limit=self.time_limit, commit_ms=self.commit_ms) as rig:
            rig.cluster.wait_until_ready()
            yield rig


def selecting(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the arguments that choose what to run, and passes them as one `Selection`."""

    @click.argument("names", nargs=-1, type=click.Choice(list(scenarios(1))), metavar="[SCENARIO]...")
    @click.option("--engine", "-e", "engines", multiple=True, type=click.Choice(list(ENGINES)), help="Repeatable.")
    @click.option("--row", "rows", multiple=True, help="Words of a row's label, such as 500k or q1. Repeatable.")
    @click.option("--scale", default=1.0, type=POSITIVE, help="Multiplies the size of every input.")
    @click.option("--brokers", envvar="BENCH_BROKERS", show_envvar=True, help="Printed by the `broker` command.")
    @click.option("--time-limit", default=400.0, type=POSITIVE, help="Seconds for one run of one engine.")
    @click.option("--commit-ms", default=1000, type=click.IntRange(1), help="For every engine, on a backlog.")
    @wraps(command)
    def with_selection(**options: Any) -> None:
        command(Selection(**{field.name: options.pop(field.name) for field in fields(Selection)}), **options)

    return with_selection


@click.group(context_settings={"show_default": True}, epilog=f"Scenarios: {', '.join(scenarios(1))}.")
def commands() -> None:
    """Measures thalweg beside its peers. With no command, runs every scenario."""


@commands.command()
@selecting
@click.option("--rounds", default=3, type=click.IntRange(1))
@click.option("--results", "into", type=click.Path(dir_okay=False, path_type=Path), help="A new file to save them in.")
def run(selection: Selection, rounds: int, into: Path | None) -> None:
    """Measures, and prints the tables. Exits with 1 if a run failed or thalweg's answer was not exact."""
    into = into or runner.RESULTS / f"{time.strftime('%Y%m%d-%H%M%S')}.jsonl"
    if into.exists():
        raise click.UsageError(f"{into} exists. Name a new file, since one file is one run.")
    chosen = selection.cells()
    with selection.rig() as rig:
        runner.say(f"Saving results in {into}")
        runner.run(rig, chosen, rounds=rounds, scale=selection.scale, into=into)
    measurements = results.load(into)
    click.echo(report.render(trial.trials([measurements])))
    ours = {(name, cell.label) for name, cells in chosen.items() for cell in cells if cell.case.engine == "thalweg"}
    verdicts = ((each.outcome.verdict, (each.scenario, each.label) in ours) for each in measurements)
    sys.exit(any(not verdict.is_answered or (is_ours and verdict.kind != "exact") for verdict, is_ours in verdicts))


@commands.command()
def broker() -> None:
    """Keeps a pinned broker running until Ctrl-C, so that many runs can share its inputs."""
    runner.take_first_core()
    with suppress(KeyboardInterrupt), runner.new_broker() as kafka:
        click.echo(f"export BENCH_BROKERS={kafka.address}")
        signal.pause()


@commands.command()
@selecting
def prepare(selection: Selection) -> None:
    """Installs the peers, and puts the inputs and the state to restore on a kept broker. Measures nothing."""
    if not selection.brokers:
        raise click.UsageError("Start `python -m benchmarks broker`, and give its address to --brokers.")
    with selection.rig() as rig:
        sys.exit(not runner.prepare(rig, selection.cells()))


@commands.command()
@selecting
@click.option("--with", "tool", default="py-spy", type=click.Choice(list(PROFILERS)))
def profile(selection: Selection, tool: str) -> None:
    """Runs thalweg once under a profiler, and prints where the time went."""
    profiler, chosen = PROFILERS[tool], selection.cells()
    with selection.rig() as rig:
        for name, cells in chosen.items():
            for cell in (cell for cell in cells if cell.case.engine == "thalweg"):
                file = CACHE / f"{name}-{cell.label.replace(' ', '-')}{profiler.suffix}"
                file.unlink(missing_ok=True)
                rig.profiler = partial(profiler.wrap, file)
                if not runner.measure(rig, cell, f"{name}, {cell.label}").verdict.is_answered:
                    sys.exit(1)
                click.echo(f"{profiler.summarise(file)}\nThe whole profile is in {file}")


@commands.command("report")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--chart",
    "svg",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also draws this SVG file. Nexmark's chart goes beside it, as NAME-nexmark.svg.",
)
def print_report(files: Sequence[Path], svg: Path | None) -> None:
    """Prints the tables of saved runs, given oldest first. Without FILES, those of the last run."""
    files = files or sorted(runner.RESULTS.glob("*.jsonl"))[-1:]
    if not files:
        raise click.UsageError("There are no saved results. Make some with `python -m benchmarks run`.")
    trials = trial.trials([results.load(file) for file in files])
    click.echo(report.render(trials))
    if svg and any(each.scenario != suite.SCENARIO for each in trials):
        svg.write_text(chart.draw(trials), encoding="utf-8")
    if svg and (queries := leads(trials)):
        svg.with_stem(f"{svg.stem}-nexmark").write_text(chart.draw_leads(queries), encoding="utf-8")


if __name__ == "__main__":
    # Engines run in sessions of their own, so they end only if this process unwinds.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        commands(sys.argv[1:] or ["run"], prog_name="python -m benchmarks")
    except (ThalwegError, KafkaException) as error:
        sys.exit(f"Error: {error}")
