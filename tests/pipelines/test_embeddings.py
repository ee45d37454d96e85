import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

import featurestore as fs
from featurestore.pipelines.embeddings.encoder import Encoder
from support import market, parts

BARS = market(days=90)
JOINED = "SELECT * FROM texts JOIN embeddings USING (text_id) ORDER BY text_id"


@pytest.fixture
def embed(build):
    return lambda name="all", **options: build(
        BARS, name=name, pipelines="analyses,embeddings", embeddings={"precision": "fp32"} | options
    )


def plainly(name, texts, kind=transformers.AutoModel):
    tokens = transformers.AutoTokenizer.from_pretrained(name)(list(texts), padding=True, return_tensors="pt")
    with torch.no_grad():
        return kind.from_pretrained(name)(**tokens)


def test_each_distinct_text_has_its_cls_vector(full, encoder):
    stored = full.sql(JOINED)
    assert (
        len(stored)
        == full.sql("SELECT count(DISTINCT text) AS n FROM analyses").n[0]
        == full.manifest.table("embeddings").rows
    )
    np.testing.assert_allclose(
        np.stack(stored.vector), plainly(encoder, stored.text).last_hidden_state[:, 0], atol=1e-4
    )


def test_both_finbert_forms_load_and_give_their_probabilities(make_encoder, embed):
    folder = make_encoder(["Neutral", "Positive", "Negative"])
    usual = embed(encoder=str(folder)).sql(JOINED)
    expected = plainly(folder, usual.text, transformers.AutoModelForSequenceClassification).logits.softmax(-1)
    np.testing.assert_allclose(usual[["p_neutral", "p_positive", "p_negative"]], expected, atol=1e-4)

    torch.save(
        transformers.BertForSequenceClassification.from_pretrained(folder).state_dict(), folder / "pytorch_model.bin"
    )
    (folder / "model.safetensors").unlink()
    config = json.loads((folder / "config.json").read_text())
    del config["model_type"]
    (folder / "config.json").write_text(json.dumps(config))
    np.testing.assert_allclose(embed("tone", encoder=str(folder)).sql(JOINED).p_positive, usual.p_positive, atol=1e-6)


def test_the_cache_is_keyed_by_all_that_decides_a_vector_and_resumes(embed, encoder, monkeypatch, home):
    batches, real = [], Encoder._run

    def counted(self, tokens, pooling):
        if len(batches) == 3:
            batches.append(0)
            raise KeyboardInterrupt
        batches.append(len(tokens))
        return real(self, tokens, pooling)

    monkeypatch.setattr(Encoder, "_run", counted)
    with pytest.raises(KeyboardInterrupt):
        embed(encoder=encoder)
    first = embed(encoder=encoder)
    monkeypatch.setenv("FEATURESTORE_STORE", str(home / "other"))
    assert parts(embed(encoder=encoder)) == parts(first)
    assert sum(batches) == first.manifest.table("embeddings").rows
    variants = [
        embed(f"v{n}", encoder=encoder, **option)
        for n, option in enumerate([{"pooling": "mean"}, {"max_length": 20}, {"precision": "bf16"}])
    ]
    assert len({str(parts(snapshot)["embeddings"]) for snapshot in (first, *variants)}) == 4


def test_an_encoder_that_cannot_be_loaded_stops_the_build_at_its_start(embed, home):
    (home / "nothing").mkdir()
    with pytest.raises(fs.FeaturestoreError, match=r"Cannot load the encoder .* --encoder"):
        embed(encoder="nothing")
    assert not (home / "store").exists()


@pytest.mark.hub
def test_bf16_stays_close_to_fp32_on_a_trained_encoder(embed):
    stored = embed(encoder=(name := "sentence-transformers/all-MiniLM-L6-v2"), precision="bf16").sql(JOINED)
    similarity = torch.cosine_similarity(
        torch.tensor(np.stack(stored.vector)), plainly(name, stored.text).last_hidden_state[:, 0]
    )
    assert similarity.min() >= 0.999


def test_a_hub_model_is_pinned_and_unpinned_vectors_are_still_hits(embed, make_encoder, home, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def publish(commit):
        folder = home / "hub/models--made--up"
        shutil.copytree(make_encoder(), folder / "snapshots" / commit)
        (folder / "refs").mkdir(exist_ok=True)
        (folder / "refs/main").write_text(commit)

    def revision(snapshot):
        lineage = snapshot.manifest.table("embeddings").lineage
        return lineage.get("commit", lineage["revision"])

    publish("a" * 40)
    with monkeypatch.context() as unpinned:  # Format 1 never learned a commit.
        for module in ("revisions", "encoder"):
            unpinned.setattr(f"featurestore.pipelines.embeddings.{module}.commit_of", lambda *_, **__: None)
        assert revision(embed(encoder="made/up")) is None

    computed, real = [], Encoder._run
    monkeypatch.setattr(Encoder, "_run", lambda *arguments: computed.append(1) or real(*arguments))
    assert revision(embed("second", encoder="made/up")) == "a" * 40
    publish("b" * 40)
    more = BARS.assign(volume=2 * BARS.volume)  # A new version with the same texts.
    assert [revision(fs.build(name=name, source=more, reload=True)) for name in ("all", "second")] == ["a" * 40] * 2
    assert not computed
    assert revision(embed("third", encoder="made/up")) == "b" * 40
    assert computed
