"""The transactions of a `SqlTable`, and the table in which it keeps its positions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Final

import sqlalchemy as sa

from thalweg.core.destination import Delivery, RowsRefusedError, RowType
from thalweg.core.errors import OutageError, RefusedError, ThalwegError
from thalweg.sql import postgres
from thalweg.sql.failures import is_outage, is_rows_fault, original
from thalweg.sql.fields import ColumnNames, Row
from thalweg.sql.rows import RowWriter
from thalweg.sql.values import to_json

POSITIONS: Final = "thalweg_positions"
_URL_FORM: Final = "give one such as postgresql://user:password@host/database, with any @ in the password as %40"


class Database:
    """One table and its connections. No error that leaves it holds the password."""

    def __init__(self, url: str, table: str, schema: str | None, names: ColumnNames) -> None:
        parsed = _parsed(url)
        self._name, self._schema, self._names = table, schema, names
        # The query may hold a password too.
        self._label = f"the table {table!r} in {parsed.set(query={}).render_as_string(hide_password=True)}"
        self._engine = _engine(parsed)
        self._is_postgres = self._engine.dialect.name == "postgresql"
        self._positions = sa.Table(
            POSITIONS,
            sa.MetaData(),
            sa.Column("lane", sa.String(300), primary_key=True),
            sa.Column("position", sa.BigInteger, nullable=False),
            schema=None if schema is None else sa.quoted_name(schema, True),
        )
        self._has_positions = False
        self._writers: dict[RowType, RowWriter] = {}

    def check(self, row_type: RowType) -> None:
        self._writers.pop(row_type, None)
        with self._connection() as connection:
            self._writer(connection, row_type)

    def position(self, lane: str) -> int:
        positions = self._positions.c
        with self._connection() as connection:
            if not self._has_positions:
                self._create_positions(connection)
            return connection.scalar(sa.select(positions.position).where(positions.lane == lane)) or 0

    def write(self, delivery: Delivery[Any, Any]) -> None:
        with self._connection() as connection:
            writer = self._writer(connection, delivery.row_type)
            if not self._move_position(connection, delivery):
                return
            try:
                writer.write(connection, delivery.rows)
                connection.commit()
                return
            except Exception as error:
                self._raise_unless_refusal(error)
            connection.rollback()
            # The table may have changed, which is no fault of the rows.
            self._writers.clear()
            writer = self._writer(connection, delivery.row_type)
            if not self._move_position(connection, delivery):
                return
            if self._is_postgres:
                connection.execute(sa.text("SET CONSTRAINTS ALL IMMEDIATE"))
            if reasons := dict(self._refused(connection, writer, delivery.rows, 0)):
                raise RowsRefusedError(reasons)
            connection.commit()

    def close(self) -> None:
        self._engine.dispose()

    def _move_position(self, connection: sa.Connection, delivery: Delivery[Any, Any]) -> bool:
        """Begins the transaction, and returns whether the position was `start`. Its row stays locked until the end."""
        table, lane = self._positions, delivery.lane
        if self._is_postgres:
            postgres.lock_lane(connection, lane)
        if delivery.start:
            move = table.update().where(table.c.lane == lane, table.c.position == delivery.start)
            return connection.execute(move.values(position=delivery.end)).rowcount == 1
        try:
            connection.execute(table.insert().values(lane=lane, position=delivery.end))
        except sa.exc.IntegrityError:
            return False
        return True

    def _refused(
        self, connection: sa.Connection, writer: RowWriter, rows: Sequence[Row], first: int
    ) -> Iterator[tuple[int, str]]:
        """Writes in halves, and yields each row that fails once all the sound ones before it have been written."""
        try:
            with connection.begin_nested():
                writer.write(connection, rows)
            return
        except Exception as error:
            self._raise_unless_refusal(error)
            reason = _words(error)
        if half := len(rows) // 2:
            yield from self._refused(connection, writer, rows[:half], first)
            yield from self._refused(connection, writer, rows[half:], first + half)
        else:
            yield first, reason

    def _raise_unless_refusal(self, error: Exception) -> None:
        if not is_rows_fault(error, self._engine.dialect.loaded_dbapi):
            raise error

    def _writer(self, connection: sa.Connection, row_type: RowType) -> RowWriter:
        if (writer := self._writers.get(row_type)) is None:
            writer = self._writers[row_type] = RowWriter(connection, self._name, self._schema, self._names, row_type)
        return writer

    def _create_positions(self, connection: sa.Connection) -> None:
        try:
            self._positions.create(connection, checkfirst=True)
            connection.commit()
        except sa.exc.DBAPIError as error:
            connection.rollback()
            if is_outage(error, self._engine.dialect.loaded_dbapi):
                raise
            if not sa.inspect(connection).has_table(POSITIONS, self._schema):  # Another worker may have been first.
                raise ThalwegError(
                    f"{POSITIONS} could not be created beside it: {_words(error)}. Have its owner run: "
                    f"CREATE TABLE {POSITIONS} (lane VARCHAR(300) PRIMARY KEY, position BIGINT NOT NULL), and grant "
                    "SELECT, INSERT and UPDATE on that"
                ) from None
        self._has_positions = True

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        """Rolls back whatever was not committed."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except RowsRefusedError:
            raise
        except Exception as error:
            words = f"{self._label}: {_words(error)}"
            if is_outage(error, self._engine.dialect.loaded_dbapi):
                self._writers.clear()  # A migration is a common cause.
                raise OutageError(words) from None
            raise (RefusedError if isinstance(error, RefusedError) else ThalwegError)(words) from None


def _words(error: Exception) -> str:
    words = str(original(error)).partition("\nCONTEXT:")[0]
    return " ".join(words.split()).rstrip(".") or type(original(error)).__name__


def _parsed(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise RefusedError(f"its URL is not valid; {_URL_FORM}") from None
    # A bare @ ends the password early, and the rest of that would be shown as part of the address.
    if parsed.password is not None and url.split(":", 2)[2].count("@") > 1:
        raise RefusedError(f"its URL has a second @; {_URL_FORM}")
    return parsed


def _engine(url: sa.URL) -> sa.Engine:
    try:
        if url.get_dialect().is_async:
            raise RefusedError(f"the driver of {url.drivername} is async; leave it out of the URL, or name a plain one")
        if url.get_driver_name() in ("psycopg", "psycopg2"):
            url = url.set(query={**postgres.CONNECTION_DEFAULTS, **url.query})
        options = {"json_serializer": to_json} if url.get_backend_name() in ("postgresql", "sqlite", "mysql") else {}
        return sa.create_engine(url, hide_parameters=True, **options)
    except sa.exc.NoSuchModuleError:
        raise RefusedError(f"SQLAlchemy knows no database called {url.drivername!r}; {_URL_FORM}") from None
    except ImportError as error:
        raise RefusedError(f"its URL needs the package {error.name!r}; install that") from None
