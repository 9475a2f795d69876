"""Runs a plan against a broker: slots, restores, transactions and watermarks. Internal."""
