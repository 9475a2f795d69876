"""Moves a stopped app to another number of slots.

The state goes into a new set of topics, and one record in the manifest switches to that. Until then the old set is
whole, so whatever fails, the rescale can be run again or given up.
"""

from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass
from dataclasses import replace as with_fields
from typing import Final

from msgspec.structs import replace

from thalweg.broker.errors import BrokerError
from thalweg.broker.interface import NewTopic
from thalweg.core.errors import RefusedError
from thalweg.runtime.deployment.manifest import Manifest, read_manifest, recorded_sizing
from thalweg.runtime.deployment.members import wait_until_stopped
from thalweg.runtime.deployment.sizing import Sizing, size_plan
from thalweg.runtime.deployment.startup import refuse_move, users_topics
from thalweg.runtime.deployment.topics import COMPACTED, TopicNames, manifest_topic
from thalweg.runtime.scaling.capture import captured, deployed_layout, glimpse, started_meanwhile
from thalweg.runtime.scaling.dealing import Dealer
from thalweg.runtime.scaling.filling import create, fill, free_set, target_layout, topics_of_set, widths_for
from thalweg.runtime.scaling.image import Mover
from thalweg.runtime.scaling.input_checks import check_partitioner, check_unread
from thalweg.runtime.scaling.lock import ManifestLock, SupersededError
from thalweg.runtime.scaling.positions import new_progress, refuse_merges, source_positions
from thalweg.state.disk import Disks

_CATCH_UP: Final = "Wait until every producer knows of them, run the app until it has caught up, and rescale again"


@dataclass(frozen=True)
class Proposal:
    """What a rescale would do."""

    manifest: Manifest
    old: Sizing | None
    """`None` if the app has never run, so that there is nothing to move."""
    new: Sizing
    most_entries: int = 0

    @property
    def moves_state(self) -> bool:
        return self.old is not None and self.old != self.new


def propose(mover: Mover, slots: int) -> Proposal:
    """Works out a rescale, and makes the refusals that need little reading. It writes nothing."""
    broker, plan = mover.broker, mover.plan
    topics, manifest = users_topics(broker, plan), read_manifest(broker, plan.app) or Manifest()
    refuse_unsettled(plan.app, manifest, resuming=True)
    if not manifest.inputs:
        return Proposal(manifest, None, size_plan(plan, topics, Sizing(slots, {})))
    widths, recorded = widths_for(plan, topics, slots), recorded_sizing(manifest, plan.app)
    assert recorded
    if recorded.slots == slots and all(recorded.widths.get(name, width) >= width for name, width in widths.items()):
        return Proposal(manifest, same := size_plan(plan, topics, recorded), same)
    layout = deployed_layout(mover, manifest)
    new = Sizing(slots, widths, free_set(mover, max(manifest.moves.next_set, layout.sizing.topic_set + 1)))
    image = glimpse(mover, layout, manifest)
    target = target_layout(mover, image, topics, new)
    Dealer(image, target, mover.registry).try_first_pages()
    check_partitioner(mover, image, target)
    # The watermarks behind a shuffle are not settled until the clean stop.
    refuse_merges(image, target, [step for step in plan.steps if plan.sources.keys() >= set(plan.stage_inputs[step])])
    return Proposal(manifest, layout.sizing, new, image.most_entries)


def rescale(mover: Mover, proposal: Proposal, disks: AbstractContextManager[Disks]) -> int:
    """Returns how many entries it wrote. `disks` are opened only if they are needed, for a copy of the old slots."""
    broker, app = mover.broker, mover.plan.app
    moves = proposal.manifest.moves
    if proposal.old == proposal.new and not (moves.under_way or moves.leftovers):
        return 0
    if proposal.old != proposal.new:
        wait_until_stopped(broker, app, mover.clock)
    entries = 0
    with closing(ManifestLock(mover)) as lock:
        if lock.read() != proposal.manifest:
            proposal = propose(mover, proposal.new.slots)
        if proposal.old is None:
            _size_first_start(mover, lock, proposal)
        elif proposal.moves_state:
            with disks as opened:
                entries = _move(mover, lock, proposal, opened)
        elif proposal.manifest.moves.under_way:
            _give_up(mover, lock)
        lock.delete_leftovers()
    return entries


def refuse_unsettled(app: str, manifest: Manifest, *, resuming: bool = False) -> None:
    """Refuses an app that is in the middle of something else. With `resuming`, that may be a rescale."""
    if not (resuming and manifest.moves.under_way == "rescale"):
        refuse_move(app, manifest)
    if manifest.phase == "rewriting":
        raise RefusedError(f"a reset or an import of {app!r} is under way, or was cut short. Finish that first")
    if manifest.phase == "closing":
        raise RefusedError(f"a drain of {app!r} is under way, or was cut short. Finish it with `thalweg run --drain`")


def _size_first_start(mover: Mover, lock: ManifestLock, proposal: Proposal) -> None:
    create(mover, [NewTopic(manifest_topic(mover.plan.app), 1, COMPACTED, mover.settings.replication)])
    lock.write(replace(proposal.manifest, sizing=Sizing(proposal.new.slots, {}, free_set(mover, 0))))


def _move(mover: Mover, lock: ManifestLock, proposal: Proposal, disks: Disks) -> int:
    names = TopicNames(mover.plan.app, proposal.new.topic_set).of(mover.plan)
    try:
        lock.begin(proposal.manifest, "rescale", proposal.new.topic_set, names)
        switched, entries = _prepare_switch(mover, lock, proposal.new, disks)
    except (Exception, KeyboardInterrupt):
        # If this fails too, the app stays closed, and says that the rescale must be run again.
        with suppress(BrokerError, SupersededError):
            _give_up(mover, lock)
            lock.delete_leftovers()
        raise
    # An error here leaves the outcome unknown, so nothing may be undone.
    lock.write(switched)
    return entries


def _prepare_switch(mover: Mover, lock: ManifestLock, new: Sizing, disks: Disks) -> tuple[Manifest, int]:
    """Fills the new set, and returns the manifest that switches to it."""
    broker, plan = mover.broker, mover.plan
    wait_until_stopped(broker, plan.app, mover.clock)
    lock.write(manifest := _with_slots_topic(mover, lock.read()))
    old = deployed_layout(mover, manifest)
    admitted = with_fields(mover, settings=with_fields(mover.settings, moving=True))
    with captured(admitted, old, manifest, disks) as (image, cut):
        target = target_layout(mover, image, users_topics(broker, plan), new)
        positions = source_positions(image, target, mover.clock.now())
        progress = new_progress(image, target, positions, mover.registry)
        created = create(mover, topics_of_set(mover, target))
        entries = fill(mover, image, target, progress)
        check_unread(mover, image, target, positions, _CATCH_UP)
    # An instance that got past its checks before the rescale began can get no slot once this topic is gone.
    lock.write(manifest := lock.read())
    broker.delete_topics([old.names.slots])
    if broker.members(plan.app) or broker.end_offsets(cut) != cut:
        raise started_meanwhile(plan.app)
    leftovers = sorted(manifest.internal.keys() - created.keys() - {manifest_topic(plan.app)})
    switched = replace(
        lock.read(),
        sizing=new,
        internal=manifest.internal | created,
        split=list(target.split),
        placed=sorted({*manifest.placed, *target.split}),
        moves=replace(manifest.moves, under_way=None, leftovers=leftovers),
    )
    return switched, entries


def _with_slots_topic(mover: Mover, manifest: Manifest) -> Manifest:
    """Creates the slots topic again, if a rescale has deleted it and then not switched."""
    sizing = recorded_sizing(manifest, mover.plan.app)
    assert sizing
    name = TopicNames(mover.plan.app, sizing.topic_set).slots
    found = create(mover, [NewTopic(name, sizing.slots, {}, mover.settings.replication)])
    return replace(manifest, internal=manifest.internal | found)


def _give_up(mover: Mover, lock: ManifestLock) -> None:
    """Lets the app start again on its old set."""
    manifest = _with_slots_topic(mover, lock.read())
    lock.write(replace(manifest, moves=replace(manifest.moves, under_way=None)))
