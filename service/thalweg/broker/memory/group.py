"""The group coordinator: membership, generations and cooperative, sticky assignment."""

from collections.abc import Callable
from dataclasses import dataclass, field

from thalweg.broker.errors import AbortError
from thalweg.broker.interface import Generation, GroupConfig, GroupOffset, Partition
from thalweg.broker.memory.process import ClientProcess


@dataclass(eq=False)
class Membership:
    """The coordinator's record of one member, which lasts from its join until it leaves or is evicted."""

    config: GroupConfig
    process: ClientProcess
    polled_at: float
    id: str = ""
    generation: int = -1
    owned: set[int] = field(default_factory=set)
    to_assign: set[int] = field(default_factory=set)
    to_revoke: set[int] = field(default_factory=set)
    stopped_at: float | None = None
    """When it stopped its own heartbeats: it closed, or was not polled in time."""
    replaced: bool = False

    @property
    def silent_since(self) -> float | None:
        return min((at for at in (self.stopped_at, self.process.silent_since) if at is not None), default=None)

    @property
    def can_rejoin(self) -> bool:
        # The client's own thread rejoins, unless it waits for the listener to be run.
        return self.silent_since is None and not self.to_assign and not self.to_revoke


class Group:
    """One consumer group, with its committed offsets, its members and its rebalances."""

    def __init__(self, partition_count: Callable[[str], int]) -> None:
        self.offsets: dict[Partition, GroupOffset] = {}
        self.members: list[Membership] = []
        self.generation = 0
        self._joins = 0
        self._partition_count = partition_count
        self.rebalancing = False

    def join(self, member: Membership) -> None:
        self._joins += 1
        member.id, instance_id = f"member-{self._joins}", member.config.instance_id
        previous = next((m for m in self.members if m.config.instance_id == instance_id), None)
        if instance_id is None or previous is None:
            self.members.append(member)
            self.rebalance()
            return
        previous.replaced = True
        self.members[self.members.index(previous)] = member
        member.generation = previous.generation
        member.owned = previous.owned - previous.to_revoke
        member.to_assign = set(member.owned)
        self.rebalancing |= bool(previous.to_revoke)
        self.finish_rebalance()

    def leave(self, member: Membership, now: float, *, for_good: bool = False) -> None:
        if member.stopped_at is None:
            member.stopped_at = now
        says_so = for_good or member.config.instance_id is None
        if member in self.members and says_so and member.process.silent_since is None:
            self.members.remove(member)
            self.rebalance()

    def expire(self, now: float) -> None:
        for member in list(self.members):
            poll_deadline = member.polled_at + member.config.poll_timeout
            if member.silent_since is None and now > poll_deadline:
                self.leave(member, poll_deadline)
        alive = [m for m in self.members if m.silent_since is None or now < m.silent_since + m.config.session_timeout]
        if len(alive) < len(self.members):
            self.members = alive
            self.rebalance()

    def validate(self, generation: Generation | None) -> None:
        """Raises `AbortError` unless the member is of the current generation. As in Kafka, ownership is not checked."""
        if generation is None or not any(m.id == generation.member_id and m.stopped_at is None for m in self.members):
            raise AbortError("this worker is not a member of the consumer group at present")
        if generation.token != self.generation:
            raise AbortError(f"the consumer group has rebalanced since generation {generation.token}")

    def rebalance(self) -> None:
        self.rebalancing = True
        self.finish_rebalance()

    def finish_rebalance(self) -> None:
        """Ends a rebalance once every member can take part. A silent one holds it up until it is evicted."""
        if not (self.rebalancing and self.members and all(member.can_rejoin for member in self.members)):
            return
        self.rebalancing = False
        self.generation += 1
        partition_count = self._partition_count(self.members[0].config.topic)
        free = sorted(set(range(partition_count)).difference(*(member.owned for member in self.members)))
        share, spare = divmod(partition_count, len(self.members))
        for rank, member in enumerate(sorted(self.members, key=lambda m: -len(m.owned))):
            quota = share + (rank < spare)
            wanted = max(0, quota - len(member.owned))
            member.generation = self.generation
            # What is revoked now is handed out by the next rebalance, once its owner has let go.
            member.to_revoke = set(sorted(member.owned)[quota:])
            member.to_assign, free = set(free[:wanted]), free[wanted:]
            member.owned |= member.to_assign
