"""One figure for a model's forecasts of some samples: to stop training early, to choose settings, to weigh inputs."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np

from featurestore.datasets.dataset import Dataset
from featurestore.datasets.labels import Direction, Label, Price
from featurestore.errors import FeaturestoreError, unknown
from featurestore.evaluation import classification
from featurestore.numeric.arrays import Array
from featurestore.numeric.sections import Sections
from featurestore.training.targets import each_label

Metric = Literal["ic", "rank_ic", "icir", "rank_icir", "mae", "rmse", "accuracy", "mcc", "f1", "auc"]
ERRORS = ("mae", "rmse")


def as_loss(metric: str, value: float) -> float:
    """Give a metric's value the sign that makes lower better.

    Parameters
    ----------
    metric : str
        The metric's name, such as "rank_ic" or "rmse".
    value : float
        Its value.

    Returns
    -------
    float
        Infinity if the value is NaN.

    Examples
    --------
    >>> as_loss("rank_ic", 0.05), as_loss("rmse", 0.05)
    (-0.05, 0.05)
    """
    return np.inf if np.isnan(value) else value if metric in ERRORS else -value


def require_metric(metric: str, label: Label) -> None:
    """Refuse a metric that does not exist, or that does not suit a label."""
    if metric not in get_args(Metric):
        raise unknown("metric", metric, get_args(Metric))
    if metric in classification.METRICS and not isinstance(each_label(label)[0], Direction):
        raise FeaturestoreError(f"{metric} measures a classifier; use the label direction, or a metric like rank_ic.")


def default_metric(dataset: Dataset) -> Metric:
    """AUC for a direction, the rank IC where a date has several symbols, and RMSE otherwise."""
    if isinstance(each_label(dataset.loaded.label)[0], Direction):
        return "auc"
    return "rank_ic" if len(dataset) >= 3 * len(np.unique(dataset.index.moment[dataset.rows])) else "rmse"


def scorer(metric: str, dataset: Dataset) -> Callable[[Array], float]:
    """Make a function that measures forecasts against a dataset's first label.

    The function takes forecasts in the label's units and in the order of `dataset.to_numpy()`, and returns NaN if the
    metric is undefined. Prices are measured as returns from the last close.

    Parameters
    ----------
    metric : str
        Any value of the setting `stop_on` but "loss".
    dataset : Dataset
        Usually the validation part.

    Returns
    -------
    callable

    Examples
    --------
    >>> scorer("rank_ic", valid)(forecasts)  # doctest: +SKIP
    """
    label, outcome, rows = dataset.loaded.label, dataset.loaded.outcome, dataset.ordered
    assert label and outcome
    require_metric(metric, label)
    unit = dataset.index.bars("close")[rows] if isinstance(label, Price) else 1.0
    actual = outcome.value[rows].reshape(len(rows), -1)[:, 0].astype(float) / unit
    date = np.unique(dataset.index.moment[rows], return_inverse=True)[1]
    if "ic" in metric and np.bincount(date).max() < 3:
        raise FeaturestoreError(f"{metric} needs three symbols on a date; choose a metric such as rmse.")

    def measure(forecasts: Array) -> float:
        forecast = np.asarray(forecasts, float).reshape(len(rows), -1)[:, 0] / unit
        known = ~np.isnan(forecast + actual)
        if metric in classification.METRICS:
            value = classification.classification_metrics(forecast, actual)[metric]
            return np.nan if value is None else value
        if metric in ERRORS:
            error = (forecast - actual)[known]
            return float(np.abs(error).mean() if metric == "mae" else np.sqrt((error * error).mean()))
        daily = _correlations(forecast[known], actual[known], date[known], ranked=metric.startswith("rank"))
        if not len(daily) or (metric.endswith("ir") and not daily.std() > 0):
            return np.nan
        return float(daily.mean() / daily.std(ddof=1) if metric.endswith("ir") else daily.mean())

    return measure


def _correlations(forecast: Array, actual: Array, date: Array, *, ranked: bool) -> Array:
    """The correlation on each date that has three samples, and on which both sides vary."""
    sections = Sections(date)
    sides = [sections.ranks(values)[0] if ranked else values for values in (forecast, actual)]
    a, b = (values - sections.mean(values) for values in sides)
    spreads = [np.bincount(date, centred * centred) for centred in (a, b)]
    varied = [
        spread > 1e-20 * np.bincount(date, values * values) for spread, values in zip(spreads, sides, strict=True)
    ]
    usable = varied[0] & varied[1] & (np.bincount(date) >= 3)
    return np.bincount(date, a * b)[usable] / np.sqrt((spreads[0] * spreads[1])[usable])
