"""Sets up the rig, and takes the measurements in turn."""

import gc
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Final

from benchmarks import distance, results
from benchmarks.cluster import Cluster
from benchmarks.engines import CACHE, ENGINES
from benchmarks.errors import OutOfTimeError
from benchmarks.report import number
from benchmarks.results import Measurement, Outcome, Verdict
from benchmarks.rig import Rig
from benchmarks.scenarios import Cell
from tests.support.registry import RegistryServer
from thalweg.testing import LocalKafka
from thalweg.testing.kafka import free_ports

RESULTS: Final = CACHE / "results"


def take_first_core() -> int:
    """Pins this process, and so the broker that it starts. Returns another core, for the engines."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) == 1:
        say("There is one core, which the engines will share with the broker. The figures will be low.")
    os.sched_setaffinity(0, cores[:1])
    return cores[-1]


def new_broker() -> LocalKafka:
    relay = f"{distance.LISTENER}://127.0.0.1:{free_ports(1)[0]}"
    return LocalKafka(
        {
            "advertised.listeners": f"PLAINTEXT://127.0.0.1:0,{relay}",  # Port 0 stands for the one that is bound.
            "log.retention.ms": "-1",  # The clicks' timestamps are old.
            "log.segment.delete.delay.ms": "0",  # The topics of finished runs are large.
            # Kafka's default. With LocalKafka's second, a dead instance's transaction would end too soon.
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": "10000",
        },
        listeners={distance.LISTENER: "PLAINTEXT"},
    )


@contextmanager
def open_rig(brokers: str | None, *, time_limit: float, commit_ms: int) -> Iterator[Rig]:
    core = take_first_core()
    gc.disable()  # A full collection of millions of records would stall the sampling. `measure` collects between runs.
    CACHE.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        address = brokers or stack.enter_context(new_broker()).address
        registry = stack.enter_context(RegistryServer())
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="state-", dir=CACHE)))
        yield Rig(Cluster(address), registry.url, core, scratch, CACHE / "logs", time_limit, commit_ms)


def prepare(rig: Rig, chosen: Mapping[str, list[Cell]]) -> bool:
    """Returns whether all went well."""
    failures = 0
    for scenario, cells in chosen.items():
        for cell in cells:
            start = time.monotonic()
            try:
                ENGINES[cell.case.engine].command()
                cell.prepare(rig, cell.case)
                say(f"{scenario}, {cell.label}: ready [{time.monotonic() - start:.0f} s]")
            except Exception as error:
                failures += 1
                say(f"{scenario}, {cell.label}: failed: {error}")
    return not failures


def run(rig: Rig, chosen: Mapping[str, list[Cell]], *, rounds: int, scale: float, into: Path) -> None:
    """The cells of a heat take turns, and each round starts with another, so that drift favours none."""
    for scenario, cells in chosen.items():
        for heat in [list(heat) for _, heat in groupby(cells, lambda cell: cell.heat)]:
            for turn in range(rounds):
                first = turn % len(heat)
                for cell in heat[first:] + heat[:first]:
                    outcome = measure(rig, cell, f"{scenario}, {cell.label}, round {turn + 1}")
                    results.append(into, Measurement(scenario, cell.label, turn + 1, scale, outcome))
            rig.forget_answers()


def measure(rig: Rig, cell: Cell, title: str) -> Outcome:
    start = time.monotonic()
    try:
        outcome = cell.measure(rig, cell.case)
    except OutOfTimeError as error:
        outcome = Outcome(Verdict("out of time", str(error)))
    except Exception as error:  # whatever it is, the other cells still run
        outcome = Outcome(Verdict("failed", f"{type(error).__name__}: {error}"))
    gc.collect()
    figures = " ".join(f"{name}={number(value)}" for name, value in outcome.figures.items())
    say(f"{title}: {outcome.verdict}  {figures} [{time.monotonic() - start:.0f} s]")
    return outcome


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
