"""The rule of ownership. Everyone who applies it to the same list in the same generation finds the same owner."""

from collections.abc import Container, Sequence

from thalweg.broker.interface import MemberInfo
from thalweg.runtime.deployment.members import MemberMetadata


def owner_of(heirs: Sequence[str], present: Container[str], holder: str | None) -> str | None:
    """Returns the first of a slot's heirs that is in the group, or else the holder of the slot's partition."""
    return next((heir for heir in heirs if heir in present), holder)


def worker_id(member: MemberInfo) -> str:
    """Returns what lists call a member. It outlives a restart, as the worker's disks and transactional id do."""
    return member.instance_id or MemberMetadata.read(member.client_id).id or member.client_id
