"""Naming columns in inputs, joins and exports."""

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from support import market, table

STEPS = """
import io
from PIL import Image, ImageStat
import featurestore as fs

class Colours(fs.CostlyStep):
    name = "colours"
    columns = (fs.Column("mean", "The mean colour", "vector", width=3), fs.Column("corner", "A corner", "image"))

    def run(self, values):
        images = [Image.open(io.BytesIO(value)).convert("RGB") for value in values]
        files = [io.BytesIO() for _ in images]
        for image, file in zip(images, files):
            image.crop((0, 0, 40, 30)).save(file, "PNG")
        return {"mean": [ImageStat.Stat(image).mean for image in images], "corner": [f.getvalue() for f in files]}
"""


def test_tables_and_columns_are_data_frames(full):
    tables, columns = full.tables, full.columns
    assert tables.loc["embeddings", ["grain", "reads"]].tolist() == ["content", ("texts",)]
    assert set(tables.rows[["bars", "charts", "analyses"]]) == {full.sql("SELECT count(*) AS n FROM bars").n[0]}
    assert columns.loc["embeddings.vector", ["kind", "width"]].tolist() == ["vector", 16]
    assert columns.kind[["bars.close", "visibility.close", "charts.png", "analyses.text"]].tolist() == [
        "number",
        "graph",
        "image",
        "text",
    ]


@pytest.mark.parametrize(
    ("short", "long"),
    [
        (fs.Window(["rsi_14"]), fs.Window(["indicators.rsi_14"])),
        (fs.Graph(["close"], 5), fs.Graph(["visibility.close"], 5)),
        (fs.Chart(), fs.Chart("charts")),
        (fs.Text(), fs.Text("analyses.text")),
        (fs.Text("analyses"), fs.Vector("embeddings")),
    ],
)
def test_every_spelling_reads_the_same_column(full, short, long):
    found = full.dataset({"short": short, "long": long}).latest().to_numpy()
    assert found["short"].any()
    np.testing.assert_array_equal(found["short"], found["long"])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (fs.Window(["charts.png"]), "kind image"),
        (fs.Chart("rsi_14"), "kind number"),
        (fs.Graph(["bars.close"], 5), "kind number"),
        (fs.Vector("charts.png"), "kind image"),
        (fs.Vector("charts"), "Unknown vector"),
        (fs.Text("charts.png"), "kind image"),
        (fs.Text("analyses.prompt"), "No table embeds"),
        (fs.Text("analyses", "3D"), "one text for each bar"),
        (fs.Window(["rsi_99"]), "add it to the recipe"),
        (fs.Window(["nothing.*"]), "Unknown table"),
    ],
)
def test_a_wrong_kind_or_name_is_refused(full, wrong, message):
    with pytest.raises(fs.FeaturestoreError, match=message):
        full.dataset({"x": wrong})


def test_patterns_keep_columns_of_one_name_apart(full):
    events = pd.DataFrame({"symbol": ["AAA"], "time": ["2020-03-03"]})
    found = full.asof(events, ["bars.c*", "visibility.c*", "embeddings.vector"])
    assert list(found)[2:] == ["bars.close", "visibility.close", "embeddings.vector"]
    assert len(found["embeddings.vector"][0]) == 16


def test_inputs_labels_and_exports_read_any_table(build, encoder, make_encoder, home):
    (home / "steps.py").write_text(STEPS)
    (home / "n.csv").write_text("symbol,at,text\nAAA,2020-04-04 10:00,one\nAAA,2020-04-05 10:00,two\n")
    tables = {
        "big": {"pipeline": "charts"},
        "look": {"pipeline": "colours", "input": "big.png"},
        "sight": {"pipeline": "visibility", "series": ["close"]},
        "digest": {"pipeline": "analyses"},
        "gist": {"pipeline": "embeddings", "input": "digest.text", "encoder": encoder},
        "other": {"pipeline": "embeddings", "input": "news.text", "encoder": str(make_encoder(seed=1))},
    }
    snapshot = build(
        market(["AAA"], 75),
        plugins=["steps.py"],
        pipelines="indicators,charts,visibility",
        tables=tables,
        embeddings={"encoder": encoder},
        data={"news": {"file": "n.csv", "known_at": "at", "text": "text"}},
    )
    inputs = {"chart": fs.Chart(), "big": fs.Chart("big.png"), "corner": fs.Chart("look"), "look": fs.Vector("look")}
    inputs |= {"graph": fs.Graph(["sight.close", "visibility.close"], 9), "gist": fs.Text("digest")}
    inputs |= {"news": fs.Text("news_embeddings"), "other": fs.Text("other")}
    dataset = snapshot.dataset(inputs, fs.Formula("indicators.rsi_14", 1))
    found = dataset.to_numpy()
    np.testing.assert_array_equal(found["big"], found["chart"])
    np.testing.assert_array_equal(found["corner"], found["big"][:, :, :30, :40])
    np.testing.assert_allclose(found["look"], found["big"].mean(axis=(2, 3)), rtol=1e-5)
    np.testing.assert_array_equal(found["graph"][:, 0], found["graph"][:, 1])
    np.testing.assert_allclose(found["y"], table(snapshot, "indicators").rsi_14[-len(dataset) :], rtol=1e-6)
    gist = snapshot.sql("SELECT vector FROM digest JOIN gist USING (text_id) WHERE time = ?", [found["time"][-1]])
    np.testing.assert_array_equal(found["gist"][-1], gist.vector[0])
    assert [str(time.date()) for time in found["time"][found["other_mask"]]] == ["2020-04-06"]
    assert not np.allclose(found["news"], found["other"])
    for ambiguous, choices in ((fs.Graph(["close"], 9), "sight.close"), (fs.Text("news"), "other.vector")):
        with pytest.raises(fs.FeaturestoreError, match=choices):
            snapshot.dataset({"x": ambiguous})
    spec = {"inputs": {"v": {"type": "vector", "column": "look"}, "c": {"type": "chart", "column": "look.corner"}}}
    assert list(fs.materialize(spec, snapshot, out="out")["definitions"]) == ["look.mean", "look.corner"]
    assert dataset.sample("AAA", "2020-04-06")["other_pooled"].endswith("UTC: two")
    assert snapshot.show("AAA", "2020-04-06").size == (1200, 1380)
