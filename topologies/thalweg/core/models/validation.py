"""Pydantic's own validation and JSON, for users' topics."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec
import pydantic

from thalweg.core.errors import BadRecordError
from thalweg.core.hints import class_of
from thalweg.core.models import Mirror
from thalweg.core.models.mirror import Mirrors
from thalweg.core.typed import type_name


def adapter_of(hint: Any) -> pydantic.TypeAdapter[Any]:
    """Returns pydantic's validator and serializer for a type. It raises `TypeError` if there are none."""
    try:
        if hasattr(cls := class_of(hint), "model_rebuild"):
            cls.model_rebuild()
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(hint)
        adapter.rebuild()
    except (pydantic.PydanticUserError, NameError) as error:
        reason = getattr(error, "message", str(error)).partition(". ")[0]
        raise TypeError(f"pydantic cannot handle {type_name(hint)}: {reason}") from None
    return adapter


def validator(validate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Makes pydantic's refusal a bad record's, in one line and without the data, which may be secret."""

    def checked(data: Any) -> Any:
        try:
            return validate(data)
        except pydantic.ValidationError as error:
            faults = [
                ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
                for fault in error.errors(include_url=False, include_input=False)[:3]
            ]
            raise BadRecordError(f"it is not a valid {error.title}: {'; '.join(faults)!s:.400}") from None

    return checked


class JsonMirrors(Mirrors):
    """Holds each model as the JSON that pydantic writes and reads, with its aliases, validators and serializers."""

    def _model(self, hint: Any) -> Mirror:
        dump, validate = json_functions(hint)
        return Mirror(msgspec.Raw, lambda value: msgspec.Raw(dump(value)), lambda raw: validate(bytes(raw)))

    def _ambiguous(self, union: Any, options: Mapping[Any, Mirror]) -> Mirror:
        return self._model(union)


def json_functions(hint: Any) -> tuple[Callable[[Any], bytes], Callable[[bytes], Any]]:
    """Returns the functions that write and read the JSON of a type that pydantic handles as a whole."""
    adapter = adapter_of(hint)
    read: Callable[[bytes], Any] = adapter.validator.validate_json
    if hasattr(hint, "__dataclass_fields__"):
        read = partial(read, by_name=True)  # type: ignore[call-arg]  # Release 0.1.0 wrote these by their fields' names.
    return partial(adapter.serializer.to_json, by_alias=True, warnings="error"), validator(read)
