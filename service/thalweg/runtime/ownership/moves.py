"""One worker's next moves towards the plan: whom to name in a list, and which slots to follow."""

from collections.abc import Container, Iterator

from thalweg.runtime.ownership.group import GroupView
from thalweg.runtime.ownership.peers import PeerNotices
from thalweg.runtime.ownership.policy import heirs_of


def list_to_write(
    me: str, slot: int, heirs: list[str], group: GroupView, peers: PeerNotices, *, leaving: bool
) -> list[str]:
    """Returns what should replace the `heirs` of a slot that `me` runs. One with another name first hands it over."""
    if not (heirs or (group.is_current and peers.all_heard)):
        return []  # A member of release 0.1.0 would stop at a list.
    staying = {notice.worker for notice in peers.present() if not notice.leaving}
    if not peers.plan or not peers.is_complete or (leaving and not staying):
        return list(dict.fromkeys([me, *(heir for heir in heirs if heir in group.members)]))
    placement, warm = peers.plan[slot], peers.warm_for(slot)
    # Only to one that the list has named, which then does not leave until the list has dropped it again.
    is_ready = placement.owner in staying and placement.owner in warm and placement.owner in heirs
    if is_ready and heirs[0] == me:
        stays = [] if leaving else [me]
        return heirs_of(placement.owner, placement, [*stays, *warm], {*stays, *staying})
    return heirs_of(me, placement, warm, staying)


def slots_to_follow(me: str, peers: PeerNotices, owned: Container[int], copied: Container[int]) -> Iterator[int]:
    """Yields the slots of which `me` should keep a copy. `copied` are those of which it has a current one."""
    for slot, placement in enumerate(peers.plan):
        if slot in owned or not (heirs := peers.heirs(slot)):
            continue
        planned = {placement.owner, *placement.standbys} - {heirs[0]}
        # A standby that is to be replaced stays until its replacement is warm.
        if me in planned or (placement.standbys and slot in copied and not planned <= set(peers.warm_for(slot))):
            yield slot
