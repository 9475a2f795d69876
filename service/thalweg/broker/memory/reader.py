"""A read-committed reader of the logs in memory."""

from collections.abc import Collection, Mapping

from thalweg.broker.errors import OutOfRangeError
from thalweg.broker.interface import Fetched, Partition, Records
from thalweg.broker.memory.cluster import MemoryCluster
from thalweg.broker.memory.log import Log
from thalweg.broker.memory.process import ClientProcess, call


class MemoryReader:
    """A `Reader` that takes its partitions in turn, and fetches nothing ahead."""

    def __init__(self, cluster: MemoryCluster, process: ClientProcess) -> None:
        self._cluster = cluster
        self._process = process
        self._positions: dict[Partition, int] = {}
        self._ends: dict[Partition, int] = {}
        self._bare: dict[Partition, bool] = {}

    @call("reader.assign")
    def assign(self, offsets: Mapping[Partition, int], *, bare: bool = False) -> None:
        self._positions.update(sorted(offsets.items()))
        self._bare.update(dict.fromkeys(offsets, bare))

    @call("reader.unassign")
    def unassign(self, partitions: Collection[Partition]) -> None:
        for partition in partitions:
            self._positions.pop(partition, None)
            self._ends.pop(partition, None)

    @call("reader.read")
    def read(self, limit: int, timeout: float) -> list[Fetched]:
        if self._process.cut_off_at is not None:
            return []
        fetched = []
        for partition, log in self._logs_with_more():
            if limit <= 0:
                break
            # It goes to the back of the line, so that a backlog on one partition starves no other.
            records, self._positions[partition] = log.read(self._positions.pop(partition), limit)
            if records:
                limit -= len(records)
                _, offsets, keys, values, timestamps, headers = map(list, zip(*records, strict=True))
                if self._bare[partition]:
                    timestamps, headers = [-1] * len(keys), []
                columns = Records(keys, values, timestamps, headers if any(headers) else None)
                fetched.append(Fetched(partition, offsets, columns))
        return fetched

    def _logs_with_more(self) -> list[tuple[Partition, Log]]:
        logs = []
        for partition, position in self._positions.items():
            log = self._cluster.log(partition)
            if not log.start <= position <= log.end:
                raise OutOfRangeError(*partition)
            self._ends[partition] = log.end
            if position < log.end:
                logs.append((partition, log))
        return logs

    @call("reader.positions")
    def positions(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return {partition: self._positions[partition] for partition in partitions}

    def known_end(self, partition: Partition) -> int | None:
        return self._ends.get(partition)

    def close(self) -> None:
        self._positions.clear()
