"""What `thalweg rescale` and `thalweg snapshot` share: their flags, their disks and how they show progress."""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final, get_args

import click

from thalweg.cli.connection import Connection
from thalweg.cli.options import SIZE, connection_options, topic_config_option
from thalweg.cli.progress import progress_bar
from thalweg.cli.run.job import checked_settings
from thalweg.core.clock import SystemClock
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.manifest import read_manifest, recorded_sizing
from thalweg.runtime.memory import MemoryBudget
from thalweg.runtime.scaling.image import Mover
from thalweg.runtime.settings import Guarantee, Settings
from thalweg.runtime.worker.collector import collect_rarely
from thalweg.runtime.worker.host import open_files
from thalweg.state.directory import claim
from thalweg.state.disk import Disks, StateError
from thalweg.state.rocks import RocksDisks

_LINE_EVERY: Final = 10.0

_FLAGS: Final = (
    connection_options,
    click.option(
        "--state-dir",
        type=click.Path(path_type=Path),
        help="Where to keep a copy of the state meanwhile. That of a stopped instance saves reading it from Kafka. "
        "[default: a temporary directory]",
    ),
    click.option(
        "--memory", type=SIZE, help="One budget for all caches and buffers. [default: the cgroup's limit, or 512MiB]"
    ),
    click.option(
        "--guarantee", type=click.Choice(get_args(Guarantee)), default="exactly-once", help="As the app is run with."
    ),
    click.option("--replication-factor", type=click.IntRange(1), help="Copies of new topics. [default: the broker's]"),
    topic_config_option,
)


@dataclass(frozen=True)
class MoveFlags:
    connection: Connection
    settings: Settings
    state_dir: Path | None

    @contextmanager
    def mover(self, plan: Plan, **settings: Any) -> Iterator[Mover]:
        logging.basicConfig(level=logging.INFO, format="%(message)s")
        collect_rarely()
        try:
            with self.connection.broker(plan.app) as broker:
                registry = self.connection.registry()
                yield Mover(broker, plan, replace(self.settings, **settings), SystemClock(), registry, _shown)
        except StateError as error:
            raise ThalwegError(str(error)) from None
        except KeyboardInterrupt:
            # Other commands exit with 0 at a signal, which a script would take for success.
            raise ThalwegError("stopped by a signal before the end. Nothing is lost; run the command again") from None

    @contextmanager
    def disks(self, mover: Mover) -> Iterator[Disks]:
        app, sizing = mover.plan.app, recorded_sizing(read_manifest(mover.broker, mover.plan.app), mover.plan.app)
        with ExitStack() as stack:
            directory = (self.state_dir or Path(stack.enter_context(TemporaryDirectory(prefix="thalweg-")))) / app
            try:
                stack.enter_context(claim(directory))
            except StateError as error:
                raise RefusedError(f"{error}. If that is an instance of {app!r}, stop it") from None
            handles = open_files(sizing.slots if sizing else 1)
            yield RocksDisks(directory, MemoryBudget.of(self.settings.memory).disks, handles)


def move_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags of a command that moves state. It gets them as one `flags`."""

    @functools.wraps(command)
    def with_flags(
        connection: Connection,
        state_dir: Path | None,
        memory: int | None,
        guarantee: Guarantee,
        replication_factor: int | None,
        topic_config: dict[str, str],
        **rest: Any,
    ) -> None:
        asked = Settings(guarantee, replication=replication_factor, topic_config=topic_config)
        settings = checked_settings(asked, connection.overrides, memory, 1)
        command(flags=MoveFlags(connection, settings, state_dir), **rest)

    decorated: Callable[..., None] = with_flags
    for flag in reversed(_FLAGS):
        decorated = flag(decorated)
    return decorated


@contextmanager
def _shown(stage: str, total: int) -> Iterator[Callable[[int], None]]:
    """Draws a bar in a terminal. Anywhere else, such as in a Job's log, it writes a line now and then."""
    click.echo(f"{stage}...", err=True)
    done, told_at = 0, time.monotonic()

    def advance(records: int) -> None:
        nonlocal done, told_at
        done += records
        bar.update(records)
        if bar.disable and time.monotonic() - told_at >= _LINE_EVERY:
            click.echo(f"{stage}: {done:,}" + (f" of at most {total:,}" if total else ""), err=True)
            told_at = time.monotonic()

    with progress_bar(stage, total or None) as bar:
        yield advance
