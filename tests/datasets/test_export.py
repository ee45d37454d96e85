"""Each format is read back by its real consumer."""

import hashlib
import json
import os
import subprocess

import numpy as np
import pandas as pd
import polars
import pytest

import featurestore as fs
from featurestore.datasets import tables
from support import table

SPEC = """
inputs.x = {type = "window", columns = ["close", "rsi_14"], length = 4}
label = {type = "return", horizon = 5}
split = {valid = 2020-03-01, test = 2020-06-01}
"""
MORE = 'inputs.chart = {type = "chart"}\ninputs.text = {type = "text"}\n'


@pytest.fixture
def export(full, home, cli, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_BYTES", 4_000_000)

    def run(layout, spec=SPEC + MORE):
        (home / "spec.toml").write_text(spec)
        return cli("materialize", "spec.toml", "--out", "out", "--format", layout, "--store", full.store.root)

    return run


@pytest.fixture(scope="module")
def expected(full):
    inputs = {"x": fs.Window(["close", "rsi_14"], 4), "chart": fs.Chart(), "text": fs.Text()}
    return full.dataset(inputs, fs.Return(5)).split("2020-03-01", "2020-06-01")[2].to_numpy()


def test_parquet_and_its_card(export, expected, home):
    assert export("parquet")[0] == 0
    np.testing.assert_array_equal(polars.read_parquet("out/test.parquet")["x"].to_numpy(), expected["x"])
    np.testing.assert_array_equal(pd.read_parquet("out/test.parquet").y, expected["y"])
    card = json.loads((home / "out/card.json").read_text())
    assert (card["version"], card["splits"]["test"]["first"], card["scalers"]["x"]["method"]) == (
        "all@1",
        "2020-06-01",
        "zscore",
    )
    assert (
        hashlib.sha256((home / "out/train.parquet").read_bytes())
        .hexdigest()
        .startswith(card["sha256_128"]["train.parquet"])
    )


def test_npy(export, expected):
    export("npy")
    for name, values in expected.items():
        found = np.load(f"out/test/{name}.npy")
        np.testing.assert_array_equal(pd.to_datetime(found).to_numpy() if name == "time" else found, values)


def test_hugging_face(export, expected, home, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    export("hf")
    loaded = datasets.load_dataset(str(home / "out"), cache_dir=str(home / "hf"))
    assert list(loaded) == ["train", "validation", "test"]
    np.testing.assert_array_equal(
        np.asarray(loaded["test"][9]["chart"].convert("RGB")).transpose(2, 0, 1), expected["chart"][9]
    )
    np.testing.assert_array_equal(loaded["test"][9]["x"], expected["x"][9])


def test_qlib_layout(export, full, home):
    export("qlib", SPEC)
    calendar = (home / "out/calendars/day.txt").read_text().split()
    column = np.fromfile("out/features/ccc/close.day.bin", "<f4")
    bars = table(full, where="symbol = 'CCC'")
    assert (calendar[int(column[0])], column[1:].tolist()) == (
        str(bars.date[0].date()),
        bars.close.astype("f4").tolist(),
    )
    assert np.isnan(np.fromfile("out/features/bbb/close.day.bin", "<f4")).sum() == 20


@pytest.mark.skipif("QLIB_PYTHON" not in os.environ, reason="QLIB_PYTHON names no Python that has pyqlib")
def test_qlib_reads_it(export, full):
    export("qlib", SPEC)
    code = "import qlib; from qlib.data import D; qlib.init(provider_uri='out', kernels=1); "
    code += "D.features(D.instruments('test'), ['$close / $factor', '$rsi_14', '$label']).to_csv('q.csv')"
    subprocess.run([os.environ["QLIB_PYTHON"], "-c", code], check=True)
    ours = (
        full.dataset({"x": fs.Window(["close", "rsi_14"])}, fs.Return(5)).between("2020-06-01").to_pandas().sort_index()
    )
    np.testing.assert_allclose(pd.read_csv("q.csv").iloc[:, 2:], ours, rtol=1e-5)


def test_a_failure_leaves_nothing_and_other_files_are_never_overwritten(export, home):
    assert "only numbers" in export("qlib")[1]
    assert [path.name for path in home.iterdir()] == ["spec.toml"]
    assert "did you mean 'length'" in export("npy", SPEC.replace("length", "lenght"))[1]
    (home / "out").mkdir()
    (home / "out/mine.txt").write_text("mine")
    assert "not empty" in export("npy")[1]
