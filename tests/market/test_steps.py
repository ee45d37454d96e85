"""The steps of ingest, each by itself."""

import numpy as np
import pytest

from featurestore.market import calendars, series, units
from featurestore.market.continuation import looks_rescaled
from featurestore.market.ledger import first_reasons
from featurestore.market.merging import Background, merge
from featurestore.market.overlap import Overlap, Scale, classify
from featurestore.market.raw import PRICES
from featurestore.numeric.arrays import take

SESSIONS = calendars.sessions("weekdays", np.datetime64("2024-02-01"), np.datetime64("2024-03-01"))


def rows(first, scales, volume=100.0):
    """Rising bars from the session `first`, each with its prices multiplied by one of `scales`."""
    session = np.arange(first, first + len(scales))
    close = (50.0 + session) * scales
    prices = {name: close * ratio for name, ratio in zip(PRICES, (0.99, 1.02, 0.97, 1), strict=True)}
    blank = np.full(len(session), np.nan)
    return prices | {
        **{"time": SESSIONS.close[session], "date": SESSIONS.date[session], "session": session},
        **{"volume": np.full(len(session), volume), "amount": blank, "adjustment": blank, "noise": blank},
    }


def stored(scales=(1,) * 20):
    return series.with_factors(series.as_stored(rows(0, scales)))


def test_an_overlap_matches_rows_by_time():
    overlap = Overlap.of(take(stored(), np.array([0, 1, 3])), rows(1, [1] * 4))
    assert (overlap.matched.tolist(), overlap.position.tolist()) == ([True, False, True, False], [1, 2, 2, 3])


@pytest.mark.parametrize(
    ("new", "traded", "expected"),
    [
        (rows(17, [0.5] * 5), False, 2),
        (rows(18, [0.98] * 3), False, 1 / 0.98),
        (rows(10, [0.98] * 7 + [1] * 4), False, 1 / 0.98),  # The vendor has adjusted for a dividend late.
        (rows(19, [0.5, 0.5], volume=200), False, 2),  # The volume confirms the split.
        (rows(19, [0.5, 0.5]), False, "short overlap"),
        (rows(19, [1.02, 1]), False, "short overlap"),
        (rows(19, [1.02, 1]), True, 1),
        (rows(18, [1, 1.02, 1]), False, 1),
        (rows(17, [1, 1.02, 1.02, 1]), False, 1),
        (rows(19, [1.02]), False, 1),
        (rows(5, [1.02, 1.02]), False, "short overlap"),
        (rows(5, [1, 100, 1]), False, "conflict"),
    ],
)
def test_a_difference_is_a_rescaling_a_correction_or_in_doubt(new, traded, expected):
    verdict = classify(Overlap.of(stored(), new), Scale(), traded=traded)
    assert verdict.doubt == expected if isinstance(expected, str) else verdict.price == pytest.approx(expected)
    assert bool(verdict.doubt) == isinstance(expected, str)


def test_one_flat_bar_is_no_evidence_of_a_rescaling():
    old, new = stored(), rows(19, [1.02, 1])
    for name in PRICES:
        old[name][19], new[name][0] = 69, 70
    assert classify(Overlap.of(old, new), Scale(), traded=False).doubt == "short overlap"


def test_an_adjusted_source_continues_traded_bars():
    traded = series.as_stored(rows(0, [2] * 10 + [1] * 10))
    traded["adjustment"][10] = traded["split"][10] = 2
    merged = merge(series.with_factors(traded), rows(0, [1] * 22), Background(SESSIONS))
    assert (merged.added, merged.corrected, merged.rows["close"][[0, 21]].tolist()) == (2, 0, [100, 71])
    assert merged.rows["price_factor"][-1] == 2


def test_merging_leaves_its_inputs_as_they_are():
    old, new = stored(), rows(18, [1, 1.02, 1])
    for values in (*old.values(), *new.values()):
        values.flags.writeable = False
    merged = merge(old, new, Background(SESSIONS))
    assert merged.rows["close"][18:].tolist() == [68, 69 * 1.02, 70]
    assert (merged.replaced["close"].tolist(), merged.since) == ([69], SESSIONS.date[19])


def test_the_step_of_a_dropped_bar_moves_to_the_next():
    bars = stored()
    bars["adjustment"][[2, 5]] = 3, 2
    assert series.only(bars, np.isin(np.arange(20), [3, 4, 7]))["price_factor"].tolist() == [1, 1, 2]


def test_a_row_takes_its_first_reason():
    reasons, usable = first_reasons({"a": np.array([1, 0, 0], bool), "b": np.array([1, 1, 0], bool)})
    assert (reasons["b"].tolist(), usable.tolist()) == ([False, True, False], [False, False, True])


def test_an_average_price_outside_the_bar_proves_no_unit():
    bars = rows(0, [1, 1, 1]) | {"amount": np.array([5000, 5100 * 100, 5200 * 3.0])}
    np.testing.assert_array_equal(units.powers_of_ten(bars), [0, 2, np.nan])


@pytest.mark.parametrize(
    ("opened", "close", "expected"), [(50.5, 48, True), (1000, 990, True), (55, 55, False), (99, 50, False)]
)
def test_only_a_gap_at_a_splits_ratio_looks_like_a_rescaling(opened, close, expected):
    assert looks_rescaled(100, opened, close) == expected
