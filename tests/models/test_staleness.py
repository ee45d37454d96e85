"""No run is returned, and no date is scored, after something that decides the result has changed."""

import json
import shutil
from importlib import metadata

import pandas as pd
import pytest

import featurestore as fs
from featurestore.locations import shipped
from support import market, released
from support.servers import completion

BARS = market(["AAA", "BBB", "CCC", "DDD"], 150)
MOMENTUM = {"mom": "close / ref(close, 5) - 1"}
MODEL = """
import featurestore as fs
from featurestore.plugin import Model
from sizing import SIZE

class Reversal(Model):
    def inputs(self): return {"x": fs.Window(["close"], 2, scale=None)}
    def label(self): return fs.Return(self.settings.horizon)
    def fit(self, train, valid, fit, progress): return []
    def predict(self, dataset, fit): return SIZE + 0 * dataset.to_numpy()["x"][:, 0, 0]
"""
FEATURE = '''
import featurestore as fs
from lags import LAG

@fs.feature
def change(close):
    """The return."""
    return close.pct_change(LAG)
'''


@pytest.fixture
def momentum(build):
    return build(BARS, pipelines=[], formulas=MOMENTUM)


def trees(snapshot, columns="mom", **settings):
    return fs.train("lightgbm", snapshot, columns=columns, epochs=3, horizon=1, **settings)


def test_an_edited_helper_gives_a_new_run_and_stops_the_old_one(momentum, home):
    (home / "my.py").write_text(MODEL)
    (home / "sizing.py").write_text("SIZE = 0.25")
    first = fs.train("my.py:Reversal", momentum)
    assert fs.train("my.py:Reversal", momentum).folder == first.folder
    fs.bundle(first, "first.zip", bars=True)
    (home / "sizing.py").write_text("SIZE = 0.75")
    second = fs.train("my.py:Reversal", momentum)
    assert (set(first.predictions.score), set(second.predictions.score)) == ({0.25}, {0.75})
    assert first.title != second.title
    with pytest.raises(fs.FeaturestoreError, match="or a module that it imports, has changed"):
        fs.predict(first)
    with pytest.raises(fs.FeaturestoreError, match="holds a run with other code"):
        fs.train("my.py:Reversal", momentum, out=first.folder)
    again = fs.reproduce("first.zip", store="empty", trust_code=True, out="again")
    assert (again.differences, set(again.run.predictions.score)) == ({}, {0.25})


def test_an_edited_built_in_model_gives_a_new_run_unless_only_prose_changed(momentum, home, monkeypatch):
    import featurestore.models

    shutil.copytree(shipped("models"), home / "edited", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr("featurestore.training.registry.shipped", lambda name: home / "edited")
    monkeypatch.setattr(featurestore.models, "__path__", [str(home / "edited")])
    monkeypatch.setattr("featurestore.training.registry._imported", {})
    monkeypatch.setattr("featurestore.training.registry.sys", type("System", (), {"modules": {}}))
    source, first = (home / "edited/boosted.py").read_text(), trees(momentum)
    (home / "edited/boosted.py").write_text(source + '\n# A comment.\n"""A docstring."""\n')
    assert trees(momentum).folder == first.folder
    (home / "edited/boosted.py").write_text(source.replace('"bagging_freq": 1', '"bagging_freq": 2'))
    assert trees(momentum).folder != first.folder


def test_a_new_library_gives_a_new_run_and_the_old_one_still_predicts(momentum, monkeypatch):
    first, version = trees(momentum), metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "99.0" if name == "lightgbm" else version(name))
    assert trees(momentum).folder != first.folder
    assert fs.predict(first).score.count() == 4
    with pytest.raises(fs.FeaturestoreError, match="other versions of libraries"):
        trees(momentum, out=first.folder)


def test_predict_refuses_a_redefined_column_however_deep_and_allows_other_changes(build):
    formulas = MOMENTUM | {"twice": "2 * mom"}
    run = trees(build(BARS, pipelines=[], formulas=formulas, end="2020-07-01"), "twice")
    fs.build(source=BARS, formulas={"other": "open / close", "twice": "2*mom"})
    assert set(fs.predict(run).time.astype(str)) == {"2020-08-05 20:00:00+00:00"}
    fs.build(formulas={"mom": "close / ref(close, 6) - 1"})
    with pytest.raises(
        fs.FeaturestoreError, match=r"definition of formulas.mom has changed from `close / ref\(close, 5"
    ):
        fs.predict(run)
    assert fs.predict(run, fs.load("all@1")).score.count() == 4


def test_predict_refuses_a_pattern_that_now_matches_other_columns(momentum):
    run = trees(momentum, "formulas.*")
    fs.build(formulas={"gap": "open / close"})
    with pytest.raises(fs.FeaturestoreError, match=r"the input x has gained formulas\.gap"):
        fs.predict(run)


def test_predict_follows_a_plug_ins_code_and_not_its_prose_or_its_neighbours(build, home):
    (home / "p.py").write_text(FEATURE)
    (home / "lags.py").write_text("LAG = 1")
    run = trees(build(BARS, pipelines=[], plugins="p.py", formulas={"twice": "2 * change"}), "twice")
    (home / "p.py").write_text(FEATURE.replace("The return", "A return") + "@fs.feature\ndef same(close): return close")
    assert (fs.build().version, fs.predict(run).score.count()) == (2, 4)
    (home / "p.py").write_text(FEATURE.replace("(LAG)", "(LAG + 1)"))
    with pytest.raises(fs.FeaturestoreError, match=r"the code of features\.change has changed"):
        fs.predict(run, fs.build())
    (home / "p.py").write_text(FEATURE)
    (home / "lags.py").write_text("LAG = 3")
    with pytest.raises(fs.FeaturestoreError, match=r"the module lags\.py of features\.change has changed"):
        fs.predict(run, fs.build())


@pytest.mark.parametrize(("change", "said"), [({"llm": "other"}, "analyst of texts"), ({"prompt": "b.j2"}, "template")])
def test_predict_refuses_another_llm_or_prompt(change, said, build, fake_openai, home):
    header = '+++\n[schema.properties]\nscore = { type = "number" }\n+++\n'
    for name in "ab":
        (home / f"{name}.j2").write_text(header + name + "{{ log_return > 0 }}")
    fake_openai.reply = lambda body: completion('{"score": 1}')
    run = trees(
        build(BARS, pipelines="analyses", llm="m", llm_url=fake_openai.url, prompt="a.j2", max_calls=9), "score"
    )
    with pytest.raises(fs.FeaturestoreError, match=said):
        fs.predict(run, fs.build(max_calls=9, **change))


def test_a_released_run_also_refuses_a_redefined_column(home, monkeypatch):
    released.unpack(home, monkeypatch)
    fs.build(name="old", fetch=False, formulas={"mom": "close / open"})
    with pytest.raises(fs.FeaturestoreError, match=r"definition of formulas\.mom has changed"):
        fs.predict("runs/trees")


@pytest.mark.parametrize("store", [None, "kept/here"])
def test_in_a_copied_project_predict_scores_the_copy(store, build, home, monkeypatch):
    monkeypatch.delenv("FEATURESTORE_STORE")
    (home / "a").mkdir()
    monkeypatch.chdir(home / "a")
    trees(build(BARS, pipelines=[], formulas=MOMENTUM, end="2020-07-01", store=store), out="run")
    monkeypatch.chdir(shutil.copytree(home / "a", home / "b"))
    fs.build(source=BARS, store=store)
    assert str(fs.predict("run").time[0]) == "2020-08-05 20:00:00+00:00"
    monkeypatch.chdir(home / "a")
    assert str(fs.predict("run").time[0]) == "2020-07-01 20:00:00+00:00"


def test_a_run_of_a_named_store_ignores_a_namesake_in_the_default_one(momentum, build):
    run = trees(build(market(["XXX", "YYY"], 150), pipelines=[], formulas=MOMENTUM, store="other"))
    assert set(fs.predict(run).symbol) == {"XXX", "YYY"}


def test_a_range_of_dates_gives_each_date_by_its_own_fold(momentum, cli):
    run = trees(momentum, walk="1mo", test="2020-06-01")
    tested = run.predictions[run.predictions.time.between("2020-06-29", "2020-07-03")]
    assert (len(tested), set(tested.fold)) == (16, {0, 1})
    for date in (
        ("2020-06-27", "2020-07-02"),
        "2020-06-29:2020-07-02",
        "2020-06-29..2020-07-05",
        "20200629 to 20200702",
        slice("2020-06-29", pd.Timestamp("2020-07-02")),
        pd.date_range("2020-06-29", "2020-07-04"),
    ):
        found = fs.predict(run, date=date).sort_values(["time", "symbol"])
        assert found[["symbol", "time", "score"]].values.tolist() == tested[["symbol", "time", "score"]].values.tolist()
    counts = [
        fs.predict(run, date=date).time.nunique() for date in ("2020-06", ":2020-06-03", "2020-08-03:", "2020/06/02")
    ]
    assert counts == [22, 3, 3, 1]
    assert len(json.loads(cli("predict", run.folder, "--date", "2020-06-29:2020-07-02", "--json")[1])) == 16
    for date, said in (
        ("2020-05-01:2020-06-30", "choose a date from 2020-06-01 on"),
        ("2020-07-02:2020-06-29", "swap them"),
        ("2020-06-29_2020-07-02", "is no date or range"),
        ("2020-07-04", "has no bars on 2020-07-04"),
    ):
        with pytest.raises(fs.FeaturestoreError, match=said):
            fs.predict(run, date=date)


@pytest.mark.parametrize("name", ["trees", "cnn"])
def test_each_cut_file_of_a_released_run_is_named_with_the_cure(name, home, monkeypatch):
    released.unpack(home, monkeypatch)
    for path, data in released.contents(home / "runs" / name).items():
        path.write_bytes(data[: len(data) // 2])
        with pytest.raises(fs.FeaturestoreError, match=f"{path.name} is damaged; restore it from a copy, or delete"):
            run = fs.Run.open(f"runs/{name}")
            _ = run.metrics, run.predictions, run.curves(), fs.predict(run)
        path.write_bytes(data)


def test_one_altered_digit_of_a_model_is_noticed(momentum):
    run = trees(momentum)
    path = run.folder / "fold-0/seed-0/model.txt"
    path.write_text(path.read_text().replace("leaf_value=", "leaf_value=1", 1))
    for action in (lambda: fs.predict(run), lambda: trees(momentum)):
        with pytest.raises(fs.FeaturestoreError, match=r"model\.txt is damaged"):
            action()


def test_the_cache_given_to_load_takes_the_scratch_files(momentum, home, monkeypatch):
    monkeypatch.setenv("FEATURESTORE_CACHE", str(home / "default"))
    monkeypatch.setattr("featurestore.datasets.rows.MATRIX_BYTES", 1)
    fs.load(cache="given").dataset({"x": fs.Window(["mom"])}).to_numpy()
    assert ((home / "given").is_dir(), (home / "default").exists()) == (True, False)
