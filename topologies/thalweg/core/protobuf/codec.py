"""The public `Protobuf` serde."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from thalweg.core.codec import Codec, Serde, SerdeContext
from thalweg.core.errors import BadRecordError, TopologyError
from thalweg.core.extras import require_extra

if TYPE_CHECKING:
    from google.protobuf.message import Message

M = TypeVar("M", bound="Message")


class Protobuf(Codec[M]):
    """A serde for the messages of a class that `protoc` generated. It needs the extra `thalweg[protobuf]`.

    Topics hold them in the wire format of a Confluent-style schema registry, or bare if `registry` is `False`. The
    class's file is registered under `subject`, which defaults to `<topic>-key` or `<topic>-value`, and each file that
    it imports under that file's name. State holds bare messages, and needs no registry.
    """

    needs_check = False  # A message's fields are checked as they are set.

    def __init__(self, of: type[M], *, registry: bool = True, subject: str | None = None) -> None:
        require_extra("protobuf", "Protobuf", "google", "google.protobuf")
        from google.protobuf import message

        if not (isinstance(of, type) and issubclass(of, message.Message)):
            given = f"an instance of {type(of).__name__}" if isinstance(of, message.Message) else repr(of)
            raise TopologyError(f"Protobuf was given {given:.80}; give a message class from a _pb2 module")
        if subject and not registry:
            raise TopologyError(f"bare messages of {of.__name__} have no subject; leave out subject or registry=False")
        self.of, self._has_registry, self._subject = of, registry, subject
        self._identity = ("protobuf", of)

        def encode(value: M) -> bytes:
            if type(value) is not of:
                raise BadRecordError(f"a {type(value).__name__} cannot be written as {self!r}")
            try:
                return value.SerializeToString(deterministic=True)
            except message.EncodeError as error:
                raise BadRecordError(f"{self!r} cannot be written: {error}") from None

        def decode(data: bytes) -> M:
            try:
                value = of.FromString(data)
            except message.DecodeError:
                raise BadRecordError(f"the data is not a Protobuf message of {of.DESCRIPTOR.full_name}") from None
            if not value.IsInitialized():
                raise BadRecordError(f"the message lacks a field that {of.DESCRIPTOR.full_name} requires")
            return value

        self.encode, self.decode = encode, decode

    def describe(self) -> dict[str, Any]:
        from thalweg.core.protobuf.descriptors import shape_of

        return {"format": "protobuf", "shape": shape_of(self.of.DESCRIPTOR)}

    def on_topic(self, place: SerdeContext) -> Serde[M]:
        from thalweg.core.protobuf.wire import MessageWire

        return MessageWire(place, self._subject, self, self.of.DESCRIPTOR) if self._has_registry else self

    def from_text(self, text: bytes) -> M:
        from google.protobuf import json_format

        try:
            return json_format.Parse(text, self.of())
        except json_format.ParseError as error:
            raise ValueError(str(error).splitlines()[0]) from None

    def __repr__(self) -> str:
        return f"Protobuf({self.of.__name__})"
