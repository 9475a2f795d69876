"""Reads files as people save them, and makes Kafka records of a topic's type."""
