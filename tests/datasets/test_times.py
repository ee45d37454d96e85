"""A time that the product hands out goes back in as the same instant."""

import numpy as np
import pandas as pd
import pytest
from torch.utils.data import DataLoader

import featurestore as fs
from support import market, minutes

X = {"x": fs.Window(["close"], scale=None)}
MARKETS = {
    "XNYS": lambda: market(days=12, start="2020-03-02"),
    "XSHG": lambda: minutes("2020-03-02"),
    "24/7": lambda: market(days=12).assign(date=np.tile(pd.date_range("2020-03-02", periods=12), 3)),
}


def handed_out(dataset):
    """The samples' symbols, times and closes, by every way of reading them."""
    for layout in ("parquet", "npy"):
        fs.materialize({"all": dataset}, out=layout, format=layout)
    batches = list(dataset.batches(7))
    sources = {
        "batches": {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]},
        "one date": next(dataset.batches(by="date")),
        "to_numpy": dataset.to_numpy(),
        "DataLoader": next(iter(DataLoader(dataset.torch(), batch_size=30))),
        "npy": {key: np.load(f"npy/all/{key}.npy") for key in ("symbol", "time", "x")},
        "parquet": pd.read_parquet("parquet/all.parquet").assign(x=lambda table: [x[0][0] for x in table.x]),
    }
    for name, found in sources.items():
        yield name, pd.DataFrame({"symbol": found["symbol"], "time": found["time"], "score": np.ravel(found["x"])})


@pytest.mark.parametrize("calendar", MARKETS)
def test_times_go_back_into_asof_evaluate_and_add(calendar, build):
    snapshot = build(MARKETS[calendar](), calendar=calendar, pipelines=[])
    for number, (name, frame) in enumerate(handed_out(snapshot.dataset(X, fs.Return(1)))):
        np.testing.assert_allclose(snapshot.asof(frame, ["close"]).close, frame.score, rtol=1e-6, err_msg=name)
        assert fs.evaluate(frame, snapshot)["samples"] == len(frame), name
        if name in ("batches", "DataLoader", "npy"):
            frame.rename(columns={"score": f"score{number}"}).to_csv(f"s{number}.csv", index=False)
            added = fs.add(f"s{number}", f"s{number}.csv", known_at="time").asof(frame, [f"score{number}"])
            np.testing.assert_allclose(added[f"score{number}"], frame.score, rtol=1e-6, err_msg=name)
    flat = snapshot.dataset(X).to_pandas()
    np.testing.assert_allclose(snapshot.asof(flat, ["bars.close"])["bars.close"], flat.close, rtol=1e-6)


def test_no_text_falls_between_two_bars(build, encoder, home):
    times = pd.date_range("2020-01-02 22:00", "2020-01-28 20:00", freq="5h", tz="UTC")
    pd.DataFrame({"symbol": "AAA", "at": times, "text": [f"n{n}" for n in range(len(times))]}).to_csv(
        "n.csv", index=False
    )
    bars = market(["AAA", "BBB"], 18).drop([7, 8])  # Weekends, a holiday and a halt.
    build(bars, pipelines=[], embeddings={"encoder": encoder, "precision": "fp32"})
    snapshot = fs.add("news", "n.csv", known_at="at", text="text")
    texts = snapshot.sql("SELECT known_at, vector FROM news JOIN news_embeddings USING (text_id)")
    for lookback in ("1h", "1D", "4D"):
        found = snapshot.dataset({"n": fs.Text("news", lookback)}).to_numpy()
        own = found["symbol"] == "AAA"
        closes = found["time"][own]
        assert found["n_mask"].tolist() == (own & (found["time"] > closes[0])).tolist()
        for previous, close, pooled in zip(closes, closes[1:], found["n"][own][1:], strict=False):
            within = (texts.known_at > min(previous, close - pd.Timedelta(lookback))) & (texts.known_at <= close)
            np.testing.assert_allclose(pooled, np.mean(texts.vector[within].tolist(), axis=0), atol=1e-5)
    monday = snapshot.dataset({"n": fs.Text("news.text")}).sample("AAA", "2020-01-06")["n_pooled"].splitlines()
    assert (monday[0], len(monday)) == ("2020-01-03 23:00 UTC: n5", 15)
    inputs = {"own": fs.Vector("news_embeddings", mask=True), "each": fs.Text("news", per_bar=99)}
    found = snapshot.dataset(inputs).to_numpy()
    counts = found["each_mask"].sum(axis=(1, 2))
    np.testing.assert_allclose(found["own"], found["each"].sum(axis=(1, 2)) / counts.clip(1)[:, None], atol=1e-5)
    assert found["own_mask"].tolist() == (counts > 0).tolist()
    present = snapshot.dataset({"own": fs.Vector("news_embeddings")}).to_numpy()
    np.testing.assert_array_equal(present["own"], found["own"][counts > 0])


def test_a_sequence_holds_each_bars_latest_events_with_their_ages(build, encoder):
    rng, bars = np.random.default_rng(0), market(["AAA", "BBB", "CCC"], 12).drop([5, 6])
    times = pd.Timestamp("2019-12-29", tz="UTC") + pd.to_timedelta(rng.permutation(500)[:120], "h")
    events = pd.DataFrame(
        {"symbol": rng.choice(["AAA", "BBB", "AAA", "BBB", None], 120), "at": times, "text": rng.integers(0, 50, 120)}
    )
    events.assign(text="n" + events.text.astype(str)).to_csv("n.csv", index=False)
    build(bars, pipelines=[], embeddings={"encoder": encoder})
    snapshot = fs.add("news", "n.csv", known_at="at", text="text")
    texts = snapshot.sql("SELECT symbol, known_at, vector FROM news JOIN news_embeddings USING (text_id) ORDER BY 2")
    dataset = snapshot.dataset({"n": fs.Text("news", bars=3, per_bar=4)})
    found = dataset.to_numpy()
    vectors, ages = np.zeros((34, 3, 4, 16), np.float32), np.full((34, 3, 4), np.nan)
    for at, (symbol, time) in enumerate(zip(found["symbol"], found["time"], strict=True)):
        closes = [pd.Timestamp("2019-12-04", tz="UTC"), *found["time"][: at + 1][found["symbol"][: at + 1] == symbol]]
        for back in range(min(3, len(closes) - 1)):
            own = texts[
                texts.symbol.isin([symbol, "*"]) & texts.known_at.between(closes[-2 - back], closes[-1 - back], "right")
            ]
            for slot, item in enumerate(own.tail(4).itertuples()):
                vectors[at, 2 - back, slot], ages[at, 2 - back, slot] = (
                    item.vector,
                    (time - item.known_at) / pd.Timedelta("1D"),
                )
    np.testing.assert_array_equal(found["n"], vectors)
    np.testing.assert_array_equal(found["n_mask"], ~np.isnan(ages))
    np.testing.assert_allclose(found["n_age"], np.nan_to_num(ages), rtol=1e-6)
    counts = fs.compute("news.count", snapshot).value[dataset.to_pandas().index]
    assert found["n_mask"][:, -1].sum(axis=1).tolist() == counts.clip(upper=4).tolist() != counts.tolist()
    assert len(dataset.sample("AAA", "2020-01-17")["n_pooled"].splitlines()) == found["n_mask"][-3].sum()
    for wrong in ({"bars": 0}, {"per_bar": 2.5}, {"bars": 2, "lookback": "3D"}):
        with pytest.raises(fs.FeaturestoreError, match="`bars`"):
            fs.Text("news", **wrong)
