"""Writes a JSON key as its topic's producers do, since they choose a partition by the key's bytes."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple


class JsonSpelling(NamedTuple):
    """The order of a key's fields, and the two habits in which JSON writers differ."""

    fields: tuple[str, ...]
    spaced: bool
    escapes: bool

    @classmethod
    def of(cls, sample: bytes) -> "JsonSpelling":
        """Python's `json` module puts spaces and escapes what is not ASCII. Most other writers do neither."""
        data = json.loads(sample)
        spaced = json.dumps(data).encode() == sample != json.dumps(data, separators=(",", ":")).encode()
        return cls(
            tuple(data) if isinstance(data, dict) else (), spaced, sample.isascii() and (spaced or b"\\u" in sample)
        )

    @property
    def name(self) -> str:
        return f"fields {list(self.fields)}" + ", spaced" * self.spaced + ", escaped" * self.escapes

    def writer(self) -> Callable[[Any], bytes]:
        """Returns a function that takes plain data."""
        encode = json.JSONEncoder(separators=None if self.spaced else (",", ":"), ensure_ascii=self.escapes).encode

        def write(data: Any) -> bytes:
            if isinstance(data, dict):
                data = {name: data[name] for name in self.fields if name in data} | data
            return encode(data).encode()

        return write
