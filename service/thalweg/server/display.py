"""Users' keys and values as JSON, for people."""

import base64
import codecs
from contextlib import suppress
from typing import Any, Final

import msgspec

from thalweg.faust.serde import is_model


def shown(value: object) -> object:
    """Raw bytes are shown as text if they are text."""
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": in_base64(value)}


def in_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def beginning(data: bytes | None, most: int) -> object:
    """Shows up to `most` bytes. Text that is cut in the middle of a character is still text."""
    if data is not None and len(data) > most:
        with suppress(UnicodeDecodeError):
            return codecs.getincrementaldecoder("utf-8")().decode(data[:most])
    return shown(data and data[:most])


def _unknown(value: Any) -> object:
    if hasattr(value, "__pydantic_fields_set__"):
        return value.model_dump(mode="json", by_alias=True)
    if hasattr(value, "DESCRIPTOR"):
        from google.protobuf.json_format import MessageToDict

        return MessageToDict(value, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
    return value.asdict() if is_model(type(value)) else repr(value)


as_json: Final = msgspec.json.Encoder(enc_hook=_unknown).encode
