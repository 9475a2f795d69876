"""What every measurement needs: a broker with the inputs on it, and a way to start an engine on a job."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import msgspec
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from benchmarks import schemas
from benchmarks.answers import JOBS, Answer
from benchmarks.clicks import CLOSERS, Clicks, Row
from benchmarks.cluster import Cluster
from benchmarks.engines import ENGINES, ROOT
from benchmarks.process import Running, pinned

LIVE_COMMIT_MS: Final = 100


@dataclass(frozen=True)
class Case:
    """One engine on one job."""

    engine: str
    job: str
    clicks: Clicks
    flags: tuple[str, ...] = ()
    """For `thalweg run`."""

    @property
    def inputs(self) -> list[Clicks]:
        return [self.clicks, self.clicks.orders()] if self.job == "join" else [self.clicks]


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
    _answers: dict[tuple[str, Clicks], Answer] = field(default_factory=dict)

    def topic(self, clicks: Clicks) -> str:
        """A topic that holds that input."""
        topic = clicks.name
        encode: Callable[[Row], bytes] = msgspec.json.encode
        if clicks.encoding == "avro":
            registry = SchemaRegistryClient({"url": self.registry_url})
            schema_id = registry.register_schema(f"{topic}-value", Schema(schemas.CLICK, "AVRO"))
            topic, encode = f"{topic}-schema-{schema_id}", schemas.encoder(schemas.CLICK, schema_id)
        self.cluster.load(topic, clicks, encode)
        return topic

    def expected(self, case: Case) -> Answer:
        if (case.job, case.clicks) not in self._answers:
            self._answers[case.job, case.clicks] = JOBS[case.job].expected(case.clicks)
        return self._answers[case.job, case.clicks]

    def forget_answers(self) -> None:
        self._answers.clear()

    @contextmanager
    def fresh_app(self, case: Case) -> Iterator[str]:
        """The name of an app with an empty output topic. Its topics and its disk are deleted afterwards."""
        app = f"{case.job}-{case.engine}-{secrets.token_hex(4)}"
        self.cluster.create(output_of(app), case.clicks.partitions)
        try:
            yield app
        finally:
            self.wipe_disk(app)
            self.cluster.delete(app)

    def wipe_disk(self, app: str) -> None:
        shutil.rmtree(self.scratch / app, ignore_errors=True)

    @contextmanager
    def start(
        self,
        case: Case,
        app: str,
        inputs: Sequence[str],
        commit_ms: int,
        action: str = "run",
        database: str = "",
        instance: str = "",
        more: Mapping[str, object] | None = None,
    ) -> Iterator[Running]:
        """`action` is thalweg's command, `instance` names one of several, and `more` adds BENCH_* variables."""
        state, log = self.scratch / app / instance, self.logs / f"{app}{instance and '-'}{instance}.log"
        state.mkdir(parents=True, exist_ok=True)
        settings = {
            "JOB": case.job,
            "APP": app,
            "BROKERS": self.cluster.address,
            "INPUT": inputs[0],
            "SECOND_INPUT": inputs[-1],
            "OUTPUT": output_of(app),
            "DATABASE": database,
            "STATE_DIR": state,
            "COMMIT_MS": commit_ms,
            "RECORDS": case.clicks.records,
            "PARTITIONS": case.clicks.partitions,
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
            command += ["--brokers", self.cluster.address, "--state-dir", str(state), *case.flags]
            command += ["--commit-interval", f"{commit_ms}ms"] if action == "run" else []
            command += ["--schema-registry", self.registry_url] if case.job == "avro" else []
        if self.profiler:
            command = self.profiler(command)
        with pinned(command, environment, core=self.core, cwd=ROOT, log=log) as running:
            yield running
            if self.profiler:
                running.interrupt()


def output_of(app: str) -> str:
    return f"{app}-results"
