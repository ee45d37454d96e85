"""The symbols on which leaks are looked for."""

import numpy as np

from featurestore.builder.jobs.worker import FRAME_COLUMNS, WorkerContext
from featurestore.numeric.arrays import Rows, concat, runs, take
from featurestore.store.manifest import by_bucket
from featurestore.store.parts import distinct, read_bars

MAX_CALENDARS = 12


def sample_bars(worker: WorkerContext, count: int, seed: int) -> tuple[list[str], Rows]:
    """Read the bars of `count` random symbols (0 for all), of those that are read by name, and of one per calendar.

    Their `position` counts the rows of all the bars' parts.
    """
    parts = worker.draft.table("bars").parts
    everyone = distinct(worker.store, parts, "symbol")["symbol"].to_pylist()
    chosen = {
        *np.random.default_rng(seed).permutation(everyone)[: count or None].tolist(),
        *worker.graph.requires.symbols,
    }
    start = dict(zip(parts, np.cumsum([0, *(part.rows for part in parts)]), strict=False))
    series: dict[str, Rows] = {}
    closes: set[int] = set()
    for bucket in by_bucket(parts).values():
        symbols, rows = read_bars(worker.store, bucket, FRAME_COLUMNS)
        rows["position"] = np.concatenate([start[part] + np.arange(part.rows) for part in bucket])[rows["position"]]
        for run in runs(rows["symbol"]):
            symbol = symbols[rows["symbol"][run.start]]
            # Symbols of one calendar have the same latest time of day.
            close = int((rows["time"][run] - rows["date"][run]).max().astype(np.int64))
            if symbol in chosen or (close not in closes and len(closes) < MAX_CALENDARS):
                series[symbol] = take(rows, np.arange(run.start, run.stop))
                closes.add(close)
    names = sorted(series)
    for number, symbol in enumerate(names):
        series[symbol]["symbol"][:] = number
    return names, concat([series[symbol] for symbol in names])
