"""The envelope of the records that thalweg keeps for itself: a version byte, then MessagePack."""

from typing import Generic, TypeVar

import msgspec

from thalweg.core.errors import FormatError

T = TypeVar("T")


class Envelope(Generic[T]):
    """Encodes and decodes one kind of record. A record that it cannot read raises a `FormatError` with the remedy."""

    def __init__(self, what: str, version: int, shape: type[T], *, newest: int | None = None) -> None:
        """It reads every version from `version` to `newest`. They differ only in what older releases may read."""
        self._what = what
        self._versions = range(version, (newest or version) + 1)
        self._encoder = msgspec.msgpack.Encoder()
        self._decoder = msgspec.msgpack.Decoder(shape)

    def encode(self, value: T, *, version: int | None = None) -> bytes:
        """Writes the oldest version, unless a release that knows only that would misread the value."""
        return bytes([version or self._versions[0]]) + self._encoder.encode(value)

    def decode(self, data: bytes | None, where: str) -> T:
        if not data:
            raise self.damaged(where, "it is empty")
        if data[0] not in self._versions:
            raise FormatError(
                f"the {self._what} at {where} has format version {data[0]}, and this release reads version "
                f"{self._versions[-1]}. Upgrade thalweg; or, if another program writes to that topic, stop it and run "
                "`thalweg reset`"
            )
        try:
            return self._decoder.decode(memoryview(data)[1:])
        except (ValueError, OverflowError, RecursionError) as error:
            raise self.damaged(where, str(error)) from None

    def damaged(self, where: str, reason: str) -> FormatError:
        return FormatError(
            f"the {self._what} at {where} is damaged: {reason}. If another program writes to that topic, stop it; "
            "then run `thalweg reset`"
        )
