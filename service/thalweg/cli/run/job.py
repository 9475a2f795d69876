"""All that one worker process needs to know, worked out from the flags and checked."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

import msgspec

from thalweg.cli.connection import Connection
from thalweg.cli.run.logs import Logs
from thalweg.core.errors import RefusedError
from thalweg.runtime.cgroup import memory_limit
from thalweg.runtime.settings import MIB, Settings

_LEAST_MEMORY: Final = 96 * MIB
_SUPERVISOR_MEMORY: Final = 64 * MIB
_STATIC_SESSION: Final = 45.0
_DEBUG_TRANSACTION: Final = 900.0
"""The longest that Kafka allows by default."""
_DEBUG_POLL: Final = 3600.0


@dataclass(frozen=True)
class Job:
    """Everything that one worker process needs in order to start. A supervisor sends it to each child."""

    app_reference: str
    connection: Connection
    settings: Settings
    state_dir: Path
    logs: Logs
    index: int = 0
    is_embedded: bool = False
    """Whether `thalweg.service` has started the instance."""

    def for_worker(self, index: int) -> Job:
        """Gives the job of one worker among several.

        Worker 0 keeps the instance id and directory of a lone worker, so changing --workers moves little state.
        """
        name = self.settings.instance_id
        settings = replace(self.settings, instance_id=f"{name}.{index}" if name and index else name)
        return replace(self, settings=settings, logs=replace(self.logs, worker=index), index=index)

    def directory(self, app: str) -> Path:
        # No app's name has an "@".
        return self.state_dir / (f"{app}@{self.index}" if self.index else app)

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self, enc_hook=str)

    @classmethod
    def decode(cls, data: bytes) -> Job:
        return msgspec.msgpack.decode(data, type=cls, dec_hook=lambda kind, text: kind(text))


def checked_settings(asked: Settings, overrides: Mapping[str, str], memory: int | None, workers: int) -> Settings:
    """Adds a worker's share of the memory and the Kafka timeouts to the settings, and refuses any that conflict."""
    # To wait for a static member's return saves a restore. With a standby there is none to save.
    session = _STATIC_SESSION if asked.instance_id and not asked.standbys else Settings.session_timeout
    transaction = max(Settings.transaction_timeout, 3 * asked.commit_interval)
    poll = max(Settings.poll_timeout, 6 * transaction)
    if asked.debug:
        # The session stays short. Heartbeats go on at a breakpoint, and a process that is killed must soon be missed.
        transaction, poll = max(transaction, _DEBUG_TRANSACTION), max(poll, _DEBUG_POLL)
    settings = replace(
        asked,
        memory=_share(memory or memory_limit(), workers),
        session_timeout=_timeout(overrides, "session.timeout.ms", session),
        transaction_timeout=_timeout(overrides, "transaction.timeout.ms", transaction),
        poll_timeout=_timeout(overrides, "max.poll.interval.ms", poll),
    )
    if settings.transaction_timeout < 2 * max(settings.commit_interval, 1.0):
        raise RefusedError(
            "transactions would time out before they are committed; make transaction.timeout.ms at least 2000, and "
            "at least twice --commit-interval"
        )
    if settings.instance_id is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", settings.instance_id):
        raise RefusedError("--instance-id must be 1 to 200 characters: ASCII letters, digits, '.', '-' and '_'")
    if settings.zone is not None and not re.fullmatch(r"[A-Za-z0-9._-]{0,200}", settings.zone):
        raise RefusedError("--zone must be at most 200 characters: ASCII letters, digits, '.', '-' and '_'")
    if settings.drain and workers > 1:
        raise RefusedError("a drain runs alone, in one worker; give --workers 1")
    return settings


def _share(memory: int | None, workers: int) -> int:
    if memory is None:
        return Settings.memory
    share = memory if workers == 1 else (memory - _SUPERVISOR_MEMORY) // workers
    if share < _LEAST_MEMORY:
        total = (workers * _LEAST_MEMORY + _SUPERVISOR_MEMORY) // MIB
        several = f", so {workers} and their supervisor need {total}MiB" if workers > 1 else ""
        raise RefusedError(
            f"a worker needs {_LEAST_MEMORY // MIB}MiB of memory or more{several}; raise --memory or the cgroup's limit"
        )
    return share


def _timeout(overrides: Mapping[str, str], key: str, default: float) -> float:
    if key not in overrides:
        return default
    if not overrides[key].isdecimal() or not int(overrides[key]):
        raise RefusedError(f"{key} must be a whole number of milliseconds above 0, not {overrides[key]!r}")
    return int(overrides[key]) / 1000
