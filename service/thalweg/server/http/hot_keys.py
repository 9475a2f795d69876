"""`GET /hot-keys`: the hottest keys of each keyed step, and the route by which instances gather their samples."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

import msgspec

from thalweg.core.errors import ThalwegError
from thalweg.runtime.worker.query_queue import NotHereError
from thalweg.server.display import as_json
from thalweg.server.handles.local import WorkerHandle
from thalweg.server.hot_keys import HotKeys, WorkerKeys, hot_keys_of
from thalweg.server.http.forwarding import ROSTER_TRUSTED_FOR
from thalweg.server.http.refusals import refusal
from thalweg.server.peers import KEYS_PATH, PeerError, Reply
from thalweg.server.status.collector import StatusCollector

_HOW_TO_EXPOSE: Final = "Keys are your data, so the hottest are shown only if the code calls app.expose_hot_keys()."
_WORKER_PATIENCE: Final = 2.0
_PEER_PATIENCE: Final = _WORKER_PATIENCE + 1


class HotKeyRoute:
    """Adds up the samples of all workers that answer, and names those that do not."""

    def __init__(self, collector: StatusCollector, workers: Sequence[WorkerHandle]) -> None:
        self._collector = collector
        self._plan = collector.cluster.plan
        self._workers = workers

    async def answer(self) -> Reply:
        if not self._plan.exposes_hot_keys:
            return Reply(200, as_json(HotKeys(exposed=False, remedy=_HOW_TO_EXPOSE)))
        problems = []
        try:
            await self._collector.roster.get(ROSTER_TRUSTED_FOR)
        except ThalwegError as error:
            problems.append(f"Only the workers that were last known are included: {error}.")
        members = sorted(self._collector.last_roster.workers.values(), key=lambda worker: worker.name)
        addresses = list({worker.address for worker in members if worker.address} - {self._collector.own_address})
        own, theirs = await asyncio.gather(self._ask_own(), asyncio.gather(*map(self._ask_peer, addresses)))
        heard = {each.name: each for answer in (*theirs, own) if not isinstance(answer, str) for each in answer}
        reasons = {address: said for address, said in zip(addresses, theirs, strict=True) if isinstance(said, str)}
        for worker in members:
            if worker.name not in heard:
                reason = reasons.get(worker.address, "does not answer") if worker.address else "gives no address"
                problems.append(f"Worker {worker.name} {reason}. The rows that it counts are left out.")
        return Reply(200, as_json(hot_keys_of(self._plan, list(heard.values()), problems)))

    async def answer_peer(self) -> Reply:
        if not self._plan.exposes_hot_keys:
            return refusal(404, "the hot keys are not exposed")
        return Reply(200, msgspec.msgpack.encode(await self._ask_own()))

    async def _ask_own(self) -> list[WorkerKeys]:
        async def ask(worker: WorkerHandle) -> WorkerKeys | None:
            with suppress(NotHereError, TimeoutError):
                return await asyncio.wait_for(asyncio.wrap_future(worker.sampled_keys()), _WORKER_PATIENCE)
            return None

        return [each for each in await asyncio.gather(*map(ask, self._workers)) if each]

    async def _ask_peer(self, address: str) -> list[WorkerKeys] | str:
        """Returns its workers' samples, or why there are none, in words that follow a worker's name."""
        try:
            reply = await self._collector.peers.get(address, KEYS_PATH, _PEER_PATIENCE)
            return msgspec.msgpack.decode(reply.body, type=list[WorkerKeys])
        except PeerError as error:
            return str(error)
        except ValueError:  # Such as a 404, during a roll-out.
            return "runs other code, which does not expose its hot keys"
