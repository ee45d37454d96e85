"""Ranks within groups.

NumPy sorts integers several times faster than it finds a sorting order. So each value becomes an integer key that sorts
as the value does, with its lowest bits replaced by its place in the group. Sorting the keys gives the order of all but
nearly equal values, and one pass of insertion sort puts those right.
"""

import numpy as np

from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel

SCALES = ("rank", "percentile", "centred")
LARGEST = np.iinfo(np.int64).max
MOVES_PER_VALUE = 8


def rank_groups(
    values: Array,
    rows: Array,
    starts: Array,
    width: int,
    scale: str,
    tolerance: float,
    ranks: Array,
    counts: Array | None,
) -> None:
    """Fill `ranks`, and `counts` if given, for each group ``rows[starts[g] : starts[g + 1]]`` of up to `width`."""
    mask = (1 << width.bit_length()) - 1
    keys, panel = np.empty((len(starts) - 1, width), np.int64), np.empty((len(starts) - 1, width))
    sizes = _pack(values, rows, starts, mask, panel, keys)
    keys.sort(axis=1)
    _unpack(keys, panel, sizes, rows, starts, mask, SCALES.index(scale), tolerance, ranks)
    if counts is not None:
        members = rows[starts[0] : starts[-1]]
        counts[members] = np.repeat(sizes, np.diff(starts)) + 0 * ranks[members]


@kernel
def _pack(values: Array, rows: Array, starts: Array, mask: int, panel: Array, keys: Array) -> Array:
    """Fill a line of `panel` with each group's values, and of `keys` with their keys. Returns how many are finite."""
    sizes, bits = np.zeros(len(keys), np.int64), panel.view(np.int64)
    for group in range(len(keys)):
        members, line, key, bit = rows[starts[group] : starts[group + 1]], panel[group], keys[group], bits[group]
        for slot in range(len(members)):
            line[slot] = values[np.uint32(members[slot])] + 0.0  # Adding zero turns -0.0 into 0.0.
        finite = 0
        for slot in range(len(members)):
            ordered = bit[slot] ^ ((bit[slot] >> 63) & LARGEST)
            usable = abs(line[slot]) < np.inf
            key[slot] = (ordered & ~mask) | slot if usable else LARGEST
            finite += usable
        key[len(members) :] = LARGEST
        sizes[group] = finite
    return sizes


@kernel
def _unpack(
    keys: Array,
    panel: Array,
    sizes: Array,
    rows: Array,
    starts: Array,
    mask: int,
    scale: int,
    tolerance: float,
    result: Array,
) -> None:
    ordered, ranks = np.empty(keys.shape[1]), np.empty(keys.shape[1])
    for group in range(len(keys)):
        members, line, count = rows[starts[group] : starts[group + 1]], panel[group], sizes[group]
        slots = keys[group, :count]
        for place in range(count):
            slots[place] &= mask
            ordered[place] = line[np.uint32(slots[place])]
        ranks[: len(members)] = np.nan
        if _has_near_values(ordered[:count], tolerance):
            _finish_sort(ordered[:count], slots, tolerance)
            _average_ties(ordered[:count], slots, tolerance, ranks)
        else:
            for place in range(count):
                ranks[np.uint32(slots[place])] = place + 1
        if scale == 1:
            for slot in range(len(members)):
                ranks[slot] /= count
        elif scale == 2:
            for slot in range(len(members)):
                ranks[slot] = (2 * ranks[slot] - count - 1) / max(count - 1, 1) / 2
        for slot in range(len(members)):
            result[np.uint32(members[slot])] = ranks[slot]


@kernel
def _has_near_values(ordered: Array, tolerance: float) -> bool:
    """Say whether any neighbours are tied or out of order."""
    later, near = ordered[1:], 0
    for place in range(len(later)):
        near += later[place] - ordered[place] <= tolerance * abs(ordered[place])
    return near > 0


@kernel
def _finish_sort(ordered: Array, slots: Array, tolerance: float) -> None:
    """Sort values that are nearly in order, and their slots with them. If they are far from it, sort them afresh."""
    moves = 0
    for place in range(1, len(ordered)):
        value, slot, at = ordered[place], slots[place], place
        above = value + tolerance * abs(value)
        if ordered[place - 1] > above:
            while at and ordered[at - 1] > above:
                ordered[at], slots[at], at = ordered[at - 1], slots[at - 1], at - 1
            ordered[at], slots[at], moves = value, slot, moves + place - at
            if moves > MOVES_PER_VALUE * len(ordered):
                _shell_sort(ordered, slots)
                return


@kernel
def _shell_sort(values: Array, slots: Array) -> None:
    """Sort values, and their slots with them. Numba's own sorts take seconds to compile, for a case that is rare."""
    gap = len(values)
    while gap > 1:
        gap = max(gap * 4 // 9, 1)
        for place in range(gap, len(values)):
            value, slot, at = values[place], slots[place], place
            while at >= gap and values[at - gap] > value:
                values[at], slots[at], at = values[at - gap], slots[at - gap], at - gap
            values[at], slots[at] = value, slot


@kernel
def _average_ties(ordered: Array, slots: Array, tolerance: float, ranks: Array) -> None:
    """Give each value the mean of the first and last place of its run of ties, without unpredictable branches."""
    first, previous = 0.0, -np.inf
    for place in range(len(ordered)):
        first = max(first, (place + 1.0) * (ordered[place] - previous > tolerance * abs(ordered[place])))
        previous, ordered[place] = ordered[place], first
    last, previous = float(len(ordered)), np.inf
    for place in range(len(ordered) - 1, -1, -1):
        first = ordered[np.uint32(place)]
        last, previous = place + 1.0 if first != previous else last, first
        ranks[np.uint32(slots[np.uint32(place)])] = (first + last) / 2
