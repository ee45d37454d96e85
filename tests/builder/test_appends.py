"""An append reads only the last bars and the checkpoints, and gives the same bits as a build from the first bar."""

from contextlib import contextmanager
from itertools import pairwise
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.builder.bars.series import BarSeries
from featurestore.builder.jobs import job, resuming
from featurestore.builder.plugins import decorator
from featurestore.store import parts as stored_parts
from featurestore.store.versions import Store
from support import PRICES, half_hours, market, parts, table, with_split
from support.vendor import Vendor

FORMULAS = {
    "window": "corr(close, volume, 10) + med(low, 7)",
    "recursive": "ema(mean(close, 3) - ema(close, 4), 5) / close + rsi_14",
    "ranked": "mean(cs_rank(ema(cs_zscore(close / ref(close, 3)), 4)), 5)",
    "other": "corr(close, of('BBB', ema(close, 3)), 9)",
}
PLUGIN = "import featurestore as fs\n@fs.feature(lookback=5)\ndef mine(close): return {}\n"


@pytest.fixture(autouse=True)
def always_resume(monkeypatch):
    monkeypatch.setattr(resuming, "is_worthwhile", lambda *_: True)


@pytest.fixture
def rebuilt(build, home):
    """The parts of a first build that keeps no state from frame to frame."""

    def rebuild(bars, **settings):
        with mock.patch.object(resuming, "is_worthwhile", return_value=False):
            return parts(build(bars, store=home / "fresh", reload=True, **settings))

    return rebuild


@contextmanager
def periods_read():
    """Collect the periods of the parts of the bars that are opened."""
    periods, real = set(), stored_parts.open_part

    def watched(store, part, *arguments):
        periods.update([part.period] * part.path.startswith("parts/bars/"))
        return real(store, part, *arguments)

    with mock.patch.object(stored_parts, "open_part", watched):
        yield periods


def between(bars, first, last):
    return bars[bars.date.between(first, last)]


@pytest.mark.parametrize(
    "settings",
    [{"pipelines": "indicators,visibility,charts"}, {"pipelines": [], "formulas": FORMULAS}, {"pipelines": "alpha158"}],
    ids=["default", "formulas", "alpha158"],
)
def test_an_append_reads_no_closed_period(settings, build, world, rebuilt):
    build(world, end="2020-08-11", **settings)
    with periods_read() as periods:
        grown = build(between(world, "2020-08-11", "2020-08-12"), **settings)
    assert periods == {"2020-08"}
    assert parts(grown) == rebuilt(world, end="2020-08-12", **settings)


def test_an_append_on_s3_goes_on_from_its_checkpoints(bucket, build, rebuilt):
    bars = market(["AAA"], 50)
    build(bars[:49])
    with periods_read() as periods:
        grown = build(bars[48:])
    assert periods == {"2020-03"}
    assert parts(grown) == rebuilt(bars)


def test_nightly_appends_leave_what_one_build_does(build, world, rebuilt):
    """They cross the end of a month and of a year, a halt, and the start of a stretch with no volume."""
    days = pd.DatetimeIndex(world.date.unique()).sort_values()
    days = days[(days >= "2019-12-19") & (days <= "2020-01-08")]
    build(world, end=days[0].date())
    for previous, day in pairwise(days):
        grown = build(between(world, previous, day))
    assert parts(grown) == rebuilt(world, end=days[-1].date())
    assert len(Store.open().files.names("datasets/all/checkpoints")) == 3  # One for each bucket, and the summaries


def test_a_second_split_gives_the_factor_of_a_rebuild(build, rebuilt):
    bars = market(days=100)
    for row, ratio in [(10, 1.3), (20, 1.7), (30, 1.9), (90, 1.7)]:
        bars = with_split(bars, "AAA", row, ratio)
    days = bars.date.unique()
    build(bars[bars.date < days[90]], pipelines=[])
    grown = build(bars[bars.date >= days[89]], pipelines=[])
    assert table(grown).volume_factor[99] == 1 / (1.3 * 1.7 * 1.9 * 1.7)
    assert parts(grown) == rebuilt(bars, pipelines=[])


def test_a_first_volume_shows_that_old_flat_bars_were_halts(build):
    bars = market(["AAA"], 100).assign(volume=[0.0] * 99 + [500.0])
    bars.loc[5, PRICES] = bars.close[4]
    assert len(table(build(bars[:99], pipelines=[]))) == 99
    assert list(table(build(bars[98:], pipelines=[])).date) == list(bars.date.drop(5))


@pytest.mark.parametrize("damage", [b"", b"not a checkpoint", None])
def test_a_damaged_checkpoint_costs_only_time(damage, build, world, rebuilt, home):
    build(world, end="2020-08-11")
    for path in (home / "store/datasets/all/checkpoints").iterdir():
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data if damage is None else damage)
    assert parts(build(between(world, "2020-08-11", "2020-08-12"))) == rebuilt(world, end="2020-08-12")
    with periods_read() as periods:
        build(between(world, "2020-08-12", "2020-08-13"))
    assert periods == {"2020-08"}


def test_a_correction_of_an_old_bar_reaches_the_newest_values(build, world, rebuilt):
    build(world, end="2020-08-11")
    corrected = world.copy()
    corrected.loc[30, "volume"] += 600
    build(corrected.loc[[30]])
    assert parts(build(between(world, "2020-08-11", "2020-08-12"))) == rebuilt(corrected, end="2020-08-12")


def test_a_symbol_that_returns_after_a_year_and_gaps_in_an_input(build, rebuilt):
    bars = market(["AAA", "BBB", "CCC"], 700, "2018-01-02")
    row = bars.groupby("symbol").cumcount()
    bars.loc[(bars.symbol == "CCC") & row.isin([5, 640, 650, 655]), "volume"] = np.nan
    bars.loc[(bars.symbol == "BBB") & row.between(100, 679), [*PRICES, "volume"]] = [*[bars.close[799]] * 4, 0]
    settings = {"formulas": FORMULAS}
    for day in (670, 679, 681, 699):
        grown = build(bars[row <= day], **settings)
    assert parts(grown) == rebuilt(bars, **settings)


def test_a_new_member_leaves_the_earlier_cross_sections_alone(build, world, rebuilt):
    members = pd.DataFrame({"symbol": world.symbol.unique(), "start": "2019-01-01", "end": None})
    members[:-1].to_csv("members.csv", index=False)
    settings = {"members": "members.csv", "pipelines": [], "formulas": {"x": FORMULAS["ranked"]}}
    build(world, end="2020-08-11", **settings)
    members.loc[0, "end"] = members.loc[5, "start"] = "2020-08-12"
    members.to_csv("members.csv", index=False)
    with periods_read() as periods:
        grown = build(between(world, "2020-08-11", "2020-08-12"), **settings)
    assert periods == {"2020-08"}
    assert parts(grown) == rebuilt(world, end="2020-08-12", **settings)
    members.loc[1, "end"] = "2019-12-31"
    members.to_csv("members.csv", index=False)
    assert parts(build(world, end="2020-08-12", **settings)) == rebuilt(world, end="2020-08-12", **settings)


def test_a_day_of_intraday_bars_reads_only_the_day_before(build, rebuilt):
    bars = half_hours(["AAA", "BBB"], 30, "2019-12-02")
    settings = {"formulas": {"x": "mean(session_sum(volume), 20) / ema(volume, 9)"}}
    build(bars, end="2020-01-13", **settings)
    with periods_read() as periods:
        grown = build(bars[bars.date >= "2020-01-14"], **settings)
    assert periods == {"2020-01-13", "2020-01-14"}
    assert parts(grown) == rebuilt(bars, **settings)


def test_a_long_history_is_computed_a_frame_at_a_time(build, world, rebuilt, monkeypatch):
    monkeypatch.setattr(job, "FRAME_ROWS", 50)
    settings = {"pipelines": "indicators,visibility", "formulas": {"x": FORMULAS["recursive"]}}
    assert parts(build(world, **settings)) == rebuilt(world, **settings)


@pytest.fixture
def short_pieces(monkeypatch):
    monkeypatch.setattr(decorator, "PIECE_BARS", 30)
    monkeypatch.setattr(decorator, "MARGIN_BARS", 16)


def test_a_plug_in_with_a_look_back_goes_on_from_its_last_piece(short_pieces, build, world, rebuilt, home):
    (home / "mine.py").write_text(PLUGIN.format("close / close.rolling(6).mean()"))
    settings = {"plugins": "mine.py", "pipelines": []}
    build(world, end="2020-08-11", **settings)
    with periods_read() as periods:
        grown = build(between(world, "2020-08-11", "2020-08-31"), **settings)
    assert periods == {"2020-08"}
    assert parts(grown) == rebuilt(world, end="2020-08-31", **settings)
    close = table(grown, "adjusted_bars").groupby("symbol").close
    expected = close.transform(lambda values: values / values.rolling(6).mean())
    np.testing.assert_allclose(table(grown, "features").mine, expected, rtol=1e-6)


def test_a_false_look_back_is_refused_where_it_would_change_values(short_pieces, build, home):
    (home / "mine.py").write_text(PLUGIN.format("close.cumsum()"))
    bars = market(["AAA"], 31)
    build(bars[:30], plugins="mine.py")
    with pytest.raises(fs.FeaturestoreError, match="mine reads more than its look-back of 5 bars"):
        build(bars[29:])


PEAKS = """
import numpy as np, featurestore as fs
class Peaks(fs.Pipeline):
    name, tail, columns = "peaks", 0, (fs.Column("peak", "The highest close so far", inputs=("close",)),)
    def compute(self, frame, rows):
        peak = {}
        return {{"peak": frame.carry.keep("peak", frame.by_listing(np.maximum.accumulate, peak))[rows]}}
"""


def test_a_pipeline_can_carry_its_own_state_and_a_false_tail_is_refused(build, world, rebuilt, home):
    settings = {"plugins": "peaks.py", "pipelines": "peaks"}
    (home / "peaks.py").write_text(PEAKS.format('frame["close"]'))
    with pytest.raises(fs.FeaturestoreError, match=r"peaks\.peak reads more earlier rows than its plug-in declares"):
        build(world, **settings)
    (home / "peaks.py").write_text(PEAKS.format('frame.carry.restore("peak", frame["close"].copy())'))
    build(world, end="2020-08-11", **settings)
    assert parts(build(world, **settings)) == rebuilt(world, **settings)


@pytest.mark.parametrize("seed", range(5))
def test_merging_with_the_last_bars_equals_merging_with_all(seed, home):
    def delivered(folder):
        folder.mkdir()
        vendor = Vendor(seed, folder)
        vendor.today = 90
        return vendor.run(6), [parts(vendor.snapshot)[name] for name in ("bars", "coverage", "faults")]

    with mock.patch.object(BarSeries, "recent", lambda series, symbol, _: series[symbol]):
        expected = delivered(home / "whole")
    assert delivered(home / "recent") == expected
