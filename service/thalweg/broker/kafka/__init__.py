"""The broker interface on a real cluster, through confluent-kafka."""

from thalweg.broker.kafka.broker import KafkaBroker

__all__ = ["KafkaBroker"]
