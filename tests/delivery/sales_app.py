"""Appends each payment to one table, and keeps the total of each account in another."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy

from thalweg.dsl import DeadLetter, Topic, Topology
from thalweg.sql import SqlTable, postgres

NAME, URL = os.environ["SALES_APP"], os.environ["SALES_URL"]
postgres.STALE_SECONDS = 2


@dataclass(frozen=True)
class Payment:
    id: int
    account: str
    cents: int


PAYMENTS = Topic(f"{NAME}-payments", key=str, value=Payment)

app = Topology(NAME)
payments = app.stream(PAYMENTS, on_error=DeadLetter(f"{NAME}-letters"))
by_account = payments.group_by(lambda payment: payment.account, key=str, name="by-account")
by_account.deliver(SqlTable(URL, "payments", key="account"), name="payments")
totals = by_account.sum(lambda payment: payment.cents, name="sums")
totals.deliver(SqlTable(URL, "totals", key="account", value="cents"), name="totals")


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def note_a_write(connection, cursor, statement, *rest):
    connection.info["has_written"] = statement.startswith(("INSERT", "UPDATE", "DELETE"))


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "commit")
def signal_before_a_commit(connection):
    """A test writes a signal's name to a file, to have this process hit with rows written and not committed."""
    if connection.info["has_written"]:
        with suppress(FileNotFoundError):
            order = Path(f"signal-{os.getpid()}").rename(f"signalled-{os.getpid()}")
            signal.raise_signal(signal.Signals[order.read_text()])
