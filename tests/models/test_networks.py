"""The papers' networks beside their plain equations, and the settings that make their comparisons fair."""

import numpy as np
import pytest
import torch

from featurestore.models.layers import Dropout
from featurestore.training.registry import find_model
from support import planted
from support.plain_networks import PLAIN, example


@pytest.fixture(scope="module")
def momentum(tmp_path_factory):
    return planted.build("momentum", tmp_path_factory.mktemp("momentum"), "indicators")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cirgnn", {}),
        ("cirgnn", {"ablation": 2, "depth": 1, "channels": 4, "retain": 0.2}),
        *(("estimate", {"ablation": number}) for number in (0, 1, 2, 4)),
        ("msgformer", {"dropout": 0}),
    ],
)
def test_outputs_and_gradients_equal_those_of_the_plain_equations(name, settings):
    network, batch = example(name, stocks=30, **settings)
    batch = {key: values[:3] for key, values in batch.items()}
    network.train(name == "msgformer")  # Its encoder has a path of its own for training.
    found = []
    for output in (network(**batch), PLAIN[name](network, **batch)):
        kept = output[batch.get("mask", ...)]
        found.append([kept, *torch.autograd.grad(kept.square().sum(), list(network.parameters()))])
    torch.testing.assert_close(found[0], found[1], rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("name", ["patchtst", "autoformer"])
def test_a_forecast_by_a_class_of_transformers_ignores_the_rest_of_its_batch(name):
    torch.manual_seed(0)
    network, x = find_model(name).of({}).network({"x": [30, 5]}, {}).eval(), torch.randn(4, 30, 5)
    for parameter in network.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)  # Untrained weights are too small to show a leak.
    torch.testing.assert_close(network(x), torch.cat([network(one[None]) for one in x]), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("share", [0.1, 0.3, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(share):
    torch.manual_seed(0)
    kept = Dropout(share)(torch.ones(100_001, 3))
    assert kept.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    assert (kept == 0).float().mean(0).tolist() == pytest.approx([share] * 3, abs=0.005)
    assert (kept.T.corrcoef() - torch.eye(3)).abs().max() < 0.015


def test_mixing_by_share_does_not_saturate_where_the_softmax_does():
    time = torch.arange(96) * 2 * torch.pi / 96
    x = (3 * (2 * time).sin() + 2 * (4 * time).sin() + (8 * time).sin())[None, :, None]
    (periods, softmax), (_, share) = (
        example("msgformer", mixing=mixing)[0].blocks[0].strongest(x) for mixing in ("softmax", "share")
    )
    assert periods.tolist() == [[48, 24, 12]]
    assert softmax[0].tolist() == pytest.approx([1, 0, 0], abs=1e-6)
    assert share[0].tolist() == pytest.approx([3 / 6, 2 / 6, 1 / 6], abs=1e-5)


@pytest.mark.parametrize("host", ["cirgnn", "estimate", "msgformer", "transformer-cnn"])
def test_a_baseline_takes_its_hosts_training_settings_unless_it_is_given_others(host):
    names = {"epochs", "patience", "batch_size", "lr", "weight_decay", "clip"}
    theirs = find_model(host).of({}).settings.model_dump(include=names)
    assert find_model("lstm").of({"like": host, "lr": 0.5}).settings.model_dump(include=names) == theirs | {"lr": 0.5}


def test_a_baseline_of_estimate_takes_as_many_steps_as_it_does(momentum):
    host, baseline = find_model("estimate").of({}), find_model("lstm").of({"like": "estimate"})
    assert baseline.batch_size(baseline.dataset(momentum)) == host.settings.batch_size * len(planted.SYMBOLS)


def test_estimates_clusters_for_a_period_come_from_the_year_before_it(momentum):
    clusters = find_model("estimate").of({"clusters": 3}).inputs()["clusters"]
    dataset = momentum.dataset({"clusters": clusters})
    for before, first, last in [("2020-06-30", "2020-07-01", "2020-12-31"), ("2020-12-31", "2021-01-01", "2021-06-30")]:
        found = dataset.between(first, last).to_numpy()["clusters"].reshape(-1, len(planted.SYMBOLS), 3)
        expected = dataset.between(None, before).relations.lead_lag(clusters=3)
        np.testing.assert_array_equal(found, np.broadcast_to(expected, found.shape))
