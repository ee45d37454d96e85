"""Tests of whether returns differ from chance."""

from statistics import NormalDist
from typing import Any

import numpy as np

from featurestore.numeric.arrays import Array

ROUNDING = 1e-10  # Returns or correlations that vary by less than this do not vary at all.


def ratio(numerator: Any, divisor: Any) -> Any:
    """Divide, and give NaN where the divisor is only rounding error."""
    return numerator / np.where(divisor > ROUNDING, divisor, np.nan)


def number(value: Any) -> float | None:
    """Return a float, or None in place of NaN and infinity, which JSON cannot hold."""
    return float(value) if np.isfinite(value) else None


def newey_west_t(values: Array) -> float:
    """Return the t statistic of a mean, allowing for autocorrelation."""
    return intercept_t(values, np.zeros((len(values), 0)))[1]


def intercept_t(values: Array, others: Array) -> tuple[float, float]:
    """Return the intercept of a regression on the columns of `others`, and its Newey-West t statistic."""
    design = np.column_stack([np.ones(len(values)), others])
    inverse = np.linalg.pinv(design)
    coefficients = inverse @ values
    influence = inverse[0] * (values - design @ coefficients)
    lags = _newey_west_lags(len(values))
    variance = influence @ influence + 2 * sum(
        (1 - lag / (lags + 1)) * (influence[lag:] @ influence[:-lag]) for lag in range(1, lags + 1)
    )
    return float(coefficients[0]), float(ratio(coefficients[0], np.sqrt(max(variance, 0))))


def overlapping_t(values: Array, overlap: int) -> tuple[float, float]:
    """Return the t statistic and two-sided p-value of the mean of a series whose terms each span `overlap` periods.

    Autocovariances count in full as far as the terms overlap, as in Hansen and Hodrick, and then fade out as in Newey
    and West. (Fading from the first lag would miss a third of the variance that the overlap causes.) The variance is
    never taken to be less than that of independent terms. Both are NaN with fewer than three separate spans.
    """
    from scipy.special import stdtr  # A backtest does not need it, and it is slow to import.

    count, centred, fading = len(values), values - values.mean(), _newey_west_lags(len(values))
    if count < 3 * overlap:
        return np.nan, np.nan
    weights = np.append(np.ones(overlap - 1), 1 - np.arange(1, fading + 1) / (fading + 1))
    sums = np.correlate(np.append(centred, np.zeros(len(weights))), centred)
    # Subtracting the sample's mean shrinks every autocovariance, and this divisor undoes that.
    variance = max((sums[0] + 2 * weights @ sums[1:]) / max(count - 1 - 2 * weights.sum(), 1), sums[0] / (count - 1))
    t = float(ratio(values.mean(), np.sqrt(variance))) * count**0.5
    return t, float(2 * stdtr(max(count / (1 + 2 * weights @ weights), 1), -abs(t)))


def _newey_west_lags(count: int) -> int:
    return int(4 * (count / 100) ** (2 / 9))


def matched_gain(returns: Array, baseline: Array) -> dict[str, float]:
    """Scale returns to the baseline's volatility. Return their mean gain over it, its t, and the gain in each half."""
    gain = returns * (baseline.std() / returns.std() if min(returns.std(), baseline.std()) > ROUNDING else 1) - baseline
    first, second = np.array_split(gain, 2)
    return {
        "gain": float(gain.mean()),
        "gain_t": newey_west_t(gain),
        "first_half": float(first.mean()),
        "second_half": float(second.mean()),
    }


def deflated_sharpe(
    sharpe: float, periods: int, trials: int, dispersion: float, skew: float = 0, kurtosis: float = 3
) -> float:
    """Return the probability that a Sharpe ratio, per period, beats the best that `trials` would reach by luck.

    This is the deflated Sharpe ratio of Bailey and Lopez de Prado.
    With one trial, it is the probability that the ratio is above zero.
    """
    luck = 0.0
    if trials > 1:
        luck = dispersion * (
            (1 - np.euler_gamma) * NormalDist().inv_cdf(1 - 1 / trials)
            + np.euler_gamma * NormalDist().inv_cdf(1 - 1 / (trials * np.e))
        )
    return float(
        NormalDist().cdf(
            (sharpe - luck) * np.sqrt(periods - 1) / np.sqrt(1 - skew * sharpe + (kurtosis - 1) * sharpe**2 / 4)
        )
    )
