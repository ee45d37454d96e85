"""Qlib's CSI 300 benchmark beside pyqlib: the whole workflow's time, and what each model scores."""

import sys
import time
import tomllib

import pandas as pd

import featurestore as fs
from featurestore.locations import shipped

from . import data

PORTFOLIO = {"strategy": "topk-dropout", "k": 50, "drop": 5, "fill": "next_close", "sell_cost": 0.0015}
INDEX = "000300.SH"


def qlib_workflow(bench):
    """Ours starts from the Parquet file and an empty store. Qlib starts from its own folder, which is not timed."""
    if not bench.data:
        print("skipped qlib_workflow: give --data", file=sys.stderr)
        return
    study = tomllib.loads((shipped("models") / "studies/qlib.toml").read_text())
    arm = {key: value for key, value in study["arms"]["Qlib's LightGBM"].items() if key not in ("model", "published")}
    recipe, clock = data.located(data.CSI300, bench.data), [time.perf_counter()]
    snapshot = fs.build(name="qlib", pipelines=["alpha158"], store=bench.folder / "qlib-store", **recipe)
    clock.append(time.perf_counter())
    run = fs.train("lightgbm", snapshot, out=bench.folder / "qlib-run", **study["settings"], **arm)
    clock.append(time.perf_counter())
    fs.backtest(run, snapshot, benchmark=INDEX, **PORTFOLIO)
    clock.append(time.perf_counter())

    snapshot.sql("SELECT * FROM members").to_parquet(bench.folder / "members.parquet")
    theirs = bench.peer("qlib", "qlib_workflow.py", recipe["source"], "members.parquet")
    steps = {"featurestore": pd.Series(clock).diff().dropna().tolist(), "pyqlib": theirs.get("seconds")}
    scores = {"Qlib's LightGBM, here": run.predictions}
    if theirs:
        ours, peer = (" + ".join(f"{seconds:.1f}" for seconds in own) + " s" for own in steps.values())
        ratio = sum(steps["pyqlib"]) / sum(steps["featurestore"])
        verdict = "3x" if ratio >= 3 else "3x, missed"
        bench.add("CSI 300: features, LightGBM, backtest", ours, f"pyqlib: {peer}", f"{ratio:.1f}x", verdict)
        figures = f"IC {theirs['ic']:.4f}, rank IC {theirs['rank_ic']:.4f}"
        bench.add("pyqlib, by its own measures", figures, f"excess return {theirs['excess']:.1%}", "", "")
        scores["pyqlib's scores, measured here"] = pd.read_parquet(bench.folder / "qlib-scores.parquet")
    snapshot = fs.build("ranker", name="qlib", store=bench.folder / "qlib-store")
    scores["ranker"] = fs.train("ranker", snapshot, out=bench.folder / "ranker-run", **study["settings"]).predictions
    for title, table in scores.items():
        found = fs.evaluate(table, snapshot, next_close=True)
        excess = fs.backtest(table, snapshot, benchmark=INDEX, **PORTFOLIO).metrics["excess_return"]
        figures = f"IC {found['ic_next_close']:.4f}, rank IC {found['rank_ic_next_close']:.4f}"
        bench.add(title, figures, f"excess return {excess:.1%}", "", "")
