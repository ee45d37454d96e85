"""Put columns that were read from several tables into one DataFrame."""

from collections.abc import Mapping, Sequence

import pandas as pd
import pyarrow as pa

from featurestore.datasets.columns import Located


def by_table(located: Mapping[str, Located]) -> dict[str, dict[str, str]]:
    """Group some labelled columns by table. Gives each table's labels, each with its column's stored name."""
    tables: dict[str, dict[str, str]] = {}
    for label, (table, column) in located.items():
        tables.setdefault(table, {})[label] = column.name
    return tables


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Convert to pandas, with dates as datetimes, and with graphs' masks exact even where some are null."""
    return table.to_pandas(date_as_object=False, types_mapper={pa.uint64(): pd.UInt64Dtype()}.get, use_threads=False)


def side_by_side(frames: Sequence[pd.DataFrame], labels: Sequence[str]) -> pd.DataFrame:
    """Join frames of the same rows, with their columns in the order of `labels`."""
    joined = pd.concat(frames, axis=1)
    return joined if joined.columns.tolist() == list(labels) else joined[list(labels)]
