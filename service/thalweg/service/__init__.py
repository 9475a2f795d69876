"""Runs an app inside another Python program, and reads its state. Only the names here are public."""

from thalweg.core.errors import FormatError, RecordError, RefusedError, ThalwegError
from thalweg.server.status.status import Status
from thalweg.service.asgi import AsgiRoutes
from thalweg.service.background import NotReadyError
from thalweg.service.options import Options
from thalweg.service.running import Running, run, start
from thalweg.service.view import View

__all__ = [
    "AsgiRoutes",
    "FormatError",
    "NotReadyError",
    "Options",
    "RecordError",
    "RefusedError",
    "Running",
    "Status",
    "ThalwegError",
    "View",
    "run",
    "start",
]
