"""A setting keeps its bounds, and one that a model would ignore is refused."""

import sys

import pytest

import featurestore as fs
from featurestore.plugin import NeuralSettings
from featurestore.training.registry import find_model, models
from support import market

OUT_OF_BOUNDS = {
    "horizon": 0,
    "embargo": -1,
    "seeds": 0,
    "epochs": 0,
    "patience": 0,
    "batch_size": 0,
    "lr": -0.1,
    "weight_decay": -1,
    "clip": 0,
}


@pytest.mark.parametrize("name", models())
def test_every_model_keeps_the_bounds_of_the_settings_that_it_has(name):
    kind = find_model(name)
    for setting, value in [*OUT_OF_BOUNDS.items(), ("lr", float("inf"))]:
        expected = f"{setting} cannot be" if setting in kind.Settings.model_fields else f"not use the setting {setting}"
        with pytest.raises(fs.FeaturestoreError, match=expected):
            kind.of({setting: value})


def test_a_users_settings_keep_their_parents_bounds_through_two_levels():
    class Slow(NeuralSettings):
        lr: float = 1e-5

    class Slower(Slow):
        lr: float = 1e-6

    assert (Slower.parse({}).lr, Slow.parse({}).lr, NeuralSettings.parse({}).lr) == (1e-6, 1e-5, 1e-3)
    with pytest.raises(fs.FeaturestoreError, match="lr cannot be 0"):
        Slower.parse({"lr": 0})


@pytest.mark.parametrize(
    ("name", "given", "said"),
    [
        ("lightgbm", {"batch_size": 64}, "does not use the setting batch_size"),
        ("scaled-trees", {"device": "cuda"}, "does not use the setting device"),
        ("ridge", {"epochs": 3}, "does not use the setting epochs"),
        ("last-price", {"max_samples": 10}, "does not use max_samples since it fits nothing"),
        ("lstm", {"train_length": "1y"}, "does not use train_length without `walk`"),
        ("estimate", {"ablation": 3, "clusters": 4}, "does not use clusters with ablation=3"),
        ("own.py:Net", {"horizon": 5}, "does not use horizon since its class fixes the `label`"),
        ("lightgbm", {"leafs": 5}, "did you mean 'leaves'"),
    ],
)
def test_an_ignored_setting_is_refused_before_anything_is_written(name, given, said, full, home):
    (home / "own.py").write_text(
        "import torch, featurestore as fs\nclass Net(torch.nn.Module):\n  label = fs.Return(1)"
    )
    with pytest.raises(fs.FeaturestoreError, match=said):
        fs.train(name, full, out="run", **given)
    assert not (home / "run").exists()


def test_on_macos_lightgbm_stays_on_one_thread(build, monkeypatch):
    import lightgbm

    snapshot, limits = build(market()), []
    with monkeypatch.context() as patch:
        patch.setattr(lightgbm.basic._LIB, "LGBM_SetMaxThreads", limits.append)
        find_model("lightgbm")
        patch.setattr("featurestore.models.boosted.sys", type("System", (), {"platform": "darwin"}))
        run = fs.train("lightgbm", snapshot, epochs=2)
    assert "[num_threads: 1]" in (run.folder / "fold-0/seed-0/model.txt").read_text()
    assert set(limits) == {1}


def test_a_missing_openmp_runtime_is_named(full, home, monkeypatch):
    (home / "lightgbm.py").write_text("raise OSError('Library not loaded: @rpath/libomp.dylib')")
    monkeypatch.syspath_prepend(home)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    with pytest.raises(fs.FeaturestoreError, match="LightGBM cannot be loaded, most likely for lack of OpenMP"):
        fs.train("lightgbm", full, epochs=2)
