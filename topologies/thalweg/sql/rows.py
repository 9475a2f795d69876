"""The statements that write one step's rows to its table."""

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine.interfaces import ReflectedColumn

from thalweg.core.destination import RowType
from thalweg.core.errors import BadRecordError, RefusedError
from thalweg.core.hints import class_of
from thalweg.core.values import Windowed
from thalweg.sql import postgres
from thalweg.sql.fields import ColumnNames, Columns, Row, Splitter
from thalweg.sql.values import bound_converter, converter, to_json

_Values: TypeAlias = dict[sa.Column[Any], sa.ColumnElement[Any]]
"""For each column that is written, the parameter or the staged column that has its value."""

STAGED_ROWS: Final = 200
_UPSERTS: Final[dict[str, Any]] = {"postgresql": postgresql.insert, "sqlite": sqlite.insert}
_SPELT_FOR_SQLITE: Final = (sa.JSON, sa.DateTime, sa.Date, sa.Time, sa.Boolean, sa.Integer)


class RowWriter:
    """Reads a table's definition, and raises `RefusedError` if the rows would not fit it."""

    def __init__(
        self, connection: sa.Connection, name: str, schema: str | None, names: ColumnNames, row_type: RowType
    ) -> None:
        self._splitter, self._keys, self._is_table = Splitter(names, row_type), names.key, row_type.is_table
        inspector, dialect = sa.inspect(connection), connection.dialect.name
        if not inspector.has_table(name, schema):
            raise RefusedError("it does not exist. Create it, or correct table= or schema=")
        found = inspector.get_columns(name, schema)
        primary = inspector.get_pk_constraint(name, schema)["constrained_columns"]
        self._refuse_misfit(found, primary if dialect == "sqlite" else [])
        self._insert_or_update = _UPSERTS.get(dialect) if set(self._keys) == set(primary) else None
        columns = [sa.Column(sa.quoted_name(each["name"], True), _bound_as(each["type"], dialect)) for each in found]
        quoted = None if schema is None else sa.quoted_name(schema, True)
        self._table = sa.Table(sa.quoted_name(name, True), sa.MetaData(), *columns, schema=quoted)
        bounds = {"start", "end"} - set(self._keys) if class_of(row_type.value) is Windowed else set()
        self._converters = {
            column.name: (bound_converter if column.name in bounds else converter)(column.name, column.type)
            for column in columns
        }
        self._copies = dialect == "postgresql" and postgres.takes_copy(connection, self._table)
        self._stages = dialect == "postgresql" and postgres.can_stage(connection)

    def write(self, connection: sa.Connection, rows: Sequence[Row]) -> None:
        for run, names in self._splitter.runs(rows) if rows else ():
            keys, values = self._converted(self._splitter.key_columns([key for key, _ in run])), [v for _, v in run]
            if not self._is_table:
                self._append(connection, self._with_values(keys, values, names))
                continue
            last = {key: row for row, key in enumerate(zip(*keys.values(), strict=True))}.values()
            if deleted := [row for row in last if values[row] is None]:
                self._run(connection, self._deletion, _taken(keys, deleted))
            if kept := [row for row in last if values[row] is not None]:
                columns = self._with_values(_taken(keys, kept), [values[row] for row in kept], names)
                self._run(connection, self._upsert, columns)

    def _append(self, connection: sa.Connection, columns: Columns) -> None:
        if self._copies:
            _copy(connection, self._table, columns)
        else:
            connection.execute(self._table.insert().values(self._bound(columns)), _parameters(columns))

    def _run(self, connection: sa.Connection, statements: Callable[[_Values], list[Any]], columns: Columns) -> None:
        """Runs statements for each row, or if there are many rows, once for a copy of them all."""
        if self._stages and len(columns[self._keys[0]]) >= STAGED_ROWS:
            with postgres.staging_table(connection, self._table, list(columns)) as staged:
                _copy(connection, staged, columns)
                for statement in statements({self._table.c[name]: staged.c[name] for name in columns}):
                    connection.execute(statement)
        else:
            for statement in statements(self._bound(columns)):
                connection.execute(statement, _parameters(columns))

    def _deletion(self, values: _Values) -> list[Any]:
        return [self._table.delete().where(self._has_key(values))]

    def _upsert(self, values: _Values) -> list[Any]:
        table, row = self._table, sa.select(*values.values())
        changed = {column: value for column, value in values.items() if column.name not in self._keys}
        if self._insert_or_update and changed:
            # Without a WHERE, SQLite takes ON CONFLICT for a part of a join.
            insert = self._insert_or_update(table).from_select(list(values), row.where(sa.true()))
            news = {column: insert.excluded[column.name] for column in changed}
            return [insert.on_conflict_do_update(index_elements=[table.c[key] for key in self._keys], set_=news)]
        # Nothing can come between the two statements, as only one lane writes a key.
        insert = table.insert().from_select(list(values), row.where(~sa.exists().where(self._has_key(values))))
        return [table.update().where(self._has_key(values)).values(changed), insert] if changed else [insert]

    def _with_values(self, keys: Columns, values: list[Any], names: tuple[str, ...]) -> Columns:
        if unknown := [name for name in names if name not in self._converters]:
            raise BadRecordError(f"the table has no column {unknown[0]!r:.80}")
        return self._converted(self._splitter.with_values(keys, values, names))

    def _converted(self, columns: Columns) -> Columns:
        return {name: self._converters[name](values) for name, values in columns.items()}

    def _bound(self, columns: Columns) -> _Values:
        named = (self._table.c[name] for name in columns)
        return {column: sa.bindparam(_parameter(number), type_=column.type) for number, column in enumerate(named)}

    def _has_key(self, values: _Values) -> sa.ColumnElement[bool]:
        return sa.and_(*(column == value for column, value in values.items() if column.name in self._keys))

    def _refuse_misfit(self, found: list[ReflectedColumn], row_id: list[str]) -> None:
        present, declared = [column["name"] for column in found], self._splitter.declared
        written = list(dict.fromkeys([*self._keys, *(declared or ())]))
        if missing := [name for name in written if name not in present]:
            raise RefusedError(
                f"it has no column {', '.join(map(repr, missing))}, but only {', '.join(map(repr, present))}. Add "
                "what is missing, or map the values to a class whose fields are the columns"
            )
        for column in found if declared is not None else ():
            fills_itself = any(map(column.get, ("nullable", "default", "identity", "computed", "autoincrement")))
            if column["name"] not in written and not fills_itself and [column["name"]] != row_id:
                raise RefusedError(
                    f"its column {column['name']!r} is NOT NULL, and the rows have no such field. "
                    "Add one, or give the column a default"
                )


def _bound_as(kind: sa.types.TypeEngine[Any], dialect: str) -> sa.types.TypeEngine[Any]:
    if isinstance(kind, sa.JSON):
        # For a column that is declared JSONB, SQLAlchemy would call a function that SQLite has only from 3.45 on.
        return (sa.JSON if dialect == "sqlite" else type(kind))(none_as_null=True)
    # SQLAlchemy would send every number for a NUMERIC column of SQLite's as a float.
    return sa.types.NullType() if dialect == "sqlite" and not isinstance(kind, _SPELT_FOR_SQLITE) else kind


def _copy(connection: sa.Connection, table: sa.Table, columns: Columns) -> None:
    spelt = (
        [None if value is None else to_json(value) for value in values]
        if isinstance(table.c[name].type, sa.JSON)
        else values
        for name, values in columns.items()
    )
    postgres.copy(connection, table, list(columns), zip(*spelt, strict=True))


def _taken(columns: Columns, rows: list[int]) -> Columns:
    return {name: [values[row] for row in rows] for name, values in columns.items()}


def _parameter(number: int) -> str:
    return f"thalweg_{number}"


def _parameters(columns: Columns) -> list[dict[str, Any]]:
    names = list(map(_parameter, range(len(columns))))
    return [dict(zip(names, row, strict=True)) for row in zip(*columns.values(), strict=True)]
