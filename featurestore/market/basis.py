"""Whether a source's prices already allow for the actions that it lists. The moves of the price decide."""

from dataclasses import replace

import numpy as np

from featurestore.market.adjustment import LARGE_STEP, event_steps, factor_steps, implied_splits, previous_closes
from featurestore.market.continuation import looks_rescaled
from featurestore.market.conventions import Conventions
from featurestore.market.raw import PRICES, Basis, price
from featurestore.market.reading.numbers import tick
from featurestore.numeric.arrays import Array, Rows, changes, runs

# How much likelier, as a logarithm, one reading of the prices must be than the other before it is settled.
CONVINCING = 4.0
QUIETEST_NIGHT = 0.003
MISDATED_BARS = 3
UNSTEADY = 0.3


def shown_by_price(rows: Rows, step: Array) -> bool | None:
    """Whether the price falls by these steps where they occur, or None if the rows cannot tell.

    Each overnight move is compared with the step and with no move at all, against the size of ordinary nights.
    """
    if not len(events := np.flatnonzero(np.abs(np.log(step)) > 1e-3)):
        return None
    previous = previous_closes(rows)
    sample = slice(None, None, max(1, len(step) // 20_000))
    nights = np.abs(np.log(previous[sample] / price(rows, "open", sample)))
    spread = max(1.5 * float(np.median(np.nan_to_num(nights))), QUIETEST_NIGHT)
    size, fall = np.log(step[events]), np.log(previous[events] / price(rows, "open", events))
    # Moves have heavy tails, so each is scored by a t distribution with three degrees of freedom.
    score = 2 * np.nansum(np.log((3 + (fall / spread) ** 2) / (3 + ((fall - size) / spread) ** 2)))
    return None if abs(score) < CONVINCING else bool(score > 0)


def settle_actions(rows: Rows, settled: Conventions) -> Conventions:
    """Decide what is still open about the factor, the dividends and the previous close of sorted, usable rows."""
    if "split" in rows:
        settled = _divided_out(rows, np.flatnonzero((rows["split"] != 1) & ~changes(rows["symbol"])), settled)[1]
    in_prices, ignored, rebased = dict(settled.in_prices), settled.ignored, settled.rebased
    if "pre_close" in rows and "pre_close" not in ignored and settled.basis == "unknown":
        steps = event_steps(rows, previous_closes(rows))
        steps = steps[changes(rows["symbol"], rows["date"]) & ~np.isnan(steps)]
        ignored += ("pre_close",) * bool((steps != 1).sum() > max(UNSTEADY * len(steps), 2))
    if "adj_factor" in rows:
        step = factor_steps(rows, "adj_factor")[0]
        # A factor that was taken to be in the prices is applied after all once a price shows one of its steps.
        if in_prices.get("adj_factor", True) and (shown := shown_by_price(rows, step)) is not None:
            in_prices["adj_factor"] = not shown
        elif "adj_factor" not in in_prices and "pre_close" in rows and (stepping := np.abs(step - 1) > 5e-3).any():
            # A traded previous close is the ex-rights price, so one that equals the last close has been adjusted.
            own_steps = event_steps(rows, previous_closes(rows))[stepping]
            in_prices["adj_factor"] = bool((np.abs(own_steps - 1) < np.abs(own_steps - step[stepping])).mean() > 0.5)
        newest = rows["adj_factor"][np.roll(changes(rows["symbol"]), -1)]
        rebased |= bool((newest == 1).mean() > 0.5 and (step > 1.001).any() and _rises_to_one(rows))
    elif "dividend" in rows and not rows.keys() & {"adj_close", "pre_close"} and "dividend" not in in_prices:
        step = event_steps({"dividend": rows["dividend"]}, previous_closes(rows))
        # One large dividend that the price ignores is a wrong dividend, and says nothing about the others.
        step[(np.log(step) > LARGE_STEP / 2) | (rows.get("split", 1.0) != 1)] = 1.0
        if (step > 1).sum() >= 3 and (shown := shown_by_price(rows, step)) is not None:
            in_prices["dividend"] = not shown
    return replace(settled, in_prices=in_prices, ignored=ignored, rebased=rebased)


def _rises_to_one(rows: Rows) -> bool:
    """Whether the symbols whose factor ever changes mostly end at 1. The others may simply have had no action."""
    ends = [rows["adj_factor"][run][[0, -1]] for run in runs(rows["symbol"])]
    return bool(np.mean([last == 1 for first, last in ends if first != last] or [0]) > 0.5)


def is_adjusted(settled: Conventions) -> bool:
    """Whether the prices already allow for dividends, as the numbers say or, failing that, the headers."""
    claimed = settled.layout.basis == "adjusted" and settled.in_prices.get("split", True)
    return settled.in_prices.get("adj_factor", settled.in_prices.get("dividend", claimed))


def applicable_actions(rows: Rows, settled: Conventions) -> Rows:
    """The rows without the columns of actions that are ignored, or that the prices already allow for."""
    done = ("adj_factor", "adj_close", "pre_close", "dividend") if is_adjusted(settled) else ()
    return {name: values for name, values in rows.items() if name not in (*done, *settled.ignored)}


def unsteady_factors(rows: Rows, step: Array, noise: Array) -> Array:
    """The rows of the symbols whose factor steps on too many bars for splits and dividends."""
    if not rows.keys() & {"adj_factor", "adj_close"}:
        return np.zeros(len(step), bool)
    stepping = np.flatnonzero((step != 1) & (rows.get("dividend", 0) == 0) & (rows.get("split", 1) == 1))
    rounding = 0 if "adj_factor" in rows else 2 * tick(rows["close"]) / rows["close"][stepping]
    stepping = stepping[np.abs(step[stepping] - 1) > 2 * noise[stepping] + rounding + 1e-3]
    sizes = np.bincount(rows["symbol"])
    counts = np.bincount(rows["symbol"][stepping], minlength=len(sizes))
    return (counts > np.maximum(UNSTEADY * sizes, 3))[rows["symbol"]]


def misfit_actions(rows: Rows, step: Array, judged: Array) -> Array:
    """Each symbol's rows from a `judged` action that leaves the adjusted price jumping by a split's ratio.

    The price then shows an action of another size than the source lists, and neither of them can be trusted.
    """
    misfit = np.zeros(len(step), bool)
    for row in np.flatnonzero(judged & ~changes(rows["symbol"])):
        if looks_rescaled(
            rows["close"][row - 1] / np.nan_to_num(step[row], nan=1.0), rows["open"][row], rows["close"][row]
        ):
            misfit[row : rows["symbol"].searchsorted(rows["symbol"][row], side="right")] = True
    return misfit


def redate_splits(rows: Rows) -> tuple[Rows, Array]:
    """Move a listed split that the price shows a few bars earlier or later, and drop one that is listed twice.

    Also returns the rows that gain a split.
    """
    moved = np.zeros(len(rows["close"]), bool)
    if "split" not in rows:
        return rows, moved
    split, previous = rows["split"].copy(), previous_closes(rows)
    for row in np.flatnonzero(np.abs(np.log(split)) > np.log(1.4)).tolist():
        near = np.arange(max(row - MISDATED_BARS, 0), min(row + MISDATED_BARS + 1, len(split)))
        near = near[(rows["symbol"][near] == rows["symbol"][row]) & (near != row)]
        if (split[near] == split[row]).any() and abs(
            np.log(previous[row] / price(rows, "open", np.array([row]))[0])
        ) < 0.1:
            split[row] = 1.0
            continue
        near = near[split[near] == 1]
        misses = np.nan_to_num(np.abs(np.log(previous[near] / price(rows, "open", near) / split[row])), nan=np.inf)
        if len(near) and misses.min() < 0.1 and abs(np.log(previous[row] / rows["open"][row])) < 0.1:
            shown = near[misses.argmin()]
            split[shown], split[row], moved[shown] = split[row], 1.0, True
    return rows | {"split": split}, moved


def undo_splits(rows: Rows, settled: Conventions) -> Rows:
    """Put prices back as traded where the source has divided a listed split out of the earlier ones.

    A large split is judged by itself, since a vendor that adjusts for splits sometimes misses one. A small one
    follows the source's habit. Adjusted prices stay adjusted, so there such a split is simply dropped.
    """
    if "split" not in rows:
        return rows
    divided = _divided_out(rows, np.flatnonzero((rows["split"] != 1) & ~changes(rows["symbol"])), settled)[0]
    if is_adjusted(settled):
        split = rows["split"].copy()
        split[divided] = 1.0
        return rows | {"split": split}
    return _multiplied_back(rows, divided)


def undo_later_splits(rows: Rows, wanted: Array, settled: Conventions) -> Rows:
    """Undo the splits that a source has divided out, and that are listed on rows which are not `wanted`.

    Such a split lies after `--end`, or on today's unfinished bar, and is in the earlier prices all the same.
    """
    if "split" not in rows or is_adjusted(settled):
        return rows
    events = np.flatnonzero((rows["split"] != 1) & ~wanted & ~changes(rows["symbol"]))
    return _multiplied_back(rows, _divided_out(rows, events, settled)[0])


def _divided_out(rows: Rows, events: Array, settled: Conventions) -> tuple[Array, Conventions]:
    """Those of the listed splits that the earlier prices already allow for, and what that settles."""
    size = np.log(rows["split"][events])
    fall = np.log(rows["close"][events - 1] / np.sqrt(price(rows, "open", events) * rows["close"][events]))
    unmoved, large = ~(np.abs(fall) > np.abs(fall - size)), np.abs(size) > LARGE_STEP
    claimed = "adjusted" if is_adjusted(settled) else settled.layout.basis
    usually = settled.in_prices.get("split", claimed in ("split-adjusted", "adjusted"))
    if "split" not in settled.in_prices and claimed in ("unknown", "adjusted") and large.any():
        usually = bool(unmoved[large].mean() >= 0.5)
        settled = replace(settled, in_prices={**settled.in_prices, "split": usually})
    elif "split" not in settled.in_prices and claimed == "unknown" and len(events):
        usually = bool(unmoved.mean() > 0.5)
    # One split that a vendor missed must not make all its later ones count as wrong.
    doubtful = claimed == "adjusted" or "adj_close" in rows
    misfit = np.abs(fall) > np.log(1.8)
    return events[np.where(large, unmoved & ~misfit & (usually or doubtful), usually)], settled


def _multiplied_back(rows: Rows, splits: Array) -> Rows:
    if not len(splits):
        return rows
    later = np.ones(len(rows["split"]))
    for row in splits:
        later[rows["symbol"].searchsorted(rows["symbol"][row]) : row] *= rows["split"][row]
    prices = {name: rows[name] * later for name in (*PRICES, "dividend", "pre_close") if name in rows}
    # The source rounded after it divided, so these values differ a little from one export to the next.
    rounding = {
        "price_rounding": np.where(later != 1, tick(rows["close"]) * np.maximum(later, 1), 0),
        "volume_rounding": np.where(later != 1, np.maximum(1 / later, 1), 0),
    }
    return rows | prices | rounding | {"volume": rows["volume"] / later}


def price_basis(rows: Rows, step: Array, settled: Conventions) -> Basis:
    """The basis of the prices once listed splits are undone. A basis that is already settled stays."""
    if is_adjusted(settled):
        return "adjusted"
    claimed = settled.layout.basis
    if claimed == "split-adjusted":  # A service lists its splits up to today, so all of them have been undone.
        return "traded" if "split" in rows else claimed
    if "split" in settled.in_prices:  # A file stops at its last row, so later splits may remain in its prices.
        return "split-adjusted" if settled.in_prices["split"] else "traded"
    if settled.basis != "unknown" or claimed == "traded":
        return "traded" if claimed == "traded" else settled.basis
    if "adj_close" not in rows:
        return "traded" if "adj_factor" in rows or (np.abs(step - 1) > 0.002).any() else "unknown"
    # Split-adjusted prices have large steps too, at spin-offs, but those are seldom round ratios.
    if (large := (step > 1.19) | (step < 0.84)).any():
        return "traded" if (implied_splits(step[large], exact=True) != 1).mean() >= 0.5 else "split-adjusted"
    return "split-adjusted" if (np.abs(step - 1) > 0).any() else "unknown"
