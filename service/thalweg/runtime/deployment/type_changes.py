"""Finds out whether values that were stored as one type can be read as another."""

from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple, TypeAlias

Described: TypeAlias = Mapping[str, Any]

MOVES: Final = frozenset(["move", "keyed move"])
"""The formats in which a table's rows travel to their groups."""


class Difference(NamedTuple):
    """One way in which new code disagrees with stored data, in words for the user."""

    words: str
    misreads: bool
    """Whether stored data would be misread. If not, it is only lost or mixed with other data, which may be accepted."""


def differences(old: Described, new: Described, path: str, *, is_key: bool = False) -> Iterator[Difference]:
    """Yields the differences between two results of `Codec.describe`."""
    if old == new:
        return
    if {old.get("format"), new.get("format")} == MOVES:
        why = "that changes how its rows travel, so such a step needs a group_by of its own"
        yield Difference(f"its groups have gained their first compute or ttl, or lost their last; {why}", True)
    elif old.get("format") != new.get("format"):
        yield Difference(f"{path} was {old.get('format')} and is now {new.get('format')}", True)
    elif new["format"] == "avro":
        from thalweg.core.avro import upgrade_problems

        yield from (Difference(f"{path}: {why}", True) for why in upgrade_problems(dict(old), dict(new), key=is_key))
    elif is_key and without(old, "default") != without(new, "default"):  # Defaults do not show in a key's bytes.
        yield Difference(f"{path} has another type, so stored keys would not be found", True)
    elif "shape" in old and "shape" in new:
        yield from _shapes(old["shape"], new["shape"], path)
    elif len(old.get("parts", ())) == len(new.get("parts", ())) > 0:
        for before, after in zip(old["parts"], new["parts"], strict=True):
            yield from differences(before, after, path)
    else:
        yield Difference(f"{path} is stored in another way", True)


def _shapes(old: Described, new: Described, path: str) -> Iterator[Difference]:
    kinds = old["type"], new["type"]
    if old == new or kinds[1] == "any" or kinds == ("int", "float"):
        return
    if kinds[0] == "union":
        for option in old["options"]:
            yield from _shapes(option, new, path)
    elif kinds[1] == "union":
        tries = [list(_shapes(old, option, path)) for option in new["options"]]
        yield from min(tries, key=lambda found: (any(change.misreads for change in found), len(found)))
    elif kinds[0] != kinds[1]:
        yield Difference(f"{path} was {kinds[0]} and is now {kinds[1]}", True)
    elif kinds[0] == "object":
        yield from _objects(old, new, path)
    elif kinds[0] == "enum":
        if gone := [value for value in old["values"] if value not in new["values"]]:
            yield Difference(f"{path} no longer allows {gone}", True)
    elif "item" in old:
        yield from _shapes(old["item"], new["item"], f"{path}[]")
    elif kinds[0] == "dict":
        yield from _shapes(old["key"], new["key"], f"{path}'s keys")
        yield from _shapes(old["value"], new["value"], f"{path}[]")
    elif kinds[0] == "tuple" and len(old["items"]) == len(new["items"]):
        for place, (before, after) in enumerate(zip(old["items"], new["items"], strict=True)):
            yield from _shapes(before, after, f"{path}[{place}]")
    else:
        yield Difference(f"{path} has another shape", True)


def _objects(old: Described, new: Described, path: str) -> Iterator[Difference]:
    before = {field["name"]: field for field in old["fields"]}
    after = {field["name"]: field for field in new["fields"]}
    if (old.get("tag"), old.get("array")) != (new.get("tag"), new.get("array")):
        yield Difference(f"{path} has another tag or layout", True)
        return
    if new.get("array") and list(after)[: len(before)] != list(before):
        yield Difference(f"the fields of {path} go by position, and those that it had have changed places", True)
        return
    for name in before:
        if name not in after:
            yield Difference(f"the field {path}.{name} is gone, and its stored values with it", bool(new.get("closed")))
    for name, field in after.items():
        if name in before:
            yield from _shapes(before[name]["shape"], field["shape"], f"{path}.{name}")
        elif not field["default"]:
            yield Difference(f"the new field {path}.{name} has no default, and stored values lack it", True)


def is_key_part(part: str) -> bool:
    """Whether a part of a store is looked up by its bytes."""
    return part.endswith("key") or part == "group"


def without(described: Any, left_out: str) -> Any:
    """Leaves one kind of fact out of a description, at every depth."""
    if isinstance(described, Mapping):
        return {name: without(part, left_out) for name, part in described.items() if name != left_out}
    return [without(part, left_out) for part in described] if isinstance(described, list) else described
