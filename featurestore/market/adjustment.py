"""Corporate actions: from whatever a source says, to prices as traded and a step for each bar.

A bar's `adjustment` is the previous close over its ex-rights value, and its `split` is new shares per old.
Both are 1 on an ordinary day. Their running products are the factors, so a new action changes no earlier row.
"""

import numpy as np

from featurestore.market.raw import ACTIONS, PRICES, Basis
from featurestore.market.reading.numbers import tick
from featurestore.numeric.arrays import Array, Rows, changes, lagged, runs

FLOAT32_NOISE = 2e-6
SPLIT_RATIOS = np.array(sorted({5 / 4, 4 / 3, 3 / 2, 5 / 3, 5 / 2, 7 / 2, *range(2, 101)}), float)


def fill_actions(rows: Rows) -> None:
    """Sources write "no event" as a blank or a zero."""
    if "split" in rows:
        rows["split"] = np.where(rows["split"] > 0, rows["split"], 1.0)
    if "dividend" in rows:
        rows["dividend"] = np.where(rows["dividend"] > 0, rows["dividend"], 0.0)


def undo_splits(rows: Rows, basis: Basis) -> Basis:
    """Put sorted rows back to traded prices where the source has divided its listed splits out of them."""
    if "split" not in rows or basis == "traded":
        return basis
    complete = basis == "split-adjusted"  # A service lists its splits up to today; a file stops at its last row.
    if (rows["split"] == 1).all():
        return "traded" if complete else basis
    rows |= {name: rows[name].copy() for name in (*PRICES, "volume", "dividend", "pre_close") if name in rows}
    undone = False
    for run in runs(rows["symbol"]):
        split, close = rows["split"][run], rows["close"][run]
        events = np.flatnonzero(split[1:] != 1) + 1
        drop = close[events - 1] / close[events]
        if "adj_close" in rows:
            drop = drop * rows["adj_close"][run][events] / rows["adj_close"][run][events - 1]
        unmoved = np.abs(np.log(drop)) < np.abs(np.log(drop / split[events]))
        if len(events) and (complete or unmoved.mean() > 0.5):
            later = np.append(np.cumprod(split[:0:-1])[::-1], 1.0)
            for name in (*PRICES, "dividend", "pre_close"):
                if name in rows:
                    rows[name][run] *= later
            rows["volume"][run] /= later
            undone = True
    return "split-adjusted" if undone and not complete else "traded"


def carry_actions(rows: Rows, keep: Array) -> None:
    """Move the events of rows that will be dropped onto the symbol's next kept row."""
    kept = np.flatnonzero(keep)
    for name, fold, nothing in (("split", np.multiply, 1), ("dividend", np.add, 0)):
        if name in rows and len(kept):
            lost = np.flatnonzero(~keep & (rows[name] != nothing))
            heir = kept[np.searchsorted(kept, lost).clip(max=len(kept) - 1)]
            same = (heir > lost) & (rows["symbol"][heir] == rows["symbol"][lost])
            same &= rows["stamp"][heir] != rows["stamp"][lost]  # A duplicate row repeats its event.
            fold.at(rows[name], heir[same], rows[name][lost[same]])


def event_steps(rows: Rows, previous_close: Array) -> Array:
    """The steps that follow from each row's own events; NaN where the source gives none."""
    if "pre_close" in rows:
        step = previous_close / np.where(rows["pre_close"] > 0, rows["pre_close"], np.nan)
        return np.where(np.abs(step - 1) < FLOAT32_NOISE, 1.0, step)
    if "dividend" not in rows and "split" not in rows:
        return np.full(len(previous_close), np.nan)
    split = rows.get("split", 1.0)
    ex_dividend = previous_close - rows.get("dividend", 0.0) * split
    return split * previous_close / np.where(ex_dividend > 0, ex_dividend, np.nan)


def add_steps(rows: Rows, basis: Basis) -> tuple[Basis, Array]:
    """Give sorted, usable rows an `adjustment` (NaN where unknown) and the `noise` that it is known within.

    Returns what the rows show about their basis, and the rows whose listed event the vendor's own adjustment missed.
    """
    count = len(rows["close"])
    missed = np.zeros(count, bool)
    if not any(name in rows for name in ACTIONS):
        rows["adjustment"], rows["noise"] = np.full(count, np.nan), np.zeros(count, np.float32)
        return basis, missed
    first = changes(rows["symbol"])
    step = event_steps(rows, np.where(first, np.nan, lagged(rows["close"])))
    noise = np.full(count, FLOAT32_NOISE, np.float32)
    if given := next((name for name in ("adj_factor", "adj_close") if name in rows), None):
        value = np.where(rows[given] > 0, rows[given], np.nan)
        factor = value / rows["close"] if given == "adj_close" else value
        if given == "adj_close" and (rounding := tick(value)):
            noise = (noise + rounding / np.fmin(value, lagged(value))).astype(np.float32)
        vendor = factor / lagged(factor)
        vendor[np.abs(vendor - 1) <= noise] = 1.0
        vendor[first] = np.nan
        if "dividend" in rows or "split" in rows:
            missed = (vendor == 1) & (np.abs(step - 1) > 2 * noise + 1e-4)
        step = np.where(np.isnan(vendor) | missed, step, vendor)
    rows["adjustment"], rows["noise"] = step, noise
    if basis == "unknown":
        basis = _apparent_basis(rows, step)
    if "split" not in rows and basis == "traded":
        rows["split"] = implied_splits(step, exact=given == "adj_close")
    return basis, missed


def nearest_ratio(steps: Array) -> Array:
    """The common split ratio, forward or reverse, nearest to each step."""
    size = np.maximum(steps, 1 / steps)
    ratio = SPLIT_RATIOS[np.abs(np.log(size[:, None] / SPLIT_RATIOS)).argmin(axis=1)]
    return np.where(steps >= 1, ratio, 1 / ratio)


def implied_splits(step: Array, *, exact: bool) -> Array:
    """The share-count part of large steps. Chinese bonus issues come in tenths, with cash on the same day."""
    split = np.ones(len(step))
    large = np.flatnonzero((step > 1.19) | (step < 0.84))
    ratio = nearest_ratio(step[large])
    otherwise = 1.0 if exact else np.where(step[large] > 1, np.floor(step[large] * 10 + 0.1) / 10, 1.0)
    split[large] = np.where(np.abs(step[large] / ratio - 1) < 0.015, ratio, otherwise)
    return split


def _apparent_basis(rows: Rows, step: Array) -> Basis:
    if "adj_close" not in rows:
        return "traded" if "adj_factor" in rows or (np.abs(step - 1) > 0.002).any() else "unknown"
    # Split-adjusted prices have large steps too, at spin-offs, but those are seldom round ratios.
    large = (step > 1.19) | (step < 0.84)
    if large.any():
        return "traded" if (implied_splits(step[large], exact=True) != 1).mean() >= 0.5 else "split-adjusted"
    return "split-adjusted" if (np.abs(step - 1) > 0).any() else "unknown"
