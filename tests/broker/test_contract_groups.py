"""Groups, hand-overs and zombies, on both forms of the broker."""

import pytest

from thalweg.broker.errors import AbortError, RejectedError, UnavailableError, WriterLostError
from thalweg.broker.interface import GroupOffset, MemberInfo


def shares(*events):
    return sorted(len(each.owned) for each in events)


def test_partitions_move_cooperatively_and_as_few_as_can_be(world):
    slots = world.topic(6)
    a, of_a = world.joined(slots, client_id="http://a:1/x")
    assert of_a.log == [("assigned", set(range(6)))]
    b, of_b = world.join(slots, client_id="b")
    world.until(lambda: shares(of_a, of_b) == [3, 3], a, b)
    assert of_a.log[1:] == [("revoked", of_b.owned)]
    assert sorted(world.broker.members(world.name)) == [
        MemberInfo("b", None, frozenset(of_b.owned)),
        MemberInfo("http://a:1/x", None, frozenset(of_a.owned)),
    ]

    before = set(of_a.owned), set(of_b.owned)
    c, of_c = world.join(slots)
    world.until(lambda: shares(of_a, of_b, of_c) == [2, 2, 2], a, b, c)
    assert of_a.owned < before[0] and of_b.owned < before[1]

    held = set(of_c.owned)
    c.close()
    assert of_c.log[-1] == ("revoked", held)
    world.until(lambda: shares(of_a, of_b) == [3, 3], a, b)
    assert of_a.owned | of_b.owned == set(range(6))


def test_a_member_can_commit_as_it_gives_partitions_up(world):
    slots, source, writer = world.topic(2), world.partition(), world.writer("a")
    a, of_a = world.joined(slots)

    def commit():
        writer.begin()
        writer.send_offsets({source: GroupOffset(len(of_a.log))}, a)
        writer.commit()

    of_a.hooks["revoked"] = commit
    b, of_b = world.join(slots)
    world.until(lambda: of_b.owned, a, b)
    assert world.broker.committed(world.name, [source]) == {source: GroupOffset(2)}
    a.close()
    assert world.broker.committed(world.name, [source]) == {source: GroupOffset(3)}


def test_what_a_listener_raises_is_passed_on(world):
    def fail():
        raise KeyboardInterrupt

    member, events = world.join(world.topic())
    events.hooks = {"assigned": fail, "revoked": fail}
    with pytest.raises(KeyboardInterrupt):
        world.until(lambda: False, member)
    with pytest.raises(KeyboardInterrupt):
        member.close()
    world.until(lambda: world.broker.members(world.name) == [])


def test_a_member_that_has_not_joined_cannot_commit(world):
    source, writer = world.partition(), world.writer("a")
    member, _ = world.join(world.topic())
    writer.begin()
    with pytest.raises(AbortError):
        writer.send_offsets({source: GroupOffset(1)}, member)
    with pytest.raises(AbortError):
        member.commit({source: GroupOffset(1)})


def test_an_evicted_zombie_is_fenced_unless_its_offsets_were_already_sent(world):
    slots, early, late = world.topic(), world.partition(), world.partition()
    quick, slow = world.writer("quick"), world.writer("slow")
    zombie, of_zombie = world.joined(slots, session=6.0, poll=6.0)  # Time to send offsets before it is evicted.
    quick.begin()
    quick.send_offsets({early: GroupOffset(5)}, zombie)
    slow.begin()
    world.send(slow, late, b"zombie")
    heir, of_heir = world.join(slots)
    world.until(lambda: of_heir.owned, heir)

    for call in (lambda offsets: slow.send_offsets(offsets, zombie), zombie.commit, lambda _: slow.commit()):
        with pytest.raises(AbortError):
            call({late: GroupOffset(1)})
    slow.abort()
    assert world.visible(late) == []

    with pytest.raises(UnavailableError):
        world.broker.committed(world.name, [early], timeout=0.3)
    quick.commit()
    assert world.broker.committed(world.name, [early, late]) == {early: GroupOffset(5)}

    world.until(lambda: not of_zombie.owned, zombie)
    assert of_zombie.log[-1] == ("lost", {0})
    heir.close()
    world.until(lambda: of_zombie.owned, zombie)


def test_a_twin_replaces_a_static_member_and_moves_nothing(world):
    slots, source, writer = world.topic(4), world.partition(), world.writer("a")
    old, of_old = world.joined(slots, instance_id="a")
    other, of_other = world.join(slots, instance_id="b")
    world.until(lambda: shares(of_old, of_other) == [2, 2], old, other)
    held = set(of_old.owned)

    _, of_new = world.joined(slots, instance_id="a")
    other.poll()
    assert of_new.owned == held and len(of_other.log) == 1
    writer.begin()
    with pytest.raises(AbortError):
        writer.send_offsets({source: GroupOffset(1)}, old)
    with pytest.raises(RejectedError, match="instance id 'a'"):
        world.until(lambda: False, old)
    assert of_old.log[-1] == ("lost", held)


def test_offsets_are_refused_under_a_generation_that_has_passed(world):
    slots, source, writer = world.topic(), world.partition(), world.writer("a")
    a, _ = world.joined(slots)
    before = a.generation()
    b, of_b = world.join(slots)
    world.until(lambda: b.generation() and a.generation() != before, a, b)
    assert (a.generation().member_id, of_b.log) == (before.member_id, [])
    writer.begin()
    with pytest.raises(AbortError):
        writer.send_offsets({source: GroupOffset(1)}, a, before)
    writer.abort()
    writer.begin()
    writer.send_offsets({source: GroupOffset(2)}, b, b.generation())
    writer.commit()
    assert world.broker.committed(world.name, [source]) == {source: GroupOffset(2)}


def test_a_member_without_partitions_learns_of_its_eviction_from_its_id(world):
    slots = world.topic()
    a, _ = world.joined(slots)
    b, of_b = world.join(slots, session=3.0, poll=3.0)
    assert b.generation() is None
    before = world.until(b.generation, a, b)
    world.until(lambda: len(world.broker.members(world.name)) == 1, a)
    world.until(lambda: (now := b.generation()) and now.member_id != before.member_id, a, b)
    assert of_b.log == []


def test_a_group_has_no_stable_members_while_it_waits_for_one(world):
    slots = world.topic(2)
    assert world.broker.stable_members(world.name) == []
    away, _ = world.joined(slots, instance_id="a", session=12.0)  # It must outlast the close and the next join.
    assert world.broker.stable_members(world.name) == [MemberInfo("one", "a", frozenset({0, 1}))]
    away.close()
    b, _ = world.join(slots, client_id="b")
    world.until(lambda: len(world.broker.members(world.name)) == 2, b)
    assert world.broker.stable_members(world.name) is None
    world.until(lambda: world.broker.stable_members(world.name) == [MemberInfo("b", None, frozenset({0, 1}))], b)


def test_fencing_ends_a_transaction_long_before_its_time_out(world):
    source, dead = world.partition(), world.writer("dead", timeout=300.0)
    member, _ = world.joined(world.topic())
    dead.begin()
    world.send(dead, source, b"never")
    dead.send_offsets({source: GroupOffset(1)}, member)
    world.broker.fence(f"{world.name}.dead")
    assert (world.visible(source), world.broker.committed(world.name, [source])) == ([], {})
    with pytest.raises((WriterLostError, AbortError)):
        dead.commit()


def test_a_static_member_keeps_its_partitions_for_a_session(world):
    member, _ = world.joined(world.topic(), instance_id="a", session=10.0)  # It must outlast a slow close.
    member.close()
    assert world.broker.members(world.name) == [MemberInfo("one", "a", frozenset({0}))]
    world.until(lambda: world.broker.members(world.name) == [])


@pytest.mark.parametrize("partitions", [1, 2])
def test_a_static_member_can_leave_for_good_whether_or_not_it_holds_a_partition(world, partitions):
    slots = world.topic(partitions)
    stays, of_stays = world.joined(slots, instance_id="a")
    leaves, of_leaves = world.join(slots, instance_id="b", session=300.0)
    world.until(lambda: leaves.generation() and len(of_leaves.owned) == partitions - 1, stays, leaves)
    leaves.close(for_good=True)
    # A close waits only briefly for its leave. The session outlasts this wait.
    world.until(lambda: [member.instance_id for member in world.broker.members(world.name)] == ["a"], stays)
    world.until(lambda: len(of_stays.owned) == partitions, stays)


def test_a_static_member_that_restarts_shows_its_new_client_id(world):
    slots = world.topic(2)
    for client_id in ("first", "second", "third"):
        member, _ = world.joined(slots, client_id=client_id, instance_id="a")
        expected = [MemberInfo(client_id, "a", frozenset({0, 1}))]
        world.until(lambda expected=expected: world.broker.members(world.name) == expected, member)
        member.close()
        assert world.broker.members(world.name) == expected


def test_a_group_is_deleted_only_once_it_is_empty(world):
    source = world.partition()
    assert world.broker.members(world.name) == []
    world.broker.delete_group(world.name)
    member, _ = world.joined(world.topic())
    member.commit({source: GroupOffset(0, "note")})
    with pytest.raises(RejectedError):
        world.broker.delete_group(world.name)
    member.close()
    assert world.broker.committed(world.name, [source]) == {source: GroupOffset(0, "note")}
    world.until(lambda: world.broker.members(world.name) == [])
    world.broker.delete_group(world.name)
    assert world.broker.committed(world.name, [source]) == {}
