"""A destination in memory, with faults, and an app that delivers to it."""

from tests.runtime.rig import IN
from tests.scaling.moving import KeyedRig
from thalweg.dsl import Destination, OutageError, RowsRefusedError, Topology


class Ledger(Destination):
    def __init__(self):
        self.rows, self.positions = [], {}
        self.is_down = False
        self.refuses = lambda key, value: False
        self.fault = lambda moment: None
        """Is called before and after each write, and may raise."""

    def position(self, lane):
        if self.is_down:
            raise OutageError("the ledger is away")
        return self.positions.get(lane, 0)

    def write(self, delivery):
        self.fault("before")
        if self.position(delivery.lane) != delivery.start:
            return
        if refused := {index: "it is unlucky" for index, row in enumerate(delivery.rows) if self.refuses(*row)}:
            raise RowsRefusedError(refused)
        self.rows += delivery.rows
        self.positions[delivery.lane] = delivery.end
        self.fault("after")

    def by_key(self):
        found = {}
        for key, value in self.rows:
            found.setdefault(key, []).append(value)
        return found


def counting(ledger, **options):
    """Delivers each key's running total, behind a shuffle so that any number of slots can run it."""
    app = Topology("app")
    keyed = app.stream(IN, **options).records().group_by(lambda record: record.key, key=str, name="keyed")
    keyed.sum(lambda record: record.value, name="total").deliver(ledger, name="out")
    return app


def copying(ledger, **options):
    app = Topology("app")
    app.stream(IN, **options).deliver(ledger, name="out")
    return app


def rig_of(build, partitions=2, **options):
    ledger = Ledger()
    return KeyedRig(build(ledger, **options), partitions, topics=("in",)), ledger
