"""Backtests against worked figures and another library."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import featurestore as fs
from support import PRICES, REAL, market, needs_real_data, sessions

FREE = {"buy_cost": 0, "sell_cost": 0}
N = np.nan


def store(closes, start="2020-01-02", calendar="XNYS", intervals=None, **others):
    """A price of NaN is no bar. Opens are the closes, unless `open` gives them; so are highs and lows."""
    days = sessions(len(next(iter(closes.values()))), start, calendar)
    frames = []
    for symbol, close in closes.items():
        frame = pd.DataFrame({"symbol": symbol, "date": days, "close": np.array(close, float), "volume": 1000.0})
        frame["open"] = np.array(others.get("open", {}).get(symbol, close), float)
        frame["high"] = others.get("high", {}).get(symbol, frame[["open", "close"]].max(axis=1))
        frames.append(frame.assign(low=frame[["open", "close"]].min(axis=1)).dropna())
    members = {}
    if intervals:
        pd.DataFrame(intervals, columns=["symbol", "start", "end"]).to_csv("members.csv", index=False)
        members = {"members": "members.csv"}
    return fs.build(universe="all", source=pd.concat(frames), calendar=calendar, pipelines=[], **members), days


def scores(days, column="score", **by_symbol):
    return pd.concat(
        [pd.DataFrame({"symbol": symbol, "date": days, column: values}) for symbol, values in by_symbol.items()]
    )


def values(result):
    return pytest.approx(result.curve.value.tolist())


def fills(result, days):
    return [(days.get_loc(t.date), t.side, t.symbol) for t in result.trades.itertuples()]


def test_thresholds_fill_at_the_next_open_and_pay_their_costs():
    snap, days = store({"A": [9, 11, 13, 9, 9], "B": [5] * 5}, open={"A": [9, 10, 12, 15, 9]})
    table = scores(days, A=[0.06, 0, -0.06, 0, 0], B=0.04)
    result = fs.backtest(table, snap, strategy="thresholds", buy_cost=0.01, sell_cost=0.02)
    shares = 0.5 / 1.01 / 10
    assert values(result) == [1, 0.5 + shares * 11, 0.5 + shares * 13, *[0.5 + shares * 15 * 0.98] * 2]
    assert result.metrics["drawdown"] == 0
    assert fills(result, days) == [(1, "buy", "A"), (3, "sell", "A")]
    np.testing.assert_allclose(
        result.trades[["shares", "price", "cost"]], [[shares, 10, shares * 0.1], [shares, 15, shares * 0.3]]
    )
    assert result.positions.weight.tolist() == pytest.approx([shares * p / (0.5 + shares * p) for p in (11, 13)])
    traded = shares * 10 / result.curve.value.iloc[1] + shares * 15 / result.curve.value.iloc[3]
    assert result.metrics["turnover"] == pytest.approx(traded / 4 * 252)


def test_orders_wait_through_a_halt_and_a_delisting_is_realised(monkeypatch):
    monkeypatch.setattr("featurestore.builder.bars.ingest.unlisted_splits", lambda *_: [])  # B really falls by 80%.
    snap, days = store({"A": [10, 10, 10, N, 6, 9], "B": [10, 10, 2, N, N, N], "C": [10, N, 20, 20, 30, 40]})
    table = scores(days, A=[1, 0, -1, 0, 0, 0], B=[1, 0, 0, 0, 0, 0], C=[1, 0, 0, -1, 0, 0])
    result = fs.backtest(table, snap, strategy="thresholds", **FREE)
    assert (3 * result.curve.value).tolist() == pytest.approx([3, 3, 2.2, 2.2, 2.3, 2.3])
    assert result.left_out == 5


def test_a_halted_short_does_not_lever_the_rest():
    snap, days = store({"A": [100, 100, 100, 110, 110], "B": [50, 50, N, N, 50], "C": [20] * 5})
    result = fs.backtest(scores(days, A=1, B=-1, C=0), snap, hold=1, groups=3, **FREE)
    assert result.curve.value.iloc[-1] == pytest.approx(1.05)
    sides = result.positions.groupby(["date", result.positions.weight > 0]).weight.sum()
    assert sides.abs().tolist() == pytest.approx([0.5] * 8)


def test_top_k_leaves_on_its_trailing_stop_and_its_take_profit():
    snap, days = store({"A": [100, 100, 110, 102, 101, 70, 70, 70], "B": [10, 10, 10, 10, 10, 12.5, 13, 9]})
    result = fs.backtest(scores(days, A=2, B=1), snap, strategy="top-k", k=1, **FREE)
    assert values(result) == [1, 1, 1.1, 1.02, 1.01, 1.01 * 1.25, 1.01 * 1.3, 1.01 * 1.3]


def test_top_k_holds_its_sleeve_until_the_sale_really_happens():
    snap, days = store({"A": [100, 100, 90, N, 80, 80], "B": [10, 10, 10, 11, 12, 15]})
    result = fs.backtest(scores(days[:1], A=2, B=1), snap, strategy="top-k", k=1, **FREE)
    assert fills(result, days) == [(1, "buy", "A"), (4, "sell", "A"), (4, "buy", "B")]
    assert values(result) == [1, 1, 0.9, 0.9, 0.8, 1]


def test_topk_dropout_buys_only_as_many_names_as_it_sold():
    snap, days = store({"A": [10] * 5, "B": [10, 10, N, 10, 10], "C": [10] * 5, "D": [10] * 5})
    table = scores(days, A=[4, 2, 2, 2, 2], B=[3, 1, N, 1, 1], C=[2, 4, 4, 4, 4], D=[1, 3, 3, 3, 3])
    result = fs.backtest(table, snap, strategy="topk-dropout", k=2, drop=2, **FREE)
    assert fills(result, days)[2:] == [(2, "sell", "A"), (2, "buy", "C"), (4, "sell", "B"), (4, "buy", "D")]
    assert result.positions.weight.tolist() == pytest.approx([0.5] * 8)


def test_a_halted_holding_does_not_use_up_the_sales_of_topk_dropout():
    snap, days = store({"A": [10] * 7, "B": [10, 10, N, N, N, N, 10], "C": [10] * 7})
    table = scores(days, A=[3, 3, 3, 1, 1, 1, 1], B=[2, 2, N, N, N, N, 2], C=[1, 1, 1, 3, 3, 3, 3])
    result = fs.backtest(table, snap, strategy="topk-dropout", k=2, drop=1, **FREE)
    assert fills(result, days)[2:] == [(4, "sell", "A"), (4, "buy", "C")]


def test_tranches_overlap_and_pay_a_fixed_round_trip():
    snap, days = store({"A": [10, 10, 11, 11, 11], "B": [10, 10, 9, 9, 9]})
    result = fs.backtest(scores(days, A=1, B=0), snap, hold=2, groups=2, round_trip=0.001, **FREE)
    assert result.curve.value[:3].tolist() == pytest.approx([1, (0.999 + 1) / 2, (1.099 + 0.999) / 2])


def test_only_the_dates_members_count():
    closes = {"A": [10] * 6, "B": [10, 10, 10, 11, 12, 13], "C": [10, 12, 14, 14, 14, 14], "D": [10, 10, 10, 9, 8, 7]}
    intervals = [("A", "2019-01-01", ""), ("B", "2019-01-01", ""), ("C", "2020-01-06", ""), ("D", "2019-01-01", "")]
    snap, days = store(closes, intervals=intervals)
    table = scores(days, A=1, B=2, C=3, D=0)
    members = table[(table.symbol != "C") | (table.date >= "2020-01-06")]
    result = fs.backtest(table, snap, strategy="long-only", hold=1, **FREE)
    assert values(result) == [1, 1, 1, 1.1, 1.1, 1.1]
    assert result.curve.benchmark.iloc[2] == pytest.approx(1)
    assert fs.evaluate(table, snap) == fs.evaluate(members, snap) | {"left_out": 2}


@pytest.mark.parametrize("strategy", ["top-k", "topk-dropout", "thresholds"])
def test_a_holding_that_leaves_the_universe_is_sold(strategy):
    intervals = [("A", "2019-01-01", "2020-01-06"), ("B", "2019-01-01", "")]
    snap, days = store({"A": [10] * 5, "B": [10] * 5}, intervals=intervals)
    result = fs.backtest(scores(days, A=2, B=1), snap, strategy=strategy)
    assert (3, "sell", "A") in fills(result, days)


def test_scores_of_any_rhythm_are_fully_invested_and_their_benchmark_is_held():
    bars = market(list("ABCD"), 100).query("symbol != 'D' or date < '2020-03-11'")
    snap, close = fs.build(universe="all", source=bars, pipelines=[]), bars.pivot(index="date", columns="symbol").close
    bars = bars.assign(score=bars.symbol.map(ord) * -1.0)
    monthly = bars.groupby(["symbol", bars.date.dt.month]).tail(1)  # D's last row is a stray one, in mid-March.
    for hold in (1, 5, 21):
        result = fs.backtest(monthly, snap, strategy="long-only", hold=hold, groups=4, fill="close", **FREE)
        assert values(result) == (close.A["2020-01-31":] / close.A["2020-01-31"]).tolist()
    held = (close.loc["2020-01-31":"2020-02-28"] / close.loc["2020-01-31"]).mean(axis=1)
    assert result.curve.benchmark[: len(held)].tolist() == pytest.approx(held.tolist())
    for rebalance, expected in {"monthly": ["01-03", "02-03", "03-02"], "weekly": ["01-03", "01-06", "01-13"]}.items():
        result = fs.backtest(bars, snap, groups=2, rebalance=rebalance)
        assert result.trades.date.dt.strftime("%m-%d").unique()[:3].tolist() == expected
        assert result.positions.groupby("date").weight.agg(lambda w: w.abs().sum()).iloc[0] > 0.95
    assert fs.backtest(monthly, snap, groups=2, rebalance="daily").trades.date.nunique() == 79


def test_weights_are_held_between_their_dates_against_a_benchmark_symbol(cli):
    snap, days = store({"A": [10, 10, 12, 12, 15], "B": [10, 10, 10, 8, 8], "X": [50, 51, 52, N, 55]})
    table = pd.concat([scores(days[:1], "weight", A=0.5, B=-0.25), scores(days[3:4], "weight", B=0)])
    result = fs.backtest(table, snap, benchmark="x", **FREE)
    assert values(result) == [1, 1, 1.1, 1.15, 1.3]
    assert result.curve.benchmark.tolist() == pytest.approx([1, 1.02, 1.04, 1.04, 1.1])
    assert result.positions.date.max() == days[3]
    table.rename(columns={"weight": "score"}).to_csv("w.csv", index=False)
    printed = cli("backtest", "w.csv", "--strategy", "weights", "--benchmark", "X", "--out", "out", "--json")[1]
    assert json.loads(printed)["net_value"] == pytest.approx(1.3, abs=0.002)
    assert len(pd.read_parquet("out/trades.parquet")) == 4


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder, bars = tmp_path_factory.mktemp("small"), market(days=10).assign(score=np.arange(30))
    return bars, fs.build(universe="all", source=bars, pipelines=[], store=folder / "store", cache=folder / "cache")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "top-k", "hold": 5}, "top-k does not use hold"),
        ({"strategy": "topk-dropout", "stop": 0.1}, "does not use stop"),
        ({"strategy": "weights", "groups": 5}, "does not use groups"),
        ({"strategy": "weights"}, "add up to 57 times"),
        ({"drop": 1}, "choose the strategy topk-dropout"),
        ({"strategy": "topk-dropout", "k": 2, "drop": 3}, "more than k"),
        ({"rebalanse": "weekly"}, "did you mean 'rebalance'"),
        ({"benchmark": "SPY"}, "no bars of the benchmark SPY"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(small, settings, message):
    with pytest.raises(fs.FeaturestoreError, match=message):
        fs.backtest(*small, **settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(date=t.date + pd.Timedelta("10h")), "match no bar"),
        (lambda t: t.assign(date=t.date + pd.Timedelta("1D")), "match no bar"),
        (lambda t: t.replace("AAA", "AAB"), "Unknown symbol 'AAB'"),
        (lambda t: pd.concat([t, t.tail(1)]), "several scores, such as CCC"),
        (lambda t: t.assign(score="high"), "must hold numbers"),
        (lambda t: t.drop(columns="score"), "score is missing"),
        (lambda t: t.to_numpy(), "must be a DataFrame"),
    ],
)
@pytest.mark.parametrize("function", [fs.backtest, fs.evaluate])
def test_a_table_that_cannot_be_matched_is_refused(small, function, change, message):
    with pytest.raises(fs.FeaturestoreError, match=message):
        function(change(small[0]), small[1])


@pytest.mark.parametrize(
    ("start", "locked", "free"),
    [
        ("2019-03-01", {"600001.SH": 11.04, "300001.SZ": 11.04, "688001.SH": 12.05}, {"600002.SH": 11.03}),
        ("2021-03-01", {"300001.SZ": 12.05, "830001.BJ": 13.05}, {"300002.SZ": 11.04, "000300.SH": 11.04}),
    ],
)
def test_nothing_is_bought_at_the_upper_limit_of_the_board_and_the_date(start, locked, free):
    closes = {symbol: [10.04, price, price, price] for symbol, price in (locked | free).items()}
    snap, days = store(closes, start, "XSHG")
    result = fs.backtest(scores(days[:1], **dict.fromkeys(closes, 1)), snap, strategy="thresholds")
    assert {symbol: day for day, _, symbol in fills(result, days)} == dict.fromkeys(locked, 2) | dict.fromkeys(free, 1)


@pytest.mark.parametrize(("calendar", "end"), [("XSHG", 0.8), ("XNYS", 0.9)])
def test_nothing_is_sold_at_a_lower_limit_where_the_market_has_one(calendar, end):
    snap, days = store({"A": [10, 10, 9, 8.1, 8, 7.5]}, "2021-03-01", calendar)
    result = fs.backtest(scores(days, A=[1, -1, 0, 0, 0, 0]), snap, strategy="thresholds", **FREE)
    assert result.curve.value.iloc[-1] == pytest.approx(end)


def test_a_session_stuck_at_five_percent_is_a_limit_and_a_wide_range_is_none():
    closes = {"600001.SH": [10, 10.5, 10.6, 10.6], "600002.SH": [10, 13, 13, 13]}
    highs = {"600001.SH": [10.2, 10.5, 10.7, 10.7], "600002.SH": [10.2, 13.5, 13.1, 13.1]}
    snap, days = store(closes, "2021-03-01", "XSHG", high=highs)
    result = fs.backtest(scores(days[:1], **dict.fromkeys(closes, 1)), snap, strategy="thresholds")
    assert fills(result, days) == [(1, "buy", "600002.SH"), (2, "buy", "600001.SH")]


def test_shares_bought_in_shanghai_are_sold_no_sooner_than_the_next_session():
    ends = [f"2021-03-0{day} {hour}" for day in (1, 2) for hour in ("10:00", "10:30", "11:00", "11:30", "13:30")]
    bars = market(["600001.SH"], 10).assign(date=ends, **dict.fromkeys(PRICES, 10 + np.arange(10) / 100))
    snap = fs.build(universe="all", source=bars, interval="30m", stamp="end", pipelines=[])
    trades = fs.backtest(bars.assign(score=[1, *[-1] * 9]), snap, strategy="thresholds").trades
    assert trades.time.dt.tz_convert("Asia/Shanghai").dt.strftime("%d %H:%M").tolist() == ["01 10:30", "02 10:00"]


@needs_real_data
def test_a_real_run_of_locked_limits_cannot_be_bought():
    bars = pd.read_parquet(REAL / "market/cn/csi300_raw_2010_2020.parquet", filters=[("symbol", "==", "601766.SH")])
    snap, days = fs.build(universe="all", source=bars, pipelines=[]), sessions(6, "2014-12-31", "XSHG")
    result = fs.backtest(scores(days, **{"601766.SH": 1}), snap, strategy="thresholds", **FREE)
    assert result.trades.price.tolist() == pytest.approx([10.56])
    assert result.metrics["net_value"] == pytest.approx(10.13 / 10.56)


def test_an_account_that_is_wiped_out_stops_there():
    snap, days = store({"A": [20] * 7, "B": [10, 10, 10, 45, 30, 20, 15]})
    result = fs.backtest(scores(days, A=1, B=0), snap, hold=1, groups=2, **FREE)
    assert values(result) == [1, 1, 1, 0, 0, 0, 0]
    assert [result.metrics[name] for name in ("annual_return", "drawdown", "sharpe", "alpha")] == [-1, 1, None, None]
    assert result.positions.date.max() == days[2]


def test_a_year_is_the_calendars_own_and_rounding_is_no_divisor():
    snap, days = store({"A": 100 * 2 ** (np.arange(243) / 242)}, "2021-12-31", "XSHG")
    result = fs.backtest(scores(days, A=1), snap, strategy="thresholds", fill="close", **FREE)
    assert result.metrics["annual_return"] == pytest.approx(1)
    assert [result.metrics[name] for name in ("sharpe", "beta", "alpha", "information_ratio")] == [None] * 4


def test_a_long_short_book_equals_that_of_bt():
    import bt

    bars = market([f"S{n:02}" for n in range(20)], 80).assign(score=np.random.default_rng(0).normal(size=1600))
    ours = fs.backtest(bars, fs.build(universe="all", source=bars, pipelines=[]), hold=1, fill="close", **FREE)
    ranks = bars.pivot(index="date", columns="symbol", values="score").rank(axis=1)
    strategy = bt.Strategy("s", [bt.algos.WeighTarget(((ranks > 18) * 1.0 - (ranks <= 2)) / 4), bt.algos.Rebalance()])
    closes = bars.pivot(index="date", columns="symbol", values="close")
    theirs = bt.Backtest(strategy, closes, integer_positions=False, progress_bar=False)
    theirs.run()
    value = theirs.strategy.prices[1:] / 100
    np.testing.assert_allclose(ours.curve.value, value, rtol=1e-9)
    returns, benchmark = value.pct_change().dropna(), ours.curve.benchmark.pct_change().dropna().to_numpy()
    np.testing.assert_allclose(benchmark, closes.pct_change().mean(axis=1)[1:])
    alpha, beta = sm.OLS(returns.to_numpy(), sm.add_constant(benchmark)).fit().params
    expected = {"sharpe": returns.calc_sharpe(nperiods=252), "drawdown": -value.calc_max_drawdown()}
    expected |= {"alpha": 252 * alpha, "beta": beta}
    assert {name: ours.metrics[name] for name in expected} == pytest.approx(expected)


def test_a_time_from_a_batch_a_loader_or_a_file_is_the_same_instant(cli):
    bars = market(["AAAUSDT", "BBBUSDT", "CCCUSDT"], 30, calendar="24/7")  # Their bars close at midnight UTC.
    snap = fs.build(universe="all", source=bars, pipelines=[])
    samples = snap.dataset({"x": fs.Window(["close"], 1)}, fs.Return(1))
    batch = next(iter(samples.batches(1000)))
    table = pd.DataFrame({"symbol": batch["symbol"], "time": batch["time"], "score": batch["y"]})
    as_integers = table.assign(time=pd.DatetimeIndex(table.time).as_unit("us").asi8)
    expected = fs.backtest(table, snap, hold=1, fill="close").metrics
    for given in (table, as_integers):
        assert fs.evaluate(given, snap)["rank_ic"] == pytest.approx(1)
        given.to_csv("scores.csv", index=False)
        printed = cli("backtest", "scores.csv", "--set", "hold=1", "--set", "fill=close", "--json")[1]
        assert json.loads(printed) == pytest.approx(expected)


def test_each_market_of_a_dataset_trades_under_its_own_calendar():
    china = market(["600001.SH", "600002.SH", "600003.SH"], 30, calendar="XSHG")
    coins = market(["AAAUSDT", "BBBUSDT", "CCCUSDT"], 60, calendar="24/7")
    both = pd.concat([china, coins]).assign(score=lambda bars: bars.volume)
    mixed = fs.build(name="mixed", universe="all", source=both, pipelines=[])
    for name, bars in {"china": china, "coins": coins}.items():
        alone, table = fs.build(name=name, universe="all", source=bars, pipelines=[]), bars.assign(score=bars.volume)
        assert fs.backtest(table, mixed).metrics == pytest.approx(fs.backtest(table, alone).metrics)
        assert fs.evaluate(table, mixed) == pytest.approx(fs.evaluate(table, alone))
        pd.testing.assert_frame_equal(*(fs.factors(table, snap, 1).summary for snap in (mixed, alone)))
    with pytest.raises(fs.FeaturestoreError, match="several calendars"):
        fs.backtest(both, mixed)


def test_scores_that_pause_fill_every_tranche():
    snap, days = store({"A": [10] * 24, "B": [10] * 24})
    scored = days[[0, 8, *range(16, 24)]]  # Two scores far apart, and then daily ones.
    table = scores(scored, A=[1, 0, *[1] * 8], B=[0, 1, *[0] * 8])
    result = fs.backtest(table, snap, strategy="long-only", hold=4, groups=2, **FREE)
    held = result.positions.pivot(index="date", columns="symbol", values="weight").fillna(0)
    assert held.A[:16].tolist() == pytest.approx([0.25, 0.5, 0.75, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25, 0, 0, 0, 0, 0])
    assert held.B[days[16]] == pytest.approx(1)
