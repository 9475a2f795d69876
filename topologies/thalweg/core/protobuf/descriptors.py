"""What the registry and the manifest need to know of a message's schema."""

import base64
import re
from collections.abc import Iterator
from typing import Any, Final

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError

from thalweg.core.codec import SchemaPart
from thalweg.core.shapes import Shape

_KNOWN_TO_REGISTRIES: Final = ("google/protobuf/", "google/type/", "confluent/")
_TOKEN: Final = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|([\w.]+|[{};])""", re.DOTALL)

Path = tuple[int, ...]
"""A message's place in its file: its number among the file's messages, then among that one's, and so on."""


def shape_of(message: Any, within: tuple[Any, ...] = ()) -> Shape:
    """Describes a message as `core.shapes` does a class. A field's name is its number, as only that is stored."""
    if message in within:
        return {"type": "recursive", "up": len(within) - within.index(message)}
    fields = []
    for field in sorted(message.fields, key=lambda field: field.number):
        scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        shape = shape_of(field.message_type, (*within, message)) if field.message_type else {"type": scalar}
        shape = {"type": "list", "item": shape} if field.is_repeated else shape
        fields.append({"name": str(field.number), "shape": shape, "default": not field.is_required})
    return {"type": "object", "fields": fields}


def text_of(file: Any) -> str:
    """Returns a file in the form in which Confluent's Python client registers it."""
    return base64.b64encode(file.serialized_pb).decode()


def imports_of(file: Any) -> tuple[SchemaPart, ...]:
    wanted = (each for each in file.dependencies if not each.name.startswith(_KNOWN_TO_REGISTRIES))
    return tuple(SchemaPart(each.name, text_of(each), imports_of(each)) for each in wanted)


def message_names(schema: str) -> dict[Path, str]:
    """Returns the full name of each message in a file. A registry gives that as `.proto` text, or as `text_of` does."""
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(schema, validate=True))
    except (ValueError, DecodeError):
        return _names_in_text(schema)
    return dict(_names(file.message_type, (), file.package))


def _names(messages: Any, path: Path, scope: str) -> Iterator[tuple[Path, str]]:
    for number, message in enumerate(messages):
        name = f"{scope}.{message.name}".lstrip(".")
        yield (*path, number), name
        yield from _names(message.nested_type, (*path, number), name)


def _names_in_text(schema: str) -> dict[Path, str]:
    tokens = [token for token in _TOKEN.findall(schema) if token]
    package = next(
        (
            name
            for word, name, end in zip(tokens, tokens[1:], tokens[2:], strict=False)
            if (word, end) == ("package", ";")
        ),
        "",
    )
    names: dict[Path, str] = {}
    blocks: list[Path | None] = [()]
    for at, token in enumerate(tokens):
        if token == "{":
            outer, path = blocks[-1], None
            if outer is not None and at >= 2 and tokens[at - 2] == "message":
                path = (*outer, sum(each[:-1] == outer for each in names))
                names[path] = f"{names.get(outer, package)}.{tokens[at - 1]}".lstrip(".")
            blocks.append(path)
        elif token == "}" and len(blocks) > 1:
            blocks.pop()
    return names
