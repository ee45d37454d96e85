"""Joining events to bars."""

import tracemalloc

import numpy as np
import polars as pl
import pyarrow as pa

from featurestore.market.events.windows import event_windows

from .harness import best

SYMBOLS, DAYS, DAY = 500, 1260, 86_400_000_000
NAMES = [f"S{number:03}" for number in range(SYMBOLS)]


def made_up(count):
    """Five years of daily bars, and events at random times, both sorted by symbol and time as a store keeps them."""
    rng = np.random.default_rng(0)
    closes = (np.flatnonzero(np.arange(DAYS * 7 // 5) % 7 < 5) + 1) * DAY
    bars = {"symbol": np.repeat(np.arange(SYMBOLS), DAYS), "time": np.tile(closes, SYMBOLS).view("M8[us]")}
    symbol, known_at = rng.zipf(1.2, count) % SYMBOLS, rng.integers(0, closes[-1], count)
    order = np.lexsort((known_at, symbol))
    symbols = pa.DictionaryArray.from_arrays(symbol[order].astype(np.int32), NAMES)
    events = pa.table({"symbol": symbols, "known_at": known_at[order].view("M8[us]"), "x": rng.normal(size=count)})
    return bars | {"listing": np.zeros(SYMBOLS * DAYS, np.int32)}, events


def ours(bars, events):
    windows, values = event_windows(events, NAMES, bars), events["x"].to_numpy()
    return [windows.count(), *(windows.aggregate(values, name) for name in ("sum", "mean", "last"))]


def with_polars(bars, events):
    """Polars is given integer symbols, which it joins faster than text. Only the returned function is timed."""
    left = pl.DataFrame({"symbol": events["symbol"].chunk(0).indices, "known_at": events["known_at"], "x": events["x"]})
    right = pl.DataFrame({"symbol": bars["symbol"].astype(np.int32), "time": bars["time"]}).with_row_index("bar")
    x = pl.col("x")

    def join():
        placed = left.lazy().join_asof(
            right.lazy(), left_on="known_at", right_on="time", by="symbol", strategy="forward", check_sortedness=False
        )
        totals = placed.group_by("bar").agg(count=pl.len(), sum=x.sum(), mean=x.mean(), last=x.last())
        return right.lazy().select("bar").join(totals, on="bar", how="left", maintain_order="left").collect()

    return join


def events(bench):
    seconds = {}
    for count in (100_000, 1_000_000, 10_000_000):
        bars, rows = made_up(count)
        peer = with_polars(bars, rows)
        expected = peer().with_columns(pl.col("count", "sum").fill_null(0)).drop("bar")
        np.testing.assert_allclose(np.column_stack(ours(bars, rows)), expected.to_numpy(), atol=1e-9)
        seconds[count] = best(lambda bars=bars, rows=rows: ours(bars, rows))
        job = f"Count, sum, mean and last of {count:,} events on {SYMBOLS * DAYS:,} bars, in memory"
        bench.compare(job, count / seconds[count], "Polars", count / best(peer), 3)
    bench.limit("Ten times the events, from 1,000,000", seconds[10_000_000] / seconds[1_000_000], 10, "times as long")
    tracemalloc.start()
    ours(bars, rows)
    bench.limit("Memory beside the inputs, for 10,000,000 events", tracemalloc.get_traced_memory()[1] / 1e9, 0.2, "GB")
    tracemalloc.stop()
