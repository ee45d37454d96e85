"""Rows as a dictionary of equally long NumPy arrays: cheap to slice by symbol, unlike a DataFrame."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = dict[str, Array]


def take(rows: Rows, which: Array | slice) -> Rows:
    """Select the same positions, mask or slice from every column."""
    return {name: values[which] for name, values in rows.items()}


def concat(pieces: Sequence[Rows]) -> Rows:
    """Join pieces end to end, keeping the columns of the first."""
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def changes(*keys: Array) -> Array:
    """True on the first row, and on each row where any key differs from the row before."""
    changed = np.zeros(len(keys[0]), bool)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return changed


def runs(*keys: Array) -> Iterator[slice]:
    """The stretches of rows over which every key stays the same."""
    bounds = [*np.flatnonzero(changes(*keys)).tolist(), len(keys[0])]
    return (slice(start, stop) for start, stop in pairwise(bounds))


def ages(first: Array) -> Array:
    """For each row, how many rows have passed since `first` was last true."""
    index = np.arange(len(first), dtype=np.int32)
    latest = index * first
    index -= np.maximum.accumulate(latest, out=latest)
    return index


def lagged(values: Array, bars: int = 1) -> Array:
    """Floats moved `bars` rows later, with NaN in the gap."""
    moved = np.full(len(values), np.nan)
    moved[bars:] = values[: max(len(values) - bars, 0)]
    return moved
