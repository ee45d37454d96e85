"""How bars are cut into parts: by bucket of symbols, and by a long period once closed or a short one while open."""

import zlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from featurestore.market.raw import KEPT, kept_columns
from featurestore.market.series import STORED
from featurestore.numeric.arrays import Array, Rows, concat, later_period, runs, take
from featurestore.store.manifest import Part
from featurestore.store.parts import key_columns, nullable, read_bars, write_part
from featurestore.store.versions import Store


def bucket_of(symbol: str, buckets: int) -> int:
    return zlib.crc32(symbol.encode()) % buckets


def periods(first: np.datetime64, last: np.datetime64, interval: str) -> list[np.datetime64]:
    """Years, then the months of the last year; for minute bars, months and then days."""
    long, short = ("M8[Y]", "M8[M]") if interval in ("1mo", "1w", "1d", "1h") else ("M8[M]", "M8[D]")
    closed = np.arange(first.astype(long), last.astype(long))
    return [*closed, *np.arange(last.astype(long).astype(short), period_end(str(last.astype(short))))]


def period_end(period: str) -> np.datetime64:
    """Give the period that follows one, which as a date is the first after it."""
    return later_period(np.datetime64(period))


def read_series(store: Store, parts: list[Part]) -> dict[str, Rows]:
    """Each symbol's stored bars."""
    symbols, rows = read_bars(store, parts)
    stored = {name: rows[name] for name in STORED}
    stored |= {KEPT + name: values for name, values in rows.items() if name not in (*STORED, "symbol", "position")}
    return {symbols[rows["symbol"][run.start]]: take(stored, run) for run in runs(rows["symbol"])}


def write_bucket(
    store: Store, bucket: int, series: Mapping[str, Rows], spans: list[np.datetime64], kept: Mapping[str, Part]
) -> list[Part]:
    """Write one bucket's bars, in a part for each period that has any.

    The periods in `kept` are known not to have changed, so `series` need not reach back into them.
    """
    symbols = sorted(series)
    edges = np.array([*spans, period_end(str(spans[-1]))], "M8[D]")
    cuts = np.array([series[symbol]["date"].searchsorted(edges) for symbol in symbols], int).reshape(-1, len(edges))
    parts = []
    for index, period in enumerate(map(str, spans)):
        counts = cuts[:, index + 1] - cuts[:, index]
        if period in kept:
            parts.append(kept[period])
        elif counts.any():
            rows = concat(
                [take(series[s], slice(*cut[index : index + 2])) for s, cut in zip(symbols, cuts, strict=True)]
            )
            rows["symbol"] = np.repeat(np.arange(len(symbols)), counts)
            parts.append(write_part(store, "bars", _table(symbols, rows), bucket, period))
    return parts


def _table(symbols: list[str], rows: Rows) -> pa.Table:
    everything: Array = np.arange(len(rows["time"]))
    values = {name.removeprefix(KEPT): nullable(rows[name]) for name in (*STORED[2:], *sorted(kept_columns(rows)))}
    return pa.table(key_columns(symbols, rows, everything) | values)
