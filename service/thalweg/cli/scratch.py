"""Disks for a command that needs an app's state only while it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from thalweg.core.errors import ThalwegError
from thalweg.runtime.settings import MIB
from thalweg.state.disk import Disks, DiskUnusableError
from thalweg.state.rocks import RocksDisks


@contextmanager
def scratch_disks() -> Iterator[Disks]:
    """Gives disks under `TMPDIR`, and deletes them afterwards. The caller closes those that it opens."""
    with TemporaryDirectory(prefix="thalweg-") as folder:
        try:
            yield RocksDisks(Path(folder), 64 * MIB, open_files=20)
        except DiskUnusableError as error:
            raise ThalwegError(f"{error}. This command keeps its copy of the state under TMPDIR") from None
