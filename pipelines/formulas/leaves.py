"""The series that enter a formula from outside the machine."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from featurestore.builder.plugins.features import Frame
from featurestore.numeric.arrays import Array
from featurestore.numeric.sections import Sections

from .program import Leaf, evaluate
from .terms import Term


@dataclass(frozen=True)
class Named(Leaf):
    name: str

    @classmethod
    def values(cls, leaves: Sequence["Named"], frame: Frame, rows: Array) -> Sequence[Array]:  # type: ignore[override]
        return [frame[leaf.name][rows] for leaf in leaves]


@dataclass(frozen=True)
class Recursive(Leaf):
    """A TA-Lib function, which needs each listing from its first bar. `call` is known by its `definition`."""

    definition: str
    inputs: tuple[Term, ...]
    call: Callable[..., Array] = field(compare=False)

    @classmethod
    def values(cls, leaves: Sequence["Recursive"], frame: Frame, rows: Array) -> Sequence[Array]:  # type: ignore[override]
        for leaf in leaves:
            if leaf not in frame.memo:
                frame.memo[leaf] = frame.by_listing(leaf.call, *evaluate(leaf.inputs, frame, np.arange(len(frame))))
        return [frame.memo[leaf][rows] for leaf in leaves]


@dataclass(frozen=True)
class Other(Leaf):
    """Another symbol's value as of each row's time."""

    symbol: str
    input: Term

    @classmethod
    def values(cls, leaves: Sequence["Other"], frame: Frame, rows: Array) -> Sequence[Array]:  # type: ignore[override]
        found = []
        for leaf in leaves:
            code = frame.symbols.index(leaf.symbol) if leaf.symbol in frame.symbols else -1
            theirs = np.arange(*frame.bars["symbol"].searchsorted([code, code + 1]))
            known = frame.bars["time"][theirs].searchsorted(frame.bars["time"][rows], side="right")
            found.append(np.append(np.nan, evaluate([leaf.input], frame, theirs)[0])[known])
        return found


def _zscore(sections: Sections, values: Array, _: float) -> Array:
    distance = values - sections.mean(values)
    spread = np.sqrt(sections.mean(distance * distance, ddof=1))
    return distance / np.where(spread > 0, spread, np.nan)


ACROSS: dict[str, Callable[[Sections, Array, float], Array]] = {
    "rank": lambda sections, values, _: np.divide(*sections.ranks(values)),
    "centred_rank": lambda sections, values, _: sections.centred_ranks(values),
    "mean": lambda sections, values, _: sections.mean(values),
    "demean": lambda sections, values, _: values - sections.mean(values),
    "zscore": _zscore,
    "winsorize": lambda sections, values, tail: values.clip(*(sections.quantile(values, q) for q in (tail, 1 - tail))),
}


@dataclass(frozen=True)
class Across(Leaf):
    """A statistic over the members at each time, or over those of each sector."""

    statistic: str
    input: Term
    by_sector: bool = False
    tail: float = 0.0
    level: int = 1

    @classmethod
    def values(cls, leaves: Sequence["Across"], frame: Frame, rows: Array) -> Sequence[Array]:  # type: ignore[override]
        if all(leaf in frame.memo for leaf in leaves):
            return [frame.memo[leaf][rows] for leaf in leaves]
        times = frame.bars["time"].view(np.int64)
        peers = np.flatnonzero(frame.member & (times >= times[rows].min()) & (times <= times[rows].max()))
        if not len(peers):
            return [np.full(len(rows), np.nan)] * len(leaves)
        at = peers.searchsorted(rows).clip(max=len(peers) - 1)
        found, outside = cls.statistics(leaves, frame, peers, cls.inputs(leaves, frame, peers)), peers[at] != rows
        return [np.where(outside, np.nan, values[at]) for values in found]

    @staticmethod
    def inputs(leaves: Sequence["Across"], frame: Frame, rows: Array) -> Array:
        return evaluate([leaf.input for leaf in leaves], frame, rows)

    @staticmethod
    def statistics(leaves: Sequence["Across"], frame: Frame, peers: Array, inputs: Array) -> Iterable[Array]:
        if not len(peers):
            return list(inputs)
        moment = np.unique(frame.bars["time"].view(np.int64)[peers], return_inverse=True)[1]
        groups = {False: Sections(moment)}
        if any(leaf.by_sector for leaf in leaves):
            names = sorted(set(frame.sectors.values()))
            sector = np.array([names.index(frame.sectors[s]) if s in frame.sectors else -1 for s in frame.symbols])
            sector = sector[frame.bars["symbol"][peers]]
            groups[True] = Sections(np.where(sector < 0, -1, moment * len(names) + sector))
        return (
            ACROSS[leaf.statistic](groups[leaf.by_sector], values, leaf.tail)
            for leaf, values in zip(leaves, inputs, strict=True)
        )
