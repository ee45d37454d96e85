"""One repeatable build: any route to the same bars gives the same bits."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import featurestore as fs
from support import market, parts, table, with_split

PIPELINES = "indicators,visibility,charts,analyses"


@settings(max_examples=10)
@given(
    st.integers(0, 2**32),
    st.lists(st.sampled_from(["append", "correct", "backfill", "new member"]), min_size=2, max_size=6),
)
def test_any_schedule_equals_a_rebuild(build, tmp_path_factory, seed, steps):
    rng, store = np.random.default_rng(seed), tmp_path_factory.mktemp("store")
    truth = market(["AAA", "BBB", "CCC", "DDD"], 160, "2019-08-01", seed)
    truth = with_split(with_split(truth, "AAA", rng.integers(1, 160), 2), "BBB", rng.integers(1, 160), 0.25)
    truth = truth.assign(
        dividend=np.where(rng.random(len(truth)) < 0.02, 0.1, 0), row=truth.groupby("symbol").cumcount()
    )
    halt = rng.integers(10, 130)
    truth = truth[(truth.symbol != "CCC") | ~truth.row.between(halt, halt + 20)].copy()
    first, last, symbols = 30, 90, ["AAA", "BBB", "CCC"]

    def rows(start, stop):
        return truth[truth.symbol.isin(symbols) & truth.row.between(start, stop)]

    snapshot = build(rows(first, last), store=store, pipelines=PIPELINES)
    for step in steps:
        if step == "append":
            delivered, last = (
                rows(last + 1 - rng.integers(0, 4), last + (more := rng.integers(1, 25))),
                min(last + more, 159),
            )
        elif step == "backfill":
            delivered, first = rows(first - 10, last), max(first - 10, 0)
        elif step == "new member":
            symbols = ["AAA", "BBB", "CCC", "DDD"]
            delivered = rows(first, last).query("symbol == 'DDD'")
        else:
            truth.loc[at := rng.choice(rows(first, last).index), ["high", "volume"]] += 1
            delivered = truth.loc[[at]]
        if len(delivered):
            snapshot = build(delivered, store=store, pipelines=PIPELINES)
    assert parts(snapshot) == parts(
        build(rows(first, last), store=tmp_path_factory.mktemp("fresh"), pipelines=PIPELINES)
    )


def test_a_missing_day_is_filled_in_without_counting_its_dividend_twice(build):
    bars = market(["AAA"], 30)
    bars["adj_close"] = bars.close * np.where(bars.index < 10, 0.5**0.1, 1)
    build(bars.drop(10))
    np.testing.assert_allclose(table(build(bars[9:11])).price_factor, table(build(bars, name="fresh")).price_factor)


def test_an_append_writes_only_the_open_month(build):
    bars = market(days=300)
    before, after = build(bars, end=bars.date[298]), build(bars)
    new = set(after.manifest.table("indicators").parts) - set(before.manifest.table("indicators").parts)
    assert {part.period for part in new} == {"2021-03"}


def test_nothing_to_do_makes_no_version_and_imports_nothing_heavy(build, home):
    market().to_csv("bars.csv", index=False)
    build("bars.csv")
    code = "import sys, featurestore as fs; print(fs.build().report.new, {'numpy', 'duckdb'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False set()\n"
    market().groupby("symbol").tail(1).assign(date="2020-06-24").to_csv("bars.csv", index=False)
    assert fs.build().version == 2


def test_the_recipe_is_remembered_and_end_is_not(build, home, monkeypatch):
    market().to_csv("bars.csv", index=False)
    (home / "r.toml").write_text(
        'universe = "AAA,BBB"\nname = "two"\nsource = "bars.csv"\npipelines = '
        '["indicators"]\n[indicators]\nadd = ["cci_14"]'
    )
    fs.build("r.toml", end="2020-03-02")
    monkeypatch.chdir(home.parent)
    snapshot = fs.build(name="two", start="2020-02-03")
    assert snapshot.report.amendments == {"start": (None, "2020-02-03")}
    assert snapshot.manifest.market["last_date"] == "2020-06-23"
    assert parts(snapshot) == parts(fs.build(home / "r.toml", name="fresh", start="2020-02-03"))


def test_from_varies_a_recipe_on_frozen_bars_and_shares_parts(build):
    market().to_csv("bars.csv", index=False)
    first = build("bars.csv")
    market().groupby("symbol").tail(1).assign(date="2020-06-24").to_csv("bars.csv", index=False)
    fs.build()
    varied = fs.build(origin="all@1", name="other", pipelines="indicators,visibility")
    assert parts(first).items() < parts(varied).items()
    assert "indicators" not in varied.report.seconds
    assert not fs.build(name="other").report.new
    shorter = fs.build(origin="all@2", name="short", end=first.manifest.market["last_date"])
    assert parts(shorter)["indicators"] == parts(first)["indicators"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"end": "2020-02-03"}, "already reaches"), ({"interval": "1h"}, "--reload"), ({"calendar": "24/7"}, "--reload")],
)
def test_what_would_drop_stored_bars_is_refused(settings, message, build):
    build(market())
    with pytest.raises(fs.FeaturestoreError, match=message):
        build(market(), **settings)


def test_a_features_value_does_not_depend_on_how_it_is_asked_for(build):
    bars = market(["AAA"], 300)
    whole = table(build(bars, name="whole"), "indicators")
    for stop in (250, 251, 252):
        daily = build(bars[:stop], name="daily")
    pd.testing.assert_frame_equal(
        table(daily, "indicators", "date > '2020-11-30'"),
        whole[:252].query("date > '2020-11-30'").reset_index(drop=True),
    )


def test_a_first_build_from_a_file_and_undoing_a_reload(home, cli):
    market().to_csv("bars.csv", index=False)
    assert "3 symbols" in cli("build", "--name", "mine", "--source", "bars.csv", "--pipelines", "indicators")[1]
    market(["NEW"], 5).drop(columns="symbol").to_csv("day.csv", index=False)
    assert "New symbols: DAY." in cli("build", "--source", "day.csv")[1]
    undo = cli("build", "--reload", "--source", "day.csv")[1].split("`")[1].split()[1:]
    (home / "day.csv").unlink()
    assert "--no-fetch" in cli("build")[1]
    assert cli("build", "--no-fetch", "--formula", "x=close")[0] == cli(*undo)[0] == 0
    assert parts(fs.load("mine@latest")) == parts(fs.load("mine@2"))
    market(["NEW"], 1, "2020-01-09").drop(columns="symbol").to_csv("day.csv", index=False)
    assert len(table(fs.build(), where="symbol = 'DAY'")) == 6
