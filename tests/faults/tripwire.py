"""Makes an instance signal itself at a chosen step of a commit. Importing this into an app sets the wires.

The test arms it by writing "STEP SIGNAL" to the file that TRIPWIRE names. It trips once, in the next commit that
changes a store fed by the source, and deletes the file.
"""

import os
import signal
from contextlib import suppress
from functools import wraps
from pathlib import Path

from thalweg.broker.kafka.writer import KafkaWriter
from thalweg.runtime.commit.checkpointer import Checkpointer
from thalweg.runtime.commit.committers import COMMITTERS
from thalweg.runtime.slot.slot import Slot

_FED_BY_THE_SOURCE = {"ledger.ledger", "tally.count"}
_committing = []


def _pass(step):
    if _committing and "TRIPWIRE" in os.environ:
        wire = Path(os.environ["TRIPWIRE"])
        with suppress(FileNotFoundError):
            armed, name = wire.read_text().split()
            if armed == step:
                wire.unlink()
                os.kill(os.getpid(), signal.Signals[name])


def _wire_after(owner, method, step):
    call = getattr(owner, method)

    @wraps(call)
    def wired(*args, **options):
        result = call(*args, **options)
        _pass(step)
        return result

    setattr(owner, method, wired)


def _wire_committer(committer):
    commit, send = committer.commit, committer.send

    def wired_commit(self, checkpoint, member):
        if any(_FED_BY_THE_SOURCE & slot.changes.keys() for slot in checkpoint.slots):
            _committing.append(checkpoint)
        _pass("start")
        return commit(self, checkpoint, member)

    def wired_send(self, outputs, **options):
        if not (_committing and outputs is _committing[0].outputs):
            return send(self, outputs, **options)
        _pass("before-outputs")
        send(self, outputs, **options)
        if self._writer is not None:
            # Stored, not just queued: these are what a crash or a stray EndTxn could expose.
            self._writer._flush()
        return _pass("outputs")

    committer.commit, committer.send = wired_commit, wired_send


def _wired_settle(self, *, wait, settle=Checkpointer.settle):
    if settled := settle(self, wait=wait):
        _pass("end")
        _committing.clear()
    return settled


def _wired_abort(self, abort=Checkpointer.abort):
    _committing.clear()
    abort(self)


Checkpointer.settle, Checkpointer.abort = _wired_settle, _wired_abort
for committer in COMMITTERS.values():
    _wire_committer(committer)
_wire_after(KafkaWriter, "flush", "changelogs")
_wire_after(KafkaWriter, "send_offsets", "offsets")
_wire_after(KafkaWriter, "commit", "commit")
_wire_after(Slot, "apply", "disk")
