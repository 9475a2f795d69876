"""Debezium's change events, as Kafka Connect writes them in JSON and in Avro."""

from thalweg.core.debezium.codec import Debezium, as_debezium_key

__all__ = ["Debezium", "as_debezium_key"]
