"""Reading a file of scores or weights."""

from pathlib import Path

import pandas as pd

from featurestore.market.reading.dates import read_stamps
from featurestore.market.reading.numbers import read_numbers
from featurestore.market.reading.tables import read_sheet
from featurestore.market.sources.files import read_symbols
from featurestore.snapshot import Snapshot


def read_scores(path: Path, snapshot: Snapshot) -> pd.DataFrame:
    """Return the `symbol`, `time` and `score` (or `weight`) columns of a file that refers to a version's bars."""
    sheet = read_sheet(path, "scores")
    values = [name for name in ("score", "weight") if name in sheet.columns] or ["score"]
    sheet.require("symbol", "time", *values, cure="rename its headers")
    symbols, code = read_symbols(sheet.name, sheet.columns["symbol"])
    stamps, zoned = read_stamps(sheet.name, sheet.columns["time"])
    numbers = read_numbers(sheet.name, {name: sheet.columns[name] for name in values}, None, values)
    times = pd.DatetimeIndex(stamps, tz="UTC" if zoned else None)
    return pd.DataFrame({"symbol": pd.Index(symbols)[code], "time": times, **numbers})
