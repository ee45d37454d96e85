"""A screen's figures against plain pandas, and its honesty on noise, planted signals and leaks."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import featurestore as fs
from featurestore.evaluation.statistics import newey_west_t, overlapping_t
from featurestore.research import sources
from support import market, sessions

SYMBOLS, DAYS = [f"S{n:02}" for n in range(24)], sessions(300)
SECTORS = [*["Banks", "Food", "<i>Oil</i>"] * 7, "Banks", "Food", None]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """The version, and a row for each member's bar with its sector and later returns. S00 joins late, S01 is halted."""
    folder, bars = tmp_path_factory.mktemp("factors"), market(SYMBOLS, len(DAYS))
    bars = bars[(bars.symbol != "S01") | ~bars.date.between(DAYS[40], DAYS[47])]
    members = pd.DataFrame({"symbol": SYMBOLS, "start": [DAYS[100], *[DAYS[0]] * 23], "end": ""})
    members.assign(sector=SECTORS).to_csv(folder / "members.csv", index=False)
    places = {"store": folder / "store", "cache": folder / "cache", "members": str(folder / "members.csv")}
    snap = fs.build(universe="all", source=bars, pipelines=[], formulas={"cap": "close * volume"}, **places)
    close, opened = (bars.pivot(index="date", columns="symbol", values=name) for name in ("close", "open"))
    later = {f"close_{h}": close.ffill().shift(-h) / close - 1 for h in (1, 5)}
    later["open_5"] = (close.ffill().shift(-5) / opened.shift(-1) - 1).fillna(0).where(later["close_5"].notna())
    later["third"] = close.ffill().pct_change().shift(-3)
    rows = bars.join(pd.concat({name: own.stack() for name, own in later.items()}, axis=1), on=["date", "symbol"])
    rows = rows[(rows.symbol != "S00") | (rows.date >= DAYS[100])].reset_index(drop=True)
    return snap, rows.assign(sector=rows.symbol.map(dict(zip(SYMBOLS, SECTORS, strict=True))))


def noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=len(rows))


def table(rows, **columns):
    return rows[["symbol", "date"]].assign(**columns)


def daily(rows, a, b, method="spearman"):
    wide = [rows.dropna(subset=[a, b]).pivot(index="date", columns="symbol", values=name) for name in (a, b)]
    wide = [own.rank(axis=1) for own in wide] if method == "spearman" else wide
    return wide[0].corrwith(wide[1], axis=1)


def test_every_figure_equals_its_plain_definition(world):
    snap, rows = world
    rows = rows.assign(score=np.log(rows.close).round(2).mask(noise(rows) > 1))  # with ties and gaps
    screen = fs.factors(table(rows, score=rows.score), snap, (5, 1), quantiles=4, cost=0.001)
    found, known = screen.summary.loc[("score", 5)], rows.dropna(subset="score").copy()
    ic = daily(rows, "score", "close_5")
    np.testing.assert_allclose(screen.series["rank_ic"]["score"][5].dropna(), ic, atol=1e-6)

    known["quantile"] = known.groupby("date").score.transform(lambda own: pd.qcut(own, 4, labels=False) + 1)
    known["excess"] = known.close_5 - known.groupby("date").close_5.transform("mean")
    means = known.groupby(["quantile", "date"])[["close_5", "excess", "open_5"]].mean()
    held = known.groupby(["quantile", "date"]).symbol.agg(set).unstack(0)
    new = pd.DataFrame(
        {q: [len(a - b) / len(a) for a, b in zip(own[5:], own, strict=False)] for q, own in held.items()}
    )
    ranks, spread = (
        known.pivot(index="date", columns="symbol", values="score").rank(axis=1),
        means.loc[4] - means.loc[1],
    )
    net = np.sign(ic.mean()) * spread.open_5.mean() - 0.002 * (new[1].mean() + new[4].mean())
    expected = {
        "rank_ic": ic.mean(),
        "rank_icir": ic.mean() / ic.std(),
        "ic": daily(rows, "score", "close_5", "pearson").mean(),
        "rank_ic_next_open": daily(rows, "score", "open_5").mean(),
        "ic_next_open": daily(rows, "score", "open_5", "pearson").mean(),
        "spread": spread.close_5.mean(),
        "annual_spread": spread.close_5.mean() * 252 / 5,
        "annual_net_spread": net * 252 / 5,
        "turnover": new[[1, 4]].mean().mean(),
        "autocorrelation": ranks.corrwith(ranks.shift(5), axis=1).mean(),
        "coverage": len(known) / len(rows),
        "times": 295,
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected)
    columns = ["return", "excess_return", "return_next_open", "turnover"]
    np.testing.assert_allclose(
        screen.quantiles.loc[("score", 5), columns], means.groupby("quantile").mean().assign(new=new.mean())
    )
    assert screen.decay.rank_ic["score", 3] == pytest.approx(daily(rows, "score", "third").mean())
    np.testing.assert_allclose(screen.by_year.rank_ic["score", 5], ic.groupby(ic.index.year).mean())
    for sector, own in known.groupby("sector"):
        own = own[own.groupby("date").score.transform("size") >= 3]
        within = [daily(own, "score", "close_5", method).mean() for method in ("pearson", "spearman")]
        assert screen.by_sector.loc[("score", 5, sector)].tolist() == pytest.approx(within)
    assert found.rank_ic_next_open == pytest.approx(fs.evaluate(rows, snap, horizon=5)["rank_ic_next_open"])


def test_equal_values_share_a_quantile_and_an_empty_one_is_no_error(world):
    snap, rows = world
    mostly = (rows.symbol > "S02") * 1.0
    screen = fs.factors(table(rows, mostly=mostly, flat=1.0, absent=np.nan), snap, 1)
    assert screen.quantiles.symbols["mostly", 1].round().tolist() == [3, 0, 21, 0, 0]
    means = rows.groupby([mostly, "date"]).close_1.mean()
    assert screen.summary.spread["mostly", 1] == pytest.approx((means[1.0] - means[0.0]).mean())
    assert screen.summary.loc[["flat", "absent"], ["rank_ic", "spread", "q_value"]].isna().all(axis=None)
    assert "absent" in screen._repr_html_()


def test_scores_of_every_fifth_bar_do_not_overlap_at_that_horizon(world):
    snap, rows = world
    rows = rows.assign(score=rows.close)[rows.date.isin(DAYS[::5])]
    found, ic = fs.factors(rows, snap, 5).summary.iloc[0], daily(rows, "score", "close_5")
    ranks = rows.pivot(index="date", columns="symbol", values="score").rank(axis=1)
    assert (found.overlap, found.coverage, found.times) == (1, 1, 59)
    assert found.rank_ic_t == pytest.approx(overlapping_t(ic.to_numpy(), 1)[0])
    assert found.autocorrelation == pytest.approx(ranks.corrwith(ranks.shift(), axis=1).mean())


def test_the_t_of_overlapping_sums_rejects_as_often_as_it_should():
    walks = np.random.default_rng(0).normal(size=(2000, 521)).cumsum(axis=1)
    sums = walks[:, 21:] - walks[:, :-21]
    assert np.mean(stats.ttest_1samp(sums, 0, axis=1).pvalue < 0.05) > 0.6
    assert 0.035 < np.mean([overlapping_t(own, 21)[1] < 0.05 for own in sums]) < 0.065
    mild = np.convolve(np.diff(walks[0]), [1, 0.5])
    assert overlapping_t(mild, 1)[0] == pytest.approx(newey_west_t(mild), rel=0.01)


def test_noise_is_no_discovery_a_planted_factor_is_found_and_a_leak_is_flagged(world):
    snap, rows = world
    rng, grouped = np.random.default_rng(1), rows.groupby("symbol")
    # Half of them change slowly, which is what fools a t statistic that ignores the overlap.
    draws = pd.DataFrame(rng.normal(size=(len(rows), 500))).add_prefix("noise")
    draws.iloc[:, :250] = draws.iloc[:, :250].groupby(rows.symbol).cumsum()
    planted = rows.close_1.fillna(0) / 0.02 + 10 * noise(rows)
    leaks = {"copy": rows.close_1, "centred": grouped.close.shift(-2) / grouped.close.shift(2), "late": rows.third}
    given = pd.concat([table(rows, planted=planted, mirror=-np.exp(planted / 10), **leaks), draws], axis=1)
    screen = fs.factors(given, snap)
    summary = screen.summary
    found = set(summary.query("significant").index.get_level_values("factor"))
    assert {"planted", "mirror"} <= found
    assert len(found) <= 3
    assert set(summary.query("look_ahead").index.get_level_values("factor")) == set(leaks)
    tested = summary.dropna(subset="q_value")
    np.testing.assert_allclose(tested.q_value, stats.false_discovery_control(tested.p_value))
    assert 0.02 < (tested.p_value.filter(like="noise") < 0.05).mean() < 0.07
    assert screen.clusters["planted"] == screen.clusters["mirror"] != screen.clusters["noise499"]
    assert screen.correlations.loc["planted", "mirror"] == pytest.approx(-1)
    assert screen.clusters.filter(regex=r"noise[34]\d\d").is_unique


def test_a_holdout_ranks_only_on_returns_that_ended_before_it(world):
    snap, rows = world
    early, signal = rows.date < DAYS[200], rows.close_5.fillna(0) / 0.045
    rows = rows.assign(faded=signal * early + 6 * noise(rows), recent=signal * ~early + 4 * noise(rows, 1))
    screen = fs.factors(rows[["symbol", "date", "recent", "faded"]], snap, 5, holdout=DAYS[200])
    assert screen.summary.significant.to_dict() == {("faded", 5): True, ("recent", 5): False}
    assert screen.holdout.significant.tolist() == [False, True]
    ic = daily(rows, "faded", "close_5")
    assert screen.summary.rank_ic.iloc[0] == pytest.approx(ic[: DAYS[194]].mean())
    assert screen.summary.holdout_rank_ic.iloc[0] == pytest.approx(ic[DAYS[200] :].mean())


def test_neutralising_and_the_added_ic_equal_a_regression_on_each_date(world):
    snap, rows = world
    rows = rows[rows.date < DAYS[30]].assign(size=np.log(rows.close * rows.volume), day=rows.close / rows.open)

    def residuals(y, x):
        return pd.concat([sm.OLS(own, x.loc[own.index]).fit().resid for _, own in y.groupby(rows.date)])

    exposures = pd.get_dummies(rows.sector, dtype=float).assign(size=rows["size"])
    rows["left"] = residuals(rows.volume[rows.sector.notna()], exposures)
    found = fs.factors("volume", snap, 1, neutralize=["sector", "size"], end=DAYS[29]).summary.iloc[0]
    assert found.ic == pytest.approx(daily(rows, "left", "close_1", "pearson").mean(), abs=1e-5)

    ranks = rows.groupby("date")[["volume", "day"]].rank()
    rows["added"] = residuals(rows.volume, sm.add_constant(rows.day))
    rows["added_rank"] = residuals(ranks.volume, sm.add_constant(ranks.day)).round(9)
    found = fs.factors(["volume", "log(close / open)"], snap, 1, given="close / open", end=DAYS[29]).summary
    assert found.added_ic["volume", 1] == pytest.approx(daily(rows, "added", "close_1", "pearson").mean(), abs=1e-5)
    assert found.added_rank_ic["volume", 1] == pytest.approx(daily(rows, "added_rank", "close_1").mean(), abs=1e-3)
    assert found.added_rank_ic["log(close / open)", 1] == 0


def test_formulas_columns_files_and_tables_give_the_same_factor(world, home, monkeypatch):
    snap, rows = world
    monkeypatch.setattr(sources, "BATCH_BYTES", 60_000)  # two factors at a time
    (home / "mine.txt").write_text("# Mine\n\nclose * volume\nvalue = volume * close\nagain = 2 * value\n")
    (home / "recipe.toml").write_text('universe = "all"\n[formulas]\ntraded = "close * volume"\n')
    table(rows, wide=rows.close * rows.volume).to_csv("wide.csv", index=False)
    series = (rows.close * rows.volume).set_axis(pd.MultiIndex.from_frame(rows[["date", "symbol"]])).rename("series")
    given = ["close * volume", "cap", "mine.txt", "recipe.toml", "wide.csv", series, {"named": "formulas.*"}]
    found = fs.factors(given, snap, 1).summary.rank_ic.droplevel("horizon")
    names = ["close * volume", "cap", "mine_1", "value", "again", "traded", "wide", "series", "named"]
    assert found.to_dict() == pytest.approx(dict.fromkeys(names, found["wide"]), abs=1e-5)
    assert set(fs.factors("alpha158.KM*", snap, 1).definitions.index) == {"KMID", "KMID2"}
    both = [fs.factors("rank(close)", snap, 1, dialect="alpha101"), fs.factors("cs_rank(close)", snap, 1)]
    assert both[0].summary.rank_ic.iloc[0] == pytest.approx(both[1].summary.rank_ic.iloc[0])


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        ([], {}, "no factors"),
        (3, {}, "A factor is a formula"),
        ("clsoe", {}, "did you mean 'close'"),
        ("ref(close, -1)", {}, "would read the future"),
        ("missing.txt", {}, "no file"),
        ([{"a": "close"}, {"a": "open"}], {}, "Two factors are called a"),
        ("close", {"horizons": (0, 5)}, "horizons cannot be 0"),
        ("close", {"horizons": 400}, "No return over 400 bars"),
        ("close", {"holdout": "2030-01-01"}, "both sides"),
        ("close", {"holdout": "soon"}, "must be a date"),
        ("close", {"start": "2030-01-01"}, "no member's bars"),
        ("close", {"out": "page.csv"}, "name it page.html"),
    ],
)
def test_bad_input_is_refused(world, given, settings, message):
    with pytest.raises(fs.FeaturestoreError, match=message):
        fs.factors(given, world[0], **settings)


def test_the_command_prints_the_screen_and_writes_its_page(world, cli, home):
    command = ("factors", "cap", "close / open", "--horizons", "1,5", "--store", world[0].store.root)
    status, printed = cli(*command, "--holdout", "2020-11-02", "--neutralize", "sector", "--out", "page.html")
    assert (status, "holdout IC" in printed, "of 2 factors" in printed) == (0, True, True)
    page = (home / "page.html").read_text()
    assert (page.count("<svg"), "<i>" in page, "&lt;i&gt;Oil" in page, "http" in page.replace("http-equiv", "")) == (
        12,
        False,
        True,
        False,
    )
    assert {(row["factor"], row["horizon"]) for row in json.loads(cli(*command, "--json")[1])} == {
        (name, horizon) for name in ("cap", "close / open") for horizon in (1, 5)
    }
    assert cli("factors", "cap", "--horizons", "1-5")[0] == 1


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_sorts_the_table_and_runs_no_factors_name(world, home):
    snap, rows = world
    names = {
        "<script>document.title='run'</script>": noise(rows),
        "b": noise(rows, 1),
        "c": noise(rows, 2),
        "d": np.nan,
    }
    screen = fs.factors(table(rows, **names), snap, 1, out="page.html")
    # A second page frames the first, and clicks the heading of its rank IC.
    (home / "click.html").write_text(
        "<iframe src=page.html onload=\"const page = this.contentDocument; page.querySelectorAll('th')[3].click();"
        "document.body.textContent = JSON.stringify([page.title, "
        "...[...page.querySelectorAll('tbody tr')].map(row => row.cells[0].textContent[0] == '<' ? 'a' : "
        'row.cells[0].textContent)])"></iframe>'
    )
    flags = "headless disable-gpu no-first-run disable-background-networking disable-component-update dump-dom"
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={home / 'profile'}"]
    command += [
        "--allow-file-access-from-files",
        *["--no-sandbox"] * (os.geteuid() == 0),
        (home / "click.html").as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    order = [name if len(name) == 1 else "a" for name, _ in screen.summary.rank_ic.sort_values(ascending=False).index]
    assert json.loads(re.search(r"\[.*\]", shown)[0]) == ["Factors", *order]
