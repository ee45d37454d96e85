"""Metrics, comparisons and statistics against worked figures and other libraries."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import metrics

import featurestore as fs
from featurestore.evaluation import statistics
from support import PRICES, market, planted, table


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


def test_the_ic_from_the_next_open_leaves_out_the_overnight_move(build):
    bars = market([f"S{n}" for n in range(9)], 40)
    following = bars.groupby("symbol")[["open", "close"]].shift(-1)
    bars = bars.assign(score=following.open / bars.close, traded=following.close / following.open)
    found = fs.evaluate(bars, build(bars, pipelines=[]))
    for name, method in (("ic", "pearson"), ("rank_ic", "spearman")):
        daily = bars.dropna().groupby("date").apply(lambda day, method=method: day.score.corr(day.traded, method))
        assert found[f"{name}_next_open"] == pytest.approx(daily.mean())
    assert found["ic"] > 0.8 > 0.1 > found["ic_next_open"]
    assert "precision_at_10" not in found


def test_a_ratio_of_rounding_errors_is_null(build):
    bars = market(list("ABCD"), 30)
    growth = bars.groupby("symbol").close.transform("first") * 1.01 ** bars.groupby("symbol").cumcount()
    perfect = bars.assign(score=bars.groupby("symbol").close.shift(-1) / bars.close * 3.3)
    found = fs.evaluate(perfect, build(bars, name="walks", pipelines=[]))
    assert (found["ic"], found["icir"], found["rank_icir"]) == (pytest.approx(1), None, None)
    found = fs.evaluate(perfect, build(bars.assign(**dict.fromkeys(PRICES, growth)), name="equal", pipelines=[]))
    assert (found["ic"], found["rank_ic"]) == (None, None)


def test_tables_of_scores_can_be_compared_and_reported(build, home):
    bars = market(list("ABCDEF"), 60)
    snapshot, noise = build(bars, pipelines=[]), bars.assign(score=np.random.default_rng(0).normal(size=360))
    oracle = bars.assign(score=(bars.close / bars.open).groupby(bars.symbol).shift(-1))
    found = fs.compare({"noise": noise, "oracle": oracle}, snapshot, strategy="long-only")
    assert found.rank_ic_next_open["oracle"] == pytest.approx(1)
    assert found.trials.tolist() == [2, 2]
    page = fs.report(oracle, "r.html", snapshot=snapshot).read_text()
    assert ("rank_ic_next_open" in page, "Deciles" in page, "precision_at" in page) == (True, False, False)
    wide = market([f"S{n}" for n in range(10)], 10).assign(score=np.arange(100))
    assert "Deciles" in fs.report(wide, "r.html", snapshot=build(wide, name="wide", pipelines=[])).read_text()
    for call in (lambda: fs.compare([noise, oracle]), lambda: fs.report(noise, "r.html")):
        with pytest.raises(fs.FeaturestoreError, match="version to test"):
            call()
    with pytest.raises(fs.FeaturestoreError, match="Give a list"):
        fs.compare(noise)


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


def test_scores_that_tie_for_the_last_of_the_top_places_share_it(build):
    bars = market(list("ABCD"), 2).assign(**dict.fromkeys(PRICES, (10, 11, 10, 11, 10, 9, 10, 9)))
    found = fs.evaluate(bars.assign(score=[2, 2, 1, 1, 1, 1, 1, 1]), build(bars, pipelines=[]), top=2)
    assert (found["precision_at_2"], found["share_rising"]) == pytest.approx(((1 + 1 / 3) / 2, 0.5))


def test_results_are_split_at_the_knowledge_cutoff(build):
    bars = market(list("ABCDE"), 40)
    snapshot, remembered = build(bars, pipelines=[]), bars.date <= "2020-01-31"
    bars["score"] = (bars.groupby("symbol").close.shift(-1) / bars.close - 1) * np.where(remembered, 1, -1)
    assert "cutoff" not in fs.evaluate(bars, snapshot)
    assert fs.evaluate(bars, snapshot, cutoff="2021-01-01")["after_cutoff"] == {"samples": 0, "times": 0}
    snapshot.manifest.table("bars").lineage["knowledge_cutoff"] = "2020-01-31"
    found = fs.evaluate(bars, snapshot)
    sides = [found[side][name] for side in ("before_cutoff", "after_cutoff") for name in ("times", "ic")]
    assert sides == pytest.approx([21, 1, 18, -1])
    assert "<td>ic</td><td>1</td><td>-1</td>" in fs.report(bars, "r.html", snapshot=snapshot).read_text()
