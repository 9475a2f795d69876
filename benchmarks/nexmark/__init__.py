"""Nexmark: the events of an online auction, and 23 queries over them."""
