import io

import numpy as np
import pytest
import torch
import transformers
from chronos import BaseChronosPipeline
from PIL import Image

import featurestore as fs
from featurestore.pipelines.embeddings.embedder import Embedder
from support import market, parts, table, with_split
from support.encoders import DOTS

BARS = market(["AAA", "BBB"], days=40)
IMAGES = "SELECT DISTINCT png, vector FROM {} JOIN look_inputs USING (symbol, time) JOIN look USING (png_id)"
WINDOWS = "SELECT symbol, vector FROM shape_inputs LEFT JOIN shape USING (window_id) ORDER BY symbol, time"


@pytest.fixture
def look(build, home):
    (home / "dots.py").write_text(DOTS)

    def built(**options):
        tables = {"look": {"pipeline": "embeddings", "input": "dots.png", "precision": "fp32"} | options}
        return build(BARS, pipelines="dots", plugins="dots.py", tables=tables)

    return built


@pytest.fixture
def shape(build, tiny_encoders):
    def built(bars=BARS, settings=(), **options):
        usual = {"pipeline": "embeddings", "input": "close", "window": 20, "encoder": tiny_encoders["chronos"]}
        return build(bars, pipelines=[], tables={"shape": usual | options}, **dict(settings))

    return built


@pytest.fixture
def computed(monkeypatch):
    """The number of inputs in each call that reached an encoder."""
    counts, real = [], Embedder.compute
    monkeypatch.setattr(Embedder, "compute", lambda *given: counts.append(len(given[1])) or real(*given))
    return counts


def plain_outputs(name, files, **preprocessing):
    images = [Image.open(io.BytesIO(file)).convert("RGB") for file in files]
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(images, return_tensors="pt", **preprocessing)
    model = transformers.AutoModel.from_pretrained(name)
    with torch.no_grad():
        return getattr(model, "get_image_features", model)(**inputs)


def plain_window_vectors(name, closes, length):
    windows = torch.tensor(np.lib.stride_tricks.sliding_window_view(closes, length).copy())
    return BaseChronosPipeline.from_pretrained(name).embed(windows)[0].detach().mean(dim=1)


@pytest.mark.parametrize(
    ("kind", "options", "pooled"),
    [
        ("dinov2", {}, lambda output: output.pooler_output),
        ("dinov2", {"pooling": "mean"}, lambda output: output.last_hidden_state.mean(1)),
        ("resnet", {}, lambda output: output.pooler_output.flatten(1)),
        ("vit", {}, lambda output: output.last_hidden_state[:, 0]),  # A classifier's checkpoint has no pooler.
        ("clip", {}, lambda output: output.pooler_output),
    ],
)
def test_images_of_any_size_and_format_get_the_vectors_of_plain_transformers(
    kind, options, pooled, look, tiny_encoders, computed
):
    stored = look(encoder=tiny_encoders[kind], crop=True, **options).sql(IMAGES.format("dots"))
    assert len(stored) == sum(computed) == 9
    expected = pooled(plain_outputs(tiny_encoders[kind], stored.png))
    np.testing.assert_allclose(np.stack(stored.vector), expected, atol=1e-4)


def test_by_default_the_whole_image_is_resized_and_none_is_cropped(look, tiny_encoders):
    stored = look(encoder=tiny_encoders["dinov2"]).sql(IMAGES.format("dots"))
    whole = {"size": {"height": 16, "width": 16}, "do_center_crop": False}
    expected = plain_outputs(tiny_encoders["dinov2"], stored.png, **whole).pooler_output
    np.testing.assert_allclose(np.stack(stored.vector), expected, atol=1e-4)


def test_a_window_gets_the_vector_of_plain_chronos_on_adjusted_prices(shape, tiny_encoders):
    snapshot = shape(with_split(BARS, "AAA", 30, 3))
    vectors = snapshot.sql(WINDOWS).query("symbol == 'AAA'").vector
    assert vectors.isna().tolist() == [True] * 19 + [False] * 21
    expected = plain_window_vectors(tiny_encoders["chronos"], BARS.close[BARS.symbol == "AAA"].to_numpy(), 20)
    np.testing.assert_allclose(np.stack(vectors[19:]), expected, atol=1e-3)
    assert snapshot.dataset({"v": fs.Vector("shape")}).to_numpy()["v"].shape == (42, 16)


def test_a_window_with_gaps_is_embedded_and_an_empty_one_is_null(shape):
    snapshot = shape(input="sma_25", window=8)
    windows, vectors = table(snapshot, "shape_inputs").window, snapshot.sql(WINDOWS).vector
    assert vectors[:40].isna().tolist() == [True] * 24 + [False] * 16
    assert np.ma.filled(windows[24], -1).tolist() == [-1] * 7 + [1]
    assert np.isfinite(np.stack(vectors.dropna())).all()


def test_only_new_windows_are_embedded_and_other_stores_share_them(shape, computed, home, monkeypatch):
    monkeypatch.setattr("featurestore.pipelines.embeddings.pipeline.MAX_PART_ROWS", 5)
    shape(BARS[BARS.date < BARS.date.max()])
    assert (sum(computed), max(computed)) == (40, 5)
    computed.clear()
    grown = shape()
    assert sum(computed) == 2
    assert max(part.rows for part in grown.manifest.table("shape").parts) == 5
    assert parts(shape(settings={"store": home / "other"})) == parts(grown)
    assert sum(computed) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 65}, "reads at most 64 numbers"),
        ({"window": None}, "such as window = 64"),
        ({"chunks": True}, "chunks does not apply"),
        ({"pooling": "cls"}, "pooling can be mean"),
        ({"encoder": "resnet"}, "for windows of numbers .it is no Chronos model"),
    ],
)
def test_a_wrong_window_table_is_refused_before_anything_is_stored(options, message, shape, tiny_encoders, home):
    with pytest.raises(fs.FeaturestoreError, match=message):
        shape(**{key: tiny_encoders.get(value, value) for key, value in options.items()})
    assert not (home / "store").exists()


def test_an_encoder_of_another_kind_is_refused(look, build, encoder, tiny_encoders):
    with pytest.raises(fs.FeaturestoreError, match=r"Cannot load the encoder .* for images"):
        look(encoder=encoder)
    with pytest.raises(fs.FeaturestoreError, match="has no CLS token"):
        look(encoder=tiny_encoders["resnet"], pooling="cls")
    with pytest.raises(fs.FeaturestoreError, match="it is no text model"):
        build(BARS, pipelines="analyses,embeddings", encoder=tiny_encoders["dinov2"])


@pytest.mark.hub
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_trained_vision_models_agree_with_plain_transformers(name, build):
    tables = {"look": {"pipeline": "embeddings", "input": "charts.png", "encoder": name, "crop": True}}
    stored = build(market(["AAA"], days=52), pipelines="charts", tables=tables).sql(IMAGES.format("charts"))
    expected = plain_outputs(name, stored.png).pooler_output.flatten(1)
    assert torch.cosine_similarity(torch.tensor(np.stack(stored.vector)), expected).min() >= 0.997


@pytest.mark.hub
def test_a_trained_time_series_model_agrees_with_plain_chronos(shape):
    bars = BARS[BARS.symbol == "AAA"]
    vectors = shape(bars, encoder=(name := "amazon/chronos-bolt-tiny")).sql(WINDOWS).vector.dropna()
    np.testing.assert_allclose(np.stack(vectors), plain_window_vectors(name, bars.close.to_numpy(), 20), atol=1e-3)
