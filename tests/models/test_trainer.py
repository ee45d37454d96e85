"""The trainer takes what researchers bring: classes, losses, estimators, labels, weights, metrics and grids."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import featurestore as fs
from featurestore.training import registry
from featurestore.training.losses import named_loss
from support import planted

QUICK = {"epochs": 2, "lr": 0.05, "max_samples": 2000}


@pytest.fixture(scope="module")
def snap(tmp_path_factory):
    """Each day's return is 0.7 of the day before's, plus noise."""
    formulas = {"rose": "log_return > 0"}
    return planted.build("momentum", tmp_path_factory.mktemp("trainer"), "indicators", formulas=formulas)


class Net(nn.Module):
    inputs = {"x": fs.Window(["log_return", "volume_log_return"])}  # noqa: RUF012

    def __init__(self, hidden=4, outputs=1, squash=False):
        super().__init__()
        self.squash, self.layers = squash, nn.Sequential(nn.Linear(2, hidden), nn.Linear(hidden, outputs))

    def forward(self, x):
        output = self.layers(x.flatten(1))
        return output.sigmoid().squeeze(1) if self.squash else output


class Contrarian(Net):
    def loss(self, output, target):
        return ((output + target) ** 2).mean()


class Frozen(Net):
    def optimizer(self):
        return torch.optim.SGD(self.parameters(), lr=0.0, momentum=0.9)


def test_a_class_takes_its_arguments_as_settings(snap):
    run = fs.train(Net, snap, hidden=7, **QUICK)
    assert (run.record["settings"]["hidden"], run.metrics["rank_ic"] > 0.5, fs.predict(run).score.count()) == (
        7,
        True,
        24,
    )
    assert fs.train(Net, snap, hidden=7, **QUICK).folder == run.folder != fs.train(Net, snap, hidden=8, **QUICK).folder
    with pytest.raises(fs.FeaturestoreError, match="did you mean 'hidden'"):
        fs.train(Net, snap, hiden=7)
    with pytest.raises(fs.FeaturestoreError, match="give its class and its arguments"):
        fs.train(Net(), snap)


def test_its_own_loss_and_optimiser_are_used(snap):
    assert fs.train(Contrarian, snap, **QUICK).metrics["rank_ic"] < -0.5
    (curve,) = fs.train(Frozen, snap, epochs=2, max_samples=500).curves().values()
    assert curve[0]["valid"] == curve[1]["valid"]
    for kind, given, said in ((Frozen, {"lr": 0.1}, "does not take it"), (Contrarian, {"loss": "ic"}, "has a `loss`")):
        with pytest.raises(fs.FeaturestoreError, match=said):
            fs.train(kind, snap, **given)


CELL = """
class Cell(nn.Linear):
    inputs = {"x": fs.Window(["log_return"])}
    def __init__(self): super().__init__(1, 1)
    def forward(self, x): return GAIN * super().forward(x[:, 0])
"""


def test_a_notebooks_class_is_known_by_its_code_and_the_values_that_it_reads(snap, monkeypatch):
    def define(gain, text=CELL):
        exec(text, names := {"nn": nn, "fs": fs, "GAIN": gain, "__name__": "notebook"})
        return names["Cell"]

    kinds = define(1), define(1), define(2), define(1, CELL.replace("GAIN *", "GAIN +"))
    runs = [fs.train(kind, snap, epochs=1, max_samples=300) for kind in kinds]
    assert [run.folder == runs[0].folder for run in runs] == [True, True, False, False]
    expected = fs.predict(runs[0])
    monkeypatch.setattr(registry, "_trained", {})
    for given in (None, define(2)):
        with pytest.raises(fs.FeaturestoreError, match="needs the class Cell as it was"):
            fs.predict(runs[0], model=given)
    assert fs.predict(runs[0], model=define(1)).equals(expected)


def test_a_scripts_class_predicts_from_the_command_line_without_the_script_running_again(snap, home, cli):
    train = f"fs.train(Cell, fs.load(store={str(snap.store.root)!r}), epochs=1, max_samples=300, out='run')"
    spin = "import os; print(os.environ['GOMP_SPINCOUNT'], file=open('ran', 'a'))"
    (home / "script.py").write_text(
        f"import featurestore as fs\nfrom torch import nn\nGAIN = 2\n{CELL}\n{train}\n{spin}"
    )
    environment = {name: value for name, value in os.environ.items() if "SPINCOUNT" not in name and "KMP" not in name}
    subprocess.run([sys.executable, "script.py"], check=True, env=environment)
    assert len(json.loads(cli("predict", "run", "--json")[1])) == 24
    assert fs.reproduce(fs.bundle("run", "b.zip", bars=True), trust_code=True, out="again").differences == {}
    assert (home / "ran").read_text() == "100\n"


def test_an_estimator_equals_the_same_fit_made_by_hand(snap):
    inputs = {"x": fs.Window(["log_return"], 3, scale=None)}
    run = fs.train(make_pipeline(StandardScaler(), Ridge()), snap, inputs=inputs, ridge__alpha=500.0, weight="rose")
    train, _, test = snap.dataset(inputs, fs.Return(1)).split(0.2, 0.2)
    (x, y), x_test = (train.to_numpy()[key] for key in "xy"), test.to_numpy()["x"][..., 0]
    fitted = make_pipeline(StandardScaler(), Ridge(500.0)).fit(x[..., 0], y, ridge__sample_weight=x[:, -1, 0] > 0)
    np.testing.assert_allclose(run.predictions.score, fitted.predict(x_test), atol=1e-6)
    assert fs.predict(run.folder).score.count() == 24
    assert {path.suffix for path in run.folder.rglob("*.*")} == {".json", ".parquet", ".skops"}


@pytest.mark.parametrize(
    ("model", "given"),
    [
        (Net, QUICK),
        (Net, QUICK | {"outputs": 2, "stop_on": "mcc"}),
        (Net, QUICK | {"squash": True}),
        (LogisticRegression(), {"columns": "log_return"}),
        ("lightgbm", {"columns": "log_return", "horizon": 1, "epochs": 30, "stop_on": "auc"}),
    ],
)
def test_a_classifier_is_measured_beside_the_majority_class_outside_its_dead_zone(model, given, snap):
    run = fs.train(model, snap, label="direction", dead_zone=(-0.005, 0.0055), **given)
    moves = snap.sql(
        "SELECT symbol, time, lead(close) OVER (PARTITION BY symbol ORDER BY time) / close - 1 AS move FROM bars"
    )
    known = run.predictions.merge(moves).query("move > 0.0055 or move < -0.005")
    rose, said = known.move > 0, known.score > 0.5
    expected = {
        "accuracy": (rose == said).mean(),
        "mcc": metrics.matthews_corrcoef(rose, said),
        "f1": metrics.f1_score(rose, said),
        "auc": metrics.roc_auc_score(rose, known.score),
        "majority_accuracy": max(rose.mean(), 1 - rose.mean()),
        "classified": len(known),
    }
    assert {name: run.metrics[name] for name in expected} == pytest.approx(expected)
    assert (run.metrics["accuracy"] > 0.75, len(known) < len(run.predictions)) == (True, True)
    assert run.predictions.score.between(0, 1).all()


@pytest.mark.parametrize(
    ("model", "given"), [(Net, QUICK | {"outputs": 2}), (Ridge, {"columns": "log_return"}), ("lightgbm", {"epochs": 9})]
)
def test_several_horizons_are_learned_at_once_and_purged_by_the_longest(model, given, snap):
    run = fs.train(model, snap, horizon=[1, 10], label="return", valid="2020-12-01", test="2021-03-01", **given)
    assert run.folds()[0][1]["dates"]["train"][1] == "2020-11-13"
    assert (run.metrics["horizon"], run.metrics["score_2"]["horizon"]) == (1, 10)
    assert run.metrics["rank_ic"] > 0.5 > run.metrics["score_2"]["rank_ic"] > 0.15
    assert 1.3 < run.predictions.score_2.std() / run.predictions.score.std() < 6
    assert fs.predict(run).score_2.count() == 24


def test_the_losses_of_a_cross_section_equal_their_definitions():
    output, target = torch.tensor([0.3, -1.0, 2.0, 0.1]), torch.tensor([1.0, 0.0, 0.5, 0.5])
    pairs = [
        np.log1p(np.exp(float(output[j] - output[i]))) for i in range(4) for j in range(4) if target[i] > target[j]
    ]
    assert float(named_loss("rank", output, target)) == pytest.approx(np.mean(pairs))
    assert float(named_loss("ic", output, target)) == pytest.approx(1 - np.corrcoef(output, target)[0, 1])
    kept = torch.tensor([1.0, 1, 1, 0])
    assert float(named_loss("ic", output, target, kept)) == pytest.approx(
        float(named_loss("ic", output[:3], target[:3]))
    )


@pytest.mark.parametrize(
    ("model", "given"),
    [
        (Net, QUICK | {"loss": "ic"}),
        (Net, QUICK | {"loss": "rank"}),
        ("lightgbm", {"columns": "log_return", "objective": "lambdarank", "horizon": 1, "epochs": 9}),
    ],
)
def test_a_loss_over_each_date_learns_the_ranking(model, given, snap):
    assert fs.train(model, snap, **given).metrics["rank_ic"] > 0.5


@pytest.mark.parametrize(
    ("model", "given"), [(Net, QUICK), ("lightgbm", {"epochs": 60, "horizon": 1, "label": "return"})]
)
def test_weights_decide_which_samples_are_learned(model, given, snap):
    """On an input that says nothing, a model learns the weighted mean, which after a rise is 0.8%."""
    columns = "volume_log_return,volume_log_return" if model == "lightgbm" else None
    inputs = None if columns else {"x": fs.Window(["volume_log_return"], 2)}
    plain, weighted = (
        fs.train(model, snap, columns=columns, inputs=inputs, weight=name, **given) for name in (None, "rose")
    )
    assert abs(plain.predictions.score.mean()) < 0.003 < 0.005 < weighted.predictions.score.mean()
    with pytest.raises(fs.FeaturestoreError, match="is negative"):
        fs.train(model, snap, weight="log_return", **given)


@pytest.mark.parametrize(
    ("model", "given"), [(Net, {"lr": 0.3, "max_samples": None}), ("lightgbm", {"lr": 0.5, "horizon": 1})]
)
def test_early_stopping_keeps_the_best_step_by_the_chosen_metric(model, given, snap):
    run = fs.train(model, snap, stop_on="rank_ic", epochs=30, patience=2, test="2021-03-01", **given)
    values = [step["rank_ic"] for step in run.curves()["fold-0/seed-0"]]
    assert np.argmax(values) == len(values) - 3
    tuned = fs.train(model, snap, stop_on="rank_ic", epochs=30, test="2021-03-01", grid={"patience": [2]}, **given)
    assert tuned.trials.valid_rank_ic[0] == pytest.approx(max(values))
    with pytest.raises(fs.FeaturestoreError, match="auc measures a classifier"):
        fs.train(model, snap, stop_on="auc")


def test_a_grid_chooses_on_validation_alone_and_its_trials_are_counted(snap, cli, home):
    fixed = {"horizon": 1, "epochs": 5, "valid": "2020-11-02", "test": "2021-03-01"}
    grid = {"columns": ["volume_log_return", "log_return"], "max_depth": [1, 3]}
    run = fs.train("lightgbm", snap, grid=grid, out="runs/best", **fixed)
    assert (run.folder.name, run.record["changed"]["columns"], run.trials.chosen.sum()) == ("best", "log_return", 1)
    assert run.trials.valid_rank_ic.idxmax() == run.trials.chosen.idxmax()
    assert fs.compare([run]).trials.tolist() == [4]
    places = {"store": snap.store.root, "cache": snap.store.cache}
    short = fs.build(origin="momentum", name="short", end="2021-03-05", **places)
    pd.testing.assert_series_equal(
        fs.train("lightgbm", short, grid=grid, **fixed).trials.valid_rank_ic, run.trials.valid_rank_ic
    )
    flags = ("--at", "momentum", "--store", snap.store.root, "--epochs", 2, "--grid", "lambda_l2=0,10")
    assert cli("train", "lightgbm", *flags)[1].count("lightgbm-momentum-") >= 2
    with pytest.raises(fs.FeaturestoreError, match="cannot vary test"):
        fs.train("lightgbm", snap, grid={"test": [0.1, 0.2]})


def test_lightgbm_takes_its_own_parameters_and_the_report_shows_what_matters(snap, home):
    run = fs.train("lightgbm", snap, columns="log_return,volume_log_return", horizon=1, n_estimators=7, reg_alpha=0.25)
    text = (run.folder / "fold-0/seed-0/model.txt").read_text()
    assert ("[lambda_l1: 0.25]" in text, text.count("\nTree=")) == (True, 7)
    lost = fs.importance(run).lost
    assert lost["x.log_return"] > 0.5 > 0.02 > abs(lost["x.volume_log_return"])
    page = fs.report(run, "r.html").read_text()
    assert all(words in page for words in ("Feature importance", "Shuffled inputs", "x.log_return"))
    for given, said in (({"lamda_l1": 1}, "did you mean 'lambda_l1'"), ({"max_bin": -3}, "LightGBM refused")):
        with pytest.raises(fs.FeaturestoreError, match=said):
            fs.train("lightgbm", snap, **given)


def test_shuffling_works_for_a_users_network(snap):
    lost = fs.importance(fs.train(Net, snap, **QUICK), metric="rmse", repeats=1).lost
    assert lost["x.log_return"] > 0.003 > 0.0002 > abs(lost["x.volume_log_return"])


@pytest.mark.parametrize("name", ["lstm", "mtgnn", "msgformer"])
def test_an_untrained_price_model_ties_the_last_price(name, snap):
    found = fs.train(name, snap, epochs=1, lr=1e-12, max_samples=8, test=0.01).metrics
    assert found["model"]["mape"] == pytest.approx(found["last_price"]["mape"], rel=1e-4)


def test_a_label_from_the_next_close_is_the_return_a_bar_later(snap):
    run = fs.train(Ridge, snap, columns="log_return", entry="next_close")
    later = "lead(close, 2) OVER bars / lead(close) OVER bars - 1"
    moves = snap.sql(
        f"SELECT symbol, time, {later} AS move FROM bars WINDOW bars AS (PARTITION BY symbol ORDER BY time)"
    )
    known = run.predictions.merge(moves)
    assert known.move.notna().all()
    daily = known.groupby("time").apply(lambda rows: rows.score.corr(rows.move, method="spearman"))
    assert run.metrics["rank_ic_next_close"] == pytest.approx(daily.mean())


@pytest.mark.parametrize("where", ["processes", "cluster"])
def test_fits_made_side_by_side_equal_those_made_in_turn(where, snap):
    import distributed

    given = {"columns": "log_return", "seeds": 2, "sampling": 0.5, "epochs": 3, "walk": "4mo", "test": "2021-01-04"}
    expected = fs.train("lightgbm", snap, out="in-turn", **given).predictions
    if where == "processes":
        assert fs.train("lightgbm", snap, jobs=2, **given).predictions.equals(expected)
        return
    with distributed.LocalCluster(
        1, processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None
    ) as cluster:
        assert fs.train("lightgbm", snap, scheduler=cluster.scheduler_address, **given).predictions.equals(expected)
