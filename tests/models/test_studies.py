import numpy as np
import pytest

import featurestore as fs
from featurestore.locations import shipped
from support import planted

PROTOCOL = {
    "metrics": ["rank_ic", "mape", "over_last_price"],
    "published": "mape",
    "quick": {"repeats": 2, "max_samples": 300},
    "trading": {"sharpe": {}},
    "arms": {"Ridge": {"model": "ridge", "published": {"here": 0.5}}, "VAR": {"model": "var", "against": "Ridge"}},
}


@pytest.fixture
def snapshot(home):
    return planted.build("momentum", home, "indicators")


def test_a_study_tabulates_its_ordinary_runs_beside_the_naive_forecast(snapshot, home):
    table = fs.study(PROTOCOL, snapshot)
    runs = [fs.train("var", snapshot, max_samples=300, seed=seed) for seed in (0, 1)]
    errors, naive = [run.metrics["model"]["mape"] for run in runs], runs[0].metrics["last_price"]["mape"]
    sharpes = [fs.backtest(run.predictions, snapshot, hold=run.record["horizon"]).metrics["sharpe"] for run in runs]
    expected = [np.mean(errors), np.std(errors, ddof=1), np.mean(errors) / naive, np.mean(sharpes)]
    assert list(table.loc["VAR", ["mape", "mape_spread", "over_last_price", "sharpe"]]) == pytest.approx(expected)
    assert list(table.loc["Naive", ["mape", "over_last_price"]]) == [naive, 1]
    assert table.loc["Ridge", "published mape, here"] == 0.5
    assert list(table.gain_t.notna()) == [False, True, False]
    assert fs.study(PROTOCOL, snapshot, arms=["VAR"]).equals(table)
    assert len(list(home.rglob("run.json"))) == 4


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"arms": PROTOCOL["arms"] | {"Last": {"model": "ridge", "epoch": 1}}}, "epoch"),
        ({"arms": PROTOCOL["arms"] | {"Last": {"model": "ridge", "against": "Rigde"}}}, "Ridge"),
        ({"metrics": ["rankic"]}, "rank_ic"),
        ({"trading": {"x": {"strategy": "topk"}}}, "top-k"),
        ({"trading": {"x": {"metric": "sharp"}}}, "sharpe"),
    ],
)
def test_a_typo_is_refused_before_any_training(change, said, snapshot, home):
    with pytest.raises(fs.FeaturestoreError, match=said):
        fs.study(PROTOCOL | change, snapshot)
    assert not list(home.rglob("run.json"))


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("protocol", sorted(path.stem for path in (shipped("models") / "studies").glob("*.toml")))
def test_each_shipped_protocol_is_valid_at_both_budgets(protocol, full, monkeypatch):
    class Training(Exception):
        pass

    def train(*arguments, **settings):
        raise Training

    monkeypatch.setattr("featurestore.training.studies.RunPlan.of", train)
    with pytest.raises(Training):
        fs.study(protocol, None, full=full)


def test_a_shared_setting_goes_to_the_arms_that_use_it_and_one_that_none_uses_is_refused(snapshot, home):
    arms = {"Ridge": {"model": "ridge"}, "Trees": {"model": "lightgbm", "columns": "log_return"}}
    protocol = {"quick": {"repeats": 1, "epochs": 2, "max_samples": 300}, "arms": arms}
    fs.study(protocol, snapshot)
    titles = sorted(fs.Run.open(path.parent).title for path in home.rglob("run.json"))
    assert titles == ["lightgbm max_samples=300 columns=log_return epochs=2", "ridge max_samples=300"]
    assert list(fs.study(protocol, snapshot, arms=["Ridge"]).index) == ["Ridge", "Naive"]
    with pytest.raises(fs.FeaturestoreError, match="No arm of this study uses the setting batch_size"):
        fs.study(protocol, snapshot, batch_size=8)


@pytest.mark.parametrize(("label", "metric"), [("direction", "accuracy"), ("rank", "rank_ic")])
def test_a_paired_test_gives_the_gain_of_an_input_that_holds_the_signal(label, metric, snapshot):
    arms = {
        "Noise": {"model": "lightgbm", "columns": "volume_log_return"},
        "Signal": {"model": "lightgbm", "columns": "log_return", "against": "Noise"},
    }
    protocol = {"metrics": [metric], "paired": True, "arms": arms}
    table = fs.study(protocol, snapshot, repeats=1, label=label, horizon=1, epochs=10)
    assert table.paired_gain["Signal"] == pytest.approx(table[metric]["Signal"] - table[metric]["Noise"], abs=1e-6)
    assert table.paired_t["Signal"] > 5
