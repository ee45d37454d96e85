"""Where new bars overlap stored ones: are the differences corrections, or has the vendor rescaled its history?

A vendor of adjusted prices multiplies all earlier bars by one ratio at each split or dividend. So a rescaling
changes every price of every overlapping bar alike, while a correction leaves its neighbours as they were.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from featurestore.market.adjustment import FLOAT32_NOISE
from featurestore.market.raw import PRICES
from featurestore.market.reading.numbers import tick
from featurestore.numeric.arrays import Array, Rows

# As logarithms: a move that counts as a jump, and a total of added jumps that no correction may bring.
JUMP, WILD = np.log(1.25), np.log(20)
SAME = 1e-6
FEW = 10
# So many bars that differ by one ratio are a rescaling, whatever else speaks for a correction.
MANY = 5
# Each chaining adds the rounding of one overlap to the scale, so a long history drifts by up to this share.
DRIFT = 2e-3


class Scale(NamedTuple):
    """What a source's prices, volumes and amounts are multiplied by to give the stored units."""

    price: float = 1.0
    volume: float = 1.0
    amount: float = 1.0


@dataclass(frozen=True)
class Overlap:
    """One symbol's new rows, matched with its stored ones by time.

    Attributes
    ----------
    position : numpy.ndarray
        For each new row, the stored row with its time, or the one before which it would be inserted.
    matched : numpy.ndarray of bool
        Which new rows have a stored row.
    """

    stored: Rows
    new: Rows
    position: Array
    matched: Array

    @classmethod
    def of(cls, stored: Rows, new: Rows) -> "Overlap":
        position = np.searchsorted(stored["time"], new["time"])
        return cls(stored, new, position, stored["time"].take(position, mode="clip") == new["time"])

    @cached_property
    def at(self) -> Array:
        """The stored rows that are matched."""
        return self.position[self.matched]

    def pair(self, name: str) -> tuple[Array, Array]:
        """A column's stored and new values on the matched rows."""
        old, new = self._selections
        return self.stored[name][old], self.new[name][new]

    @cached_property
    def _selections(self) -> tuple[Array | slice, Array | slice]:
        """The matched rows on each side. They are usually one stretch, which a slice gives without copying."""
        count = len(self.at)
        if count and self.at[-1] - self.at[0] == count - 1 and self.matched[:count].all():
            return slice(self.at[0], self.at[-1] + 1), slice(count)
        return self.at, self.matched

    @cached_property
    def prices(self) -> tuple[Array, Array]:
        """The stored and the new prices, each of shape (4, matched rows). If either lacks one, closes stand in."""
        old, given = map(np.array, zip(*map(self.pair, PRICES), strict=True))
        lacking = np.isnan(old + given)
        return np.where(lacking, old[-1], old), np.where(lacking, given[-1], given)

    @cached_property
    def ratios(self) -> Array:
        """Each matched row's stored price over its new one, as the median of its four prices."""
        return np.median(np.divide(*self.prices), axis=0)

    @cached_property
    def rounding(self) -> Array:
        """The last decimal place of each matched row's prices, in the source's units."""
        written = max(tick(self.new["close"]), tick(self.stored["close"][self.at]))
        return np.maximum(self.widened("price"), written)

    def widened(self, kind: str) -> float | Array:
        """The rounding of each matched row's `price` or `volume`, where undoing a split has multiplied it."""
        return self.new[f"{kind}_rounding"][self.matched] if f"{kind}_rounding" in self.new else 0.0

    def slack(self, scale: float | Array) -> Array:
        """How far rounding alone can move a rescaled price from the stored one."""
        return 1.5 * self.rounding * np.maximum(scale, 1) + FLOAT32_NOISE * self.prices[0][1]

    def agreeing(self, scale: float | Array) -> Array:
        """How many of each matched row's four prices agree at a scale."""
        old, given = self.prices
        return (np.abs(old - given * scale) <= self.slack(scale)).sum(axis=0)

    def drifted(self, scale: float | Array) -> bool:
        """Whether a long overlap mostly has this scale, but for the drift that earlier chainings have left."""
        return len(self.at) > FEW and bool((np.abs(self.ratios / scale - 1) < DRIFT).mean() >= 0.5)

    def added_jumps(self, scale: float | Array) -> float:
        """How much more the adjusted close would jump, in total, with the new closes in place of the stored ones."""
        near = slice(max(self.at[0] - 1, 0), self.at[-1] + 2)
        before = self.stored["close"][near] * self.stored["price_factor"][near]
        after = before.copy()
        after[self.at - near.start] = self.new["close"][self.matched] * scale * self.stored["price_factor"][self.at]
        moves = [np.abs(np.diff(np.log(series))) for series in (before, after)]
        return float(moves[1][moves[1] > JUMP].sum() - moves[0][moves[0] > JUMP].sum())


@dataclass(frozen=True)
class Verdict:
    """`price` multiplies the matched rows' prices into stored units: one number, or one for each of those rows.

    With a `doubt`, which is a reason of the ledger, the rows cannot be used.
    """

    price: float | Array
    rescaled: bool = False
    doubt: Literal["conflict", "short overlap"] | None = None


def classify(overlap: Overlap, units: Scale, *, traded: bool, adjusted: bool = False) -> Verdict:
    """Decide in which units the new rows are.

    Parameters
    ----------
    units : Scale
        The scale that the source had when it was last seen.
    traded, adjusted : bool
        Whether the source's prices are known to be as traded, which makes a rescaling unlikely, or to be restated.
    """
    (old, given), known = overlap.pair("close"), units.price
    if known == 1 and (np.abs(old - given) <= SAME * old + overlap.widened("price")).all():
        return Verdict(1.0)
    scale = _common_scale(overlap, known)
    if scale is None or _is_repair(overlap, known, scale):
        verdict = _as_corrections(overlap, known, traded=traded)
    else:
        verdict = _as_rescaling(overlap, units, scale, traded=traded, adjusted=adjusted)
    if verdict.doubt == "short overlap" and len(overlap.at) == len(overlap.stored["time"]):
        return Verdict(known)  # All stored bars are given again, so replacing them is right in either case.
    return (
        Verdict(known, doubt="conflict")
        if overlap.added_jumps(verdict.price) >= WILD and not verdict.doubt
        else verdict
    )


def _common_scale(overlap: Overlap, known: float) -> float | Array | None:
    """The scale of the leading rows, if it is not the known one. A vendor rescales from the start of its history.

    Where the stored bars have actions, the new ones may be adjusted for the splits, or for the dividends too.
    """
    ratios, stored = overlap.ratios, overlap.stored
    at_known = overlap.agreeing(known) == 4
    lead = slice(max(int(at_known.argmax()), 1) if at_known.any() and not at_known[0] else None)
    choices: list[float | Array] = [float(np.median(ratios[lead]))]
    for shape in (stored["volume_factor"][overlap.at], 1 / stored["price_factor"][overlap.at]):
        if shape[0] != shape[-1]:
            choices.append(shape * np.median(ratios / shape))
    scale = max(choices, key=lambda choice: (overlap.agreeing(choice) == 4).sum())
    fits = overlap.agreeing(scale) == 4
    below_rounding = np.abs(scale / known - 1) * overlap.stored["close"][overlap.at] <= overlap.slack(known) / 3
    shared = fits[lead].mean() >= 0.5 or overlap.drifted(scale)
    if below_rounding.all() or not shared or (at_known[0] and not fits[0]):
        return None
    return scale


def _is_repair(overlap: Overlap, known: float, scale: float | Array) -> bool:
    """Whether taking the rows as they are removes jumps, or replaces the whole start of the stored history."""
    if overlap.added_jumps(known) < min(overlap.added_jumps(scale), 0) - JUMP:
        return True
    return bool(overlap.at[0] == 0 and overlap.agreeing(known)[-1] == 4 and overlap.agreeing(scale)[-1] < 4)


def _as_rescaling(overlap: Overlap, units: Scale, scale: float | Array, *, traded: bool, adjusted: bool) -> Verdict:
    """The rows share a new scale. With few of them, that is believed only if a correction cannot explain it."""
    known, fits = units.price, overlap.agreeing(scale) == 4
    evidence = len(np.unique(overlap.pair("close")[1][fits]))
    rescaled, corrected = Verdict(scale, rescaled=True), Verdict(known)
    unsure = Verdict(known, doubt="short overlap")
    if evidence >= MANY or np.ndim(scale) or overlap.drifted(scale):
        return rescaled
    jumps = overlap.added_jumps(known)
    if (overlap.agreeing(known)[~fits] == 4).any():  # Later rows are unchanged, as after a late adjustment.
        return corrected if evidence == 1 or traded else unsure
    at_an_end = overlap.at[0] == 0 or overlap.at[-1] == len(overlap.stored["time"]) - 1
    if evidence > 1:
        if jumps > JUMP or (at_an_end and not traded):
            return rescaled
        return corrected if traded else unsure
    if _volume_confirms(overlap, scale / known, units.volume):
        return rescaled
    if traded or (overlap.matched.all() and jumps <= JUMP and not adjusted) or jumps >= WILD:
        return corrected
    return unsure


def _volume_confirms(overlap: Overlap, ratio: float | Array, known: float) -> bool:
    """Whether the volume has changed inversely to the price, as only a split does."""
    old, given = overlap.pair("volume")
    return bool(abs(np.log(ratio)) > 0.1 and (np.abs(old / given / known * ratio - 1) < 0.01).any())


def _as_corrections(overlap: Overlap, known: float, *, traded: bool) -> Verdict:
    """The rows share no new scale. They are the same series if most agree, or if a few differ without a jump."""
    agreeing, jumps = overlap.agreeing(known), overlap.added_jumps(known)
    old, given = overlap.pair("close")
    if (np.abs(old - given * known) <= overlap.slack(known)).mean() >= 0.5 or overlap.drifted(known) or jumps < -JUMP:
        return Verdict(known)
    if len(old) > FEW or (len(old) > 1 and jumps > 2 * JUMP):
        return Verdict(known, doubt="conflict")
    # If no price at all agrees, the rows may be corrected and rescaled at once.
    anchored = agreeing.max() >= 2 or (agreeing > 0).all() or traded or (overlap.matched.all() and jumps <= JUMP)
    mostly_scaled = (overlap.agreeing(overlap.ratios) >= 3).all() and not (agreeing >= 2).any()
    return Verdict(known) if anchored and (traded or not mostly_scaled) else Verdict(known, doubt="short overlap")


def quantity_scale(overlap: Overlap, name: str, known: Scale, price: Verdict) -> float | Array:
    """The scale of `volume` or `amount`: the known one, unless the rows share another.

    Without a rescaling of prices, that takes several bars and a large ratio, as when lots become shares.
    """
    (old, given), before = overlap.pair(name), getattr(known, name)
    if (old == given * before).all() or not (both := (old > 0) & (given > 0)).any():
        return before
    ratios = old / given
    choices: list[float | Array] = [before, float(np.median(ratios[both]))]
    if np.ndim(price.price):
        shape = 1 / overlap.stored["volume_factor"][overlap.at]
        choices.append(shape * np.median((ratios / shape)[both]))
    counts = [(np.abs(ratios / choice - 1)[both] < 1e-3).sum() for choice in choices]
    best = int(np.argmax(counts))
    if not price.rescaled:
        whole_history = overlap.at[0] == 0 and len(overlap.at) == len(overlap.stored["time"])
        large = abs(np.log(np.mean(choices[best]) / before)) > np.log(50)
        return choices[best] if large and counts[best] == both.sum() > 1 and not whole_history else before
    if counts[best] > 1 or counts[0] or name == "amount":
        return choices[best]
    # One bar's ratio could be a correction of its volume, unless it is about the inverse of the prices' change.
    misses = np.abs(np.log(ratios / before * price.price / known.price))[both]
    return float(ratios[both][misses.argmin()]) if misses.min() < 0.05 else before
