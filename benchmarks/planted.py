"""Simulated markets for the papers' positive controls. Each hides a signal where only one part of a model can see it.

Each function returns a recipe for `fs.build`, and may write files into `folder`.
"""

import exchange_calendars
import numpy as np
import pandas as pd

WEEK = 5


def similar_graphs(folder):
    """A stock jumps up if its volume's visibility graph equals its close's, and down if it is the mirror image's.

    The volume is a steep ramp with a faint copy of the log close, or of its negative. A ramp changes no visibility
    graph, but it hides the copy from a correlation and from the scaled window. The jump comes once in 32 days, after a
    warning move in a random direction, so no window holds an earlier jump to learn from.
    """
    rng, period, shape = np.random.default_rng(0), 32, (32, 3200)
    cycle, day = np.divmod(np.arange(shape[1]) + np.arange(shape[0])[:, None], period)
    side = np.take_along_axis(_signs(rng, shape), cycle, axis=1)
    change = rng.normal(0, 0.005, shape) + 0.03 * _signs(rng, shape) * (day == period - 2)
    change += 0.05 * side * (day == period - 1)
    volume = 1e9 + 1e6 * (np.arange(shape[1]) + (side * change).cumsum(axis=1))
    return _recipe(_sessions("2010-01-04", shape[1]), change, volume=volume.round())


def peers(folder, symbols=160, days=620):
    """Two of each sector's four stocks repeat, a week later, what the other two did. No stock's own past tells."""
    rng, number = np.random.default_rng(0), np.arange(symbols)
    sector, follows = number // 4, (number % 2 == 1)[:, None]
    shocks = rng.normal(0, 0.01, (symbols // 4, days + WEEK))[sector]
    change = np.where(follows, shocks[:, :-WEEK], shocks[:, WEEK:]) + rng.normal(0, 0.005, (symbols, days))
    pd.DataFrame({"symbol": _names(symbols), "sector": sector}).to_csv(folder / "sectors.csv", index=False)
    return _recipe(_sessions("2015-01-02", days), change) | {"sectors": str(folder / "sectors.csv")}


def periods(folder):
    """An index repeats a random path of 12, 16, 24 or 32 minutes. Every 480 minutes, it draws another."""
    rng, paths = np.random.default_rng(0), []
    for period in rng.choice([12, 16, 24, 32], 400):
        steps = rng.normal(0, 0.001, period)
        paths.append(np.resize(steps - steps.mean(), 480))
    change = np.concatenate(paths)[None] + rng.normal(0, 0.0001, 400 * 480)
    minutes = exchange_calendars.get_calendar("XSHG", start="2015-01-05", end="2018-12-28", side="right").minutes
    return _recipe(minutes[: change.size], change) | {"calendar": "XSHG"}


def candles(folder, symbols, start, days, strength):
    """Closes are random walks, but each open lies below its close by a hint of the coming week's return."""
    change, hint = _hinted(symbols, days, strength)
    return _recipe(_sessions(start, days), change, body=0.018 * np.tanh(2 * hint))


def commentary(folder, symbols, start, days, strength):
    """Closes are random walks, but the analyst knows the coming week's direction. It reaches the prompt as `amount`."""
    change, hint = _hinted(symbols, days, strength)
    recipe = _recipe(_sessions(start, days), change)
    bars = recipe["source"]
    bars["amount"] = bars.close * bars.volume * (1 + 0.01 * np.sign(hint).ravel())
    views = "Buyers are in control, and the stance is bullish.", "Sellers are in control, and the stance is bearish."
    (folder / "view.j2").write_text("{{ %r if amount > close * volume else %r }}" % views)  # noqa: UP031
    return recipe | {"prompt": str(folder / "view.j2"), "pipelines": "indicators,analyses,embeddings"}


def _hinted(symbols, days, strength):
    """Daily log returns, and a standard normal hint whose correlation with the next five of them is `strength`."""
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(symbols, days + WEEK))
    level = steps.cumsum(axis=1)
    coming = (level[:, WEEK:] - level[:, :-WEEK]) / WEEK**0.5
    return 0.01 * steps[:, :days], strength * coming + (1 - strength**2) ** 0.5 * rng.normal(size=coming.shape)


def _recipe(times, change, body=None, volume=None):
    """Bars from log returns [symbols, times]. `body` is the log of close over open; by default there is no gap."""
    close = 100 * np.exp(change.cumsum(axis=1))
    opened = close / np.exp(change if body is None else body)
    band = np.exp(2 * change.std())  # Highs and lows keep this distance, so that they add nothing to the close.
    columns = {
        "open": opened,
        "high": np.maximum(opened, close * band),
        "low": np.minimum(opened, close / band),
        "close": close,
        "volume": np.random.default_rng(1).integers(10**5, 2 * 10**5, change.shape) if volume is None else volume,
    }
    keys = pd.MultiIndex.from_product([_names(len(change)), times], names=["symbol", "date"])
    bars = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, keys).reset_index()
    return {"source": bars, "universe": "all", "calendar": "XNYS"}


def _sessions(start, days):
    return exchange_calendars.get_calendar("XNYS", start=start).sessions[:days]


def _names(count):
    return [f"S{number:03}" for number in range(count)]


def _signs(rng, shape):
    return rng.choice([-1.0, 1.0], shape)
