import json

import numpy as np
import pytest
from sklearn.decomposition import PCA

import featurestore as fs
from support import market

PLUGIN = """
import numpy as np
import featurestore as fs

class Mixed(fs.Pipeline):
    name = "mixed"
    columns = (fs.Column("vector", "A bar's shape", "vector", inputs=("open", "high", "low", "close"), width=6),)

    def compute(self, frame, rows):
        shape = np.column_stack([frame[name][rows] / frame["open"][rows] - 1 for name in ("close", "high", "low")])
        vectors = 100 * shape @ np.random.default_rng(0).normal(size=(3, 6))
        return {"vector": [vector if age % 7 else None for vector, age in zip(vectors, frame.age[rows])]}
"""


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """Each bar opens so that its body equals the next return, and only the vector tells that."""
    folder, bars = tmp_path_factory.mktemp("reduction"), market(list("ABCDEF"), days=120)
    following = bars.groupby("symbol").close.shift(-1).fillna(bars.close) / bars.close
    bars["open"] = bars.close / following
    bars["high"], bars["low"] = np.maximum(bars.high, bars.open), np.minimum(bars.low, bars.open)
    (folder / "mixed.py").write_text(PLUGIN)
    settings = {"plugins": str(folder / "mixed.py"), "store": folder / "store", "cache": folder / "cache"}
    return fs.build(universe="all", source=bars, pipelines="mixed", **settings)


@pytest.mark.parametrize("mask", [False, True])
def test_components_are_scikit_learns_fitted_on_the_training_rows_alone(snapshot, mask, monkeypatch):
    monkeypatch.setattr("featurestore.datasets.reduction.CHUNK_VALUES", 600)
    inputs = {"whole": fs.Vector("mixed", mask=mask), "few": fs.Vector("mixed", mask=mask, components=2)}
    dataset = snapshot.dataset(inputs, fs.Return(1))
    train, test = dataset.split(test=0.5)
    past, later = train.to_numpy(), test.to_numpy()
    fitted = PCA(2).fit(past["whole"][past["whole"].any(axis=1)].astype(float))
    expected = fitted.transform(later["whole"]) * later["whole"].any(axis=1, keepdims=True)
    np.testing.assert_allclose(later["few"], expected, atol=1e-4)
    assert train.scalers["few"]["explained"] == pytest.approx(fitted.explained_variance_ratio_)
    assert ("few_mask" in later) == mask
    saved = dataset.with_scalers(json.loads(json.dumps(train.scalers))).only(test.rows)
    np.testing.assert_array_equal(saved.to_pandas()[["few_0", "few_1"]], later["few"])
    test.sample(later["symbol"][-1], test.days[-1]).save("sample.png")


def test_components_that_cannot_be_fitted_are_refused(snapshot):
    with pytest.raises(fs.FeaturestoreError, match="fitted on training rows; split"):
        snapshot.dataset({"few": fs.Vector("mixed", components=2)}).to_numpy()
    with pytest.raises(fs.FeaturestoreError, match="is 6 wide"):
        snapshot.dataset({"few": fs.Vector("mixed", components=7)})
    for wrong in (0, 1.5, True):
        with pytest.raises(fs.FeaturestoreError, match="positive whole number"):
            fs.Vector("mixed", components=wrong)


@pytest.mark.parametrize("columns", ["", "volume"])
def test_lightgbm_learns_from_a_vector_and_predicts_with_the_saved_components(snapshot, columns):
    run = fs.train("lightgbm", snapshot, columns=columns, vectors="mixed", components=3, horizon=1, epochs=20)
    assert run.metrics["rank_ic"] > 0.4
    tested = run.predictions[run.predictions.time == run.predictions.time.iloc[20]].set_index("symbol")
    again = fs.predict(run, date=tested.time.iloc[0].date()).set_index("symbol")
    np.testing.assert_allclose(again.score[tested.index], tested.score, atol=1e-6)
