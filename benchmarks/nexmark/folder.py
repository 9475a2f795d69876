"""The folder to which q10 writes its results."""

from pathlib import Path


def finished_files(folder: Path) -> list[Path]:
    """Until an engine commits a file, its name or that of a folder above it starts with a dot or an underscore."""
    shown = (path for path in folder.rglob("*") if not any(part[0] in "._" for part in path.relative_to(folder).parts))
    return sorted(path for path in shown if path.is_file())


class Folder:
    """Seen as an output of one partition, in which each byte of a finished file is a position."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.last_results = [-1]

    def visible(self) -> list[int]:
        return [sum(file.stat().st_size for file in finished_files(self.path))]

    def catch_up(self) -> None:
        self.last_results = [size - 1 for size in self.visible()]
