"""New York and Shanghai in one dataset. Shanghai closed from 2020-01-24 to 01-31, and New York on 01-20."""

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from support import market, table

X = {"x": fs.Window(["close"], scale=None)}
CHINA = ["600000.SH", "600036.SH"]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    bars = pd.concat([market(days=50), market(CHINA, 50, seed=1, calendar="XSHG")])
    store = tmp_path_factory.mktemp("mixed")
    return fs.build(universe="all", source=bars[bars.date <= "2020-03-06"], pipelines=[], store=store)


def test_a_label_counts_the_symbols_own_sessions(mixed):
    bars = table(mixed).set_index(["symbol", "time"], drop=False)
    later = bars.groupby(level="symbol")[["close", "time"]].shift(-3).dropna()
    found = mixed.dataset(X, fs.Return(3)).to_arrow().to_pandas().sort_values(["symbol", "time"])
    assert (set(found.label_status), found.label_end.tolist()) == ({"ok"}, later.time.tolist())
    np.testing.assert_allclose(found.y, later.close / bars.close[later.index] - 1, atol=1e-6)


def test_a_cross_section_holds_one_closing_time(mixed):
    batches = list(mixed.dataset(X, fs.Rank(3)).batches(by="date"))
    assert {(tuple(batch["symbol"]), tuple(sorted(batch["y"].tolist()))) for batch in batches} == {
        (tuple(CHINA), (-0.5, 0.5)),
        (("AAA", "BBB", "CCC"), (-0.5, 0, 0.5)),
    }
    ranked = mixed.dataset({"x": fs.Window(["close"], scale="rank")}).to_pandas().close
    assert set(ranked[CHINA]) == {-0.5, 0.5}
    assert mixed.dataset(X).latest().to_numpy()["symbol"].tolist() == [*CHINA, "AAA", "BBB", "CCC"]


@pytest.mark.parametrize("test", ["2020-01-21", "2020-01-27", "2020-02-03", "2020-02-12"])
def test_a_split_purges_by_time(mixed, test):
    dataset = mixed.dataset(X, fs.Return(2))
    whole, train, held_out = (part.to_arrow().to_pandas() for part in (dataset, *dataset.split(test=test)))
    assert train.equals(whole[whole.label_end < held_out.time.min()].reset_index(drop=True))


@pytest.mark.parametrize(
    ("time", "days"), [("2020-03-03", [3, 3]), ("2020-03-03 15:30", [2, 3]), ("2020-03-03T06:59Z", [2, 2])]
)
def test_dates_and_times_with_no_zone_are_each_symbols_own(mixed, time, days):
    events = pd.DataFrame({"symbol": ["AAA", CHINA[0]], "time": time})
    closes = table(mixed).set_index(["symbol", "date"]).close
    expected = [closes[symbol, f"2020-03-0{day}"] for symbol, day in zip(events.symbol, days, strict=True)]
    assert mixed.asof(events, ["close"]).close.tolist() == expected


def test_one_bar_is_found_in_its_own_zone_and_qlib_takes_one_calendar(mixed):
    dataset = mixed.dataset(X)
    assert str(dataset.sample(CHINA[0], "2020-03-03 15:00")["time"]) == "2020-03-03 07:00:00+00:00"
    with pytest.raises(fs.FeaturestoreError, match="one calendar"):
        fs.materialize({"all": dataset}, out="out", format="qlib")
