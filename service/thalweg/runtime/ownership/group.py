"""What one worker knows of its group, from Kafka alone."""

import logging
from collections import Counter
from typing import Final

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Broker, Generation, Member, MemberInfo
from thalweg.core.clock import Clock
from thalweg.core.errors import ThalwegError
from thalweg.runtime.ownership.rule import worker_id

log = logging.getLogger("thalweg")

_TIMEOUT: Final = 1.0
_ASK_AGAIN_AFTER: Final = 0.1
_RETRY_AFTER: Final = 1.0


class GroupView:
    """The generation that the worker has joined, and who else is in it.

    The generation is taken before the members. If they belong to a later one, Kafka refuses what is committed under it.
    """

    def __init__(self, broker: Broker, group: str, me: str, session_timeout: float, clock: Clock) -> None:
        self.generation: Generation | None = None
        self.members: dict[str, MemberInfo] = {}
        """By id, as of the last generation that was described."""
        self.is_current = False
        """Whether `members` is known for `generation`."""
        self.held: set[int] = set()
        """The partitions of the slots topic that Kafka has given this worker."""
        self._broker = broker
        self._group = group
        self._me = me
        self._session_timeout = session_timeout
        self._clock = clock
        self._ask_at = 0.0
        self._twin_since: float | None = None
        self._came_first = False

    @property
    def member_id(self) -> str | None:
        return self.generation.member_id if self.generation else None

    @property
    def has_twin(self) -> bool:
        """Whether another member has this worker's id. It may be a killed predecessor that is not yet evicted."""
        return self._twin_since is not None

    def hold(self, partitions: set[int]) -> None:
        self.held |= partitions

    def let_go(self, partitions: set[int]) -> None:
        self.held -= partitions

    def note_generation(self, member: Member) -> bool:
        """Returns whether the generation has changed."""
        before, self.generation = self.generation, member.generation()
        if changed := self.generation != before:
            self.is_current, self._ask_at = False, 0.0
        return changed

    def describe(self) -> bool:
        """Finds out the members, if they are unknown and it is time to ask. Returns whether it has."""
        now = self._clock.elapsed()
        if self.is_current or self.generation is None or now < self._ask_at or self._broker.unreachable_for():
            return False
        self._ask_at = now + _ASK_AGAIN_AFTER
        try:
            members = self._broker.stable_members(self._group, _TIMEOUT)
        except UnavailableError:
            self._ask_at = self._clock.elapsed() + _RETRY_AFTER
            return False
        if not (mine := Counter(map(worker_id, members or ()))[self._me]):
            return False
        if mine == 1:
            self._twin_since, self._came_first = None, True
        else:
            self._wait_for_twin(now)
        self.members, self.is_current = {worker_id(member): member for member in members or ()}, mine == 1
        return True

    def _wait_for_twin(self, now: float) -> None:
        if self._twin_since is None:
            self._twin_since = now
            log.info("another member of the group has this worker's identity; no slot runs here until it has gone")
        # The one that came first waits longer, so that it outlives a newcomer with a copy of its state directory.
        if now - self._twin_since > (4 if self._came_first else 2) * self._session_timeout:
            raise ThalwegError(
                "this worker is in its group twice, so another live worker has its identity. Give each its own "
                "--instance-id, or if its state directory is a copy, delete each file named `identity` in it"
            )
