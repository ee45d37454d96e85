import pandas as pd
import pytest

import featurestore as fs
from featurestore.datasets.memory_cache import MemoryCache
from support import minutes

JOINED = "SELECT symbol, time, close, rsi_14, text FROM bars JOIN indicators USING (symbol, time, date) "
JOINED += "JOIN analyses USING (symbol, time, date)"
COLUMNS = ["bars.close", "rsi_14", "analyses.text"]


def same(found, expected):
    found = found.drop(columns="date").set_axis(expected.columns, axis=1)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


@pytest.fixture(scope="module")
def snap(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    return fs.build(universe="all", source=world, pipelines="indicators,analyses", store=folder, cache=folder / "c")


def test_latest_is_each_symbols_last_row_even_if_it_was_delisted(snap):
    last = f"{JOINED} QUALIFY time = max(time) OVER (PARTITION BY symbol)"
    same(snap.latest(["FFF", "aaa"], COLUMNS), snap.sql(f"{last} AND symbol IN ('AAA', 'FFF') ORDER BY 1 DESC"))
    same(snap.latest(columns=COLUMNS), snap.sql(f"{last} ORDER BY 1"))
    assert {"close", "rsi_14"} < set(snap.latest("DDD"))


def test_read_equals_sql_with_both_ends_included(snap):
    where = "WHERE symbol IN ('BBB', 'CCC') AND date BETWEEN '2019-10-01' AND '2020-03-31' ORDER BY 1, 2"
    for start, end in [("2019-10-01", "2020-03-31"), ("2019-10", "2020-03"), ("2019-10-01 16:00", "2020-03-31T20:00Z")]:
        same(snap.read(["BBB", "CCC"], COLUMNS, start=start, end=end), snap.sql(f"{JOINED} {where}"))
    assert snap.read("AAA", COLUMNS, start="2030-01-01").shape == (0, 6)


def test_a_date_takes_all_of_its_minutes():
    bars = pd.concat([minutes("2019-06-03"), minutes("2019-06-04")])
    snap = fs.build(universe="all", source=bars, pipelines=[])
    assert len(snap.read("000001.SH", "close", end=pd.Timestamp("2019-06-03"))) == 240
    assert len(snap.read("000001.SH", "close", start="2019-06-04 14:51")) == 10


def test_changing_a_result_does_not_change_the_next(snap):
    for read in (snap.read, snap.latest):
        first = read("AAA", "close")
        first.loc[0, "close"] = -1
        assert read("AAA", "close").close[0] > 0


@pytest.mark.parametrize(
    ("symbol", "column", "start", "cause"),
    [("AAB", "close", None, "Unknown symbol"), ("AAA", "clsoe", None, "'close'"), ("AAA", "close", "soon", "no date")],
)
def test_wrong_names_and_dates_are_refused(snap, symbol, column, start, cause):
    with pytest.raises(fs.FeaturestoreError, match=cause):
        snap.read(symbol, column, start=start)


def test_the_cache_drops_what_was_used_longest_ago():
    cache = MemoryCache(25_000)
    for key in "aba":
        cache.put(key, key, 10_000)
    cache.put("c", "c", 10_000)
    assert list(map(cache.get, "abc")) == ["a", None, "c"]
