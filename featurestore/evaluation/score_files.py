"""Reading a file of scores or weights."""

from pathlib import Path

import pandas as pd

from featurestore.market.calendars import ROUND_THE_CLOCK
from featurestore.market.reading.dates import parse_stamps
from featurestore.market.reading.numbers import read_numbers
from featurestore.market.reading.symbols import read_symbols
from featurestore.market.reading.tables import read_sheet
from featurestore.snapshot import Snapshot


def read_scores(path: Path, snapshot: Snapshot, *, any_columns: bool = False) -> pd.DataFrame:
    """Return the `symbol`, `time` and `score` (or `weight`) columns of a file that refers to a version's bars.

    With `any_columns`, a file that has neither may hold its scores in columns of any names.
    """
    sheet = read_sheet(path, "scores")
    values = {name: sheet.columns[name] for name in ("score", "weight") if name in sheet.columns}
    values = values or (dict(sheet.others) if any_columns else {})
    sheet.require("symbol", "time", *([] if values else ["score"]), cure="rename its headers")
    symbols, code = read_symbols(sheet.name, sheet.columns["symbol"])
    stamps = parse_stamps(sheet.name, sheet.columns["time"])
    # No exchange closes at its own midnight, so there such a stamp is a date. Round the clock, it is a bar's close.
    are_dates = stamps.all_midnight and not any(found.name in ROUND_THE_CLOCK for found in snapshot.index.calendars)
    times = pd.DatetimeIndex(stamps.values, tz="UTC") if stamps.zoned and not are_dates else stamps.local
    numbers = read_numbers(sheet.name, values, None, list(values))
    return pd.DataFrame({"symbol": pd.Index(symbols)[code], "time": times, **numbers})
