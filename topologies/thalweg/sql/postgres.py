"""What only PostgreSQL needs, or can do."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any, Final

from sqlalchemy import Connection, Table, false, select, text

from thalweg.core.errors import OutageError

STALE_SECONDS: Final = 10
CONNECTION_DEFAULTS: Final = {
    "application_name": "thalweg",
    "connect_timeout": "10",
    # A host that vanishes in the middle of a call would otherwise be waited for over hours.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}
"""For the drivers that are built on libpq. A URL may give others."""

# Kafka's copy of the rows is purged on the strength of this commit, so it must outlive a crash.
_BEGIN: Final = text("""
    SELECT pg_try_advisory_xact_lock(:key),
        CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END
""")
_END_STALE: Final = text("""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32) + objid::bigint = :key
        AND granted AND datname = current_database() AND usename = session_user
        AND xact_start < clock_timestamp() - :seconds * interval '1 second'
""")
_TAKES_COPY: Final = text("""
    SELECT relkind IN ('r', 'p') AND NOT relrowsecurity AND NOT relhasrules FROM pg_class
    WHERE oid = to_regclass(concat_ws('.', quote_ident(CAST(:schema AS text)), quote_ident(CAST(:name AS text))))
""")


def lock_lane(connection: Connection, lane: str) -> None:
    """Takes a lane for this transaction, or raises `OutageError` if another transaction has it.

    A worker that froze in its transaction would keep its row locks for ever, and no time-out of the server's covers
    one that is half way through a statement. So the next writer ends that session, which rolls it back.
    """
    key = int.from_bytes(blake2b(lane.encode(), digest_size=8).digest()) >> 1
    if not connection.scalar(_BEGIN, {"key": key}):
        connection.execute(_END_STALE, {"key": key, "seconds": STALE_SECONDS})
        raise OutageError(f"another worker is writing the same rows, and is given {STALE_SECONDS} s to finish")


def takes_copy(connection: Connection, table: Table) -> bool:
    """Whether `COPY` does what `INSERT` would. It is several times faster."""
    names = {"schema": table.schema, "name": table.name}
    return connection.dialect.driver == "psycopg" and bool(connection.scalar(_TAKES_COPY, names))


def can_stage(connection: Connection) -> bool:
    allowed = text("SELECT has_database_privilege(current_database(), 'TEMPORARY')")
    return connection.dialect.driver == "psycopg" and bool(connection.scalar(allowed))


@contextmanager
def staging_table(connection: Connection, table: Table, names: Sequence[str]) -> Iterator[Table]:
    """Gives an empty temporary table with these of a table's columns. After an error, the rollback drops it."""
    template = select(*(table.c[name] for name in names)).where(false())
    connection.execute(creation := template.into("thalweg_rows", schema="pg_temp"))
    yield creation.table
    creation.table.drop(connection)


def copy(connection: Connection, table: Table, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from psycopg.sql import SQL, Identifier

    target, columns = Identifier(*filter(None, (table.schema, table.name))), SQL(", ").join(map(Identifier, names))
    driver: Any = connection.connection.driver_connection
    with driver.cursor() as cursor, cursor.copy(SQL("COPY {} ({}) FROM STDIN").format(target, columns)) as stream:
        for row in rows:
            stream.write_row(row)
