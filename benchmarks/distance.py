"""A broker that is further away: a relay in front of one of its listeners, which holds every reply back."""

import asyncio
import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

from benchmarks.engines import ROOT
from benchmarks.errors import BenchmarkError
from benchmarks.process import pinned
from benchmarks.rig import Rig

LISTENER: Final = "DISTANT"
"""It advertises the relay's port, so that a client which starts there is never told another."""
_CHUNK: Final = 2**20


@contextmanager
def relayed(rig: Rig, delay_ms: int) -> Iterator[str]:
    """Gives the relay's address. It runs on the broker's core, in a process of its own so that no GIL delays it."""
    front, back = (_port(rig.cluster.broker_setting(name)) for name in ("advertised.listeners", "listeners"))
    command = [sys.executable, "-m", __name__, str(front), str(back), str(delay_ms)]
    core = min(os.sched_getaffinity(0))
    with pinned(command, {"PATH": os.environ["PATH"]}, core=core, cwd=ROOT, log=rig.logs / "relay.log") as relay:
        rig.wait_until("the relay to listen", lambda: _is_listening(front), [relay])
        yield f"127.0.0.1:{front}"


def _port(listeners: str) -> int:
    if not (found := re.search(rf"{LISTENER}://[^:]*:(\d+)", listeners)):
        raise BenchmarkError(f"this broker has no listener {LISTENER}: use that of `python -m benchmarks broker`")
    return int(found[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def serve(front: int, back: int, delay: float) -> None:
    async def relay(requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        replies, broker = await asyncio.open_connection("127.0.0.1", back, limit=_CHUNK)
        await asyncio.gather(_forward(requests, broker, 0), _forward(replies, client, delay))

    async with await asyncio.start_server(relay, "127.0.0.1", front, limit=_CHUNK) as server:
        await server.serve_forever()


async def _forward(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    """Reading goes on while bytes wait, as on a long wire, so that the delays of many replies do not add up."""
    loop = asyncio.get_running_loop()
    wire = asyncio.Queue[tuple[float, bytes]]()

    async def read() -> None:
        with suppress(OSError):
            while chunk := await source.read(_CHUNK):
                wire.put_nowait((loop.time() + delay, chunk))
        wire.put_nowait((loop.time(), b""))

    async def write() -> None:
        while True:
            due, chunk = await wire.get()
            await asyncio.sleep(due - loop.time())
            if not chunk or sink.is_closing():
                return sink.close()
            sink.write(chunk)

    await asyncio.gather(read(), write())


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]) / 1000))
