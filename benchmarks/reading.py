"""Batches and as-of joins."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch
from PIL import Image

import featurestore as fs

from .harness import best

COLUMNS = ["open", "high", "low", "close", "volume", "rsi_14", "macd", "atr_14"]
INPUTS = f"{{'x': fs.Window({COLUMNS}, 30), 'chart': fs.Chart(), 'text': fs.Text()}}"
SIZE, PEER_ROWS = 256, 100_000
EPOCH = f"""
import time; started = time.perf_counter()
import featurestore as fs
train, _ = fs.load('main').dataset({INPUTS}, fs.Return(5)).split(test=0.05)
private = 0
for number, batch in enumerate(train.batches({SIZE}, shuffle=True)):
    if not number:
        first = time.perf_counter()
    if number % 200 == 0:
        private = max(private, int(open('/proc/self/status').read().split('RssAnon:')[1].split()[0]))
print(first - started, len(train) / (time.perf_counter() - first), private * 1024 / 1e9)
"""


def decoded(table):
    """A peer's rows as the same tensors, with the charts decoded by Pillow."""
    charts = np.stack([np.asarray(Image.open(io.BytesIO(png)).convert("RGB")) for png in table["chart"].to_pylist()])
    arrays = [
        table[name].combine_chunks().flatten().to_numpy().reshape(len(table), -1).copy() for name in ("x", "text")
    ]
    return [torch.from_numpy(charts).permute(0, 3, 1, 2), *map(torch.from_numpy, arrays)]


def peer_rate(take):
    """On one thread or two, whichever is faster."""
    batches = np.random.default_rng(0).permutation(PEER_ROWS)[: 60 * SIZE].reshape(-1, SIZE).tolist()

    def epoch(threads):
        with ThreadPoolExecutor(threads) as pool:
            return best(lambda: [len(batch) for batch in pool.map(lambda rows: decoded(take(rows)), batches)], 2)

    return 60 * SIZE / min(epoch(1), epoch(2))


def batches(bench):
    import datasets
    import lance

    dataset = bench.snapshot.dataset({"x": fs.Window(COLUMNS, 30), "chart": fs.Chart(), "text": fs.Text()})
    table = dataset.between(dataset.days[-400]).to_arrow()[:PEER_ROWS].combine_chunks()
    flat = pa.FixedSizeListArray.from_arrays(table["x"].chunk(0).flatten().flatten(), 30 * len(COLUMNS))
    table = pa.table({"x": flat, "chart": table["chart"], "text": table["text"]})
    stored = lance.write_dataset(table, bench.folder / "lance")
    datasets.disable_progress_bars()
    datasets.Dataset(table).save_to_disk(bench.folder / "hf")
    mapped = datasets.load_from_disk(bench.folder / "hf").with_format("arrow")
    runs = [
        subprocess.run([sys.executable, "-c", EPOCH], stdout=subprocess.PIPE, check=True).stdout.split()
        for _ in range(2)
    ]
    first, ours, private = map(float, runs[-1])
    for peer, take in (("Lance and Pillow", stored.take), ("Hugging Face datasets", mapped.__getitem__)):
        bench.compare("Shuffled window, chart and text; a whole epoch", ours, peer, peer_rate(take), 10)
    bench.limit("From starting Python to the first such batch", first, 5, "s")
    bench.limit("That epoch's private memory", private, 2, "GB")


def windows(bench):
    bench.snapshot.dataset({"x": fs.Window(COLUMNS)}).to_pandas().to_parquet(bench.folder / "flat.parquet")
    train, _ = bench.snapshot.dataset({"x": fs.Window(COLUMNS, 30)}, fs.Return(5)).split(test=0.05)
    ours = len(train) / best(lambda: sum(len(batch["y"]) for batch in train.batches(SIZE, shuffle=True)))
    theirs = bench.peer("qlib", "qlib_windows.py", "flat.parquet", SIZE)
    bench.compare("Shuffled windows of 30 x 8", ours, "Qlib's TSDataSampler", theirs.get("rate"), 20)


def polars_joins(file, events):
    """Polars' `join_asof` in two ways, by name. Each takes and gives Polars frames, with the events in their own order.

    The plain way, which the target is set against, reads the sorted file that Feast reads. The tuned way has all of
    our advantages: it keeps the keys in memory between calls, with symbols as integers, and reads its values from an
    uncompressed file.
    """
    whole, asked = pl.read_parquet(file), pl.from_pandas(events)
    symbols = pl.Enum(whole["symbol"].unique())
    keys = whole.select(pl.col("symbol").cast(symbols), "time").with_row_index("row").rechunk()
    values = file.with_name("values.parquet")
    whole.drop("symbol", "time").write_parquet(values, compression="uncompressed", statistics=False)

    def joined(left, right):
        ordered = left.with_row_index("event").sort("time")
        return ordered.join_asof(right, on="time", by="symbol", check_sortedness=False).sort("event")

    def tuned():  # Only row numbers are joined and sorted back, so each value is moved once.
        rows = joined(asked.with_columns(pl.col("symbol").cast(symbols)), keys)["row"]
        return asked.hstack(pl.read_parquet(values)[rows])

    return {"Polars": lambda: joined(asked, pl.read_parquet(file)), "Polars, tuned": tuned}


def asof(bench):
    """Every side is open and has run once, and reads its values from Parquet each time. We keep the keys in memory."""
    formulas = {f"f{n}": f"mean(close, {2 + n % 50}) / ref(close, {n // 50})" for n in range(1000)}
    symbols = ",".join(
        bench.snapshot.sql("SELECT symbol FROM bars GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 50").symbol
    )
    wide = fs.build(origin=bench.snapshot.name, name="wide", universe=symbols, pipelines=[], formulas=formulas)
    narrow, file = ["rsi_14", "macd", "atr_14", "sma_20", "obv"], bench.folder / "features.parquet"
    for snapshot, table, columns, count in (
        (bench.snapshot, "indicators", narrow, 10_000),
        (bench.snapshot, "indicators", narrow, 100_000),
        (wide, "formulas", list(formulas), 17_000),
    ):
        features = f"SELECT symbol, time, {', '.join(columns)} FROM {table} ORDER BY symbol, time"
        snapshot.connect().execute(f"COPY ({features}) TO '{file}'")
        events = snapshot.sql("SELECT symbol, time FROM bars").sample(count, random_state=0).reset_index(drop=True)
        events["time"] += pd.Timedelta("17h")
        events.to_parquet(bench.folder / "events.parquet")
        first = best(partial(fs.load(snapshot.name).asof, events, columns), 1)
        ours = count / best(partial(snapshot.asof, events, columns), 5)
        job = f"As-of join, {count:,} rows x {len(columns):,} features"
        for peer, join in polars_joins(file, events).items():
            np.testing.assert_array_equal(snapshot.asof(events, columns)[columns], join().select(columns))
            bench.compare(job, ours, peer, count / best(join, 5), 3 if peer == "Polars" else None)
        theirs = bench.peer("feast", "feast_asof.py", "features.parquet", "events.parquet")
        bench.compare(f"{job}; a first call takes {first:.2f} s", ours, "Feast on DuckDB", theirs.get("rate"), 5)
