"""What release 0.1.0 stored still opens, updates, replays and predicts."""

import json
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import featurestore as fs
from support import released


@pytest.fixture
def old(home, monkeypatch):
    return released.unpack(home, monkeypatch)


@pytest.fixture
def no_encoding(monkeypatch):
    """Running the encoder's network fails the test; loading it does not."""
    monkeypatch.setattr("transformers.BertModel.forward", lambda *_, **__: pytest.fail("a vector was computed again"))


def store_format(home):
    return json.loads((home / "store/featurestore.json").read_text())["format"]


def replies(snapshot):
    return (
        snapshot.sql("SELECT DISTINCT score, reason FROM analyses WHERE score NOTNULL ORDER BY 1").to_numpy().tolist()
    )


def vectors(snapshot):
    query = "SELECT vector FROM embeddings UNION ALL SELECT vector FROM news_embeddings ORDER BY 1"
    return [vector.tolist() for vector in snapshot.sql(query).vector]


REPLIES = [
    [-0.75, "RSI is low and the day was down."],
    [-0.25, "RSI is low and the day was up."],
    [0.25, "RSI is high and the day was down."],
    [0.75, "RSI is high and the day was up."],
]


def test_every_table_reads_as_the_release_read_it_and_nothing_is_written(old, cli):
    before, snapshot = released.contents(old / "store"), fs.load("old")
    for name, expected in json.loads((old / "expected/tables.json").read_text()).items():
        assert list(snapshot.connect().execute(expected["query"]).fetchone()) == expected["answer"], name
    assert (snapshot.version, fs.load("old@first").version, fs.check_files()) == (2, 1, [])
    inputs = {
        "x": fs.Window(["rsi_14", "mom", "score"], 3),
        "graph": fs.Graph(["close"], 10),
        "chart": fs.Chart(),
        "text": fs.Text(),
        "news": fs.Text("news", "3D"),
    }
    batch = snapshot.dataset(inputs, fs.Return(1)).to_numpy()
    assert (batch["x"].shape[1:], batch["text"].shape[1:], batch["news"].shape[1:]) == ((3, 3), (8,), (8,))
    for command in (["log"], ["info"], ["diff", "old@1", "old@2"], ["gc"]):
        assert cli(*command)[0] == 0
    assert released.contents(old / "store") == before


def test_it_updates_from_a_new_file_without_paying_and_only_then_becomes_format_2(old, no_encoding):
    before, manifests = fs.load("old"), released.contents(old / "store/datasets/old/versions")
    fs.tag("old@2", "second")
    assert store_format(old) == 1
    after = fs.build(name="old", source=old / "inputs/next.csv")
    assert (after.version, after.manifest.market["last_date"], store_format(old)) == (3, "2020-05-18", 2)
    assert json.loads((old / "store/datasets/old/versions/000003.json").read_text())["format"] == 2
    assert manifests.items() <= released.contents(old / "store/datasets/old/versions").items()
    assert (replies(after), vectors(after)) == (REPLIES, vectors(before))
    assert after.sql("SELECT count(score) AS n FROM analyses WHERE date > '2020-05-11'").n.item() == 20
    for query in (
        "SELECT symbol, date, close, volume, price_factor FROM bars WHERE volume > 0 AND date <= '2020-05-11'",
        "SELECT symbol, sector FROM members",
        "SELECT symbol, known_at, eps FROM earnings",
        "SELECT symbol, known_at, text FROM news",
    ):
        pd.testing.assert_frame_equal(after.sql(f"{query} ORDER BY ALL"), before.sql(f"{query} ORDER BY ALL"))
    assert fs.load("old@first").sql("SELECT count(*) AS n FROM bars").n.item() == 332


def test_its_cached_replies_and_vectors_serve_a_new_store(old, no_encoding):
    """With no cap, a build that lacked a reply would stop before it made any call."""
    before = fs.load("old")
    again = fs.build(
        old / "inputs/recipe.toml",
        store=old / "another",
        llm="gpt-6-luna",
        llm_url=before.info()["recipe"]["analyses"]["llm_url"],
        pipelines="analyses",  # The release embedded these replies as JSON. A new dataset would embed their `reason`.
        embeddings={"encoder": "example/tiny-bert", "precision": "fp32"},
    )
    assert replies(again) == REPLIES
    query = "SELECT vector FROM news_embeddings ORDER BY 1"
    pd.testing.assert_frame_equal(again.sql(query), before.sql(query))
    with closing(sqlite3.connect(old / "cache/replies.sqlite")) as cache:
        assert cache.execute("SELECT count(*) FROM replies").fetchone() == (4,)


@pytest.mark.parametrize("name", ["trees", "cnn", "own"])
def test_its_runs_predict_what_they_did_and_go_on_after_an_update(old, name):
    shutil.copy(old / "inputs/net.py", old)
    run, expected = fs.Run.open(f"runs/{name}"), pd.read_csv(old / f"expected/{name}.csv")
    assert (run.snapshot().version, len(run.predictions) > 0, "rank_ic" in run.metrics) == (2, True, True)
    scores = fs.predict(run).set_index("symbol").score
    assert scores[expected.symbol].tolist() == pytest.approx(expected.score.tolist(), abs=1e-5)
    if name == "trees":
        fs.build(name="old", source=old / "inputs/next.csv")
        later = fs.predict(run)
        assert (set(later.time.astype(str)), later.score.count()) == ({"2020-05-18 20:00:00+00:00"}, 4)


def test_its_bundle_reproduces_in_an_empty_store(old, no_encoding):
    found = fs.reproduce("bundle.zip", store=old / "empty", cache=old / "no-cache")
    assert found.run.record["name"] == "lightgbm"
    assert replies(found.run.snapshot(old / "empty")) == REPLIES
