"""The values that one source has replaced, kept so that another source cannot bring them back by repeating them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from featurestore.market.raw import VALUES
from featurestore.numeric.arrays import Array, Rows, concat, runs, take

FIELDS = (*VALUES, "adjustment")
Corrections = Mapping[str, Rows]  # By symbol: `time`, the `source` that corrected, and each of FIELDS or NaN.


def repeats(replaced: Rows | None, name: str, times: Array, values: Array, slack: float | Array) -> Array:
    """Which of a column's `values`, at ascending `times`, had been stored before and were replaced."""
    found = np.zeros(len(times), bool)
    if replaced is not None and len(times):
        at = times.searchsorted(replaced["time"]).clip(max=len(times) - 1)
        close = np.abs(values[at] - replaced[name]) <= np.broadcast_to(slack, len(times))[at]
        found[at[close & (times[at] == replaced["time"])]] = True
    return found


def by_others(replaced: Rows | None, source: str) -> Rows | None:
    """The corrections that bind a source. It may take back its own."""
    return None if replaced is None else take(replaced, replaced["source"] != source)


def with_more(earlier: Rows | None, later: Rows, source: str) -> Rows:
    """Add what a source has just replaced."""
    later = later | {"source": np.full(len(later["time"]), source, object)}
    return later if earlier is None else concat([earlier, later])


def to_table(corrections: Corrections) -> pa.Table:
    symbols = sorted(corrections)
    rows = concat([corrections[symbol] for symbol in symbols])
    return pa.table(
        {
            "symbol": np.repeat(symbols, [len(corrections[symbol]["time"]) for symbol in symbols]),
            "time": pa.array(rows["time"], pa.timestamp("us", "UTC")),
            "source": pa.array(rows["source"], pa.string()),
            **{name: pa.array(rows[name], from_pandas=True) for name in FIELDS},
        }
    )


def from_table(table: pa.Table) -> dict[str, Rows]:
    rows = {name: table[name].to_numpy() for name in table.column_names}
    symbols = rows.pop("symbol")
    return {symbols[run.start]: take(rows, run) for run in runs(symbols)}
