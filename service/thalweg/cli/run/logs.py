"""The log of `thalweg run`, as text or JSON. Whatever a record or an error holds, it cannot pass for a log line."""

import json
import logging
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Final, Literal, TypeAlias

from thalweg.cli.failures import exit_code, indented, printable, report, traceback_of
from thalweg.core.errors import ThalwegError
from thalweg.core.verify import shown

LogFormat: TypeAlias = Literal["text", "json"]

LEVELS: Final = ("debug", "info", "warning", "error")
OUR_LOGGERS: Final = ("thalweg", "thalweg.kafka")
_NOT_EXTRA: Final = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_OWN_FIELDS: Final = ("time", "level", "logger", "worker")


@dataclass(frozen=True)
class Logs:
    """The logging flags of one process. One that was not given is `None`, and leaves the choice to the app's module."""

    format: LogFormat | None
    level: str | None
    worker: int | None = None
    """The worker's index, if the instance has several."""

    def start(self) -> None:
        """Completes whatever the app's module has set up, so call it after that has been imported."""
        root, ours = logging.getLogger(), logging.getLogger("thalweg")
        is_configured = bool(_handlers(root))
        if self.format:
            for handler in filter(_is_console, _handlers(root)):
                root.removeHandler(handler)
        if self.format or not is_configured:
            root.addHandler(_Console(self.formatter()))
        if self.level:
            ours.setLevel(self.level.upper())
            # Other libraries' debug lines can hold headers and passwords.
            root.setLevel(max(ours.level, logging.INFO))
        elif not is_configured and root.level == logging.WARNING:
            root.setLevel(logging.INFO)
        for logger in map(logging.getLogger, OUR_LOGGERS):
            logger.disabled = False  # By default, `dictConfig` silences every logger that it does not name.
            if any(not isinstance(handler, _Console) for handler in _handlers_reached(logger)):
                logger.addFilter(keep_on_one_line)
        logging.captureWarnings(True)

    def formatter(self) -> logging.Formatter:
        return _Json(self.worker) if self.format == "json" else _Text(self.worker)

    def report(self, error: ThalwegError) -> int:
        """Logs why the process ends, and gives the exit code."""
        ours, traceback = logging.getLogger("thalweg"), traceback_of(error)
        if self.format == "json":
            ours.error("%s", error, extra={"traceback": traceback} if traceback else None)
            return exit_code(error)
        reached = _handlers_reached(ours) if ours.isEnabledFor(logging.ERROR) else []
        theirs = [each for each in reached if not isinstance(each, _Console) and each.level <= logging.ERROR]
        cause = error.__cause__ if traceback else None
        raised = (type(cause), cause, cause.__traceback__) if cause else None
        record = ours.makeRecord(ours.name, logging.ERROR, __file__, 0, printable(str(error)), (), raised)
        for handler in theirs:
            handler.handle(record)
        if not any(map(_is_console, theirs)):
            report(error)
        return exit_code(error)


def _handlers(logger: logging.Logger) -> list[logging.Handler]:
    return [handler for handler in logger.handlers if not isinstance(handler, logging.NullHandler)]


def _handlers_reached(logger: logging.Logger) -> list[logging.Handler]:
    return _handlers(logger) + (_handlers_reached(logger.parent) if logger.propagate and logger.parent else [])


def _is_console(handler: logging.Handler) -> bool:
    return isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stderr, sys.stdout)


def keep_on_one_line(record: logging.LogRecord) -> bool:
    """Our messages quote records, and the user's formatter would print their line breaks."""
    if not (message := record.getMessage()).isprintable():
        record.msg, record.args = printable(message), ()
    return True


class _Console(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes to standard error whatever no handler of the user's has printed on its way to the root logger."""

    def __init__(self, formatter: logging.Formatter) -> None:
        super().__init__()
        self.setFormatter(formatter)

    def emit(self, record: logging.LogRecord) -> None:
        others = (each for each in _handlers_reached(logging.getLogger(record.name)) if each is not self)
        if not any(_is_console(handler) and record.levelno >= handler.level for handler in others):
            super().emit(record)


def _extra_fields(record: logging.LogRecord) -> dict[str, object]:
    return {str(name): value for name, value in vars(record).items() if name not in _NOT_EXTRA}


def _as_json(value: object) -> str:
    try:
        return json.dumps(value, default=str, allow_nan=False)
    except Exception:  # Such as a cycle, a NaN, or a `__str__` that raises. The line is worth more than the field.
        return json.dumps(shown(value, most=1000))


class _Text(logging.Formatter):
    def __init__(self, worker: int | None) -> None:
        super().__init__()
        self._prefix = "" if worker is None else f"[worker {worker}] "

    def format(self, record: logging.LogRecord) -> str:
        extra = "".join(f" {name}={_as_json(value)}" for name, value in _extra_fields(record).items())
        line = f"{self.formatTime(record)} {record.levelname} {self._prefix}{printable(record.getMessage() + extra)}"
        return f"{line}\n  {indented(self.formatException(record.exc_info))}" if record.exc_info else line


class _Json(logging.Formatter):
    def __init__(self, worker: int | None) -> None:
        super().__init__()
        self._worker = worker

    def format(self, record: logging.LogRecord) -> str:
        own = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "worker": self._worker,
            "message": record.getMessage(),
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
        }
        fields: dict[str, object] = {name: value for name, value in own.items() if value not in (None, "")}
        for name, value in _extra_fields(record).items():
            fields[f"extra_{name}" if name in fields or name in _OWN_FIELDS else name] = value
        return "{" + ", ".join(f"{json.dumps(name)}: {_as_json(value)}" for name, value in fields.items()) + "}"
