"""What every measurement needs: a broker with the inputs on it, and a way to start an engine on a job."""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Final, Generic, Protocol, cast

import msgspec
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from typing_extensions import TypeVar

from benchmarks import schemas
from benchmarks.answers import JOBS, Answer
from benchmarks.clicks import CLOSERS, Clicks, Row, closing_rows, generate
from benchmarks.cluster import Cluster, Record
from benchmarks.engines import ENGINES, ROOT
from benchmarks.errors import BenchmarkError
from benchmarks.process import Running, pinned

LIVE_COMMIT_MS: Final = 100


class Input(Protocol):
    """Describes a backlog. Each partition also ends with `CLOSERS` closing records."""

    @property
    def records(self) -> int: ...

    @property
    def partitions(self) -> int: ...


InputT = TypeVar("InputT", bound=Input, default=Clicks, covariant=True)
T = TypeVar("T")


@dataclass(frozen=True)
class Case(Generic[InputT]):
    """One engine on one job."""

    engine: str
    job: str
    input: InputT
    flags: tuple[str, ...] = ()
    """For `thalweg run`."""


@dataclass
class Rig:
    cluster: Cluster
    registry_url: str
    core: int
    """Where engines run."""
    scratch: Path
    logs: Path
    time_limit: float
    """For one run of one engine, in seconds."""
    commit_ms: int
    """For every engine, when it drains a backlog."""
    profiler: Callable[[list[str]], list[str]] | None = None
    """Changes an engine's command."""
    speeds: dict[tuple[str, str], float] = field(default_factory=dict)
    """The last speed measured for each engine and job."""
    _answers: dict[tuple[str, Input], Any] = field(default_factory=dict)

    def topic(self, clicks: Clicks) -> str:
        """A topic that holds that input."""
        topic = clicks.name
        encode: Callable[[Row], bytes] = msgspec.json.encode
        if clicks.encoding == "avro":
            registry = SchemaRegistryClient({"url": self.registry_url})
            schema_id = registry.register_schema(f"{topic}-value", Schema(schemas.CLICK, "AVRO"))
            topic, encode = f"{topic}-schema-{schema_id}", schemas.encoder(schemas.CLICK, schema_id)
        self.cluster.load(topic, clicks.partitions, with_closers(clicks), records_of(clicks, encode))
        return topic

    def topics(self, case: Case) -> dict[str, Clicks]:
        """The topics that hold that job's inputs."""
        inputs = [case.input, case.input.orders()] if case.job == "join" else [case.input]
        return {self.topic(clicks): clicks for clicks in inputs}

    def expected(self, case: Case) -> Answer:
        return self.answer(case, JOBS[case.job].expected)

    def answer(self, case: Case[InputT], compute: Callable[[InputT], T]) -> T:
        """Computed once for all engines and rounds."""
        if (case.job, case.input) not in self._answers:
            self._answers[case.job, case.input] = compute(case.input)
        return cast(T, self._answers[case.job, case.input])

    def forget_answers(self) -> None:
        self._answers.clear()

    @contextmanager
    def fresh_app(self, case: Case[Input]) -> Iterator[str]:
        """The name of an app with an empty output topic and folder. Its topics and files are deleted afterwards."""
        app = f"{case.job}-{case.engine}-{secrets.token_hex(4)}"
        self.cluster.create(output_of(app), case.input.partitions)
        self.files_of(app).mkdir()
        try:
            yield app
        finally:
            self.wipe_disk(app)
            shutil.rmtree(self.files_of(app), ignore_errors=True)
            self.cluster.delete(app)

    def files_of(self, app: str) -> Path:
        """The folder for a job whose results are files."""
        return self.scratch / f"{app}-files"

    def wipe_disk(self, app: str) -> None:
        shutil.rmtree(self.scratch / app, ignore_errors=True)

    @contextmanager
    def start(
        self,
        case: Case[Input],
        app: str,
        inputs: Sequence[str],
        commit_ms: int | None,
        action: str = "run",
        database: str = "",
        instance: str = "",
        more: Mapping[str, object] | None = None,
    ) -> Iterator[Running]:
        """`action` is thalweg's command, `instance` names one of several, and `more` sets BENCH_* variables.

        Without `commit_ms`, the engine commits as it does by default.
        """
        state, log = self.scratch / app / instance, self.logs / f"{app}{instance and '-'}{instance}.log"
        state.mkdir(parents=True, exist_ok=True)
        settings = {
            "JOB": case.job,
            "APP": app,
            "BROKERS": self.cluster.address,
            "INPUT": inputs[0],
            "SECOND_INPUT": inputs[-1],
            "OUTPUT": output_of(app),
            "FILES": self.files_of(app),
            "DATABASE": database,
            "STATE_DIR": state,
            "COMMIT_MS": commit_ms or "",
            "RECORDS": case.input.records,
            "PARTITIONS": case.input.partitions,
            "CLOSERS": CLOSERS,
            "REGISTRY": self.registry_url,
            "OUTPUT_SCHEMA": schemas.PRICED,
            **(more or {}),
        }
        # Nothing else is inherited, so that no variable of the caller's tunes an engine or points it elsewhere.
        environment = {f"BENCH_{name}": str(value) for name, value in settings.items()} | {
            "PATH": os.environ["PATH"],
            "JDK_JAVA_OPTIONS": f'"-Djava.io.tmpdir={state}"',
        }
        command = ENGINES[case.engine].command()
        if case.engine == "thalweg":
            command[command.index("run")] = action
            command += ["--brokers", str(settings["BROKERS"]), "--state-dir", str(state), *case.flags]
            command += ["--commit-interval", f"{commit_ms}ms"] if action == "run" and commit_ms else []
            command += ["--schema-registry", self.registry_url] if case.job == "avro" else []
        if self.profiler:
            command = self.profiler(command)
        with pinned(command, environment, core=self.core, cwd=ROOT, log=log) as running:
            yield running
            if self.profiler:
                running.interrupt()

    def wait_until(
        self,
        what: str,
        condition: Callable[[], bool],
        processes: Collection[Running],
        *,
        every: float = 0.002,
        patience: float = 1.0,
    ) -> None:
        """Raises if one of the processes ends first. `patience` multiplies the time limit."""
        deadline = time.monotonic() + patience * self.time_limit
        while not condition():
            for running in processes:
                running.check()
            if time.monotonic() > deadline:
                raise BenchmarkError(f"out of time while waiting for {what}")
            time.sleep(every)


def output_of(app: str) -> str:
    return f"{app}-results"


def with_closers(backlog: Input) -> int:
    """How many records its topic holds."""
    return backlog.records + CLOSERS * backlog.partitions


def records_of(clicks: Clicks, encode: Callable[[Row], bytes]) -> Iterator[Record]:
    closers = (closing_rows(clicks, partition) for partition in range(clicks.partitions))
    for row in chain(generate(clicks).rows(clicks.padding), *closers):
        yield Record(row[clicks.key], encode(row), row["at"])
