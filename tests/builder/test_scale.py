"""What a large build does differently, made to happen on a small one: the parts must be the same."""

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.builder.jobs import resuming, shuffle, tails, worker
from featurestore.market import spool
from featurestore.numeric import spill
from featurestore.store import manifest
from support import market, parts, table

FORMULAS = {
    "plain": "cs_rank(close / ref(close, 21))",
    "recursive": "sector_zscore(rsi_14 + ema(close / open, 9))",
    "windowed": "mean(cs_demean(close / ref(close, 1)), 10)",
    "nested": "cs_winsorize(ema(cs_rank(std(windowed, 5)), 4), 0.2) + ref(cs_mean(volume), 3)",
    "other": "of('DDD', cs_centred_rank(close)) * close / of('BBB', mean(close, 5))",
}
PLUGIN = """
import featurestore as fs
@fs.feature(lookback=3)
def smooth(plain):
    return plain.rolling(4).max()
"""


@pytest.fixture
def large(monkeypatch):
    def switch():
        monkeypatch.setattr(spill, "MEMORY_BYTES", 30_000)
        monkeypatch.setattr(spool, "ROWS", 500)
        monkeypatch.setattr(shuffle, "WHOLE_ROWS", 0)
        monkeypatch.setattr(shuffle, "CELLS", 2000)

    return switch


@pytest.mark.parametrize("formulas", [FORMULAS, {"plain": FORMULAS["plain"]}], ids=["lagged", "pointwise"])
def test_cross_sections_by_bucket_equal_those_of_one_frame(formulas, world, build, large, home, monkeypatch):
    monkeypatch.setattr(manifest, "BUCKET_ROWS", 300)
    world = world.replace({"symbol": {"AAA": "A", "CCC": "C", "EEE": "E"}})  # These spread over the buckets.
    (home / "mine.py").write_text(PLUGIN)
    intervals = {
        "symbol": [*world.symbol.unique()],
        "start": ["2019-01-01"] * 5 + ["2020-02-01"],
        "sector": [*"xxxyyy"],
    }
    pd.DataFrame(intervals).to_csv("members.csv", index=False)
    settings = {"members": "members.csv", "formulas": formulas, "pipelines": []}
    if formulas is FORMULAS:
        settings |= {"plugins": "mine.py", "pipelines": "visibility", "visibility": {"series": ["windowed"]}}
    expected = build(world, store=home / "whole", **settings)
    assert table(expected, "formulas")[list(formulas)].notna().mean().min() > 0.7
    large()
    monkeypatch.setattr(resuming, "is_worthwhile", lambda *_: True)
    widths, real = [], worker.read_bars

    def watched(store, bars, columns):
        widths.append(len({part.bucket for part in bars}) if "close" in columns else 0)
        return real(store, bars, columns)

    monkeypatch.setattr(worker, "read_bars", watched)
    monkeypatch.setattr(tails, "read_bars", watched)
    build(world, end="2020-08-20", **settings)
    assert max(widths) < len({part.bucket for part in expected.manifest.table("bars").parts})
    assert parts(built := build(world, **settings)) == parts(expected)
    assert built.store.files.names("scratch") == []


@pytest.mark.parametrize("layout", ["by symbol", "by date", "files"])
def test_a_source_read_in_pieces_gives_the_same_bars(layout, world, build, large, home):
    bars = world.sort_values("date") if layout == "by date" else world
    bars = pd.concat([bars, bars[5:6].assign(close=np.nan, date=pd.Timestamp("2019-07-04"))])
    for name, rows in bars.groupby(bars.date.dt.to_period("M")) if layout == "files" else [("all", bars)]:
        rows.to_parquet(home / f"bars-{name}.parquet", row_group_size=170)
    expected = build("bars-*.parquet", store=home / "whole")
    large()
    build("bars-*.parquet", end="2020-02-03")
    assert parts(build("bars-*.parquet")) == parts(expected)
    assert parts(build("bars-*.parquet", universe="AAA,FFF", start="2020-01-06", name="all")) == parts(
        build("bars-*.parquet", universe="AAA,FFF", start="2020-01-06", name="all", store=home / "whole")
    )


def test_buckets_divide_as_the_bars_grow(build, home, monkeypatch):
    monkeypatch.setattr(manifest, "BUCKET_ROWS", 1000)
    bars = market([f"S{number}" for number in range(20)], 101)
    before, after = build(bars, end="2020-05-26"), build(bars)
    assert [len({part.bucket for part in s.manifest.table("bars").parts}) for s in (before, after)] == [2, 4]
    assert parts(after) == parts(build(bars, store=home / "fresh"))
    change = fs.diff("all@1", "all@2").tables["indicators"]
    assert (change.added, change.removed, change.restated) == (20, 0, 0)
