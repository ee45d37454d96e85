"""Immutable Parquet parts, one manifest per version, and DuckDB views over them."""
