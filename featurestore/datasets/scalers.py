"""Scalers, as plain data: a value becomes (value - shift) / scale."""

from typing import Any

import numpy as np

from featurestore.numeric.arrays import Array

FITTED = ("zscore", "minmax", "robust")
METHODS = (*FITTED, "rank", "window", None)
CELLS = 32_000_000
Scaler = dict[str, Any]


def fit(method: str, columns: tuple[str, ...], values: Array, rows: Array) -> Scaler:
    """Fit a scaler for each column of `values` on the given rows alone. A constant or empty column has a scale of 1."""
    shifts, scales = [], []
    width = int(np.clip(CELLS // len(rows), 1, 16))
    for start in range(0, len(columns), width):
        for column in np.ascontiguousarray(values[rows, start : start + width].T):
            shift, scale = _statistics(method, column[~np.isnan(column)].astype(float))
            shifts.append(float(shift))
            scales.append(float(scale) if scale > 0 else 1.0)
    return {"method": method, "columns": list(columns), "shift": shifts, "scale": scales}


def _statistics(method: str, values: Array) -> tuple[Any, Any]:
    if not len(values):
        return 0, 1
    if method == "minmax":
        return values.min(), np.ptp(values)
    if method == "robust":  # 1.4826 median deviations are one standard deviation of a normal sample.
        return (middle := np.median(values)), 1.4826 * np.median(np.abs(values - middle))
    return values.mean(), values.std() if np.ptp(values) else 0
