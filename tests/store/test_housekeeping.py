import json
import shutil

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.store import housekeeping, locks
from featurestore.store.versions import Store
from featurestore.training import drift
from support import market, parts, table

FORMULAS = {"change": "close / ref(close, 1) - 1", "traded": "volume", "slow": "mean(close / open, 60)"}
PRICES = ("open", "high", "low", "close")
BARS = market([f"S{number}" for number in range(12)], 400)


def first_days(count):
    return market(days=40).groupby("symbol").head(count)


def build(bars=BARS, name="first", **settings):
    return fs.build(**{"universe": "all", "source": bars, "pipelines": [], "name": name} | settings)


def trained(bars=BARS, out="mine/run"):
    snapshot = build(bars, formulas=FORMULAS)
    return fs.train("lightgbm", snapshot, columns="formulas.*", epochs=2, out=out)


def test_ls_lists_each_dataset_and_an_empty_store_is_no_error(cli):
    assert fs.ls() == []
    assert cli("ls")[0] == 0
    build(first_days(30))
    build(first_days(31))
    build(market(["KO"], 10), "other")
    assert [(d.name, d.version, d.rows, d.symbols) for d in fs.ls()] == [("first", 2, 93, 3), ("other", 1, 10, 1)]
    assert json.loads(cli("ls", "--json")[1])[1]["last_date"] == "2020-01-15"


def test_drop_needs_apply_and_spares_the_parts_that_another_dataset_shares(store, cli):
    build(first_days(30), formulas={"f": "close / open"})
    kept = build(first_days(30), "other")
    fs.tag("first", "paper")
    own = parts(fs.load("first"))["formulas"]
    status, said = cli("drop", "first")
    assert (status, store.names()) == (0, ["first", "other"])
    assert "Would drop first: 1 version" in said and "paper" in said and "--apply" in said
    assert fs.drop("first", apply=True).files == len(own)
    assert store.names() == ["other"]
    assert not any(map(store.files.stat, [*own, "first.duckdb"]))
    assert fs.check_files() == [] and len(table(kept)) == 90
    again = build(first_days(30), formulas={"f": "close / open"})
    assert (again.version, store.tags("first"), parts(again)["formulas"], fs.check_files()) == (1, {}, own, [])


def test_drop_and_rename_refuse_a_version_a_taken_name_and_a_running_build(cli):
    build(first_days(30))
    build(first_days(31), "other")
    for words, cause in [
        (("drop", "first@1", "--apply"), "whole dataset"),
        (("drop", "", "--apply"), "whole dataset"),
        (("drop", "frist", "--apply"), "did you mean 'first'"),
        (("rename", "first", "other"), "already a dataset"),
        (("rename", "first", "first"), "already a dataset"),
        (("rename", "first", "../up"), "cannot name"),
    ]:
        status, said = cli(*words)
        assert status == 1 and cause in said
    with locks.building(Store.open(), "other"), pytest.raises(fs.FeaturestoreError, match="is running"):
        fs.drop("first", apply=True)
    assert Store.open().names() == ["first", "other"]


def test_an_interrupted_rename_is_finished_by_the_same_call(store, monkeypatch):
    old = build(first_days(30))
    fs.tag("first", "paper")
    build(first_days(31))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(housekeeping, "copy_holds", lambda *arguments: 1 / 0)
        fs.rename("first", "second")
    fs.rename("first", "second")
    assert store.names() == ["second"]
    assert parts(fs.load("second@paper")) == parts(old)
    assert store.files.stat("second.duckdb") and not store.files.stat("first.duckdb")
    assert build(first_days(32), "second").version == 3


def test_runs_follow_a_rename_and_still_keep_their_version_from_gc(cli):
    run = trained()
    scores = fs.predict(run)
    fs.rename("first", "second")
    build(first_days(30))  # Another dataset takes the old name.
    pd.testing.assert_frame_equal(fs.predict("mine/run"), scores)
    build(name="second", formulas={"more": "high / low"})
    assert fs.gc(keep=1, apply=True).runs == {"second@1": (str(run.folder),)}
    assert fs.drop("second").runs == (str(run.folder),)
    shutil.copytree(run.folder, "data/runs/run")
    listed = fs.runs("second")
    assert sorted(listed.run) == ["mine~run", "runs~run"]
    assert set(listed.version) == {"second@1"} and set(listed.rank_ic) == {run.metrics["rank_ic"]}
    assert fs.runs("first").empty
    assert f"{run.metrics['rank_ic']:.4g}" in cli("runs")[1]


def test_drift_finds_a_change_of_unit_and_nothing_else(cli):
    cut = np.sort(BARS.date.unique())[-25]
    run = trained(BARS[BARS.date < cut])
    build()
    assert cli("check", "drift", run.folder)[0] == 0
    build(BARS.assign(volume=BARS.volume.where(BARS.date < cut, BARS.volume * 3)), "changed", formulas=FORMULAS)
    found = fs.check_drift(run, "changed")
    assert found.query("drifted").column.tolist() == ["traded"]
    assert found.newest_median[0] / found.training_median[0] == pytest.approx(3, rel=0.15)
    status, said = cli("check", "drift", run.folder, "--at", "changed")
    assert status == 1 and "1 of 3 columns drifted" in said


MODALITIES = """
import numpy as np, pyarrow as pa
import featurestore as fs
from featurestore.plugin import Model

class Waves(fs.Pipeline):
    name = "waves"
    columns = (fs.Column("vector", "", "vector", inputs=("volume",), lookback=0, width=8),)

    def compute(self, frame, rows):
        volume = frame["volume"][rows]
        waves = np.sin(volume[:, None] * np.arange(1, 9)).astype(np.float32)
        return {"vector": pa.array(list(waves), pa.list_(pa.float32()), mask=volume == 7)}

class Blind(Model):
    def inputs(self):
        return {"chart": fs.Chart(), "graph": fs.Graph(["close"], 10), "wave": fs.Vector("waves", components=2)}

    def label(self):
        return fs.Return(1)

    def fit(self, train, valid, fit, progress):
        return []

    def predict(self, dataset, fit):
        return np.sin(dataset.ordered)
"""


def test_drift_finds_which_of_a_chart_a_graph_and_a_vector_changed(home):
    (home / "mine.py").write_text(MODALITIES)
    settings = {"plugins": ["mine.py"], "pipelines": "charts,visibility,waves", "charts": {"size": 32, "window": 10}}
    run, late = fs.train("mine.py:Blind", build(**settings)), BARS.groupby("symbol").cumcount() >= 365

    def drifted(name, **changed):
        found = fs.check_drift(run, build(BARS.assign(**changed), name, **settings))
        assert len(found) == 18
        return set(found.query("drifted").input)

    assert drifted("same") == set()
    assert drifted("stopped", volume=BARS.volume.mask(late, 7)) >= {"wave"}
    last = BARS.close.mask(late).ffill()
    assert drifted("frozen", **{name: BARS[name].mask(late, last) for name in PRICES}) == {"chart", "graph"}


def test_a_sequence_is_summarised_by_the_events_that_are_present():
    values = np.array([[[1, 3], [3, 5], [9, 9]], [[0, 0]] * 3], np.float32)
    found = drift._summary({"x": values, "x_mask": np.array([[True, True, False], [False] * 3])})
    np.testing.assert_array_equal([found["mean"], found["spread"], found["count"]], [[3, np.nan], [1, np.nan], [2, 0]])


def test_a_feed_that_stops_is_a_drift_though_the_warm_up_was_null_too():
    before, stretch = np.random.default_rng(0).normal(size=5000), np.arange(5000) // 250
    before[:600] = np.nan
    assert drift._compare(before, np.full(250, np.nan), stretch)["drifted"]
    assert not drift._compare(before, np.random.default_rng(1).normal(size=250), stretch)["drifted"]
