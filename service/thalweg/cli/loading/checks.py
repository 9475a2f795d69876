"""Encodes records, and refuses those that Kafka would turn away or delete, or that would stop the app."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, get_type_hints

from msgspec import inspect as types

from thalweg.broker.errors import RejectedError
from thalweg.broker.interface import Broker
from thalweg.cli.loading.convert import BuiltBy, shape_of
from thalweg.cli.loading.loader import LoadedRecord
from thalweg.cli.loading.rows import MAX_RECORD, LoadError
from thalweg.cli.user_topics import UserTopic
from thalweg.core.avro import Avro
from thalweg.core.codec import Codec, Serde, as_input
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.core.models import holds_models, row_mirror
from thalweg.core.policies import Fail
from thalweg.core.protobuf import Protobuf
from thalweg.core.serdes import UserCodec, not_null
from thalweg.core.time import HOUR, checked_time, format_time
from thalweg.faust.serde import from_payload, is_model
from thalweg.runtime.deployment.topics import retention_of


def type_behind(codec: Codec[Any], what: str) -> Any:
    """Gives the type to convert a file's values to. For a user's own serde, it is what `decode` says it returns."""
    codec = not_null(codec)
    if isinstance(codec, Protobuf):
        return BuiltBy(lambda data: codec.from_text(json.dumps(data).encode()))
    found = _declared_type(codec)
    if is_model(found) and not isinstance(codec, UserCodec):
        return BuiltBy(partial(_model, found))
    with suppress(NameError, TypeError):
        if holds_models(found):
            return row_mirror(found)
        if found is not None and not isinstance(shape_of(found), types.CustomType):
            return found
    if isinstance(codec, Avro):  # Such as a union of dataclasses, which only the schema tells apart.
        from thalweg.core.avro.parsing import from_json

        return BuiltBy(partial(from_json, codec))
    raise RefusedError(
        f"{what} has a serde whose type cannot be built from a file; "
        "annotate its decode() as returning a dataclass or a plain type, or use a Kafka producer"
    )


def _declared_type(codec: Codec[Any]) -> Any:
    if not isinstance(codec, UserCodec):
        return getattr(codec, "of", None)
    with suppress(NameError, TypeError):
        return get_type_hints(codec.serde.decode).get("return")
    return None


def _model(model: Any, data: object) -> object:
    try:
        return from_payload(data, model)
    except Exception as error:
        raise ValueError(f"it is not a {model.__name__}: {error}") from None


def readable_config(broker: Broker, topic: str) -> Mapping[str, str]:
    """Gives a topic's settings, or none: an account may be allowed to write a topic and not to read them."""
    with suppress(RejectedError):
        return broker.topic_config(topic)
    return {}


def _read_back(record: LoadedRecord, part: str, serde: Serde[Any], data: bytes | None) -> object:
    """Gives the key or the value as the app will see it. A user's serde may encode what it cannot decode."""
    try:
        return None if data is None else serde.decode(data)
    except NotImplementedError:  # The serde is only for writing.
        return getattr(record, part)
    except ThalwegError:
        raise
    except Exception as error:
        raise LoadError(
            record.place(None),
            f"the topic's serde cannot decode the {part} that it made of this record ({error!r:.200}); correct the "
            "record, or annotate the serde's decode() with the type to convert it to",
        ) from None


class RecordEncoder:
    """Encodes records for a topic that has the settings in `config`, and checks that they can be read."""

    def __init__(self, topic: UserTopic, serdes: tuple[Serde[Any], Serde[Any]], config: Mapping[str, str]) -> None:
        self._source = topic.source
        self._key, self._value = serdes
        codecs = {"key": not_null(topic.key), "value": not_null(topic.value)}
        self._validated = [part for part, codec in codecs.items() if holds_models(_declared_type(codec))]
        self._largest = min(int(config.get("max.message.bytes", MAX_RECORD)), MAX_RECORD)
        self._retention = retention_of(config)

    def encode(self, record: LoadedRecord) -> tuple[bytes | None, bytes | None]:
        """Gives the record's key and value as bytes, or raises `LoadError`."""
        try:
            key = None if record.key is None else as_input(self._key, record.key)
            value = None if record.value is None else as_input(self._value, record.value)
        except ThalwegError:
            raise
        except Exception as error:
            raise LoadError(record.place(None), f"the record cannot be encoded: {error!r:.200}") from None
        as_read = record._replace(
            key=_read_back(record, "key", self._key, key), value=_read_back(record, "value", self._value, value)
        )
        for part in self._validated:
            if getattr(as_read, part) != getattr(record, part):
                raise LoadError(
                    record.place(None),
                    f"the app would read another {part} than the file gives, as the model's validators would change "
                    "it a second time; use a Kafka producer",
                )
        if problem := self._problem(as_read, len(key or b"") + len(value or b"")):
            raise LoadError(record.place(None), problem)
        return key, value

    def _problem(self, record: LoadedRecord, size: int) -> str | None:
        if size > self._largest:
            return f"the record is {size:,} bytes, over the limit of {self._largest:,} (max.message.bytes)"
        now = time.time_ns() // 1_000_000
        stamp = now if record.timestamp is None else record.timestamp
        try:
            checked_time(stamp, -1, now, HOUR, remedy="check its unit and time zone")
        except ValueError as error:
            return f"its timestamp {error}"
        if self._retention is not None and stamp < now - self._retention:
            return (
                f"its timestamp {format_time(stamp)} is older than the topic's retention, so Kafka would delete it; "
                "leave out --timestamp, or set retention.ms=-1 on the topic"
            )
        source = self._source
        # Under any other policy the app has asked to be given such records.
        if source and source.event_time and isinstance(source.on_error, Fail) and record.value is not None:
            try:
                timestamp = -1 if source.trust_event_time else stamp
                checked_time(source.event_time(record.value), timestamp, now, source.max_future)
            except ValueError as error:
                return f"its event time would stop the app: {error!s:.200}"
            except Exception as error:
                return f"the app's event_time fails on it: {error!r:.200}"
        return None
