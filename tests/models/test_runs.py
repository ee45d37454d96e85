import json

import pandas as pd
import pytest

import featurestore as fs
from featurestore.progress import Progress
from support import market, planted

NET = """
import torch, featurestore as fs

class Net(torch.nn.Module):
    inputs = {"past": fs.Window(["log_return"], 3)}
    label = fs.Return(1)

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 1)

    def forward(self, past):
        return self.linear(past.flatten(1))
"""


@pytest.fixture
def snapshot(home):
    return planted.build("momentum", home, "indicators")


def test_a_users_network_trains_predicts_and_backtests_from_the_command_line(snapshot, home, cli):
    (home / "my.py").write_text(NET)
    code, said = cli("train", "my.py:Net", "--epochs", 3, "--set", "lr=0.05", "--out", "run")
    assert (code, "the model beats the last price" in said) == (0, True), said
    files = {path.name for path in (home / "run").rglob("*.*")}
    assert files == {
        "run.json",
        "fold.json",
        "weights.safetensors",
        "curve.json",
        "metrics.json",
        "predictions.parquet",
    }
    assert json.loads(cli("backtest", "run", "--json")[1])["sharpe"] > 2
    assert "a run with other settings" in cli("train", "my.py:Net", "--out", "run")[1]
    (home / "my.py").write_text(NET + "\n# edited")
    assert "has changed" in cli("predict", "run")[1]


def test_an_interrupted_run_resumes_to_the_same_result(snapshot):
    class Interrupts(Progress):
        def stage(self, name, total=None):
            if name == "epoch 3":
                raise KeyboardInterrupt
            return super().stage(name, total)

    settings = {"epochs": 4, "max_samples": 500, "like": "transformer-cnn"}
    with pytest.raises(KeyboardInterrupt):
        fs.train("transformer", snapshot, progress=Interrupts(), **settings)
    resumed, unbroken = (fs.train("transformer", snapshot, out=out, **settings) for out in (None, "calm"))
    pd.testing.assert_frame_equal(resumed.predictions, unbroken.predictions, check_exact=True)


def test_training_stops_on_validation_and_never_sees_the_test(snapshot, home):
    settings = {
        "epochs": 40,
        "patience": 2,
        "max_samples": 200,
        "lr": 0.01,
        "valid": "2020-11-02",
        "test": "2021-03-01",
    }
    (curve,) = fs.train("cnn", snapshot, **settings).curves().values()
    losses = [epoch["valid"] for epoch in curve]
    assert losses.index(min(losses)) == len(losses) - 3 < 37
    shorter = fs.build(origin="momentum", name="short", end="2021-03-10")
    assert [epoch["valid"] for epoch in next(iter(fs.train("cnn", shorter, **settings).curves().values()))] == losses


def test_a_walk_forward_scores_each_date_by_the_fold_before_it(snapshot):
    run = fs.train("ridge", snapshot, walk="3mo", test="2020-10-01", valid=0.2)
    assert [fold["dates"]["test"][0] for _, fold in run.folds()] == [
        "2020-10-01",
        "2021-01-04",
        "2021-04-01",
        "2021-07-01",
    ]
    tested = run.predictions[run.predictions.time.dt.strftime("%F") == "2021-02-01"]
    assert fs.predict(run, date="2021-02-01").sort_values("symbol").score.tolist() == pytest.approx(
        tested.score.tolist()
    )
    with pytest.raises(fs.FeaturestoreError, match="fitted on data from"):
        fs.predict(run, date="2020-06-01")


def test_predict_uses_the_newest_version_and_lists_what_it_cannot_score(snapshot):
    run = fs.train("estimate", snapshot, epochs=1, max_samples=100)
    last = planted.bars("momentum").groupby("symbol").tail(1).assign(date=pd.Timestamp("2021-07-07"))
    fs.build(source=pd.concat([last[1:], market(["AAA"], 60, "2021-04-13"), market(["NEW"], 1, "2021-07-07")]))
    found = fs.predict(run).set_index("symbol")
    assert found.reason[found.reason != ""].to_dict() == {
        "AAA": "not in the training data",
        "NEW": "incomplete inputs",
        "S00": "no bar",
    }
    assert found.score.count() == 23


def test_a_dataset_that_lacks_something_gets_the_command_that_adds_it(snapshot, cli):
    said = cli("train", "cirgnn")[1]
    assert "`featurestore build --name momentum --pipelines indicators,visibility`" in said
    assert cli(*said.split("`")[1].split()[1:])[0] == 0
    assert cli("materialize", "cirgnn", "--out", "x", "--format", "npy")[0] == 0
    assert "did you mean 'cirgnn'" in cli("train", "cirgn")[1]
    assert "did you mean 'ablation'" in cli("train", "cirgnn", "--set", "ablaton=1")[1]


def test_a_date_with_no_members_is_named(build, home):
    (home / "members.csv").write_text("symbol,start,end\nAAA,2020-01-01,2020-09-01\nBBB,2020-01-01,2020-09-01")
    run = fs.train("ridge", build(market(days=200), members="members.csv"))
    with pytest.raises(fs.FeaturestoreError, match="has no members on 2020-10-15; give --date"):
        fs.predict(run)


TINY = "    def __init__(self): super().__init__(60, 1)\n    def forward(self, x): return super().forward(x.flatten(1))"


def test_a_project_folder_can_be_moved(build, home, monkeypatch):
    (home / "old").mkdir()
    monkeypatch.chdir("old")
    monkeypatch.delenv("FEATURESTORE_STORE")
    (home / "old/net.py").write_text("import torch\nclass Net(torch.nn.Linear):\n" + TINY)
    expected = fs.predict(fs.train("net.py:Net", build(market(days=200)), epochs=1, out="run"))
    monkeypatch.chdir((home / "old").rename(home / "new"))
    assert fs.predict("run").equals(expected)
