"""Avro, to and from the user's own types. Importing this package needs none of the `avro` extra.

Between a value and its bytes stands a *datum*, made only of None, booleans, numbers, text, bytes, lists and dicts:
- a record is a dict by field name, and an enum is its symbol;
- a logical type is its underlying value, such as a count of milliseconds;
- a union with several branches besides null is `{name of the branch: datum}`, and any other union is its branch.

fastavro turns a datum into what topics hold. The stored form is the datum as MessagePack: it names its fields, so it
needs no registry and still opens under a later schema.
"""

from thalweg.core.avro.codec import Avro, upgrade_problems

__all__ = ["Avro", "upgrade_problems"]
