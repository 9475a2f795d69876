"""The engines: how each is installed, and how it is started."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from benchmarks.errors import BenchmarkError
from thalweg.testing.maven import fetch_jars

ROOT: Final = Path(__file__).parent.parent
CACHE: Final = ROOT / ".cache" / "benchmarks"
PEERS: Final = Path(__file__).parent / "peers"

COMMON_JARS: Final = (
    "com.fasterxml.jackson.core:jackson-annotations:2.21",
    "com.fasterxml.jackson.core:jackson-core:2.21.7",
    "com.fasterxml.jackson.core:jackson-databind:2.21.7",
    "org.slf4j:slf4j-simple:1.7.36",
)
KAFKA_STREAMS_JARS: Final = ("org.apache.kafka:kafka-streams:4.4.0",)
FLINK_JARS: Final = (
    "org.apache.flink:flink-clients:2.2.0",
    "org.apache.flink:flink-connector-base:2.2.0",
    "org.apache.flink:flink-connector-kafka:5.0.0-2.2",
    "org.apache.flink:flink-statebackend-rocksdb:2.2.0",
    "org.apache.flink:flink-streaming-java:2.2.0",
)
FLINK_SQL_JARS: Final = (
    *FLINK_JARS,
    "org.apache.flink:flink-connector-files:2.2.0",
    "org.apache.flink:flink-json:2.2.0",
    "org.apache.flink:flink-table-api-java-bridge:2.2.0",
    "org.apache.flink:flink-table-planner-loader:2.2.0",
    "org.apache.flink:flink-table-runtime:2.2.0",
)
JAVA: Final = ("java", "-Xmx1g", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error")


@dataclass(frozen=True)
class Engine:
    command: Callable[[], list[str]]
    """Installs the engine, if this is its first use."""
    warms_up: bool = False
    """A JVM, which gets the better of its whole run and its second half."""
    updates_windows: bool = False
    """Emits a window's count many times, of which the last stands."""
    patience: float = 4.0
    """For how many seconds of silence an incomplete answer is waited for. Never part of a figure."""


def _installed(sources: Sequence[Path], also: Sequence[str], install: Callable[[Path], None]) -> Path:
    """A directory in the cache, made again whenever what it is made from changes."""
    peer = sources[0].parent.name
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + repr(also).encode()).hexdigest()[:10]
    directory = CACHE / "peers" / f"{peer}-{digest}"
    if not (directory / "installed").exists():
        print(f"Installing {peer}", file=sys.stderr)
        shutil.rmtree(directory, ignore_errors=True)
        install(directory)
        (directory / "installed").touch()
    return directory


def _call(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"{command[0]} failed: {done.stdout}{done.stderr}")


def _java(peer: str, coordinates: Sequence[str], *arguments: str, shared: Sequence[Path] = ()) -> list[str]:
    sources = [*sorted((PEERS / peer).glob("*.java")), *shared]
    jars = f"{fetch_jars([*COMMON_JARS, *coordinates])}/*"
    classes = _installed(
        sources, coordinates, lambda into: _call("javac", "-proc:none", "-cp", jars, "-d", into, *sources)
    )
    return [*JAVA, "-cp", f"{classes}:{jars}", "Peer", *arguments]


def _flink_sql() -> list[str]:
    queries = PEERS / "flink_sql" / "queries"
    return _java("flink_sql", FLINK_SQL_JARS, str(queries), shared=[PEERS / "flink" / "Setup.java"])


def _python(peer: str, *arguments: str) -> list[str]:
    requirements = PEERS / peer / "requirements.txt"

    def install(into: Path) -> None:
        _call(sys.executable, "-m", "venv", into)
        _call(into / "bin" / "pip", "install", "--disable-pip-version-check", "--requirement", requirements)

    environment = _installed([requirements], [sys.version], install)
    return [str(environment / "bin" / "python"), str(PEERS / peer / "peer.py"), *arguments]


ENGINES: Final = {
    "thalweg": Engine(lambda: [sys.executable, "-m", "thalweg.cli", "run", "benchmarks.app:app"], patience=20),
    "kafka-streams": Engine(lambda: _java("kafka_streams", KAFKA_STREAMS_JARS), warms_up=True, updates_windows=True),
    "flink-heap": Engine(lambda: _java("flink", FLINK_JARS, "hashmap"), warms_up=True, patience=20),
    "flink-rocksdb": Engine(lambda: _java("flink", FLINK_JARS, "rocksdb"), warms_up=True, patience=20),
    "flink-sql": Engine(_flink_sql, warms_up=True, patience=20),
    "quix": Engine(lambda: _python("quix")),
    "faust": Engine(lambda: _python("faust", "worker", "--without-web", "--loglevel", "warn"), updates_windows=True),
    "consume": Engine(lambda: [sys.executable, "-m", "benchmarks.consume"], patience=20),
}
