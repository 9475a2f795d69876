"""The soak's judgement of what is flat, on made-up samples."""

import pytest

from tests.soak import gauges

SECONDS = 900


def not_flat(memory=lambda at: 90, written=lambda at: at, is_purged=lambda partition: True):
    history, samples = [], []
    for at in range(2, SECONDS, 2):
        history.append((at, dict.fromkeys(range(12), written(at))))
        starts = {partition: written(at - at % 15) * is_purged(partition) for partition in range(12)}
        samples.append((at, memory(at), 100, 2.5, *gauges.unpurged(starts, history)))
    return gauges.growing(gauges.thirds(samples, SECONDS))


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ({}, []),
        ({"written": lambda at: at**3}, []),
        ({"memory": lambda at: 60 + at / 20}, ["memory, MiB"]),
        ({"is_purged": lambda partition: partition != 7}, [gauges.OLDEST]),
    ],
    ids=["steady", "commits speed up", "memory leaks", "one partition is never purged"],
)
def test_a_leak_is_told_from_a_change_of_pace(run, expected):
    assert not_flat(**run) == expected
