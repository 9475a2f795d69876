"""Gives dead letters back to the steps that failed on them. The worker's half is in `slot/`."""
