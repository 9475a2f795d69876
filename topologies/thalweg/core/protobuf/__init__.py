"""Protocol Buffers. Importing this package needs none of the `protobuf` extra."""

from thalweg.core.protobuf.codec import Protobuf

__all__ = ["Protobuf"]
