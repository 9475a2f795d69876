"""Measurements, and the JSON Lines files that keep them: one file for each run of the benchmark."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec


@dataclass(frozen=True)
class Verdict:
    """ "lossy" results are all there or too low; after "out of time" or "failed" there is no answer to judge."""

    kind: Literal["exact", "lossy", "wrong", "out of time", "failed"]
    detail: str = ""

    @property
    def is_answered(self) -> bool:
        return self.kind not in ("out of time", "failed")

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}" if self.detail else self.kind


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Measurement:
    scenario: str
    label: str
    round: int
    scale: float
    outcome: Outcome
    version: Literal[1] = 1


def append(path: Path, measurement: Measurement) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(msgspec.json.encode(measurement) + b"\n")


def load(path: Path) -> list[Measurement]:
    return msgspec.json.Decoder(Measurement).decode_lines(path.read_bytes())
