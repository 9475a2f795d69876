"""q10's destination: files of JSON lines, in a folder for each minute."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

import msgspec

from benchmarks.clicks import MINUTE
from benchmarks.nexmark.queries.dates import day_and_minute
from benchmarks.nexmark.queries.site import BriefBid
from thalweg.dsl import Delivery, Destination, RowType


class _Receipt(msgspec.Struct):
    end: int
    files: list[str]
    """Relative to the destination's folder."""


class MinuteFiles(Destination[bytes, BriefBid]):
    """Writes to `dt=<day>/hm=<minute>/`, where readers ignore a name that starts with "." or "_".

    A delivery may span several minutes, so its files start as hidden drafts. Linking its receipt is the one atomic
    step that commits them all, and whoever next reads that receipt gives them their names.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def position(self, lane: str, /) -> int:
        last = max(self._receipts(lane).glob("[0-9]*"), default=None)
        if last is None:
            return 0
        receipt = msgspec.json.decode(last.read_bytes(), type=_Receipt)
        for path in map(self._folder.joinpath, receipt.files):
            with suppress(FileNotFoundError):  # It has its name already.
                _draft_of(path).rename(path)
                _sync(path.parent)
        return receipt.end

    def write(self, delivery: Delivery[bytes, BriefBid], /) -> None:
        if self.position(delivery.lane) != delivery.start:
            return
        name = f"{delivery.lane}-{delivery.start}-{token_hex(4)}.json"  # A zombie's drafts must not replace ours.
        files = {f"{folder}/{name}": lines for folder, lines in _lines_by_folder(delivery).items()}
        for file, lines in files.items():
            _write_draft(self._folder / file, lines)
        receipts = self._receipts(delivery.lane)
        draft = _write_draft(receipts / name, msgspec.json.encode(_Receipt(delivery.end, list(files))))
        with suppress(FileExistsError):  # Another process stored this delivery first.
            os.link(draft, receipts / f"{delivery.start:020}")
        _sync(receipts)
        draft.unlink()
        self.position(delivery.lane)

    def check(self, row_type: RowType, /) -> None:
        if not self._folder.is_absolute():
            raise ValueError(f"give the files an absolute folder, not '{self._folder}'")

    def _receipts(self, lane: str) -> Path:
        return self._folder / "_receipts" / lane


def _lines_by_folder(delivery: Delivery[bytes, BriefBid]) -> dict[str, bytes]:
    minutes = defaultdict(list)
    for _, bid in delivery.rows:
        if bid is not None:
            minutes[bid.date_time // MINUTE].append(bid)
    encode = msgspec.json.Encoder().encode_lines
    return {"dt={}/hm={}".format(*day_and_minute(minute)): encode(bids) for minute, bids in minutes.items()}


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}")


def _write_draft(path: Path, data: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    (draft := _draft_of(path)).write_bytes(data)
    _sync(draft)
    _sync(path.parent)
    return draft


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
