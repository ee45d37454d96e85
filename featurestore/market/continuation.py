"""Joining new bars to stored ones that they do not overlap. The source's own rows say nothing about that step."""

from dataclasses import dataclass

import numpy as np

from featurestore.market import adjustment
from featurestore.market.calendars import Sessions
from featurestore.market.overlap import Overlap
from featurestore.market.raw import ACTIONS
from featurestore.market.series import NEW_LISTING_GAP
from featurestore.numeric.arrays import Array, Rows, take

Factor = tuple[np.datetime64, float]  # A stored bar's time, and the source's `adj_factor` on it.


@dataclass(frozen=True)
class Seams:
    """The new rows whose previous bar is a stored one that the source has not given again.

    Attributes
    ----------
    rows : numpy.ndarray
        Their positions among the new rows.
    step, split : numpy.ndarray
        What the source's actions make of the step from that stored bar; `step` is NaN where they cannot say.
    unconfirmed : numpy.ndarray of bool
        Where the price does not show the listed action, which is then left out.
    adjacent : numpy.ndarray of bool
        Where no session lies between the two bars.
    """

    rows: Array
    step: Array
    split: Array
    unconfirmed: Array
    adjacent: Array


def follows(overlap: Overlap) -> Array:
    """Which new rows come right after the previous new row once they are merged, so that their step is known."""
    return np.append(False, overlap.position[1:] == (overlap.position + overlap.matched)[:-1])


def lists_events(rows: Rows) -> bool:
    """Whether a source's steps come from the dividends and splits on each row alone."""
    return rows.keys().isdisjoint(("adj_close", "adj_factor", "pre_close")) and not rows.keys().isdisjoint(ACTIONS)


def seams(overlap: Overlap, sessions: Sessions, factor: Factor | None) -> Seams:
    """Work out the steps at the seams of new rows that are in the stored units."""
    stored, new = overlap.stored, overlap.new
    # A stored bar that opens the update keeps its step, unless its own listed events settle that.
    which = np.flatnonzero(~follows(overlap) & (overlap.position > 0) & (~overlap.matched | lists_events(new)))
    if not len(which):
        return Seams(which, np.ones(0), np.ones(0), np.zeros(0, bool), np.zeros(0, bool))
    rows, before = take(new, which), overlap.position[which] - 1
    previous = stored["close"][before]
    adjacent = rows["session"] - sessions.find(stored["date"][before]) <= 1
    step = adjustment.event_steps(rows, previous)
    if "pre_close" in rows:
        step[rows["date"] == stored["date"][before]] = 1.0
    if "adj_factor" in rows and factor is not None and (at := _row_at(stored, factor[0])) is not None:
        since = rows["adj_factor"] / factor[1] * stored["price_factor"][at] / stored["price_factor"][before]
        since[np.abs(since - 1) <= adjustment.FLOAT32_NOISE] = 1.0
        comparable = (stored["listing"][before] == stored["listing"][at]) & (since > 0)
        step = np.where(comparable & ((since != 1) | np.isnan(step) | ("pre_close" in rows)), since, step)
    rows, step, unconfirmed = adjustment.confirmed(rows, step, previous, adjacent)
    listed = rows["split"] if "split" in rows else np.ones(len(which))
    implied = adjustment.implied_splits(step, exact=False) if rows.keys() & {"pre_close", "adj_factor"} else 1.0
    return Seams(which, step, np.where(listed != 1, listed, implied), unconfirmed, adjacent)


def _row_at(stored: Rows, time: np.datetime64) -> int | None:
    at = int(stored["time"].searchsorted(time))
    return at if at < len(stored["time"]) and stored["time"][at] == time else None


def needs_overlap(overlap: Overlap, found: Seams, *, adjusted: bool) -> bool:
    """Whether rows that match no stored bar could hide an action, or a rescaling, where they meet the stored ones.

    Parameters
    ----------
    adjusted : bool
        Whether the source restates its history, so that its units can be known only from an overlap.
    """
    stored, new = overlap.stored, overlap.new
    backfill = overlap.position[0] == 0
    if adjusted or (backfill and bool(new.keys() & ACTIONS)):
        return True
    if "adj_factor" in new and np.isnan(found.step).any():
        return True
    # After a gap, a previous close that is not the stored one may be that of a bar which never came.
    if "pre_close" in new and "adj_factor" not in new and (~found.adjacent & (np.abs(found.step - 1) > 0)).any():
        return True
    if backfill:
        last = int(overlap.position.searchsorted(1)) - 1
        return looks_rescaled(new["close"][last], stored["open"][0], stored["close"][0])
    return False


def hides_a_split(overlap: Overlap, found: Seams) -> bool:
    """Whether the adjusted price moves by a split's ratio where new bars begin, and no overlap vouches for that."""
    new = overlap.new
    for row, step in zip(found.rows, np.nan_to_num(found.step, nan=1.0), strict=True):
        if not overlap.matched[row]:
            before = overlap.position[row] - 1
            recent = new["date"][row] - overlap.stored["date"][before] <= NEW_LISTING_GAP
            if recent and looks_rescaled(overlap.stored["close"][before] / step, new["open"][row], new["close"][row]):
                return True
    return False


def looks_rescaled(previous_close: float, opened: float, close: float) -> bool:
    """Whether a bar opens or closes at a common split ratio of the close before, and stays far from it."""
    moves = previous_close / np.array([close if np.isnan(opened) else opened, close])
    sizes = np.maximum(moves, 1 / moves)
    if sizes.min() < 1.4:
        return False
    return bool(sizes.min() > 8 or (np.abs(moves / adjustment.nearest_ratio(moves) - 1) < 0.06).any())
