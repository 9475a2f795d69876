"""Disks on RocksDB: one database for each name, all inside one memory budget."""

import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, cast

import rocksdict

from thalweg.state.disk import Change, DiskDamagedError, DiskUnusableError

_MIB: Final = 2**20
_MEMTABLE_FILTER_SHARE: Final = 0.02
_MERGE_AT_FILES: Final = 4
_MERGE_AT_FILES_IN_BULK: Final = 16
"""Each merge rewrites what is already there, so a restore wants few. At 20 files RocksDB would slow writes down."""
_MERGE_AT_LOADED_FILES: Final = 28
"""RocksDB does not slow loading down, but at 36 files it would stop the first write afterwards."""
_IN_USE_MARK: Final = "thalweg-last-used"
_FILE_BEING_LOADED: Final = "thalweg-loading"


class RocksDisks:
    def __init__(self, directory: Path, memory: int, open_files: int = 64) -> None:
        """`open_files` is for each database."""
        self._directory = directory
        self._open_files = open_files
        self._memtable_bytes = min(max(memory // 8, _MIB), 16 * _MIB)
        self._cache = rocksdict.Cache(memory // 2)
        # The limit on memtables is soft, so they get less than the half that is left.
        self._memtables = rocksdict.WriteBufferManager(memory // 3, False)
        self._open: set[str] = set()

    def open(self, name: str) -> "RocksDisk":
        path = self._directory / name
        with _translated(path):
            path.mkdir(parents=True, exist_ok=True)
            (path / _IN_USE_MARK).touch()
            # rocksdict's own settings file says nothing that we do not pass, and a damaged one would switch on pickle.
            (path / "rocksdict-config.json").unlink(missing_ok=True)
            (path / _FILE_BEING_LOADED).unlink(missing_ok=True)
            options = self._options()
            # Naming the column family keeps RocksDB from taking its options, with a private cache, from disk.
            database = rocksdict.Rdict(str(path), options, column_families={"default": options})
        self._open.add(name)
        return RocksDisk(database, options, path, self._open)

    def exists(self, name: str) -> bool:
        return os.path.isdir(self._directory / name)

    def destroy(self, name: str) -> None:
        path = self._directory / name
        with _translated(path):
            if path.exists():
                # Renamed first, so that a crash cannot leave half a database under the real name.
                doomed = path.with_name(f"{name}.deleted")
                shutil.rmtree(doomed, ignore_errors=True)
                path.rename(doomed)
                shutil.rmtree(doomed)

    def unused_for(self, seconds: float) -> list[str]:
        unused = []
        for mark in self._directory.glob(f"*/{_IN_USE_MARK}"):
            with suppress(OSError):
                if mark.parent.name in self._open:
                    mark.touch()
                elif time.time() - mark.stat().st_mtime > seconds:
                    unused.append(mark.parent.name)
        return unused

    def _options(self) -> rocksdict.Options:
        table = rocksdict.BlockBasedOptions()
        table.set_block_cache(self._cache)
        table.set_bloom_filter(10, False)
        table.set_cache_index_and_filter_blocks(True)
        # In small parts, or one look-up in a large store would push a whole file's index through a small cache.
        table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
        table.set_partition_filters(True)
        table.set_pin_top_level_index_and_filter(True)
        table.set_pin_l0_filter_and_index_blocks_in_cache(True)
        options = rocksdict.Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_block_based_table_factory(table)
        options.set_write_buffer_manager(self._memtables)
        options.set_write_buffer_size(self._memtable_bytes)
        options.set_memtable_whole_key_filtering(True)
        options.set_memtable_prefix_bloom_ratio(_MEMTABLE_FILTER_SHARE)
        options.set_arena_block_size(128 * 1024)
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        options.set_level_zero_file_num_compaction_trigger(_MERGE_AT_FILES)
        # By default each file of a merge gets a buffer of 2 MiB, outside any budget.
        options.set_compaction_readahead_size(128 * 1024)
        options.set_max_open_files(self._open_files)
        options.set_keep_log_file_num(2)
        options.set_max_log_file_size(_MIB)
        options.set_max_manifest_file_size(4 * _MIB)
        options.set_manifest_preallocation_size(64 * 1024)
        options.set_stats_dump_period_sec(0)
        return options


class RocksDisk:
    """Writes go to the write-ahead log unsynced: a power cut loses whole batches from the end, as any crash may."""

    def __init__(self, database: rocksdict.Rdict, options: rocksdict.Options, path: Path, open_names: set[str]) -> None:
        self._database = database
        self._options = options
        self._path = path
        self._open_names = open_names
        self._merge_at_files = _MERGE_AT_FILES

    def get(self, key: bytes) -> bytes | None:
        try:
            return cast("bytes | None", self._database.get(key))
        except Exception as error:
            raise _explained(error, self._path) from None

    def get_many(self, keys: list[bytes]) -> Sequence[bytes | None]:
        with _translated(self._path):
            return cast("list[bytes | None]", self._database.get(keys))  # type: ignore[arg-type]

    def scan(
        self, start: bytes, end: bytes, limit: int, reverse: bool = False, room: int = sys.maxsize
    ) -> list[tuple[bytes, bytes]]:
        if start >= end:
            return []
        bounds = rocksdict.ReadOptions()
        bounds.set_iterate_upper_bound(end)
        cursor = self._database.iter(bounds)
        try:
            entries = (_backwards if reverse else _forwards)(cursor, start, limit, room)
            # A damaged block ends an iteration quietly, and shows only here.
            cursor.status()
        except Exception as error:
            raise _explained(error.with_traceback(None), self._path) from None
        finally:
            # A cursor that outlives this call, in a traceback say, would keep the database locked after `close`.
            del cursor
        return entries

    def write(self, changes: Iterable[Change], *, bulk: bool = False) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for key, value in changes:
            if value is None:
                delete(key)
            else:
                put(key, value)
        with _translated(self._path):
            self._merge_at(_MERGE_AT_FILES_IN_BULK if bulk else _MERGE_AT_FILES)
            self._database.write(batch)

    def load(self, changes: Iterable[Change]) -> None:
        """Writes a table file and hands it to RocksDB, so the changes pass through no log and no memtable."""
        file, moving = str(self._path / _FILE_BEING_LOADED), rocksdict.IngestExternalFileOptions()
        moving.set_move_files(True)
        with _translated(self._path):
            table = rocksdict.SstFileWriter(self._options)
            table.open(file)
            for key, value in changes:
                if value is None:
                    del table[key]
                else:
                    table[key] = value
            table.finish()
            self._merge_at(_MERGE_AT_LOADED_FILES)
            if self._database.property_int_value("rocksdb.num-entries-active-mem-table") != 0:
                self._database.flush()  # The file outlasts a power cut, so all that was written before it must too.
            self._database.ingest_external_file([file], moving)

    def size(self) -> int:
        parts = ("rocksdb.live-sst-files-size", "rocksdb.cur-size-all-mem-tables")
        return sum(self._database.property_int_value(part) or 0 for part in parts)

    def close(self) -> None:
        self._open_names.discard(self._path.name)
        # Closing flushes, which a full or damaged disk refuses. Nothing is lost: Kafka has it all.
        with suppress(Exception):
            self._database.close()
        with suppress(OSError):
            os.utime(self._path / _IN_USE_MARK)

    def _merge_at(self, files: int) -> None:
        if files != self._merge_at_files:
            self._merge_at_files = files
            self._database.set_options({"level0_file_num_compaction_trigger": str(files)})


def _forwards(cursor: rocksdict.RdictIter, start: bytes, limit: int, room: int) -> list[tuple[bytes, bytes]]:
    entries = []
    key, value, step = cursor.key, cursor.value, cursor.next
    cursor.seek(start)
    # No step after the last entry that is wanted: it might have to pass a long run of tombstones.
    while limit and (name := key()) is not None:
        entries.append((name, data := value()))
        limit, room = limit - 1, room - len(name) - len(data)
        if not limit or room <= 0:
            break
        step()
    return entries


def _backwards(cursor: rocksdict.RdictIter, start: bytes, limit: int, room: int) -> list[tuple[bytes, bytes]]:
    entries = []
    cursor.seek_to_last()
    while limit and cursor.valid() and (key := cursor.key()) >= start:
        entries.append((key, data := cursor.value()))
        limit, room = limit - 1, room - len(key) - len(data)
        if not limit or room <= 0:
            break
        cursor.prev()
    return entries


@contextmanager
def _translated(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _explained(error, path) from None


def _explained(error: Exception, path: Path) -> Exception:
    """rocksdict raises a bare Exception, so its text is all there is to go by."""
    text = str(error)
    remedies = {
        "No space left": "is full. Free some space or give it a larger volume",
        "quota exceeded": "is over its quota. Free some space or raise the quota",
        "File too large": "is over the limit on file size. Raise that limit",
        "Too many open files": "needs more file handles. Raise `ulimit -n`",
        "Permission denied": "is not writable. Fix its permissions or choose another --state-dir",
        "Read-only file system": "is on a read-only file system. Choose another --state-dir",
        "LOCK:": "is in use by another process. Give each instance its own --state-dir",
    }
    for sign, remedy in remedies.items():
        if sign in text:
            return DiskUnusableError(f"the state directory {path} {remedy}, and start again. Nothing is lost")
    return DiskDamagedError(text, path.name)
