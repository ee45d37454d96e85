"""Corporate actions: from whatever a source says about them, to a step for each bar.

A bar's `adjustment` is the previous close over its ex-rights value, and its `split` is new shares per old.
Both are 1 on an ordinary day. Their running products are the factors, so a new action changes no earlier row.
"""

import numpy as np

from featurestore.market.raw import price
from featurestore.market.reading.numbers import tick
from featurestore.numeric.arrays import Array, Rows, changes, lagged

FLOAT32_NOISE = 2e-6
SPLIT_RATIOS = np.array(sorted({5 / 4, 4 / 3, 3 / 2, 5 / 3, 5 / 2, 7 / 2, *range(2, 101)}), float)
# As logarithms: a step that the price must show more than not, and one that it must show at least a quarter of.
LARGE_STEP, NOTABLE_STEP = np.log(1.15), np.log(1.09)


def with_plain_actions(rows: Rows) -> Rows:
    """Give a bar with no event a split of 1 and a dividend of 0. Sources write a blank or a zero for either."""
    nothing = {"split": 1.0, "dividend": 0.0}
    return rows | {name: np.where(rows[name] > 0, rows[name], nothing[name]) for name in nothing if name in rows}


def carry_actions(rows: Rows, keep: Array, carried: Array) -> tuple[Rows, Array]:
    """Move the events of the `carried` rows, which are being dropped, onto their symbol's next row in `keep`.

    Also returns the rows whose events found no later bar, and so must wait for the next update.
    """
    kept, moved, waiting = np.flatnonzero(keep), {}, np.zeros(len(keep), bool)
    for name, fold, nothing in (("split", np.multiply, 1), ("dividend", np.add, 0)):
        if name in rows and len(lost := np.flatnonzero(carried & (rows[name] != nothing))):
            heir = np.append(kept, 0)[np.searchsorted(kept, lost)]
            same = (heir > lost) & (rows["symbol"][heir] == rows["symbol"][lost])
            moved[name], waiting[lost[~same]] = rows[name].copy(), True
            fold.at(moved[name], heir[same], rows[name][lost[same]])
    return rows | moved, waiting


def previous_closes(rows: Rows) -> Array:
    """The close of the row before, and NaN on each symbol's first row."""
    previous = lagged(rows["close"])
    previous[changes(rows["symbol"])] = np.nan
    return previous


def event_steps(rows: Rows, previous_close: Array) -> Array:
    """The steps that follow from each row's own events: NaN if the source lists none, and inf if one is impossible."""
    if "pre_close" in rows:
        step = previous_close / np.where(rows["pre_close"] > 0, rows["pre_close"], np.nan)
        return np.where(np.abs(step - 1) < FLOAT32_NOISE, 1.0, step)
    if "dividend" not in rows and "split" not in rows:
        return np.full(len(previous_close), np.nan)
    split = rows.get("split", 1.0)
    return split * previous_close / np.maximum(previous_close - rows.get("dividend", 0.0) * split, 0)


def factor_steps(rows: Rows, column: str) -> tuple[Array, Array]:
    """The steps of `adj_factor` or `adj_close`, and the share by which its rounding could make each one wrong."""
    value = np.where(rows[column] > 0, rows[column], np.nan)
    factor = value / rows["close"] if column == "adj_close" else value
    noise = np.full(len(value), FLOAT32_NOISE, np.float32)
    if column == "adj_close" and (rounding := tick(value)):
        noise = (noise + rounding / np.fmin(value, lagged(value))).astype(np.float32)
    first, blank = changes(rows["symbol"]), np.isnan(factor)
    # A step across blank factors belongs to the first row that has one again.
    before = factor[np.maximum.accumulate(np.arange(len(factor)) * (first | ~blank))] if blank.any() else factor
    step = factor / lagged(before)
    step[np.abs(step - 1) <= noise] = 1.0
    step[first] = np.nan
    return step, noise


def steps(rows: Rows) -> tuple[Array, Array, Array]:
    """Each sorted, usable row's `adjustment`, from the vendor's factor where there is one, or else from its events.

    Returns
    -------
    step, noise, missed : numpy.ndarray
        The step, which is NaN where it is unknown; the share that it is known within; and the rows with a listed
        event that the vendor's own factor ignores, for which the event's step is given.
    """
    count = len(rows["close"])
    has_events = bool(rows.keys() & {"pre_close", "dividend", "split"})
    step = event_steps(rows, previous_closes(rows)) if has_events else np.full(count, np.nan)
    if "pre_close" in rows:  # Within a session, some vendors repeat the previous day's close on every bar.
        step[~changes(rows["symbol"], rows["date"])] = 1.0
    missed = np.zeros(count, bool)
    if not (column := next((name for name in ("adj_factor", "adj_close") if name in rows), None)):
        return step, np.full(count, FLOAT32_NOISE, np.float32), missed
    vendor, noise = factor_steps(rows, column)
    if "dividend" in rows or "split" in rows:
        missed = (vendor == 1) & (np.abs(step - 1) > 2 * noise + 1e-4)
    return np.where(np.isnan(vendor) | missed, step, vendor) if has_events else vendor, noise, missed


def reconciled(rows: Rows, step: Array, noise: Array) -> tuple[Array, Array]:
    """Where an adjusted close and the listed dividend plainly disagree, take the one that the price's fall is nearer.

    That happens when one is in pence and the other in pounds, or when a capital gain is counted twice. Returns the
    steps, and the rows on which the source is wrong.
    """
    wrong = np.zeros(len(step), bool)
    if "adj_close" not in rows or "dividend" not in rows or "adj_factor" in rows:
        return step, wrong
    paid = np.flatnonzero(
        (rows["dividend"] > 0) & (rows.get("split", 1.0) == 1) & (step > 1) & ~changes(rows["symbol"])
    )
    previous, vendor = rows["close"][paid - 1], np.log(step[paid])
    listed, fall = (
        np.log(event_steps({"dividend": rows["dividend"][paid]}, previous)),
        np.log(previous / price(rows, "open", paid)),
    )
    apart, ratio = np.abs(listed - vendor) - 2 * noise[paid], np.maximum(listed / vendor, vendor / listed)
    hundredfold = (ratio > 50) & (apart > 1e-3) & (np.minimum(listed, vendor) * 200 > np.maximum(listed, vendor))
    believed = (hundredfold | ((ratio > 1.25) & (apart > 0.02))) & (np.abs(fall - listed) < np.abs(fall - vendor))
    step = step.copy()
    step[paid[believed]], wrong[paid] = np.exp(listed[believed]), believed | hundredfold | np.isinf(listed)
    return step, wrong


def confirmed(rows: Rows, step: Array, previous_close: Array, follows: Array) -> tuple[Rows, Array, Array]:
    """Leave out the steps that the price plainly did not take, at the open or by the close.

    Only a bar that `follows` the previous session is judged, since a price may be anywhere after a halt. Returns
    the rows and steps without those actions, and which rows they were.
    """
    refused = np.isinf(step)
    judged = np.flatnonzero(follows & (np.abs(step - 1) > 0.08))
    size = np.log(step[judged])
    shown = np.fmax(*(np.log(previous_close[judged] / rows[name][judged]) / size for name in ("open", "close")))
    refused[judged] |= np.where(np.abs(size) > LARGE_STEP, shown < 0.5, (np.abs(size) > NOTABLE_STEP) & (shown < 0.25))
    if not refused.any():
        return rows, step, refused
    splits = {"split": np.where(refused, 1.0, rows["split"])} if "split" in rows else {}
    return rows | splits, np.where(refused, 1.0, step), refused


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
