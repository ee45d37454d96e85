"""Write a dataset as a Qlib data folder. Qlib cuts windows and fits scalers itself, so it gets plain columns."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore.datasets.index import BarIndex
from featurestore.datasets.readers import WindowReader
from featurestore.datasets.samples import LoadedColumns, Samples
from featurestore.errors import FeaturestoreError
from featurestore.numeric.arrays import Array, runs
from featurestore.progress import Advance
from featurestore.store.manifest import FACTORS, qualified

DEVICES = re.compile(r"CON|PRN|AUX|NUL|(COM|LPT)\d")
FREQUENCIES = {"1d": "day", "1h": "60min", "30m": "30min", "15m": "15min", "5m": "5min", "1m": "1min"}
FREQUENCIES |= {"1w": "week", "1mo": "month"}
BAR_FIELDS = ("open", "high", "low", "close", "volume")


def write_qlib(splits: Mapping[str, Samples], folder: Path, advance: Advance) -> None:
    """Write each split as a market whose spans are its samples. Prices are adjusted; `$close / $factor` is as traded.

    Qlib has one calendar, so the samples must share one, and symbols of other calendars are left out.
    """
    loaded = next(iter(splits.values())).loaded
    index, frequency = loaded.index, FREQUENCIES[loaded.index.manifest.market["interval"]]
    fields, calendar = _fields(loaded), _one_calendar(index, splits)
    included = index.calendar_number == calendar
    keys = index.date if "min" not in frequency else index.time
    times = np.unique(keys[included[index.symbol]])
    slot, stamps = times.searchsorted(keys), times.astype(str)
    if "min" in frequency:
        local = pd.DatetimeIndex(times, tz="UTC").tz_convert(index.calendars[calendar].zone)
        stamps = local.strftime("%Y-%m-%d %H:%M:%S").to_numpy()
    names = [re.sub(r'[\\/:*?"<>|\s]|^\.', "_", symbol) for symbol in index.symbols]
    if len({name.lower() for name in names}) < len(names):
        raise FeaturestoreError(
            "Two symbols differ only in characters that Qlib's folders cannot hold; use another format."
        )
    for name in ("calendars", "instruments"):
        (folder / name).mkdir()
    (folder / "calendars" / f"{frequency}.txt").write_text("\n".join(stamps) + "\n")
    members = np.flatnonzero(index.member & included[index.symbol])
    for market, rows in ({name: part.rows for name, part in splits.items()} | {"all": members}).items():
        lines = [
            f"{names[code]}\t{stamps[slot[first]]}\t{stamps[slot[last]]}\n" for code, first, last in _spans(index, rows)
        ]
        (folder / "instruments" / f"{market}.txt").write_text("".join(lines), "utf-8")
    for code in np.flatnonzero(included):
        name, (start, stop) = names[code], index.starts[code : code + 2]
        own = folder / "features" / (("_qlib_" if DEVICES.fullmatch(name) else "") + name.lower())
        own.mkdir(parents=True)
        for field, values in fields.items():
            cells = np.full(slot[stop - 1] - slot[start] + 2, np.nan, "<f4")
            cells[0], cells[slot[start:stop] - slot[start] + 1] = slot[start], values[start:stop]
            cells.tofile(own / f"{field}.{frequency}.bin")
    advance(sum(map(len, splits.values())))


def _fields(loaded: LoadedColumns) -> dict[str, Array]:
    """Gather the bars, the label and the inputs' columns. A column whose name is taken is called `TABLE_COLUMN`."""
    index = loaded.index
    fields = {name: index.adjusted(name) for name in BAR_FIELDS[:4]}
    fields |= {"volume": index.bars("volume") * index.bars("volume_factor"), "factor": index.bars("price_factor")}
    fields |= {"label": loaded.outcome.value} if loaded.outcome else {}
    written = {f"bars.{name}" for name in BAR_FIELDS}
    for name, reader in loaded.readers.items():
        if not isinstance(reader, WindowReader):
            raise FeaturestoreError(
                f"Qlib's format holds only numbers; leave out the input {name}, or use another format."
            )
        for (table, column), values in zip(reader.located, reader.values.T, strict=True):
            if (full := qualified(table, column)) not in written:
                written.add(full)
                field = full.replace(".", "_") if column.name.lower() in fields else column.name
                factor = FACTORS.get(column.unit) if reader.scale != "rank" else None
                fields[field.lower()] = values * index.bars(factor) if factor else values
    return fields


def _one_calendar(index: BarIndex, splits: Mapping[str, Samples]) -> int:
    used = {number for part in splits.values() for number, _ in index.by_calendar(index.symbol[part.rows])}
    if len(used) > 1:
        names = " and ".join(index.calendars[number].name for number in sorted(used))
        raise FeaturestoreError(f"Qlib's format has one calendar, and these samples have {names}; use another format.")
    return used.pop()


def _spans(index: BarIndex, rows: Array) -> list[tuple[int, int, int]]:
    """Find the stretches of consecutive rows: each one's symbol, first row and last row."""
    return [
        (index.symbol[rows[run.start]], rows[run.start], rows[run.stop - 1])
        for run in runs(index.symbol[rows], rows - np.arange(len(rows)))
    ]
