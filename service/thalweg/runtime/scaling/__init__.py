"""Moves a stopped app's state: to another number of slots, into the files of a snapshot, or out of them."""
