"""Avro container files, which carry their own schema.

fastavro's reader of these refuses some that Java writes, for their schema or their metadata, and checks no checksum.
"""

import bz2
import lzma
import zlib
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import IO, Any, Final

import avro.schema
import fastavro

from thalweg.core.avro.codec import Avro
from thalweg.core.avro.dialects import NAMED
from thalweg.core.avro.schemas import Schema, logical_type, parse
from thalweg.core.avro.wire import value_reader
from thalweg.core.errors import BadRecordError, ThalwegError
from thalweg.core.extras import require_extra

_MAGIC: Final = b"Obj\x01"
_SYNC_SIZE: Final = 16


def read_container(file: IO[bytes], codec: Avro[Any] | None) -> Iterator[tuple[Any, Any]]:
    """Yields each record as plain data and, if a codec is given, as a value of its type. Raises `BadRecordError`."""
    try:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise ValueError("it does not start as one")
        metadata: Any = fastavro.schemaless_reader(file, {"type": "map", "values": "bytes"})
        writer = _writer_schema(metadata["avro.schema"])
        schema = fastavro.parse_schema(_for_fastavro(writer, {}))
        resolve = value_reader(writer, codec._shape) if codec else None
        for count, stream in _blocks(file, metadata.get("avro.codec", b"null").decode(errors="replace")):
            for _ in range(count):
                start = stream.tell()
                plain = fastavro.schemaless_reader(stream, schema)
                if resolve:
                    stream.seek(start)
                yield plain, codec._validated(resolve(stream)) if codec and resolve else None
            if stream.read(1):
                raise ValueError("a block holds more than its records")
    except (BadRecordError, ThalwegError, OSError):
        raise
    except Exception as error:
        raise BadRecordError(f"this is not a whole Avro container file ({str(error) or 'it ends early'})") from None


def _writer_schema(text: bytes) -> Schema:
    try:
        return parse(text.decode())
    except ValueError as error:
        raise BadRecordError(f"the file's schema is not valid Avro: {error}") from None


def _blocks(file: IO[bytes], compression: str) -> Iterator[tuple[int, BytesIO]]:
    if compression not in _DECOMPRESSORS:
        raise BadRecordError(
            f"the file is compressed with {compression!r:.40}; write it with one of {', '.join(_DECOMPRESSORS)}"
        )
    sync = file.read(_SYNC_SIZE)
    if len(sync) < _SYNC_SIZE:
        raise EOFError
    while count := file.read(1):
        while count[-1] & 0x80:
            count += file.read(1) or b"\0"
        records: Any = fastavro.schemaless_reader(BytesIO(count), "long")
        block: Any = fastavro.schemaless_reader(file, "bytes")
        if file.read(_SYNC_SIZE) != sync:
            raise ValueError("a block does not end with the file's marker")
        try:
            data = _DECOMPRESSORS[compression](block)
        except OSError as error:  # How bz2 tells of damage.
            raise ValueError(str(error)) from None
        yield records, BytesIO(data)


def _cramjam() -> Any:
    require_extra("avro", "Reading this Avro file", "cramjam")
    import cramjam

    return cramjam


def _snappy(block: bytes) -> bytes:
    data = bytes(_cramjam().snappy.decompress_raw(block[:-4]))
    if zlib.crc32(data).to_bytes(4) != block[-4:]:
        raise ValueError("a block's checksum is wrong")
    return data


_DECOMPRESSORS: Final[dict[str, Callable[[bytes], bytes]]] = {
    "null": bytes,
    "deflate": lambda block: zlib.decompressobj(-zlib.MAX_WBITS).decompress(block),
    "snappy": _snappy,
    "zstandard": lambda block: bytes(_cramjam().zstd.decompress(block)),
    "bzip2": bz2.decompress,
    "xz": lzma.decompress,
    "lz4": lambda block: bytes(_cramjam().lz4.decompress_block(block)),  # Only fastavro writes this.
}


def _for_fastavro(schema: Schema, names: dict[str, str]) -> Any:
    """Returns the schema without what fastavro may refuse: its names, its defaults and any invalid decimal."""
    if schema.type == "union":
        return [_for_fastavro(branch, names) for branch in schema.schemas]
    plain = {part: value for part, value in schema.props.items() if part in ("type", "size", "symbols")}
    if schema.type in NAMED:
        if schema.fullname in names:
            return names[schema.fullname]
        plain["name"] = names[schema.fullname] = f"t{len(names)}"
    match schema.type:
        case "record":
            plain["fields"] = [
                {"name": field.name, "type": _for_fastavro(field.type, names)} for field in schema.fields
            ]
        case "array":
            plain["items"] = _for_fastavro(schema.items, names)
        case "map":
            plain["values"] = _for_fastavro(schema.values, names)
        case _ if issubclass(type(schema), avro.schema.DecimalLogicalSchema):
            plain |= {"logicalType": "decimal", "precision": schema.props["precision"], "scale": schema.props["scale"]}
        case _ if logical_type(schema) not in (None, "decimal"):
            plain["logicalType"] = logical_type(schema)
    return plain
