"""Tools for testing a topology: in memory, or against a real broker."""

from thalweg.testing.driver import Driver
from thalweg.testing.kafka import LocalKafka

__all__ = ["Driver", "LocalKafka"]
