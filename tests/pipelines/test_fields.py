import io

import numpy as np
import pytest
from PIL import Image
from pyts.image import GramianAngularField, MarkovTransitionField, RecurrencePlot

import featurestore as fs
from support import PRICES, market, table, with_split

KINDS = {
    "gasf": ({"kind": "gasf"}, GramianAngularField()),
    "gadf": ({"kind": "gadf"}, GramianAngularField(method="difference")),
    "mtf": ({"kind": "mtf"}, MarkovTransitionField()),
    "five": ({"kind": "mtf", "bins": 5}, MarkovTransitionField(n_bins=5)),
    "distances": ({"kind": "recurrence"}, RecurrencePlot()),
    "near": ({"kind": "recurrence", "threshold": 0.237}, RecurrencePlot(threshold="distance", percentage=23.7)),
}
pytestmark = pytest.mark.filterwarnings("ignore:Some quantiles are equal")


@pytest.fixture(scope="module")
def bars():
    """Whole prices, so that there are ties, and a flat stretch."""
    bars = market(["AAA"], 90).round(dict.fromkeys(PRICES, 0))
    bars.loc[20:45, PRICES] = bars.close[20]
    return bars


@pytest.fixture(scope="module")
def snapshot(bars, tmp_path_factory):
    tables = {name: {"pipeline": "fields", "window": 17, **options} for name, (options, _) in KINDS.items()}
    source, store = with_split(bars, "AAA", 70, 3), tmp_path_factory.mktemp("fields")
    return fs.build(universe="all", source=source, pipelines=[], tables=tables, store=store)


@pytest.mark.parametrize("name", KINDS)
def test_fields_equal_pyts_across_ties_a_flat_stretch_and_a_split(name, bars, snapshot):
    options, peer = KINDS[name]
    found = snapshot.dataset({"x": fs.Field(["close", "volume"], 17, **options)}).to_numpy()["x"]
    shares = np.where(np.arange(16, 90) >= 70, 3, 1)[:, None]
    close, volume = (np.lib.stride_tricks.sliding_window_view(bars[one], 17) for one in ("close", "volume"))
    expected = np.stack([peer.transform(close / shares), peer.transform(volume * shares * 1.0)], axis=1)
    np.testing.assert_allclose(found, expected, atol=1e-6, rtol=1e-6)

    stored, values = table(snapshot, name).png, expected[:, 0]
    assert stored.isna().sum() == 16
    values = (values + 1) / 2 if name in ("gasf", "gadf") else values
    values = values / np.maximum(values.max(axis=(1, 2), keepdims=True), 1e-9) if name == "distances" else values
    np.testing.assert_allclose(
        [np.asarray(Image.open(io.BytesIO(png))) for png in stored[16:]], 255 * values, atol=0.501
    )


def test_a_window_with_a_null_is_no_sample_and_an_unused_option_is_refused(snapshot):
    dataset = snapshot.dataset({"x": fs.Field(["sma_10"], 5)})
    assert (len(dataset), dataset.sample("AAA", "2020-03-02")["x"].shape) == (90 - 13, (1, 5, 5))
    for wrong in ({"bins": 4}, {"kind": "mtf", "threshold": 0.1}, {"kind": "gaf"}, {"window": 1}):
        with pytest.raises(fs.FeaturestoreError):
            fs.Field(["close"], **wrong)
