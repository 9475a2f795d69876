"""Judges the data rules that Confluent's registry keeps beside a schema. Its clients apply them, and thalweg cannot."""

import logging
from typing import Any

from thalweg.core.codec import Transform
from thalweg.core.errors import ThalwegError

log = logging.getLogger("thalweg")


def check_write_rules(schema: Any, subject: str) -> None:
    """Raises if a writer of this schema must change the data first. A rule that only checks the data is logged."""
    for rule in _rules(schema, "WRITE"):
        if rule.kind != "CONDITION":
            raise ThalwegError(
                f"subject {subject!r} has the rule {_label(rule)}, which thalweg cannot apply, so the data would be "
                "written as it is; write to a topic whose subject has no such rule"
            )
        log.warning("subject %r has the rule %s, which thalweg does not check", subject, _label(rule))


def read_transforms(schema: Any, text: str | None) -> tuple[Transform, ...]:
    """Returns the rules by which a reader must change the data.

    `text` is an Avro schema with its references written in. Without it, a rule is taken to change any field.
    """
    rules = [rule for rule in _rules(schema, "READ") if rule.kind != "CONDITION"]
    return tuple(Transform(_label(rule), _fields(rule, schema, text) if text else None) for rule in rules)


def _rules(schema: Any, mode: str) -> list[Any]:
    if schema.rule_set is None:
        return []
    rules = [*(schema.rule_set.domain_rules or ()), *(schema.rule_set.encoding_rules or ())]
    return [rule for rule in rules if not rule.disabled and rule.mode in (mode, "WRITEREAD", None)]


def _label(rule: Any) -> str:
    return f"{rule.name!r} of type {rule.type!r}"


def _fields(rule: Any, schema: Any, text: str) -> frozenset[str] | None:
    """Returns the fields that have one of the rule's tags, in the schema's text or in its metadata."""
    from thalweg.core.avro.schemas import all_fields, parse

    if rule.type not in ("ENCRYPT", "CEL_FIELD") or not (tags := set(rule.tags or ())):
        return None
    try:
        fields = list(all_fields(parse(text)))
    except ValueError:
        return None
    names = {field.name for field in fields if tags.intersection(field.props.get("confluent:tags", ()))}
    paths = schema.metadata.tags.tags if schema.metadata and schema.metadata.tags else {}
    names.update(path.rpartition(".")[2] for path, given in paths.items() if tags.intersection(given))
    return None if any("*" in name or "?" in name for name in names) else frozenset(names)
