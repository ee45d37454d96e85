"""Visibility graphs of any series: stored as masks, measured, or made on demand."""

from .pipeline import Visibility

__all__ = ["Visibility"]
