"""The disks that a worker has open."""

from thalweg.state.disk import Disk, Disks
from thalweg.state.kept import KeptCache
from thalweg.state.stores import Stores


class OpenDisks:
    """Keeps each disk open until it is closed by name, so that an abort does not have to open it again."""

    def __init__(self, disks: Disks) -> None:
        self._disks = disks
        self._open: dict[str, Disk] = {}
        self.kept: dict[str, KeptCache] = {}
        """What an abort has left of each disk's caches. It goes when the disk is closed."""

    def open(self, name: str) -> Disk:
        if name not in self._open:
            self._open[name] = self._disks.open(name)
        return self._open[name]

    def stores(self, name: str) -> Stores:
        """Returns new stores on a disk, which start with the cache that the last ones have kept."""
        return Stores(self.open(name), self.kept.setdefault(name, KeptCache()))

    def exists(self, name: str) -> bool:
        return self._disks.exists(name)

    def close(self, name: str) -> None:
        self.kept.pop(name, None)
        if disk := self._open.pop(name, None):
            disk.close()

    def destroy(self, name: str) -> None:
        self.close(name)
        self._disks.destroy(name)

    def close_all(self) -> None:
        for name in list(self._open):
            self.close(name)
