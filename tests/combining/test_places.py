"""A key goes to the same partition, whether that is remembered or worked out afresh."""

import random

from thalweg.broker.partitioner import partition_for
from thalweg.dsl import Topic, Topology
from thalweg.runtime.slot import key_places
from thalweg.testing import Driver


def test_keys_keep_their_partitions_once_they_are_too_many_to_remember(monkeypatch):
    monkeypatch.setattr(key_places, "_PLACES_BYTES", 3000)
    app, rng = Topology("app"), random.Random(1)
    app.stream(Topic("in", key=str, value=str)).group_by(str, key=str, name="shuffle")
    with Driver(app, partitions=5) as driver:
        layout = driver._worker().layout
    places = key_places.KeyPlaces(next(iter(layout.plan.shuffles)), layout, None)
    for round_ in range(8):
        keys = [b"", *(b"%d" % rng.randrange(500) for _ in range(20)), *[None] * (round_ % 2)]
        homes = [0 if key is None else partition_for(key, 5) for key in keys]
        assert places.rows_by_partition(keys) == [[n for n, home in enumerate(homes) if home == p] for p in range(5)]
    assert places._hashes_all
