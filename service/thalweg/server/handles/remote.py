"""Reaches a worker in another process. Reports, look-ups and answers cross a socket as MessagePack."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from queue import Full, Queue
from typing import Any, Final

import msgspec

from thalweg.core.errors import ThalwegError
from thalweg.runtime.inspection.excerpts import Excerpt, Scan
from thalweg.runtime.worker.query_queue import NotHereError
from thalweg.server.handles.local import WorkerHandle, refused
from thalweg.server.hot_keys import WorkerKeys
from thalweg.server.lookups import Found, KeyLookup
from thalweg.server.telemetry.report import Report

_REPORT_EVERY: Final = 0.5
_LAST_WORDS_WITHIN: Final = 2.0
_MOST_UNSENT: Final = 1000


class _Ask(msgspec.Struct, tag=True):
    number: int
    lookup: KeyLookup


class _AskScan(msgspec.Struct, tag=True):
    number: int
    scan: Scan


class _AskKeys(msgspec.Struct, tag=True):
    number: int


class _Answer(msgspec.Struct, tag=True):
    number: int
    found: Found = msgspec.field(default_factory=Found)
    excerpt: Excerpt | None = None
    keys: WorkerKeys | None = None
    failure: str | None = None
    passing: bool = False


class _Reported(msgspec.Struct, tag=True):
    report: Report


class _Ending(msgspec.Struct, tag=True):
    reason: str


class _Channel:
    """One end of the socket. It never waits for the other, which may be frozen: what cannot be queued is dropped."""

    def __init__(self, pipe: Connection, on_message: Callable[[Any], None], on_end: Callable[[], None]) -> None:
        self._pipe = pipe
        self._unsent: Queue[object] = Queue(_MOST_UNSENT)
        self._ended = False
        self._failure_sent = threading.Event()
        _in_background(self._write)
        _in_background(self._read, on_message, on_end)

    def send(self, message: object) -> None:
        with suppress(Full):
            self._unsent.put_nowait(message)

    def send_last(self, message: _Ending) -> None:
        """Gives the message a moment to leave, before the process ends."""
        self.send(message)
        self._failure_sent.wait(_LAST_WORDS_WITHIN)

    def _write(self) -> None:
        with suppress(OSError):
            while not self._ended:
                self._pipe.send_bytes(msgspec.msgpack.encode(message := self._unsent.get()))
                if isinstance(message, _Ending):
                    self._failure_sent.set()

    def _read(self, on_message: Callable[[Any], None], on_end: Callable[[], None]) -> None:
        decode = msgspec.msgpack.Decoder(_Ask | _AskScan | _AskKeys | _Answer | _Reported | _Ending).decode
        with suppress(EOFError, OSError):
            while True:
                on_message(decode(self._pipe.recv_bytes()))
        self._ended = True
        self.send(None)  # Wakes the writer, so that it ends too.
        on_end()


class RemoteHandle:
    """The supervisor's handle on a worker in a child process. It outlives each restart of that process."""

    def __init__(self) -> None:
        self._channel: _Channel | None = None
        self._heard: tuple[Report, float] | None = None
        self._starts = 0
        self._numbers = count()
        self._asked: dict[int, Future[Any]] = {}
        self.failure: str | None = None
        """What the worker has said of why it ends."""

    def connect(self, pipe: Connection) -> None:
        self._starts += 1
        self._channel = _Channel(pipe, self._receive, self._lose)

    def report(self) -> Report:
        report, heard_at = self._heard or (Report(), time.monotonic())
        seconds, restarts = time.monotonic() - heard_at, max(0, self._starts - 1)
        return msgspec.structs.replace(report.aged(seconds), silent_for=report.silent_for + seconds, restarts=restarts)

    def ask(self, lookup: KeyLookup) -> Future[Found]:
        return self._request(lambda number: _Ask(number, lookup))

    def scan(self, scan: Scan) -> Future[Excerpt]:
        return self._request(lambda number: _AskScan(number, scan))

    def sampled_keys(self) -> Future[WorkerKeys]:
        return self._request(_AskKeys)

    def _request(self, message: Callable[[int], object]) -> Future[Any]:
        if self._channel is None or self._heard is None:
            return refused("the worker is not running")
        number = next(self._numbers)
        answer = self._asked[number] = Future()
        answer.add_done_callback(lambda _: self._asked.pop(number, None))
        self._channel.send(message(number))
        return answer

    def _receive(self, message: _Answer | _Reported | _Ending) -> None:
        if isinstance(message, _Ending):
            self.failure = message.reason
        elif isinstance(message, _Reported):
            self._heard = message.report, time.monotonic()
        elif answer := self._asked.get(message.number):
            with suppress(InvalidStateError):  # The caller gave up meanwhile.
                if message.failure is None:
                    answer.set_result(message.excerpt or message.keys or message.found)
                else:
                    answer.set_exception((NotHereError if message.passing else ThalwegError)(message.failure))

    def _lose(self) -> None:
        self._heard = None
        for number in list(self._asked):
            self._receive(_Answer(number, failure="the worker has stopped", passing=True))


def answer_supervisor(
    pipe: Connection, handle: WorkerHandle | None, on_orphaned: Callable[[], None]
) -> Callable[[str], None]:
    """The worker's end, on threads of its own. With no `handle` it only watches for the supervisor's end.

    Returns a function with which the worker tells why it has failed.
    """

    def take(ask: _Ask | _AskScan | _AskKeys) -> None:
        assert handle
        answer: Future[Any]
        if isinstance(ask, _AskKeys):
            answer = handle.sampled_keys()
        else:
            answer = handle.ask(ask.lookup) if isinstance(ask, _Ask) else handle.scan(ask.scan)
        answer.add_done_callback(partial(reply, ask.number))

    def reply(number: int, answer: Future[Any]) -> None:
        if error := answer.exception():
            channel.send(_Answer(number, failure=str(error), passing=isinstance(error, NotHereError)))
        elif isinstance(found := answer.result(), Excerpt):
            channel.send(_Answer(number, excerpt=found))
        elif isinstance(found, WorkerKeys):
            channel.send(_Answer(number, keys=found))
        else:
            channel.send(_Answer(number, found))

    def keep_reporting(handle: WorkerHandle) -> None:
        while True:
            channel.send(_Reported(handle.report()))
            time.sleep(_REPORT_EVERY)

    channel = _Channel(pipe, take, on_orphaned)
    if handle:
        _in_background(keep_reporting, handle)
    return lambda reason: channel.send_last(_Ending(reason.encode(errors="backslashreplace").decode()))


def _in_background(target: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, name="thalweg-link", daemon=True).start()
