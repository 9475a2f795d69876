"""The right to change an app's manifest during a move, which only the command that asked last has."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Final
from uuid import uuid4

from msgspec.structs import replace

from thalweg.broker.errors import BrokerError, FencedError
from thalweg.broker.interface import TopicInfo
from thalweg.core.errors import ThalwegError
from thalweg.runtime.deployment.manifest import Manifest, MoveKind, Moves, read_manifest
from thalweg.runtime.deployment.topics import manifest_topic
from thalweg.runtime.scaling.image import Mover
from thalweg.runtime.settings import MIB

_TIMEOUT: Final = 10.0


class SupersededError(ThalwegError):
    """Another command has taken over, and whatever is left to do is now its business."""

    def __init__(self, app: str) -> None:
        super().__init__(f"another command has begun to change the app {app!r}, so this one has given way to it")


class ManifestLock:
    """Writes the manifest in transactions under one id, so that Kafka fences a command that was only thought dead.

    Under the other guarantees the cluster may have no transactions. Then it is only checked before each write that
    the manifest still names this command.
    """

    def __init__(self, mover: Mover) -> None:
        self._broker, self._app, self._clock = mover.broker, mover.plan.app, mover.clock
        self._token = ""
        # No instance id has an "@".
        name = f"{self._app}.@move" if mover.settings.guarantee == "exactly-once" else None
        self._writer = self._broker.writer(16 * MIB, name, _TIMEOUT)

    def read(self) -> Manifest:
        manifest = read_manifest(self._broker, self._app) or Manifest()
        if self._token and manifest.moves.token != self._token:
            raise SupersededError(self._app)
        return manifest

    def begin(self, manifest: Manifest, kind: MoveKind, topic_set: int, topics: Iterable[str]) -> None:
        """Keeps instances from starting, and notes the topics that will be created, so that none is ever forgotten."""
        token, leftovers = uuid4().hex, sorted({*manifest.moves.leftovers, *topics})
        internal = dict.fromkeys(leftovers, TopicInfo("", 0)) | manifest.internal
        self.write(replace(manifest, internal=internal, moves=Moves(kind, token, topic_set + 1, leftovers)))
        self._token = token

    def write(self, manifest: Manifest) -> None:
        try:
            self._writer.begin()
            self._writer.send(manifest_topic(self._app), manifest.record(self._clock.now()), 0)
            self._writer.commit()
        except FencedError:
            raise SupersededError(self._app) from None

    def delete_leftovers(self) -> list[str]:
        """Deletes the topics of a set that was replaced or never finished. No move may be under way."""
        manifest = self.read()
        if leftovers := manifest.moves.leftovers:
            self._broker.delete_topics(leftovers)
            manifest = self.read()  # An instance may have started, and changed it.
            internal = {name: topic for name, topic in manifest.internal.items() if name not in leftovers}
            self.write(replace(manifest, internal=internal, moves=replace(manifest.moves, leftovers=[])))
        return leftovers

    def close(self) -> None:
        with suppress(BrokerError):
            self._writer.abort()
        self._writer.close()
