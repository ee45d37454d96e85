"""The studies of modalities and of survivorship, on markets where the answer is planted."""

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from support import PRICES, market, planted

QUICK = {"repeats": 1, "epochs": 10}


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    """Six of 24 companies lose 1% a day for their last 60 bars, and leave at different times. Gives their names too."""
    bars, folder = planted.bars("noise"), tmp_path_factory.mktemp("failures")
    last = {symbol: 120 + 50 * at for at, symbol in enumerate(planted.SYMBOLS[:6])}
    left = bars.symbol.map(last).fillna(1000) - bars.groupby("symbol").cumcount()
    bars[PRICES] *= 0.99 ** (60 - left).clip(lower=0).to_numpy()[:, None]
    stray = bars.tail(1).assign(date=bars.date.max() + pd.offsets.BDay())  # One symbol has a bar more than the rest.
    places = {"store": folder / "store", "cache": folder / "cache"}
    return fs.build("ranker", universe="all", source=pd.concat([bars[left >= 0], stray]), **places), set(last)


def test_survivors_only_leaves_out_the_companies_that_left(failures):
    snapshot, failed = failures
    runs = [
        fs.train("lightgbm", snapshot, columns="ranker.change", epochs=2, valid=0.1, test=0.5, survivors_only=where)
        for where in (None, "training", "throughout")
    ]
    whole, training, throughout = (run.folds()[0][1]["dates"] for run in runs)
    assert [set(run.predictions.symbol) & failed for run in runs] == [{"S02", "S03", "S04", "S05"}] * 2 + [set()]
    assert training["test"] == whole["test"]
    assert training["train"] == throughout["train"]
    assert [part[:2] for part in throughout.values()] == [part[:2] for part in whole.values()]
    assert throughout["train"][2] == 18 * 145 < whole["train"][2]


def test_the_survivorship_study_finds_the_return_that_the_failures_cost(failures):
    snapshot, _ = failures
    table = fs.study("survivorship", snapshot, **QUICK)
    # Four of about 20 members each fall for 60 of the 188 test days, which costs about 15% a year.
    equal = table.long_only_return
    assert equal["Equal weights, survivors"] - equal["Equal weights, all members"] == pytest.approx(0.14, abs=0.04)
    assert table.gain_t["Equal weights, survivors"] > 4
    assert equal["Naive"] == pytest.approx(equal["Equal weights, all members"], abs=0.03)


def test_every_samples_only_the_ends_of_periods(failures):
    run = fs.train("lightgbm", failures[0], columns="ranker.change", epochs=2, every="month", horizon=5)
    assert sorted(set(run.predictions.time.dt.strftime("%Y-%m-%d"))) == [
        "2021-03-31",
        "2021-04-30",
        "2021-05-28",
    ]


def test_ranker_reads_given_columns_as_values_and_as_ranks(failures):
    run = fs.train("ranker", failures[0], columns="ranker.change,ranker.night", epochs=2, seeds=1)
    assert {"x.ranker.night", "ranks.ranker.night"} <= set(fs.importance(run).index)


def test_a_study_loads_an_input_once_for_the_runs_that_share_it(failures, monkeypatch):
    opened, original = [], fs.Window.open
    monkeypatch.setattr(fs.Window, "open", lambda self, index: opened.append(self.columns) or original(self, index))
    arms = {name: {"model": "lightgbm", "columns": f"ranker.{name}"} for name in ("change", "night")}
    table = fs.study({"arms": arms}, failures[0], repeats=2, epochs=2)
    assert opened == [("ranker.change",), ("ranker.night",)]
    alone = fs.train("lightgbm", failures[0], columns="ranker.night", epochs=2, out="alone")
    assert table.rank_ic["night"] == pytest.approx(alone.metrics["rank_ic"], abs=1e-12)


def test_the_modalities_study_runs_on_its_recipe(tiny_encoders):
    tables = {"chart_vectors": {"encoder": tiny_encoders["resnet"]}}
    snapshot = fs.build("modalities", universe="all", source=market(list("ABCDEF"), 200), tables=tables)
    table = fs.study("modalities", snapshot, arms=["With both"], components=2, **QUICK)
    gain = table.rank_ic_next_open["With both"] - table.rank_ic_next_open["Numbers"]
    assert gain != 0
    assert table.paired_gain["With both"] == pytest.approx(gain, abs=1e-6)
    alone = fs.train("ranker", snapshot, columns="", vectors="chart_vectors", components=2, epochs=2, seeds=1)
    assert list(alone.record["inputs"]["columns"]) == ["vector0"]


def test_the_stocknet_study_finds_a_signal_that_only_the_tweets_hold(tiny_encoders, encoder, home):
    bars = market(list("ABCDEF"), 160, "2015-05-20")
    rises = bars.groupby("symbol").close.shift(-1) > bars.close
    tweets = bars[["symbol"]].assign(at=bars.date + pd.Timedelta("15h"), text=np.where(rises, "good", "bad"))
    tweets.to_csv(home / "tweets.csv", index=False)
    snapshot = fs.build(
        "stocknet",
        source=bars,
        start="2015-05-20",
        encoder=encoder,
        data={"tweets": {"file": "tweets.csv", "known_at": "at", "tz": "UTC", "text": "text"}},
        tables={"chart_vectors": {"encoder": tiny_encoders["resnet"]}},
    )
    table = fs.study("stocknet", snapshot, arms=["With tweets"], **QUICK)
    assert table.accuracy["With tweets"] > 0.9 > 0.6 > table.accuracy["Numbers"]
    assert table.paired_t["With tweets"] > 5


def test_the_ranks_of_a_wide_input_are_those_of_pandas(failures):
    values, ranks = (
        failures[0].dataset({"x": fs.Window(["ranker.*"], scale=scale, nulls="keep")}).to_pandas()
        for scale in (None, "rank")
    )
    dates = values.groupby(level="time")
    expected = ((dates.rank() - 1) / (dates.transform("count") - 1) - 0.5).dropna(how="all")
    assert len(values) > 4096  # Wide inputs are ranked in blocks of 4,096 rows and 16 columns.
    np.testing.assert_allclose(ranks.loc[expected.index], expected, atol=1e-6)
