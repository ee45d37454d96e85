"""Least-squares residuals within groups, by modified Gram-Schmidt."""

import numpy as np

from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel

# A column is explained by the others if they leave less than this share of its sum of squares, which is about the
# rounding of float32 storage. It is constant if its mean leaves less than the rounding of float64.
EXPLAINED, CONSTANT = 1e-13, 1e-28


@kernel
def regress_groups(columns: Array, categories: Array, kinds: int, rows: Array, starts: Array, result: Array) -> None:
    """Regress the last of `columns` on the others, and on an intercept for each of the `kinds` of `categories`.

    Group `g` is ``rows[starts[g] : starts[g + 1]]``. Its complete rows get their residuals in `result`.
    """
    for group in range(len(starts) - 1):
        members = _complete(columns, categories, rows[starts[group] : starts[group + 1]])
        lines, floors = np.empty((len(columns), len(members))), np.empty(len(columns))
        own = categories[members]
        for column in range(len(lines)):
            line = lines[column]
            for slot, row in enumerate(members):
                line[slot] = columns[column, row]
            level = _dot(line, line)
            _subtract_means(line, own, kinds)
            floors[column] = max(EXPLAINED * _dot(line, line), CONSTANT * level)
        for column in range(len(lines) - 1):
            basis = lines[column]
            size = _dot(basis, basis)
            if size > floors[column]:
                for other in range(column + 1, len(lines)):
                    later = lines[other]
                    slope = _dot(basis, later) / size
                    for slot in range(len(later)):
                        later[slot] -= slope * basis[slot]
        explained = _dot(lines[-1], lines[-1]) <= floors[-1]  # What is left is rounding, which must not be ranked.
        for slot, row in enumerate(members):
            result[row] = 0.0 if explained else lines[-1, slot]


@kernel
def _complete(columns: Array, categories: Array, members: Array) -> Array:
    usable = categories[members] >= 0
    for column in columns:
        for slot, row in enumerate(members):
            usable[slot] &= abs(column[row]) < np.inf
    return members[usable]


@kernel
def _subtract_means(line: Array, categories: Array, kinds: int) -> None:
    """Each mean is summed as distances from the category's first value, so that equal values leave exactly zero."""
    firsts, totals, counts = np.zeros(kinds), np.zeros(kinds), np.zeros(kinds)
    for slot, kind in enumerate(categories):
        if not counts[kind]:
            firsts[kind] = line[slot]
        line[slot] -= firsts[kind]
        totals[kind] += line[slot]
        counts[kind] += 1
    for slot, kind in enumerate(categories):
        line[slot] -= totals[kind] / counts[kind]


@kernel
def _dot(first: Array, second: Array) -> float:
    """Summed in order, so that the result does not depend on the processor or on a BLAS library."""
    total = 0.0
    for slot in range(len(first)):
        total += first[slot] * second[slot]
    return total
