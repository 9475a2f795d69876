"""Tells a database's outage from a row that it refuses, and both from what stops the app."""

from typing import Any, Final

import sqlalchemy as sa

from thalweg.core.errors import OutageError

# By the start of the SQLSTATE: two keys that the database takes for one, bad data, a constraint, a value of the wrong
# type, a view's check, a value that is too large for an index, and an exception in a trigger.
_ROW_STATES: Final = ("21", "22", "23", "42804", "42846", "44", "54", "P0")
# The connection, a replica after a fail-over, a deadlock, a lack of resources, a lock, a shutdown, and the disk.
_OUTAGE_STATES: Final = ("08", "25", "40", "53", "55P03", "57", "58")
_SQLITE_OUTAGES: Final = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTOCOL")


def original(error: BaseException) -> BaseException:
    """Returns the driver's own error. SQLAlchemy's would add the statement and its values."""
    return error.orig if isinstance(error, sa.exc.StatementError) and error.orig else error


def is_rows_fault(error: Exception, driver: Any) -> bool:
    if state := _state(error):
        return state.startswith(_ROW_STATES)
    # The last three come from a value that could not be bound.
    return isinstance(
        original(error), driver.IntegrityError | driver.DataError | ValueError | TypeError | OverflowError
    )


def is_outage(error: Exception, driver: Any) -> bool:
    if isinstance(error, OutageError | sa.exc.TimeoutError) or getattr(error, "connection_invalidated", False):
        return True
    if state := _state(error):
        return state.startswith(_OUTAGE_STATES)
    if name := getattr(original(error), "sqlite_errorname", None):
        return bool(name.startswith(_SQLITE_OUTAGES))
    return isinstance(original(error), driver.OperationalError | driver.InterfaceError)


def _state(error: Exception) -> str | None:
    cause = original(error)
    return getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
