import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import featurestore as fs
from featurestore.pipelines.embeddings.embedder import DEFAULTS
from featurestore.pipelines.embeddings.text_encoder import TextEncoder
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
    batches, real = [], TextEncoder._run

    def counted(self, tokens):
        if len(batches) == 3:
            batches.append(0)
            raise KeyboardInterrupt
        batches.append(len(tokens))
        return real(self, tokens)

    monkeypatch.setattr(TextEncoder, "_run", counted)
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
    with pytest.raises(fs.FeaturestoreError, match=r"Cannot load the encoder .*--encoder"):
        embed(encoder="nothing")
    assert not (home / "store").exists()


@pytest.mark.hub
def test_bf16_stays_close_to_fp32_on_a_trained_encoder(embed):
    stored = embed(encoder=(name := "sentence-transformers/all-MiniLM-L6-v2"), precision="bf16").sql(JOINED)
    real = transformers.AutoTokenizer.from_pretrained(name)(list(stored.text), padding=True, return_tensors="pt")
    sums = (plainly(name, stored.text).last_hidden_state * real["attention_mask"][..., None]).sum(1)
    assert torch.cosine_similarity(torch.tensor(np.stack(stored.vector)), sums).min() >= 0.999  # It pools by the mean.


@pytest.mark.parametrize(
    "stated", [{"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, {"pooling_mode": "mean"}]
)
def test_a_sentence_transformers_model_gets_the_pooling_that_it_was_trained_with(stated, embed, make_encoder):
    folder = make_encoder()
    cls, mean = (parts(embed(kind, encoder=str(folder), pooling=kind))["embeddings"] for kind in ("cls", "mean"))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(stated))
    assert parts(embed(encoder=str(folder)))["embeddings"] == mean != cls
    assert parts(embed(encoder=str(folder), pooling="cls"))["embeddings"] == cls
    assert parts(embed(encoder=str(folder), pooling=""))["embeddings"] == mean
    # A dataset that was built with no such record keeps its vectors.
    assert parts(embed("cls", encoder=str(folder), pooling=""))["embeddings"] == cls

    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": "lasttoken"}))
    with pytest.raises(fs.FeaturestoreError, match="trained with lasttoken pooling"):
        embed("other", encoder=str(folder))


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

    computed, real = [], TextEncoder._run
    monkeypatch.setattr(TextEncoder, "_run", lambda *arguments: computed.append(1) or real(*arguments))
    assert revision(embed("second", encoder="made/up")) == "a" * 40
    publish("b" * 40)
    more = BARS.assign(volume=2 * BARS.volume)  # A new version with the same texts.
    assert [revision(fs.build(name=name, source=more, reload=True)) for name in ("all", "second")] == ["a" * 40] * 2
    assert not computed
    assert revision(embed("third", encoder="made/up")) == "b" * 40
    assert computed


@pytest.fixture
def news(build, home):
    """Builds from headlines, an hour apart, and gives the report."""

    def built(texts, name="all", **embeddings):
        times = pd.Timestamp(BARS.date.min()) + pd.to_timedelta(range(len(texts)), "h")
        pd.DataFrame({"symbol": "AAA", "at": times, "headline": texts}).to_csv(home / "news.csv", index=False)
        data = {"news": {"file": "news.csv", "known_at": "at", "tz": "UTC", "text": "headline"}}
        return build(BARS, name=name, pipelines=[], data=data, embeddings={"precision": "fp32"} | embeddings)

    return built


@pytest.fixture
def embedded(monkeypatch):
    """The token counts of the texts and chunks that reach the network."""
    lengths, real = [], TextEncoder._run
    monkeypatch.setattr(TextEncoder, "_run", lambda *given: lengths.extend(map(len, given[1])) or real(*given))
    return lengths


NEWS = "SELECT * FROM news JOIN news_embeddings USING (text_id) ORDER BY known_at"


def test_long_texts_are_embedded_whole_unless_they_are_to_be_cut(news, make_encoder, embedded):
    folder, texts = str(make_encoder(["up", "down"])), ["a b c d e f", "a b c d e f g", " ".join("abcdefghijklmno")]
    cut = news(texts, encoder=folder, max_length=8, chunks=False)
    assert sorted(embedded) == [8, 8, 8]
    assert any("2 of 3 new texts are longer than the encoder's limit of 8 tokens" in note for note in cut.report.notes)
    embedded.clear()
    whole = news(texts, name="whole", encoder=folder, max_length=8)
    assert sorted(embedded) == [3, 5, 8, 8, 8, 8]
    assert any("embedded in chunks" in note for note in whole.report.notes)

    pieces, weights = ["a b c d e f", "g h i j k l", "m n o"], [6, 6, 3]
    vectors = plainly(folder, pieces).last_hidden_state[:, 0]
    classes = plainly(folder, pieces, transformers.AutoModelForSequenceClassification).logits.softmax(-1)
    stored = whole.sql(NEWS)
    np.testing.assert_allclose(stored.vector[0], vectors[0], atol=1e-4)
    np.testing.assert_allclose(stored.vector[2], np.average(vectors, 0, weights), atol=1e-4)
    assert stored.p_up[2] == pytest.approx(np.average(classes[:, 0], 0, weights), abs=1e-5)
    assert whole.manifest.find("news.p_up", grain="event")[0] == "news_embeddings"


def test_a_table_that_cut_long_texts_goes_on_cutting_them(news, encoder, embedded, monkeypatch):
    with monkeypatch.context() as released:
        released.setitem(DEFAULTS["text"], "chunks", False)
        news(["a b c d e f g"], encoder=encoder, max_length=8)
    updated = news(["a b c d e f g", "h i j k l m n"], encoder=encoder, max_length=8)
    assert "chunks" not in updated.manifest.recipe["embeddings"]
    assert embedded == [8, 8]


def test_a_head_with_one_label_gives_a_sigmoid(news, make_encoder):
    stored = news(["up", "down"], encoder=(folder := str(make_encoder(["good"])))).sql(NEWS)
    logits = plainly(folder, stored.text, transformers.AutoModelForSequenceClassification).logits
    np.testing.assert_allclose(stored.p_good, logits[:, 0].sigmoid(), atol=1e-5)


def test_a_new_headline_embeds_and_stores_one_vector_and_a_duplicate_none(news, encoder, embedded, monkeypatch):
    def stored(snapshot):
        return set(snapshot.manifest.table("news_embeddings").parts)

    monkeypatch.setattr("featurestore.builder.jobs.lookups.MAX_SMALL_PARTS", 3)
    monkeypatch.setattr("featurestore.pipelines.embeddings.pipeline.MAX_PART_ROWS", 10)
    texts = [f"news {number % 20}" for number in range(50)]
    before = news(texts, encoder=encoder)
    assert len(embedded) == 20
    for text, rows in [("news 3", []), ("one", [1]), ("two", [1]), ("three", [1]), ("four", [4])]:
        after = news(texts := [*texts, text], encoder=encoder)
        assert [part.rows for part in stored(after) - stored(before)] == rows
        before = after
    assert (len(embedded), len(stored(after))) == (24, 3)
    found = after.sql(NEWS)
    assert found.text.tolist() == texts
    np.testing.assert_allclose(np.stack(found.vector), plainly(encoder, texts).last_hidden_state[:, 0], atol=1e-4)


def test_batches_on_several_cores_give_the_same_vectors_and_restore_torchs_threads(embed, make_encoder, home):
    folder, threads = str(make_encoder(["up", "down"])), torch.get_num_threads()
    expected = embed(encoder=folder).sql(JOINED)
    shutil.rmtree(home / "cache")
    shutil.rmtree(home / "store")
    torch.set_num_threads(2)
    try:
        found = embed(encoder=folder).sql(JOINED)
        assert ThreadPoolExecutor().submit(torch.get_num_threads).result() == 2
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_allclose(np.stack(found.vector), np.stack(expected.vector), atol=1e-5)
    np.testing.assert_allclose(found.p_up, expected.p_up, atol=1e-6)


def test_a_new_event_rewrites_a_small_share_of_a_long_table_and_equals_a_rebuild(build, home):
    def built(events, **settings):
        events.to_parquet(home / "deals.parquet", index=False)
        data = {"deals": {"file": "deals.parquet", "known_at": "at", "tz": "UTC"}}
        return build(BARS, pipelines=[], data=data, formulas={"n": "deals.count"}, **settings)

    times = pd.Timestamp(BARS.date.min()) + pd.to_timedelta(np.arange(20_000) * 7, "min")
    events = pd.DataFrame({"symbol": np.resize(BARS.symbol.unique(), len(times)), "at": times, "amount": 1.0})
    before, after = built(events.drop(index=9_000)), built(events)
    new = set(after.manifest.table("deals").parts) - set(before.manifest.table("deals").parts)
    assert len(new) == 1
    assert new.pop().rows < len(events) / 4
    assert parts(after) == parts(built(events, store=home / "fresh"))
    assert after.sql("SELECT sum(n) AS n FROM formulas").n[0] == len(events)
