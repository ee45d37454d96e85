"""The numbers check what headers and vendors claim: units, factors, splits, dividends and halts."""

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from support import PRICES, market, sessions, table

BARS = market(["AAA"], 60)


def build(bars, **settings):
    return fs.build(universe="all", source=bars, pipelines=[], **settings)


def steady(closes, symbol="AAA", **columns):
    """Bars that open at their close."""
    close = np.array(closes, float)
    prices = {"open": close, "high": close * 1.01, "low": close * 0.99, "close": close, "volume": 500.0}
    return pd.DataFrame({"symbol": symbol, "date": sessions(len(close), "2024-03-04"), **prices, **columns})


def adjusted(snapshot):
    return table(snapshot, "adjusted_bars").close.round(6).tolist()


def faults(snapshot):
    return snapshot.sql("SELECT fault, day(date) AS day FROM faults").to_numpy().tolist()


@pytest.mark.parametrize(
    ("headers", "shares", "currency"),
    [
        ({}, 100, 1),
        ({}, 1000, 1),
        ({}, 100, 1000),
        ({}, 1, 1e5),
        ({"date": "trade_date", "volume": "vol"}, 1, 1),
        ({"volume": "成交量(手)", "amount": "成交额(百万)"}, 100, 1e6),
        ({"volume": "成交量(手)", "amount": "成交额(元)"}, 1, 1),
    ],
)
def test_amount_over_volume_gives_the_units(headers, shares, currency):
    written = BARS.assign(volume=BARS.volume / shares, amount=BARS.volume * BARS.close / currency)
    stored = table(build(written.rename(columns=headers)))
    np.testing.assert_allclose(stored[["volume", "amount"]], np.c_[BARS.volume, BARS.volume * BARS.close])


def test_adjusted_prices_show_their_units_at_the_end_of_their_history():
    bars = BARS.assign(volume=BARS.volume / 100, amount=BARS.volume * BARS.close)
    bars.loc[:49, PRICES] *= 0.8
    assert table(build(bars)).volume.tolist() == BARS.volume.tolist()


def test_a_row_in_another_unit_is_converted():
    snapshot = build(steady([10] * 5, volume=[5e4, 5e4, 500, 5e4, 5e4], amount=[5e5, 5e5, 5e5, 5e5, 50]))
    assert table(snapshot)[["volume", "amount"]].to_numpy().tolist() == [[5e4, 5e5]] * 5
    assert faults(snapshot) == [["volume unit", 6], ["volume unit", 8]]


def test_prices_that_already_allow_for_their_factor_are_not_adjusted_twice():
    snapshot = build(steady([10] * 5, pre_close=10.0, adj_factor=[3, 3, 3.9, 3.9, 3.9]))
    assert (adjusted(snapshot), snapshot.manifest.market["basis"]) == ([10] * 5, "adjusted")


@pytest.mark.parametrize("falls", [True, False])
def test_small_dividends_together_show_whether_the_prices_allow_for_them(falls):
    dividend = np.where(np.arange(60) % 6 == 5, 0.01, 0)
    close = 100 * np.cumprod(1 - dividend * falls)
    bars = steady(close, dividend=dividend * np.append(100, close[:-1]))
    assert adjusted(build(bars)) == [100] * 60


def test_a_previous_close_that_steps_on_every_row_is_not_used():
    snapshot = build(BARS.assign(pre_close=(BARS.close.shift() * 1.7).round(2)))
    assert adjusted(snapshot) == BARS.close.tolist()
    assert "unused: pre_close" in snapshot.report.sources[-1]


def test_a_factor_that_steps_on_every_row_is_refused():
    with pytest.raises(fs.FeaturestoreError, match="steps on most rows"):
        build(BARS.assign(adj_factor=BARS.close / BARS.open))


@pytest.mark.parametrize(
    ("columns", "closes", "fault"),
    [
        ({"dividend": [0, 0, 3.5, 0, 0], "adj_close": [2.5, 2.5, 6, 6, 6]}, [6] * 5, ["unconfirmed action", 6]),
        ({"dividend": [0, 0, 700, 0, 0]}, [6] * 5, ["unconfirmed action", 6]),
        ({"split": [1, 2, 1, 1, 1]}, [6, 6, 3, 3, 3], ["missed split", 6]),
        (
            {"split": [1, 1, 1.25, 1, 1], "adj_close": [6, 6, 4.8, 4.8, 4.8]},
            [6, 6, 4.8, 4.8, 4.8],
            ["missed adjustment", 6],
        ),
        (
            {"dividend": [0, 0, 0.3, 0, 0], "adj_close": [5.997, 5.997, 5.7, 5.7, 5.7]},
            [6, 6, 5.7, 5.7, 5.7],
            ["inconsistent dividend", 6],
        ),
    ],
)
def test_the_price_decides_about_a_listed_action(columns, closes, fault):
    snapshot = build(steady(closes, **columns))
    assert (adjusted(snapshot), faults(snapshot)) == ([6] * 5, [fault])
    assert snapshot.check_data().serious.any()


def test_a_split_is_applied_although_the_headers_say_that_the_prices_are_adjusted():
    assert adjusted(build(steady([8, 8, 4, 4], **{"Dividends": 0.0, "Stock Splits": [0, 0, 2, 0]}))) == [8] * 4


def test_a_history_that_passes_through_zero_is_held_back():
    bars = pd.concat([steady([-0.2, -0.1, 0.05, 0.15, 0.25], "BBB"), steady([5] * 5)])
    with pytest.raises(fs.IncompleteBuild, match="5 rows of BBB from 2024-03-04: prices are negative"):
        build(bars)
    assert set(table(fs.load()).symbol) == {"AAA"}


def flat(bars, rows):
    bars.loc[rows, ["open", "high", "low", "volume"]] = np.c_[np.tile(bars.close[rows], (3, 1)).T, np.zeros(len(rows))]
    return bars


def test_a_flat_bar_with_no_volume_is_a_halt_and_its_split_waits_for_the_next_bar():
    bars = flat(steady([8, 8, 8, 4, 4], split=[1, 1, 2, 1, 1]), [2])
    for rows in (slice(2), slice(2, 3), slice(3, 5)):
        snapshot = build(bars[rows])
    assert (adjusted(snapshot), faults(snapshot)) == ([8] * 4, [["halt", 6]])
    assert table(snapshot).equals(table(build(bars, name="fresh")))


def test_a_fund_and_an_indexs_early_closes_have_no_halts():
    fund, index = flat(steady([5, 5, 5, 6], "FUND"), range(4)), flat(steady(np.arange(100, 110), "^GSPC"), range(8))
    assert len(table(build(pd.concat([fund, index])))) == 14


def test_one_day_files_keep_the_step_of_a_factor():
    bars = steady([13, 13, 10, 10], adj_factor=[4, 4, 5.2, 5.2])
    for rows in (slice(2), slice(2, 3), slice(3, 4)):
        snapshot = build(bars[rows])
    assert adjusted(snapshot) == [13] * 4


def test_an_adjusted_source_must_overlap():
    bars = BARS.assign(adj_close=BARS.close)
    build(bars[:50])
    with pytest.raises(fs.FeaturestoreError, match="one stored day earlier"):
        build(bars[50:])
    assert (fs.load().version, len(table(build(bars[49:])))) == (1, 60)


def test_a_plain_file_that_halves_its_prices_without_an_overlap_is_refused():
    build(steady([8] * 5)[:4])
    with pytest.raises(fs.FeaturestoreError, match="one stored day earlier"):
        build(steady([4] * 5)[4:])


def test_a_correction_in_the_vendors_new_units_changes_no_price():
    halved = BARS.assign(**BARS[PRICES] / 2)
    build(BARS[:40]), build(halved)
    stored = table(build(halved[45:46].assign(volume=7.0)))
    np.testing.assert_allclose(stored.close, BARS.close)
    assert stored.volume[45] == 7


@pytest.mark.parametrize("columns", [{"split": [1, 1, 3, 1]}, {"split": [1, 1, 20, 1]}, {"adj_factor": [2, 2, 1, 1]}])
def test_an_action_of_another_size_than_the_price_shows_is_held_back(columns):
    with pytest.raises(fs.IncompleteBuild, match="2 rows of AAA from 2024-03-06: the price moves by another ratio"):
        build(steady([8, 8, 4, 4], **columns))
    assert adjusted(fs.load()) == [8, 8]


def test_a_split_that_is_listed_twice_counts_once():
    assert table(build(steady([8, 8, 4, 4], split=[1, 1, 2, 2]))).price_factor.tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize("traded", [True, False])
def test_the_previous_close_shows_whether_a_small_step_is_in_the_prices(traded):
    step = np.where(BARS.index == 30, 1.01, 1)
    bars = BARS.assign(adj_factor=step.cumprod(), pre_close=BARS.close.shift() / step**traded)
    assert table(build(bars)).price_factor[59] == pytest.approx(1.01 if traded else 1)


def test_the_rounding_of_split_adjusted_prices_is_no_correction():
    def export(later_split):
        shares = np.where(BARS.index < 20, 3, 1) * np.where(BARS.index < 50, later_split, 1)
        listed = np.select([BARS.index == 20, BARS.index == 50], [3, later_split], 1)
        bars = BARS.assign(**(BARS[PRICES] / 3 / later_split).round(2), volume=BARS.volume * shares, split=listed)
        return bars.assign(adj_close=bars.close)

    before = table(build(export(1)[:40]))
    assert table(build(export(7)))[:40].equals(before)


def test_a_scale_that_has_drifted_over_many_chainings_is_no_conflict():
    build(BARS.assign(**BARS[PRICES].mul(np.linspace(0.999, 1.001, 60), axis=0))[:50])
    np.testing.assert_allclose(table(build(BARS.assign(**BARS[PRICES] / 2))).close, BARS.close, rtol=2e-3)


def test_the_only_stored_bar_can_be_rescaled():
    build(BARS[:1])
    assert table(build(BARS.assign(**BARS[PRICES] * 0.98))).close.tolist() == (BARS.close * 0.98).tolist()


def test_a_halt_of_over_a_year_starts_no_new_listing():
    bars = flat(steady([8] * 300), range(10, 290))
    build(bars[:200]), build(bars[200:295])
    for snapshot in (build(bars[295:]), build(bars, name="fresh")):
        assert table(snapshot).listing.tolist() == [0] * 20


def test_a_correction_of_an_old_bar_in_todays_units_is_restated():
    build(steady([12, 12, 12, 10, 10], split=[1, 1, 1, 1.2, 1]))
    fix = steady([10, 10], volume=600.0)[1:].assign(high=10.5)
    assert table(build(fix)).loc[1, ["high", "close", "volume"]].tolist() == pytest.approx([12.6, 12, 500])


def test_one_bar_of_an_adjusted_source_at_a_new_scale_corrects_nothing():
    bars = BARS.assign(**{"Stock Splits": 0.0})
    build(bars)
    with pytest.raises(fs.FeaturestoreError, match="too short to tell a correction from a rescaling"):
        build(bars[20:21].assign(**bars[PRICES] * 0.99))
