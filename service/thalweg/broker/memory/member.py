"""The client's side of membership of a consumer group in memory."""

from collections.abc import Mapping

from thalweg.broker.errors import instance_id_taken
from thalweg.broker.interface import Generation, GroupConfig, GroupOffset, Listener, Partition
from thalweg.broker.limits import check_metadata
from thalweg.broker.memory.cluster import MemoryCluster
from thalweg.broker.memory.group import Membership
from thalweg.broker.memory.process import ClientProcess, call


class MemoryMember:
    """A `Member` that joins, and tells its listener of the coordinator's decisions, only while it is polled."""

    def __init__(self, cluster: MemoryCluster, process: ClientProcess, config: GroupConfig, listener: Listener) -> None:
        self.config = config
        self.membership: Membership | None = None
        self._cluster = cluster
        self._process = process
        self._listener = listener
        self._group = cluster.group(config.group)
        self._held: set[int] = set()
        """What the listener has been told it owns."""
        self._closed = False

    def generation(self) -> Generation | None:
        member = self.membership
        if member is None or member.generation < 0:
            return None
        return Generation(member.id, member.generation)

    @call("member.poll")
    def poll(self) -> None:
        while not self._closed and self._step():
            pass

    def _step(self) -> bool:
        """Deals with one event, if there is one."""
        member = self.membership
        if member is None:
            if self._process.cut_off_at is not None:
                return False
            self._cluster.topic(self.config.topic)
            self.membership = Membership(self.config, self._process, self._cluster.clock.elapsed())
            self._group.join(self.membership)
            return True
        member.polled_at = self._cluster.clock.elapsed()
        if member.replaced:
            self._lose()
            raise instance_id_taken(self.config.instance_id)
        if self._evicted(member):
            self.membership = None
            self._lose()
        elif member.to_revoke:
            self._revoke(member)
        elif member.to_assign:
            assigned, member.to_assign = member.to_assign, set()
            self._held |= assigned
            try:
                self._listener.on_assigned(assigned)
            finally:
                self._group.finish_rebalance()
        else:
            return False
        return True

    def _evicted(self, member: Membership) -> bool:
        return member.stopped_at is not None or member not in self._group.members

    def _revoke(self, member: Membership) -> None:
        try:
            self._listener.on_revoked(set(member.to_revoke))
        finally:
            self._held -= member.to_revoke
            if not self._process.killed and not self._evicted(member):
                member.owned -= member.to_revoke
                member.to_revoke = set()
                self._group.rebalance()

    def _lose(self) -> None:
        lost, self._held = self._held, set()
        if lost:
            self._listener.on_lost(lost)

    def commit(self, offsets: Mapping[Partition, GroupOffset]) -> None:
        self._commit(offsets, self.generation())

    @call("member.commit", remote=True)
    def _commit(self, offsets: Mapping[Partition, GroupOffset], generation: Generation | None) -> None:
        check_metadata(offsets)
        self._group.validate(generation)
        self._group.offsets.update(offsets)

    def close(self, *, for_good: bool = False) -> None:
        if not self._process.killed and not self._closed:
            self._close(for_good)

    @call("member.close")
    def _close(self, for_good: bool) -> None:
        self._closed = True
        member = self.membership
        if member is None:
            return
        try:
            if self._evicted(member):
                self._lose()
            elif self._held:
                self._listener.on_revoked(set(self._held))
        finally:
            self._group.leave(member, self._cluster.clock.elapsed(), for_good=for_good)
