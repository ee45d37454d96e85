"""The values that one source has replaced, kept so that another source cannot bring them back by repeating them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from featurestore.market.raw import KEPT, VALUES, kept_columns
from featurestore.numeric.arrays import Array, Rows, concat, runs, take

FIELDS = (*VALUES, "adjustment")
Corrections = Mapping[str, Rows]  # By symbol: `time`, the `source` that corrected, and each old value or NaN.


def repeats(replaced: Rows | None, name: str, times: Array, values: Array, slack: float | Array) -> Array:
    """Which of a column's `values`, at ascending `times`, had been stored before and were replaced."""
    found = np.zeros(len(times), bool)
    if replaced is not None and name in replaced and len(times):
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
    return later if earlier is None else _joined([earlier, later])


def _joined(pieces: Sequence[Rows]) -> Rows:
    """Join corrections that were made while different columns were kept."""
    kept = sorted({name for piece in pieces for name in kept_columns(piece)})
    return concat([dict.fromkeys(kept, np.full(len(piece["time"]), np.nan)) | piece for piece in pieces])


def to_table(corrections: Corrections, kept: Sequence[str] = ()) -> pa.Table:
    """The table `corrections`, with the names of the `kept` columns."""
    symbols = sorted(corrections)
    rows = _joined([corrections[symbol] for symbol in symbols])
    blank = np.full(len(rows["time"]), np.nan)
    return pa.table(
        {
            "symbol": np.repeat(symbols, [len(corrections[symbol]["time"]) for symbol in symbols]),
            "time": pa.array(rows["time"], pa.timestamp("us", "UTC")),
            "source": pa.array(rows["source"], pa.string()),
            **{name: pa.array(rows[name], from_pandas=True) for name in FIELDS},
            **{name: pa.array(rows.get(KEPT + name, blank), from_pandas=True) for name in kept},
        }
    )


def from_table(table: pa.Table) -> dict[str, Rows]:
    own = ("symbol", "time", "source", *FIELDS)
    rows = {name if name in own else KEPT + name: table[name].to_numpy() for name in table.column_names}
    symbols = rows.pop("symbol")
    return {symbols[run.start]: take(rows, run) for run in runs(symbols)}
