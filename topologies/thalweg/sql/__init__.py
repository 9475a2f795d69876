"""Delivers results to a SQL database. Only the names here are public."""

from thalweg.sql.table import SqlTable

__all__ = ["SqlTable"]
