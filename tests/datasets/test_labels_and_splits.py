import itertools
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import featurestore as fs
from support import market, table, with_split

X = {"x": fs.Window(["close"])}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A splits on day 2, B is halted on days 2 and 3, and C is delisted after day 1."""
    close = np.array([10, 11, 12, 9, 9, 10, 20, 22, 0, 0, 30, 33, 8, 4, 0, 0, 0, 0], float)
    bars = market(list("ABC"), 6).assign(close=close, open=close - 1, high=close + 1, low=close - 2)
    return fs.build(
        universe="all",
        source=with_split(bars, "A", 2, 2)[close > 0],
        pipelines=[],
        store=tmp_path_factory.mktemp("small"),
    )


def labels(snapshot, label):
    return snapshot.dataset(X, label).to_arrow().to_pandas().sort_values(["symbol", "time"])


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (fs.Return(2), [0.2, -2 / 11, -0.25, 1 / 9, 0.1, 0, -0.5, 0]),
        (fs.LogReturn(2), np.log([1.2, 9 / 11, 0.75, 10 / 9, 1.1, 1, 0.5, 1])),
        (fs.Direction(2), [1, 0, 0, 1, 1, 0, 0, 0]),
        (fs.Price(2), [12, 9, 4.5, 5, 22, 22, 4, 4]),
        (fs.Rank(2), [0.5, -0.5, 0, 0, 0, 0.25, -0.5, 0.25]),
        (fs.Return(2, entry="next_open"), [0.2, -2 / 11, 1 / 8, 0.25, 1 / 21, 0, 1 / 3, 0]),
        (fs.TripleBarrier(2, up=0.095, down=0.2), [1, 0, -1, 1, 1, 0, -1, 0]),
        (fs.Formula("max(close, 2) / ref(close, 2)", 2), [1.2, 12 / 11, 0.75, 10 / 9, *[np.nan] * 4]),
    ],
)
def test_labels_count_sessions_and_keep_the_losers(label, expected, small):
    np.testing.assert_allclose(labels(small, label).y, expected, atol=1e-6)


def test_each_label_knows_its_end_and_status(small):
    found = labels(small, fs.Return(2))
    assert found.label_status.tolist() == ["ok"] * 4 + ["halted"] * 2 + ["delisted"] * 2
    assert found.label_end.dt.day.tolist() == [6, 7, 8, 9, 6, 7, 6, 7]
    assert labels(small, fs.TripleBarrier(2, up=0.095, down=0.2)).label_end.dt.day.tolist()[:2] == [3, 7]
    assert small.dataset(X, fs.Return(2)).sample("A", "2020-01-09")["label_status"] == "pending"


@settings(max_examples=20)
@given(horizon=st.integers(1, 30), embargo=st.integers(0, 10))
def test_no_label_reaches_into_a_later_part_and_no_more_is_purged(full, horizon, embargo):
    parts = [
        part.to_arrow().to_pandas()
        for part in full.dataset(X, fs.Return(horizon)).split("2020-01-01", "2020-05-01", embargo=embargo)
    ]
    times = pd.Index(table(full).time.drop_duplicates().sort_values())
    for earlier, later in itertools.pairwise(parts):
        assert times.get_loc(later.time.min()) - times.get_loc(earlier.label_end.max()) == embargo + 1


@pytest.mark.parametrize(
    ("method", "statistics"),
    [
        ("zscore", lambda x: (x.mean(), x.std(ddof=0))),
        ("minmax", lambda x: (x.min(), x.max() - x.min())),
        ("robust", lambda x: (x.median(), 1.4826 * (x - x.median()).abs().median())),
    ],
)
def test_scalers_are_fitted_on_train_alone_and_are_plain_data(method, statistics, full):
    dataset = full.dataset({"x": fs.Window(["rsi_14"], scale=method)}, fs.Return(5))
    raw = dataset.to_pandas().rsi_14
    train, _, test = dataset.split(0.2, 0.2)
    shift, scale = statistics(raw[train.to_pandas().index])
    scaled = test.to_pandas().rsi_14
    np.testing.assert_allclose(scaled, (raw[scaled.index] - shift) / scale, atol=1e-5)
    assert dataset.with_scalers(json.loads(json.dumps(train.scalers))).to_pandas().rsi_14[scaled.index].equals(scaled)


def test_window_scaling_can_be_undone_and_ranks_are_within_the_date(full):
    raw, scaled = (
        full.dataset({"x": fs.Window(["close", "volume"], 9, scale=scale)}).to_numpy() for scale in (None, "window")
    )
    np.testing.assert_allclose(
        scaled["x"] * scaled["x_std"][:, None] + scaled["x_mean"][:, None], raw["x"], rtol=1e-4, atol=0.1
    )
    np.testing.assert_allclose(scaled["x"][:50].std(axis=1), 1, rtol=1e-4)
    ranked = full.dataset({"x": fs.Window(["close"], scale="rank")}).at("2019-06-03").to_pandas().close
    assert ranked.to_numpy()[table(full, where="date = '2019-06-03'").close.argsort()].tolist() == [
        -0.5,
        -0.25,
        0,
        0.25,
        0.5,
    ]


def test_walks_forward_roll_or_expand_and_their_tests_tile(full):
    dataset = full.dataset(X, fs.Return(1))
    rolling = [
        [str(part.days[0]) for part in fold] for fold in dataset.walk_forward(train="4mo", valid="1mo", test="6mo")
    ]
    assert rolling == [["2019-06-03", "2019-10-03", "2019-11-04"], ["2019-12-03", "2020-04-03", "2020-05-04"]]
    expanding = list(dataset.walk_forward(start="2020-01-01", test=50))
    assert {str(train.days[0]) for train, _ in expanding} == {"2019-06-03"}
    assert np.array_equal(np.concatenate([test.days for _, test in expanding]), dataset.between("2020-01-01").days)
    assert len({json.dumps(train.scalers) for train, _ in expanding}) == len(expanding) == 4


def test_latest_is_prepared_as_in_training(full):
    dataset = full.dataset({"x": fs.Window(["close", "rsi_14"], 3)}, fs.Return(5))
    train, test = dataset.split(test=0.2)
    latest = dataset.latest().to_pandas()
    assert (latest.index.get_level_values("symbol").tolist(), "y" in latest) == (
        ["AAA", "BBB", "CCC", "EEE", "FFF"],
        False,
    )
    assert latest.equals(train.latest().to_pandas())
    assert dataset.at(test.days[0]).to_pandas().equals(test.between(end=test.days[0]).to_pandas().drop(columns="y"))


def test_latest_refuses_to_choose_between_two_splits(full):
    dataset = full.dataset(X, fs.Return(5))
    train, _ = dataset.split(test=0.2)
    tonight = dataset.latest().to_pandas()
    dataset.split(test=0.2)
    train.split(test=0.5)
    assert dataset.latest().to_pandas().equals(tonight)
    dataset.split(test=0.5)
    for call in (dataset.latest, lambda: dataset.at("2020-03-02"), lambda: dataset.sample("AAA", "2020-03-02")):
        with pytest.raises(fs.FeaturestoreError, match=r"call `train\."):
            call()
    assert train.latest().to_pandas().equals(tonight)
    assert dataset.with_scalers(train.scalers).latest().to_pandas().equals(tonight)


@pytest.mark.parametrize(
    "lengths", [{"test": "1d"}, {"test": "1w"}, {"test": "1w", "valid": "1w"}, {"test": "2d", "train": "1w"}]
)
def test_a_walk_passes_over_a_closed_market(lengths, build):
    bars = market(["AAA"], 60, "2022-08-01", calendar="XSHG")  # Shanghai closes for the first week of October.
    dataset = build(bars, calendar="XSHG", pipelines=[]).dataset(X, fs.Return(2))
    folds = list(dataset.walk_forward(start="2022-09-26", **lengths))
    assert np.array_equal(np.concatenate([fold[-1].days for fold in folds]), dataset.between("2022-09-26").days)
    for earlier, later in (pair for fold in folds for pair in itertools.pairwise(fold)):
        assert earlier.to_arrow().to_pandas().label_end.max() < later.to_numpy()["time"][0]


@pytest.mark.parametrize("later", ["^GSPC", "EEE"])
def test_later_bars_of_an_index_or_of_one_member_delist_nobody(later, build):
    bars = market(["AAA", "BBB", "CCC", "DDD", later], 30)
    day = bars.groupby("symbol").cumcount()
    snapshot = build(
        bars[(day < np.where(bars.symbol == "DDD", 10, 20)) | (bars.symbol == later)], pipelines=[], calendar="XNYS"
    )
    found = labels(snapshot, fs.Return(5))
    assert found[found.label_status != "ok"].symbol.tolist() == ["DDD"] * 5
    assert (found.symbol == "AAA").sum() == 15
    if later == "^GSPC":
        assert snapshot.dataset(X).latest().to_numpy()["symbol"].tolist() == ["AAA", "BBB", "CCC", later]
    else:  # A date is ranked once all its members' returns are known.
        assert labels(snapshot, fs.Rank(5)).query("symbol == 'EEE'").time.dt.day.tolist()[14:16] == [23, 31]


def test_reading_labels_writes_nothing(build, home):
    snapshot = build(market(days=20), pipelines=[])
    before = sorted((home / "store").rglob("*"))
    dataset = snapshot.dataset(X, fs.Return(1))
    dataset.to_pandas(), dataset.to_arrow(), dataset.to_numpy(), list(dataset.batches()), dataset.torch()[0]
    fs.materialize({"all": dataset}, out="out")
    assert sorted((home / "store").rglob("*")) == before
    assert not snapshot.info()["tags"]


def test_relations_use_the_past_alone_and_find_what_is_planted(build, home):
    rng, names = np.random.default_rng(0), list("ABCDEFGH")
    wave = rng.normal(0, 0.02, 401)
    changes = rng.normal(0, 0.004, (8, 400)) + np.array([wave[1:]] * 4 + [wave[:-1]] * 4)
    close = 100 * np.exp(changes.cumsum(axis=1)).ravel()
    bars = market(names, 400).assign(open=close, high=close, low=close, close=close)
    (home / "s.csv").write_text("symbol,sector\nA,x\nB,x\nC,y\n")
    parts = [
        build(bars, name=f"n{n}", end=end, sectors="s.csv").dataset(X, fs.Return(1)).split(test="2021-03-01")[0]
        for n, end in enumerate([None, "2021-03-05"])
    ]
    relations = parts[0].relations
    clusters = relations.lead_lag(clusters=2).argmax(axis=1)
    assert clusters.tolist() == [clusters[0]] * 4 + [1 - clusters[0]] * 4
    np.testing.assert_array_equal(relations.correlation(), parts[1].relations.correlation())
    last = len(parts[0].days)
    np.testing.assert_allclose(
        relations.correlation()[0, 1], np.corrcoef(changes[:2, last - 252 : last])[0, 1], rtol=1e-5
    )
    assert np.flatnonzero(relations.correlation(top=3)[0]).tolist() == [1, 2, 3]
    assert relations.sectors()[:4].tolist() == [[1, 0], [1, 0], [0, 1], [0, 0]]
    values = close.reshape(8, 400)[:3, last - 1]
    np.testing.assert_allclose(
        relations.weights(relations.sectors(), "close"),
        np.array([values[:2].sum(), values[2]]) / values.sum(),
        rtol=1e-5,
    )
