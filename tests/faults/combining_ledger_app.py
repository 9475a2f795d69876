"""The ledger, with a count whose rows are combined before their shuffle even under a light load."""

from tests.faults.ledger_app import NAME, app, events
from thalweg.dsl import Topic

__all__ = ["app"]

copies = events.flat_map(lambda event: [event.key] * 50).typed(str)
copies.group_by(str, key=str, name="copy").count(name="copies").to(Topic(f"{NAME}-copies", key=str, value=int))
