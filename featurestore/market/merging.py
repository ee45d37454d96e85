"""Joining one symbol's new bars to its stored ones: appends, backfills, corrections and rescaled history."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from featurestore.market.adjustment import FLOAT32_NOISE, event_steps, implied_splits
from featurestore.market.raw import PRICES, VALUES
from featurestore.market.reading.numbers import tick
from featurestore.numeric.arrays import Array, Rows, changes, concat, lagged, runs, take

STORED = ("time", "date", *VALUES, "price_factor", "volume_factor", "adjustment", "split", "listing")
NEW_LISTING_GAP = np.timedelta64(365, "D")
JUMP = np.log(1.25)
WILD = np.log(20)
SAME = 1e-6
FEW = 10


@dataclass(frozen=True)
class Merged:
    """`since` is the date of the first row that differs from the stored ones, or None if none does."""

    rows: Rows
    since: np.datetime64 | None
    overlap: Literal["fits", "rescaled", "conflict"] = "fits"
    corrected: int = 0


def merge(stored: Rows | None, new: Rows, listed: np.datetime64 | None = None) -> Merged:
    """`new` are screened rows; `listed` is when the symbol's present holder began to trade, if the source says."""
    if stored is None:
        rows = _as_stored(new)
        return Merged(_with_factors(rows), rows["date"][0])
    at = np.searchsorted(stored["time"], new["time"])
    held = stored["time"].take(at, mode="clip") == new["time"]
    same = held.copy()
    same[held] = _agree(stored, at[held], new, held)
    overlap: Literal["fits", "rescaled"] = "fits"
    if same.sum() * 2 < held.sum():
        if rescaled := _rescaled(stored, at[held], new, held):
            (new, same[held]), overlap = rescaled, "rescaled"
        elif not _is_correction(stored, at[held], new, held):
            return Merged(stored, None, "conflict")
    # A step is known only if the row before it in `new` is also the row before it in the result.
    follows = np.append(False, at[1:] == (at + held)[:-1])
    step = np.where(follows, new["adjustment"], np.nan)
    restated = held & (np.abs(step / stored["adjustment"].take(at, mode="clip") - 1) > 2 * new["noise"])
    if same.all() and not restated.any():
        return Merged(stored, None, overlap)

    fresh = _as_stored(take(new, ~held))
    if (lone := np.flatnonzero(~held & ~follows & (at > 0))).size:
        own = event_steps(take(new, lone), stored["close"][at[lone] - 1])
        index = np.searchsorted(np.flatnonzero(~held), lone)
        fresh["adjustment"][index] = np.nan_to_num(own, nan=1.0)
        if "pre_close" in new:
            fresh["split"][index] = implied_splits(own, exact=False)
    fresh["listing"] = stored["listing"].take(at[~held] - 1, mode="clip")
    if listed is not None and listed > stored["date"][-1]:
        fresh["listing"] += fresh["date"] >= listed
    rows = concat([{name: stored[name] for name in STORED}, fresh])
    wrong = held & ~same
    for name in VALUES:
        rows[name][at[wrong]] = np.where(np.isnan(new[name][wrong]), stored[name][at[wrong]], new[name][wrong])
    # An inserted row takes its part of the step that the next stored row had for both.
    inside = ~held & (at > 0) & (at < len(stored["time"]))
    for name in ("adjustment", "split"):
        np.divide.at(rows[name], at[inside], fresh[name][inside[~held]])
    restated |= held & ~np.isnan(step) & np.append(False, ~held[:-1])
    rows["adjustment"][at[restated]] = step[restated]
    rows["split"][at[restated]] = new["split"][restated] if "split" in new else 1.0
    if (at[~held] < len(stored["time"])).any():
        rows = take(rows, np.argsort(rows["time"], kind="stable"))
    since = new["date"][(~same | restated).argmax()]
    return Merged(_with_factors(rows), since, overlap, int((wrong | restated & follows & np.roll(held, 1)).sum()))


def from_date(stored: Rows, start: np.datetime64) -> Rows | None:
    """Stored rows from a later start, as a fresh load of them would be; None if none is left."""
    rows = take(stored, stored["date"] >= start)
    return _with_factors(rows) if len(rows["date"]) else None


def _as_stored(new: Rows) -> Rows:
    count = len(new["time"])
    rows = {name: new[name] for name in ("time", "date", *VALUES)}
    rows |= {name: np.ones(count) for name in ("price_factor", "volume_factor")}
    rows["adjustment"] = np.where(np.isnan(new["adjustment"]), 1.0, new["adjustment"])
    rows["split"] = new["split"].copy() if "split" in new else np.ones(count)
    return rows | {"listing": np.zeros(count, np.int32)}


def _with_factors(rows: Rows) -> Rows:
    """Number the listings, and accumulate each one's steps from 1."""
    first = changes(rows["listing"])
    first[1:] |= np.diff(rows["date"]) > NEW_LISTING_GAP
    rows["listing"] = np.cumsum(first, dtype=np.int32) - np.int32(1)
    rows["adjustment"][first] = rows["split"][first] = 1.0
    for run in runs(rows["listing"]):
        rows["price_factor"][run] = np.cumprod(rows["adjustment"][run])
        rows["volume_factor"][run] = 1 / np.cumprod(rows["split"][run])
    return rows


def _agree(stored: Rows, at: Array, new: Rows, held: Array, price_slack: float = 0, volume_slack: float = 0) -> Array:
    """Which overlapping rows say the same. A value that the new row lacks is no disagreement."""
    differs = np.zeros(len(at), bool)
    for name in VALUES:
        old, given = stored[name][at], new[name][held]
        slack = price_slack if name in PRICES else volume_slack
        differs |= ~(np.abs(old - given) <= SAME * old + slack) & ~np.isnan(given)
    return ~differs


def _rescaled(stored: Rows, at: Array, new: Rows, held: Array) -> tuple[Rows, Array] | None:
    """The new rows in the stored units, and which of them then agree, if the vendor has rescaled its history."""
    at_an_end = at[0] == 0 or at[-1] == len(stored["time"]) - 1
    if not at_an_end or len(held) == 1:
        return None
    scale = float(np.median([stored[name][at] / new[name][held] for name in PRICES]))
    if abs(scale - 1) <= SAME or _added_jump(stored, at, new["close"][held]) < -JUMP:
        return None
    traded = (stored["volume"][at] > 0) & (new["volume"][held] > 0)
    shares = float(np.median(stored["volume"][at][traded] / new["volume"][held][traded])) if traded.any() else 1.0
    shares = 1.0 if abs(shares - 1) < 1e-3 else shares
    prices = [name for name in (*PRICES, "dividend", "pre_close") if name in new]
    scaled = new | {name: new[name] * scale for name in prices} | {"volume": new["volume"] * shares}
    slack = tick(new["close"]) * max(scale, 1) * 1.01 + FLOAT32_NOISE * float(stored["close"][at].max())
    if _agree(stored, at, scaled, held, slack, np.inf).mean() < 0.5:
        return None
    return scaled, _agree(stored, at, scaled, held, slack, 0 if shares == 1 else np.inf)


def _is_correction(stored: Rows, at: Array, new: Rows, held: Array) -> bool:
    """Whether an overlap that mostly differs is still the same series: a few rows, the same closes, or a repair."""
    same_closes = np.abs(new["close"][held] / stored["close"][at] - 1) <= SAME
    jump = _added_jump(stored, at, new["close"][held])
    return bool(
        same_closes.mean() >= 0.5
        or jump < -JUMP
        or (len(at) == 1 and jump < WILD)
        or (len(at) <= FEW and jump <= 2 * JUMP)
    )


def _added_jump(stored: Rows, at: Array, close: Array) -> float:
    """How much more the adjusted close would jump, in total, with these closes in place of the stored ones."""
    before = stored["close"] * stored["price_factor"]
    after = before.copy()
    after[at] = close * stored["price_factor"][at]
    jumps = [np.abs(np.log(series / lagged(series))) for series in (before, after)]
    return float(jumps[1][jumps[1] > JUMP].sum() - jumps[0][jumps[0] > JUMP].sum())
