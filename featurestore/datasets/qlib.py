"""A dataset as a Qlib data folder. Qlib cuts its own windows and fits its own scalers, so it gets plain columns."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore.datasets.dataset import Dataset
from featurestore.datasets.index import BarIndex
from featurestore.datasets.inputs import WindowReader
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array, runs
from featurestore.progress import Advance
from featurestore.store.manifest import FACTORS

DEVICES = re.compile(r"CON|PRN|AUX|NUL|(COM|LPT)\d")
FREQUENCIES = {"1d": "day", "1h": "60min", "30m": "30min", "15m": "15min", "5m": "5min", "1m": "1min"}


def write_qlib(splits: Mapping[str, Dataset], folder: Path, advance: Advance) -> None:
    """Each split is a market whose spans are its samples. Prices are adjusted; `$close / $factor` is as traded."""
    loaded = next(iter(splits.values())).loaded
    index, frequency = loaded.index, FREQUENCIES[loaded.index.manifest.market["interval"]]
    fields = {name: index.adjusted(name) for name in ("open", "high", "low", "close")}
    fields |= {"volume": index.bars("volume") * index.bars("volume_factor"), "factor": index.bars("price_factor")}
    fields |= {"label": loaded.outcome.value} if loaded.outcome else {}
    for name, reader in loaded.readers.items():
        if not isinstance(reader, WindowReader):
            raise FeaturestoreError(
                f"Qlib's format holds only numbers; leave out the input {name}, or use another format."
            )
        for (_, column), values in zip(reader.located, reader.values.T, strict=True):
            factor = FACTORS.get(column.unit) if reader.spec.scale != "rank" else None
            fields.setdefault(column.name.lower(), values * index.bars(factor) if factor else values)

    times, slot = np.unique(index.time, return_inverse=True)
    if frequency == "day":
        stamps = np.unique(index.date).astype(str)
    else:
        stamps = (
            pd.DatetimeIndex(times, tz="UTC").tz_convert(index.sessions.zone).strftime("%Y-%m-%d %H:%M:%S").to_numpy()
        )
    names = [re.sub(r'[\\/:*?"<>|\s]|^\.', "_", symbol) for symbol in index.symbols]
    if len(set(names)) < len(names):
        raise FeaturestoreError(
            "Two symbols differ only in characters that Qlib's folders cannot hold; use another format."
        )
    for name in ("calendars", "instruments"):
        (folder / name).mkdir()
    (folder / "calendars" / f"{frequency}.txt").write_text("\n".join(stamps) + "\n")
    for market, rows in (
        {name: part.rows for name, part in splits.items()} | {"all": np.flatnonzero(index.member)}
    ).items():
        lines = [
            f"{names[code]}\t{stamps[slot[first]]}\t{stamps[slot[last]]}\n" for code, first, last in _spans(index, rows)
        ]
        (folder / "instruments" / f"{market}.txt").write_text("".join(lines), "utf-8")
    for name, start, stop in zip(names, index.starts, index.starts[1:], strict=False):
        (own := folder / "features" / (("_qlib_" if DEVICES.fullmatch(name) else "") + name.lower())).mkdir(
            parents=True
        )
        for field, values in fields.items():
            cells = np.full(slot[stop - 1] - slot[start] + 2, np.nan, "<f4")
            cells[0], cells[slot[start:stop] - slot[start] + 1] = slot[start], values[start:stop]
            cells.tofile(own / f"{field}.{frequency}.bin")
    advance(sum(map(len, splits.values())))


def _spans(index: BarIndex, rows: Array) -> list[tuple[int, int, int]]:
    return [
        (index.symbol[rows[run.start]], rows[run.start], rows[run.stop - 1])
        for run in runs(index.symbol[rows], rows - np.arange(len(rows)))
    ]
