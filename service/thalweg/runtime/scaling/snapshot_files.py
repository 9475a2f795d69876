"""The files of a snapshot: `slot-N` for each slot's entries, and `index`, which is written last.

A file is the 16 bytes of `_MAGIC`, a version byte, and then blocks. A block is its length and its CRC-32, in 4 bytes
each, and then MessagePack compressed with zlib. A slot's file has a block for each `SectionPage`. The index has one, an
`_Index`, with the SHA-256 of every other file, so that none can be cut short, swapped or taken from another snapshot.
"""

import hashlib
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Final, TypeVar

import msgspec

from thalweg.core.errors import FormatError, RefusedError
from thalweg.runtime.deployment.manifest import MANIFEST
from thalweg.runtime.deployment.sizing import Sizing
from thalweg.runtime.formats.progress import PROGRESS
from thalweg.runtime.scaling.image import Image, SectionPage

T = TypeVar("T")

VERSION: Final = 1
_MAGIC: Final = b"thalweg snapshot"
_HEAD: Final = struct.Struct(">II")
_LARGEST_BLOCK: Final = 64 * 2**20
_INDEX: Final = "index"
_UNFINISHED: Final = re.compile(r"slot-\d+|index\.part")


class _SlotFile(msgspec.Struct):
    progress: bytes
    entries: int
    sha256: bytes


class _Index(msgspec.Struct):
    """The manifest and the progress are as in their topics, and so have versions of their own."""

    app: str
    saved_at: int
    manifest: bytes
    sizing: Sizing
    slots: list[_SlotFile]


def refuse_occupied(directory: Path) -> None:
    """Refuses a directory that holds anything but what a save left when it was cut short."""
    with _explaining(directory, "write"):
        for path in sorted(directory.iterdir()) if directory.exists() else ():
            if path.name == "lost+found":  # The root of a fresh volume has this.
                continue
            if not (_UNFINISHED.fullmatch(path.name) and not path.is_symlink() and _begins_as_ours(path)):
                held = "a snapshot" if (directory / _INDEX).exists() else repr(path.name)
                raise RefusedError(f"{directory} holds {held} already. Give a new or an empty directory")


def write_snapshot(directory: Path, image: Image, now: int, advance: Callable[[int], object]) -> int:
    """Returns the number of entries. The directory is a snapshot only once all of it is on disk."""
    refuse_occupied(directory)
    with _explaining(directory, "write"):
        directory.mkdir(parents=True, exist_ok=True)
        for path in directory.iterdir():
            if _UNFINISHED.fullmatch(path.name):
                path.unlink()
        slots = [_write_slot(directory, image, slot, advance) for slot in range(image.sizing.slots)]
        index = _Index(
            image.app, now, MANIFEST.encode(image.manifest, version=image.manifest.version), image.sizing, slots
        )
        _write(unfinished := directory / f"{_INDEX}.part", [index])
        unfinished.rename(directory / _INDEX)
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    return sum(slot.entries for slot in slots)


def read_snapshot(directory: Path) -> tuple[Image, int]:
    """Checks every byte of a snapshot. Returns it, and the time at which it was saved."""
    path = directory / _INDEX
    with _explaining(directory, "read"):
        if not directory.exists():
            raise RefusedError(f"{directory} does not exist. Give the directory that `thalweg snapshot APP save` wrote")
        if not path.is_file():
            raise RefusedError(
                f"{directory} is not a snapshot, or its save was cut short: it has no file {_INDEX!r}. "
                "Give the directory that `thalweg snapshot APP save` wrote"
            )
        found = list(_read(path, _Index))
        if len(found) != 1 or len(found[0].slots) != found[0].sizing.slots:
            raise _damaged(path, "it is incomplete")
        (index,) = found
        for slot, expected in enumerate(index.slots):
            if not (file := directory / _slot_name(slot)).is_file():
                raise _damaged(file, "it is missing")
            with file.open("rb") as stream:
                if hashlib.file_digest(stream, "sha256").digest() != expected.sha256:
                    raise _damaged(file, "it does not match its checksum in the index")
    try:
        manifest = MANIFEST.decode(index.manifest, str(path))
        progress = [PROGRESS.decode(slot.progress, str(path)) for slot in index.slots]
    except FormatError:
        raise RefusedError(f"{path} holds records of a format that this release lacks. Upgrade thalweg") from None

    def pages(slot: int) -> Iterator[SectionPage]:
        file, left = directory / _slot_name(slot), index.slots[slot].entries
        with _explaining(directory, "read"):
            for page in _read(file, SectionPage):
                left -= len(page.keys)
                yield page
        if left:
            raise _damaged(file, "it changed while it was being read")

    entries = sum(slot.entries for slot in index.slots)
    return Image(index.app, manifest, index.sizing, progress, pages, entries), index.saved_at


def _slot_name(slot: int) -> str:
    return f"slot-{slot}"


def _write_slot(directory: Path, image: Image, slot: int, advance: Callable[[int], object]) -> _SlotFile:
    entries = 0

    def counted() -> Iterator[SectionPage]:
        nonlocal entries
        for page in image.pages(slot):
            entries += len(page.keys)
            advance(len(page.keys))
            yield page

    digest, progress = _write(directory / _slot_name(slot), counted()), image.progress[slot]
    return _SlotFile(PROGRESS.encode(progress, version=progress.version), entries, digest)


def _write(path: Path, blocks: Iterable[object]) -> bytes:
    """Returns the file's SHA-256."""
    digest = hashlib.sha256()
    with path.open("xb") as file:
        for part in chain([_MAGIC + bytes([VERSION])], map(_block, blocks)):
            file.write(part)
            digest.update(part)
        file.flush()
        os.fsync(file.fileno())
    return digest.digest()


def _block(content: object) -> bytes:
    data = zlib.compress(msgspec.msgpack.encode(content), 1)
    return _HEAD.pack(len(data), zlib.crc32(data)) + data


def _read(path: Path, shape: type[T]) -> Iterator[T]:
    with path.open("rb") as file:
        start = file.read(len(_MAGIC) + 1)
        if start[:-1] != _MAGIC:
            raise _damaged(path, "it does not begin as the files of a snapshot do")
        if start[-1] != VERSION:
            raise RefusedError(
                f"{path} has snapshot format {start[-1]}, and this release reads format {VERSION}. Upgrade thalweg"
            )
        while head := file.read(_HEAD.size):
            size, checksum = _HEAD.unpack(head.ljust(_HEAD.size, b"\xff"))
            if size > _LARGEST_BLOCK or len(data := file.read(size)) < size or zlib.crc32(data) != checksum:
                raise _damaged(path, "a block is cut short, or does not match its checksum")
            try:
                content = msgspec.msgpack.decode(zlib.decompressobj().decompress(data, _LARGEST_BLOCK), type=shape)
            except (zlib.error, ValueError, RecursionError) as error:
                raise _damaged(path, f"a block does not decode ({error})") from None
            yield content


def _begins_as_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MAGIC.startswith(file.read(len(_MAGIC)))


def _damaged(path: Path, reason: str) -> RefusedError:
    return RefusedError(f"the snapshot's file {path} is damaged: {reason}. Copy it again, or load another snapshot")


@contextmanager
def _explaining(directory: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RefusedError(
            f"cannot {verb} {error.filename or directory}: {error.strerror}. Fix that, or give another directory"
        ) from None
