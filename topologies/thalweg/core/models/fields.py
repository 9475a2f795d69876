"""The mirrors that hold a model field by field: for state, and for files and records that are not JSON."""

from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from types import NoneType
from typing import Annotated, Any, Final, Literal, TypeVar, Union, get_args, get_origin
from uuid import UUID

import msgspec
import pydantic
from msgspec import UNSET
from pydantic.fields import FieldInfo

from thalweg.core.hints import class_of, field_types, filled, is_a, unwrapped
from thalweg.core.models import Mirror, holds_models, is_model, same
from thalweg.core.models.mirror import Field, Mirrors, by_type, lifted, untagged
from thalweg.core.models.validation import adapter_of, validator
from thalweg.core.typed import type_name

NATIVE: Final = (bytes, datetime, date, time, timedelta, UUID, Decimal)
"""What msgspec is to leave as it is when it makes plain data."""

_UNSET_FIELDS: Final = "thalweg_unset"
_EXTRA_FIELDS: Final = "thalweg_extra"
_FORMATS: Final = {"date-time": datetime, "date": date}
_RESHAPING: Final = (pydantic.BeforeValidator, pydantic.WrapValidator, pydantic.PlainValidator)
_VALIDATORS: Final[dict[str, Any]] = {
    "before": pydantic.BeforeValidator,
    "after": pydantic.AfterValidator,
    "wrap": pydantic.WrapValidator,
    "plain": pydantic.PlainValidator,
}


class _ByField(Mirrors):
    def __init__(self) -> None:
        super().__init__()
        self._configs: list[Mapping[str, Any]] = []
        """Of each model that is being mirrored, the innermost last."""

    def of(self, hint: Any) -> Mirror:
        if not self._configs:
            return super().of(hint)
        bare = unwrapped(hint)
        if hint is pydantic.JsonValue or isinstance(bare, TypeVar):
            return Mirror(Any)
        if is_a(bare, Enum) and self._configs[-1].get("use_enum_values"):
            return Mirror(same(Literal)[tuple(member.value for member in bare)])
        if get_origin(bare) is Literal:
            return _literal(bare)
        if not get_args(bare) and not field_types(bare) and not is_model(bare):
            return Mirror(bare) if _is_known(bare) else self._other(hint)
        return self._composite(bare)

    def _other(self, hint: Any) -> Mirror:
        """Mirrors a type that only pydantic knows, such as a URL, as the JSON that pydantic makes of it."""
        bare = unwrapped(hint)
        if not self._configs or holds_models(bare):
            return super()._other(bare)
        if bare in (pydantic.SecretStr, pydantic.SecretBytes) or class_of(bare) is pydantic.Secret:
            secret = {pydantic.SecretStr: str, pydantic.SecretBytes: bytes}.get(bare) or get_args(bare)[0]
            return Mirror(secret, lambda value: value.get_secret_value(), bare)
        try:
            adapter = adapter_of(bare)
        except TypeError:
            adapter = adapter_of(hint)  # Its annotations say how it is written.
        schema = adapter.json_schema(mode="serialization")
        if schema.get("format") in _FORMATS:
            return Mirror(_FORMATS[schema["format"]])
        lower = partial(adapter.dump_python, mode="json", round_trip=True, warnings="error")
        return Mirror(
            str if schema.get("type") == "string" else Any, lower, partial(adapter.validate_python, strict=False)
        )

    def _fields(
        self, hint: Any, declared: list[Field], own: Mapping[str, Any] = {}, **options: Any
    ) -> tuple[Mirror, dict[str, Mirror]]:
        self._configs.append(_config(class_of(hint)))
        try:
            return self._struct(hint, declared, own, **options)
        finally:
            self._configs.pop()


class StoredMirrors(_ByField):
    """Holds all that a model is, by its fields' own names. Nothing of the user's validates or serializes it."""

    def __init__(self, *, for_keys: bool) -> None:
        super().__init__()
        self._for_keys = for_keys

    def _model(self, hint: Any) -> Mirror:
        cls = class_of(hint)
        fields, is_base = _pydantic_fields(cls), issubclass(cls, pydantic.BaseModel)
        declared = [Field(name, _annotation(info, hint), info.is_required()) for name, info in fields.items()]
        own = self._own_fields(cls) if is_base else {}
        frozen = bool(cls.model_config.get("frozen")) if is_base else cls.__dataclass_params__.frozen
        mirror, parts = self._fields(hint, declared, own, frozen=frozen, rename=self._names(fields))
        struct, converted = mirror.type, {name: part for name, part in parts.items() if part.converts}

        default_of = cache(partial(_default_maker, hint))

        def lower(value: Any) -> Any:
            given = {name: getattr(value, name) for name in fields}
            for name, part in converted.items():
                given[name] = part.lower(given[name])
            if _UNSET_FIELDS in own and not value.model_fields_set.issuperset(fields):
                given[_UNSET_FIELDS] = tuple(name for name in fields if name not in value.model_fields_set)
            if _EXTRA_FIELDS in own and value.model_extra:
                given[_EXTRA_FIELDS] = value.model_extra
            return struct(**given)

        def lift(twin: Any) -> Any:
            values = msgspec.structs.asdict(twin)
            unset, extra = values.pop(_UNSET_FIELDS, ()) or (), values.pop(_EXTRA_FIELDS, None)
            values |= lifted(twin, converted)
            for name in [name for name, value in values.items() if value is UNSET]:  # The field is newer than the data.
                values[name] = default_of(name)(values)
                unset = (*unset, name)
            return _rebuilt(cls, values, unset, (extra or {}) if is_base and _takes_extra(cls) else None)

        mirror.lower, mirror.lift = lower, lift
        return Mirror(struct, lower, lift)

    def _own_fields(self, cls: Any) -> dict[str, Any]:
        # Equal keys must have equal bytes, and models are equal whichever fields were left to their defaults.
        own: dict[str, Any] = {} if self._for_keys else {_UNSET_FIELDS: tuple[str, ...]}
        return own | ({_EXTRA_FIELDS: dict[str, Any]} if _takes_extra(cls) else {})

    def _names(self, fields: Mapping[str, FieldInfo]) -> Mapping[str, str]:
        return {}

    def _ambiguous(self, union: Any, options: Mapping[Any, Mirror]) -> Mirror:
        """Wraps each option in a Struct that is tagged with the option's name."""
        tags = {option: type_name(unwrapped(option)) for option in options if option is not NoneType}
        classes = [cls for option in tags if (cls := class_of(unwrapped(option))) is not Literal]
        if len(set(classes)) < len(classes) or len(set(tags.values())) < len(tags):
            raise TypeError(f"the options of {type_name(union)} cannot be told apart by their classes' names")
        wrappers = {
            option: msgspec.defstruct("Option", [("value", options[option].type)], tag=tag, frozen=True)
            for option, tag in tags.items()
        }
        lifts = {wrapper: options[option].lift for option, wrapper in wrappers.items()}
        lower = {option: _wrapping(wrapper, options[option].lower) for option, wrapper in wrappers.items()}
        null = {NoneType: same} if NoneType in options else {}
        return Mirror(
            Union[(*wrappers.values(), *null)],
            by_type(lower | null),
            lambda twin: None if twin is None else lifts[type(twin)](twin.value),
        )


class SchemaMirrors(StoredMirrors):
    """Holds a model as an Avro schema has it: its declared fields alone, by their aliases, and unions with no tags."""

    def __init__(self) -> None:
        super().__init__(for_keys=False)

    def _own_fields(self, cls: Any) -> dict[str, Any]:
        return {}

    def _names(self, fields: Mapping[str, FieldInfo]) -> Mapping[str, str]:
        return _aliases(fields)

    def _ambiguous(self, union: Any, options: Mapping[Any, Mirror]) -> Mirror:
        return untagged(options)


class RowMirrors(_ByField):
    """Holds what a model is made from, by its fields' aliases. Lifting it runs the model's validation."""

    def _model(self, hint: Any) -> Mirror:
        cls, outermost = class_of(hint), not self._configs
        fields, hooks = _pydantic_fields(cls), cls.__pydantic_decorators__
        if is_a(cls, pydantic.RootModel) or any(each.info.mode != "after" for each in hooks.model_validators.values()):
            return self._ambiguous(hint, {})
        # A field whose validator sees it first may be given as anything.
        open_ = {
            name for each in hooks.field_validators.values() if each.info.mode != "after" for name in each.info.fields
        }
        open_ |= {
            name
            for name, info in fields.items()
            if "*" in open_ or any(isinstance(each, _RESHAPING) for each in info.metadata)
        }
        declared = [
            Field(name, Any if name in open_ else _annotation(info, hint), info.is_required())
            for name, info in fields.items()
        ]
        mirror, parts = self._fields(hint, declared, rename=_aliases(fields))
        mirror.lower = lambda value: mirror.type(
            **{name: part.lower(getattr(value, name)) for name, part in parts.items()}
        )
        mirror.lift = validating(hint)
        return Mirror(mirror.type, mirror.lower, mirror.lift if outermost else same)

    def _ambiguous(self, union: Any, options: Mapping[Any, Mirror]) -> Mirror:
        """Leaves the value to pydantic as a whole."""
        return Mirror(Any, partial(adapter_of(union).dump_python, by_alias=True, warnings="error"), validating(union))


def validating(hint: Any) -> Callable[[Any], Any]:
    """Returns a function that has pydantic make the value from a mirror's fields."""
    validate = validator(partial(adapter_of(hint).validate_python, strict=False, by_name=True))
    return lambda twin: validate(msgspec.to_builtins(twin, builtin_types=NATIVE))


def _default_maker(hint: Any, name: str) -> Callable[[dict[str, Any]], Any]:
    """Returns a function that makes a field's default from the other fields, and validates it if pydantic would."""
    cls = class_of(hint)
    fields, config = _pydantic_fields(cls), _config(cls)
    info = fields[name]

    def make(values: dict[str, Any]) -> Any:
        return info.get_default(call_default_factory=True, validated_data=values)

    if not (config.get("validate_default") if info.validate_default is None else info.validate_default):
        return make
    # A model that validates only this field. It has the earlier ones too, as a validator may look at them.
    earlier = list(fields)[: list(fields).index(name)]
    hooks = [
        _VALIDATORS[hook.info.mode](getattr(cls, hook.cls_var_name))
        for hook in cls.__pydantic_decorators__.field_validators.values()
        if {name, "*"}.intersection(hook.info.fields)
    ]
    checked = same(Annotated)[_annotation(info, hint), pydantic.Field(), *hooks]
    declared = dict.fromkeys(earlier, (Any, ...)) | {name: (checked, ...)}
    model = same(pydantic.create_model)(cls.__name__, __config__=config, **declared)
    validate = validator(partial(model.model_validate, by_alias=False, by_name=True))
    return lambda values: getattr(validate({each: values[each] for each in earlier} | {name: make(values)}), name)


def _wrapping(wrapper: Any, lower: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: wrapper(lower(value))


def _literal(hint: Any) -> Mirror:
    """Mirrors a literal of enum members, which is a usual tag, as one of their values."""
    members = {each.value if isinstance(each, Enum) else each: each for each in get_args(hint)}
    if not any(isinstance(each, Enum) for each in members.values()):
        return Mirror(hint)
    return Mirror(same(Literal)[tuple(members)], lambda value: getattr(value, "value", value), members.__getitem__)


def _rebuilt(cls: Any, values: dict[str, Any], unset: tuple[str, ...], extra: dict[str, Any] | None) -> Any:
    """Makes an instance as unpickling does, without validation."""
    made = cls.__new__(cls)
    if not isinstance(made, pydantic.BaseModel):
        for name, value in values.items():
            object.__setattr__(made, name, value)
        return made
    given = {*values, *(extra or ())}.difference(unset)
    made.__setstate__(
        {
            "__dict__": values,
            "__pydantic_fields_set__": given,
            "__pydantic_extra__": extra,
            "__pydantic_private__": None,
        }
    )
    if cls.__pydantic_post_init__:
        made.model_post_init(None)  # It sets the private attributes.
    return made


def _pydantic_fields(cls: Any) -> dict[str, FieldInfo]:
    adapter_of(cls)  # Resolves forward references, or says that it cannot.
    return {name: info for name, info in cls.__pydantic_fields__.items() if not info.init_var}


def _config(cls: Any) -> Mapping[str, Any]:
    config: Mapping[str, Any] = cls.model_config if is_a(cls, pydantic.BaseModel) else cls.__pydantic_config__
    return config


def _annotation(info: FieldInfo, owner: Any) -> Any:
    return filled(info.rebuild_annotation(), owner)


def _takes_extra(cls: Any) -> bool:
    return _config(cls).get("extra") == "allow"


def _aliases(fields: Mapping[str, FieldInfo]) -> dict[str, str]:
    return {name: _alias(name, info) for name, info in fields.items()}


def _alias(name: str, info: FieldInfo) -> str:
    alias = info.validation_alias
    choices = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def _is_known(hint: Any) -> bool:
    return not isinstance(msgspec.inspect.type_info(hint), msgspec.inspect.CustomType)
