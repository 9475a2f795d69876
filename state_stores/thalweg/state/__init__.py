"""Ordered bytes on RocksDB or in memory, and the write-back cache above them. Internal."""
