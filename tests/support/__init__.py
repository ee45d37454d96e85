"""Made-up markets, and small helpers that many tests share."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

# Real vendor data, whose rights are not cleared, may lie beside the checkout.
REAL = Path(os.environ.get("FEATURESTORE_REAL_DATA") or Path(__file__).parents[3] / "shared")
needs_real_data = pytest.mark.skipif(not (REAL / "market").is_dir(), reason="the real market data is not here")
PRICES = ["open", "high", "low", "close"]


@cache
def _calendar(name):
    return exchange_calendars.get_calendar(name, start="2000-01-01", end="2026-12-31")


def sessions(count, start="2020-01-02", calendar="XNYS"):
    days = _calendar(calendar).sessions
    return days[days >= start][:count]


def market(symbols=("AAA", "BBB", "CCC"), days=120, start="2020-01-02", seed=0, calendar="XNYS"):
    """Random walks, in cents."""
    rng, frames = np.random.default_rng(seed), []
    for symbol in symbols:
        close = rng.uniform(20, 200) * np.exp(np.cumsum(rng.normal(0, 0.02, days)))
        opened = close * np.exp(rng.normal(0, 0.01, days))
        frame = {
            "symbol": symbol,
            "date": sessions(days, start, calendar),
            "open": opened,
            "high": np.maximum(opened, close) * rng.uniform(1.001, 1.02, days),
            "low": np.minimum(opened, close) / rng.uniform(1.001, 1.02, days),
            "close": close,
            "volume": rng.integers(1000, 9000, days) * 100.0,
        }
        frames.append(pd.DataFrame(frame).round(dict.fromkeys(PRICES, 2)))
    return pd.concat(frames, ignore_index=True)


def with_split(bars, symbol, row, ratio):
    """The same market as traded, had the symbol split on its `row`-th bar."""
    bars = bars.copy() if "split" in bars else bars.assign(split=1.0)
    after = bars.index[bars.symbol == symbol][row:]
    bars.loc[after, PRICES] /= ratio
    bars.loc[after, "volume"] *= ratio
    bars.loc[after[0], "split"] *= ratio
    return bars


def parts(snapshot):
    """Parts are named by their bytes, so equal lists mean equal bits."""
    return {name: [part.path for part in table.parts] for name, table in snapshot.manifest.tables.items()}


def table(snapshot, name="bars", where="true"):
    return snapshot.sql(f"SELECT * FROM {name} WHERE {where} ORDER BY symbol, time")


def command(*arguments):
    return [sys.executable, "-m", "featurestore", *map(str, arguments)]


def run(*arguments, **options):
    """The real command, in a process of its own."""
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=300, **options)


def minutes(day):
    """One Shanghai session of minute bars, stamped at their end."""
    stamps = _calendar("XSHG").session_minutes(day).tz_convert("Asia/Shanghai").tz_localize(None) + pd.Timedelta("1min")
    return market(["000001.SH"], len(stamps)).assign(date=stamps)


def half_hours(symbols, days, start):
    """New York sessions of 30-minute bars, stamped in UTC at their start."""
    every_minute = _calendar("XNYS").sessions_minutes(*sessions(days, start)[[0, -1]])
    stamps = every_minute[::30]
    bars = market(symbols, len(stamps))
    return bars.assign(date=stamps.append([stamps] * (len(symbols) - 1)))
