"""Observes what Python programs can use: the exported names, the pytest plugin, and the variables that they read."""

import ast
import dataclasses
import importlib
import inspect
import re
import textwrap
import typing
from inspect import Parameter
from pathlib import Path

import thalweg
from thalweg.testing import fixtures
from thalweg.testing.kafka import KAFKA_VERSION

MODULES = (
    "thalweg.service",
    "thalweg.dsl",
    "thalweg.dsl.agg",
    "thalweg.testing",
    "thalweg.testing.container",
    "thalweg.faust",
    "thalweg.sql",
)

# Users get these from other calls. Their constructors take internal objects.
ONLY_RETURNED = {
    "GlobalTable",
    "Groups",
    "LookedBack",
    "Matches",
    "Pattern",
    "Processed",
    "Results",
    "Running",
    "Stream",
    "Table",
    "View",
    "WithLate",
}
# Users write these methods and thalweg calls them, so even a new optional parameter would break a program.
WRITTEN_BY_USERS = {"Aggregator", "Processor", "Serde"}
SPECIAL_METHODS = {
    "__call__",
    "__contains__",
    "__enter__",
    "__exit__",
    "__getitem__",
    "__iter__",
    "__len__",
    "__aenter__",
    "__aexit__",
}


def observe():
    exports = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, MODULES)
        for name in module.__all__
        if hasattr(module, name) and not inspect.ismodule(getattr(module, name))
    }
    classes = {value.__name__: value for value in exports.values() if is_ours(value)}
    for subject, value in exports.items():
        yield subject, "is exported"
        if is_ours(value):
            yield from class_facts(subject, value, classes)
        elif inspect.isfunction(value):
            yield from call_facts(subject, value, classes)
        else:
            yield from ((subject, f"includes {option.__name__}") for option in typing.get_args(value) or [value])
    yield from fixture_facts(classes)
    for file in sorted(file for root in set(thalweg.__path__) for file in Path(root).glob("testing/**/*.py")):
        yield from ((f"${name}", "is read") for name in re.findall(r'"(THALWEG_\w+)"', file.read_text()))


def is_ours(value):
    return isinstance(value, type) and value.__module__.startswith("thalweg.")


def class_facts(subject, cls, classes):
    for base in cls.__mro__[1:]:
        internal = is_ours(base) and base not in classes.values() and not issubclass(base, Exception)
        if not internal and base.__module__ not in ("typing", "abc") and base is not object:
            yield subject, f"is a subclass of {base.__name__}"
    if parameters := getattr(cls, "__parameters__", ()):
        yield subject, f"has the type parameters [{', '.join(map(type_parameter, parameters))}]"
    if typing.is_typeddict(cls):
        for name, annotation in cls.__annotations__.items():
            yield subject, f"requires the key {name}" if name in cls.__required_keys__ else f"may omit the key {name}"
            yield from ((subject, f"accepts {name}={choice}") for choice in choices(annotation))
        return
    if dataclasses.is_dataclass(cls):
        yield from ((subject, f"has {field.name} as field {at}") for at, field in enumerate(dataclasses.fields(cls), 1))
        if cls.__dataclass_params__.frozen:
            yield subject, "is frozen"
    is_protocol, found = typing.Protocol in cls.__bases__, members(cls)
    if cls.__name__ not in ONLY_RETURNED and not is_protocol and not issubclass(cls, Exception):
        yield from call_facts(subject, cls, classes)
    if cls.__name__ in WRITTEN_BY_USERS:
        abstract = found if is_protocol else sorted(getattr(cls, "__abstractmethods__", ()))
        yield from ((subject, f"requires the method {name}") for name in abstract)
    for name, member in found.items():
        if inspect.isfunction(member):
            yield f"{subject}.{name}", "is a method"
            if name not in SPECIAL_METHODS:
                yield from call_facts(f"{subject}.{name}", member, classes, cls.__name__ in WRITTEN_BY_USERS)
        else:
            yield f"{subject}.{name}", "is an attribute"


def type_parameter(parameter):
    return "*_" if isinstance(parameter, typing.TypeVarTuple) else "_"


def members(cls):
    """The public methods and attributes that thalweg gives a class, whichever of its bases holds them."""
    found = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        found |= dict.fromkeys([*inspect.get_annotations(base), *assigned_to_self(vars(base).get("__init__"))])
        found |= {name: getattr(member, "__func__", member) for name, member in vars(base).items()}
    return {name: found[name] for name in sorted(found) if not name.startswith("_") or name in SPECIAL_METHODS}


def assigned_to_self(function):
    if not inspect.isfunction(function) or not Path(function.__code__.co_filename).is_file():
        return []
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function))))
    targets = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return [target.attr for target in targets if ast.unparse(target.value) == "self"]


def call_facts(subject, function, classes, written_by_users=False):
    signature = inspect.signature(function)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "self"]
    for position, parameter in enumerate(parameters, 1):
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            yield subject, f"takes {parameter.kind.description} arguments"
            continue
        name = f"argument {position}" if parameter.kind is Parameter.POSITIONAL_ONLY else parameter.name
        if parameter.kind is not Parameter.KEYWORD_ONLY:
            yield subject, f"takes argument {position}"
        if parameter.kind is not Parameter.POSITIONAL_ONLY:
            yield subject, f"takes {name} by name"
        if parameter.kind is Parameter.POSITIONAL_OR_KEYWORD:
            yield subject, f"takes {name} as argument {position}"
        if parameter.default is Parameter.empty or written_by_users:
            yield subject, f"requires {name}"
        if parameter.default is not Parameter.empty:
            # The Kafka that tests run on is meant to follow Kafka's releases.
            default = "KAFKA_VERSION" if parameter.default == KAFKA_VERSION else repr(parameter.default)
            yield subject, f"defaults {name} to {default}"
        yield from ((subject, f"accepts {name}={choice}") for choice in choices(parameter.annotation))
    if returned := classes.get(str(signature.return_annotation).partition("[")[0].rpartition(".")[2]):
        yield from (
            (subject, f"returns an instance of {base.__name__}")
            for base in returned.__mro__
            if base in classes.values()
        )


def choices(annotation):
    """The words in a `Literal`. Annotations are read as text, because some name what only a type checker imports."""
    text = getattr(annotation, "__forward_arg__", str(annotation))
    return [repr(word) for inside in re.findall(r"Literal(\[.*?\])", text) for word in ast.literal_eval(inside)]


def fixture_facts(classes):
    for name, value in vars(fixtures).items():
        if marker := getattr(value, "_fixture_function_marker", None):
            subject = f"{fixtures.__name__}.{marker.name or name}"
            yield subject, f"is a fixture with {marker.scope} scope"
            returned = typing.get_type_hints(inspect.unwrap(value))["return"]
            given = (typing.get_args(returned) or [returned])[0]
            yield from ((subject, f"gives an object with {member}") for member in members(given))
