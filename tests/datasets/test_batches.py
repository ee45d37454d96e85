"""Batches are aligned: each sampled row is rebuilt here from the bars alone."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import talib
import torch
import transformers
from PIL import Image
from ts2vg import NaturalVG

import featurestore as fs
from support import PRICES, market, table
from support.batches import keys

INPUTS = {
    "x": fs.Window(["close", "rsi_14", "volume"], 30),
    "chart": fs.Chart(),
    "graph": fs.Graph(["close", "volume"], 30),
    "text": fs.Text(),
}


@pytest.fixture(scope="module")
def dataset(full):
    return full.dataset(INPUTS, fs.Return(5))


def test_every_modality_of_a_shuffled_batch_belongs_to_its_key(dataset, world, build, encoder):
    batch = next(dataset.batches(300, shuffle=True, seed=3))
    assert {name: (tuple(batch[name].shape), batch[name].dtype) for name in (*INPUTS, "y")} == {
        "x": ((300, 30, 3), torch.float32),
        "chart": ((300, 3, 112, 112), torch.uint8),
        "graph": ((300, 2, 30, 30), torch.float32),
        "text": ((300, 16), torch.float32),
        "y": ((300,), torch.float32),
    }
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(encoder),
        transformers.AutoTokenizer.from_pretrained(encoder),
    )
    days = pd.DatetimeIndex(batch["time"]).to_numpy("M8[D]")
    across_the_split = np.flatnonzero(
        (batch["symbol"] == "AAA") & (days >= np.datetime64(world.date[195])) & (days < np.datetime64(world.date[228]))
    )
    assert len(across_the_split) > 2
    for at in [*range(10), *across_the_split]:
        own = world[world.symbol == batch["symbol"][at]].reset_index(drop=True)
        row, shares = own.index[own.date == days[at]][0], own.split.cumprod()
        own[PRICES], own["volume"] = own[PRICES].mul(shares / shares[row], axis=0), own.volume / shares * shares[row]
        past = own[: row + 1].drop(columns="split")
        window = past.assign(rsi=talib.RSI(past.close))[-30:]
        np.testing.assert_allclose(batch["x"][at], window[["close", "rsi", "volume"]], rtol=1e-6)
        for graph, name in zip(batch["graph"][at], ("close", "volume"), strict=True):
            np.testing.assert_array_equal(graph, NaturalVG().build(window[name].to_numpy(copy=True)).adjacency_matrix())
        alone = build(past, name=f"n{at}", pipelines="charts,analyses")
        chart = Image.open(io.BytesIO(table(alone, "charts").png.iloc[-1])).convert("RGB")
        np.testing.assert_array_equal(batch["chart"][at].permute(1, 2, 0), chart)
        vector = model(**tokenizer(table(alone, "analyses").text.iloc[-1], return_tensors="pt")).last_hidden_state[0, 0]
        np.testing.assert_allclose(batch["text"][at], vector.detach(), atol=1e-4)
        horizon = world.date[world.date > days[at]].drop_duplicates().sort_values().iloc[4]
        assert batch["y"][at] == pytest.approx(own.close[own.date <= horizon].iloc[-1] / own.close[row] - 1, abs=1e-6)


def test_images_are_mapped_right_across_row_groups(build):
    snapshot = build(market([f"S{n}" for n in range(170)], 252), pipelines="charts", end="2020-12-30")
    snapshot = build(market(["S0"], 1, "2021-01-04"), pipelines="charts")
    assert max(part.rows for part in snapshot.manifest.table("charts").parts) > 4096
    ours = snapshot.dataset({"c": fs.Chart()}).to_arrow().sort_by([("symbol", "ascending"), ("time", "ascending")])
    assert ours["c"].to_pylist() == list(map(bytes, table(snapshot, "charts", "png NOTNULL").png))


def test_a_batch_by_date_is_one_date_and_a_panel_masks_the_absent(dataset):
    by_date = list(dataset.batches(by="date"))
    assert [len(set(batch["time"])) for batch in by_date] == [1] * len(dataset.days)
    panel = next(dataset.batches(4, by="panel"))
    assert (panel["x"].shape, panel["mask"][0].tolist()) == ((4, 6, 30, 3), [True, True, False, True, True, True])
    assert panel["x"][2][panel["mask"][2]].equal(by_date[2]["x"])
    assert panel["symbol"][panel["mask"][2]].tolist() == by_date[2]["symbol"].tolist()


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_give_the_same_samples(start, dataset, full):
    full.sql("SELECT count(*) FROM charts")
    part = dataset.split(test=0.1)[1]
    expected = list(part.batches(50, shuffle=True))
    loader = torch.utils.data.DataLoader(
        part.torch(50, shuffle=True),
        batch_size=None,
        num_workers=1,
        persistent_workers=True,
        multiprocessing_context=start,
        timeout=120,
    )
    found = list(loader)
    assert keys(found) == keys(expected)
    assert keys(loader) == keys(part.batches(50, shuffle=True, epoch=1))
    assert all(a[name].equal(b[name]) for a, b in zip(found, expected, strict=True) for name in (*INPUTS, "y"))


def test_a_plain_data_loader_collates_samples(dataset):
    batch = next(iter(torch.utils.data.DataLoader(dataset.torch(), batch_size=7)))
    assert batch["graph"].equal(next(dataset.batches(7))["graph"])


def test_null_policies(full):
    drop, keep, mask = (
        full.dataset({"x": fs.Window(["rsi_14"], 3, nulls=policy)}).to_numpy() for policy in ("drop", "keep", "mask")
    )
    assert len(drop["x"]) == (~np.isnan(keep["x"]).any(axis=(1, 2))).sum() < len(keep["x"])
    np.testing.assert_array_equal(mask["x_mask"], ~np.isnan(keep["x"]))
    np.testing.assert_array_equal(mask["x"], np.nan_to_num(keep["x"]))


def test_minute_windows_can_stay_within_a_session(build):
    stamps = [
        stamp
        for day in ("2020-03-02", "2020-03-03")
        for stamp in pd.date_range(f"{day} 09:30", periods=390, freq="min")
    ]
    snapshot = build(market(["AAA"], 780).assign(date=stamps))
    assert [
        len(snapshot.dataset({"x": fs.Window(["close"], 30, within_session=within)})) for within in (False, True)
    ] == [751, 722]


def test_reading_to_pandas_imports_no_torch(full):
    code = (
        "import sys, featurestore as fs; d = "
        f"fs.load(store={str(full.store.root)!r}).dataset({{'x': fs.Window(['close'], 2)}}, fs.Return(1)); "
    )
    code += "print(list(d.split(test=0.2)[0].to_pandas()), 'torch' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True).stdout
        == "['close_lag1', 'close', 'y'] False\n"
    )


def test_a_sample_shows_itself(dataset, home):
    sample = dataset.sample("BBB", "2019-11-15")
    assert (sample["label_status"], str(sample["label_end"])[:10], sample["analyst"]) == (
        "halted",
        "2019-11-22",
        "rules",
    )
    assert Image.open(io.BytesIO(sample._repr_png_())).width > 800
    with pytest.raises(fs.FeaturestoreError, match="lacks x"):
        dataset.sample("BBB", "2019-06-04")
