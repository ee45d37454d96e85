"""The account of a source's rows: each one is stored, left out, or set aside with a reason."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from featurestore.market.raw import VALUES
from featurestore.numeric.arrays import Array, Rows


@dataclass(frozen=True)
class Reason:
    """Why a row is in the `faults` table.

    Attributes
    ----------
    detail : str
        What the build found, and what it did about it.
    serious : bool
        Whether `check data` fails on it. Real markets and ordinary files produce the others.
    stored : bool
        Whether the bar was stored all the same, once the build had put it right.
    cure : str or None
        What the user must do. A reason with a cure makes the build exit with 1.
    """

    detail: str
    serious: bool = False
    stored: bool = False
    cure: str | None = None


ONE_DAY_MORE = "give the bars again, starting one stored day earlier"
REASONS = {
    "no price": Reason("a price is missing or zero"),
    "halt": Reason("the bar is flat and has no volume"),
    "outside hours": Reason("the bar lies outside the regular session"),
    "duplicate": Reason("another row says the same"),
    "revised": Reason("a later row replaces it"),
    "incomplete": Reason("another row has the same values, and more"),
    "other series": Reason("it belongs to another security under the same ticker"),
    "incomplete bar": Reason("the source covers only a part of the longer bar that it would join"),
    "off calendar": Reason("the market was closed", serious=True),
    "impossible bar": Reason("the high is below the low, or the volume is negative", serious=True),
    "wrong calendar": Reason(
        "it traded on a holiday of the calendar that the first build guessed",
        serious=True,
        cure="give the right --calendar, with --reload and the whole history",
    ),
    "cut short": Reason(
        "the file ends without a line break, and seems to have been cut inside its last row",
        serious=True,
        cure="export it again or, if it is whole, add a line break at its end",
    ),
    "negative price": Reason(
        "prices are negative, as when dividends have been subtracted from them, which makes every return wrong",
        serious=True,
        cure="export unadjusted prices, or prices that are adjusted by ratio; for a rate, give --series rate",
    ),
    "unsteady factor": Reason(
        "the adjustment factor steps on most rows, which no splits and dividends do",
        serious=True,
        cure="leave that column out, as with --columns adj_factor= or adj_close=",
    ),
    "misfit action": Reason(
        "the price moves by another ratio than the split or the factor's step that the source gives there",
        serious=True,
        cure="correct that action in the source",
    ),
    "conflict": Reason(
        "the source contradicts the stored bars",
        serious=True,
        cure="give --reload to replace all stored bars with the source's",
    ),
    "no overlap": Reason(
        "without an overlap with the stored bars, a split, a dividend or a rescaling could go unseen",
        serious=True,
        cure=ONE_DAY_MORE,
    ),
    "short overlap": Reason(
        "the overlap with the stored bars is too short to tell a correction from a rescaling",
        serious=True,
        cure=ONE_DAY_MORE,
    ),
    "missed adjustment": Reason("the source lists an action but did not adjust for it, so the build did", True, True),
    "inconsistent dividend": Reason(
        "the dividend and the adjusted close disagree, so the one that the price supports was applied", True, True
    ),
    "missed split": Reason(
        "the price shows a split that the source lists on another day, so it was applied here", True, True
    ),
    "unconfirmed action": Reason("the price does not show the split or dividend, so it was not applied", True, True),
    "volume unit": Reason("the volume or amount was in another unit, and was converted to fit the price", True, True),
}


@dataclass(frozen=True)
class Ledger:
    """What became of some rows. Ledgers add up.

    Attributes
    ----------
    counts : collections.Counter
        Rows by outcome: "new", "corrected", "unchanged", a reason for leaving them out, or one of `REASONS`.
        Each input row is counted once, so the total is the number of rows read.
    faults : tuple of pandas.DataFrame
        The rows for the `faults` table.
    """

    counts: Counter[str] = field(default_factory=Counter)
    faults: tuple[pd.DataFrame, ...] = ()

    def __add__(self, other: "Ledger") -> "Ledger":
        return Ledger(self.counts + other.counts, self.faults + other.faults)

    @classmethod
    def counting(cls, counts: Mapping[str, int]) -> "Ledger":
        """A ledger of rows that are counted, and not kept."""
        return cls(Counter({outcome: int(count) for outcome, count in counts.items() if count}))

    @classmethod
    def of(cls, symbols: Sequence[str], rows: Rows, found: Mapping[str, Array]) -> "Ledger":
        """Enter the rows of each mask under its reason, which must be one of `REASONS`."""
        counts, faults = {}, []
        for reason, which in found.items():
            if len(chosen := np.flatnonzero(which)):
                columns = {name: rows[name][chosen] for name in ("date", "stamp", *VALUES)}
                names = np.array(symbols, object)[rows["symbol"][chosen]]
                faults.append(pd.DataFrame({"symbol": names, **columns, "fault": reason}))
                counts[reason] = 0 if REASONS[reason].stored else len(chosen)
        return cls(cls.counting(counts).counts, tuple(faults))

    def findings(self) -> dict[str, pd.DataFrame]:
        """The entered rows, by reason."""
        grouped: dict[str, list[pd.DataFrame]] = {}
        for faults in self.faults:
            grouped.setdefault(faults["fault"].iloc[0], []).append(faults)
        return {reason: pd.concat(pieces) for reason, pieces in grouped.items()}


def first_reasons(found: Mapping[str, Array]) -> tuple[dict[str, Array], Array]:
    """Give each row the first reason that applies to it. Returns those masks, and the rows that have none."""
    usable = np.ones(len(next(iter(found.values()))), bool)
    first = {}
    for reason, which in found.items():
        if which.any():
            first[reason] = which & usable
            usable &= ~which
    return first, usable
