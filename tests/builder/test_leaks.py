"""The leak check must catch what is planted, and nothing else."""

import json

import pandas as pd
import pytest

import featurestore as fs
from featurestore.builder import schedule
from support import market
from support.servers import completion

PLANTED = """
import numpy as np
import featurestore as fs
from featurestore.pipelines.charts.pipeline import Charts

@fs.feature(lookback=5)
def honest(close):
    return close.pct_change(5)

@fs.feature
def negative_shift(close):
    return close.shift(-1) / close

@fs.feature
def centred_mean(close):
    return close.rolling(5, center=True).mean() / close

@fs.feature
def whole_sample_zscore(close):
    return (close - close.mean()) / close.std()

@fs.feature
def warm_up_back_fill(close):
    return close.pct_change(20).bfill()

@fs.feature
def gap_back_fill(volume):
    return volume.where(volume > 0).bfill()

@fs.feature(lookback=3)
def understated(close):
    return close.pct_change(10)

class LaterScale(Charts):
    name = "later_scale"

    def __init__(self, options, context):
        super().__init__(options, context)
        self.columns = [self.drawing.column("chart", "A chart whose price axis knows the next bar")]

    def compute(self, frame, rows):
        series = self.drawing.series(frame)
        series[5] = np.maximum(series[5], frame.by_listing(lambda high: np.append(high[1:], 0) * 1.2, frame["high"]))
        return {"chart": self.drawing.files(series, rows, frame.age[rows] >= 48)}

class Sections(fs.Pipeline):
    name = "sections"
    scope = "date"
    names = ("of_members", "of_future_members")
    columns = tuple(fs.Column(name, "Close over the mean", inputs=("close",), lookback=0) for name in names)

    def compute(self, frame, rows):
        day = np.unique(frame.bars["time"], return_inverse=True)[1]
        def share(among):
            return (frame["close"] / (np.bincount(day, frame["close"] * among) / np.bincount(day, among))[day])[rows]
        return {"of_members": share(frame.member), "of_future_members": share(np.ones(len(frame)))}
"""


@pytest.fixture
def unprobed(monkeypatch):
    """Let a build store a leak, as the released version did."""
    monkeypatch.setattr(schedule, "quick_probe", lambda *arguments: None)


def test_every_planted_leak_is_named_with_its_first_row(unprobed, build, home, cli):
    (home / "planted.py").write_text(PLANTED)
    (home / "m.csv").write_text("symbol,start\nAAA,2020-01-01\nBBB,2020-01-01\nCCC,2020-06-01\n")
    bars = market()
    bars.loc[70, "volume"] = 0
    build(bars, universe="u", members="m.csv", plugins="planted.py", pipelines="indicators,later_scale,sections")
    found = {leak.column: leak for leak in fs.check_leaks().leaks}
    assert found.keys() == {
        "negative_shift",
        "centred_mean",
        "whole_sample_zscore",
        "warm_up_back_fill",
        "gap_back_fill",
        "understated",
        "chart",
        "of_future_members",
    }
    assert (found["gap_back_fill"].symbol, found["gap_back_fill"].date) == ("AAA", str(bars.date[70].date()))
    assert found["whole_sample_zscore"].date == "2020-01-02"
    assert "look-back of 3" in found["understated"].how
    code, said = cli("check", "leaks")
    assert code == 1
    assert "negative_shift" in said


def test_a_leak_is_followed_through_the_llm_without_a_call(unprobed, build, home, fake_openai):
    fake_openai.reply = lambda body: completion(json.dumps({"score": len(body["messages"][-1]["content"])}))
    (home / "planted.py").write_text(
        "import featurestore as fs\n@fs.feature\ndef peek(close): return close.diff().shift(-1) > 0\n"
    )
    (home / "p.j2").write_text("+++\n[schema.properties]\nscore = { type = 'number' }\n+++\nUp: {{ peek }}")
    build(
        market(),
        plugins="planted.py",
        pipelines="analyses",
        llm="m",
        llm_url=fake_openai.url,
        prompt="p.j2",
        formulas={"mood": "mean(analyses.score, 3)", "fine": "close / open"},
        max_calls=2,
    )
    assert {leak.column for leak in fs.check_leaks().leaks} == {
        "peek",
        "prompt",
        "prompt_id",
        "text",
        "text_id",
        "score",
        "mood",
    }
    assert len(fake_openai.calls) == 2


def test_an_edited_plug_in_cannot_vouch_for_an_old_version(unprobed, build, home):
    (home / "p.py").write_text("import featurestore as fs\n@fs.feature\ndef f(close): return close.shift(-1)\n")
    build(market(), plugins="p.py")
    (home / "p.py").write_text("import featurestore as fs\n@fs.feature\ndef f(close): return close\n")
    with pytest.raises(fs.FeaturestoreError, match="has changed since"):
        fs.check_leaks()
    (home / "p.py").write_text("import featurestore as fs\n@fs.feature\ndef f(close): return close.shift(-1)  # x\n")
    assert fs.build().report.new
    assert [leak.column for leak in fs.check_leaks().leaks] == ["f"]


def test_a_leak_in_new_or_changed_code_stops_the_build(build, home):
    (home / "helper.py").write_text("LAG = 1\n")
    (home / "p.py").write_text(
        "import featurestore as fs, helper\n@fs.feature\ndef f(close): return close.shift(helper.LAG)\n"
    )
    assert "leak probe" in build(market(), plugins="p.py", end="2020-06-19").report.seconds
    assert "leak probe" not in build(market()).report.seconds
    (home / "helper.py").write_text("LAG = -1\n")
    with pytest.raises(fs.FeaturestoreError, match=r"features\.f leaks the future: its value for AAA on 2020-01-02"):
        fs.build()
    assert fs.load().manifest.version == 2


def test_a_match_by_date_across_calendars_is_a_leak(unprobed, build, home):
    (home / "p.py").write_text("""
import pandas as pd
import featurestore as fs

class SameDate(fs.Pipeline):
    name, scope = "same_date", "date"
    columns = (fs.Column("top", "The date's total close, in any market", inputs=("close",), lookback=None),)

    def compute(self, frame, rows):
        return {"top": pd.Series(frame["close"]).groupby(frame.bars["date"]).transform("sum").to_numpy()[rows]}
""")
    bars = pd.concat([market(["AAA"]), market(["600000.SH"], calendar="XSHG", seed=1)])
    build(bars, plugins="p.py", pipelines="same_date", formulas={"honest": "of('AAA', close)"})
    assert [(leak.column, leak.symbol) for leak in fs.check_leaks(cuts=0).leaks] == [("top", "600000.SH")]
