"""Metrics, backtests and statistics against worked figures and other libraries."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import metrics

import featurestore as fs
from featurestore.evaluation import statistics
from support import market, planted, sessions, table

FREE = {"buy_cost": 0, "sell_cost": 0}


def test_metrics_equal_those_of_pandas_and_scikit_learn(build):
    bars = market([f"S{n}" for n in range(9)], 60)
    bars["actual"] = bars.groupby("symbol").close.shift(-3)
    bars["realised"] = bars.actual / bars.close - 1
    bars["score"] = bars.realised.fillna(0) + np.random.default_rng(0).normal(0, 0.05, len(bars))
    bars["forecast"] = bars.close * (1 + bars.score)
    found = fs.evaluate(bars[["symbol", "date", "score", "forecast"]], build(bars), horizon=3, top=2)
    known = bars.dropna()
    for name, method in (("ic", "pearson"), ("rank_ic", "spearman")):
        daily = known.groupby("date").apply(lambda day, method=method: day.score.corr(day.realised, method))
        assert (found[name], found[f"{name}ir"]) == pytest.approx((daily.mean(), daily.mean() / daily.std()))
    assert found["precision_at_2"] == pytest.approx(
        (known.sort_values("score").groupby("date").tail(2).realised > 0).mean()
    )
    references = {
        "mae": metrics.mean_absolute_error,
        "rmse": metrics.root_mean_squared_error,
        "r2": metrics.r2_score,
        "mape": metrics.mean_absolute_percentage_error,
    }
    for side, column in (("model", "forecast"), ("last_price", "close")):
        for name, function in references.items():
            assert found[side][name] == pytest.approx(
                np.mean([function(own.actual, own[column]) for _, own in known.groupby("symbol")])
            )
    assert found["beats_last_price"] is False


def test_a_score_between_bars_is_refused(build):
    with pytest.raises(fs.FeaturestoreError, match="match no bar"):
        fs.evaluate(pd.DataFrame({"symbol": ["AAA"], "time": ["2020-01-06 10:00"], "score": 1.0}), build(market()))


def worked(build, opens, closes, scores, **settings):
    """Rows are symbols and columns days; a price of 0 is no bar."""
    opens, closes, scores = (np.array(values, float) for values in (opens, closes, scores))
    keys = {
        "symbol": np.repeat(list("ABCD")[: len(opens)], opens.shape[1]),
        "date": np.tile(sessions(opens.shape[1]), len(opens)),
    }
    rows = pd.DataFrame(keys | {"open": opens.ravel(), "close": closes.ravel(), "score": scores.ravel()}).query(
        "close > 0"
    )
    snapshot = build(rows.assign(high=1000.0, low=0.01, volume=1.0), pipelines=[])
    return fs.backtest(rows, snapshot, **settings)


def test_thresholds_fill_at_the_next_open_and_pay_their_costs(build):
    opens, closes = [[9, 10, 12, 15, 9], [5] * 5], [[9, 11, 13, 9, 9], [5] * 5]
    result = worked(
        build, opens, closes, [[0.06, 0, -0.06, 0, 0], [0.04] * 5], strategy="thresholds", buy_cost=0.01, sell_cost=0.02
    )
    shares = 0.5 / 1.01 / 10
    assert result.curve.value.tolist() == pytest.approx(
        [1, 0.5 + shares * 11, 0.5 + shares * 13, *[0.5 + shares * 15 * 0.98] * 2]
    )
    assert result.metrics["drawdown"] == 0


def test_no_trade_happens_in_a_halt_and_a_delisting_is_realised(build):
    prices = [[10, 10, 10, 0, 6, 99], [10, 10, 2, 0, 0, 0], [10, 0, 20, 20, 40, 40]]
    result = worked(
        build,
        prices,
        prices,
        [[1, 0, -1, 0, 0, 0], [1, 0, 0, 0, 0, 0], [1, 0, -1, 0, 0, 0]],
        strategy="thresholds",
        **FREE,
    )
    assert (3 * result.curve.value).tolist() == pytest.approx([3, 3, 2.2, 2.2, 1.8, 1.8])


def test_top_k_leaves_on_its_trailing_stop_and_its_take_profit(build):
    prices = [[100, 100, 110, 102, 101, 50, 50, 50], [10, 10, 10, 10, 10, 12.5, 13, 1]]
    result = worked(build, prices, prices, [[2] * 8, [1] * 8], strategy="top-k", k=1, **FREE)
    assert result.curve.value.tolist() == pytest.approx([1, 1, 1.1, 1.02, 1.01, 1.01 * 1.25, 1.01 * 1.3, 1.01 * 1.3])


def test_tranches_overlap_and_pay_a_fixed_round_trip(build):
    prices = [[10, 10, 11, 11, 11], [10, 10, 9, 9, 9]]
    result = worked(build, prices, prices, [[1, 1, 1, 1, 1], [0] * 5], hold=2, groups=2, round_trip=0.001, **FREE)
    assert result.curve.value[:3].tolist() == pytest.approx([1, (0.999 + 1) / 2, (1.099 + 0.999) / 2])


def test_a_long_short_book_equals_that_of_bt(build):
    import bt

    bars = market([f"S{n:02}" for n in range(20)], 80).assign(score=np.random.default_rng(0).normal(size=1600))
    ours = fs.backtest(bars, build(bars), hold=1, fill="close", **FREE)
    ranks = bars.pivot(index="date", columns="symbol", values="score").rank(axis=1)
    strategy = bt.Strategy("s", [bt.algos.WeighTarget(((ranks > 18) * 1.0 - (ranks <= 2)) / 4), bt.algos.Rebalance()])
    theirs = bt.Backtest(
        strategy,
        bars.pivot(index="date", columns="symbol", values="close"),
        integer_positions=False,
        progress_bar=False,
    )
    theirs.run()
    value = theirs.strategy.prices[1:] / 100
    np.testing.assert_allclose(ours.curve.value, value, rtol=1e-9)
    returns, benchmark = value.pct_change().dropna(), ours.curve.benchmark.pct_change().dropna().to_numpy()
    alpha, beta = sm.OLS(returns.to_numpy(), sm.add_constant(benchmark)).fit().params
    expected = {
        "sharpe": returns.calc_sharpe(nperiods=252),
        "drawdown": -value.calc_max_drawdown(),
        "alpha": 252 * alpha,
        "beta": beta,
    }
    assert {name: ours.metrics[name] for name in expected} == pytest.approx(expected)


def test_newey_west_equals_statsmodels_and_the_deflated_sharpe_its_published_figure():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    y = 0.1 + 0.5 * x + np.convolve(rng.normal(size=502), [1, 1, 1], "valid")
    robust = {"cov_type": "HAC", "cov_kwds": {"maxlags": 5}}
    assert statistics.newey_west_t(y) == pytest.approx(sm.OLS(y, np.ones(500)).fit(**robust).tvalues[0])
    assert statistics.intercept_t(y, x[:, None])[1] == pytest.approx(
        sm.OLS(y, sm.add_constant(x)).fit(**robust).tvalues[0]
    )
    assert statistics.matched_gain(3 * x, x)["gain"] == pytest.approx(0, abs=1e-12)
    assert statistics.deflated_sharpe(0.51 / 52**0.5, 1043, 18, 0.5 / 52**0.5) == pytest.approx(0.0312, abs=1e-4)


def test_compare_groups_seeds_and_counts_the_trials_really_run(home, cli):
    snapshot = planted.build("momentum", home, "indicators")
    weak = fs.train("lightgbm", snapshot, columns="volume_log_return", epochs=5, horizon=1)
    strong = [fs.train("lightgbm", snapshot, epochs=20, horizon=1, sampling=0.5, seed=seed) for seed in (0, 1)]
    fs.train("ridge", snapshot)
    found = fs.compare([weak, *strong])
    assert (found.seeds.tolist(), found.trials.tolist()) == ([1, 2], [3, 3])
    assert min(found.iloc[1][["gain_t", "residual_t"]]) > 2
    assert found.deflated_sharpe.iloc[0] < found.above_zero.iloc[0]
    assert "deflated_sharpe" in cli("compare", weak.folder, strong[0].folder)[1]
    assert len(table(snapshot)) == 24 * 380
