"""Avro container files, which carry their own schema."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, Any

import fastavro

from thalweg.core.avro.schemas import parse
from thalweg.core.avro.shapes import Shape
from thalweg.core.avro.wire import value_reader
from thalweg.core.errors import BadRecordError


def read_container(file: IO[bytes], shape: Shape) -> Iterator[Any]:
    """Raises `BadRecordError` where the file is damaged, or a record cannot be resolved to the shape."""
    try:
        blocks: Any = fastavro.block_reader(file)
        read = value_reader(parse(blocks.metadata["avro.schema"]), shape)
        for block in blocks:
            for _ in range(block.num_records):
                yield read(block.bytes_)
    except (BadRecordError, OSError):
        raise
    except Exception as error:
        raise BadRecordError(f"it is not a whole Avro container file: {str(error) or 'it ends early'}") from None
