"""Avro container files."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from thalweg.cli.loading.rows import LoadError, Row, Upload
from thalweg.core.errors import BadRecordError
from thalweg.core.extras import require_extra


def read_avro(upload: Upload) -> Iterator[Row]:
    require_extra("avro", "Reading an Avro file", "avro", "fastavro")
    from thalweg.core.avro.container import read_container

    number = 1
    try:
        for plain, resolved in read_container(upload.data, upload.avro):
            yield Row(plain, partial(_place, number), resolved)
            number += 1
    except BadRecordError as error:
        raise LoadError(_place(number, None), str(error)) from None


def _place(number: int, field: str | None) -> str:
    return f"record {number}"
