"""The values that one frame hands to the next, so that a recursive feature can go on where it stopped."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from featurestore.numeric.arrays import Array


class NeedsHistory(Exception):
    """A frame that was resumed from a checkpoint lacks rows that a value depends on. The job loads all of them."""


def _no_rows() -> Array:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Carry:
    """What a frame has received from a checkpoint, and what it will leave in the next one.

    A resumed frame begins with only the last few rows that each symbol had at the checkpoint. A feature that depends
    on all earlier bars calls `restore` to get its state at those rows, computes the other rows from it, and calls
    `keep`. On a frame of whole histories, `restore` does nothing.

    Attributes
    ----------
    resumed : ndarray of int
        The rows that came from the checkpoint.
    dropped : ndarray of shape (rows,), or 0
        For each row, how many of its listing's earliest bars are not in the frame.
    kept : ndarray of int
        The rows that the next checkpoint will hold.
    received, saved : mapping
        The values at the `resumed` rows and at the `kept` rows, by name.

    Examples
    --------
    >>> peak = frame.carry.restore("peak", frame["close"].copy())  # doctest: +SKIP
    >>> peak = frame.carry.keep("peak", frame.by_listing(np.maximum.accumulate, peak))  # doctest: +SKIP
    """

    resumed: Array = field(default_factory=_no_rows)
    dropped: Array | int = 0
    kept: Array = field(default_factory=_no_rows)
    received: Mapping[str, Array] = field(default_factory=dict)
    saved: dict[str, Array] = field(default_factory=dict)

    def restore(self, name: str, values: Array) -> Array:
        """Overwrite the resumed rows of `values` with what the previous frame kept under this name, and return it.

        Parameters
        ----------
        name : str
            A name that no other series of the recipe uses.
        values : ndarray of shape (rows,)
            A value for each row of the frame.
        """
        if len(self.resumed):
            if name not in self.received:
                raise NeedsHistory
            values[self.resumed] = self.received[name]
        return values

    def keep(self, name: str, values: Array) -> Array:
        """Put the last rows of `values` in the next checkpoint, and return `values`.

        Parameters
        ----------
        name : str
            The name under which `restore` will ask for them.
        values : ndarray of shape (rows,)
            A value for each row of the frame.
        """
        self.saved[name] = values[self.kept]
        return values
