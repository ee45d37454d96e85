"""Joining one symbol's new bars to its stored ones: appends, backfills, corrections and rescaled history.

`merge` takes four steps. It matches the overlap, and decides in which units the new rows are (overlap.py). It works
out the steps at which new rows meet stored ones (continuation.py). It finds the values that differ, less those that
repeat what another source has corrected (corrections.py). Then it applies the changes, and inserts the new bars.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from featurestore.market import continuation, corrections
from featurestore.market.calendars import Sessions
from featurestore.market.continuation import Factor, Seams
from featurestore.market.overlap import FEW, SAME, Overlap, Scale, Verdict, classify, quantity_scale
from featurestore.market.raw import PRICES, VALUES, kept_columns, price
from featurestore.market.series import STORED, Halts, as_stored, is_break, with_factors, with_listings
from featurestore.numeric.arrays import Array, Rows, concat, take


@dataclass(frozen=True)
class Background:
    """What is known about a symbol's new rows, beside their values.

    Attributes
    ----------
    traded, adjusted : bool
        Whether the source's prices are known to be as traded, or known to be restated at each action.
    scales : sequence of Scale
        The units that the rows may be in. The first is the source's own, as it was last seen.
    factor : tuple or None
        The source's last `adj_factor` for the symbol, with its bar's time.
    replaced : Rows or None
        The values that other sources have corrected, and that this one may not bring back.
    listed : numpy.datetime64 or None
        When the ticker's present holder began to trade, if the source says.
    trusted : bool
        Whether the rows need no overlap to vouch for them, as stored ones do not.
    rate : bool
        Whether the values are no prices. Any difference is then a correction, and no jump is suspect.
    halts : callable
        Gives the dates on which sources have reported the symbol as halted.
    continued : bool
        Whether the stored rows are only the end of the history. They must then begin before the new rows, and no
        later than the bar of `factor`.
    """

    sessions: Sessions
    traded: bool = False
    adjusted: bool = False
    scales: Sequence[Scale] = (Scale(),)
    factor: Factor | None = None
    replaced: Rows | None = None
    listed: np.datetime64 | None = None
    trusted: bool = False
    rate: bool = False
    halts: Halts = lambda: np.array([], "M8[D]")
    continued: bool = False


@dataclass(frozen=True)
class Merged:
    """The result for one symbol.

    Attributes
    ----------
    rows : Rows
        The stored rows that were given, with the new ones.
    since : numpy.datetime64 or None
        The date of the first bar that differs from the stored ones, or None if none does.
    held_back : str or None
        The ledger's reason why none of the new rows was used.
    scale : Scale
        The units of the source's newest rows. `rescaled` says that they have just changed.
    added, corrected : int
        How many bars are new, and how many stored ones have changed.
    replaced : Rows or None
        The old values of the corrected bars, with NaN for those that stay.
    unconfirmed : sequence of int
        The new rows whose listed action was left out, because the price does not show it.
    """

    rows: Rows
    since: np.datetime64 | None = None
    held_back: str | None = None
    scale: Scale = field(default_factory=Scale)
    rescaled: bool = False
    added: int = 0
    corrected: int = 0
    replaced: Rows | None = None
    unconfirmed: Sequence[int] = ()


def merge(stored: Rows | None, new: Rows, background: Background) -> Merged:
    """Lay one symbol's screened rows over its stored ones, which are left as they are."""
    if stored is None:
        return Merged(
            with_factors(with_listings(as_stored(new), new["date"], background.halts)),
            new["date"][0],
            added=len(new["time"]),
        )
    overlap = Overlap.of(stored, new)
    known = Scale() if background.rate else _adjusted_since(overlap) or _nearest_scale(overlap, background.scales)
    verdict = Verdict(known.price)
    if overlap.matched.any() and not background.rate:
        verdict = classify(
            _without_old_errors(overlap, known, background),
            known,
            traded=background.traded,
            adjusted=background.adjusted,
        )
    if verdict.doubt:
        return Merged(stored, held_back=verdict.doubt, scale=known)
    overlap, scale, slack = _in_stored_units(overlap, known, verdict)

    seams = continuation.seams(overlap, background.sessions, background.factor)
    new_listing = background.listed is not None and background.listed > stored["date"][-1]
    vouched_for = overlap.matched.any() or background.trusted or background.rate or new_listing
    if not (vouched_for or _stands_apart(stored, new, background.halts)) and (
        continuation.needs_overlap(overlap, seams, adjusted=background.adjusted)
        or continuation.hides_a_split(overlap, seams)
    ):
        return Merged(stored, held_back="no overlap", scale=known)

    steps = _steps(overlap, seams)
    changed = _changed_values(overlap, slack, background.replaced) | _changed_steps(overlap, steps, background.replaced)
    corrected = np.logical_or.reduce(list(changed.values()))
    differs = ~overlap.matched
    differs[overlap.matched] = corrected
    if not differs.any():
        return Merged(stored, scale=scale, rescaled=verdict.rescaled)
    rows = _with_new_bars(
        _corrected(overlap, steps, changed), overlap, steps, background.listed if new_listing else None
    )
    return Merged(
        with_factors(
            with_listings(rows, new["date"][~overlap.matched], background.halts), continued=background.continued
        ),
        new["date"][differs.argmax()],
        scale=scale,
        rescaled=verdict.rescaled,
        added=int((~overlap.matched).sum()),
        corrected=int(corrected.sum()),
        replaced=_old_values(overlap, changed, corrected) if corrected.any() else None,
        unconfirmed=seams.rows[seams.unconfirmed].tolist(),
    )


def _stands_apart(stored: Rows, new: Rows, halts: Halts) -> bool:
    """Whether the new rows are another listing than the stored ones, and so continue nothing."""
    return is_break(stored["date"][-1], new["date"][0], halts) or is_break(new["date"][-1], stored["date"][0], halts)


def _old_values(overlap: Overlap, changed: dict[str, Array], corrected: Array) -> Rows:
    """The `corrected` rows' times and the values that they had, with NaN for those that stay."""
    at = overlap.at[corrected]
    old = {name: np.where(which[corrected], overlap.stored[name][at], np.nan) for name, which in changed.items()}
    return {"time": overlap.stored["time"][at], **old}


def _adjusted_since(overlap: Overlap) -> Scale | None:
    """The units of a few old rows that their source has adjusted for the stored actions after them, if it has."""
    stored = overlap.stored
    if not overlap.matched.all() or len(overlap.at) > FEW:
        return None
    shares = float(stored["volume_factor"][overlap.at[-1]] / stored["volume_factor"][-1])
    for ratio in (shares, float(stored["price_factor"][-1] / stored["price_factor"][overlap.at[-1]])):
        if ratio != 1 and (overlap.agreeing(ratio) >= 3).all() and (overlap.agreeing(1.0) < 2).all():
            return Scale(ratio, 1 / shares)
    return None


def _nearest_scale(overlap: Overlap, scales: Sequence[Scale]) -> Scale:
    """Of the units that the rows may be in, those that come closest to the stored prices."""
    if len(scales) == 1:
        return scales[0]
    nearby = overlap.stored["close"].take(overlap.position - ~overlap.matched, mode="clip")
    ratio = np.median(overlap.ratios) if overlap.matched.any() else nearby[0] / price(overlap.new, "open")[0]
    # Without an overlap, a day's move hides any small difference in scale.
    margin = 0 if overlap.matched.any() else 0.1
    nearest = min(scales, key=lambda scale: abs(np.log(ratio / scale.price)))
    return nearest if abs(np.log(ratio / nearest.price)) + margin < abs(np.log(ratio / scales[0].price)) else scales[0]


def _without_old_errors(overlap: Overlap, known: Scale, background: Background) -> Overlap:
    """The overlap with the stored price wherever the source repeats one that was corrected."""
    if background.replaced is None:
        return overlap
    new, rows = dict(overlap.new), np.flatnonzero(overlap.matched)
    for name in PRICES:
        old, given = overlap.pair(name)
        slack = SAME * old + overlap.widened("price") if known.price == 1 else overlap.slack(known.price)
        again = corrections.repeats(background.replaced, name, new["time"][rows], given * known.price, slack)
        new[name] = new[name].copy()
        new[name][rows[again]] = old[again] / known.price
    return Overlap(overlap.stored, new, overlap.position, overlap.matched)


def _in_stored_units(overlap: Overlap, known: Scale, verdict: Verdict) -> tuple[Overlap, Scale, dict[str, Array]]:
    """Rescale the new rows. Also returns the scale of the last one, and the rounding that rescaling adds by column."""
    volume, amount = (quantity_scale(overlap, name, known, verdict) for name in ("volume", "amount"))
    if isinstance(verdict.price, float) and verdict.price == volume == amount == 1:
        return overlap, Scale(), {}
    new = dict(overlap.new)
    slack: dict[str, Array] = {}
    scales = {"price": verdict.price, "volume": volume, "amount": amount}
    # A row that matches no stored bar has the scale of the last one before it that does.
    nearest = (np.cumsum(overlap.matched) - 1).clip(min=0)
    for kind, scale in scales.items():
        if np.ndim(scale) or scale != 1:
            names = (*PRICES, "dividend", "pre_close") if kind == "price" else (kind,)
            by_row = scale[nearest] if isinstance(scale, np.ndarray) else scale
            new |= {name: new[name] * by_row for name in names if name in new}
            rounding = overlap.slack(scale) if kind == "price" else 1e-3 * overlap.pair(kind)[0] + scale
            slack |= dict.fromkeys(names, rounding)
    if isinstance(verdict.price, np.ndarray):  # The source has divided stored actions out, so it knows no steps.
        new["adjustment"] = np.where(overlap.matched, np.nan, new["adjustment"])
    last = Scale(**{kind: float(np.ravel(scale)[-1]) for kind, scale in scales.items()})
    return Overlap(overlap.stored, new, overlap.position, overlap.matched), last, slack


def _steps(overlap: Overlap, seams: Seams) -> Rows:
    """Each new row's `adjustment` and `split` from the bar that will precede it; NaN where the source cannot say."""
    new, stored = overlap.new, overlap.stored
    step = np.where(continuation.follows(overlap), new["adjustment"], np.nan)
    split = new["split"].copy() if "split" in new else np.ones(len(step))
    known = ~overlap.matched[seams.rows] | seams.adjacent
    step[seams.rows[known]], split[seams.rows[known]] = seams.step[known], seams.split[known]
    if continuation.lists_events(new) and len(listed := new.keys() & {"dividend", "split"}) == 1:
        # A source that lists one kind of action says nothing about the other.
        old_step, old_split = stored["adjustment"][overlap.at], stored["split"][overlap.at]
        step[overlap.matched] *= old_split if "dividend" in listed else old_step / old_split
        split[overlap.matched] = old_split if "dividend" in listed else split[overlap.matched]
    return {"adjustment": step, "split": split}


def _changed_values(overlap: Overlap, slack: dict[str, Array], replaced: Rows | None) -> dict[str, Array]:
    """By column, the matched rows whose value is to be corrected. A blank is no claim."""
    changed, times = {}, overlap.new["time"][overlap.matched]
    for name in (*VALUES, *kept_columns(overlap.new)):
        old, given = overlap.pair(name)
        changed[name] = (old != given) & (given == given)
        if not changed[name].any():
            continue
        tolerance = SAME * np.abs(given) + slack.get(name, 0) + overlap.widened("price" if name in PRICES else name)
        changed[name] &= ~(np.abs(old - given) <= tolerance)
        changed[name] &= ~corrections.repeats(replaced, name, times, given, tolerance)
    if "unterminated" in overlap.new:
        for row in np.flatnonzero(overlap.new["unterminated"][overlap.matched]):
            differing = [name for name in changed if changed[name][row]]
            if len(differing) == 1 and _is_cut(*(values[row] for values in overlap.pair(differing[0]))):
                changed[differing[0]][row] = False
    return changed


def _is_cut(whole: float, given: float) -> bool:
    """Whether a number could be the first digits of another."""
    first, second = (f"{value:.9e}".partition("e")[0].rstrip("0") for value in (whole, given))
    return given < whole and first.startswith(second)


def _changed_steps(overlap: Overlap, steps: Rows, replaced: Rows | None) -> dict[str, Array]:
    """The matched rows whose step the source now gives otherwise."""
    step, noise = steps["adjustment"][overlap.matched], 2 * overlap.new["noise"][overlap.matched]
    changed = np.abs(step / overlap.stored["adjustment"][overlap.at] - 1) > noise
    if changed.any():
        changed &= ~corrections.repeats(replaced, "adjustment", overlap.new["time"][overlap.matched], step, noise)
    return {"adjustment": changed}


def _corrected(overlap: Overlap, steps: Rows, changed: dict[str, Array]) -> Rows:
    """The stored rows with the changed values put in."""
    rows, given = {name: overlap.stored[name] for name in (*STORED, *kept_columns(overlap.stored))}, overlap.new | steps
    for name, which in (changed | {"split": changed["adjustment"]}).items():
        if which.any():
            rows[name] = rows[name].copy()
            rows[name][overlap.at[which]] = given[name][overlap.matched][which]
    return rows


def _with_new_bars(rows: Rows, overlap: Overlap, steps: Rows, relisted: np.datetime64 | None) -> Rows:
    """Insert the unmatched rows. From the date `relisted`, they are another company's."""
    if overlap.matched.all():
        return rows
    unmatched, count = ~overlap.matched, len(rows["time"])
    position, fresh = overlap.position[unmatched], as_stored(take(overlap.new | steps, unmatched))
    fresh["listing"] = rows["listing"].take(position - 1, mode="clip")
    if relisted is not None:
        fresh["listing"] += fresh["date"] >= relisted
    joined = concat([rows, fresh])
    if (position == count).all():
        return joined
    # The stored bar after an inserted one may hold that one's action, unless the source has just restated its step.
    restated = overlap.at[~np.isnan(steps["adjustment"][overlap.matched])]
    for row in np.flatnonzero((position > 0) & (position < count) & (fresh["adjustment"] != 1)):
        later, step = position[row], fresh["adjustment"][row]
        if later not in restated and abs(np.log(joined["adjustment"][later] / step)) < abs(np.log(step)) / 2:
            rest = joined["adjustment"][later] / step
            joined["adjustment"][later] = rest if abs(rest - 1) > SAME else 1.0
            joined["split"][later] /= fresh["split"][row]
    return take(joined, np.argsort(joined["time"], kind="stable"))
