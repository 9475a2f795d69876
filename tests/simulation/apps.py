"""The apps that the simulation runs. A seed's app follows from its remainder."""

from tests.simulation import ledger
from tests.simulation.calls import Calls
from tests.simulation.joins import Joins
from tests.simulation.scenario import Rows, Scenario
from tests.simulation.tables import Tables
from thalweg.dsl import Topology


class Ledgers(Scenario):
    """The tests on real brokers run this app too, so it has an oracle of its own."""

    app = ledger.app
    inputs = (ledger.EVENTS,)
    outputs = tuple(ledger.OUTPUTS.values())

    def next_record(self):
        return self.event(ledger.EVENTS)

    def judge(self, guarantee, got):
        return ledger.judge(guarantee, ledger.expected([event for *_, event in self.sent], self.partitions), got)


class Books(Scenario):
    """Only the ledger's first step, which is so cheap that a seed's time goes to changes of owner."""

    app = Topology("books")
    inputs = (ledger.EVENTS,)
    outputs = (ledger.OUTPUTS["ledgers"],)
    churns = True
    app.stream(ledger.EVENTS, idle_after=None).process(ledger.Book(), name="ledger").to(outputs[0])

    def next_record(self):
        return self.event(ledger.EVENTS)

    def rules(self):
        want = ledger.expected([event for *_, event in self.sent], self.partitions)["ledgers"]
        return {"ledgers": Rows(want, in_order=True)}


SCENARIOS = (Ledgers, Joins, Tables, Calls)
