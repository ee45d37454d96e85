"""The figures that describe a curve of net values."""

import numpy as np

from featurestore.evaluation.statistics import number, ratio
from featurestore.market.calendars import Sessions
from featurestore.numeric.arrays import Array


def sessions_per_year(sessions: Sessions) -> int:
    """Return the calendar's usual number of sessions in a year. A version stores its sessions in whole years."""
    return int(np.median(np.unique(sessions.date.astype("M8[Y]"), return_counts=True)[1]))


def performance(value: Array, benchmark: Array, periods: float) -> dict[str, float | None]:
    """Describe net values that start from 1, with `periods` bars a year and no interest on cash.

    An account that was wiped out has lost 100%, and its ratios are null.
    """
    names = ("sharpe", "alpha", "beta", "information_ratio", "volatility", "excess_return")
    found = dict.fromkeys(names, np.nan)
    if value[-1] > 0:
        returns, market = value[1:] / value[:-1] - 1, benchmark[1:] / benchmark[:-1] - 1
        excess, spread = returns - market, market.std(ddof=1)
        beta = ratio(ratio(np.cov(returns, market)[0, 1], spread), spread)
        found = {
            "sharpe": ratio(returns.mean(), returns.std(ddof=1)) * periods**0.5,
            "alpha": (returns.mean() - beta * market.mean()) * periods,
            "beta": beta,
            "information_ratio": ratio(excess.mean(), excess.std(ddof=1)) * periods**0.5,
            "volatility": returns.std(ddof=1) * periods**0.5,
            "excess_return": excess.mean() * periods,
        }
    with np.errstate(over="ignore"):
        annual_return = value[-1] ** (periods / (len(value) - 1)) - 1
    drawdown = (1 - value / np.maximum.accumulate(value)).max()
    found = {"net_value": value[-1], "annual_return": annual_return, "drawdown": drawdown} | found
    return {name: number(figure) for name, figure in found.items()}
