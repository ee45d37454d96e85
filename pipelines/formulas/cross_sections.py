"""Statistics across the members whose bars have the same `time`, so that none reads a bar that was not yet known."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from featurestore.plugin import Array, Frame, Sections, values_at

from .program import Input, evaluate, pick
from .terms import Term
from .vm import TOLERANCE


def _zscore(sections: Sections, values: Array, _: float) -> Array:
    distance = sections.demean(values, TOLERANCE, out=values)
    spread = np.sqrt(sections.mean(distance * distance, ddof=1))
    return distance / np.where(spread > 0, spread, np.nan)


# Each may overwrite the values that it is given, which saves allocating memory.
STATISTICS: dict[str, Callable[[Sections, Array, float], Array]] = {
    "rank": lambda sections, values, _: sections.percentile_ranks(values, TOLERANCE, out=values),
    "centred_rank": lambda sections, values, _: sections.centred_ranks(values, TOLERANCE, out=values),
    "mean": lambda sections, values, _: sections.mean(values),
    "demean": lambda sections, values, _: sections.demean(values, TOLERANCE, out=values),
    "zscore": _zscore,
    "scale": lambda sections, values, _: sections.scale(values, out=values),
    "winsorize": lambda sections, values, tail: values.clip(*(sections.quantile(values, q) for q in (tail, 1 - tail))),
}


class Groups:
    """Some of a frame's rows, grouped by time, or by time and sector. Rows of non-members are in no group."""

    def __init__(self, frame: Frame, rows: Array) -> None:
        self._frame, self._rows = frame, rows

    @cached_property
    def _moments(self) -> Array:
        moments = pd.factorize(pick(self._frame.bars["time"], self._rows).view(np.int64), sort=True)[0]
        return np.where(pick(self._frame.member, self._rows), moments, -1)

    @cached_property
    def sectors(self) -> Array:
        """Each row's sector as a number, or -1 if it has none."""
        names = [self._frame.sectors.get(symbol) for symbol in self._frame.symbols]
        codes: Array = pd.factorize(np.array(names, object), sort=True)[0]
        return codes[pick(self._frame.bars["symbol"], self._rows)]

    @cached_property
    def by_time(self) -> Sections:
        return Sections(self._moments)

    @cached_property
    def by_sector(self) -> Sections:
        groups = self._moments * (self.sectors.max(initial=0) + 1) + self.sectors
        return Sections(np.where((self._moments < 0) | (self.sectors < 0), -1, groups))


@dataclass(frozen=True)
class CrossSectional(Input):
    """A statistic over the members at each time, or over those of each sector.

    Attributes
    ----------
    statistic : str
        A key of `STATISTICS`, or ``"residual"`` for that of the first argument on the others.
    arguments : tuple of Term
    by_sector : bool
        Whether each sector is a group of its own. For a residual, whether each has its own intercept.
    tail : float
        The share that ``winsorize`` cuts from each end.
    level : int
        One more than the level of any cross-section in its arguments.
    """

    statistic: str
    arguments: tuple[Term, ...]
    by_sector: bool = False
    tail: float = 0.0
    level: int = 1

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.arguments

    @property
    def width(self) -> int:
        return len(self.arguments)

    def of(self, groups: Groups, arguments: Sequence[Array]) -> Array:
        """Return the statistic, given its arguments' values at the rows of `groups`. It may overwrite them."""
        if self.statistic == "residual":
            return groups.by_time.residuals(arguments[0], arguments[1:], groups.sectors if self.by_sector else None)
        sections = groups.by_sector if self.by_sector else groups.by_time
        return STATISTICS[self.statistic](sections, arguments[0], self.tail)

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        found = {section: pick(frame.memo[section], rows) for section in series if section in frame.memo}
        if missing := [section for section in series if section not in found]:
            times = frame.bars["time"].view(np.int64)
            peers = np.flatnonzero(frame.member & (times >= times[rows].min()) & (times <= times[rows].max()))
            places = np.where(frame.member[rows], peers.searchsorted(rows), -1)
            computed = cls.statistics(missing, frame, peers, cls.inputs(missing, frame, peers))
            found |= {section: values_at(values, places) for section, values in zip(missing, computed, strict=True)}
        return [found[section] for section in series]

    @staticmethod
    def inputs(sections: Sequence["CrossSectional"], frame: Frame, rows: Array) -> Array:
        """Return the arguments of several cross-sections, one after another, with shape (arguments, rows)."""
        return evaluate([term for section in sections for term in section.arguments], frame, rows)

    @staticmethod
    def statistics(sections: Sequence["CrossSectional"], frame: Frame, peers: Array, inputs: Array) -> Iterator[Array]:
        """Yield each one's values at `peers`, which are all the members' rows at some times."""
        groups, first = Groups(frame, peers), 0
        for section in sections:
            yield section.of(groups, list(inputs[first : (first := first + section.width)]))
