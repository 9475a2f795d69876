"""The simulation's ledger under the name in APP_NAME, so that many runs can share a broker."""

import os

from tests.simulation.ledger import OUT_OF_ORDER, WINDOW, Book, Event, Ledger, Remind
from thalweg.dsl import Topic, Topology, Tumbling, Windowed, milliseconds

NAME = os.environ["APP_NAME"]

app = Topology(NAME)
events = app.stream(
    Topic(f"{NAME}-events", key=str, value=Event),
    event_time=lambda event: event.at,
    out_of_order=milliseconds(OUT_OF_ORDER),
    idle_after=None,
)
moved = events.group_by(lambda event: f"moved-{event.key}", key=str, name="move")
by_parity = moved.group_by(lambda event: str(event.number % 2), key=str, name="parity")
windows = by_parity.window(Tumbling(milliseconds(WINDOW))).count(name="window")
for name, value, stream in [
    ("ledgers", Ledger, events.process(Book(), name="ledger")),
    ("reminders", int, events.process(Remind(), name="remind")),
    ("moved", int, moved.map(lambda event: event.number)),
    ("moved-ledgers", Ledger, moved.process(Book(), name="moved-ledger")),
    ("windows", Windowed[int], windows),
    ("late", Event, windows.late),
]:
    stream.to(Topic(f"{NAME}-{name}", key=str, value=value))
