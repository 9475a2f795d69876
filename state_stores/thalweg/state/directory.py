"""A worker's state directory: held by one process at a time, with an identity that outlives restarts."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from thalweg.state.disk import DiskUnusableError


@contextmanager
def claim(directory: Path) -> Iterator[str]:
    """Creates and locks the directory, and gives its identity."""
    lock = FileLock(directory / "lock", blocking=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
        identity = _identity(directory / "identity")
    except Timeout:
        raise DiskUnusableError(
            f"the state directory {directory} is in use by another process. Give each instance its own --state-dir"
        ) from None
    except OSError as error:
        lock.release()
        raise DiskUnusableError(
            f"the state directory {directory} is not writable ({error.strerror}). "
            "Fix that, or choose another --state-dir"
        ) from None
    try:
        yield identity
    finally:
        lock.release()


def _identity(file: Path) -> str:
    if not (file.exists() and re.fullmatch(rb"[0-9a-f]{32}", file.read_bytes())):
        file.write_text(uuid.uuid4().hex)
    return file.read_text()
