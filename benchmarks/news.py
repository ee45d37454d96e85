"""Joining events to bars, and adding a long file of them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv

from featurestore.market.events.totals import event_totals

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
    totals = event_totals([events], "x", NAMES, bars)
    return [totals.count, totals.sum, totals.mean, totals.last]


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
    for count in (100_000, 1_000_000, 10_000_000):
        bars, rows = made_up(count)
        peer = with_polars(bars, rows)
        expected = peer().with_columns(pl.col("count", "sum").fill_null(0)).drop("bar")
        np.testing.assert_allclose(np.column_stack(ours(bars, rows)), expected.to_numpy(), atol=1e-9)
        seconds = best(lambda bars=bars, rows=rows: ours(bars, rows), 7)
        job = f"Count, sum, mean and last of {count:,} events on {SYMBOLS * DAYS:,} bars, in memory"
        bench.compare(job, count / seconds, "Polars", count / best(peer, 7), 3)
    long_files(bench)


def long_files(bench):
    """The whole command: store a CSV that is in order of time, and put its statistics on 100 symbols' bars."""
    days, runs = pd.bdate_range("2023-01-03", periods=250), {}
    bars = pd.MultiIndex.from_product([NAMES[:100], days], names=["symbol", "date"]).to_frame(index=False)
    bars.assign(close=np.random.default_rng(0).uniform(99, 101, len(bars))).to_parquet(bench.folder / "closes.parquet")
    for count in (10_000, 1_000_000, 10_000_000):  # The first compiles the kernels.
        rng, file = np.random.default_rng(0), bench.folder / f"posts_{count}.csv"
        seconds = np.sort(rng.integers(days[0].timestamp(), days[-1].timestamp(), count))
        symbols, likes = pa.array(NAMES).take(rng.zipf(1.2, count) % 100), rng.integers(0, 1000, count)
        pa.csv.write_csv(pa.table({"symbol": symbols, "at": seconds.astype("M8[s]"), "likes": likes}), file)
        (recipe := bench.folder / "posts.toml").write_text(
            f"""name = "posts_{count}"
            source = "closes.parquet"
            universe = "all"
            pipelines = []
            data.posts = {{ file = "{file.name}", known_at = "at", tz = "UTC" }}
            formulas = {{ buzz = "posts.count", liked = "posts.likes_mean" }}"""
        )
        runs[count] = bench.command("build", recipe)
        file.unlink()
    (short, small), (long, large) = runs[1_000_000], runs[10_000_000]
    bench.limit("A build from a CSV of 10,000,000 events", long, 10 * short, "s", f"1,000,000 events: {short:.2f} s")
    bench.limit("Its peak memory", large, 1.5 * small, "GB", f"1,000,000 events: {small:.2f} GB")
