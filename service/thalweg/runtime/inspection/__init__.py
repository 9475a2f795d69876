"""Reads what an app has stored, from outside its workers."""
