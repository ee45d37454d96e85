"""Palette PNGs, encoded and decoded in bulk."""
