"""Sharing topics with Faust workers. Faust itself is imported when the first serde is made."""

from thalweg.faust.serde import FaustSerde

__all__ = ["FaustSerde"]
