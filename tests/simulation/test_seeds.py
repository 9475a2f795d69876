"""A failure names its seed; `python -m tests.simulation SEED 1 GUARANTEE` replays it with the workers' log."""

from collections import Counter

import pytest

from tests.simulation.apps import SCENARIOS
from tests.simulation.world import COMMIT_STEPS, simulate
from thalweg.runtime.formats import frames

GUARANTEES = ["exactly-once", "at-least-once", "at-most-once"]


def run(seeds, guarantee):
    verdicts, faults = [], Counter()
    for seed in seeds:
        verdict, world = simulate(seed, guarantee)
        assert not verdict.wrong, f"seed {seed}"
        verdicts.append(verdict)
        faults += world.faults
        faults.update({("in flight", *fault): times for fault, times in world.struck_in_flight.items()})
    return sum(each.lost for each in verdicts), sum(each.repeated for each in verdicts), faults


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_a_few_seeds(guarantee):
    *_, faults = run(range(1000, 1008), guarantee)
    assert faults


@pytest.mark.parametrize("seed", range(len(SCENARIOS)))
def test_a_seed_replays_exactly(seed):
    (_, first), (_, second) = simulate(seed), simulate(seed)
    progress = f"{first.layout.plan.app}.progress"
    assert (first.faults, first.outputs()) == (second.faults, second.outputs())
    assert first.broker.written(progress) == second.broker.written(progress)


@pytest.mark.parametrize("seed", range(1, len(SCENARIOS)))
def test_the_oracle_misses_no_output_that_is_gone(seed):
    verdict, world = simulate(seed)
    got = world.outputs()
    assert not verdict.wrong
    for name in got:
        assert world.scenario.judge("exactly-once", got | {name: []}).wrong, name


@pytest.mark.parametrize("seed", range(1, len(SCENARIOS)))
def test_rows_are_combined(seed, monkeypatch):
    packed, pack = [], frames.pack_combined
    monkeypatch.setattr(frames, "pack_combined", lambda *given: packed.append(given) or pack(*given))
    # Whether one run has rows to combine depends on its faults, so it may take several seeds of the app.
    for each in range(seed, seed + 10 * len(SCENARIOS), len(SCENARIOS)):
        assert not simulate(each)[0].wrong
        if packed:
            break
    assert packed


@pytest.mark.slow
@pytest.mark.timeout(900)  # It takes over a minute of CPU, and shares the cores.
def test_exactly_once_loses_and_repeats_nothing_with_a_crash_at_every_step_of_a_commit():
    lost, repeated, faults = run(range(300), "exactly-once")
    assert (lost, repeated) == (0, 0)
    for call in ("begin", "send", "flush", "send_offsets", "commit"):
        for moment in ("before", "after"):
            assert faults["crash", f"writer.{call}", moment] and faults["zombie", f"writer.{call}", moment]
    assert faults["no reply", "writer.commit", "before"] and faults["no reply", "writer.commit", "after"]
    for kind in ("crash", "zombie", "no reply", "late reply"):
        for call in ("writer.send_offsets", "writer.commit"):
            assert faults["in flight", kind, call, "before"] + faults["in flight", kind, call, "after"], (kind, call)


@pytest.mark.slow
def test_at_least_once_repeats_but_loses_nothing():
    lost, repeated, _ = run(range(80), "at-least-once")
    assert lost == 0 < repeated


@pytest.mark.slow
def test_at_most_once_loses_but_repeats_nothing():
    lost, repeated, _ = run(range(80), "at-most-once")
    assert repeated == 0 < lost


@pytest.mark.slow
def test_slots_change_hands_with_a_fault_at_every_step_of_that():
    struck, moves = Counter(), Counter()
    for seed in range(300):
        verdict, world = simulate(seed, churn=True)
        assert verdict == (0, 0, []), f"seed {seed}, with --churn"
        struck += world.struck
        moves += world.moves()
    assert moves["hand-overs"] > 100 < moves["takeovers"]
    for phase in ("claim", "hand-over", "following", "looking"):
        assert {kind for kind, during, *_ in struck if during == phase} == {"crash", "zombie", "no reply", "late reply"}
    for phase in ("claim", "hand-over"):
        assert {call for _, during, call, _ in struck if during == phase} == COMMIT_STEPS - {"member.commit"}


@pytest.mark.slow
@pytest.mark.parametrize("guarantee", GUARANTEES[1:])
def test_slots_change_hands_without_transactions(guarantee):
    for seed in range(40):
        assert not simulate(seed, guarantee, churn=True)[0].wrong, f"seed {seed}, with --churn"
