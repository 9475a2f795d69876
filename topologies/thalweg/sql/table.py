"""`SqlTable`, which imports SQLAlchemy and connects only when a worker first uses it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from thalweg.core.destination import Delivery, Destination, RowType
from thalweg.core.extras import require_extra
from thalweg.dsl.graph import mistake
from thalweg.sql.fields import ColumnNames

if TYPE_CHECKING:
    from thalweg.sql.database import Database


class SqlTable(Destination[Any, Any]):
    """A table in a SQL database, as a destination for `deliver`. It needs the extra `thalweg[sql]`.

    A stream appends a row for each record. A table inserts, updates and deletes rows by their key. Each field of a
    value goes to the column of its name. The table must exist. Beside it, thalweg creates `thalweg_positions`.

    Args:
        url: A SQLAlchemy URL, such as `postgresql://shop:secret@db/shop` or `sqlite:///shop.db`.
        table: The table's name, exactly as the database spells it.
        key: The column for the record's key. For a key that has several fields or is a tuple, give one for each.
        value: The column for a value that has no fields, such as a count.
        schema: The table's schema, if it is not the connection's default.
    """

    def __init__(
        self, url: str, table: str, *, key: str | Sequence[str], value: str = "value", schema: str | None = None
    ) -> None:
        keys = tuple(key) if isinstance(key, Sequence) and not isinstance(key, str) else (key,)
        if not isinstance(url, str):
            raise mistake("SqlTable", f"url is a {type(url).__name__}; give text, such as 'sqlite:///shop.db'")
        if isinstance(table, str) and "://" in table:
            raise mistake("SqlTable", "its second argument is a URL; give the URL first, and then the table's name")
        names = {
            "table": (table,),
            "key": keys,
            "value": (value,),
            "schema": ("default" if schema is None else schema,),
        }
        for option, given in names.items():
            if not given or not all(isinstance(name, str) and name for name in given) or len(set(given)) < len(given):
                raise mistake(
                    "SqlTable", f"{option} must be a name{', or a list of distinct names' * (option == 'key')}"
                )
        self._url, self._table, self._schema, self._names = url, table, schema, ColumnNames(keys, value)

    def check(self, row_type: RowType, /) -> None:
        """Raises unless the table exists, has a column for each field, and needs no other."""
        self._database.check(row_type)

    def position(self, lane: str, /) -> int:
        """Reads the lane's position from `thalweg_positions`, and creates that table if need be."""
        return self._database.position(lane)

    def write(self, delivery: Delivery[Any, Any], /) -> None:
        """Writes the rows and the position in one transaction."""
        self._database.write(delivery)

    def close(self) -> None:
        """Closes its connections."""
        if "_database" in vars(self):
            self._database.close()

    def __repr__(self) -> str:
        return f"SqlTable({self._table!r})"

    @cached_property
    def _database(self) -> Database:
        require_extra("sql", "SqlTable", "sqlalchemy")
        from thalweg.sql.database import Database

        return Database(self._url, self._table, self._schema, self._names)
