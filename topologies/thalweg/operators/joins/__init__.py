"""Joins in event time: `near`, `as_of`, `join_stream` and `same_window`."""
