"""Bundles and `predict` work on any graph of tables, whatever its pipelines and tables are called."""

import json
import zipfile

import pyarrow.parquet as pq
import pytest

import featurestore as fs
from support import market
from support.servers import completion

PROMPT = '+++\n[schema.properties]\nscore = { type = "number" }\nwhy = { type = "string" }\n+++\n{{ log_return > 0 }}'
STEP = """
from pathlib import Path

import featurestore as fs
from counting import count

class Length(fs.CostlyStep):
    name, columns = "length", (fs.Column("letters", "The number of letters"),)

    def run(self, values):
        Path("ran").touch()
        return {"letters": [count(text) for text in values]}
"""


@pytest.fixture
def run(build, fake_openai, home):
    """A model on a formula that reads an LLM's score and a user's costly step, which reads the LLM's text."""
    (home / "view.j2").write_text(PROMPT)
    (home / "steps.py").write_text(STEP)
    (home / "counting.py").write_text("def count(text): return len(text)")

    def reply(body):
        rose = "True" in body["messages"][-1]["content"]
        return completion(json.dumps({"score": float(rose), "why": "it rose" if rose else "it did not"}))

    fake_openai.reply = reply
    tables = {
        "view": {"pipeline": "analyses", "prompt": "view.j2", "llm": "m", "llm_url": fake_openai.url},
        "size": {"pipeline": "length", "input": "view.why"},
    }
    formulas = {"mood": "mean(view.score, 3) + size.letters"}
    snapshot = build(market(days=150), pipelines=[], plugins="steps.py", tables=tables, formulas=formulas, max_calls=2)
    return fs.train("lightgbm", snapshot, columns="mood", epochs=5, horizon=1)


def test_a_bundle_replays_every_costly_step_and_holds_no_table_of_bars_but_the_bars(run, fake_openai, home):
    fs.bundle(run, "b.zip", bars=True)
    packed = {name.split("/")[1] for name in zipfile.ZipFile("b.zip").namelist() if "/" in name}
    assert packed >= {"bars", "view_texts", "size"}
    assert not packed & {"formulas", "view_prompts"}
    for name in ("view.j2", "steps.py", "counting.py", "ran"):
        (home / name).unlink()
    found = fs.reproduce("b.zip", store="empty", cache="empty-cache", trust_code=True, out="again")
    assert (found.differences, len(fake_openai.calls), (home / "ran").exists()) == ({}, 2, False)
    assert found.run.predictions.equals(run.predictions)


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("view.j2", PROMPT + " today", "the template of view_prompts"),
        ("steps.py", STEP.replace("count(text)", "2 * count(text)"), "the code of size.letters"),
        ("counting.py", "def count(text): return len(text.split())", "the module counting.py of size.letters"),
    ],
    ids=["prompt", "step", "helper"],
)
def test_predict_sees_a_change_anywhere_behind_its_input(file, text, said, run, home):
    assert fs.predict(run, fs.build(source=market(days=150), formulas={"other": "size.letters"})).score.count() == 3
    (home / file).write_text(text)
    with pytest.raises(fs.FeaturestoreError, match=said):
        fs.predict(run, fs.build(max_calls=2))


def test_a_bundle_without_bars_holds_no_price_that_was_set_aside_or_corrected(build, home):
    bars = market(days=150)
    bars.loc[20, ["high", "low"]] = [1.25, 987.5]
    bars.to_csv("first.csv", index=False)
    bars.loc[[40], "volume"] += 100
    bars.loc[[40]].to_csv("fix.csv", index=False)
    bars.to_csv("all.csv", index=False)
    build("first.csv", pipelines=[])
    snapshot = fs.build(source="fix.csv")
    assert [snapshot.manifest.table(name).rows for name in ("faults", "corrections")] == [1, 1]
    fs.bundle(fs.train("lightgbm", snapshot, columns="volume", epochs=3), "b.zip")
    with zipfile.ZipFile("b.zip") as archive:
        parts = [pq.read_table(archive.open(name)) for name in archive.namelist() if name.endswith(".parquet")]
    assert [part.num_rows for part in parts if "high" in part.column_names] == [0, 0]
    assert fs.reproduce("b.zip", source="all.csv", store="empty", out="again").differences == {}
