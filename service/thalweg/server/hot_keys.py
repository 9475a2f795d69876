"""The hottest keys of each keyed step, from the workers' samples. Nothing here does I/O."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from math import sqrt
from typing import Final

from msgspec import Raw, Struct

from thalweg.core.serdes import NoCodec
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.slot.key_sampler import LONGEST_KEY, KeyCounts
from thalweg.server.display import as_json, beginning, in_base64, shown
from thalweg.server.telemetry.report import step_ids

_MOST_SHOWN: Final = 10
_FEWEST_SAMPLED: Final = 9
"""Among many cold keys, chance alone puts some into a sample a few times."""


class WorkerKeys(Struct, frozen=True):
    """What one worker has sampled. It goes between instances, which may run different releases."""

    name: str = ""
    seconds: float = 0.0
    steps: dict[str, KeyCounts] = {}


class HotKey(Struct):
    key: Raw
    cut: bool
    """Whether `key` is only the beginning of the key's bytes."""
    share: float
    margin: float
    """Twice the standard error of `share`, or more."""
    per_second: float
    encoded_key: str | None
    """What looks it up, unless it is null or cut."""
    encoded_start: str | None
    """What starts a page of the store at it, if it is cut."""


class StepKeys(Struct):
    step: str
    per_second: float
    keys: list[HotKey]
    stores: list[str]
    """Those of its stores that are exposed."""


class HotKeys(Struct, kw_only=True):
    """The answer to `/hot-keys`."""

    exposed: bool = True
    remedy: str | None = None
    seconds: float = 0.0
    steps: list[StepKeys] = []
    problems: list[str] = []


def hot_keys_of(plan: Plan, workers: Sequence[WorkerKeys], problems: list[str]) -> HotKeys:
    # Rows are added up, and not rates: a worker that has just taken slots over would count their load twice.
    seconds = max([1.0, *(worker.seconds for worker in workers)])
    steps = [
        _step_keys(plan, step, word, [worker.steps[word] for worker in workers if word in worker.steps], seconds)
        for step, word in step_ids(plan).items()
        if step.keyed
    ]
    return HotKeys(seconds=round(seconds, 1), steps=steps, problems=problems)


def _step_keys(plan: Plan, step: Step, word: str, parts: Sequence[KeyCounts], seconds: float) -> StepKeys:
    total, counts = sum(part.rows for part in parts), defaultdict[bytes | None, float](float)
    for part in parts:
        for key, rows in part.keys:
            counts[key] += rows
    unseen = max((part.weight for part in parts), default=1.0) - 1  # The rows that are passed over for each sampled.
    keys = [
        HotKey(
            key=Raw(_key_as_json(step, key)),
            cut=len(key or b"") > LONGEST_KEY,
            share=round(rows / total, 4),
            margin=round(min(1.0, 2 * sqrt(rows * unseen) / total), 4),
            per_second=round(rows / seconds, 2),
            encoded_key=None if key is None or len(key) > LONGEST_KEY else in_base64(key),
            encoded_start=in_base64(key[:LONGEST_KEY]) if key and len(key) > LONGEST_KEY else None,
        )
        for key, rows in sorted(counts.items(), key=lambda item: (-item[1], item[0] or b""))[:_MOST_SHOWN]
        if rows >= _FEWEST_SAMPLED * unseen
    ]
    stores = [name for name in sorted(plan.exposed) if name in plan.stores and plan.stores[name][0] is step]
    return StepKeys(word, round(total / seconds, 2), keys, stores)


def _key_as_json(step: Step, key: bytes | None) -> bytes:
    codec = step.stores[0].key if step.stores else step.takes[0].key
    if key is not None and len(key) <= LONGEST_KEY and not isinstance(codec, NoCodec):
        with suppress(Exception):  # A user's serde may raise anything.
            return as_json(shown(codec.decode(key)))
    return as_json(beginning(key, LONGEST_KEY))
