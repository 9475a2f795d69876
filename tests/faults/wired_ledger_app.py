"""The ledger, with tripwires in its commits."""

from tests.faults import tripwire  # noqa: F401
from tests.faults.ledger_app import app  # noqa: F401
