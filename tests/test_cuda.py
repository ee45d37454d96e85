"""A GPU must give what the CPU gives. On a machine with CUDA, the models' and encoders' other tests run on it too."""

import numpy as np
import pytest
import torch

import featurestore as fs
from featurestore.training.neural import Neural
from featurestore.training.registry import find_model, models
from support import market, planted

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

NETWORKS = [name for name in models() if issubclass(find_model(name), Neural)]
BRIEF = {"horizon": 1, "epochs": 1, "batch_size": 32, "max_samples": 256, "test": 0.05, "seeds": 1}


@pytest.fixture(scope="module")
def momentum(tmp_path_factory, encoder):
    return planted.build("momentum", tmp_path_factory.mktemp("momentum"), encoder=encoder)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_run_trained_on_cuda_gives_the_same_scores_on_a_machine_without_it(name, momentum, monkeypatch):
    run = fs.train(name, momentum, device="cuda", **find_model(name).applicable(BRIEF))
    tested = run.predictions[run.predictions.time == run.predictions.time.max()].set_index("symbol")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    again = fs.predict(run, date=tested.time.iloc[0].date()).set_index("symbol")
    np.testing.assert_allclose(again.score[tested.index], tested.score, atol=1e-5)


def test_a_card_without_bf16_learns_in_fp16(momentum, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    assert fs.train("lstm", momentum, horizon=1, epochs=2, batch_size=64).metrics["rank_ic"] > 0.15


def test_pinned_batches_equal_plain_ones(momentum):
    dataset = momentum.dataset(inputs={"x": fs.Window(["close"], 10), "chart": fs.Chart()}, label=fs.Return(1))
    for plain, pinned in zip(dataset.batches(512), dataset.batches(512, pin_memory=True), strict=True):
        for name in ("x", "chart", "y"):
            assert pinned[name].is_pinned()
            assert torch.equal(plain[name], pinned[name].to("cuda", non_blocking=True).cpu())


@pytest.mark.parametrize(("precision", "least_cosine"), [("fp32", 0.999999), ("bf16", 0.99)])
@pytest.mark.parametrize("kind", ["text", "dinov2", "resnet", "chronos"])
def test_vectors_made_on_cuda_equal_the_cpus(kind, precision, least_cosine, encoder, tiny_encoders, monkeypatch):
    reads = {"text": {"input": "analyses.text"}, "chronos": {"input": "close", "window": 16}}
    table = {"pipeline": "embeddings", "encoder": tiny_encoders.get(kind, encoder), "input": "charts.png"}

    def vectors(place, precision):
        snapshot = fs.build(
            universe="all",
            source=market(["AAA", "BBB"], 120),
            pipelines="indicators,charts,analyses",
            tables={"look": table | reads.get(kind, {}) | {"precision": precision}},
            store=f"{place}/store",
            cache=f"{place}/cache",
        )
        return torch.as_tensor(snapshot.dataset(inputs={"v": fs.Vector("look")}).to_numpy()["v"])

    on_cuda = vectors("cuda", precision)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert torch.cosine_similarity(on_cuda.double(), vectors("cpu", "fp32").double()).min() > least_cosine
