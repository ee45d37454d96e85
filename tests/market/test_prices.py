"""Factors, corrections, rescaled history and reused tickers."""

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from support import PRICES, REAL, market, needs_real_data, parts, table, with_split

BARS = market(["AAA"], 100)


def returns(snapshot):
    return table(snapshot, "adjusted_bars").close.pct_change().to_numpy()[1:]


def test_factors_accumulate_forward_from_actions(build):
    bars = market(["AAA"], 4).assign(
        open=50.0, high=101.0, low=40.0, close=[100, 98, 49, 49.0], dividend=[0, 2, 0, 0], split=[1, 1, 2, 1]
    )
    stored = table(build(bars))
    assert stored.close.tolist() == [100, 98, 49, 49]
    assert stored.price_factor.tolist() == pytest.approx([1, 100 / 98, 200 / 98, 200 / 98])
    assert stored.volume_factor.tolist() == [1, 1, 0.5, 0.5]


def test_an_adjusted_close_reveals_a_split_but_its_rounding_is_no_action(build):
    bars = with_split(BARS, "AAA", 50, 2).drop(columns="split").assign(adj_close=(BARS.close * 0.37).round(4))
    stored = table(build(bars))
    assert (stored.adjustment != 1).sum() == 1
    assert stored.split[50] == 2


def test_listed_splits_are_multiplied_back_into_a_split_adjusted_file(build):
    traded = with_split(BARS, "AAA", 50, 4)
    vendor = BARS.assign(**{name: BARS[name] / 4 for name in PRICES}, volume=BARS.volume * 4, split=traded.split)
    stored = table(build(vendor.assign(adj_close=vendor.close)))
    np.testing.assert_allclose(stored[[*PRICES, "volume"]], traded[[*PRICES, "volume"]])


def test_an_event_on_an_unusable_row_is_not_lost(build):
    bars = with_split(BARS, "AAA", 50, 2)
    bars.loc[50, PRICES] = np.nan
    np.testing.assert_allclose(table(build(bars), "adjusted_bars").close, BARS.close.drop(50))


def test_a_new_action_changes_no_stored_row(build):
    before = table(build(with_split(BARS, "AAA", 80, 2)[:70]))
    pd.testing.assert_frame_equal(table(build(with_split(BARS, "AAA", 80, 2)[60:]))[:70], before)


@pytest.mark.parametrize(("scale", "shares"), [(10, 0.1), (0.993, 1)])
def test_rescaled_history_is_chained(scale, shares, build):
    build(BARS[:10])
    restated = BARS[5:15].assign(
        **{name: (BARS[name] * scale).round(2) for name in PRICES}, volume=BARS.volume * shares
    )
    snapshot = build(restated)
    assert "rescaled AAA" in snapshot.report.notes[0]
    np.testing.assert_allclose(returns(snapshot), BARS.close[:15].pct_change()[1:], atol=2e-4)
    np.testing.assert_allclose(table(snapshot).volume, BARS.volume[:15])
    assert not build(restated).report.new


def test_one_corrected_day_leaves_the_others_and_refreshes_features(build):
    first = build(BARS)
    fixed = BARS.copy()
    fixed.loc[40, ["close", "high"]] = fixed.high[40] + 1
    second = build(fixed[40:41])
    assert parts(second) == parts(build(fixed, name="fresh"))
    assert (table(first, "indicators").sma_10 != table(second, "indicators").sma_10)[9:].sum() == 10
    assert table(fs.load("all@1")).close[40] == BARS.close[40]


@pytest.mark.parametrize("rows", [slice(30, 45), slice(85, 100)])
def test_a_repair_of_100x_prices_is_a_correction_not_a_rescaling(rows, build):
    broken = BARS.copy()
    broken.loc[BARS.index[rows], PRICES] *= 100
    build(broken)
    assert table(build(BARS[rows])).close.tolist() == BARS.close.tolist()


def test_an_overlap_that_fits_nothing_is_set_aside_and_reported(build):
    build(BARS[:60])
    other = market(["AAA"], 100, seed=5)[30:]
    with pytest.raises(fs.IncompleteBuild, match="contradicts the stored bars of AAA"):
        build(other)
    assert table(fs.load()).close.tolist() == BARS.close[:60].tolist()
    assert fs.load().sql("SELECT count(*) AS n FROM faults WHERE fault = 'conflict'").n[0] == 70
    assert table(build(other, reload=True)).close.tolist() == other.close.tolist()


def test_a_correction_to_a_hundred_times_the_price_is_set_aside(build):
    build(BARS)
    with pytest.raises(fs.IncompleteBuild, match="contradicts"):
        build(BARS[40:41].assign(**{name: BARS[name][40] * 100 for name in PRICES}))


def test_a_reused_ticker_is_two_listings(build):
    snapshot = build(pd.concat([market(["AAA"], 40, "2015-01-02"), BARS[:40]]))
    assert table(snapshot).listing.tolist() == [0] * 40 + [1] * 40
    assert table(snapshot, "indicators").sma_20.isna().tolist() == ([True] * 19 + [False] * 21) * 2


def test_unusable_rows_are_set_aside_and_poison_nothing(build):
    bars = BARS.copy()
    bars.loc[20, "close"], bars.loc[30, "high"], bars.loc[40, "volume"] = np.nan, 1.0, np.nan
    bars = pd.concat([bars, BARS[50:51], BARS[:1].assign(date=pd.Timestamp("2020-01-04"))])
    snapshot = build(bars)
    assert sorted(snapshot.sql("FROM faults").fault) == ["duplicate", "impossible bar", "no price", "off calendar"]
    indicators = table(snapshot, "indicators")
    clean = table(build(BARS.drop([20, 30]), name="clean"), "indicators")
    assert indicators.rsi_14.equals(clean.rsi_14)
    assert indicators.mfi_10[10:].isna().sum() == 1


@needs_real_data
def test_adjusted_returns_match_the_vendors_own(build):
    ours = returns(build(REAL / "market/cn/600036.SH_raw.csv"))
    theirs = pd.read_csv(REAL / "market/cn/600036.SH_hfq.csv").close.pct_change().to_numpy()[1:]
    np.testing.assert_allclose(ours, theirs, atol=2e-4)
