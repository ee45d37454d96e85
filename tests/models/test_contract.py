"""What every registered model must do."""

import numpy as np
import pandas as pd
import pytest
import torch

import featurestore as fs
from featurestore.training.neural import Neural
from featurestore.training.prediction import last_ensemble, restore_model
from featurestore.training.registry import find_model, models
from support import planted

# Small and quick, with steps large enough for a few epochs to show.
QUICK = {
    "cirgnn": {"lr": 2e-3, "max_samples": 2000},
    "mtgnn": {"lr": 2e-3, "max_samples": 2000},
    "estimate": {"lr": 5e-3, "batch_size": 8, "window": 5},
    "msgformer": {"lr": 1e-3, "window": 12, "max_samples": 2000},
    "transformer-cnn": {"max_samples": 500, "batch_size": 16, "dropout": 0.1},
    "jkx-cnn": {"days": 5, "lr": 3e-4, "max_samples": 2000, "batch_size": 32, "seeds": 1},
    "scaled-cnn": {"lr": 5e-3, "epochs": 4, "seeds": 2},
    "scaled-trees": {"epochs": 20},
    "cnn": {"epochs": 5, "lr": 3e-3},
    "patchtst": {"lr": 3e-3, "max_samples": 2000},
    "autoformer": {"lr": 3e-3, "max_samples": 2000},
    "ranker": {"epochs": 20, "entry": "close", "seeds": 1},
    "lightgbm": {"epochs": 20},
}
# The chart's network takes most of a minute to learn anything. Its control in benchmarks/papers.py trains it.
LEARNING = {"transformer-cnn": {"chart": False, "max_samples": 1000}}
NETWORKS = [name for name in models() if issubclass(find_model(name), Neural)]


def settings(name, **changes):
    shared = {"horizon": 1, "epochs": 2, "batch_size": 64, "max_samples": 4000, "test": 0.1}
    shared |= {"lr": 1e-3} if name in NETWORKS else {}
    return find_model(name).applicable(shared | QUICK.get(name, {}) | changes)


@pytest.fixture(scope="module")
def markets(tmp_path_factory, encoder):
    return {kind: planted.build(kind, tmp_path_factory.mktemp(kind), encoder=encoder) for kind in ("momentum", "noise")}


@pytest.mark.parametrize("name", models())
def test_it_learns_a_planted_signal_and_scores_a_date_as_in_the_test(name, markets):
    run = fs.train(name, markets["momentum"], **settings(name, valid=0.06, **LEARNING.get(name, {})))
    if name == "last-price":
        assert run.metrics["model"] == pytest.approx(run.metrics["last_price"])
    else:
        assert run.metrics["rank_ic"] > 0.15
    tested = run.predictions[run.predictions.time == run.predictions.time.iloc[100]].set_index("symbol")
    again = fs.predict(run, date=tested.time.iloc[0].date()).set_index("symbol")
    np.testing.assert_allclose(again.score[tested.index], tested.score, atol=1e-5)


@pytest.mark.parametrize("name", sorted(models().keys() - {"last-price"}))
def test_it_finds_nothing_in_noise_and_one_seed_gives_one_result(name, markets):
    quick = settings(name, epochs=1, max_samples=128, test=0.02)
    first, second = (fs.train(name, markets["noise"], out=out, **quick) for out in "ab")
    pd.testing.assert_frame_equal(first.predictions, second.predictions, check_exact=True)
    assert abs(first.metrics["ic"]) < 3.5 / np.sqrt(first.metrics["samples"])


VARIANTS = [
    *((name, {}) for name in NETWORKS),
    *(("cirgnn", {"ablation": number}) for number in (1, 2, 3)),
    *(("estimate", {"ablation": number}) for number in (1, 2, 3, 4)),
    *(("msgformer", {half: False}) for half in ("scales", "transformer")),
    *(("transformer-cnn", {"sequence": kind, "chart": False}) for kind in ("softmax", "lstm", "off")),
]


def learned(network):
    """transformers keeps its sinusoidal positions as frozen parameters."""
    return {key: parameter for key, parameter in network.named_parameters() if parameter.requires_grad}


@pytest.mark.parametrize(("name", "variant"), VARIANTS)
def test_every_parameter_learns_and_no_forecast_depends_on_its_batch(name, variant, markets, monkeypatch):
    kind, start, moved = find_model(name), {}, set()
    make = kind.network

    def watched(self, shapes, fitted):
        network = make(self, shapes, fitted)
        for key, parameter in learned(network).items():
            start.setdefault(key, parameter.detach().clone())
            parameter.register_hook(lambda gradient, key=key: moved.add(key) if gradient.any() else None)
        return network

    monkeypatch.setattr(kind, "network", watched)
    run = fs.train(
        name, markets["noise"], **settings(name) | {"epochs": 1, "max_samples": 96, "test": 0.01, "seeds": 1} | variant
    )
    model, (fit,) = restore_model(run), last_ensemble(run)
    trained = learned(model.load(fit)[0])
    assert moved == trained.keys() == {key for key in start if not torch.equal(start[key], trained[key])}

    whole = model.dataset(markets["noise"]).with_scalers(run.folds()[0][1]["scalers"])
    together = whole.between(whole.days[-3])
    alone = together.between(whole.days[-1]) if model.by_date else together.only(together.ordered[-1:])
    np.testing.assert_allclose(
        model.predict(alone, fit), model.predict(together, fit)[-len(alone) :], rtol=1e-4, atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "given", "shape", "count"),
    [
        ("scaled-cnn", {}, [20, 6], 11_425),
        ("jkx-cnn", {"days": 5}, [1, 32, 15], 155_138),
        ("jkx-cnn", {"days": 20}, [1, 64, 60], 708_866),
        ("jkx-cnn", {"days": 60}, [1, 96, 180], 2_952_962),
    ],
)
def test_parameter_counts_are_the_published_ones(name, given, shape, count):
    network = find_model(name).of(given).network({"image": shape}, {"pixels": torch.ones(2)})
    assert sum(parameter.numel() for parameter in network.parameters()) == count


@pytest.mark.parametrize(
    ("name", "signal", "pipelines", "whole", "ablated"),
    [
        ("estimate", "sector", "indicators", {"epochs": 6, "dropout": 0.1, "clusters": 2}, {"ablation": 1}),
        ("scaled-trees", "candle", "scaled_ranks", {}, {"windows": False}),
    ],
)
def test_a_models_special_part_sees_what_its_ablation_cannot(name, signal, pipelines, whole, ablated, home):
    """The other networks need minutes for this. Their controls are in benchmarks/papers.py."""
    snapshot = planted.build(signal, home, pipelines)
    with_it, without = (
        fs.train(name, snapshot, **settings(name, **whole | change)).metrics["ic"] for change in ({}, ablated)
    )
    assert with_it > max(without or 0, 0) + 0.08, (signal, with_it, without)
