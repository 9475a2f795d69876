"""Runs rescales and snapshots on the in-memory broker, as the commands do."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import count

from tests.runtime.rig import Rig
from thalweg.broker.memory.process import Killed
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment.manifest import read_manifest, recorded_sizing
from thalweg.runtime.scaling import rescale, snapshot
from thalweg.runtime.scaling.image import Mover
from thalweg.state.memory import MemoryDisks

_NUMBERS = count()


def mover(rig, app=None, hook=None, **settings):
    """`hook` is called with the command's connection and the name of a request, before and after each."""
    connection = rig.broker.connect(f"command-{next(_NUMBERS)}")
    if hook:
        connection.set_hook(lambda call, when: hook(connection, f"{when} {call}"))
    return Mover(connection, plan_of(app or rig.app), replace(rig.settings, **settings), rig.clock, tuning=rig.tuning)


def rescaled(rig, slots, disks=None, **options):
    command = mover(rig, **options)
    return rescale.rescale(command, rescale.propose(command, slots), nullcontext(disks or MemoryDisks()))


def saved(rig, directory, **options):
    return snapshot.save(mover(rig, **options), directory, nullcontext(MemoryDisks()))


def loaded(rig, directory, slots=None, offsets=None, **options):
    return snapshot.load(mover(rig, **options), directory, slots, offsets)


def at_change(number):
    """Returns a hook that kills a command at one of the moments before and after its requests that change something."""
    moments = count()

    def hook(connection, call):
        if any(word in call for word in ("writer.", "create", "delete")) and next(moments) == number:
            connection.kill()

    return hook


def killed_at(hook, command, *arguments, **options):
    """Runs a command under a hook, and returns whether that killed it."""
    try:
        command(*arguments, hook=hook, **options)
    except Killed:
        return True
    return False


def sizing_of(broker, app="app"):
    return recorded_sizing(read_manifest(broker, app), app)


def everything_in(rig):
    return {name: (rig.broker.topics([name]), rig.broker.written(name)) for name in rig.broker.topic_names()}


class KeyedRig(Rig):
    """Sends each of many keys once a round, so that every slot has some."""

    KEYS = tuple(f"key-{number}" for number in range(24))

    def round(self, **options):
        for key in self.KEYS:
            self.send(key, 1, **options)

    def catch_up(self, **options):
        self.workers = []
        worker = self.start(**options)
        self.run(2)
        self.stop(worker)
        return worker

    def assert_each_round_counted_once(self, rounds):
        self.catch_up()
        assert self.totals() == dict.fromkeys(self.KEYS, rounds)
        assert len(self.written()) == len(set(self.written()))
