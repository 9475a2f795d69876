"""The memory limit of the container that this process runs in. Python itself sees only the host's."""

from contextlib import suppress
from pathlib import Path
from typing import Final

_UNLIMITED: Final = 2**60


def memory_limit(root: Path = Path("/")) -> int | None:
    """The lowest limit of this process's cgroup and of those above it, in version 2 or 1."""
    limits: list[int] = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                with suppress(OSError, ValueError):
                    limits.append(int((root / "sys/fs/cgroup" / mount / level / name).read_text()))
    return min((limit for limit in limits if limit < _UNLIMITED), default=None)
